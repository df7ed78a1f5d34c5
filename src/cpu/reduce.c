/* The kernels of the reductions. Partial results stay in the arithmetic dtype to the end. */
#include "ops/reduce.h"

#include <math.h>
#include <string.h>

#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "ops/walk.h"

/* Rows of a column sum that are added in turn, before their sum joins the pairwise tree. */
enum { ROWS_IN_TURN = 16 };

typedef struct reduction {
  const pdvi_loops *loops;
  pdvi_formula formula;
  pdv_dtype dtype; /* of what the current pass reads */
  size_t size;
  pdvi_chunk *spare; /* a chunk for each level of the tree */
} reduction;

/* Reduces `length` dense elements to one. */
static void fold_run(const reduction *r, pdvi_chunk *spare, void *out, void *x, int64_t length) {
  if (length <= PDVI_CHUNK || r->dtype == r->loops->dtype) {
    r->loops->fold[r->formula](length, out, pdvi_load(r->loops, spare, length, r->dtype, x));
    return;
  }
  int64_t half = (length + PDVI_CHUNK - 1) / PDVI_CHUNK / 2 * PDVI_CHUNK;
  fold_run(r, spare, out, x, half);
  fold_run(r, spare + 1, spare, pdvi_element(x, half, r->size), length - half);
  r->loops->map[r->formula](1, out, out, spare);
}

/* Reduces `rows` runs of `width` elements, which start `stride` apart, to one run. */
static void fold_rows(const reduction *r, pdvi_chunk *spare, void *out, void *x, int64_t rows,
                      int64_t width, int64_t stride) {
  pdvi_map_fn *combine = r->loops->map[r->formula];
  if (rows <= ROWS_IN_TURN) {
    const void *so_far = pdvi_load(r->loops, out, width, r->dtype, x);
    for (int64_t row = 1; row < rows; row++, so_far = out)
      combine(width, out, so_far,
              pdvi_load(r->loops, spare, width, r->dtype, pdvi_element(x, row * stride, r->size)));
    return;
  }
  int64_t half = rows / 2;
  fold_rows(r, spare, out, x, half, width, stride);
  fold_rows(r, spare + 1, spare, pdvi_element(x, half * stride, r->size), rows - half, width,
            stride);
  combine(width, out, out, spare);
}

/* A pass is at least two long, so fold_rows always has two rows to combine into `out`. */
static void run_pass(const reduction *r, pdvi_split pass, void *out, void *x) {
  for (int64_t outer = 0; outer < pass.outer; outer++) {
    for (int64_t column = 0; column < pass.inner; column += PDVI_CHUNK) {
      void *to = pdvi_element(out, outer * pass.inner + column, r->loops->size);
      void *from = pdvi_element(x, outer * pass.length * pass.inner + column, r->size);
      if (pass.inner == 1)
        fold_run(r, r->spare, to, from, pass.length);
      else
        fold_rows(r, r->spare, to, from, pass.length, pdvi_lesser(pass.inner - column, PDVI_CHUNK),
                  pass.inner);
    }
  }
}

static void divide(const pdvi_loops *loops, int64_t count, void *values, int64_t divisor) {
  pdvi_chunk divisors;
  pdvi_fill(pdvi_lesser(count, PDVI_CHUNK), loops->dtype, &divisors, PDV_INT64, &divisor);
  for (int64_t done = 0; done < count; done += PDVI_CHUNK) {
    void *chunk = pdvi_element(values, done, loops->size);
    loops->map[PDVI_DIV](pdvi_lesser(count - done, PDVI_CHUNK), chunk, chunk, &divisors);
  }
}

static pdv_error *reduce(pdv_call *call, pdvi_formula formula, bool is_mean) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  if (x->count == 0) {
    /* Of the reductions of nothing, the shape rules let only sums and the means of floats pass. */
    pdvi_fill(out->count, out->dtype, out->data, PDV_FLOAT32, &(float){is_mean ? NAN : 0});
    return NULL;
  }
  uint32_t axes;
  pdv_error *error = pdvi_resolve_reduced_axes(call, &axes);
  if (error) return error;
  pdvi_reduction_plan plan = pdvi_plan_reduction(x, axes);
  int64_t terms = x->count / out->count;
  int levels = 64 - __builtin_clzll(terms);
  void *spare;
  error = pdvi_scratch(call, levels, sizeof(pdvi_chunk), &spare);
  if (error) return error;

  const pdvi_loops *loops = pdvi_loops_for(x->dtype);
  reduction r = {loops, formula, x->dtype, pdv_dtype_size(x->dtype), spare};
  void *values = x->data;
  for (int i = 0; i < plan.pass_count; i++) {
    pdvi_split pass = plan.passes[i];
    void *results = out->data;
    if (i + 1 < plan.pass_count || out->dtype != loops->dtype)
      error = pdvi_scratch(call, pass.outer * pass.inner, loops->size, &results);
    if (error) return error;
    run_pass(&r, pass, results, values);
    values = results;
    r.dtype = loops->dtype;
    r.size = loops->size;
  }
  if (is_mean && terms > 1) divide(loops, out->count, values, terms);
  pdvi_convert(out->count, out->dtype, out->data, r.dtype, values);
  return NULL;
}

