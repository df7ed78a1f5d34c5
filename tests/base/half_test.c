/* The 16-bit floats, against their definitions: every value, and both sides of every tie. */
#include <float.h>

#include "base/dtype.h"
#include "base/half.h"
#include "support/harness.h"

typedef struct format {
  pdv_dtype dtype;
  int fraction_bits;
  int bias;
  uint16_t infinity;
  float (*widen)(uint16_t);
  uint16_t (*narrow)(float);
} format;

static const format formats[] = {
    {PDV_FLOAT16, 10, 15, 0x7C00, pdvi_float16_to_float, pdvi_float_to_float16},
    {PDV_BFLOAT16, 7, 127, 0x7F80, pdvi_bfloat16_to_float, pdvi_float_to_bfloat16}};

enum { SIGN = 0x8000 };

/* Infinity's bits give the next power of two, which is what rounding measures against. */
static double magnitude(const format *f, int bits) {
  int exponent = bits >> f->fraction_bits;
  int fraction = bits & ((1 << f->fraction_bits) - 1);
  return ldexp(fraction + (exponent ? 1 << f->fraction_bits : 0),
               (exponent ? exponent : 1) - f->bias - f->fraction_bits);
}

static uint16_t from_double(const format *f, double value) {
  uint16_t bits = 0;
  assert_true(pdvi_element_from_double(f->dtype, value, &bits));
  return bits;
}

TEST(every_number_widens_exactly_and_narrows_back) {
  for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
    for (int bits = 0; bits <= f->infinity; bits++) {
      float wanted = bits == f->infinity ? INFINITY : (float)magnitude(f, bits);
      assert_int_equal(pdvi_float_bits(f->widen((uint16_t)bits)), pdvi_float_bits(wanted));
      assert_int_equal(pdvi_float_bits(f->widen((uint16_t)(bits | SIGN))),
                       pdvi_float_bits(-wanted));
      assert_int_equal(f->narrow(wanted), bits);
      assert_int_equal(f->narrow(-wanted), bits | SIGN);
    }
  }
}

TEST(floats_round_to_the_nearest_and_ties_to_even) {
  for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
    for (int below = 0; below < f->infinity; below++) {
      float tie = (float)((magnitude(f, below) + magnitude(f, below + 1)) / 2);
      assert_int_equal(f->narrow(nextafterf(tie, 0)), below);
      assert_int_equal(f->narrow(tie), below + below % 2);
      assert_int_equal(f->narrow(-tie), (below + below % 2) | SIGN);
      assert_int_equal(f->narrow(nextafterf(tie, INFINITY)), below + 1);
    }
  }
}

TEST(doubles_round_once) {
  for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
    for (int below = 0; below < f->infinity; below++) {
      double tie = (magnitude(f, below) + magnitude(f, below + 1)) / 2;
      assert_int_equal(from_double(f, nextafter(tie, 0)), below);
      assert_int_equal(from_double(f, tie), below + below % 2);
      assert_int_equal(from_double(f, -nextafter(tie, INFINITY)), (below + 1) | SIGN);
    }
    assert_int_equal(from_double(f, DBL_MAX), f->infinity);
    assert_int_equal(from_double(f, -DBL_MIN), SIGN);
  }
}

TEST(a_nan_stays_a_nan_and_narrows_to_a_quiet_one) {
  for (const format *f = formats; f < formats + COUNT_OF(formats); f++) {
    int quiet = f->infinity | 1 << (f->fraction_bits - 1);
    for (int bits = f->infinity + 1; bits < SIGN; bits++) {
      assert_true(isnan(f->widen((uint16_t)bits)));
      assert_int_equal(f->narrow(f->widen((uint16_t)bits)) & quiet, quiet);
    }
    /* Its only fraction bit is one that narrowing drops. */
    assert_int_equal(f->narrow(pdvi_bits_float(0xFF800001)), quiet | SIGN);
    assert_int_equal(from_double(f, NAN) & quiet, quiet);
  }
}
