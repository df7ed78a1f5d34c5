/* Each replica copies its own share, so its thread is the first to touch that memory. */
#include "parallel_device/spread.h"

#include <string.h>

#include <pardev/ops.h>
#include <pardev/parallel.h>

#include "ops/gradients.h"
#include "runtime/job.h"
#include "runtime/transfer.h"

static pdv_error *replicate(pdv_call *call) {
  pdv_tensor *copy = pdvi_call_outputs(call)[0];
  pdvi_tensor_copy_shape(copy, call->tensors[0]);
  return pdvi_fill_from(call->executor, copy, call->tensors[0], 0);
}

int64_t pdvi_first_row(int64_t rows, int64_t replica, int64_t replica_count) {
  int64_t extra = rows % replica_count;
  return replica * (rows / replica_count) + (replica < extra ? replica : extra);
}

static pdv_error *shard(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  if (!x->rank)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "x is a scalar, and has no rows to split");
  int64_t replica = pdv_call_replica(call);
  int64_t first = pdvi_first_row(x->dims[0], replica, pdv_call_replica_count(call));
  int64_t dims[PDV_MAX_RANK];
  memcpy(dims, x->dims, (size_t)x->rank * sizeof *dims);
  dims[0] = pdvi_first_row(x->dims[0], replica + 1, pdv_call_replica_count(call)) - first;
  pdv_error *error = pdv_call_set_shape(call, 0, x->rank, dims);
  if (error) return error;
  size_t row_bytes = x->count ? pdvi_tensor_bytes(call->tensors[0]) / (size_t)x->dims[0] : 0;
  return pdvi_fill_from(call->executor, pdvi_call_outputs(call)[0], call->tensors[0],
                        (size_t)first * row_bytes);
}

/* Like replicate's, it gives this replica's part in the gradient. The tape adds those up. */
static void shard_gradient(pdv_scope *scope, const pdv_backward *backward) {
  pdvi_shape x = pdvi_shape_now(scope, backward->inputs[0]);
  int replica = pdv_scope_replica(scope);
  int64_t first = pdvi_first_row(x.dims[0], replica, pdv_scope_replica_count(scope));
  int64_t end = pdvi_first_row(x.dims[0], replica + 1, pdv_scope_replica_count(scope));
  pdv_tensor *upstream = backward->upstreams[0];
  pdv_tensor *rows = pdv_arange(scope, PDV_INT64, (double)first, (double)end, 1);
  pdv_tensor *zeros = pdv_full(scope, pdv_tensor_dtype(upstream), x.rank, x.dims, 0);
  backward->gradients[0] = pdv_scatter_add(scope, zeros, rows, upstream, 0);
}

static pdv_error *define(pdv_context *context, pdv_op_def op, pdv_call_fn *kernel) {
  op.inputs[0] = "x";
  op.min_inputs = op.output_count = 1;
  op.flags |= PDV_OP_IMPORTS;
  return pdvi_op_define(
      context, op, PDVI_ORDINARY_OP,
      (pdv_kernel_def){.flags = PDV_KERNEL_ANY_THREAD | PDV_KERNEL_OWN_OUTPUTS, .run = kernel});
}

pdv_error *pdvi_spread_register(pdv_context *context) {
  pdv_op_def copying = {.name = "replicate",
                        .summary = "A copy of x on every replica",
                        .gradient = pdvi_identity_gradient};
  pdv_op_def splitting = {.name = "shard",
                          .summary = "Each replica's share of axis 0",
                          PDVI_LATE_GRADIENT(shard_gradient)};
  pdv_error *error = define(context, copying, replicate);
  return error ? error : define(context, splitting, shard);
}

pdv_tensor *pdv_replicate(pdv_scope *scope, pdv_tensor *x) {
  return pdv_apply(scope, "replicate", &x, 1, NULL, 0);
}

pdv_tensor *pdv_shard(pdv_scope *scope, pdv_tensor *x) {
  return pdv_apply(scope, "shard", &x, 1, NULL, 0);
}
