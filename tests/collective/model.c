#include "collective/model.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

__extension__ typedef __int128 wide;

static uint64_t draw_bits(uint64_t *state) {
  uint64_t bits = *state += UINT64_C(0x9E3779B97F4A7C15);
  for (int i = 0; i < 2; i++) bits = (bits ^ bits >> 29) * UINT64_C(0xD6E8FEB86659FD93);
  return bits ^ bits >> 32;
}

int64_t draw(uint64_t *state, int64_t bound) {
  return (int64_t)(draw_bits(state) % (uint64_t)bound);
}

static void *allocate(size_t bytes) {
  void *memory = calloc(1, bytes + 1);
  if (!memory) abort();
  return memory;
}

static bool is_in(uint32_t dtypes, pdv_dtype dtype) { return dtypes & PDV_DTYPE_BIT(dtype); }

/* Elements as bits; the machine is little-endian. */
static uint64_t get(const trial *t, const unsigned char *data, int64_t index) {
  uint64_t bits = 0;
  memcpy(&bits, data + index * pdv_dtype_size(t->dtype), pdv_dtype_size(t->dtype));
  return bits;
}

static void put(const trial *t, unsigned char *data, int64_t index, uint64_t bits) {
  memcpy(data + index * pdv_dtype_size(t->dtype), &bits, pdv_dtype_size(t->dtype));
}

/* All four floats, by the definition of the format. */
typedef struct format {
  int fraction, exponent, bias;
} format;

static format format_of(pdv_dtype dtype) {
  static const format formats[] = {{10, 5, 15}, {7, 8, 127}, {23, 8, 127}, {52, 11, 1023}};
  return formats[dtype - PDV_FLOAT16];
}

static double decode(pdv_dtype dtype, uint64_t bits) {
  format f = format_of(dtype);
  uint64_t one = UINT64_C(1) << f.fraction;
  uint64_t fraction = bits & (one - 1);
  int exponent = (int)(bits >> f.fraction & ((1U << f.exponent) - 1));
  double size = exponent == 2 * f.bias + 1 ? (fraction ? NAN : INFINITY)
                : exponent ? ldexp((double)(one + fraction), exponent - f.bias - f.fraction)
                           : ldexp((double)fraction, 1 - f.bias - f.fraction);
  return bits >> (f.fraction + f.exponent) & 1 ? -size : size;
}

static uint64_t encode(pdv_dtype dtype, double value) {
  format f = format_of(dtype);
  uint64_t infinity = (uint64_t)(2 * f.bias + 1) << f.fraction;
  if (isnan(value)) return infinity | UINT64_C(1) << (f.fraction - 1);
  uint64_t sign = (uint64_t)(signbit(value) != 0) << (f.fraction + f.exponent);
  int exponent = value == 0 || ilogb(value) < 1 - f.bias ? 1 - f.bias : ilogb(value);
  if (exponent > f.bias) return sign | infinity;
  uint64_t units = (uint64_t)rint(ldexp(fabs(value), f.fraction - exponent));
  return sign | (((uint64_t)(exponent + f.bias - 1) << f.fraction) + units);
}

/* One operation in double and then this is the same as that operation in float. */
static double fit(const trial *t, double value) {
  return t->dtype == PDV_FLOAT64 ? value : (float)value;
}

static void dot_products(int64_t count, const double *a, const double *b, double total[3]) {
  int64_t blocks = (count + 511) / 512;
  int segments = blocks < 64 ? (int)blocks : 64;
  for (int which = 0; which < 3; which++) {
    const double *x = which == 2 ? b : a;
    const double *y = which == 1 ? a : b;
    total[which] = 0;
    for (int segment = 0; segment < segments; segment++) {
      double sum = 0;
      for (int64_t block = share_start(blocks, segment, segments);
           block < share_start(blocks, segment + 1, segments); block++) {
        double lanes[8] = {0};
        for (int64_t i = block * 512; i < count && i < (block + 1) * 512; i++)
          lanes[i % 8] += x[i] * y[i];
        for (int lane = 0; lane < 8; lane++) sum += lanes[lane];
      }
      total[which] += sum;
    }
  }
}