pdv_error *pdvi_cpu_reduce(pdv_call *call) {
  return reduce(call, *(const pdvi_formula *)pdv_call_data(call), false);
}

__extension__ typedef __int128 exact_sum;

static exact_sum sum_exactly(const pdv_array *x, int64_t first, pdvi_walk_axis run) {
  const pdvi_loops *loops = pdvi_loops_for(x->dtype);
  pdvi_chunk buffer;
  exact_sum sum = 0;
  for (int64_t done = 0; done < run.length; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(run.length - done, PDVI_CHUNK);
    const int64_t *values =
        pdvi_load_strided(loops, &buffer, length, x, first + done * run.strides[0], run.strides[0]);
    for (int64_t i = 0; i < length; i++)
      sum += loops->dtype == PDV_INT64 ? (exact_sum)values[i] : (exact_sum)(uint64_t)values[i];
  }
  return sum;
}

/* Its sum needs more bits than any loops have, so it takes one result at a time. */
static pdv_error *integer_mean(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  uint32_t axes;
  pdv_error *error = pdvi_resolve_reduced_axes(call, &axes);
  if (error || x->count == 0) return error;
  pdvi_walk kept;
  pdvi_walk_start(&kept, x->rank, x->dims);
  pdvi_walk_broadcast(&kept, 0, x->rank, x->dims);
  pdvi_walk reduced = kept;
  for (int axis = 0; axis < x->rank; axis++)
    (axes >> axis & 1 ? &kept : &reduced)->axes[axis].length = 1;
  pdvi_walk_simplify(&reduced);
  pdvi_walk_axis run = pdvi_walk_pop(&reduced);

  pdvi_cursor result = {0};
  pdvi_cursor term = {0};
  for (int64_t i = 0; i < out->count; i++, pdvi_walk_next(&kept, &result)) {
    exact_sum sum = 0;
    do {
      sum += sum_exactly(x, result.offsets[0] + term.offsets[0], run);
    } while (pdvi_walk_next(&reduced, &term));
    uint64_t mean = (uint64_t)(sum / (x->count / out->count));
    pdvi_convert(1, out->dtype, pdvi_array_at(out, i), PDV_UINT64, &mean);
  }
  return NULL;
}

pdv_error *pdvi_cpu_mean(pdv_call *call) {
  if (PDV_DTYPE_BIT(pdv_call_input(call, 0)->dtype) & PDV_INTEGER_DTYPES) return integer_mean(call);
  return reduce(call, PDVI_ADD, true);
}

static int64_t argmax_of_run(const pdvi_loops *loops, const pdv_array *x, int64_t first,
                             int64_t count, int64_t step) {
  pdvi_chunk buffer;
  pdvi_pair rivals = {0}; /* the best so far, and a chunk's best */
  void *challenger = pdvi_element(&rivals, 1, loops->size);
  int64_t best = 0;
  for (int64_t done = 0; done < count; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(count - done, PDVI_CHUNK);
    const void *values = pdvi_load_strided(loops, &buffer, length, x, first + done * step, step);
    int64_t found = loops->argmax(length, values);
    memcpy(challenger, pdvi_element(values, found, loops->size), loops->size);
    if (done > 0 && loops->argmax(2, &rivals) == 0) continue;
    memcpy(&rivals, challenger, loops->size);
    best = done + found;
  }
  return best;
}

pdv_error *pdvi_cpu_argmax(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  uint32_t axes;
  pdv_error *error = pdvi_resolve_reduced_axes(call, &axes);
  if (error || x->count == 0) return error;
  pdvi_reduction_plan plan = pdvi_plan_reduction(x, axes);
  pdvi_split split = plan.pass_count > 0 ? plan.passes[0] : (pdvi_split){x->count, 1, 1};
  const pdvi_loops *loops = pdvi_loops_for(x->dtype);
  int64_t *out = pdv_call_output(call, 0)->data;
  for (int64_t outer = 0; outer < split.outer; outer++)
    for (int64_t inner = 0; inner < split.inner; inner++)
      *out++ = argmax_of_run(loops, x, outer * split.length * split.inner + inner, split.length,
                             split.inner);
  return NULL;
}
