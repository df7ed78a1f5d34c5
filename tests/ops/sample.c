#include "ops/sample.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

static sample *newest;
static uint64_t draws;

pdv_dtype next_dtype(uint32_t dtypes, pdv_dtype dtype) {
  uint32_t later = dtypes >> (dtype + 1);
  return later ? (pdv_dtype)(dtype + 1 + __builtin_ctz(later)) : PDV_NO_DTYPE;
}

bool is_float(pdv_dtype dtype) { return PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES; }

static int width_of(pdv_dtype dtype) { return 8 * (int)pdv_dtype_size(dtype); }

static int fraction_bits(pdv_dtype dtype) {
  static const int bits[] = {
      [PDV_FLOAT16] = 10, [PDV_BFLOAT16] = 7, [PDV_FLOAT32] = 23, [PDV_FLOAT64] = 52};
  return bits[dtype];
}

static int bias_of(pdv_dtype dtype) {
  return (1 << (width_of(dtype) - fraction_bits(dtype) - 2)) - 1;
}

number epsilon_of(pdv_dtype dtype) {
  return is_float(dtype) ? ldexpl(1, -fraction_bits(dtype)) : 0;
}

number tiniest(pdv_dtype dtype) {
  return is_float(dtype) ? ldexpl(epsilon_of(dtype), 1 - bias_of(dtype)) : 0;
}

number least(pdv_dtype dtype) {
  if (is_float(dtype)) return -greatest(dtype);
  return PDV_DTYPE_BIT(dtype) & PDV_SIGNED_DTYPES ? -ldexpl(1, width_of(dtype) - 1) : 0;
}

number greatest(pdv_dtype dtype) {
  if (is_float(dtype)) return ldexpl(2 - epsilon_of(dtype), bias_of(dtype));
  return dtype == PDV_BOOL ? 1 : least(dtype) + (ldexpl(1, width_of(dtype)) - 1);
}

uint64_t bits_of(number integer) {
  return integer < 0 ? 0 - (uint64_t)-integer : (uint64_t)integer;
}

/* The exponent of a finite float; denormals have the least normal's. */
static int exponent_of(pdv_dtype dtype, number value) {
  return value == 0 || ilogbl(value) < 1 - bias_of(dtype) ? 1 - bias_of(dtype) : ilogbl(value);
}

number rounded(pdv_dtype dtype, number value) {
  if (dtype == PDV_BOOL) return value != 0;
  if (!is_float(dtype)) {
    number low_bits = (number)(bits_of(value) & UINT64_MAX >> (64 - width_of(dtype)));
    return low_bits > greatest(dtype) ? low_bits - ldexpl(1, width_of(dtype)) : low_bits;
  }
  if (!isfinite(value)) return value;
  number gap = ldexpl(1, exponent_of(dtype, value) - fraction_bits(dtype));
  value = rintl(value / gap) * gap;
  return fabsl(value) > greatest(dtype) ? value * INFINITY : value;
}

static uint64_t float_bits(pdv_dtype dtype, number value) {
  int shift = fraction_bits(dtype);
  uint64_t sign = (uint64_t)(signbit(value) != 0) << (width_of(dtype) - 1);
  if (!isfinite(value))
    return sign | (uint64_t)(2 * bias_of(dtype) + 1) << shift |
           (uint64_t)(isnan(value) != 0) << (shift - 1);
  int exponent = exponent_of(dtype, value);
  /* A normal number's leading one carries into the exponent. */
  return sign | (((uint64_t)(exponent + bias_of(dtype) - 1) << shift) +
                 (uint64_t)ldexpl(fabsl(value), shift - exponent));
}

static number float_value(pdv_dtype dtype, uint64_t bits) {
  int shift = fraction_bits(dtype);
  number sign = bits >> (width_of(dtype) - 1) & 1 ? -1 : 1;
  number fraction = ldexpl((number)(bits & ((1ULL << shift) - 1)), -shift);
  int field = (int)(bits >> shift) & (2 * bias_of(dtype) + 1);
  if (field > 2 * bias_of(dtype)) return fraction == 0 ? sign * INFINITY : NAN;
  return sign * ldexpl(fraction + (field > 0), (field > 0 ? field : 1) - bias_of(dtype));
}

/* Where an element's bytes lie within a uint64 of the same value. */
static void *low_bytes(uint64_t *bits, pdv_dtype dtype) {
  return (char *)bits + (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 8 - pdv_dtype_size(dtype) : 0);
}