static void combine(const trial *t, pdv_reduction reduction, int64_t count, double *a,
                    const double *b) {
  double dots[3] = {0};
  if (reduction == PDV_ADASUM) dot_products(count, a, b, dots);
  double of_a = dots[1] < sqrt(DBL_MIN) ? 1 : 1 - dots[0] / (2 * dots[1]);
  double of_b = dots[2] < sqrt(DBL_MIN) ? 1 : 1 - dots[0] / (2 * dots[2]);
  for (int64_t i = 0; i < count; i++) {
    switch (reduction) {
    case PDV_MIN: a[i] = isnan(a[i]) || a[i] < b[i] ? a[i] : b[i]; break;
    case PDV_MAX: a[i] = isnan(a[i]) || a[i] > b[i] ? a[i] : b[i]; break;
    case PDV_PROD: a[i] = fit(t, a[i] * b[i]); break;
    case PDV_ADASUM: a[i] = fit(t, of_a * a[i] + of_b * b[i]); break;
    default: a[i] = fit(t, a[i] + b[i]);
    }
  }
}

/* Pairs neighbours until one is left. NULL stands for a replica that adds nothing. */
static const double *tree(const trial *t, pdv_reduction reduction, int64_t count, double **level) {
  for (int size = t->replicas; size > 1; size = (size + 1) / 2) {
    for (int i = 0; i < size; i += 2) {
      double *right = i + 1 < size ? level[i + 1] : NULL;
      if (level[i] && right) combine(t, reduction, count, level[i], right);
      level[i / 2] = level[i] ? level[i] : right;
    }
  }
  if (!level[0]) abort();
  return level[0];
}

static int mean_divisor(const trial *t) {
  int count = 0;
  for (int r = 0; r < t->replicas; r++) count += t->how.mean_over_all || !t->parts[r].is_joined;
  return t->how.reduction == PDV_MEAN && count ? count : 1;
}

static void reduce_floats(const trial *t, int64_t count, unsigned char *out) {
  double *all = allocate((size_t)(t->replicas * count) * sizeof *all);
  double weights[MOST_REPLICAS];
  double *values_at[MOST_REPLICAS] = {NULL};
  double *weights_at[MOST_REPLICAS] = {NULL};
  for (int r = 0; r < t->replicas; r++) {
    double weight = t->how.is_weighted ? t->parts[r].weight : 1;
    if (t->parts[r].is_joined || weight == 0) continue;
    weights[r] = fit(t, weight);
    weights_at[r] = &weights[r];
    values_at[r] = all + r * count;
    for (int64_t i = 0; i < count; i++)
      values_at[r][i] =
          fit(t, decode(t->dtype, get(t, t->parts[r].in, i)) * fit(t, weight * t->how.prescale));
  }
  const double *top = tree(t, t->how.reduction, count, values_at);
  double divisor = t->how.is_weighted ? *tree(t, PDV_SUM, 1, weights_at) : mean_divisor(t);
  for (int64_t i = 0; i < count; i++)
    put(t, out, i, encode(t->dtype, fit(t, fit(t, top[i] * fit(t, t->how.postscale)) / divisor)));
  free(all);
}

static wide wrap(const trial *t, uint64_t bits) {
  if (t->dtype == PDV_BOOL) return bits != 0;
  wide range = (wide)1 << 8 * pdv_dtype_size(t->dtype);
  wide value = bits % range;
  return is_in(PDV_SIGNED_DTYPES, t->dtype) && value >= range / 2 ? value - range : value;
}

static wide saturate(const trial *t, wide value) {
  wide range = (wide)1 << 8 * pdv_dtype_size(t->dtype);
  wide least = is_in(PDV_SIGNED_DTYPES, t->dtype) ? -range / 2 : 0;
  return value < least ? least : value >= least + range ? least + range - 1 : value;
}

static wide scaled(wide value, double scale) {
  return scale == 1 ? value : (wide)((double)value * scale);
}

