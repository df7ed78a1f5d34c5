#include "io/strided.h"

#include <string.h>

/* A transpose reads a cache line for each element of a row. Rows are cut to this many elements, so
 * that the next row finds those lines still in the cache. */
enum { STRIP_ELEMENTS = 64 };

/* With the size a constant, each memcpy is one move. */
static inline void gather_sized(char *to, const char *from, int64_t count, int64_t step,
                                size_t size) {
  for (int64_t i = 0; i < count; i++) memcpy(to + (size_t)i * size, from + i * step, size);
}

static void gather_run(char *to, const char *from, int64_t count, int64_t stride, size_t size) {
  int64_t step = count > 1 ? stride * (int64_t)size : (int64_t)size;
  if (step == (int64_t)size) {
    memcpy(to, from, (size_t)count * size);
    return;
  }
  switch (size) {
  case 1: gather_sized(to, from, count, step, 1); break;
  case 2: gather_sized(to, from, count, step, 2); break;
  case 4: gather_sized(to, from, count, step, 4); break;
  case 8: gather_sized(to, from, count, step, 8); break;
  default: gather_sized(to, from, count, step, size);
  }
}

/* Copies `count` elements of every row, from column `first` on. */
static void gather_strip(const pdvi_strided *from, int64_t first, int64_t count, char *out_data) {
  int last = from->rank - 1;
  size_t size = from->element_bytes;
  int64_t index[PDV_MAX_RANK] = {0};
  int64_t at = first * from->strides[last];
  for (size_t to = (size_t)first;; to += (size_t)from->dims[last]) {
    gather_run(out_data + to * size, (const char *)from->data + at * (int64_t)size, count,
               from->strides[last], size);
    int axis = last - 1;
    for (; axis >= 0 && index[axis] == from->dims[axis] - 1; axis--) {
      at -= index[axis] * from->strides[axis];
      index[axis] = 0;
    }
    if (axis < 0) return;
    index[axis]++;
    at += from->strides[axis];
  }
}

void pdvi_strided_gather(const pdvi_strided *from, void *out_data) {
  if (!from->rank) {
    memcpy(out_data, from->data, from->element_bytes);
    return;
  }
  for (int axis = 0; axis < from->rank; axis++)
    if (!from->dims[axis]) return;
  int64_t columns = from->dims[from->rank - 1];
  int64_t strip = from->strides[from->rank - 1] == 1 ? columns : STRIP_ELEMENTS;
  for (int64_t first = 0; first < columns; first += strip)
    gather_strip(from, first, columns - first < strip ? columns - first : strip, out_data);
}
