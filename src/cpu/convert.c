/* Every dtype to every other. An element is widened without loss, and then rounded once. */
#include <string.h>

#include "cpu/elements.h"
#include "ops/casts.h"

/* X(dtype, type, wide type, how `element` widens) */
#define SOURCES(X)                                               \
  X(BOOL, uint8_t, int64_t, element != 0)                        \
  X(INT8, int8_t, int64_t, element)                              \
  X(INT16, int16_t, int64_t, element)                            \
  X(INT32, int32_t, int64_t, element)                            \
  X(INT64, int64_t, int64_t, element)                            \
  X(UINT8, uint8_t, int64_t, element)                            \
  X(UINT16, uint16_t, int64_t, element)                          \
  X(UINT32, uint32_t, int64_t, element)                          \
  X(UINT64, uint64_t, uint64_t, element)                         \
  X(FLOAT16, uint16_t, double, pdvi_float16_to_float(element))   \
  X(BFLOAT16, uint16_t, double, pdvi_bfloat16_to_float(element)) \
  X(FLOAT32, float, double, element)                             \
  X(FLOAT64, double, double, element)

/* X(source, dtype, type, how `wide` narrows) */
#define TARGETS(X, source)                                         \
  X(source, BOOL, uint8_t, wide != 0)                              \
  X(source, INT8, int8_t, SIGNED(INT8_MAX))                        \
  X(source, INT16, int16_t, SIGNED(INT16_MAX))                     \
  X(source, INT32, int32_t, SIGNED(INT32_MAX))                     \
  X(source, INT64, int64_t, SIGNED(INT64_MAX))                     \
  X(source, UINT8, uint8_t, UNSIGNED(UINT8_MAX))                   \
  X(source, UINT16, uint16_t, UNSIGNED(UINT16_MAX))                \
  X(source, UINT32, uint32_t, UNSIGNED(UINT32_MAX))                \
  X(source, UINT64, uint64_t, UNSIGNED(UINT64_MAX))                \
  X(source, FLOAT16, uint16_t, pdvi_float_to_float16(ODD_FLOAT))   \
  X(source, BFLOAT16, uint16_t, pdvi_float_to_bfloat16(ODD_FLOAT)) \
  X(source, FLOAT32, float, wide)                                  \
  X(source, FLOAT64, double, wide)

/* clang-format off */
#define SIGNED(most) _Generic(wide, double: pdvi_saturate_signed((double)wide, most), default: wide)
#define UNSIGNED(most) \
  _Generic(wide, double: pdvi_saturate_unsigned((double)wide, most), default: wide)
#define ODD_FLOAT                            \
  _Generic(wide,                             \
           double: pdvi_double_to_odd_float, \
           int64_t: pdvi_signed_to_odd_float, \
           uint64_t: pdvi_unsigned_to_odd_float)(wide)
/* clang-format on */

#define CONVERT_LOOP(source, target, type, narrowed)                                            \
  static void source##_to_##target(int64_t count, void *restrict out, const void *restrict x) { \
    for (int64_t i = 0; i < count; i++) {                                                       \
      source##_wide wide = source##_at(x, i);                                                   \
      ((type *)out)[i] = (type)(narrowed);                                                      \
    }                                                                                           \
  }

#define CONVERT_LOOPS(source, type, wide_type, widened)           \
  typedef wide_type source##_wide;                                \
  static inline wide_type source##_at(const void *x, int64_t i) { \
    type element = ((const type *)x)[i];                          \
    return (wide_type)(widened);                                  \
  }                                                               \
  TARGETS(CONVERT_LOOP, source)
SOURCES(CONVERT_LOOPS)

#define ENTRY(source, target, type, narrowed) [PDV_##target] = source##_to_##target,
#define ROW(source, type, wide_type, widened) [PDV_##source] = {TARGETS(ENTRY, source)},
static pdvi_convert_fn *const loops[PDV_FLOAT64 + 1][PDV_FLOAT64 + 1] = {SOURCES(ROW)};

void pdvi_convert(int64_t count, pdv_dtype to, void *out, pdv_dtype from, const void *x) {
  if (count == 0 || out == x) return;
  if (to == from) {
    memcpy(out, x, count * pdv_dtype_size(to));
    return;
  }
  pdvi_convert_fn *faster = NULL;
  if (to == PDV_FLOAT32) faster = pdvi_loops_for(PDV_FLOAT32)->from[from];
  if (from == PDV_FLOAT32) faster = pdvi_loops_for(PDV_FLOAT32)->to[to];
  (faster ? faster : loops[from][to])(count, out, x);
}
