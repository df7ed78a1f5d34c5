#include "support/mock_device.h"

#include "support/harness.h"

/* Handles are never reused. They lie in the kernel's half of the address space. */
#define FIRST_HANDLE (~(uintptr_t)0 << 40)
enum { HANDLE_STEP = 64 };

typedef struct block {
  char *bytes; /* NULL once freed */
  size_t size;
  int uses; /* by queued work */
} block;

typedef struct fence {
  struct queue *queue;
  int64_t position;
} fence;

typedef struct work {
  struct work *next;
  enum { WAIT, COPY, ADD } kind;
  fence awaited;
  pdv_transfer transfer;
  const void *handles[3]; /* the one written, then those read; NULL for none */
  size_t count;
} work;

typedef struct queue {
  struct queue *next;
  struct machine *machine;
  work *first, *last;
  int64_t submitted, done;
  bool has_error;
} queue;

typedef struct machine {
  mock shown;
  pthread_mutex_t lock;
  block *blocks;
  size_t block_count;
  queue *queues; /* closed ones too, since their fences may be left */
  const char *violation;
} machine;

static pdv_error *injected(machine *self, mock_fault fault) {
  atomic_int *left = &self->shown.fail[fault];
  for (int count = *left; count > 0;)
    if (atomic_compare_exchange_weak(left, &count, count - 1))
      return pdv_error_new(fault == MOCK_FULL ? PDV_RESOURCE_EXHAUSTED : PDV_ABORTED,
                           "mock fault %d", (int)fault);
  return NULL;
}

static block *block_of(machine *self, const void *handle, size_t end) {
  size_t index = ((uintptr_t)handle - FIRST_HANDLE) / HANDLE_STEP;
  if (index < self->block_count && self->blocks[index].bytes && end <= self->blocks[index].size)
    return &self->blocks[index];
  self->violation = "a handle is foreign or freed, or an access is out of bounds";
  return NULL;
}

void *mock_allocate(mock *device, const void *contents, size_t bytes) {
  machine *self = (machine *)device;
  char *memory = malloc(bytes);
  pthread_mutex_lock(&self->lock);
  size_t index = self->block_count++;
  block *blocks = realloc(self->blocks, self->block_count * sizeof(block));
  if (!memory || !blocks) abort();
  self->blocks = blocks;
  blocks[index] = (block){.bytes = memset(memory, 0xFF, bytes), .size = bytes};
  if (contents) memcpy(memory, contents, bytes);
  pthread_mutex_unlock(&self->lock);
  device->blocks++;
  return (void *)(FIRST_HANDLE + index * HANDLE_STEP); // NOLINT(performance-no-int-to-ptr)
}

void mock_free(mock *device, void *handle) {
  machine *self = (machine *)device;
  pthread_mutex_lock(&self->lock);
  block *freed = block_of(self, handle, 0);
  if (freed) {
    if (freed->uses) self->violation = "memory was freed while queued work needed it";
    free(freed->bytes);
    freed->bytes = NULL;
  }
  pthread_mutex_unlock(&self->lock);
  device->blocks--;
}

static void run_copy(queue *own, const pdv_transfer *copy) {
  bool to_host = copy->direction == PDV_DEVICE_TO_HOST;
  bool from_host = copy->direction == PDV_HOST_TO_DEVICE;
  block *to = to_host ? NULL : block_of(own->machine, copy->to, copy->to_offset + copy->bytes);
  const block *from =
      from_host ? NULL : block_of(own->machine, copy->from, copy->from_offset + copy->bytes);
  if ((to || to_host) && (from || from_host))
    memmove((to ? to->bytes : (char *)copy->to) + copy->to_offset,
            (from ? from->bytes : (const char *)copy->from) + copy->from_offset, copy->bytes);
  if (from_host) free((void *)copy->from);
}

static void run_add(queue *own, const work *add) {
  machine *self = own->machine;
  block *at[3];
  for (int i = 0; i < 3; i++)
    if (!(at[i] = block_of(self, add->handles[i], add->count * sizeof(float)))) return;
  for (size_t i = 0; i < add->count; i++)
    ((float *)at[0]->bytes)[i] = ((float *)at[1]->bytes)[i] + ((float *)at[2]->bytes)[i];
  pdv_error *error = injected(self, MOCK_LATE);
  own->has_error |= error != NULL;
  pdv_error_release(error);
}

static void count_uses(machine *self, const work *item, int change) {
  for (int i = 0; i < 3; i++) {
    block *used = item->handles[i] ? block_of(self, item->handles[i], 0) : NULL;
    if (used) used->uses += change;
  }
  self->shown.queued += change;
}

