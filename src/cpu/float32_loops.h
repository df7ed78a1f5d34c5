/* real_loops.h, and the conversions that deserve vector instructions. The includer also defines
 * load_float16 and store_float16, for whole vectors; the compiler vectorizes the other loops. */
#ifndef PDVI_CPU_FLOAT32_LOOPS_H
#define PDVI_CPU_FLOAT32_LOOPS_H

#include "base/half.h"
#include "cpu/real_loops.h"

static void from_float16(int64_t count, void *restrict out, const void *restrict x) {
  const uint16_t *halves = x;
  int64_t i = 0;
  for (; count - i >= WIDTH; i += WIDTH) store(out, i, count, load_float16(halves + i));
  for (; i < count; i++) ((float *)out)[i] = pdvi_float16_to_float(halves[i]);
}

static void to_float16(int64_t count, void *restrict out, const void *restrict x) {
  uint16_t *halves = out;
  int64_t i = 0;
  for (; count - i >= WIDTH; i += WIDTH) store_float16(halves + i, load(x, i, count));
  for (; i < count; i++) halves[i] = pdvi_float_to_float16(((const float *)x)[i]);
}

#define CONVERT_LOOP(name, to_type, from_type, convert)                                           \
  static void name(int64_t count, void *restrict out, const void *restrict x) {                   \
    for (int64_t i = 0; i < count; i++) ((to_type *)out)[i] = convert(((const from_type *)x)[i]); \
  }
CONVERT_LOOP(from_bfloat16, float, uint16_t, pdvi_bfloat16_to_float)
CONVERT_LOOP(from_uint8, float, uint8_t, (float))
CONVERT_LOOP(to_bfloat16, uint16_t, float, pdvi_float_to_bfloat16)
CONVERT_LOOP(to_bool, uint8_t, float, 0 !=)

#define FLOAT32_LOOPS                                                                           \
  .dtype = PDV_FLOAT32, REAL_LOOPS,                                                             \
  .from =                                                                                       \
      {[PDV_FLOAT16] = from_float16, [PDV_BFLOAT16] = from_bfloat16, [PDV_UINT8] = from_uint8}, \
  .to = {[PDV_FLOAT16] = to_float16, [PDV_BFLOAT16] = to_bfloat16, [PDV_BOOL] = to_bool}

#endif
