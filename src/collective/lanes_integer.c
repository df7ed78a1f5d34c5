/* The loops for integers and bools. */
#include <string.h>

#include "collective/lanes.h"
#include "ops/integer_formulas.h"

/* clang-format off */
#define INTEGER_DTYPES(X)                                                               \
  X(PDV_INT8, int8_t) X(PDV_INT16, int16_t) X(PDV_INT32, int32_t) X(PDV_INT64, int64_t) \
  X(PDV_UINT8, uint8_t) X(PDV_UINT16, uint16_t) X(PDV_UINT32, uint32_t) X(PDV_UINT64, uint64_t)
/* clang-format on */

#define ANY(id, type) typedef type any_##type PDVI_UNALIGNED;
INTEGER_DTYPES(ANY)

static pdvi_integer_type type_of(pdv_dtype dtype) {
  return pdvi_integer_type_of(dtype, pdv_dtype_size(dtype));
}

#define PAIR(formula, sign, signed_lanes)                                                  \
  static void pair_##formula##_##sign(int64_t count, void *out, void *also, const void *x, \
                                      const void *y) {                                     \
    PDVI_INDEPENDENT for (int64_t i = 0; i < count; i++)((any_uint64_t *)out)[i] =         \
        pdvi_integer_##formula(signed_lanes, ((const any_uint64_t *)x)[i],                 \
                               ((const any_uint64_t *)y)[i]);                              \
    if (also && also != out) memcpy(also, out, (size_t)count * sizeof(uint64_t));          \
  }
PAIR(add, any, false)
PAIR(mul, any, false)
PAIR(minimum, signed, true)
PAIR(maximum, signed, true)
PAIR(minimum, unsigned, false)
PAIR(maximum, unsigned, false)

static void load(int64_t count, void *out, pdv_dtype dtype, const void *x, double scale) {
  uint64_t *lanes = out;
  switch (dtype) {
#define LOAD(id, type)                                                                   \
  case id:                                                                               \
    for (int64_t i = 0; i < count; i++) lanes[i] = (uint64_t)((const any_##type *)x)[i]; \
    break;
    INTEGER_DTYPES(LOAD)
  default:
    for (int64_t i = 0; i < count; i++) lanes[i] = ((const uint8_t *)x)[i] != 0;
  }
  pdvi_integer_type integer = type_of(dtype);
  for (int64_t i = 0; scale != 1 && i < count; i++)
    lanes[i] = pdvi_lane_scale(integer, lanes[i], scale);
}

/* A sum wraps in its own dtype before it is scaled. */
static void store(int64_t count, void *out, void *also, pdv_dtype dtype, const void *x,
                  double scale, double divisor) {
  (void)divisor;
  const any_uint64_t *lanes = x;
  pdvi_integer_type integer = type_of(dtype);
  switch (dtype == PDV_BOOL ? PDV_UINT8 : dtype) {
#define STORE(id, type)                                                                         \
  case id:                                                                                      \
    for (int64_t i = 0; scale == 1 && i < count; i++) ((any_##type *)out)[i] = (type)lanes[i];  \
    for (int64_t i = 0; scale != 1 && i < count; i++)                                           \
      ((any_##type *)out)[i] = (type)pdvi_lane_scale(integer, (uint64_t)(type)lanes[i], scale); \
    break;
    INTEGER_DTYPES(STORE)
  default: break;
  }
  if (also && also != out) memcpy(also, out, (size_t)count * pdv_dtype_size(dtype));
}

const pdvi_lanes pdvi_int64_lanes = {
    .size = sizeof(uint64_t),
    .native = PDV_INT64,
    .pair = {pair_add_any, pair_mul_any, pair_minimum_signed, pair_maximum_signed},
    .load = load,
    .store = store};
const pdvi_lanes pdvi_uint64_lanes = {
    .size = sizeof(uint64_t),
    .native = PDV_UINT64,
    .pair = {pair_add_any, pair_mul_any, pair_minimum_unsigned, pair_maximum_unsigned},
    .load = load,
    .store = store};

enum { BATCH = 256 };

static void pair_exact(int64_t count, void *out, void *also, const void *x, const void *y) {
  (void)also; /* no dtype is native, so these lanes never go straight to an output */
  for (int64_t i = 0; i < count; i++)
    ((pdvi_exact *)out)[i] = ((const pdvi_exact *)x)[i] + ((const pdvi_exact *)y)[i];
}

static void load_exact(int64_t count, void *out, pdv_dtype dtype, const void *x, double scale) {
  uint64_t lanes[BATCH];
  pdvi_integer_type integer = type_of(dtype);
  for (int64_t done = 0; done < count; done += BATCH) {
    int64_t now = count - done < BATCH ? count - done : BATCH;
    load(now, lanes, dtype, (const char *)x + (size_t)done * pdv_dtype_size(dtype), scale);
    for (int64_t i = 0; i < now; i++)
      ((pdvi_exact *)out)[done + i] = pdvi_lane_widen(integer, lanes[i]);
  }
}

static void store_exact(int64_t count, void *out, void *also, pdv_dtype dtype, const void *x,
                        double scale, double divisor) {
  uint64_t lanes[BATCH];
  pdvi_integer_type integer = type_of(dtype);
  for (int64_t done = 0; done < count; done += BATCH) {
    int64_t now = count - done < BATCH ? count - done : BATCH;
    for (int64_t i = 0; i < now; i++)
      lanes[i] =
          pdvi_exact_mean(integer, ((const pdvi_exact *)x)[done + i], scale, (int64_t)divisor);
    size_t offset = (size_t)done * pdv_dtype_size(dtype);
    store(now, (char *)out + offset, also ? (char *)also + offset : NULL, dtype, lanes, 1, 1);
  }
}

const pdvi_lanes pdvi_exact_lanes = {
    .size = sizeof(pdvi_exact), .pair = {pair_exact}, .load = load_exact, .store = store_exact};
