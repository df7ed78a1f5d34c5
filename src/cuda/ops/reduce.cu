/* The reductions. One loop serves every axis, and takes its arithmetic from a class. */
#include "cuda/ops/quads.cuh"
#include "cuda/ops/reals.cuh"
#include "cuda/ops/reduce.h"
#include "ops/integer_formulas.h"

template <typename real> struct real_fold {
  typedef real value;
  enum { SIZES = format<real>::SIZES, BATCH = sizeof(real) == 4 ? 4 : 2 };

  PDVI_INLINE real neutral(const pdvi_fold_args &args) {
    if (args.formula == PDVI_ADD) return (real)-0.0;
    return args.formula == PDVI_MAXIMUM ? -INFINITY : INFINITY;
  }

  PDVI_INLINE real term(const pdvi_fold_args &args, int size, uint64_t bits, int64_t) {
    return format<real>::decode(args.x.dtype, size, bits);
  }

  PDVI_INLINE real combine(const pdvi_fold_args &, pdvi_formula formula, real x, real y) {
    if (formula == PDVI_ADD) return reals<real>::real_add(x, y);
    if (formula == PDVI_MAXIMUM) return reals<real>::real_maximum(x, y);
    return reals<real>::real_minimum(x, y);
  }

  PDVI_INLINE real finish(const pdvi_fold_args &args, real total) {
    return args.terms > 0 ? total / (real)args.terms : total;
  }
};

struct integer_fold {
  typedef uint64_t value;
  enum { SIZES = ALL_SIZES, BATCH = 2 };

  PDVI_INLINE uint64_t neutral(const pdvi_fold_args &args) {
    uint64_t least = args.is_signed ? (uint64_t)INT64_MIN : 0;
    if (args.formula == PDVI_ADD) return 0;
    return args.formula == PDVI_MAXIMUM ? least : ~least;
  }

  PDVI_INLINE uint64_t term(const pdvi_fold_args &args, int size, uint64_t bits, int64_t) {
    return format<uint64_t>::decode(args.x.dtype, size, bits);
  }

  PDVI_INLINE uint64_t combine(const pdvi_fold_args &args, pdvi_formula formula, uint64_t x,
                               uint64_t y) {
    if (formula == PDVI_ADD) return pdvi_integer_add(args.is_signed, x, y);
    if (formula == PDVI_MAXIMUM) return pdvi_integer_maximum(args.is_signed, x, y);
    return pdvi_integer_minimum(args.is_signed, x, y);
  }

  PDVI_INLINE uint64_t finish(const pdvi_fold_args &, uint64_t total) { return total; }
};

template <> struct format<uint128> {
  enum { SIZES = ALL_SIZES | PDVI_EXACT_SIZE };
  PDVI_INLINE uint128 encode(pdv_dtype, int, uint128 value) { return value; }
};

/* A mean of integers is a sum that cannot overflow. A search is the maximum of an element's rank in
 * the upper half and its inverted position in the lower, so that the first of equals wins. */
struct exact_fold {
  typedef uint128 value;
  enum { SIZES = format<uint128>::SIZES, BATCH = 1 };

  PDVI_INLINE uint128 neutral(const pdvi_fold_args &) { return 0; }

  /* Ranks are ordered as the elements are, with both zeros equal and NaN above all. */
  PDVI_INLINE uint64_t rank_of(const pdvi_fold_args &args, int size, uint64_t bits) {
    pdv_dtype dtype = args.x.dtype;
    if (size == 1 && dtype == PDV_BOOL) return (bits != 0) != (args.exact == PDVI_FIRST_FALSE);
    uint64_t sign = 1ULL << (8 * size - 1);
    if (size == 1 || !is_in(dtype, PDV_FLOAT_DTYPES)) return args.is_signed ? bits ^ sign : bits;
    int fraction_bits = size == 8 ? 52 : size == 4 ? 23 : dtype == PDV_FLOAT16 ? 10 : 7;
    uint64_t infinity = sign - (1ULL << fraction_bits);
    uint64_t magnitude = bits & (sign - 1);
    if (magnitude > infinity) return UINT64_MAX;
    return bits & sign ? sign - magnitude : sign + magnitude;
  }

