/* The kernels of the elementwise formulas, and cast. */
#include "cpu/map.h"

#include "cpu/elements.h"
#include "cpu/kernels.h"
#include "ops/integer_formulas.h"
#include "ops/walk.h"

/* A formula along one row, on which each operand is dense or else repeats one element. */
typedef struct row_map {
  const pdvi_loops *loops;
  pdvi_map_fn *loop;
  pdv_dtype dtype, out_dtype;
  int operand_count;
  bool repeats[2];
} row_map;

static void map_in_chunks(const row_map *map, int64_t count, void *out, void *const operands[2]) {
  const pdvi_loops *loops = map->loops;
  pdvi_chunk buffers[2];
  pdvi_chunk results;
  const void *chunks[2] = {&buffers[0], &buffers[1]};
  for (int i = 0; i < map->operand_count; i++)
    if (map->repeats[i])
      pdvi_fill(pdvi_lesser(count, PDVI_CHUNK), loops->dtype, &buffers[i], map->dtype, operands[i]);

  size_t size = pdv_dtype_size(map->dtype);
  size_t out_size = pdv_dtype_size(map->out_dtype);
  for (int64_t done = 0; done < count; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(count - done, PDVI_CHUNK);
    for (int i = 0; i < map->operand_count; i++)
      if (!map->repeats[i])
        chunks[i] = pdvi_load(loops, &buffers[i], length, map->dtype,
                              pdvi_element(operands[i], done, size));
    void *place = pdvi_element(out, done, out_size);
    void *values = map->out_dtype == loops->dtype ? place : &results;
    map->loop(length, values, chunks[0], chunks[1]);
    pdvi_convert(length, map->out_dtype, place, loops->dtype, values);
  }
}

static inline void map_row(const row_map *map, int64_t count, void *out, void *x, void *y) {
  if (map->out_dtype == map->loops->dtype && !map->repeats[0] && !map->repeats[1])
    map->loop(count, out, x, y);
  else
    map_in_chunks(map, count, out, (void *[]){x, y});
}

static void map_broadcast(const pdv_call *call, row_map *map) {
  const pdv_array *out = pdv_call_output(call, 0);
  void *x = pdv_call_input(call, 0)->data;
  void *y = pdv_call_input(call, 1)->data;
  size_t size = pdv_dtype_size(map->dtype);
  pdvi_walk walk;
  pdvi_walk_inputs(&walk, call);
  pdvi_walk_axis row = pdvi_walk_pop(&walk);
  for (int i = 0; i < 2; i++) map->repeats[i] = row.strides[i] == 0;
  size_t row_bytes = row.length * pdv_dtype_size(out->dtype);
  char *place = out->data;
  pdvi_cursor at = {0};
  do {
    map_row(map, row.length, place, pdvi_element(x, at.offsets[0], size),
            pdvi_element(y, at.offsets[1], size));
    place += row_bytes;
  } while (pdvi_walk_next(&walk, &at));
}

static pdv_error *check_integer_operand(const pdvi_loops *loops, pdvi_formula formula,
                                        const pdv_array *y) {
  pdvi_chunk buffer;
  for (int64_t done = 0; done < y->count; done += PDVI_CHUNK) {
    int64_t length = pdvi_lesser(y->count - done, PDVI_CHUNK);
    const int64_t *values = pdvi_load_strided(loops, &buffer, length, y, done, 1);
    for (int64_t i = 0; i < length; i++)
      if (pdvi_integer_refuses(formula, loops->dtype == PDV_INT64, values[i]))
        return pdvi_integer_refusal(formula, done + i, values[i]);
  }
  return NULL;
}

pdv_error *pdvi_cpu_map(pdv_call *call) {
  pdvi_formula formula = *(const pdvi_formula *)pdv_call_data(call);
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *y = pdv_call_input(call, 1);
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->count == 0) return NULL;
  const pdvi_loops *loops = pdvi_loops_for(x->dtype);
  if (y && pdvi_integer_is_partial(formula) && PDV_DTYPE_BIT(x->dtype) & PDV_INTEGER_DTYPES) {
    pdv_error *error = check_integer_operand(loops, formula, y);
    if (error) return error;
  }
  row_map map = {loops, loops->map[formula], x->dtype, out->dtype, y ? 2 : 1, {false, false}};
  if (y && (x->count != out->count || y->count != out->count))
    map_broadcast(call, &map);
  else
    map_row(&map, out->count, out->data, x->data, y ? y->data : NULL);
  return NULL;
}

void pdvi_accumulate(int64_t count, pdv_dtype dtype, void *out, void *x) {
  const pdvi_loops *loops = pdvi_loops_for(dtype);
  row_map map = {loops, loops->map[PDVI_ADD], dtype, dtype, 2, {false, false}};
  map_row(&map, count, out, out, x);
}

pdv_error *pdvi_cpu_cast(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_convert(x->count, out->dtype, out->data, x->dtype, x->data);
  return NULL;
}
