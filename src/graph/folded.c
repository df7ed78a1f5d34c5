#include "graph/folded.h"

#include "runtime/fence.h"
#include "runtime/scope.h"

enum { BUCKETS = 16, MOST_ENTRIES = 4 * PDV_MAX_REPLICAS, MOST_BYTES = 64 << 20 };

typedef struct key {
  pdv_device *device;
  int replica;
  int replica_count;
} key;

typedef struct entry {
  struct entry *next;
  key key; /* with a reference to the device */
  pdv_tensor *tensors[];
} entry;

/* Entries are only ever added, so a lookup takes no lock. */
typedef struct pdvi_folded {
  atomic_int count;
  _Atomic(entry *) buckets[BUCKETS];
} pdvi_folded;

bool pdvi_folded_create(pdvi_plan *plan) {
  if (!plan->folded_count) return true;
  plan->folded = pdvi_arena_take(&plan->arena, 1, sizeof *plan->folded);
  return plan->folded;
}

void pdvi_folded_destroy(pdvi_plan *plan) {
  for (int i = 0; plan->folded && i < BUCKETS; i++) {
    for (entry *at = atomic_load(&plan->folded->buckets[i]), *next; at; at = next) {
      next = at->next;
      pdvi_tensors_release(at->tensors, plan->folded_count);
      pdv_device_release(at->key.device);
      pdvi_free(at);
    }
  }
}

static key key_of(const pdv_scope *scope) {
  return (key){scope->device, pdv_scope_replica(scope), pdv_scope_replica_count(scope)};
}

pdv_tensor *const *pdvi_folded_find(const pdvi_plan *plan, const pdv_scope *scope) {
  if (!plan->folded) return NULL;
  key wanted = key_of(scope);
  for (entry *at = atomic_load(&plan->folded->buckets[wanted.replica % BUCKETS]); at; at = at->next)
    if (at->key.device == wanted.device && at->key.replica == wanted.replica &&
        at->key.replica_count == wanted.replica_count)
      return at->tensors;
  return NULL;
}

/* A custom device is owed every op, and a pattern may choose differently next time. */
static bool is_worth_keeping(const pdvi_plan *plan, const pdv_scope *scope,
                             pdv_tensor *const *tensors) {
  if (!plan->folded || !scope->device || pdvi_device_is_custom(scope->device)) return false;
  size_t bytes = 0;
  for (int i = 0; i < plan->folded_count; i++) bytes += pdvi_tensor_bytes(tensors[i]);
  return bytes <= MOST_BYTES && atomic_load(&plan->folded->count) < MOST_ENTRIES &&
         !pdvi_folded_find(plan, scope);
}

pdv_error *pdvi_folded_keep(const pdvi_plan *plan, const pdv_scope *scope,
                            pdv_tensor *const *tensors) {
  if (!is_worth_keeping(plan, scope, tensors)) return NULL;
  for (int i = 0; i < plan->folded_count; i++) {
    pdv_error *error = pdvi_fence_await_write(tensors[i]);
    if (error) return error;
  }
  entry *added = pdvi_allocate(sizeof *added + (size_t)plan->folded_count * sizeof(pdv_tensor *));
  if (!added) return NULL;
  added->key = key_of(scope);
  pdv_device_retain(added->key.device);
  for (int i = 0; i < plan->folded_count; i++) added->tensors[i] = pdv_tensor_retain(tensors[i]);
  atomic_fetch_add(&plan->folded->count, 1);
  _Atomic(entry *) *bucket = &plan->folded->buckets[added->key.replica % BUCKETS];
  added->next = atomic_load(bucket);
  while (!atomic_compare_exchange_weak(bucket, &added->next, added)) continue;
  return NULL;
}
