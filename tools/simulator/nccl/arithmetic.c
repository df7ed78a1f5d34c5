/* NCCL's arithmetic: each step rounds to the element's type, integers wrap, and min and max drop
 * NaN. A float average scales each input by 1/n in that type, and an integer one divides last. */
#include <math.h>

#include "base/half.h"
#include "stand_in.h"

size_t sim_type_size(ncclDataType_t type) {
  switch (type) {
  case ncclInt8:
  case ncclUint8: return 1;
  case ncclFloat16:
  case ncclBfloat16: return 2;
  case ncclInt32:
  case ncclUint32:
  case ncclFloat32: return 4;
  case ncclInt64:
  case ncclUint64:
  case ncclFloat64: return 8;
  default: return 0;
  }
}

static bool is_signed(ncclDataType_t type) {
  return type == ncclInt8 || type == ncclInt32 || type == ncclInt64;
}

static bool is_integer(ncclDataType_t type) { return type <= ncclUint64; }

static double load_real(ncclDataType_t type, const void *data, size_t i) {
  switch (type) {
  case ncclFloat16: return pdvi_float16_to_float(((const uint16_t *)data)[i]);
  case ncclBfloat16: return pdvi_bfloat16_to_float(((const uint16_t *)data)[i]);
  case ncclFloat32: return ((const float *)data)[i];
  default: return ((const double *)data)[i];
  }
}

static void store_real(ncclDataType_t type, void *data, size_t i, double value) {
  switch (type) {
  case ncclFloat16: ((uint16_t *)data)[i] = pdvi_float_to_float16((float)value); break;
  case ncclBfloat16: ((uint16_t *)data)[i] = pdvi_float_to_bfloat16((float)value); break;
  case ncclFloat32: ((float *)data)[i] = (float)value; break;
  default: ((double *)data)[i] = value;
  }
}

static uint64_t load_integer(ncclDataType_t type, const void *data, size_t i) {
  switch (type) {
  case ncclInt8: return (uint64_t)((const int8_t *)data)[i];
  case ncclUint8: return ((const uint8_t *)data)[i];
  case ncclInt32: return (uint64_t)((const int32_t *)data)[i];
  case ncclUint32: return ((const uint32_t *)data)[i];
  default: return ((const uint64_t *)data)[i];
  }
}

static void store_integer(ncclDataType_t type, void *data, size_t i, uint64_t value) {
  switch (sim_type_size(type)) {
  case 1: ((uint8_t *)data)[i] = (uint8_t)value; break;
  case 4: ((uint32_t *)data)[i] = (uint32_t)value; break;
  default: ((uint64_t *)data)[i] = value;
  }
}

static double combine_reals(ncclRedOp_t reduction, double a, double b) {
  switch (reduction) {
  case ncclProd: return a * b;
  case ncclMax: return isnan(a) || a < b ? b : a;
  case ncclMin: return isnan(a) || b < a ? b : a;
  default: return a + b;
  }
}

static uint64_t combine_integers(ncclRedOp_t reduction, bool has_sign, uint64_t a, uint64_t b) {
  bool is_less = has_sign ? (int64_t)a < (int64_t)b : a < b;
  switch (reduction) {
  case ncclProd: return a * b;
  case ncclMax: return is_less ? b : a;
  case ncclMin: return is_less ? a : b;
  default: return a + b;
  }
}

static void combine(void *total, const void *input, size_t count, ncclDataType_t type,
                    ncclRedOp_t reduction) {
  for (size_t i = 0; i < count; i++) {
    if (is_integer(type)) {
      uint64_t a = load_integer(type, total, i), b = load_integer(type, input, i);
      store_integer(type, total, i, combine_integers(reduction, is_signed(type), a, b));
    } else {
      double a = load_real(type, total, i), b = load_real(type, input, i);
      store_real(type, total, i, combine_reals(reduction, a, b));
    }
  }
}

static void divide(void *data, size_t count, ncclDataType_t type, int divisor) {
  union {
    uint16_t narrow;
    float single;
    double wide;
  } scale;
  if (!is_integer(type)) store_real(type, &scale, 0, 1.0 / divisor);
  for (size_t i = 0; i < count; i++) {
    if (is_integer(type)) {
      uint64_t sum = load_integer(type, data, i);
      store_integer(type, data, i,
                    is_signed(type) ? (uint64_t)((int64_t)sum / divisor) : sum / divisor);
    } else {
      store_real(type, data, i, load_real(type, data, i) * load_real(type, &scale, 0));
    }
  }
}

void *sim_reduce(void **inputs, int input_count, size_t count, ncclDataType_t type,
                 ncclRedOp_t reduction) {
  void *total = NULL;
  for (int left = input_count; left > 0; left--) {
    void **picked = &inputs[sim_random() % left], *input = *picked;
    *picked = inputs[left - 1];
    if (reduction == ncclAvg && !is_integer(type)) divide(input, count, type, input_count);
    if (total) {
      combine(total, input, count, type, reduction);
    } else {
      total = input;
    }
  }
  if (total && reduction == ncclAvg && is_integer(type)) divide(total, count, type, input_count);
  return total;
}
