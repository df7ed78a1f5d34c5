/* The int64 and uint64 loops, which differ only in the formulas' `is_signed`. */
#include "cpu/loops.h"
#include "ops/integer_formulas.h"

#define MAP_LOOP(function, is_signed, name, form)                                               \
  static void function(int64_t count, void *out, const void *x, const void *y) {                \
    (void)y;                                                                                    \
    for (int64_t i = 0; i < count; i++)                                                         \
      ((uint64_t *)out)[i] = pdvi_integer_##name(                                               \
          is_signed, PDVI_OPERANDS_##form(((const uint64_t *)x)[i], ((const uint64_t *)y)[i])); \
  }
#define MAP_LOOPS(ID, name, form, dtypes, summary)                    \
  PDVI_IF_INTEGERS_##dtypes(MAP_LOOP(signed_##name, true, name, form) \
                                MAP_LOOP(unsigned_##name, false, name, form))
PDVI_FORMULAS(MAP_LOOPS)

#define FOLD_LOOP(function, is_signed, name)                                                   \
  static void function(int64_t count, void *out, const void *elements) {                       \
    const uint64_t *x = elements;                                                              \
    uint64_t result = x[0];                                                                    \
    for (int64_t i = 1; i < count; i++) result = pdvi_integer_##name(is_signed, result, x[i]); \
    *(uint64_t *)out = result;                                                                 \
  }
FOLD_LOOP(sum, false, add)
FOLD_LOOP(signed_max, true, maximum)
FOLD_LOOP(signed_min, true, minimum)
FOLD_LOOP(unsigned_max, false, maximum)
FOLD_LOOP(unsigned_min, false, minimum)

static inline int64_t argmax(bool is_signed, int64_t count, const uint64_t *x) {
  int64_t first = 0;
  for (int64_t i = 1; i < count; i++)
    if (pdvi_integer_less(is_signed, x[first], x[i])) first = i;
  return first;
}

static int64_t signed_argmax(int64_t count, const void *x) { return argmax(true, count, x); }
static int64_t unsigned_argmax(int64_t count, const void *x) { return argmax(false, count, x); }

#define SIGNED_ENTRY(ID, name, form, dtypes, summary) \
  PDVI_IF_INTEGERS_##dtypes([PDVI_##ID] = signed_##name, )
#define UNSIGNED_ENTRY(ID, name, form, dtypes, summary) \
  PDVI_IF_INTEGERS_##dtypes([PDVI_##ID] = unsigned_##name, )

const pdvi_loops pdvi_int64_loops = {
    .dtype = PDV_INT64,
    .size = sizeof(int64_t),
    .map = {PDVI_FORMULAS(SIGNED_ENTRY)},
    .fold = {[PDVI_ADD] = sum, [PDVI_MAXIMUM] = signed_max, [PDVI_MINIMUM] = signed_min},
    .argmax = signed_argmax};

const pdvi_loops pdvi_uint64_loops = {
    .dtype = PDV_UINT64,
    .size = sizeof(uint64_t),
    .map = {PDVI_FORMULAS(UNSIGNED_ENTRY)},
    .fold = {[PDVI_ADD] = sum, [PDVI_MAXIMUM] = unsigned_max, [PDVI_MINIMUM] = unsigned_min},
    .argmax = unsigned_argmax};