static wide reduce_integer(const trial *t, int64_t index) {
  wide total = 0;
  bool is_first = true;
  for (int r = 0; r < t->replicas; r++) {
    if (t->parts[r].is_joined) continue;
    wide x = saturate(t, scaled(wrap(t, get(t, t->parts[r].in, index)), t->how.prescale));
    switch (is_first ? PDV_MEAN : t->how.reduction) {
    case PDV_MEAN: total += x; break;
    case PDV_MIN: total = x < total ? x : total; break;
    case PDV_MAX: total = x > total ? x : total; break;
    case PDV_PROD: total = wrap(t, (uint64_t)total * (uint64_t)x); break;
    default: total = wrap(t, (uint64_t)(total + x));
    }
    is_first = false;
  }
  return saturate(t, scaled(total, t->how.postscale) / mean_divisor(t));
}

static void append(const trial *t, part *to, const unsigned char *from, int64_t first,
                   int64_t rows) {
  to->wanted = realloc(to->wanted, (size_t)(to->rows_out + rows) * row_bytes(t) + 1);
  if (!to->wanted) abort();
  memcpy(to->wanted + to->rows_out * row_bytes(t), from + first * row_bytes(t),
         rows * row_bytes(t));
  to->rows_out += rows;
}

static void gather(trial *t, int to) {
  for (int from = 0; from < t->replicas; from++) {
    const part *source = &t->parts[from];
    bool is_split = t->how.kind == PDV_ALLTOALL;
    int64_t first = 0;
    for (int earlier = 0; is_split && earlier < to; earlier++) first += source->splits[earlier];
    int64_t rows = source->is_joined ? 0 : is_split ? source->splits[to] : source->rows;
    t->parts[to].received[from] = rows;
    append(t, &t->parts[to], source->in, first, rows);
  }
}

static void work_out(trial *t) {
  int64_t count = t->rows * t->width;
  unsigned char *reduced = allocate(t->rows * row_bytes(t));
  if (t->how.kind <= PDV_REDUCESCATTER && is_in(PDV_FLOAT_DTYPES, t->dtype))
    reduce_floats(t, count, reduced);
  else if (t->how.kind <= PDV_REDUCESCATTER)
    for (int64_t i = 0; i < count; i++) put(t, reduced, i, (uint64_t)reduce_integer(t, i));
  for (int r = 0; r < t->replicas; r++) {
    int64_t first = share_start(t->rows, r, t->replicas);
    switch (t->how.kind) {
    case PDV_ALLREDUCE: append(t, &t->parts[r], reduced, 0, t->rows); break;
    case PDV_REDUCESCATTER:
      append(t, &t->parts[r], reduced, first, share_start(t->rows, r + 1, t->replicas) - first);
      break;
    case PDV_BROADCAST: append(t, &t->parts[r], t->parts[t->how.root].in, 0, t->rows); break;
    default: gather(t, r);
    }
  }
  free(reduced);
}

static uint64_t draw_element(const trial *t, uint64_t *state) {
  if (t->dtype == PDV_BOOL) return draw(state, 2) * (t->has_oddities ? draw(state, 256) : 1);
  if (!is_in(PDV_FLOAT_DTYPES, t->dtype))
    return t->has_oddities ? draw_bits(state) : (uint64_t)(draw(state, 201) - 100);
  format f = format_of(t->dtype);
  uint64_t bits = draw_bits(state);
  uint64_t sign = bits & UINT64_C(1) << (f.fraction + f.exponent);
  uint64_t fraction = bits & ((UINT64_C(1) << f.fraction) - 1);
  switch (t->has_oddities ? draw(state, 16 * t->replicas) : -1) {
  case 0: return encode(t->dtype, INFINITY) | sign | fraction;
  case 1: return encode(t->dtype, INFINITY) | sign;
  case 2: return bits;
  default: break;
  }
  if (t->has_oddities && t->seed % 2) return sign | (draw(state, 4) ? fraction : 0);
  return sign | (uint64_t)(f.bias - 4 + draw(state, 8)) << f.fraction | fraction;
}