  PDVI_INLINE uint128 term(const pdvi_fold_args &args, int size, uint128 bits, int64_t position) {
    if (size == PDVI_EXACT_SIZE) return bits;
    if (args.exact != PDVI_EXACT_MEAN)
      return (uint128)rank_of(args, size, (uint64_t)bits) << 64 | ~(uint64_t)position;
    uint64_t integer = format<uint64_t>::decode(args.x.dtype, size, (uint64_t)bits);
    return args.is_signed ? (uint128)(int64_t)integer : integer;
  }

  PDVI_INLINE uint128 combine(const pdvi_fold_args &, pdvi_formula formula, uint128 x, uint128 y) {
    return formula == PDVI_ADD ? x + y : x > y ? x : y;
  }

  /* Long division, in which the quotient's bits take the place of the dividend's. It must fit in 64
   * bits, as a mean does. */
  PDVI_INLINE uint64_t quotient(uint128 dividend, uint64_t divisor) {
#pragma unroll 1
    for (int bit = 0; bit < 64; bit++) {
      dividend <<= 1;
      if ((uint64_t)(dividend >> 64) >= divisor) dividend -= ((uint128)divisor << 64) - 1;
    }
    return (uint64_t)dividend;
  }

  PDVI_INLINE uint128 finish(const pdvi_fold_args &args, uint128 total) {
    if (args.out.size == PDVI_EXACT_SIZE) return total;
    if (args.exact != PDVI_EXACT_MEAN) return ~(uint64_t)total;
    bool is_negative = total >> 127;
    uint64_t magnitude = quotient(is_negative ? 0 - total : total, args.terms);
    return is_negative ? 0 - magnitude : magnitude;
  }
};

/* What one thread reads of its chunk. */
struct chunk_share {
  int64_t position; /* of the chunk, along the axis */
  int64_t first;    /* the offset of the thread's column at that position */
  int length;       /* of the chunk */
  int width;        /* of the column */
  bool is_aligned;  /* whether each of its whole quads is */
  bool is_along;    /* whether quads lie along the axis */
};

PDVI_INLINE chunk_share find_share(const pdvi_fold_args &args, const seat &at) {
  const pdvi_split &split = args.split;
  int64_t outer = at.line;
  chunk_share share;
  share.position = divide(outer, args.chunks) * args.chunk_length;
  share.first = (outer * split.length + share.position) * split.inner + at.column * PDVI_QUAD;
  int64_t left = at.is_idle ? 0 : split.length - share.position;
  share.length = left < args.chunk_length ? (int)left : args.chunk_length;
  share.width = quad_length(split.inner - at.column * PDVI_QUAD);
  share.is_along = split.inner == 1;
  uintptr_t address = (uintptr_t)args.x.data + share.first * args.x.size;
  share.is_aligned = (address & (PDVI_QUAD * args.x.size - 1)) == 0 &&
                     (share.is_along || split.inner % PDVI_QUAD == 0);
  return share;
}

/* Loads the quads at `start`, `start + stride` and so on, with `neutral` beyond the ends. */
template <typename F, bool ARE_VECTORS, typename T>
PDVI_INLINE void load_terms(const pdvi_fold_args &args, const chunk_share &share, int start,
                            int stride, T neutral, quad<T> (&terms)[F::BATCH]) {
  int lengths[F::BATCH];
  UNROLLED(q, F::BATCH) {
    int left = share.length - (start + q * stride);
    lengths[q] = ARE_VECTORS                   ? PDVI_QUAD
                 : share.is_along || left <= 0 ? quad_length(left)
                                               : share.width;
  }
  with_size<F::SIZES>(args.x.size, [&](auto empty) {
    typedef decltype(empty) P;
    P loaded[F::BATCH];
    UNROLLED(q, F::BATCH) {
      int64_t at = share.first + (start + q * stride) * args.split.inner;
      loaded[q] = ARE_VECTORS ? P::vector_at(args.x, at) : P::load(args.x, at, 1, lengths[q]);
    }
    UNROLLED(q, F::BATCH) UNROLLED(i, PDVI_QUAD) {
      int64_t position = share.position + (start + q * stride + (share.is_along ? i : 0));
      T term = F::term(args, P::ELEMENT_SIZE, loaded[q].get(i), position);
      terms[q].at[i] = i < lengths[q] ? term : neutral;
    }
  });
}

