/* Ops that make a tensor out of attributes. */
#include <math.h>

#include "reference.h"

static pdv_dtype attr_dtype(const reference *r) {
  return (pdv_dtype)attr_int(r, "dtype", PDV_FLOAT32);
}

void reference_full(reference *r) {
  array *out = add_result(r, attr_dtype(r), attr_shape(r, 0));
  for (int64_t i = 0; i < out->count; i++) out->values[i] = attr_float(r, "value", 0);
}

void reference_arange(reference *r) {
  double start = attr_float(r, "start", 0);
  double step = attr_float(r, "step", 1);
  double count = fmax(0, ceil((attr_float(r, "stop", 0) - start) / step));
  array *out = add_result(r, attr_dtype(r), (shape){1, {(int64_t)count}});
  for (int64_t i = 0; i < out->count; i++) out->values[i] = start + (double)i * step;
}

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), on two pairs of words. */
static void philox(uint64_t key, uint64_t pairs[2]) {
  uint32_t keys[] = {(uint32_t)key, (uint32_t)(key >> 32)};
  for (int round = 0; round < 10; round++) {
    uint64_t products[] = {(pairs[1] & UINT32_MAX) * 0xCD9E8D57U,
                           (pairs[0] & UINT32_MAX) * 0xD2511F53U};
    for (int i = 0; i < 2; i++)
      pairs[i] = products[i] << 32 | ((products[i] ^ pairs[i]) >> 32 ^ keys[i]);
    keys[0] += 0x9E3779B9U;
    keys[1] += 0xBB67AE85U;
  }
}

static double fraction(uint64_t bits, pdv_dtype dtype) {
  int kept = significant_bits(dtype);
  return ldexp((double)(bits >> (64 - kept)), -kept);
}

/* Mirrored replicas on unlike devices must draw alike, so the stream is checked and not merely its
 * distribution. One block gives two elements. */
void reference_random(reference *r) {
  array *out = add_result(r, attr_dtype(r), attr_shape(r, 1));
  uint64_t replica = attr_int(r, "per_replica", false) ? r->replica : 0;
  for (int64_t i = 0; i < out->count; i++) {
    uint64_t block[] = {(uint64_t)i / 2 | replica << 48, (uint64_t)r->inputs[0].values[0]};
    philox(attr_int(r, "seed", 0), block);
    double radius = sqrt(-2 * log(1 - fraction(block[0], PDV_FLOAT64)));
    double angle = 2 * M_PI * fraction(block[1], PDV_FLOAT64);
    out->values[i] = is_op(r, "random_uniform") ? fraction(block[i % 2], out->dtype)
                                                : radius * (i % 2 ? sin(angle) : cos(angle));
  }
}

static void give_number(reference *r, int64_t number) {
  add_result(r, PDV_INT64, (shape){0})->values[0] = (double)number;
}

void reference_size(reference *r) {
  const array *x = &r->inputs[0];
  give_number(r, attr_named(r, "axis") ? x->shape.dims[attr_axis(r, 0)] : x->count);
}

void reference_replica_id(reference *r) { give_number(r, r->replica); }
void reference_replica_count(reference *r) { give_number(r, r->replica_count); }
