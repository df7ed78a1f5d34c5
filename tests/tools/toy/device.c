/* The toy's memory, queues and fences. All its devices are siblings, under one lock. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "toy.h"

enum { MEMORY_LIMIT = 1 << 30, NAN_BYTE = 0xFF };

typedef struct fence {
  struct queue *queue;
  int64_t position;
} fence;

typedef struct work {
  struct work *next;
  enum { WAIT, COPY, LOOP } kind;
  fence awaited;
  pdv_transfer transfer;
  loop loop;
  char staged[]; /* a host source */
} work;

typedef struct queue {
  struct queue *next;
  work *first, *last;
  int64_t submitted, done;
} queue;

typedef struct block {
  struct block *next;
  size_t bytes;
  char data[];
} block;

/* Nothing goes back to the system, so a use after a free is a wrong value and not a crash. */
static struct {
  pthread_mutex_t lock;
  block *free_blocks;
  queue *queues; /* closed ones too, since their fences may be left */
} machine = {.lock = PTHREAD_MUTEX_INITIALIZER};

static flaw flaw_of(const void *state) { return *(const flaw *)state; }

flaw toy_flaw(const pdv_call *call) {
  return flaw_of(pdv_device_state(pdv_call_device(call), &toy_table));
}

static void *zeroed(size_t bytes) {
  void *memory = calloc(1, bytes);
  if (!memory) abort();
  return memory;
}

static void run_copy(const pdv_transfer *copy) {
  memmove((char *)copy->to + copy->to_offset, (const char *)copy->from + copy->from_offset,
          copy->bytes);
}

static void run_until(fence goal) {
  queue *own = goal.queue;
  for (work *item; own->done < goal.position && (item = own->first); free(item)) {
    own->first = item->next;
    own->done++;
    if (item->kind == WAIT) run_until(item->awaited);
    if (item->kind == LOOP) toy_run_loop(&item->loop);
    if (item->kind == COPY) run_copy(&item->transfer);
  }
}

static work *new_work(work given, size_t staged_bytes) {
  return memcpy(zeroed(sizeof given + staged_bytes), &given, sizeof given);
}

static void submit(queue *own, work *item) {
  pthread_mutex_lock(&machine.lock);
  *(own->first ? &own->last->next : &own->first) = item;
  own->last = item;
  own->submitted++;
  pthread_mutex_unlock(&machine.lock);
}

pdv_error *toy_queue_loop(pdv_call *call, const loop *queued) {
  void *own = NULL;
  pdv_error *error = pdv_call_queue(call, &own);
  if (!error) submit(own, new_work((work){.kind = LOOP, .loop = *queued}, 0));
  return error;
}

static pdv_error *open_queue(void *state, void **out_queue) {
  (void)state;
  queue *opened = zeroed(sizeof *opened);
  pthread_mutex_lock(&machine.lock);
  opened->next = machine.queues;
  *out_queue = machine.queues = opened;
  pthread_mutex_unlock(&machine.lock);
  return NULL;
}

static pdv_error *allocate(void *state, void *own, size_t bytes, void **out_data) {
  (void)state, (void)own;
  if (bytes > MEMORY_LIMIT) return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "the toy is too small");
  pthread_mutex_lock(&machine.lock);
  block **link = &machine.free_blocks;
  while (*link && (*link)->bytes != bytes) link = &(*link)->next;
  block *taken = *link ? *link : zeroed(sizeof(block) + bytes);
  *link = taken->next;
  *out_data = memset(taken->data, NAN_BYTE, bytes);
  pthread_mutex_unlock(&machine.lock);
  return NULL;
}

static void free_now(void *state, void *data, size_t bytes) {
  (void)state;
  block *freed = (block *)((char *)data - offsetof(block, data));
  pthread_mutex_lock(&machine.lock);
  memset(data, NAN_BYTE, bytes);
  *freed = (block){machine.free_blocks, bytes};
  machine.free_blocks = freed;
  pthread_mutex_unlock(&machine.lock);
}

static pdv_error *copy(void *state, void *own, const pdv_transfer *transfer) {
  bool is_staged = transfer->direction == PDV_HOST_TO_DEVICE;
  if (is_staged && flaw_of(state) == EAGER_UPLOAD) {
    run_copy(transfer);
    return NULL;
  }
  work *item =
      new_work((work){.kind = COPY, .transfer = *transfer}, is_staged ? transfer->bytes : 0);
  if (is_staged)
    item->transfer.from =
        memcpy(item->staged, (const char *)transfer->from + transfer->from_offset, transfer->bytes);
  if (is_staged || flaw_of(state) == NO_OFFSET) item->transfer.from_offset = 0;
  submit(own, item);
  return NULL;
}

static pdv_error *record_fence(void *state, void *own, void **out_fence) {
  (void)state;
  fence *now = zeroed(sizeof *now);
  *now = (fence){own, ((queue *)own)->submitted};
  *out_fence = now;
  return NULL;
}

static pdv_error *wait_fence(void *state, void *own, void *awaited, bool reads) {
  if (flaw_of(state) == NO_WAIT || (flaw_of(state) == NO_WRITE_WAIT && !reads)) return NULL;
  submit(own, new_work((work){.kind = WAIT, .awaited = *(fence *)awaited}, 0));
  return NULL;
}

static bool await_fence(void *state, void *awaited, double seconds) {
  if (flaw_of(state) == STUCK) {
    usleep((useconds_t)(seconds * 1e6));
    return false;
  }
  pthread_mutex_lock(&machine.lock);
  run_until(*(fence *)awaited);
  pthread_mutex_unlock(&machine.lock);
  return true;
}

static void free_fence(void *state, void *freed) {
  (void)state;
  free(freed);
}

static void free_after(void *state, void *data, size_t bytes, const pdv_fences *fences) {
  for (int i = 0; flaw_of(state) != EARLY_FREE && i < fences->count; i++)
    await_fence(state, fences->handles[i], 0);
  free_now(state, data, bytes);
}

const pdv_device_table toy_table = {.size = sizeof toy_table,
                                    .flags = PDV_DEVICE_SIBLINGS,
                                    .open_queue = open_queue,
                                    .allocate = allocate,
                                    .free = free_now,
                                    .copy = copy,
                                    .record_fence = record_fence,
                                    .wait_fence = wait_fence,
                                    .await_fence = await_fence,
                                    .free_fence = free_fence,
                                    .free_after = free_after};