template <typename F, typename T>
PDVI_INLINE quad<T> combine_quads(const pdvi_fold_args &args, pdvi_formula formula, quad<T> x,
                                  const quad<T> &y) {
  UNROLLED(i, PDVI_QUAD) x.at[i] = F::combine(args, formula, x.at[i], y.at[i]);
  return x;
}

template <typename F> PDVI_INLINE void fold(const pdvi_fold_args &args) {
  typedef typename F::value T;
  seat at = find_seat(args.teams);
  chunk_share share = find_share(args, at);
  int unit = share.is_along ? PDVI_QUAD : 1;
  int stride = at.lanes * unit;
  T neutral = F::neutral(args);
  quad<T> total = {{neutral, neutral, neutral, neutral}};
#pragma unroll 1
  for (int start = at.lane * unit; start < share.length; start += F::BATCH * stride) {
    quad<T> terms[F::BATCH];
    /* Only floats come fast enough to be held up by the checks. */
    if (sizeof(T) == sizeof(float) && share.is_aligned &&
        start + (F::BATCH - 1) * stride + unit <= share.length)
      load_terms<F, true>(args, share, start, stride, neutral, terms);
    else
      load_terms<F, false>(args, share, start, stride, neutral, terms);
    auto take_terms = [&](pdvi_formula formula) {
      UNROLLED(q, F::BATCH - 1) terms[0] = combine_quads<F>(args, formula, terms[0], terms[q + 1]);
      total = combine_quads<F>(args, formula, total, terms[0]);
    };
    /* Each branch is compiled for its formula. */
    if (args.formula == PDVI_ADD)
      take_terms(PDVI_ADD);
    else if (args.formula == PDVI_MAXIMUM)
      take_terms(PDVI_MAXIMUM);
    else
      take_terms(PDVI_MINIMUM);
  }

  auto combine = [&](T x, T y) { return F::combine(args, args.formula, x, y); };
  if (share.is_along) {
    T whole = combine(combine(total.at[0], total.at[1]), combine(total.at[2], total.at[3]));
    total.at[0] = combine_lanes(args.teams, at, whole, combine);
  } else {
    total = combine_lanes(args.teams, at, total, [&](const quad<T> &x, const quad<T> &y) {
      return combine_quads<F>(args, args.formula, x, y);
    });
  }
  if (at.is_idle || at.lane > 0) return;
  UNROLLED(i, PDVI_QUAD) {
    if (i < share.width) total.at[i] = F::finish(args, total.at[i]);
  }
  store_quad(args.out, at.line * args.split.inner + at.column * PDVI_QUAD, 1, share.width, total);
}

KERNEL pdvi_fold_floats(const pdvi_fold_args args) { fold<real_fold<float>>(args); }
KERNEL pdvi_fold_doubles(const pdvi_fold_args args) { fold<real_fold<double>>(args); }
KERNEL pdvi_fold_integers(const pdvi_fold_args args) { fold<integer_fold>(args); }
KERNEL pdvi_fold_exactly(const pdvi_fold_args args) { fold<exact_fold>(args); }

KERNEL pdvi_assert(const pdvi_assert_args args) {
  if (thread_number() == 0 && !args.condition[*args.position])
    pdv_cuda_raise(args.alarm, *args.position);
}
