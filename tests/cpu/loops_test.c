/* Every float32 variant that this processor can run, against the portable one and against itself.
 * A context only ever uses the best, so these go below the public API. */
#include "cpu/loops.h"

#include "base/half.h"
#include "ops/check.h"

enum { LONGEST = 1100, MARGIN = 16, ROOM = LONGEST + 2 * MARGIN };

static const int64_t lengths[] = {1,  2,  3,  4,  5,  7,  8,   9,   15,
                                  16, 17, 31, 32, 33, 47, 512, 513, LONGEST};
#define EACH_LENGTH(count) \
  for (int64_t n_ = 0, count; n_ < COUNT_OF(lengths) && ((count) = lengths[n_]); n_++)

static const pdvi_loops *const portable = &pdvi_float32_loops;
static pdvi_isa isa;

static const pdvi_loops *variant(void) {
  if (isa > pdvi_best_isa()) {
    print_message("skipped: this processor lacks %s\n", isa == PDVI_ISA_AVX2 ? "AVX2" : "AVX-512");
    skip();
  }
  return pdvi_float32_loops_for(isa);
}

static void fill(float *out, sample *(*draw)(pdv_dtype, shape)) {
  const sample *values = draw(PDV_FLOAT32, SHAPE(ROOM));
  for (int i = 0; i < ROOM; i++) out[i] = (float)values->values[i];
}

/* Any NaN stands for any other. With slack, values below 1 are measured against 1. */
static void expect_floats(int64_t count, const float *got, const float *wanted, float slack) {
  for (int64_t i = 0; i < count; i++) {
    if (pdvi_float_bits(got[i]) == pdvi_float_bits(wanted[i]) ||
        (isnan(got[i]) && isnan(wanted[i])))
      continue;
    if (!(fabsf(got[i] - wanted[i]) < slack * 0x1p-23F * fmaxf(fabsf(wanted[i]), 1)))
      fail_msg("element %ld of %ld is %a, not %a", (long)i, (long)count, got[i], wanted[i]);
  }
}

static bool calls_a_maths_library(pdvi_formula formula) {
  return formula == PDVI_EXP || formula == PDVI_LOG || formula == PDVI_TANH ||
         formula == PDVI_SIGMOID || formula == PDVI_GELU || formula == PDVI_GELU_GRAD ||
         formula == PDVI_POW;
}

static void maps_agree(void **state) {
  (void)state;
  const pdvi_loops *loops = variant();
  float x[ROOM];
  float y[ROOM];
  float got[ROOM];
  float wanted[ROOM];
  for (pdvi_formula formula = 0; formula < PDVI_FORMULA_COUNT; formula++) {
    fill(x, wild);
    fill(y, wild);
    /* The derivative passes through 0, so its error is small only beside an upstream of about 1. */
    for (int i = 0; formula == PDVI_GELU_GRAD && i < ROOM; i++)
      if (isfinite(y[i]) && fabsf(y[i]) > 1) y[i] = -1;
    loops->map[formula](ROOM, got, x, y);
    portable->map[formula](ROOM, wanted, x, y);
    expect_floats(ROOM, got, wanted, calls_a_maths_library(formula) ? 4 : 0);
    if (isa != PDVI_ISA_AVX512) continue;
    pdvi_float32_loops_for(PDVI_ISA_AVX2)->map[formula](ROOM, wanted, x, y);
    expect_floats(ROOM, got, wanted, 0);
  }
}

/* A piece is computed in place, and what lies around it must stay. */
static void any_piece_of_a_map_has_the_bits_of_the_whole(void **state) {
  (void)state;
  const pdvi_loops *loops = variant();
  float x[ROOM];
  float y[ROOM];
  float whole[ROOM];
  float piece[ROOM];
  fill(x, wild);
  fill(y, wild);
  for (pdvi_formula formula = 0; formula < PDVI_FORMULA_COUNT; formula++) {
    loops->map[formula](ROOM, whole, x, y);
    EACH_LENGTH(count) {
      int64_t first = draw_between(0, MARGIN);
      memcpy(piece, x, sizeof x);
      loops->map[formula](count, piece + first, piece + first, y + first);
      expect_floats(first, piece, x, 0);
      expect_floats(count, piece + first, whole + first, 0);
      expect_floats(MARGIN, piece + first + count, x + first + count, 0);
    }
  }
}

