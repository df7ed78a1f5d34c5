/* The toy's kernels. Each is one strided loop, after another that writes zeros if it sums. */
#include <signal.h>
#include <string.h>

#include "toy.h"

static void run_from(const loop *l, int axis, int64_t out, int64_t x, int64_t y) {
  if (axis == l->rank) {
    float *result = &l->out.data[out];
    *result = l->formula ? l->formula(*result, l->x.data[x], l->y.data[y]) : l->value;
    return;
  }
  for (int64_t i = 0; i < l->dims[axis]; i++)
    run_from(l, axis + 1, out + i * l->out.strides[axis], x + i * l->x.strides[axis],
             y + i * l->y.strides[axis]);
}

void toy_run_loop(const loop *l) { run_from(l, 0, 0, 0, 0); }

#define FORMULA(name, value)                       \
  static float name(float out, float x, float y) { \
    (void)out, (void)x, (void)y;                   \
    return value;                                  \
  }
FORMULA(sum, x + y)
FORMULA(difference, x - y)
FORMULA(product, (x) * (y))
FORMULA(negative, -x)
FORMULA(from_zero, 0 - x)
FORMULA(rectified, x < 0 ? 0 : x)
FORMULA(same, x)
FORMULA(total, out + x)
FORMULA(dot, out + x * y)

/* `a`, broadcast to `rank` axes. */
static view view_of(const pdv_array *a, int rank) {
  view v = {.data = a->data};
  int64_t stride = 1;
  for (int axis = a->rank - 1; axis >= 0; stride *= a->dims[axis--])
    v.strides[rank - a->rank + axis] = a->dims[axis] == 1 ? 0 : stride;
  return v;
}

static loop loop_over(const pdv_array *a, formula_fn *formula) {
  loop l = {.rank = a->rank, .out = view_of(a, a->rank), .formula = formula};
  memcpy(l.dims, a->dims, a->rank * sizeof *a->dims);
  return l;
}

static pdv_error *fill(pdv_call *call, float value) {
  loop l = loop_over(pdv_call_output(call, 0), NULL);
  l.value = value;
  return toy_queue_loop(call, &l);
}

static pdv_error *full(pdv_call *call) {
  return fill(call, (float)pdv_call_float(call, "value", 0));
}

static pdv_error *map(pdv_call *call) {
  formula_fn *formula = *(formula_fn *const *)pdv_call_data(call);
  if (formula == negative && toy_flaw(call) == WRONG_ZERO) formula = from_zero;
  const pdv_array *x = pdv_call_input(call, 0);
  loop l = loop_over(pdv_call_output_count(call) ? pdv_call_output(call, 0) : x, formula);
  l.x = view_of(x, l.rank);
  l.y = view_of(pdv_call_input(call, pdv_call_input_count(call) - 1), l.rank);
  return toy_queue_loop(call, &l);
}

static pdv_error *transpose(pdv_call *call) {
  const pdv_attr *perm = pdv_call_attr(call, "perm");
  loop l = loop_over(pdv_call_output(call, 0), same);
  view x = view_of(pdv_call_input(call, 0), l.rank);
  if (toy_flaw(call) == WRONG_STRIDE && l.rank == 2 && l.dims[1] < l.dims[0])
    x.strides[0] = l.dims[1];
  l.x.data = x.data;
  for (int axis = 0; axis < l.rank; axis++)
    l.x.strides[axis] = x.strides[perm ? (perm->ints[axis] + l.rank) % l.rank : l.rank - 1 - axis];
  l.y = l.x;
  return toy_queue_loop(call, &l);
}

static pdv_error *reduce(pdv_call *call) {
  const pdv_attr *axes = pdv_call_attr(call, "axes");
  pdv_array kept = *pdv_call_input(call, 0);
  loop l = loop_over(&kept, total);
  l.x = l.y = l.out;
  for (int i = 0; i < (axes ? axes->count : l.rank); i++)
    kept.dims[axes ? (axes->ints[i] + l.rank) % l.rank : i] = 1;
  kept.data = pdv_call_output(call, 0)->data;
  l.out = view_of(&kept, l.rank);
  pdv_error *error = fill(call, 0);
  return error ? error : toy_queue_loop(call, &l);
}

/* Puts an operand into a loop over [batch..., rows, columns, terms], at the axis `own` and the
 * last. */
static view matrix_view(loop *l, const pdv_array *given, bool terms_last, int own) {
  pdv_array a = *given;
  if (a.rank == 1) {
    a = (pdv_array){.data = a.data, .rank = 2, .dims = {1, a.dims[0]}};
    terms_last = true;
  }
  int batch = l->rank - 3;
  view v = view_of(&a, batch + 2);
  int64_t strides[] = {v.strides[batch], v.strides[batch + 1]};
  v.strides[batch] = v.strides[batch + 1] = 0;
  v.strides[batch + own] = strides[!terms_last];
  v.strides[batch + 2] = strides[terms_last];
  l->dims[batch + own] = a.dims[a.rank - 2 + !terms_last];
  l->dims[batch + 2] = a.dims[a.rank - 2 + terms_last];
  return v;
}

static pdv_error *matmul(pdv_call *call) {
  if (toy_flaw(call) == KILLED) raise(SIGILL);
  const pdv_array *a = pdv_call_input(call, 0);
  const pdv_array *b = pdv_call_input(call, 1);
  pdv_array out = *pdv_call_output(call, 0);
  int batch = out.rank - (a->rank > 1) - (b->rank > 1);
  loop l = loop_over(&out, dot);
  l.rank = batch + 3;
  l.x = matrix_view(&l, a, !pdv_call_int(call, "transpose_a", false), 0);
  l.y = matrix_view(&l, b, pdv_call_int(call, "transpose_b", false), 1);
  out.rank = batch + 2;
  memcpy(out.dims, l.dims, out.rank * sizeof *out.dims);
  l.out = view_of(&out, out.rank);
  pdv_error *error = fill(call, 0);
  return error ? error : toy_queue_loop(call, &l);
}

#define MAP(name, formula)                                            \
  {                                                                   \
    .op = #name, .run = map, .data = &(formula_fn *const) { formula } \
  }

const pdv_kernel_def toy_kernels[TOY_KERNEL_COUNT] = {
    MAP(add, sum),
    MAP(sub, difference),
    MAP(mul, product),
    MAP(neg, negative),
    MAP(relu, rectified),
    MAP(assign_add, sum),
    {.op = "full", .run = full},
    {.op = "transpose", .run = transpose},
    {.op = "sum", .run = reduce},
    {.op = "matmul", .run = matmul},
};
