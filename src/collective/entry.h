/* What one replica brings to a collective call. */
#ifndef PDVI_COLLECTIVE_ENTRY_H
#define PDVI_COLLECTIVE_ENTRY_H

#include <pardev/collective.h>
#include <pardev/error.h>

#include "base/memory.h"

typedef enum pdvi_kind { PDVI_ALLREDUCE } pdvi_kind;

/* Where elements are: in host memory, or else in a tensor that only its device's copies reach. */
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
} pdvi_item;

/* An input this small travels in the entry, which saves the barrier at the end of the call. */
enum { PDVI_STAGED_BYTES = 224 };

/* Laid out so that a peer reads two cache lines for a short vector. */
typedef struct pdvi_entry {
  _Alignas(PDVI_CACHE_LINE) uint8_t kind;
  uint8_t reduction;
  bool is_weighted;
  bool is_staged;
  bool on_host; /* every span of it */
  int32_t root;
  int32_t item_count;
  double prescale;
  double postscale;
  double weight;
  const pdvi_item *more_items; /* all of them, if there are several */
  pdvi_item item;
  unsigned char staged[PDVI_STAGED_BYTES];
} pdvi_entry;

/* Every member's entry for one call, by rank. */
typedef struct pdvi_roll {
  const pdvi_entry *first;
  size_t stride;
  int size;
} pdvi_roll;

static inline const pdvi_entry *pdvi_roll_at(const pdvi_roll *roll, int rank) {
  return (const pdvi_entry *)((const char *)roll->first + (size_t)rank * roll->stride);
}

static inline const pdvi_item *pdvi_entry_item(const pdvi_entry *entry, int index) {
  return entry->more_items ? &entry->more_items[index] : &entry->item;
}

/* What the entries of a call add up to. Every member gets the same one. */
typedef struct pdvi_plan {
  const pdvi_entry *leader; /* stands for all in whatever must match */
  int active;               /* members that add something */
  bool all_staged;
  bool all_on_host;
} pdvi_plan;

/* Compares the entries. The error names the odd member and both values. */
pdv_error *pdvi_plan_call(const pdvi_roll *roll, uint64_t number, pdvi_plan *out_plan);

const char *pdvi_kind_name(pdvi_kind kind);
const char *pdvi_reduction_name(pdv_reduction reduction);

#endif
