/* Each replica copies its own share, so its thread is the first to touch that memory. */
#include "parallel_device/spread.h"

#include <string.h>

#include <pardev/parallel.h>

#include "runtime/job.h"
#include "runtime/transfer.h"

static pdv_error *replicate(pdv_call *call) {
  pdv_tensor *copy = pdvi_call_outputs(call)[0];
  pdvi_tensor_copy_shape(copy, call->tensors[0]);
  return pdvi_fill_from(call->executor, copy, call->tensors[0], 0);
}

static pdv_error *shard(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  if (!x->rank)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "x is a scalar, and has no rows to split");
  int64_t replica = pdv_call_replica(call);
  int64_t each = x->dims[0] / pdv_call_replica_count(call);
  int64_t extra = x->dims[0] % pdv_call_replica_count(call);
  int64_t first = replica * each + (replica < extra ? replica : extra);
  int64_t dims[PDV_MAX_RANK];
  memcpy(dims, x->dims, (size_t)x->rank * sizeof *dims);
  dims[0] = each + (replica < extra);
  pdv_error *error = pdv_call_set_shape(call, 0, x->rank, dims);
  if (error) return error;
  size_t row_bytes = x->count ? pdvi_tensor_bytes(call->tensors[0]) / (size_t)x->dims[0] : 0;
  return pdvi_fill_from(call->executor, pdvi_call_outputs(call)[0], call->tensors[0],
                        (size_t)first * row_bytes);
}

static pdv_error *define(pdv_context *context, const char *name, const char *summary,
                         pdv_call_fn *kernel) {
  pdv_op_def op = {.name = name,
                   .summary = summary,
                   .inputs = {"x"},
                   .min_inputs = 1,
                   .output_count = 1,
                   .flags = PDV_OP_IMPORTS};
  return pdvi_op_define(
      context, op, PDVI_ORDINARY_OP,
      (pdv_kernel_def){.flags = PDV_KERNEL_ANY_THREAD | PDV_KERNEL_OWN_OUTPUTS, .run = kernel});
}

pdv_error *pdvi_spread_register(pdv_context *context) {
  pdv_error *error = define(context, "replicate", "A copy of x on every replica", replicate);
  return error ? error : define(context, "shard", "Each replica's share of axis 0", shard);
}

pdv_tensor *pdv_replicate(pdv_scope *scope, pdv_tensor *x) {
  return pdv_apply(scope, "replicate", &x, 1, NULL, 0);
}

pdv_tensor *pdv_shard(pdv_scope *scope, pdv_tensor *x) {
  return pdv_apply(scope, "shard", &x, 1, NULL, 0);
}
