/* The kernels that only move elements, and so know only their size. */
#include <string.h>

#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "ops/shapes.h"
#include "ops/view.h"

enum { FROM, TO };

/* A square of this side fits the first-level cache, whichever way it is crossed. */
enum { TILE = 32 };

static void copy_row(size_t size, void *out, const void *x, pdvi_walk_axis row) {
  pdvi_copy_strided(row.length, size, out, 1, x, row.strides[FROM]);
}

static void copy_tiled(size_t size, void *out, const void *x, pdvi_walk_axis column,
                       pdvi_walk_axis row) {
  for (int64_t top = 0; top < column.length; top += TILE) {
    for (int64_t left = 0; left < row.length; left += TILE) {
      pdvi_walk_axis piece = row;
      piece.length = pdvi_lesser(row.length - left, TILE);
      for (int64_t i = top; i < pdvi_lesser(column.length, top + TILE); i++)
        copy_row(size, pdvi_element(out, i * column.strides[TO] + left, size),
                 pdvi_element(x, i + left * row.strides[FROM], size), piece);
    }
  }
}

pdv_error *pdvi_cpu_copy_view(pdv_call *call) {
  pdvi_view_fn *resolve = *(pdvi_view_fn *const *)pdv_call_data(call);
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_view view;
  pdv_error *error = resolve(call, &view);
  if (error || out->count == 0) return error;
  pdvi_walk_broadcast(&view.walk, TO, out->rank, out->dims);
  pdvi_walk_simplify(&view.walk);
  pdvi_walk_axis row = pdvi_walk_pop(&view.walk);
  pdvi_walk_axis column = {0};
  bool is_tiled = pdvi_view_pop_crossing_axis(&view.walk, row, &column);

  size_t size = pdv_dtype_size(out->dtype);
  const void *x = pdvi_array_at(pdv_call_input(call, 0), view.first);
  pdvi_cursor at = {0};
  do {
    void *to = pdvi_element(out->data, at.offsets[TO], size);
    const void *from = pdvi_element(x, at.offsets[FROM], size);
    if (is_tiled)
      copy_tiled(size, to, from, column, row);
    else
      copy_row(size, to, from, row);
  } while (pdvi_walk_next(&view.walk, &at));
  return NULL;
}

pdv_error *pdvi_cpu_concat(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, 0, &axis);
  if (error || out->count == 0) return error;
  pdvi_split split = pdvi_split_at(out, axis);
  size_t slice_bytes = split.inner * pdv_dtype_size(out->dtype);
  char *place = out->data;
  for (int i = 0; i < pdv_call_input_count(call); i++) {
    const pdv_array *part = pdv_call_input(call, i);
    size_t bytes = part->dims[axis] * slice_bytes;
    for (int64_t outer = 0; bytes > 0 && outer < split.outer; outer++)
      memcpy(pdvi_element(place, outer * split.length, slice_bytes),
             pdvi_element(part->data, outer, bytes), bytes);
    place += bytes;
  }
  return NULL;
}

/* Selects by a mask, since a branch would be mispredicted on every other element. */
static inline __attribute__((always_inline)) void select_sized(size_t size, void *out,
                                                               const uint8_t *condition,
                                                               const void *x, const void *y,
                                                               pdvi_walk_axis row) {
  for (int64_t i = 0; i < row.length; i++) {
    uint64_t if_true = 0;
    uint64_t if_false = 0;
    memcpy(&if_true, pdvi_element(x, i * row.strides[1], size), size);
    memcpy(&if_false, pdvi_element(y, i * row.strides[2], size), size);
    uint64_t mask = 0 - (uint64_t)(condition[i * row.strides[0]] != 0);
    uint64_t chosen = (if_true & mask) | (if_false & ~mask);
    memcpy(pdvi_element(out, i, size), &chosen, size);
  }
}

static void select_row(size_t size, void *out, const uint8_t *condition, const void *x,
                       const void *y, pdvi_walk_axis row) {
  switch (size) {
  case 1: select_sized(1, out, condition, x, y, row); break;
  case 2: select_sized(2, out, condition, x, y, row); break;
  case 4: select_sized(4, out, condition, x, y, row); break;
  default: select_sized(8, out, condition, x, y, row); break;
  }
}

pdv_error *pdvi_cpu_where(pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  const uint8_t *condition = pdv_call_input(call, 0)->data;
  const void *x = pdv_call_input(call, 1)->data;
  const void *y = pdv_call_input(call, 2)->data;
  size_t size = pdv_dtype_size(out->dtype);
  pdvi_walk walk;
  pdvi_walk_inputs(&walk, call);
  pdvi_walk_axis row = pdvi_walk_pop(&walk);
  pdvi_cursor at = {0};
  for (int64_t done = 0; done < out->count; done += row.length, pdvi_walk_next(&walk, &at))
    select_row(size, pdvi_element(out->data, done, size), condition + at.offsets[0],
               pdvi_element(x, at.offsets[1], size), pdvi_element(y, at.offsets[2], size), row);
  return NULL;
}
