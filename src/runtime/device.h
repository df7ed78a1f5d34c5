#ifndef PDVI_RUNTIME_DEVICE_H
#define PDVI_RUNTIME_DEVICE_H

#include <pthread.h>

#include <pardev/device.h>

#include "base/memory.h"
#include "base/refs.h"
#include "runtime/extension.h"
#include "runtime/name.h"

enum { PDVI_COUNTERS = PDV_COUNT_HOST_WAITS + 1 };

struct pdv_device {
  pdv_context *context;
  void *state;
  pdv_device **components;
  const struct pdvi_proxy *proxy; /* NULL unless it stands for a device of another process */
  int component_count;
  int replica_count;
  int depth;     /* levels of wrapping devices, this one included */
  int type_id;   /* see pdvi_registry_type_id */
  bool has_team; /* it, or a device beneath it, fans out */
  bool is_host;
  atomic_bool removed;
  pdv_device_table table;
  pdvi_name name;
  pdvi_name_text full_name;
  pdvi_name_text short_name;
  char *description;
  size_t memory_cache_bytes;
  struct pdvi_fleet *fleet; /* of a parallel device that goes on in other processes */
  /* Both under the context's lock. */
  pdvi_extension *groups;
  struct pdvi_arrival *attaching; /* threads that wait for the other replicas to attach */

  /* Written all the time, so kept off the lines that every op reads. */
  _Alignas(PDVI_CACHE_LINE) pdvi_refs refs;
  atomic_int inbound; /* async jobs on a device above it, which will reach its team only later */
  atomic_int_fast64_t counters[PDVI_COUNTERS];
  pthread_mutex_t buffer_lock; /* guards the list, and each buffer's fences */
  struct pdvi_buffer *buffers; /* all that it has allocated, spare ones too */
};

static inline bool pdvi_device_is_custom(const pdv_device *device) { return device->table.execute; }

/* Beside the public flags in a table. Such a device keeps its type under any name. */
enum { PDVI_DEVICE_COMPOSITE = 1 << 30 };

static inline bool pdvi_device_is_composite(const pdv_device *device) {
  return device->table.flags & PDVI_DEVICE_COMPOSITE;
}

static inline bool pdvi_device_has_host_memory(const pdv_device *device) {
  return device->table.flags & PDV_DEVICE_HOST_MEMORY;
}

static inline bool pdvi_devices_are_siblings(const pdv_device *a, const pdv_device *b) {
  return a->table.flags & b->table.flags & PDV_DEVICE_SIBLINGS && a->table.copy == b->table.copy;
}

static inline bool pdvi_devices_share_fences(const pdv_device *a, const pdv_device *b) {
  return a == b || pdvi_devices_are_siblings(a, b);
}

static inline void pdvi_device_count(pdv_device *device, pdv_counter counter, int64_t amount) {
  atomic_fetch_add_explicit(&device->counters[counter], amount, memory_order_relaxed);
}

/* The load is seq_cst, so that a wait may end on it. */
static inline pdv_error *pdvi_device_check_present(const pdv_device *device) {
  if (!atomic_load(&device->removed)) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION, "the device has been removed");
}

/* Whether `inner` lies beneath `outer`, at any depth. */
bool pdvi_device_wraps(const pdv_device *outer, const pdv_device *inner);

/* The device with a team that `device` is, or that it alone wraps; or NULL. */
static inline pdv_device *pdvi_device_team_owner(pdv_device *device) {
  while (!(device->table.flags & PDV_DEVICE_FANS_OUT) && device->component_count == 1)
    device = device->components[0];
  return device->table.flags & PDV_DEVICE_FANS_OUT ? device : NULL;
}

/* Checks and copies a definition into a device that is in no list yet. Takes the state, on failure
 * too. `table` stands for the definition's, and both are of our size. */
pdv_error *pdvi_device_stage(pdv_context *context, const pdv_device_def *def,
                             const pdv_device_table *table, pdv_device **out_device);

/* Appends a staged device to its context's list, which takes the reference if it succeeds. The
 * caller holds the context's lock. */
pdv_error *pdvi_device_enlist(pdv_device *device);

/* The first match, or NULL. The caller holds the context's lock. */
pdv_device *pdvi_device_match(const pdv_context *context, const pdvi_name *pattern);

/* Releases each, and frees the array. */
void pdvi_devices_release(pdv_device **devices, int count);

#endif
