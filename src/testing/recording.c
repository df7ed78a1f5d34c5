#include "testing/recording.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "testing/tap.h"

enum { DEFAULT_MAX_BYTES = 256 << 20 };

typedef struct op_list {
  pdvi_noted_op **each;
  int64_t count;
  int64_t capacity;
} op_list;

typedef struct recording {
  pdvi_tap tap;
  pdv_recording_options options;
  pthread_mutex_t lock; /* guards what follows; `is_full` is also read without it */
  atomic_bool is_full;
  size_t bytes;
  op_list all;
  op_list of_replica[PDV_MAX_REPLICAS];
} recording;

static bool make_room(op_list *list) {
  if (list->count < list->capacity) return true;
  int64_t capacity = 2 * list->capacity + 64;
  pdvi_noted_op **each = pdvi_allocate((size_t)capacity * sizeof *each);
  if (!each) return false;
  for (int64_t i = 0; i < list->count; i++) each[i] = list->each[i];
  pdvi_free(list->each);
  *list = (op_list){each, list->count, capacity};
  return true;
}

/* Takes `op`. NULL stands for one that could not be noted: the recording ends there, so that it
 * never has a gap. */
static void append(recording *self, pdvi_noted_op *op) {
  op_list *own = op ? &self->of_replica[op->view.replica] : NULL;
  size_t bytes = op ? op->bytes + 4 * sizeof op : 0; /* it is in two lists, each half empty */
  pthread_mutex_lock(&self->lock);
  bool fits = op && !atomic_load(&self->is_full) &&
              bytes <= self->options.memory_bytes - self->bytes && make_room(&self->all) &&
              make_room(own);
  if (fits) {
    self->bytes += bytes;
    self->all.each[op->view.order = self->all.count++] = op;
    own->each[op->index = own->count++] = op;
  }
  atomic_store(&self->is_full, !fits);
  pthread_mutex_unlock(&self->lock);
  if (!fits) pdvi_noted_op_free(op);
}

static pdv_error *see(pdvi_tap *tap, const pdvi_work *work) {
  recording *self = (recording *)tap;
  if (work->site != PDV_FAULT_OP || atomic_load(&self->is_full)) return pdvi_work_do(work);
  pdvi_op_digests digests;
  pdv_error *trouble = self->options.keep_values ? pdvi_digest_call(work->call, &digests) : NULL;
  pdv_error *error = pdvi_work_do(work);
  bool keeps = self->options.keep_values && !error && !trouble;
  pdvi_noted_op *op = NULL;
  trouble = pdvi_error_first(
      trouble, pdvi_note_op(work->call, pdv_error_code(error), keeps ? &digests : NULL, &op));
  if (!op || trouble == pdvi_out_of_memory()) {
    pdvi_noted_op_free(op);
    op = NULL;
    pdv_error_release(trouble);
  } else {
    /* Reading values has found a failure of the device's, which must not be lost. */
    error = pdvi_error_first(error, trouble);
    op->view.code = pdv_error_code(error);
  }
  append(self, op);
  return error;
}

static void forget(recording *self) {
  for (int64_t i = 0; i < self->all.count; i++) pdvi_noted_op_free(self->all.each[i]);
  pdvi_free(self->all.each);
  for (int i = 0; i < PDV_MAX_REPLICAS; i++) pdvi_free(self->of_replica[i].each);
  self->all = (op_list){0};
  memset(self->of_replica, 0, sizeof self->of_replica);
  self->bytes = 0;
  atomic_store(&self->is_full, false);
}

static void destroy(pdvi_tap *tap) {
  recording *self = (recording *)tap;
  forget(self);
  pthread_mutex_destroy(&self->lock);
  pdvi_free(self);
}

static const pdvi_tap_kind kind = {"RECORDING", "records the ops of", see, destroy};

pdv_error *pdv_recording_device_create(pdv_device *inner, const pdv_recording_options *options,
                                       pdv_device **out_device) {
  if (out_device) *out_device = NULL;
  if (!inner || !out_device) return pdvi_null_argument(__func__, "inner or out_device");
  pdv_recording_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (error) return error;
  if (!chosen.memory_bytes) chosen.memory_bytes = DEFAULT_MAX_BYTES;
  recording *self = pdvi_allocate_zeroed(sizeof *self);
  if (!self) return pdvi_out_of_memory();
  self->tap.kind = &kind;
  self->options = chosen;
  pthread_mutex_init(&self->lock, NULL);
  return pdvi_tap_register(&self->tap, inner, out_device);
}

static const op_list *list_of(const recording *self, int replica) {
  static const op_list none;
  if (replica == PDV_ALL_REPLICAS) return &self->all;
  return replica >= 0 && replica < PDV_MAX_REPLICAS ? &self->of_replica[replica] : &none;
}

const pdv_recorded_op *pdv_recording_op(pdv_device *device, int replica, int64_t index) {
  recording *self = pdvi_tap_of(device, &kind);
  if (!self) return NULL;
  pthread_mutex_lock(&self->lock);
  const op_list *list = list_of(self, replica);
  const pdv_recorded_op *op = index >= 0 && index < list->count ? &list->each[index]->view : NULL;
  pthread_mutex_unlock(&self->lock);
  return op;
}

int64_t pdv_recording_count(pdv_device *device, int replica, const char *op) {
  recording *self = pdvi_tap_of(device, &kind);
  if (!self) return -1;
  pthread_mutex_lock(&self->lock);
  const op_list *list = list_of(self, replica);
  int64_t count = 0;
  for (int64_t i = 0; i < list->count; i++) count += !op || strcmp(op, list->each[i]->view.op) == 0;
  if (atomic_load(&self->is_full)) count = -1;
  pthread_mutex_unlock(&self->lock);
  return count;
}

const char *pdv_recording_names(pdv_device *device, int replica, char *out_text, size_t capacity) {
  if (!out_text || !capacity) return "";
  pdvi_text text = pdvi_text_in(out_text, capacity);
  recording *self = pdvi_tap_of(device, &kind);
  if (!self) {
    pdvi_text_add(&text, "<not a recording device>");
    return out_text;
  }
  pthread_mutex_lock(&self->lock);
  const op_list *list = list_of(self, replica);
  for (int64_t i = 0; i < list->count && !text.cut; i++)
    pdvi_text_add(&text, "%s%s", i ? " " : "", list->each[i]->view.op);
  if (atomic_load(&self->is_full)) pdvi_text_add(&text, "%s...", list->count ? " " : "");
  pthread_mutex_unlock(&self->lock);
  return out_text;
}

void pdv_recording_clear(pdv_device *device) {
  recording *self = pdvi_tap_of(device, &kind);
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  forget(self);
  pthread_mutex_unlock(&self->lock);
}

pdv_error *pdvi_recording_snapshot(pdv_device *device, const char *argument,
                                   pdvi_snapshot *out_snapshot) {
  *out_snapshot = (pdvi_snapshot){0};
  recording *self = pdvi_tap_of(device, &kind);
  if (!self || !self->options.keep_values)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is not a recording device that keeps values",
                         argument);
  pthread_mutex_lock(&self->lock);
  const pdvi_noted_op **ops = pdvi_allocate((size_t)(self->all.count + 1) * sizeof *ops);
  *out_snapshot = (pdvi_snapshot){ops, 0, atomic_load(&self->is_full)};
  for (const op_list *list = self->of_replica; ops && out_snapshot->count < self->all.count; list++)
    for (int64_t i = 0; i < list->count; i++) ops[out_snapshot->count++] = list->each[i];
  pthread_mutex_unlock(&self->lock);
  return ops ? NULL : pdvi_out_of_memory();
}
