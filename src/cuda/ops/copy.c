/* The kernels of broadcast_to, transpose, slice, concat and where. */
#include "cuda/ops/copy.h"

#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"
#include "ops/view.h"

/* With a shorter side, most threads of a square would have nothing to move. */
enum { LEAST_TRANSPOSED_SIDE = 8 };

static pdvi_operand operand_from(const pdv_array *array, int64_t first) {
  pdvi_operand operand = pdvi_operand_of(array);
  operand.data = (char *)operand.data + first * operand.size;
  return operand;
}

static pdv_error *launch_copy(pdv_call *call, const pdvi_copy_args *args) {
  return pdvi_launch_tiling(call, pdvi_copy_image, "pdvi_copy", &args->tiling, PDVI_COPY_QUADS,
                            args);
}

pdv_error *pdvi_cuda_copy_array(pdv_call *call, void *out, const pdv_array *x) {
  if (x->count == 0 || out == x->data) return NULL;
  pdvi_copy_args args = {.out = pdvi_operand_at(out, x->dtype), .inputs = {pdvi_operand_of(x)}};
  pdvi_plan_dense_tiling(x->count, &args.tiling);
  return launch_copy(call, &args);
}

static bool plan_transpose(pdvi_walk walk, pdvi_transpose_args *args) {
  args->row = pdvi_walk_pop(&walk);
  if (!pdvi_view_pop_crossing_axis(&walk, args->row, &args->column)) return false;
  if (args->row.length < LEAST_TRANSPOSED_SIDE || args->column.length < LEAST_TRANSPOSED_SIDE)
    return false;
  args->squares_across = pdvi_divisor_of(pdvi_divide_up(args->row.length, PDVI_SQUARE));
  args->squares_down = pdvi_divisor_of(pdvi_divide_up(args->column.length, PDVI_SQUARE));
  pdvi_plan_places(&walk, &args->matrices);
  return true;
}

pdv_error *pdvi_cuda_copy_view(pdv_call *call) {
  pdvi_view_fn *resolve = *(pdvi_view_fn *const *)pdv_call_data(call);
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_view view;
  pdv_error *error = resolve(call, &view);
  if (error || out->count == 0) return error;
  pdvi_walk_broadcast(&view.walk, 1, out->rank, out->dims);
  pdvi_walk_simplify(&view.walk);
  pdvi_operand x = operand_from(pdv_call_input(call, 0), view.first);

  pdvi_transpose_args turn = {.out = pdvi_operand_of(out), .x = x};
  if (plan_transpose(view.walk, &turn)) {
    int64_t matrices = out->count / (turn.row.length * turn.column.length);
    int64_t squares = matrices * turn.squares_across.value * turn.squares_down.value;
    return pdvi_launch_threads(call, pdvi_copy_image, "pdvi_transpose", squares * PDVI_BLOCK,
                               &turn);
  }
  pdvi_copy_args args = {.out = pdvi_operand_of(out), .inputs = {x}};
  pdvi_plan_tiling(&view.walk, &args.tiling);
  return launch_copy(call, &args);
}

pdv_error *pdvi_cuda_concat(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, 0, &axis);
  if (error || out->count == 0) return error;
  pdvi_split split = pdvi_split_at(out, axis);
  int64_t first = 0;
  for (int i = 0; !error && i < pdv_call_input_count(call); i++) {
    const pdv_array *part = pdv_call_input(call, i);
    int64_t width = part->dims[axis] * split.inner;
    if (width == 0) continue;
    pdvi_copy_args args = {.out = operand_from(out, first), .inputs = {pdvi_operand_of(part)}};
    pdvi_plan_tiling(&(pdvi_walk){2, {{split.outer, {width}}, {width, {1}}}}, &args.tiling);
    args.tiling.out_pitch = split.length * split.inner;
    error = launch_copy(call, &args);
    first += width;
  }
  return error;
}

pdv_error *pdvi_cuda_where(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  pdvi_copy_args args = {.out = pdvi_operand_of(out)};
  for (int i = 0; i < PDVI_WALK_OPERANDS; i++)
    args.inputs[i] = pdvi_operand_of(pdv_call_input(call, i));
  pdvi_walk walk;
  pdvi_walk_inputs(&walk, call);
  pdvi_plan_tiling(&walk, &args.tiling);
  return pdvi_launch_tiling(call, pdvi_copy_image, "pdvi_where", &args.tiling, PDVI_WHERE_QUADS,
                            &args);
}
