#include "cpu/elements.h"

#include <string.h>

/* With a constant size each memcpy is one move, and filling becomes vector stores. */
static inline __attribute__((always_inline)) void copy_sized(int64_t count, int64_t size,
                                                             char *restrict out, int64_t out_step,
                                                             const char *restrict x,
                                                             int64_t x_step) {
  if (out_step == 1 && x_step == 0) {
    for (int64_t i = 0; i < count; i++) memcpy(out + i * size, x, size);
    return;
  }
  for (int64_t i = 0; i < count; i++)
    memcpy(out + i * out_step * size, x + i * x_step * size, size);
}

void pdvi_copy_strided(int64_t count, size_t size, void *out, int64_t out_step, const void *x,
                       int64_t x_step) {
  if (count > 1 && out_step == 1 && x_step == 1) {
    memcpy(out, x, count * size);
    return;
  }
  switch (size) {
  case 1: copy_sized(count, 1, out, out_step, x, x_step); break;
  case 2: copy_sized(count, 2, out, out_step, x, x_step); break;
  case 4: copy_sized(count, 4, out, out_step, x, x_step); break;
  default: copy_sized(count, 8, out, out_step, x, x_step); break;
  }
}

void pdvi_fill(int64_t count, pdv_dtype to, void *out, pdv_dtype from, const void *element) {
  if (count == 0) return;
  size_t size = pdv_dtype_size(to);
  pdvi_convert(1, to, out, from, element);
  pdvi_copy_strided(count - 1, size, pdvi_element(out, 1, size), 1, out, 0);
}

void *pdvi_load_strided(const pdvi_loops *loops, void *buffer, int64_t count,
                        const pdv_array *array, int64_t first, int64_t step) {
  if (step == 1) return pdvi_load(loops, buffer, count, array->dtype, pdvi_array_at(array, first));
  pdvi_chunk dense;
  for (int64_t done = 0; done < count; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(count - done, PDVI_CHUNK);
    pdvi_copy_strided(length, pdv_dtype_size(array->dtype), &dense, 1,
                      pdvi_array_at(array, first + done * step), step);
    pdvi_convert(length, loops->dtype, pdvi_element(buffer, done, loops->size), array->dtype,
                 &dense);
  }
  return buffer;
}

void pdvi_store_strided(const pdvi_loops *loops, const void *values, int64_t count,
                        const pdv_array *array, int64_t first, int64_t step) {
  if (step == 1) {
    pdvi_convert(count, array->dtype, pdvi_array_at(array, first), loops->dtype, values);
    return;
  }
  pdvi_chunk dense;
  for (int64_t done = 0; done < count; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(count - done, PDVI_CHUNK);
    pdvi_convert(length, array->dtype, &dense, loops->dtype,
                 pdvi_element(values, done, loops->size));
    pdvi_copy_strided(length, pdv_dtype_size(array->dtype),
                      pdvi_array_at(array, first + done * step), step, &dense, 1);
  }
}