static void folds_have_the_same_bits_at_any_alignment(void **state) {
  (void)state;
  static const pdvi_formula folds[] = {PDVI_ADD, PDVI_MAXIMUM, PDVI_MINIMUM};
  const pdvi_loops *loops = variant();
  float x[ROOM];
  float moved[ROOM];
  for (int round = 0; round < 6; round++) {
    fill(x, round < 3 ? tame : wild);
    EACH_LENGTH(count) {
      float *copy = memcpy(moved + draw_between(0, MARGIN), x, count * sizeof *x);
      float got;
      float wanted;
      loops->fold[folds[round % 3]](count, &got, copy);
      portable->fold[folds[round % 3]](count, &wanted, x);
      expect_floats(1, &got, &wanted, 0);
      assert_int_equal(loops->argmax(count, copy), portable->argmax(count, x));
    }
  }
}

static void rows_agree(void **state) {
  (void)state;
  const pdvi_loops *loops = variant();
  float x[ROOM];
  float got[ROOM] = {0};
  float wanted[ROOM] = {0};
  fill(x, tame);
  EACH_LENGTH(count) {
    for (pdvi_row_op op = 0; op < PDVI_ROW_OP_COUNT; op++) {
      pdvi_row row = {count, got, x + 1, x + 2, x + 3, 1e-5, count / 2, x};
      loops->row[op](&row);
      row.out = wanted;
      portable->row[op](&row);
      expect_floats(count + MARGIN, got, wanted, op == PDVI_LAYER_NORM ? 0 : 8);
      if (isa != PDVI_ISA_AVX512) continue;
      pdvi_float32_loops_for(PDVI_ISA_AVX2)->row[op](&row);
      expect_floats(count, got, wanted, 0);
    }
  }
}

static void optimizers_have_the_same_bits(void **state) {
  (void)state;
  const pdvi_loops *loops[] = {variant(), portable};
  const pdvi_adam adam = {0.9, 0.99, 0.1, 0.01, 0.25, 1.5, 1e-8, 0x1p-126, 0x1p-60};
  float gradient[ROOM];
  float states[2][3][ROOM] = {{{0}}};
  EACH_LENGTH(count) {
    fill(gradient, tame);
    for (int i = 0; i < 2; i++) {
      loops[i]->sgd(count, states[i][0] + i, gradient, 0.125);
      loops[i]->adam(count, states[i][0] + i, states[i][1] + i, states[i][2] + i, gradient, &adam);
    }
    for (int i = 0; i < 3; i++) expect_floats(count + MARGIN, states[0][i], states[1][i] + 1, 0);
  }
}

static void check_16_bit_floats(const pdvi_loops *loops, pdv_dtype dtype) {
  enum { BATCH = 67 };
  for (int first = 0; first <= UINT16_MAX; first += BATCH) {
    uint16_t halves[BATCH];
    float values[BATCH];
    for (int i = 0; i < BATCH; i++) halves[i] = (uint16_t)(first + i);
    loops->from[dtype](BATCH, values, halves);
    for (int i = 0; i < BATCH; i++) {
      expect_floats(1, &values[i], &(float){(float)decode(dtype, &halves[i])}, 0);
      /* On to the tie with the next value, or one float to either side of it. */
      number tie = (values[i] + decode(dtype, &(uint16_t){(uint16_t)(halves[i] + 1)})) / 2;
      if (isfinite(tie))
        values[i] = pdvi_bits_float(pdvi_float_bits((float)tie) + (uint32_t)draw_between(-1, 1));
    }
    loops->to[dtype](BATCH, halves, values);
    for (int i = 0; i < BATCH; i++)
      expect_floats(1, &(float){(float)decode(dtype, &halves[i])},
                    &(float){(float)rounded(dtype, values[i])}, 0);
  }
}

static void conversions_are_exact(void **state) {
  (void)state;
  const pdvi_loops *loops = variant();
  check_16_bit_floats(loops, PDV_FLOAT16);
  check_16_bit_floats(loops, PDV_BFLOAT16);
  uint8_t bytes[ROOM];
  float values[ROOM];
  for (int i = 0; i < ROOM; i++) bytes[i] = (uint8_t)i;
  loops->from[PDV_UINT8](ROOM, values, bytes);
  for (int i = 0; i < ROOM; i++) assert_true(values[i] == bytes[i]);
  fill(values, wild);
  loops->to[PDV_BOOL](ROOM, bytes, values);
  for (int i = 0; i < ROOM; i++) assert_int_equal(bytes[i], values[i] != 0);
}

