/* The ops that work on one row at a time. Each finds a row's centre (its maximum or mean), then its
 * spread around that, and then writes. The later readings of a row come from the caches. */
#include "cuda/ops/index.cuh"
#include "cuda/ops/quads.cuh"
#include "cuda/ops/reals.cuh"
#include "cuda/ops/rows.h"

/* A thread's share of one row. */
template <typename real> struct row_share {
  typedef reals<real> R;
  enum { BATCH = sizeof(real) == 4 ? 2 : 1 };

  const pdvi_rows_args &args;
  seat at;
  int64_t first, step, length;

  __device__ __forceinline__ explicit row_share(const pdvi_rows_args &all)
      : args(all), at(find_seat(all.teams)), step(all.teams.columns),
        length(at.is_idle ? 0 : all.length) {
    first = at.line * all.length * step + at.column;
  }

  /* Calls body(position, length, values) for each quad. */
  template <typename F> __device__ __forceinline__ void each_quad(F body) const {
    int stride = at.lanes * PDVI_QUAD;
#pragma unroll 1
    for (int64_t start = at.lane * PDVI_QUAD; start < length; start += BATCH * stride) {
      int lengths[BATCH];
      quad<real> values[BATCH];
      UNROLLED(q, BATCH) lengths[q] = quad_length(length - (start + q * stride));
      with_size<format<real>::SIZES>(args.x.size, [&](auto empty) {
        decltype(empty) loaded[BATCH];
        UNROLLED(q, BATCH) {
          loaded[q] = empty.load(args.x, first + (start + q * stride) * step, step, lengths[q]);
        }
        UNROLLED(q, BATCH) values[q] = loaded[q].template unpack<real>(args.x.dtype);
      });
      UNROLLED(q, BATCH) {
        if (lengths[q] > 0) body(start + q * stride, lengths[q], values[q]);
      }
    }
  }

  /* Combines term(x) over the whole row. */
  template <typename Term, typename Combine>
  __device__ __forceinline__ real fold(real neutral, Term term, Combine combine) const {
    real total = neutral;
    each_quad([&](int64_t, int count, quad<real> x) {
      UNROLLED(i, PDVI_QUAD) x.at[i] = i < count ? term(x.at[i]) : neutral;
      total = combine(total, combine(combine(x.at[0], x.at[1]), combine(x.at[2], x.at[3])));
    });
    return combine_lanes(args.teams, at, total, combine);
  }

  template <typename Term> __device__ __forceinline__ real sum(Term term) const {
    return fold(0, term, [](real x, real y) { return R::real_add(x, y); });
  }

  __device__ __forceinline__ real greatest() const {
    return fold(
        -INFINITY, [](real x) { return x; }, [](real x, real y) { return R::real_maximum(x, y); });
  }

  /* Writes the row after change(position, length, values). */
  template <typename F> __device__ __forceinline__ void write(F change) const {
    each_quad([&](int64_t position, int count, quad<real> x) {
      change(position, count, x);
      store_quad(args.out, first + position * step, step, count, x);
    });
  }
};

/* A label out of range has a loss of NaN, and a gradient in which no class is the right one. */
template <typename real> PDVI_INLINE void softmax(const pdvi_rows_args &args) {
  typedef reals<real> R;
  row_share<real> row(args);
  real greatest = row.greatest();
  real total = row.sum([&](real x) { return R::real_exp(x - greatest); });
  if (row.at.is_idle) return;
  real log_total = R::real_log(total);
  int64_t label = args.labels.count > 0 ? resolve_index(args.labels, row.at.line) : -1;
  if (args.op == PDVI_CROSS_ENTROPY) {
    if (row.at.lane > 0) return;
    real logit = label < 0 ? NAN : load_value<real>(args.x, row.first + label);
    store_value(args.out, row.at.line, log_total - (logit - greatest));
    return;
  }
  real upstream = 1;
  if (args.upstream.data)
    upstream = load_value<real>(args.upstream, row.at.line * args.upstream_step);
  row.write([&](int64_t position, int, quad<real> &x) {
    if (args.op == PDVI_LOG_SOFTMAX) {
      UNROLLED(i, PDVI_QUAD) x.at[i] = x.at[i] - greatest - log_total;
      return;
    }
    UNROLLED(i, PDVI_QUAD) {
      real share = R::real_exp(x.at[i] - greatest) / total;
      x.at[i] = (position + i == label ? share - 1 : share) * upstream;
    }
  });
}

/* The variance takes a second pass, because one pass loses it all when the mean is large. */
template <typename real> PDVI_INLINE void layer_norm(const pdvi_rows_args &args) {
  row_share<real> row(args);
  real mean = row.sum([](real x) { return x; }) / (real)args.length;
  real variance = row.sum([&](real x) { return (x - mean) * (x - mean); }) / (real)args.length;
  real gain = 1 / reals<real>::real_sqrt(variance + (real)args.epsilon);
  row.write([&](int64_t position, int count, quad<real> &x) {
    with_size<format<real>::SIZES>(args.x.size, [&](auto empty) {
      auto packed_scale = empty.load(args.scale, position, 1, count);
      auto packed_bias = empty.load(args.bias, position, 1, count);
      quad<real> scale = packed_scale.template unpack<real>(args.x.dtype);
      quad<real> bias = packed_bias.template unpack<real>(args.x.dtype);
      UNROLLED(i, PDVI_QUAD) x.at[i] = (x.at[i] - mean) * gain * scale.at[i] + bias.at[i];
    });
  });
}

KERNEL pdvi_softmax_floats(const pdvi_rows_args args) { softmax<float>(args); }
KERNEL pdvi_softmax_doubles(const pdvi_rows_args args) { softmax<double>(args); }
KERNEL pdvi_layer_norm_floats(const pdvi_rows_args args) { layer_norm<float>(args); }
KERNEL pdvi_layer_norm_doubles(const pdvi_rows_args args) { layer_norm<double>(args); }