void fill_trial(trial *t) {
  uint64_t state = ~t->seed;
  for (part *p = t->parts; p < t->parts + t->replicas; p++) {
    p->rows = t->rows;
    if (t->how.kind == PDV_ALLGATHER && t->is_ragged)
      p->rows = draw(&state, 4) ? draw(&state, t->rows + 1) : 0;
    if (t->how.kind == PDV_ALLTOALL) {
      int64_t each = t->rows / t->replicas;
      p->rows = 0;
      for (int to = 0; to < t->replicas; to++)
        p->rows += p->splits[to] = t->is_ragged ? draw(&state, 2 * each + 2) : each;
    }
    p->in = allocate(p->rows * row_bytes(t));
    for (int64_t i = 0; i < p->rows * t->width; i++) put(t, p->in, i, draw_element(t, &state));
  }
  work_out(t);
}

void free_trial(trial *t) {
  for (part *p = t->parts; p < t->parts + t->replicas; p++) {
    free(p->in);
    free(p->wanted);
  }
}

trial plain_trial(int replicas, pdv_collective how, pdv_dtype dtype, int64_t rows) {
  how.size = sizeof how;
  if (how.prescale == 0) how.prescale = 1;
  if (how.postscale == 0) how.postscale = 1;
  return (trial){(uint64_t)rows, replicas, how, dtype, rows, .width = 1};
}

static void draw_reduction(trial *t, uint64_t *state) {
  static const double scales[] = {1, 1, 1, 1, 1, 0.5, 0.1, -3, 1000.25};
  bool is_float = is_in(PDV_FLOAT_DTYPES, t->dtype);
  t->how.reduction = (pdv_reduction)draw(state, is_float ? 7 : 5);
  if (t->how.reduction > PDV_ADASUM) {
    t->how.reduction = PDV_MEAN;
    t->how.is_weighted = true;
  } else if (t->how.reduction == PDV_MEAN) {
    t->how.mean_over_all = draw(state, 2);
  }
  if (t->dtype == PDV_BOOL) {
    t->how.reduction = draw(state, 2) ? PDV_MIN : PDV_MAX;
    t->how.mean_over_all = false;
    return;
  }
  t->how.prescale = scales[draw(state, 9)];
  t->how.postscale = scales[draw(state, 9)];
}

trial draw_trial(uint64_t seed, int replicas, bool may_join) {
  uint64_t state = seed;
  pdv_dtype dtype =
      (pdv_dtype)(draw(&state, 2) ? PDV_FLOAT16 + draw(&state, 4) : PDV_BOOL + draw(&state, 9));
  /* Around what travels in an entry, a share's block, and a chunk of the host's. */
  int64_t size = (int64_t)pdv_dtype_size(dtype);
  int64_t edges[] = {1, 1, 9, 216 / size, 216 / size, 64, 64 * replicas, 256, 512, 1024, 1300};
  trial t = plain_trial(replicas, (pdv_collective){0}, dtype,
                        edges[draw(&state, 11)] + draw(&state, 3) - 1);
  t.seed = seed;
  if (!draw(&state, 4)) t.width = draw(&state, 4);
  t.is_ragged = draw(&state, 4);
  t.has_oddities = !draw(&state, 3);
  t.how.kind = draw(&state, 3) ? (pdv_collective_kind)draw(&state, 5) : PDV_ALLREDUCE;
  int source = (int)draw(&state, replicas);
  if (t.how.kind == PDV_BROADCAST) t.how.root = source;
  if (t.how.kind <= PDV_REDUCESCATTER) draw_reduction(&t, &state);
  bool some_join = may_join && !draw(&state, 3);
  for (int r = 0; r < replicas; r++) {
    t.parts[r].is_joined = some_join && r != source && draw(&state, 2);
    t.parts[r].weight = r == source || draw(&state, 3) ? (double)(1 + draw(&state, 40)) / 10 : 0;
  }
  return t;
}
