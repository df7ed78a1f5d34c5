/* What one member brings to a collective call. */
#ifndef PDVI_COLLECTIVE_ENTRY_H
#define PDVI_COLLECTIVE_ENTRY_H

#include <pardev/direct.h>

#include "base/memory.h"
#include "base/recycler.h"
#include "collective/group.h"
#include "runtime/fence.h"

/* They follow on from pdv_collective_kind. */
enum { PDVI_BARRIER = PDV_ALLTOALL + 1, PDVI_JOIN, PDVI_KINDS };

/* Where elements are. With a tensor and no host address, only its device's copies reach them. */
typedef struct pdvi_span {
  void *host;
  pdv_tensor *tensor;
} pdvi_span;

typedef struct pdvi_item {
  pdv_dtype dtype;
  int32_t rank;
  int64_t count;
  int64_t dims[PDV_MAX_RANK];
  pdvi_span in;
  pdvi_span out;
  int64_t capacity; /* of a user's output, in elements */
} pdvi_item;

/* What does not fit in an entry. Peers read it in its owner's memory. */
typedef struct pdvi_annex {
  pdvi_block block;
  int64_t *split_ends; /* alltoall: where the rows for each member end */
  pdvi_item items[];
} pdvi_annex;

/* An input this small travels in the entry, which saves the barrier at the end of the call. */
enum { PDVI_STAGED_BYTES = 216 };

/* What a member whose tensors are not on the host hands over; see siblings.h. */
typedef struct pdvi_handover {
  pdv_device *device; /* of all its tensors; NULL if they are on several */
  pdvi_fence *ready;
  pdvi_fence *done; /* of its share, with a reference for each member that has not joined */
} pdvi_handover;

/* Laid out so that a peer reads two cache lines for a short vector. */
typedef struct pdvi_entry {
  _Alignas(PDVI_CACHE_LINE) uint8_t kind;
  uint8_t reduction;
  bool is_weighted;
  bool mean_over_all;
  bool any_order;
  bool is_staged;
  bool on_host;     /* every span of it */
  bool has_buffers; /* the user's, and not tensors */
  int32_t root;     /* as a rank; for a join, how many calls its member made */
  int32_t item_count;
  double prescale;
  double postscale;
  double weight;
  pdvi_annex *annex;
  pdvi_item item;
  union {
    unsigned char staged[PDVI_STAGED_BYTES];
    pdvi_handover handover; /* unless `on_host` */
  };
} pdvi_entry;

static inline pdvi_item *pdvi_entry_item(const pdvi_entry *entry, int index) {
  return entry->annex ? &entry->annex->items[index] : (pdvi_item *)&entry->item;
}

static inline bool pdvi_entry_is_joined(const pdvi_entry *entry) {
  return entry->kind == PDVI_JOIN;
}

/* The device that all of the entry's tensors are on, if it is one that can have siblings. */
static inline pdv_device *pdvi_entry_sibling(const pdvi_entry *entry) {
  pdv_device *device = entry->on_host ? NULL : entry->handover.device;
  return device && device->table.flags & PDV_DEVICE_SIBLINGS ? device : NULL;
}

static inline bool pdvi_kind_reduces(int kind) {
  return kind == PDV_ALLREDUCE || kind == PDV_REDUCESCATTER;
}

/* Whether an output's size depends on the other members' entries. */
static inline bool pdvi_kind_gathers(int kind) {
  return kind == PDV_ALLGATHER || kind == PDV_ALLTOALL;
}

/* NULL for what is neither. */
const char *pdvi_kind_name(int kind);
const char *pdvi_reduction_name(int reduction);

/* The checks that need no shape and no group. Scales of 0 are taken as they are. */
pdv_error *pdvi_check_collective(const pdv_collective *collective, int item_count);
pdv_error *pdvi_check_item_dtype(const pdv_collective *collective, pdv_dtype dtype);

/* Copies a user's struct and fills in its defaults. */
pdv_error *pdvi_read_collective(const pdv_collective *given, pdv_collective *out_collective);

/* Makes an entry one that can be released. */
static inline void pdvi_entry_clear(pdvi_entry *entry) {
  entry->annex = NULL;
  entry->on_host = true;
}

/* An entry is begun, given each of its items, and released, also after an error. */
pdv_error *pdvi_entry_begin(pdvi_entry *entry, const pdv_collective *collective, int item_count,
                            const pdvi_place_in_group *place, pdvi_recycler *records);
pdv_error *pdvi_entry_add_buffer(pdvi_entry *entry, int index, const pdv_buffer *buffer,
                                 const pdvi_place_in_group *place);

/* `out` has no shape yet. Unless the kind gathers, it gets one now, and memory. */
pdv_error *pdvi_entry_add_tensor(pdvi_entry *entry, int index, pdv_tensor *in, pdv_tensor *out,
                                 const pdvi_place_in_group *place, pdv_executor *executor);

/* Gives a tensor item's output `rows` rows, and memory. */
pdv_error *pdvi_item_allocate(pdvi_item *item, int64_t rows, pdv_executor *executor);

void pdvi_entry_stage(pdvi_entry *entry);
void pdvi_entry_set_joined(pdvi_entry *entry, uint32_t calls);

static inline void pdvi_entry_release(pdvi_entry *entry) {
  if (entry->annex) pdvi_record_free(entry->annex);
  if (!entry->on_host) pdvi_fence_release(entry->handover.ready);
}

#endif
