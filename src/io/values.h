/* Host copies of any tensor's values, and where two of them differ. */
#ifndef PDVI_IO_VALUES_H
#define PDVI_IO_VALUES_H

#include <pardev/kernel.h>

typedef struct pdvi_value {
  int replica;
  pdv_array array; /* `data` is on the host */
} pdvi_value;

typedef struct pdvi_values {
  int count;
  pdvi_value *each; /* by replica */
} pdvi_values;

/* Blocks until `tensor` has the value that the next op of `scope`, which may be NULL, would see. */
pdv_error *pdvi_value_await(pdv_scope *scope, pdv_tensor *tensor);

/* Blocks, under `scope`'s limits, and copies out a tensor or variable: one value for each replica
 * beneath it. In a replica's scope that is the replica's own part; in an async scope a variable is
 * read after the ops queued so far. It runs no op. `scope` may be NULL. After an error `out_values`
 * is empty. */
pdv_error *pdvi_values_read(pdv_scope *scope, pdv_tensor *tensor, pdvi_values *out_values);
void pdvi_values_free(pdvi_values *values);

static inline size_t pdvi_bytes_of(const pdv_array *array) {
  return (size_t)array->count * pdv_dtype_size(array->dtype);
}

static inline void *pdvi_array_element(const pdv_array *array, int64_t index) {
  return (char *)array->data + (size_t)index * pdv_dtype_size(array->dtype);
}

/* Whether they have one dtype and shape. */
bool pdvi_arrays_are_alike(const pdv_array *a, const pdv_array *b);

/* Both give the first flat index at which host arrays of one count differ, or -1. The first needs
 * one dtype. The second takes any two, and allows `atol + rtol * |wanted|`: NaN equals NaN, an
 * infinity only itself, and no 64-bit integer is rounded. */
int64_t pdvi_first_other_bits(const pdv_array *a, const pdv_array *b);
int64_t pdvi_first_beyond(const pdv_array *got, const pdv_array *wanted, double rtol, double atol);

/* As temporaries, these last to the end of their statement. */
typedef struct pdvi_phrase {
  char text[224];
} pdvi_phrase;

/* "[17]", or beyond rank 1 "[2, 5] (flat 17)". */
pdvi_phrase pdvi_format_index(const pdv_array *array, int64_t index);

/* With the digits that tell it from its neighbours. An unusual NaN shows its bits. */
pdvi_phrase pdvi_format_element(const pdv_array *array, int64_t index);

/* "float32[2, 3]". */
pdvi_phrase pdvi_format_type(const pdv_array *array);

#endif
