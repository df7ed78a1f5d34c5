/* The kernels of the elementwise formulas, cast and assign_add. */
#include "cuda/ops/map.h"

#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"
#include "ops/integer_formulas.h"

static bool is_aligned(pdvi_operand operand) {
  return ((uintptr_t)operand.data & (PDVI_QUAD * operand.size - 1)) == 0;
}

static int64_t count_dense_quads(const pdvi_map_args *args) {
  const pdvi_walk_axis *row = &args->tiling.row;
  if (args->tiling.rows.rank > 0 || !is_aligned(args->out)) return 0;
  if (row->strides[0] != 0 && !is_aligned(args->x)) return 0;
  if (row->strides[1] != 0 && !is_aligned(args->y)) return 0;
  return row->length / PDVI_QUAD;
}

static pdv_error *launch_map(pdv_call *call, pdv_dtype dtype, pdvi_map_args *args) {
  args->dense_quads = count_dense_quads(args);
  pdv_dtype arithmetic = pdvi_arithmetic_dtype(dtype);
  if (arithmetic == PDV_FLOAT32)
    return pdvi_launch_tiling(call, pdvi_map_image, "pdvi_map_floats", &args->tiling,
                              PDVI_FLOAT_MAP_QUADS, args);
  const char *name = arithmetic == PDV_FLOAT64 ? "pdvi_map_doubles" : "pdvi_map_integers";
  return pdvi_launch_tiling(call, pdvi_map_image, name, &args->tiling, PDVI_WIDE_MAP_QUADS, args);
}

/* An alarm carries one number: where the zero is, or what the exponent is. */
static pdv_error *set_integer_alarm(pdv_call *call, pdvi_map_args *args) {
  if (args->formula == PDVI_DIV)
    return pdv_cuda_alarm_set(call, PDV_INVALID_ARGUMENT, "integer division by zero: element ",
                              " of y is 0", &args->alarm);
  return pdv_cuda_alarm_set(call, PDV_INVALID_ARGUMENT,
                            "an integer has no negative power: an element of y is ", "",
                            &args->alarm);
}

pdv_error *pdvi_cuda_map(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *y = pdv_call_input(call, 1);
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  pdvi_map_args args = {.out = pdvi_operand_of(out),
                        .x = pdvi_operand_of(x),
                        .formula = *(const pdvi_formula *)pdv_call_data(call)};
  if (y) args.y = pdvi_operand_of(y);
  pdvi_walk walk;
  pdvi_walk_inputs(&walk, call);
  pdvi_plan_tiling(&walk, &args.tiling);
  if (pdvi_integer_is_partial(args.formula) && PDV_DTYPE_BIT(x->dtype) & PDV_INTEGER_DTYPES) {
    pdv_error *error = set_integer_alarm(call, &args);
    if (error) return error;
  }
  return launch_map(call, x->dtype, &args);
}

static bool is_computed_in_float(pdv_dtype dtype) {
  return pdvi_arithmetic_dtype(dtype) == PDV_FLOAT32;
}

pdv_error *pdvi_cuda_cast(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  pdvi_map_args args = {
      .out = pdvi_operand_of(out), .x = pdvi_operand_of(x), .formula = PDVI_FORMULA_COUNT};
  pdvi_plan_dense_tiling(out->count, &args.tiling);
  if (is_computed_in_float(out->dtype) && (is_computed_in_float(x->dtype) || x->dtype == PDV_UINT8))
    return launch_map(call, out->dtype, &args);
  return pdvi_launch_tiling(call, pdvi_map_image, "pdvi_map_cast", &args.tiling, 1, &args);
}

pdv_error *pdvi_cuda_assign_add(pdv_call *call) {
  const pdv_array *variable = pdv_call_input(call, 0);
  if (variable->count == 0) return NULL;
  pdvi_map_args args = {.out = pdvi_operand_of(variable),
                        .x = pdvi_operand_of(variable),
                        .y = pdvi_operand_of(pdv_call_input(call, 1)),
                        .formula = PDVI_ADD,
                        .changes_variable = true};
  pdvi_plan_dense_tiling(variable->count, &args.tiling);
  pdv_error *error = pdv_cuda_alarm_set(call, PDV_INVALID_ARGUMENT, NULL, NULL, &args.alarm);
  return error ? error : launch_map(call, variable->dtype, &args);
}
