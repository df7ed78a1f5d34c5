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
#define PDVI_KERNELS(X)                                                       \
  X(full, full, NULL)                                                         \
  X(arange, arange, NULL)                                                     \
  X(random_uniform, random_uniform, NULL)                                     \
  X(random_normal, random_normal, NULL)                                       \
  X(size, number, PDVI_WITH_NUMBER(pdvi_size_number))                         \
  X(replica_id, number, PDVI_WITH_NUMBER(pdvi_replica_id_number))             \
  X(replica_count, number, PDVI_WITH_NUMBER(pdvi_replica_count_number))       \
  X(local_replica_id, number, PDVI_WITH_NUMBER(pdvi_replica_id_number))       \
  X(local_replica_count, number, PDVI_WITH_NUMBER(pdvi_replica_count_number)) \
  X(cast, cast, NULL)                                                         \
  X(chain, chain, NULL)                                                       \
  X(where, where, NULL)                                                       \
  X(sum, reduce, PDVI_WITH_FORMULA(PDVI_ADD))                                 \
  X(sum_to, reduce, PDVI_WITH_FORMULA(PDVI_ADD))                              \
  X(max, reduce, PDVI_WITH_FORMULA(PDVI_MAXIMUM))                             \
  X(min, reduce, PDVI_WITH_FORMULA(PDVI_MINIMUM))                             \
  X(mean, mean, NULL)                                                         \
  X(argmax, argmax, NULL)                                                     \
  X(broadcast_to, copy_view, PDVI_WITH_VIEW(pdvi_broadcast_view))             \
  X(transpose, copy_view, PDVI_WITH_VIEW(pdvi_transpose_view))                \
  X(slice, copy_view, PDVI_WITH_VIEW(pdvi_slice_view))                        \
  X(concat, concat, NULL)                                                     \
  X(gather, gather, NULL)                                                     \
  X(scatter_add, scatter_add, NULL)                                           \
  X(matmul, matmul, NULL)                                                     \
  X(softmax, rows, PDVI_WITH_ROW_OP(PDVI_SOFTMAX))                            \
  X(log_softmax, rows, PDVI_WITH_ROW_OP(PDVI_LOG_SOFTMAX))                    \
  X(layer_norm, rows, PDVI_WITH_ROW_OP(PDVI_LAYER_NORM))                      \
  X(cross_entropy, rows, PDVI_WITH_ROW_OP(PDVI_CROSS_ENTROPY))                \
  X(cross_entropy_grad, rows, PDVI_WITH_ROW_OP(PDVI_CROSS_ENTROPY_GRAD))      \
  X(assign_add, assign_add, NULL)                                             \
  X(apply_sgd, sgd, NULL)                                                     \
  X(apply_adam, adam, NULL)                                                   \
  X(assert, assert, NULL)

typedef struct pdvi_kernel_row {
  const char *op;
  pdv_call_fn *run;
  const void *data;
} pdvi_kernel_row;

pdv_error *pdvi_register_kernels(pdv_context *context, const char *device_type,
                                 const pdvi_kernel_row *rows, int count);

#endif
