/* Atomic reference counts. */
#ifndef PDVI_BASE_REFS_H
#define PDVI_BASE_REFS_H

#include <stdatomic.h>
#include <stdbool.h>

typedef atomic_int pdvi_refs;

static inline void pdvi_ref(pdvi_refs *refs) {
  atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

/* True if the caller's is the only reference. Acquire pairs with the others' pdvi_unref. */
static inline bool pdvi_is_unique(const pdvi_refs *refs) {
  return atomic_load_explicit(refs, memory_order_acquire) == 1;
}

/* True if that was the last reference. A sole holder has no rival, and skips the locked step. */
static inline bool pdvi_unref(pdvi_refs *refs) {
  return pdvi_is_unique(refs) || atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

#endif
