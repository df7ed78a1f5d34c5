/* The kernel of the ops that work on one row at a time. */
#include "cuda/ops/rows.h"

#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"
#include "cuda/ops/make.h"

static const char *kernel_for(pdvi_row_op op, pdv_dtype dtype) {
  if (op == PDVI_LAYER_NORM)
    return dtype == PDV_FLOAT64 ? "pdvi_layer_norm_doubles" : "pdvi_layer_norm_floats";
  return dtype == PDV_FLOAT64 ? "pdvi_softmax_doubles" : "pdvi_softmax_floats";
}

pdv_error *pdvi_cuda_rows(pdv_call *call) {
  pdvi_row_op op = *(const pdvi_row_op *)pdv_call_data(call);
  const pdv_array *x = pdv_call_input(call, 0);
  pdvi_rows_args args = {
      .out = pdvi_operand_of(pdv_call_output(call, 0)), .x = pdvi_operand_of(x), .op = op};
  if (op == PDVI_CROSS_ENTROPY || op == PDVI_CROSS_ENTROPY_GRAD) {
    pdvi_index_range classes = {0, x->dims[x->rank - 1]};
    pdv_error *error = x->count > 0 ? pdvi_cuda_indices(call, classes, &args.labels)
                                    : pdvi_cuda_check_indices(call, classes);
    if (error) return error;
  }
  /* Rows without classes still have losses, which must not be left unwritten. */
  if (x->count == 0) return pdvi_cuda_fill(call, 0);

  if (op == PDVI_CROSS_ENTROPY_GRAD) {
    args.upstream = pdvi_operand_of(pdv_call_input(call, 2));
    args.upstream_step = pdv_call_input(call, 2)->count > 1;
  }
  if (op == PDVI_LAYER_NORM) {
    args.scale = pdvi_operand_of(pdv_call_input(call, 1));
    args.bias = pdvi_operand_of(pdv_call_input(call, 2));
    args.epsilon = pdvi_layer_norm_epsilon(call);
  }
  pdvi_split split = pdvi_rows_of(call);
  args.length = split.length;
  args.teams = pdvi_plan_teams(split.outer, split.inner, pdvi_divide_up(split.length, PDVI_QUAD));
  return pdvi_launch_teams(call, pdvi_rows_image, kernel_for(op, x->dtype), &args.teams, &args);
}