static void run_until(fence goal) {
  queue *own = goal.queue;
  for (work *item; own->done < goal.position && (item = own->first); free(item)) {
    own->first = item->next;
    own->done++;
    if (item->kind == WAIT) run_until(item->awaited);
    if (item->kind == COPY) run_copy(own, &item->transfer);
    if (item->kind == ADD) run_add(own, item);
    count_uses(own->machine, item, -1);
  }
}

static void submit(queue *own, work given) {
  work *item = malloc(sizeof *item);
  if (!item) abort();
  *item = given;
  pthread_mutex_lock(&own->machine->lock);
  *(own->first ? &own->last->next : &own->first) = item;
  own->last = item;
  own->submitted++;
  count_uses(own->machine, item, 1);
  pthread_mutex_unlock(&own->machine->lock);
}

static void wait_on_host(fence goal) {
  pthread_mutex_lock(&goal.queue->machine->lock);
  run_until(goal);
  pthread_mutex_unlock(&goal.queue->machine->lock);
}

static void destroy(void *state) { ((mock *)state)->destroyed++; }

static pdv_error *open_queue(void *state, void **out_queue) {
  machine *self = state;
  pdv_error *error = injected(self, MOCK_OPEN_QUEUE);
  if (error) return error;
  queue *opened = malloc(sizeof *opened);
  if (!opened) abort();
  pthread_mutex_lock(&self->lock);
  *opened = (queue){.next = self->queues, .machine = self};
  *out_queue = self->queues = opened;
  pthread_mutex_unlock(&self->lock);
  self->shown.queues++;
  return NULL;
}

static void close_queue(void *state, void *closed) {
  machine *self = state;
  pthread_mutex_lock(&self->lock);
  if (((queue *)closed)->first) self->violation = "a queue was closed with work in it";
  pthread_mutex_unlock(&self->lock);
  self->shown.queues--;
}

static pdv_error *allocate(void *state, void *own UNUSED, size_t bytes, void **out_data) {
  pdv_error *error = injected(state, MOCK_ALLOCATE);
  if (!error) error = injected(state, MOCK_FULL);
  if (!error) *out_data = mock_allocate(state, NULL, bytes);
  return error;
}

static void free_block(void *state, void *data, size_t bytes UNUSED) { mock_free(state, data); }

static pdv_error *copy(void *state, void *own, const pdv_transfer *transfer) {
  pdv_error *error = injected(state, MOCK_COPY);
  if (error) return error;
  work item = {.kind = COPY, .transfer = *transfer};
  if (transfer->direction != PDV_DEVICE_TO_HOST) item.handles[0] = transfer->to;
  if (transfer->direction == PDV_HOST_TO_DEVICE) {
    void *staged = malloc(transfer->bytes);
    if (!staged) abort();
    item.transfer.from =
        memcpy(staged, (const char *)transfer->from + transfer->from_offset, transfer->bytes);
    item.transfer.from_offset = 0;
  } else {
    item.handles[1] = transfer->from;
  }
  submit(own, item);
  return NULL;
}

static pdv_error *record_fence(void *state, void *own, void **out_fence) {
  fence now = {own, ((queue *)own)->submitted};
  pdv_error *error = injected(state, MOCK_RECORD_FENCE);
  if (error) {
    wait_on_host(now); /* the runtime is left with no way to wait for that work */
    return error;
  }
  if (!(*out_fence = malloc(sizeof now))) abort();
  *(fence *)*out_fence = now;
  ((mock *)state)->fences++;
  return NULL;
}

static pdv_error *wait_fence(void *state, void *own, void *awaited, bool reads UNUSED) {
  pdv_error *error = injected(state, MOCK_WAIT_FENCE);
  if (!error) submit(own, (work){.kind = WAIT, .awaited = *(fence *)awaited});
  return error;
}

static bool await_fence(void *state, void *awaited, double seconds UNUSED) {
  mock *device = state;
  if (device->is_stuck) return false;
  device->host_waits++;
  wait_on_host(*(fence *)awaited);
  return true;
}

static pdv_error *fence_error(void *state, void *passed) {
  machine *self = state;
  queue *own = ((fence *)passed)->queue;
  pthread_mutex_lock(&self->lock);
  bool has_error = own->has_error;
  own->has_error = false;
  pthread_mutex_unlock(&self->lock);
  return has_error ? pdv_error_new(PDV_ABORTED, "mock work failed") : NULL;
}

