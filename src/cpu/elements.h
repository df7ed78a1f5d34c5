/* Moving and converting runs of elements: how every dtype reaches the loops of its arithmetic one.
 */
#ifndef PDVI_CPU_ELEMENTS_H
#define PDVI_CPU_ELEMENTS_H

#include "cpu/loops.h"
#include "ops/scratch.h"

/* Conversions go a chunk at a time, through buffers that stay in the first-level cache. */
enum { PDVI_CHUNK = 512 };

typedef union pdvi_chunk {
  _Alignas(64) float f32[PDVI_CHUNK];
  double f64[PDVI_CHUNK];
  int64_t i64[PDVI_CHUNK];
} pdvi_chunk;

/* Room for two elements of any arithmetic dtype. */
typedef union pdvi_pair {
  float f32[2];
  double f64[2];
  int64_t i64[2];
} pdvi_pair;

static inline int64_t pdvi_lesser(int64_t a, int64_t b) { return a < b ? a : b; }

/* Like strchr, it leaves constness to the caller. */
static inline void *pdvi_element(const void *elements, int64_t index, size_t size) {
  return (char *)elements + index * (int64_t)size;
}

static inline void *pdvi_array_at(const pdv_array *array, int64_t index) {
  return pdvi_element(array->data, index, pdv_dtype_size(array->dtype));
}

/* Steps count elements of `size` bytes, and `x_step` may be 0 or negative. The runs lie apart. */
void pdvi_copy_strided(int64_t count, size_t size, void *out, int64_t out_step, const void *x,
                       int64_t x_step);

/* As the op `cast`. `out` may be `x` only if the dtypes are the same. */
void pdvi_convert(int64_t count, pdv_dtype to, void *out, pdv_dtype from, const void *x);

/* Converts one element, and repeats it. */
void pdvi_fill(int64_t count, pdv_dtype to, void *out, pdv_dtype from, const void *element);

/* The elements at `x` in the loops' dtype: where they are if they have it, or else in `buffer`. */
static inline void *pdvi_load(const pdvi_loops *loops, void *buffer, int64_t count, pdv_dtype dtype,
                              void *x) {
  if (dtype == loops->dtype) return x;
  pdvi_convert(count, loops->dtype, buffer, dtype, x);
  return buffer;
}

/* The same for elements that lie `step` apart, from element `first` of the array on. */
void *pdvi_load_strided(const pdvi_loops *loops, void *buffer, int64_t count,
                        const pdv_array *array, int64_t first, int64_t step);

/* The reverse. It costs nothing if the values are in their place already. */
void pdvi_store_strided(const pdvi_loops *loops, const void *values, int64_t count,
                        const pdv_array *array, int64_t first, int64_t step);

#endif
