#include "cublas/elements.h"

#include <math.h>
#include <stdint.h>

typedef struct format {
  int fraction_bits;
  int bias;
} format;

static const format half = {10, 15}, bfloat = {7, 127}, tf32 = {10, 127};

/* The exponent of the last bit that the format keeps of a finite value. */
static int unit_exponent(format to, double value) {
  int least = 1 - to.bias;
  return (value == 0 || ilogb(value) < least ? least : ilogb(value)) - to.fraction_bits;
}

static double round_to(format to, double value) {
  if (!isfinite(value)) return value;
  int unit = unit_exponent(to, value);
  value = ldexp(nearbyint(ldexp(value, -unit)), unit);
  return fabs(value) < ldexp(2, to.bias) ? value : copysign(INFINITY, value);
}

static double decode(format from, uint16_t bits) {
  int exponent = (bits & 0x7fff) >> from.fraction_bits;
  int fraction = bits & ((1 << from.fraction_bits) - 1);
  double magnitude;
  if (exponent == 2 * from.bias + 1)
    magnitude = fraction ? NAN : INFINITY;
  else if (exponent == 0)
    magnitude = ldexp(fraction, 1 - from.bias - from.fraction_bits);
  else
    magnitude =
        ldexp(fraction + (1 << from.fraction_bits), exponent - from.bias - from.fraction_bits);
  return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t encode(format to, double value) {
  if (isnan(value)) return 0x7fff;
  int sign = signbit(value) ? 0x8000 : 0;
  double magnitude = fabs(round_to(to, value));
  if (isinf(magnitude)) return (uint16_t)(sign | (2 * to.bias + 1) << to.fraction_bits);
  /* A normal number's leading bit carries into the exponent. */
  int unit = unit_exponent(to, magnitude);
  int exponent = unit + to.fraction_bits + to.bias - 1;
  return (uint16_t)(sign | ((exponent << to.fraction_bits) + (int)ldexp(magnitude, -unit)));
}

size_t sim_element_size(cudaDataType type) {
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : 2;
}

double sim_element_load(cudaDataType type, const void *elements, size_t index) {
  if (type == CUDA_R_32F) return ((const float *)elements)[index];
  if (type == CUDA_R_64F) return ((const double *)elements)[index];
  return decode(type == CUDA_R_16F ? half : bfloat, ((const uint16_t *)elements)[index]);
}

void sim_element_store(cudaDataType type, void *elements, size_t index, double value) {
  if (type == CUDA_R_32F)
    ((float *)elements)[index] = (float)value;
  else if (type == CUDA_R_64F)
    ((double *)elements)[index] = value;
  else
    ((uint16_t *)elements)[index] = encode(type == CUDA_R_16F ? half : bfloat, value);
}

double sim_round_to(cudaDataType type, double value) {
  if (type == CUDA_R_32F) return (float)value;
  return type == CUDA_R_64F ? value : round_to(type == CUDA_R_16F ? half : bfloat, value);
}

double sim_round_to_tf32(double value) { return round_to(tf32, value); }
