/* The kernels that make a tensor out of attributes. */
#include "ops/make.h"
#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "ops/random.h"

pdv_error *pdvi_cpu_full(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  const pdv_attr *value = pdv_call_attr(call, "value");
  pdvi_fill(out->count, out->dtype, out->data,
            value->type == PDV_ATTR_INT ? PDV_INT64 : PDV_FLOAT64, &value->i);
  return NULL;
}

pdv_error *pdvi_cpu_arange(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_range range;
  pdv_error *error = pdvi_resolve_range(call, &range);
  if (error) return error;
  pdvi_chunk values;
  for (int64_t done = 0; done < out->count; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(out->count - done, PDVI_CHUNK);
    for (int64_t i = 0; i < length; i++) {
      if (range.dtype == PDV_FLOAT64)
        values.f64[i] = pdvi_range_real(&range, done + i);
      else
        values.i64[i] = pdvi_range_integer(&range, done + i);
    }
    pdvi_convert(length, out->dtype, pdvi_array_at(out, done), range.dtype, &values);
  }
  return NULL;
}

static pdv_error *draw(const pdv_call *call, bool is_normal) {
  const pdv_array *counter = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_random_stream stream = {.seed = pdv_call_int(call, "seed", 0),
                               .replica = pdvi_random_replica(call)};
  pdvi_convert(1, PDV_UINT64, &stream.counter, counter->dtype, counter->data);
  pdvi_chunk values;
  for (int64_t done = 0; done < out->count; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(out->count - done, PDVI_CHUNK);
    for (int64_t i = 0; i < length; i += 2) {
      if (is_normal)
        pdvi_normal_pair(&stream, (done + i) / 2, &values.f64[i]);
      else
        pdvi_uniform_pair(&stream, (done + i) / 2, out->dtype, &values.f64[i]);
    }
    pdvi_convert(length, out->dtype, pdvi_array_at(out, done), PDV_FLOAT64, &values);
  }
  return NULL;
}

pdv_error *pdvi_cpu_random_uniform(pdv_call *call) { return draw(call, false); }
pdv_error *pdvi_cpu_random_normal(pdv_call *call) { return draw(call, true); }

pdv_error *pdvi_cpu_number(pdv_call *call) {
  pdvi_number_fn *number = *(pdvi_number_fn *const *)pdv_call_data(call);
  *(int64_t *)pdv_call_output(call, 0)->data = number(call);
  return NULL;
}
