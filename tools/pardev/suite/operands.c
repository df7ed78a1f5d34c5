#include "operands.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "contract.h"

enum { EDGE_COUNT = 8 };

/* One element in the making. */
typedef struct draw {
  pdv_dtype dtype;
  int64_t index;
  int64_t n; /* the number after the kind */
  uint64_t bits;
} draw;

static bool is_float(const draw *d) { return is_in(d->dtype, PDV_FLOAT_DTYPES); }
static double unit(const draw *d) { return ldexp((double)(d->bits >> 11), -53); }
static double below(const draw *d, int64_t end) { return (double)(d->bits % (uint64_t)end); }

static double ordinary(const draw *d) {
  if (is_float(d)) return 4 * unit(d) - 2;
  if (d->dtype == PDV_BOOL) return below(d, 2);
  return is_in(d->dtype, PDV_SIGNED_DTYPES) ? below(d, 19) - 9 : below(d, 10);
}

static double positive(const draw *d) {
  return is_float(d) ? 0.25 + 1.75 * unit(d) : 1 + below(d, 9);
}

/* Integers stop at 2^26, so that a double holds the product of two. */
static double edge(const draw *d) {
  const double floats[EDGE_COUNT] = {1, -0.0, INFINITY, -1.5, NAN, 0, -INFINITY, 300};
  if (is_float(d)) return floats[d->index % EDGE_COUNT];
  bool is_signed = is_in(d->dtype, PDV_SIGNED_DTYPES);
  double end = ldexp(1, (int)fmin(26, 8 * (double)pdv_dtype_size(d->dtype) - is_signed));
  double least = is_signed ? -end : end / 2;
  const double integers[EDGE_COUNT] = {1,     0, end - 1,   is_signed ? -1 : 3,
                                       least, 2, least + 1, end - 2};
  return integers[d->index % EDGE_COUNT];
}

static double wide(const draw *d) { return 100 * ordinary(d); }
static double one(const draw *d) { return (void)d, 1; }
static double signed_index(const draw *d) { return below(d, 2 * d->n) - (double)d->n; }
static double label(const draw *d) { return below(d, d->n); }
static double number(const draw *d) { return (double)d->n; }

static const struct kind {
  const char *name;
  double (*value)(const draw *d);
  pdv_dtype dtype; /* if it is not the case's */
} kinds[] = {
    {"positive", positive, PDV_NO_DTYPE},
    {"edge", edge, PDV_NO_DTYPE},
    {"wide", wide, PDV_NO_DTYPE},
    {"flags", ordinary, PDV_BOOL},
    {"true", one, PDV_BOOL},
    {"rate", positive, PDV_FLOAT32},
    {"index", signed_index, PDV_INT64},
    {"label", label, PDV_INT32},
    {"number", number, PDV_INT64},
    {"", ordinary, PDV_NO_DTYPE},
};

static int64_t read_number(const char **text) {
  char *end = NULL;
  int64_t value = strtoll(*text, &end, 10);
  *text = end;
  return value;
}

static shape read_shape(const char **text) {
  shape of = {0};
  for (++*text; **text != ']'; *text += **text == ',') of.dims[of.rank++] = read_number(text);
  ++*text;
  return of;
}

static array make_operand(const char **text, pdv_dtype dtype, uint64_t seed) {
  const struct kind *kind = kinds;
  while (strncmp(*text, kind->name, strlen(kind->name)) != 0) kind++;
  *text += strlen(kind->name);
  draw d = {.dtype = kind->dtype ? kind->dtype : dtype, .n = read_number(text)};
  array operand = array_new(d.dtype, read_shape(text));
  for (; d.index < operand.count; d.index++) {
    d.bits = random_bits(seed, d.index);
    operand.values[d.index] = element_round(d.dtype, kind->value(&d));
  }
  return operand;
}

int make_operands(const char *notation, pdv_dtype dtype, uint64_t seed,
                  array out_operands[MOST_OPERANDS]) {
  int count = 0;
  for (; *notation; notation += *notation == ' ', count++)
    out_operands[count] = make_operand(&notation, dtype, random_bits(seed, count));
  return count;
}