static void free_fence(void *state, void *freed) {
  free(freed);
  ((mock *)state)->fences--;
}

static pdv_error *queue_add(pdv_call *call, const void *sum, const void *x, const void *y) {
  void *own = NULL;
  size_t count = (size_t)pdv_call_input(call, 0)->count;
  pdv_error *error = pdv_call_queue(call, &own);
  if (!error && count) submit(own, (work){.kind = ADD, .handles = {sum, x, y}, .count = count});
  return error;
}

static void *input(const pdv_call *call, int index) { return pdv_call_input(call, index)->data; }

static pdv_error *add(pdv_call *call) {
  return queue_add(call, pdv_call_output(call, 0)->data, input(call, 0), input(call, 1));
}

static pdv_error *assign_add(pdv_call *call) {
  return queue_add(call, input(call, 0), input(call, 0), input(call, 1));
}

typedef struct workspace {
  mock *device;
  void *handle;
} workspace;

static pdv_error *create_workspace(pdv_call *call, void **out_state) {
  void *own = NULL;
  pdv_error *error = pdv_call_queue(call, &own);
  if (error) return error;
  mock *device = &((queue *)own)->machine->shown;
  if (!(*out_state = malloc(sizeof(workspace)))) abort();
  *(workspace *)*out_state =
      (workspace){device, mock_allocate(device, NULL, LONG_VECTOR * sizeof(float))};
  return NULL;
}

static void destroy_workspace(void *state) {
  mock_free(((workspace *)state)->device, ((workspace *)state)->handle);
  free(state);
}

static pdv_error *triple(pdv_call *call) {
  void *twice = NULL;
  const void *x = input(call, 0);
  const workspace *kept = pdv_call_state(call);
  pdv_error *error =
      pdv_call_scratch(call, (size_t)pdv_call_input(call, 0)->count * sizeof(float), &twice);
  if (!error) error = queue_add(call, kept->handle, x, x);
  if (!error) error = queue_add(call, twice, x, x);
  return error ? error : queue_add(call, pdv_call_output(call, 0)->data, twice, x);
}

static void define_kernels(const char *type) {
  static const pdv_attr_def key = {"key", PDV_ATTR_INT, false};
  pdv_op_def op = {.name = "triple",
                   .min_inputs = 1,
                   .output_count = 1,
                   .attrs = &key,
                   .attr_count = 1,
                   .shape_rule = same_shape};
  if (!pdv_op_find(rig.context, op.name)) define_op(op, (pdv_kernel_def){0});
  pdv_kernel_def kernels[] = {{.op = "add", .run = add},
                              {.op = "assign_add", .run = assign_add},
                              {.op = "triple",
                               .run = triple,
                               .create_state = create_workspace,
                               .destroy_state = destroy_workspace}};
  for (int i = 0; i < COUNT_OF(kernels); i++) {
    kernels[i].device_type = type;
    kernels[i].priority = strcmp(type, "GPU") == 0; /* above the built-in ones */
    kernels[i].dtypes = PDV_DTYPE_BIT(PDV_FLOAT32);
    define_kernel(kernels[i]);
  }
}

static void check_and_free(void *arg) {
  machine *self = arg;
  assert_string_equal(self->violation ? self->violation : "", "");
  assert_int_equal(self->shown.blocks, 0);
  assert_int_equal(self->shown.queues, 0);
  assert_int_equal(self->shown.fences, 0);
  assert_int_equal(self->shown.destroyed, 1);
  for (queue *next; self->queues; self->queues = next) {
    next = self->queues->next;
    free(self->queues);
  }
  free(self->blocks);
  free(self);
}

mock *add_mock(const char *type) {
  static const pdv_device_table table = {.size = sizeof table,
                                         .destroy = destroy,
                                         .open_queue = open_queue,
                                         .close_queue = close_queue,
                                         .allocate = allocate,
                                         .free = free_block,
                                         .copy = copy,
                                         .record_fence = record_fence,
                                         .wait_fence = wait_fence,
                                         .await_fence = await_fence,
                                         .fence_error = fence_error,
                                         .free_fence = free_fence};
  machine *self = calloc(1, sizeof *self);
  if (!self) abort();
  pthread_mutex_init(&self->lock, NULL);
  after_teardown(check_and_free, self);
  pdv_device_def def = {.size = sizeof def, .name = type, .table = &table, .state = self};
  EXPECT_OK(pdv_device_register(rig.context, &def, &self->shown.device));
  if (strcmp(strrchr(pdv_device_name(self->shown.device), ':'), ":0") == 0) define_kernels(type);
  return &self->shown;
}
