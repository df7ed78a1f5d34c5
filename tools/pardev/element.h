/* Single elements of any dtype. The conversions owe nothing to the library's, which they test. */
#ifndef TOOL_ELEMENT_H
#define TOOL_ELEMENT_H

#include <jansson.h>
#include <pardev/pardev.h>

typedef struct tolerance {
  double relative;
  double absolute;
  bool zeros_have_signs;
} tolerance;

typedef struct element_text {
  char text[32];
} element_text;

static inline bool is_in(pdv_dtype dtype, uint32_t set) {
  return (PDV_DTYPE_BIT(dtype) & set) != 0;
}

/* Floats are rounded to `dtype`. False for anything else that it cannot hold exactly. */
bool element_store(pdv_dtype dtype, void *data, size_t index, const json_t *value);

/* Floats are rounded to `dtype`. For an integer, `value` is within int64, and wraps. */
void element_set(pdv_dtype dtype, void *data, size_t index, double value);

/* What is left of `value` once it is stored so. */
double element_round(pdv_dtype dtype, double value);

/* Of a float dtype, with the leading one. */
int significant_bits(pdv_dtype dtype);

/* Whether |actual - expected| <= absolute + relative * |expected|. NaN and the infinities match
 * only themselves, and so do bools. */
bool elements_match(pdv_dtype dtype, const void *actual, const void *expected, size_t index,
                    tolerance allowed);

/* With enough digits to tell it from its neighbours. */
element_text element_format(pdv_dtype dtype, const void *data, size_t index);

#endif
