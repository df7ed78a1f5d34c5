/* The kernels of gather and scatter_add. */
#include "cpu/gather.h"

#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "cpu/map.h"
#include "ops/shapes.h"

pdv_error *pdvi_load_indices(pdv_call *call, pdvi_index_range range, const int64_t **out_indices) {
  const pdv_array *input = pdv_call_input(call, 1);
  void *scratch;
  pdv_error *error = pdvi_scratch(call, input->count, sizeof(int64_t), &scratch);
  if (error) return error;
  int64_t *indices = scratch;
  *out_indices = indices;
  pdvi_convert(input->count, PDV_INT64, indices, input->dtype, input->data);
  for (int64_t i = 0; i < input->count; i++) {
    if (!pdvi_index_fits(range, input->dtype, indices[i]))
      return pdvi_index_refusal(call, 1, range, i, indices[i]);
    if (indices[i] < 0) indices[i] += range.length;
  }
  return NULL;
}

/* Moves `count` elements between x's shape, at `indexed`, and the gathered shape, at `dense`. */
typedef void move_fn(int64_t count, pdv_dtype dtype, void *indexed, void *dense);

static inline pdv_error *move_at_indices(pdv_call *call, move_fn *move, const pdv_array *indexed,
                                         const pdv_array *dense) {
  int64_t count = pdv_call_input(call, 1)->count;
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, 0, &axis);
  if (error || count == 0) return error;
  const int64_t *indices;
  error = pdvi_load_indices(call, (pdvi_index_range){-indexed->dims[axis], indexed->dims[axis]},
                            &indices);
  if (error || dense->count == 0) return error;

  pdvi_split split = pdvi_split_at(indexed, axis);
  size_t slice_bytes = split.inner * pdv_dtype_size(dense->dtype);
  for (int64_t outer = 0; outer < split.outer; outer++)
    for (int64_t i = 0; i < count; i++)
      move(split.inner, dense->dtype,
           pdvi_element(indexed->data, outer * split.length + indices[i], slice_bytes),
           pdvi_element(dense->data, outer * count + i, slice_bytes));
  return NULL;
}

static void copy_out(int64_t count, pdv_dtype dtype, void *indexed, void *dense) {
  pdvi_copy_strided(count, pdv_dtype_size(dtype), dense, 1, indexed, 1);
}

pdv_error *pdvi_cpu_gather(pdv_call *call) {
  return move_at_indices(call, copy_out, pdv_call_input(call, 0), pdv_call_output(call, 0));
}

pdv_error *pdvi_cpu_scatter_add(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_convert(x->count, out->dtype, out->data, x->dtype, x->data);
  return move_at_indices(call, pdvi_accumulate, out, pdv_call_input(call, 2));
}