/* Rounding x / sqrt(2), and then its square, costs the far tail about x^2 places in any form. */
static void gelu_keeps_its_precision_in_the_tail(void **state) {
  (void)state;
  const pdvi_loops *loops = variant();
  float x[LONGEST];
  float out[LONGEST];
  for (int i = 0; i < LONGEST; i++) x[i] = -12 + 20 * (float)i / LONGEST;
  loops->map[PDVI_GELU](LONGEST, out, x, x);
  for (int i = 0; i < LONGEST; i++) {
    double wanted = x[i] * erfc(-x[i] / sqrt(2)) / 2;
    double places = 3 + (x[i] < 0 ? 1.5 * x[i] * x[i] : 0);
    if (!(fabs(out[i] - wanted) <= places * 0x1p-23 * fabs(wanted)))
      fail_msg("gelu(%a) is %a, not %a", x[i], out[i], wanted);
  }
}

/* These two are the definition, which names no vector's width and no number of rows. */
static float dot_product(const float *x, const float *y, int64_t count) {
  enum { LANES = 16, BLOCK = LANES * PDVI_PANEL_DEPTH };
  float sum = -0.0F;
  for (int64_t front = 0; front < count; front += BLOCK) {
    float lanes[LANES] = {0};
    for (int64_t i = front; i < count && i < front + BLOCK; i++)
      lanes[i % LANES] = fmaf(x[i], y[i], lanes[i % LANES]);
    for (int half = LANES / 2; half > 0; half /= 2)
      for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    sum += lanes[0];
  }
  return sum;
}

static float product_element(const pdvi_product *p, const float *a, const float *b, int64_t row,
                             int64_t column) {
  if (p->n == 1 && !p->transpose_a) return dot_product(a + row * p->k, b, p->k);
  float sum = 0;
  for (int64_t front = 0; front < p->k; front += PDVI_PANEL_DEPTH) {
    float chain = 0;
    for (int64_t i = front; i < p->k && i < front + PDVI_PANEL_DEPTH; i++)
      chain = fmaf(a[p->transpose_a ? i * p->m + row : row * p->k + i],
                   b[p->transpose_b ? column * p->k + i : i * p->n + column], chain);
    sum = front ? sum + chain : chain;
  }
  return sum;
}

static void products_have_the_bits_of_their_definition(void **state) {
  (void)state;
  const pdvi_loops *loops = variant();
  if (isa == PDVI_ISA_PORTABLE) {
    assert_null(loops->multiply);
    return;
  }
  /* Either side of each vector, tile, panel and band. */
  static const pdvi_product products[] = {
      {.m = 1, .n = 1, .k = 300},  {.m = 5, .n = 15, .k = 1},   {.m = 6, .n = 16, .k = 128},
      {.m = 7, .n = 17, .k = 129}, {.m = 13, .n = 40, .k = 6},  {.m = 2, .n = 63, .k = 7},
      {.m = 3, .n = 129, .k = 9},  {.m = 523, .n = 3, .k = 4},  {.m = 1, .n = 37, .k = 131},
      {.m = 21, .n = 1, .k = 7},   {.m = 1, .n = 4101, .k = 2}, {.m = 3, .n = 1, .k = 2057}};
  enum { MOST = 8400 };
  static float a[MOST], b[MOST], out[MOST];
  static _Alignas(64) float panel[PDVI_PANEL_DEPTH * PDVI_PANEL_COLUMNS];
  for (int i = 0; i < MOST; i++) {
    a[i] = sinf((float)i);
    b[i] = cosf((float)(3 * i));
  }
  for (int i = 0; i < 4 * COUNT_OF(products); i++) {
    pdvi_product p = products[i / 4];
    p.transpose_a = i & 1;
    p.transpose_b = i & 2;
    for (int j = 0; j < MOST; j++) out[j] = NAN;
    loops->multiply(&p, out, a, b, panel);
    for (int64_t j = 0; j < p.m * p.n; j++)
      expect_floats(1, &out[j], &(float){product_element(&p, a, b, j / p.n, j % p.n)}, 0);
    for (int64_t j = p.m * p.n; j < MOST; j++) assert_true(isnan(out[j]));
  }
}

int main(void) {
  static const char *const names[] = {"portable", "AVX2", "AVX-512"};
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(maps_agree),
      cmocka_unit_test(any_piece_of_a_map_has_the_bits_of_the_whole),
      cmocka_unit_test(folds_have_the_same_bits_at_any_alignment),
      cmocka_unit_test(rows_agree),
      cmocka_unit_test(optimizers_have_the_same_bits),
      cmocka_unit_test(conversions_are_exact),
      cmocka_unit_test(gelu_keeps_its_precision_in_the_tail),
      cmocka_unit_test(products_have_the_bits_of_their_definition),
  };
  int failures = 0;
  for (isa = PDVI_ISA_PORTABLE; isa <= PDVI_ISA_AVX512; isa++) {
    print_message("%s loops\n", names[isa]);
    failures += cmocka_run_group_tests_name(names[isa], tests, NULL, NULL);
    forget_samples();
  }
  return failures > 0;
}
