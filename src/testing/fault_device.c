#include <inttypes.h>
#include <string.h>

#include "runtime/context.h"
#include "runtime/job.h"
#include "runtime/scope.h"
#include "testing/corrupt.h"

typedef struct armed_fault {
  pdv_fault fault; /* with its defaults filled in */
  int64_t seen[PDV_MAX_REPLICAS];
  char op[];
} armed_fault;

typedef struct fault_device {
  pdvi_tap tap;
  /* Guards the writes to all that follows. Those that are waited on are read without it. */
  pthread_mutex_t lock;
  armed_fault *armed[PDV_MAX_FAULTS];
  int armed_count;
  atomic_int_fast64_t strikes;
  atomic_int blocked; /* since the last release */
  atomic_uint releases;
} fault_device;

/* Copies, since a fault may be cleared while it acts. */
typedef struct strikes {
  int count;
  unsigned releases; /* the device's, when they struck */
  struct strike {
    pdv_fault fault;
    int64_t number;
  } each[PDV_MAX_FAULTS];
} strikes;

static bool concerns(const pdv_fault *fault, const pdvi_work *work) {
  int replica = work->call->replica;
  return fault->site == work->site &&
         (!fault->replicas || (replica < 64 && fault->replicas >> replica & 1U)) &&
         (!fault->op || strcmp(fault->op, work->call->job->name) == 0);
}

static void find_strikes(fault_device *self, const pdvi_work *work, strikes *out_strikes) {
  out_strikes->count = 0;
  pthread_mutex_lock(&self->lock);
  for (int i = 0; i < self->armed_count; i++) {
    const pdv_fault *fault = &self->armed[i]->fault;
    if (!concerns(fault, work)) continue;
    int64_t number = ++self->armed[i]->seen[work->call->replica];
    if (number == fault->nth || (number > fault->nth && fault->repeats))
      out_strikes->each[out_strikes->count++] = (struct strike){*fault, number};
  }
  out_strikes->releases = atomic_load(&self->releases);
  atomic_fetch_add(&self->strikes, out_strikes->count);
  pthread_mutex_unlock(&self->lock);
}

static pdv_error *fail(const struct strike *strike) {
  static const char *const sites[] = {
      [PDV_FAULT_OP] = "op", [PDV_FAULT_COPY] = "copy", [PDV_FAULT_ALLOCATION] = "allocation"};
  return pdv_error_new(strike->fault.code, "injected fault, at %s %" PRId64,
                       sites[strike->fault.site], strike->number);
}

static pdv_error *delay(const pdv_call *call, double seconds) {
  int64_t end = pdvi_after(pdvi_now(), seconds);
  pdvi_waiter waiter = pdvi_waiter_at(&end, true);
  pdv_error *error = NULL;
  while (!pdvi_is_past(end) && !(error = pdv_call_poll(call)))
    pdvi_waiter_pause(&waiter, pdvi_sooner(end, call->job->deadline));
  return error;
}

/* A release zeroes the count, so that the next wait cannot mistake an op that is leaving for one
 * that has arrived. */
static void count_blocked(fault_device *self, unsigned releases, int change) {
  pthread_mutex_lock(&self->lock);
  if (atomic_load(&self->releases) == releases) atomic_fetch_add(&self->blocked, change);
  pthread_mutex_unlock(&self->lock);
  pdvi_wake(&self->blocked);
}

static pdv_error *block(fault_device *self, const pdv_call *call, unsigned releases) {
  count_blocked(self, releases, 1);
  pdvi_waiter waiter = pdvi_waiter_at(&self->releases, true);
  waiter.awaited = "pdv_fault_unblock";
  pdv_error *error = NULL;
  while (!error && atomic_load(&self->releases) == releases)
    error = atomic_load(&call->device->context->closing)
                ? pdv_error_new(PDV_CANCELLED, "the context was closed while a fault blocked it")
                : pdvi_call_pause(call, &waiter);
  count_blocked(self, releases, -1);
  return error;
}

static pdv_error *see(pdvi_tap *tap, const pdvi_work *work) {
  fault_device *self = (fault_device *)tap;
  strikes due;
  find_strikes(self, work, &due);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < due.count; i++) {
    const pdv_fault *fault = &due.each[i].fault;
    if (fault->action == PDV_FAULT_FAIL) error = fail(&due.each[i]);
    if (fault->action == PDV_FAULT_DELAY) error = delay(work->call, fault->seconds);
    if (fault->action == PDV_FAULT_BLOCK) error = block(self, work->call, due.releases);
  }
  if (!error) error = pdvi_work_do(work);
  for (int i = 0; !error && i < due.count; i++)
    if (due.each[i].fault.action == PDV_FAULT_CORRUPT)
      error = pdvi_corrupt(work, &due.each[i].fault);
  return error;
}

static void disarm(fault_device *self) {
  while (self->armed_count) pdvi_free(self->armed[--self->armed_count]);
}