void encode(pdv_dtype dtype, number value, void *element) {
  uint64_t bits = is_float(dtype) ? float_bits(dtype, value) : bits_of(value);
  /* Any byte but zero is true. */
  if (dtype == PDV_BOOL) bits *= draw_between(1, 255);
  memcpy(element, low_bytes(&bits, dtype), pdv_dtype_size(dtype));
}

number decode(pdv_dtype dtype, const void *element) {
  uint64_t bits = 0;
  memcpy(low_bytes(&bits, dtype), element, pdv_dtype_size(dtype));
  return is_float(dtype) ? float_value(dtype, bits) : rounded(dtype, (number)bits);
}

static uint64_t draw_bits(void) {
  uint64_t bits = ++draws * 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

int64_t draw_between(int64_t low, int64_t high) {
  return low + (int64_t)(draw_bits() % (uint64_t)(high - low + 1));
}

shape draw_shape(int least_rank, int most_rank, int64_t least_length, int64_t most_length) {
  shape drawn = {.rank = (int)draw_between(least_rank, most_rank)};
  for (int axis = 0; axis < drawn.rank; axis++)
    drawn.dims[axis] = draw_between(least_length, most_length);
  return drawn;
}

shape draw_part_of(shape whole) {
  shape part = {.rank = (int)draw_between(0, whole.rank)};
  for (int back = 1; back <= part.rank; back++)
    part.dims[part.rank - back] = draw_between(0, 2) ? whole.dims[whole.rank - back] : 1;
  return part;
}

sample *zeros(pdv_dtype dtype, shape dims) {
  uint64_t count = 1;
  for (int axis = 0; axis < dims.rank; axis++) count *= dims.dims[axis];
  sample *made = calloc(1, sizeof *made + count * sizeof(number));
  if (!made) abort();
  *made = (sample){newest, dtype, dims, (int64_t)count};
  return newest = made;
}

sample *listed(pdv_dtype dtype, shape dims, const number *values) {
  sample *made = zeros(dtype, dims);
  for (int64_t i = 0; i < made->count; i++) made->values[i] = rounded(dtype, values[i]);
  return made;
}

sample *between(pdv_dtype dtype, shape dims, int64_t low, int64_t high) {
  sample *made = zeros(dtype, dims);
  for (int64_t i = 0; i < made->count; i++) made->values[i] = (number)draw_between(low, high);
  return made;
}

sample *tame(pdv_dtype dtype, shape dims) {
  if (!is_float(dtype))
    return between(dtype, dims, least(dtype) < 0 ? -4 : 0, dtype == PDV_BOOL ? 1 : 4);
  sample *made = zeros(dtype, dims);
  for (int64_t i = 0; i < made->count; i++)
    made->values[i] = rounded(dtype, (number)draw_bits() * 0x1p-61L - 4);
  return made;
}

sample *wild(pdv_dtype dtype, shape dims) {
  const number edges[] = {
      0, 1, -1, greatest(dtype), least(dtype), tiniest(dtype), -0.0L, INFINITY, -INFINITY, NAN};
  sample *made = tame(dtype, dims);
  for (int64_t i = 0; i < made->count; i++) {
    uint64_t bits = draw_bits();
    int64_t kind = draw_between(0, 3);
    if (kind == 0) made->values[i] = decode(dtype, &bits);
    if (kind == 1) made->values[i] = rounded(dtype, edges[bits % (is_float(dtype) ? 10 : 5)]);
  }
  return made;
}

void forget_samples(void) {
  for (sample *older; newest; newest = older) {
    older = newest->older;
    free(newest);
  }
  draws = 0;
}

void coordinates_of(shape dims, int64_t position, int64_t *out_coordinates) {
  for (int axis = dims.rank - 1; axis >= 0; position /= dims.dims[axis--])
    out_coordinates[axis] = position % dims.dims[axis];
}

int64_t position_of(shape dims, const int64_t *coordinates) {
  int64_t position = 0;
  for (int axis = 0; axis < dims.rank; axis++)
    if (dims.dims[axis] != 1) position = position * dims.dims[axis] + coordinates[axis];
  return position;
}

int64_t broadcast_position(shape part, shape whole, int64_t position) {
  int64_t coordinates[PDV_MAX_RANK] = {0};
  coordinates_of(whole, position, coordinates);
  return position_of(part, coordinates + whole.rank - part.rank);
}
