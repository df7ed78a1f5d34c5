/* Single elements of any dtype, and checked sizes. */
#ifndef PDVI_BASE_DTYPE_H
#define PDVI_BASE_DTYPE_H

#include <pardev/error.h>

/* 64-bit integers round. */
double pdvi_element_to_double(pdv_dtype dtype, const void *element);

/* Floats round. False if an integer or bool dtype has no such value. */
bool pdvi_element_from_double(pdv_dtype dtype, double value, void *out_element);

/* The number of elements. Refuses a bad dtype, rank or length, and a size that overflows. */
pdv_error *pdvi_count_elements(pdv_dtype dtype, int rank, const int64_t *dims, int64_t *out_count);

/* "int32, float32" for a set of dtypes. */
typedef struct pdvi_dtypes_text {
  char text[128];
} pdvi_dtypes_text;
pdvi_dtypes_text pdvi_format_dtypes(uint32_t set);

#endif