static void destroy(pdvi_tap *tap) {
  fault_device *self = (fault_device *)tap;
  disarm(self);
  pthread_mutex_destroy(&self->lock);
  pdvi_free(self);
}

static const pdvi_tap_kind kind = {"FAULT", "injects faults into", see, destroy};

pdv_error *pdv_fault_device_create(pdv_device *inner, pdv_device **out_device) {
  if (out_device) *out_device = NULL;
  if (!inner || !out_device) return pdvi_null_argument(__func__, "inner or out_device");
  fault_device *self = pdvi_allocate_zeroed(sizeof *self);
  if (!self) return pdvi_out_of_memory();
  self->tap.kind = &kind;
  pthread_mutex_init(&self->lock, NULL);
  return pdvi_tap_register(&self->tap, inner, out_device);
}

static pdv_error *refuse(const char *function, const char *problem) {
  return pdvi_error_located(PDV_INVALID_ARGUMENT, -1, "%s: %s", function, problem);
}

static const char no_fault_device[] = "device is not a fault device";

static const char *problem_with(const pdv_fault *fault) {
  if ((unsigned)fault->action > PDV_FAULT_CORRUPT) return "action is not a pdv_fault_action";
  if ((unsigned)fault->site > PDV_FAULT_ALLOCATION) return "site is not a pdv_fault_site";
  if ((unsigned)fault->code > PDV_UNAUTHENTICATED) return "code is not a pdv_code";
  if (fault->nth < 0 || fault->result < 0 || fault->element < 0)
    return "nth, result or element is negative";
  if (fault->action == PDV_FAULT_DELAY && !(fault->seconds > 0))
    return "a delay needs more than 0 seconds";
  return NULL;
}

static armed_fault *arm(pdv_fault fault) {
  size_t op_bytes = fault.op ? strlen(fault.op) + 1 : 0;
  armed_fault *armed = pdvi_allocate_zeroed(sizeof *armed + op_bytes);
  if (!armed) return NULL;
  if (fault.op) fault.op = memcpy(armed->op, fault.op, op_bytes);
  if (!fault.nth) fault.nth = 1;
  if (!fault.bits) fault.bits = 1;
  if (!fault.code)
    fault.code = fault.site == PDV_FAULT_ALLOCATION ? PDV_RESOURCE_EXHAUSTED : PDV_UNAVAILABLE;
  armed->fault = fault;
  return armed;
}

pdv_error *pdv_fault_add(pdv_device *device, const pdv_fault *fault) {
  fault_device *self = pdvi_tap_of(device, &kind);
  if (!self) return refuse(__func__, no_fault_device);
  pdv_fault chosen;
  pdv_error *error = pdvi_read_sized(__func__, fault, &chosen, sizeof chosen);
  if (error) return error;
  if (problem_with(&chosen)) return refuse(__func__, problem_with(&chosen));
  armed_fault *armed = arm(chosen);
  if (!armed) return pdvi_out_of_memory();
  pthread_mutex_lock(&self->lock);
  bool fits = self->armed_count < PDV_MAX_FAULTS;
  if (fits) self->armed[self->armed_count++] = armed;
  pthread_mutex_unlock(&self->lock);
  if (fits) return NULL;
  pdvi_free(armed);
  return pdvi_error_located(PDV_RESOURCE_EXHAUSTED, -1, "%s: a device takes %d faults at most",
                            __func__, PDV_MAX_FAULTS);
}

void pdv_fault_unblock(pdv_device *device) {
  fault_device *self = pdvi_tap_of(device, &kind);
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  atomic_store(&self->blocked, 0);
  atomic_fetch_add(&self->releases, 1);
  pthread_mutex_unlock(&self->lock);
  pdvi_wake(&self->releases);
}

void pdv_fault_clear(pdv_device *device) {
  fault_device *self = pdvi_tap_of(device, &kind);
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  disarm(self);
  atomic_store(&self->strikes, 0);
  pthread_mutex_unlock(&self->lock);
  pdv_fault_unblock(device);
}

int64_t pdv_fault_strikes(pdv_device *device) {
  const fault_device *self = pdvi_tap_of(device, &kind);
  return self ? atomic_load(&self->strikes) : 0;
}

pdv_error *pdv_fault_await_blocked(pdv_device *device, int count, pdv_scope *limit) {
  fault_device *self = pdvi_tap_of(device, &kind);
  if (!self) return refuse(__func__, no_fault_device);
  if (count < 1) return refuse(__func__, "count is less than 1");
  pdvi_waiter waiter = pdvi_waiter_at(&self->blocked, true);
  waiter.awaited = "a fault to block an op";
  pdv_error *error = NULL;
  while (!error && atomic_load(&self->blocked) < count && !(error = pdvi_schedule_cancellation()))
    error = pdvi_scope_pause(limit, &waiter);
  return error ? pdvi_error_locate(error, __func__, device->short_name.text, -1) : NULL;
}
