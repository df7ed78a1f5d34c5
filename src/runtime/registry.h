/* Ops and kernels. Entries are only ever added, under the context's lock, so lookups take none. */
#ifndef PDVI_RUNTIME_REGISTRY_H
#define PDVI_RUNTIME_REGISTRY_H

#include <stdatomic.h>

#include <pardev/kernel.h>

#include "runtime/name.h"

enum { PDVI_ANY_TYPE = -1, PDVI_MAX_TYPES = 128, PDVI_OP_SLOTS = 2 * PDV_MAX_OPS };

typedef struct pdvi_kernel {
  struct pdvi_kernel *next;
  int type_id;
  pdv_kernel_def def;
} pdvi_kernel;

/* The few ops that the runtime must tell apart. */
typedef enum pdvi_op_role {
  PDVI_ORDINARY_OP,
  PDVI_MAKES_VARIABLE,
  PDVI_REPLACES_VARIABLE,
  PDVI_READS_VARIABLE,
  PDVI_CONSTANT,
  PDVI_UNPACKS,
  PDVI_CROSSES_DEVICES, /* packs, or copies onto or off a custom device */
  PDVI_JOINS,
  PDVI_SENDS,
  PDVI_RECEIVES,
  PDVI_RUNS_CALLBACK,
  PDVI_RUNS_OPS,  /* a callback of the library's, with inputs and outputs and any attributes */
  PDVI_UNKNOWN_OP /* stands in for a name that only a custom device may know */
} pdvi_op_role;

struct pdvi_request;
typedef pdv_error *pdvi_perform_fn(pdv_scope *scope, const struct pdvi_request *request);

typedef struct pdvi_op {
  pdv_op_def def;
  pdvi_op_role role;
  pdvi_perform_fn *perform; /* for an op with no kernel: takes the place of pdvi_execute */
  _Atomic(pdvi_kernel *) kernels;
} pdvi_op;

static inline bool pdvi_op_has_callback(const pdvi_op *op) {
  return op->role == PDVI_RUNS_CALLBACK || op->role == PDVI_RUNS_OPS;
}

static inline bool pdvi_op_passes_messages(const pdvi_op *op) {
  return op->role == PDVI_SENDS || op->role == PDVI_RECEIVES;
}

typedef struct pdvi_registry {
  _Atomic(pdvi_op *) by_name[PDVI_OP_SLOTS];
  pdvi_op *by_age[PDV_MAX_OPS];
  atomic_int op_count;
  char types[PDVI_MAX_TYPES][PDVI_WORD_BYTES];
  int type_count;
} pdvi_registry;

void pdvi_registry_destroy(pdvi_registry *registry);

/* A number for a device type, so that finding a kernel compares no strings. The caller holds the
 * context's lock. */
pdv_error *pdvi_registry_type_id(pdvi_registry *registry, const char *type, int *out_id);

pdvi_op *pdvi_registry_find(const pdvi_registry *registry, const char *name);

/* The best kernel for a device type and dtype, or NULL. */
const pdvi_kernel *pdvi_op_kernel(const pdvi_op *op, int type_id, pdv_dtype dtype);

/* Both check and copy a definition, with no effect on any context. A kernel borrows its strings
 * until it is added. */
pdv_error *pdvi_op_stage(pdv_op_def def, pdvi_op **out_op);
pdv_error *pdvi_kernel_stage(pdv_kernel_def def, pdvi_kernel **out_kernel);

typedef struct pdvi_entries {
  pdvi_op **ops;
  int op_count;
  pdvi_kernel **kernels;
  int kernel_count;
} pdvi_entries;

/* Takes all of the staged entries, or takes none and lends the name of the op at fault. The caller
 * holds the context's lock. */
pdv_error *pdvi_registry_add(pdv_context *context, const pdvi_entries *entries,
                             const char **out_culprit);

/* Frees the entries, and not their lists. */
void pdvi_entries_discard(const pdvi_entries *entries);

/* Registers an op with one kernel that serves every device type. The sizes, and the kernel's op,
 * are filled in. */
pdv_error *pdvi_op_define(pdv_context *context, pdv_op_def op, pdvi_op_role role,
                          pdv_kernel_def kernel);

pdv_error *pdvi_op_define_performed(pdv_context *context, pdv_op_def op, pdvi_op_role role,
                                    pdvi_perform_fn *perform);

#endif
