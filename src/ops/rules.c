#include <math.h>

#include "ops/define.h"
#include "ops/shapes.h"

pdv_error *pdvi_expect_dtype_in(const pdv_call *call, int input, uint32_t dtypes) {
  pdv_dtype dtype = pdv_call_input(call, input)->dtype;
  if (dtypes & PDV_DTYPE_BIT(dtype)) return NULL;
  const char *wanted = "bools";
  if (dtypes == PDV_FLOAT_DTYPES) wanted = "floats";
  if (dtypes == PDV_INTEGER_DTYPES) wanted = "integers";
  return PDVI_INVALID("%s is %s, but must hold %s", pdv_call_input_name(call, input),
                      pdv_dtype_name(dtype), wanted);
}

pdv_error *pdvi_expect_same_dtype(const pdv_call *call, int input, int model) {
  pdv_dtype dtype = pdv_call_input(call, input)->dtype;
  pdv_dtype wanted = pdv_call_input(call, model)->dtype;
  if (dtype == wanted) return NULL;
  return PDVI_INVALID("%s is %s, but %s is %s", pdv_call_input_name(call, input),
                      pdv_dtype_name(dtype), pdv_call_input_name(call, model),
                      pdv_dtype_name(wanted));
}

pdv_error *pdvi_expect_epsilon(double epsilon) {
  if (isfinite(epsilon) && epsilon >= 0) return NULL;
  return PDVI_INVALID("epsilon is %g, but must be finite and not negative", epsilon);
}

pdv_error *pdvi_expect_shape_source(const pdv_call *call, int like) {
  bool has_shape = pdv_call_attr(call, "shape") != NULL;
  bool has_like = pdv_call_input_count(call) > like;
  if (has_shape != has_like) return NULL;
  return PDVI_INVALID("needs the attribute shape or the input like, and got %s",
                      has_shape ? "both" : "neither");
}

pdv_error *pdvi_expect_same_shape(const pdv_call *call, int input, int model) {
  const pdv_array *array = pdv_call_input(call, input);
  const pdv_array *wanted = pdv_call_input(call, model);
  if (pdvi_has_shape(array, wanted->rank, wanted->dims)) return NULL;
  return PDVI_INVALID("%s has shape %s, but %s has shape %s", pdv_call_input_name(call, input),
                      PDVI_SHAPE_TEXT(array), pdv_call_input_name(call, model),
                      PDVI_SHAPE_TEXT(wanted));
}

pdv_error *pdvi_expect_one_element(const pdv_call *call, int input) {
  const pdv_array *array = pdv_call_input(call, input);
  if (array->count == 1) return NULL;
  return PDVI_INVALID("%s must be one number, but has shape %s", pdv_call_input_name(call, input),
                      PDVI_SHAPE_TEXT(array));
}

pdv_error *pdvi_int64_result(pdv_call *call) {
  pdv_call_set_dtype(call, 0, PDV_INT64);
  return NULL;
}

pdv_error *pdvi_indexed_dtype(pdv_call *call) {
  pdv_error *error = pdvi_expect_dtype_in(call, 1, PDV_INTEGER_DTYPES);
  if (!error && pdv_call_input_count(call) > 2) error = pdvi_expect_same_dtype(call, 2, 0);
  return error;
}

pdv_error *pdvi_shape_of_first_input(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  return pdv_call_set_shape(call, 0, x->rank, x->dims);
}
