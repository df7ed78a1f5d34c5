/* The kernels that make a tensor out of attributes. */
#include "cuda/ops/make.h"

#include <string.h>

#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"

/* `dtype` is int64 or float64. */
static pdv_error *fill(pdv_call *call, pdv_dtype dtype, const void *element) {
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_fill_args args = {pdvi_operand_of(out), out->count, pdvi_operand_at(NULL, dtype), 0};
  memcpy(&args.bits, element, sizeof args.bits);
  int64_t threads = pdvi_divide_up(pdvi_divide_up(out->count, PDVI_QUAD), PDVI_FILL_QUADS);
  return pdvi_launch_threads(call, pdvi_make_image, "pdvi_fill", threads, &args);
}

pdv_error *pdvi_cuda_fill(pdv_call *call, double value) { return fill(call, PDV_FLOAT64, &value); }

pdv_error *pdvi_cuda_full(pdv_call *call) {
  const pdv_attr *value = pdv_call_attr(call, "value");
  return fill(call, value->type == PDV_ATTR_INT ? PDV_INT64 : PDV_FLOAT64, &value->i);
}

pdv_error *pdvi_cuda_number(pdv_call *call) {
  pdvi_number_fn *number = *(pdvi_number_fn *const *)pdv_call_data(call);
  return fill(call, PDV_INT64, &(int64_t){number(call)});
}

pdv_error *pdvi_cuda_arange(pdv_call *call) {
  pdvi_range_args args = {.out = pdvi_operand_of(pdv_call_output(call, 0))};
  pdv_error *error = pdvi_resolve_range(call, &args.range);
  if (error) return error;
  return pdvi_launch_threads(call, pdvi_make_image, "pdvi_arange", args.range.count, &args);
}

static pdv_error *draw(pdv_call *call, const char *name) {
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_random_args args = {.out = pdvi_operand_of(out),
                           .counter = pdvi_operand_of(pdv_call_input(call, 0)),
                           .count = out->count,
                           .seed = pdv_call_int(call, "seed", 0),
                           .replica = pdvi_random_replica(call)};
  return pdvi_launch_threads(call, pdvi_make_image, name, pdvi_divide_up(out->count, 2), &args);
}

pdv_error *pdvi_cuda_random_uniform(pdv_call *call) { return draw(call, "pdvi_random_uniform"); }
pdv_error *pdvi_cuda_random_normal(pdv_call *call) { return draw(call, "pdvi_random_normal"); }
