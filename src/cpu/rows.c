/* The kernel of the ops that work on one row at a time. */
#include "ops/rows.h"
#include "cpu/elements.h"
#include "cpu/gather.h"
#include "cpu/kernels.h"

/* Scratch rows, for elements that are not dense in the arithmetic dtype. */
enum { X_ROW, OUT_ROW, SCALE_ROW, BIAS_ROW, SCRATCH_ROWS };

pdv_error *pdvi_cpu_rows(pdv_call *call) {
  pdvi_row_op op = *(const pdvi_row_op *)pdv_call_data(call);
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  const int64_t *labels = NULL;
  pdv_error *error = NULL;
  if ((op == PDVI_CROSS_ENTROPY || op == PDVI_CROSS_ENTROPY_GRAD) &&
      pdv_call_input(call, 1)->count > 0)
    error = pdvi_load_indices(call, (pdvi_index_range){0, x->dims[x->rank - 1]}, &labels);
  if (error || x->count == 0) return error;

  const pdvi_loops *loops = pdvi_loops_for(x->dtype);
  pdvi_split split = pdvi_rows_of(call);
  int64_t out_length = op == PDVI_CROSS_ENTROPY ? 1 : split.length;
  bool writes_in_place = x->dtype == loops->dtype && split.inner == 1 && out_length == split.length;
  void *spare[SCRATCH_ROWS] = {NULL};
  int spare_count = writes_in_place ? 0 : (op == PDVI_LAYER_NORM ? SCRATCH_ROWS : SCALE_ROW);
  for (int i = 0; !error && i < spare_count; i++)
    error = pdvi_scratch(call, split.length, loops->size, &spare[i]);
  if (error) return error;

  pdvi_row row = {.count = split.length};
  if (op == PDVI_LAYER_NORM) {
    row.scale =
        pdvi_load_strided(loops, spare[SCALE_ROW], row.count, pdv_call_input(call, 1), 0, 1);
    row.bias = pdvi_load_strided(loops, spare[BIAS_ROW], row.count, pdv_call_input(call, 2), 0, 1);
    row.epsilon = pdvi_layer_norm_epsilon(call);
  }
  const pdv_array *upstream = op == PDVI_CROSS_ENTROPY_GRAD ? pdv_call_input(call, 2) : NULL;
  pdvi_pair element;
  for (int64_t outer = 0; outer < split.outer; outer++) {
    if (labels) row.label = labels[outer];
    if (upstream && outer < upstream->count)
      row.upstream = pdvi_load_strided(loops, &element, 1, upstream, outer, 1);
    for (int64_t inner = 0; inner < split.inner; inner++) {
      int64_t out_first = outer * out_length * split.inner + inner;
      row.x = pdvi_load_strided(loops, spare[X_ROW], row.count, x,
                                outer * row.count * split.inner + inner, split.inner);
      row.out = writes_in_place ? pdvi_array_at(out, out_first) : spare[OUT_ROW];
      loops->row[op](&row);
      pdvi_store_strided(loops, row.out, out_length, out, out_first, split.inner);
    }
  }
  return NULL;
}
