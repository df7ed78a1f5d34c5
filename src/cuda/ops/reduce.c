/* The kernels of the reductions, and of assert, which is a search. Partial results stay in the
 * arithmetic dtype to the end. */
#include "cuda/ops/reduce.h"

#include <math.h>
#include <stdio.h>

#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"
#include "cuda/ops/make.h"
#include "ops/reduce.h"
#include "ops/scratch.h"

static const char *kernel_for(const pdvi_fold_args *args) {
  if (args->exact) return "pdvi_fold_exactly";
  switch (pdvi_arithmetic_dtype(args->x.dtype)) {
  case PDV_FLOAT32: return "pdvi_fold_floats";
  case PDV_FLOAT64: return "pdvi_fold_doubles";
  default: return "pdvi_fold_integers";
  }
}

static void plan_launch(pdvi_fold_args *args, pdvi_split split) {
  int unit = split.inner == 1 ? PDVI_QUAD : 1;
  args->split = split;
  args->teams = pdvi_plan_teams(split.outer, pdvi_divide_up(split.inner, PDVI_QUAD),
                                pdvi_divide_up(split.length, unit));
  args->chunk_length = unit * PDVI_FOLD_LOADS << args->teams.lane_bits;
  args->chunks = pdvi_divisor_of(pdvi_divide_up(split.length, args->chunk_length));
  args->teams.lines *= args->chunks.value;
}

static pdv_error *allocate_partial_results(pdv_call *call, pdvi_fold_args *args) {
  args->out = args->exact ? (pdvi_operand){.size = PDVI_EXACT_SIZE}
                          : pdvi_operand_at(NULL, pdvi_arithmetic_dtype(args->x.dtype));
  return pdvi_scratch(call, args->teams.lines * args->split.inner, args->out.size, &args->out.data);
}

/* Folds the first input, which is not empty. `fold` has the formula, and a mean's terms. */
static pdv_error *fold_axes(pdv_call *call, pdvi_fold_args fold, uint32_t axes, pdvi_operand out) {
  const pdv_array *x = pdv_call_input(call, 0);
  pdvi_reduction_plan plan = pdvi_plan_reduction(x, axes);
  if (plan.pass_count == 0) plan = (pdvi_reduction_plan){1, {{1, 1, x->count}}};
  int64_t terms = fold.terms;
  fold.terms = 0;
  fold.x = pdvi_operand_of(x);
  fold.is_signed = (PDV_DTYPE_BIT(x->dtype) & PDV_SIGNED_DTYPES) != 0;
  const char *name = kernel_for(&fold);
  for (int pass = 0; pass < plan.pass_count; fold.x = fold.out) {
    plan_launch(&fold, plan.passes[pass]);
    plan.passes[pass].length = fold.chunks.value;
    if (fold.chunks.value == 1) pass++;
    pdv_error *error = NULL;
    if (pass < plan.pass_count) {
      error = allocate_partial_results(call, &fold);
    } else {
      fold.out = out;
      fold.terms = terms;
    }
    if (!error) error = pdvi_launch_teams(call, pdvi_reduce_image, name, &fold.teams, &fold);
    if (error) return error;
  }
  return NULL;
}

/* Of the reductions of nothing, the shape rules let only sums and the means of floats pass. */
static pdv_error *reduce(pdv_call *call, pdvi_fold_args fold, double of_nothing) {
  if (pdv_call_input(call, 0)->count == 0) return pdvi_cuda_fill(call, of_nothing);
  uint32_t axes;
  pdv_error *error = pdvi_resolve_reduced_axes(call, &axes);
  return error ? error : fold_axes(call, fold, axes, pdvi_operand_of(pdv_call_output(call, 0)));
}

pdv_error *pdvi_cuda_reduce(pdv_call *call) {
  return reduce(call, (pdvi_fold_args){.formula = *(const pdvi_formula *)pdv_call_data(call)}, 0);
}

pdv_error *pdvi_cuda_mean(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  pdvi_fold_args fold = {.formula = PDVI_ADD, .terms = x->count / out->count};
  if (PDV_DTYPE_BIT(x->dtype) & PDV_INTEGER_DTYPES) fold.exact = PDVI_EXACT_MEAN;
  return reduce(call, fold, NAN);
}

pdv_error *pdvi_cuda_argmax(pdv_call *call) {
  return reduce(call, (pdvi_fold_args){.formula = PDVI_MAXIMUM, .exact = PDVI_FIRST_GREATEST}, 0);
}

pdv_error *pdvi_cuda_assert(pdv_call *call) {
  const pdv_array *condition = pdv_call_input(call, 0);
  if (condition->count == 0) return NULL;
  void *position;
  pdv_error *error = pdv_call_scratch(call, sizeof(int64_t), &position);
  if (error) return error;
  pdvi_fold_args search = {.formula = PDVI_MAXIMUM, .exact = PDVI_FIRST_FALSE};
  error = fold_axes(call, search, UINT32_MAX, pdvi_operand_at(position, PDV_INT64));
  if (error) return error;

  pdvi_assert_args args = {.condition = condition->data, .position = position};
  const pdv_attr *message = pdv_call_attr(call, "message");
  char after[sizeof args.alarm.message];
  snprintf(after, sizeof after, " of condition is false%s%s", message ? ": " : "",
           message ? message->text : "");
  error = pdv_cuda_alarm_set(call, PDV_INVALID_ARGUMENT, "element ", after, &args.alarm);
  return error ? error : pdvi_launch_threads(call, pdvi_reduce_image, "pdvi_assert", 1, &args);
}
