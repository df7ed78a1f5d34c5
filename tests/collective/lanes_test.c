/* The library uses only the best float32 table, so the others are compared with the portable one.
 */
#include "base/isa.h"
#include "collective/lanes.h"
#include "collective/model.h"
#include "support/harness.h"

enum { LONGEST = 1100, BYTES = (LONGEST + 1) * sizeof(float) };

typedef struct results {
  unsigned char loaded[2][BYTES];
  unsigned char paired[PDVI_PAIRINGS][2][BYTES];
  unsigned char stored[3][2][BYTES];
  unsigned char blended[BYTES];
  double dots[3];
} results;

/* Which NaN a step on the way yields is open, so each is seen through a store or a pairing. */
static void use(const pdvi_lanes *lanes, const trial *t, results *out) {
  static const double divisors[] = {1, 4, 3};
  int64_t count = t->rows;
  memset(out, 0, sizeof *out);
  void *x = out->loaded[0];
  void *y = out->loaded[1];
  lanes->load(count, x, t->dtype, t->parts[0].in, 1);
  lanes->load(count, y, t->dtype, t->parts[1].in, 0.1);
  for (int i = 0; i < PDVI_PAIRINGS; i++)
    lanes->pair[i](count, out->paired[i][0] + 1, i % 2 ? out->paired[i][1] : NULL, x, y);
  for (int i = 0; i < COUNT_OF(divisors); i++)
    lanes->store(count, out->stored[i][0] + 1, i % 2 ? NULL : out->stored[i][1], t->dtype, y,
                 i ? 700.3 : 1, divisors[i]);
  if (!t->has_oddities) lanes->dots(count, x, y, out->dots);
  lanes->blend(count, x, x, y, (double[]){0.7, 1.1});
  lanes->store(count, out->blended, NULL, PDV_FLOAT32, x, 1, 1);
  memset(out->loaded, 0, sizeof out->loaded);
}

static void expect_portable_bits(const pdvi_lanes *lanes, pdvi_isa needed) {
  if (pdvi_best_isa() < needed) {
    print_message("this processor lacks these instructions\n");
    skip();
  }
  static results wanted;
  static results got;
  for (pdv_dtype dtype = PDV_FLOAT16; dtype <= PDV_FLOAT32; dtype++) {
    for (int i = 0; i < 120; i++) {
      trial t = plain_trial(2, (pdv_collective){0}, dtype, i < 70 ? i : LONGEST - i);
      t.has_oddities = i % 3;
      fill_trial(&t);
      use(&pdvi_float32_lanes, &t, &wanted);
      use(lanes, &t, &got);
      free_trial(&t);
      assert_memory_equal(&got, &wanted, sizeof got);
    }
  }
}

TEST(avx2_gives_the_portable_bits) {
  expect_portable_bits(&pdvi_float32_avx2_lanes, PDVI_ISA_AVX2);
}

TEST(avx512_gives_the_portable_bits) {
  expect_portable_bits(&pdvi_float32_avx512_lanes, PDVI_ISA_AVX512);
}
