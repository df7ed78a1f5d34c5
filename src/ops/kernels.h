/* The kernels that every back end has, each for every dtype that its op takes. */
#ifndef PDVI_OPS_KERNELS_H
#define PDVI_OPS_KERNELS_H

#include "ops/formulas.h"
#include "ops/make.h"
#include "ops/rows.h"
#include "ops/view.h"

/* What a kernel's `data` may point to. */
#define PDVI_WITH_FORMULA(formula) (&(const pdvi_formula){formula})
#define PDVI_WITH_ROW_OP(op) (&(const pdvi_row_op){op})
#define PDVI_WITH_NUMBER(function) (&(pdvi_number_fn *const){function})
#define PDVI_WITH_VIEW(function) (&(pdvi_view_fn *const){function})

/* X(op, kernel, data). Besides these, the kernel `map` serves each row of PDVI_FORMULAS. */
#define PDVI_KERNELS(X)                                                     \
  X(full, full, NULL)                                                       \
  X(arange, arange, NULL)                                                   \
  X(random_uniform, random_uniform, NULL)                                   \
  X(random_normal, random_normal, NULL)                                     \
  X(size, number, PDVI_WITH_NUMBER(pdvi_size_number))                       \
  X(replica_id, number, PDVI_WITH_NUMBER(pdvi_replica_id_number))           \
  X(replica_count, number, PDVI_WITH_NUMBER(pdvi_replica_count_number))     \
  X(local_replica_id, number, PDVI_WITH_NUMBER(pdvi_local_id_number))       \
  X(local_replica_count, number, PDVI_WITH_NUMBER(pdvi_local_count_number)) \
  X(chain, chain, NULL)                                                     \
  X(where, where, NULL)                                                     \
  X(sum, reduce, PDVI_WITH_FORMULA(PDVI_ADD))                               \
  X(max, reduce, PDVI_WITH_FORMULA(PDVI_MAXIMUM))                           \
  X(min, reduce, PDVI_WITH_FORMULA(PDVI_MINIMUM))                           \
  X(mean, mean, NULL)                                                       \
  X(argmax, argmax, NULL)                                                   \
  X(transpose, copy_view, PDVI_WITH_VIEW(pdvi_transpose_view))              \
  X(slice, copy_view, PDVI_WITH_VIEW(pdvi_slice_view))                      \
  X(concat, concat, NULL)                                                   \
  X(gather, gather, NULL)                                                   \
  X(scatter_add, scatter_add, NULL)                                         \
  X(matmul, matmul, NULL)                                                   \
  X(softmax, rows, PDVI_WITH_ROW_OP(PDVI_SOFTMAX))                          \
  X(log_softmax, rows, PDVI_WITH_ROW_OP(PDVI_LOG_SOFTMAX))                  \
  X(layer_norm, rows, PDVI_WITH_ROW_OP(PDVI_LAYER_NORM))                    \
  X(cross_entropy, rows, PDVI_WITH_ROW_OP(PDVI_CROSS_ENTROPY))              \
  X(cross_entropy_grad, rows, PDVI_WITH_ROW_OP(PDVI_CROSS_ENTROPY_GRAD))    \
  X(assign_add, assign_add, NULL)                                           \
  X(apply_sgd, sgd, NULL)                                                   \
  X(apply_adam, adam, NULL)                                                 \
  X(assert, assert, NULL)

/* These ops change nothing when the result has x's dtype and count. Then it shares x's memory, and
 * the kernel does not run. */
#define PDVI_SHARING_KERNELS(X)                  \
  X(cast, cast, NULL)                            \
  X(sum_to, reduce, PDVI_WITH_FORMULA(PDVI_ADD)) \
  X(broadcast_to, copy_view, PDVI_WITH_VIEW(pdvi_broadcast_view))

pdv_error *pdvi_share_or_run(pdv_call *call, pdv_call_fn *kernel);

typedef struct pdvi_kernel_row {
  const char *op;
  pdv_call_fn *run;
  const void *data;
  uint32_t flags;
} pdvi_kernel_row;

/* Defines `table`, with all of a back end's kernels. Before it, the back end defines
 * PDVI_KERNEL(kernel) as its own name for one. */
#define PDVI_KERNEL_TABLE(table)                                                              \
  PDVI_SHARING_KERNELS(PDVI_SHARING_FUNCTION)                                                 \
  static const pdvi_kernel_row table[] = {PDVI_KERNELS(PDVI_KERNEL_ROW) PDVI_SHARING_KERNELS( \
      PDVI_SHARING_ROW) PDVI_FORMULAS(PDVI_MAP_ROW)}

#define PDVI_SHARING_FUNCTION(op, kernel, data)          \
  static pdv_error *share_or_##op(pdv_call *call) {      \
    return pdvi_share_or_run(call, PDVI_KERNEL(kernel)); \
  }
#define PDVI_SHARING_ROW(op, kernel, data) {#op, share_or_##op, data, PDV_KERNEL_OWN_OUTPUTS},
#define PDVI_KERNEL_ROW(op, kernel, data) {#op, PDVI_KERNEL(kernel), data, 0},
#define PDVI_MAP_ROW(ID, op, form, dtypes, summary) \
  PDVI_KERNEL_ROW(op, map, PDVI_WITH_FORMULA(PDVI_##ID))

pdv_error *pdvi_register_kernels(pdv_context *context, const char *device_type,
                                 const pdvi_kernel_row *rows, int count);

#endif
