/* The elementwise formulas, and cast. There is one kernel for each kind of arithmetic. All threads
 * take the same branch on dtype and on formula, once for all their elements. */
#include "cuda/ops/formulas.cuh"
#include "cuda/ops/map.h"
#include "ops/integer_formulas.h"

enum { X, Y, OPERANDS };

template <typename real, int QUADS>
PDVI_INLINE void apply(const pdvi_map_args &args, const spot<OPERANDS> (&)[QUADS],
                       quad<real> (&x)[QUADS], quad<real> (&y)[QUADS]) {
  apply_formula(args.formula, x, y);
}

/* Reports an operand for which the formula has no result, and puts 1 in its place. */
template <int QUADS>
PDVI_INLINE void replace_refused(const pdvi_map_args &args, bool is_signed,
                                 const spot<OPERANDS> (&spots)[QUADS], quad<uint64_t> (&y)[QUADS]) {
  bool has_refused = false;
  int64_t reported = 0;
  EACH_ELEMENT {
    if (!pdvi_integer_refuses(args.formula, is_signed, y[q].at[i])) continue;
    if (i < spots[q].length && !has_refused) {
      has_refused = true;
      int64_t position = spots[q].offsets[Y] + i * args.tiling.row.strides[Y];
      reported = args.formula == PDVI_DIV ? position : (int64_t)y[q].at[i];
    }
    y[q].at[i] = 1;
  }
  if (has_refused) pdv_cuda_raise(args.alarm, reported);
}

template <int QUADS>
PDVI_INLINE void apply(const pdvi_map_args &args, const spot<OPERANDS> (&spots)[QUADS],
                       quad<uint64_t> (&x)[QUADS], quad<uint64_t> (&y)[QUADS]) {
  bool is_signed = is_in(args.x.dtype, PDV_SIGNED_DTYPES);
  if (pdvi_integer_is_partial(args.formula)) replace_refused(args, is_signed, spots, y);
#define INTEGER_CASE(ID, name, form)                                                             \
  case PDVI_##ID:                                                                                \
    EACH_ELEMENT {                                                                               \
      x[q].at[i] = pdvi_integer_##name(is_signed, PDVI_OPERANDS_##form(x[q].at[i], y[q].at[i])); \
    }                                                                                            \
    break;
#define CASE_IF_INTEGERS(ID, name, form, dtypes, summary) \
  PDVI_IF_INTEGERS_##dtypes(INTEGER_CASE(ID, name, form))
  switch (args.formula) {
    PDVI_FORMULAS(CASE_IF_INTEGERS)
  default: break;
  }
}

/* Calls load(an empty packed quad, operand, its number, q) for all quads, and then unpacks them. */
template <int SIZES, typename T, int QUADS, typename F>
PDVI_INLINE void load_operands(const pdvi_map_args &args, quad<T> (&x)[QUADS], quad<T> (&y)[QUADS],
                               F load) {
  with_size<SIZES>(args.x.size, [&](auto empty) {
    decltype(empty) packed_x[QUADS];
    decltype(empty) packed_y[QUADS] = {};
    UNROLLED(q, QUADS) packed_x[q] = load(empty, args.x, X, q);
    if (args.y.data) UNROLLED(q, QUADS) packed_y[q] = load(empty, args.y, Y, q);
    UNROLLED(q, QUADS) {
      x[q] = packed_x[q].template unpack<T>(args.x.dtype);
      y[q] = packed_y[q].template unpack<T>(args.x.dtype);
    }
  });
}

/* Finding and checking each quad takes longer than memory takes to move a 16-bit one, so floats
 * have a way around that. */
template <typename T, int QUADS, int SIZES> PDVI_INLINE void map(const pdvi_map_args &args) {
  if (args.changes_variable && pdv_cuda_is_stopped(args.alarm)) return;
  const int64_t *steps = args.tiling.row.strides;
  bool is_dense = sizeof(T) == sizeof(float) && quad_number<QUADS>(QUADS - 1) < args.dense_quads;
  spot<OPERANDS> spots[QUADS] = {};
  quad<T> x[QUADS];
  quad<T> y[QUADS];
  if (is_dense) {
    load_operands<SIZES>(args, x, y, [&](auto empty, const pdvi_operand &operand, int i, int q) {
      return empty.load_dense(operand, quad_number<QUADS>(q) * PDVI_QUAD, steps[i] == 0);
    });
  } else {
    if (!find_spots(args.tiling, spots)) return;
    load_operands<SIZES>(args, x, y, [&](auto empty, const pdvi_operand &operand, int i, int q) {
      return empty.load(operand, spots[q].offsets[i], steps[i], spots[q].length);
    });
  }
  apply(args, spots, x, y);
  with_size<SIZES | sizeof(bool)>(args.out.size, [&](auto empty) {
    UNROLLED(q, QUADS) {
      auto results = empty.pack(args.out.dtype, x[q]);
      if (is_dense)
        empty.vector_at(args.out, quad_number<QUADS>(q) * PDVI_QUAD) = results;
      else
        results.store(args.out, spots[q].out, 1, spots[q].length);
    }
  });
}

KERNEL pdvi_map_floats(const pdvi_map_args args) {
  map<float, PDVI_FLOAT_MAP_QUADS, format<float>::SIZES | sizeof(uint8_t)>(args);
}

KERNEL pdvi_map_doubles(const pdvi_map_args args) {
  map<double, PDVI_WIDE_MAP_QUADS, format<double>::SIZES>(args);
}

KERNEL pdvi_map_integers(const pdvi_map_args args) {
  map<uint64_t, PDVI_WIDE_MAP_QUADS, ALL_SIZES>(args);
}

/* Any dtype to any other. */
KERNEL pdvi_map_cast(const pdvi_map_args args) {
  int64_t at = thread_number() * PDVI_QUAD;
  int length = quad_length(args.tiling.row.length - at);
  if (length == 0) return;
  quad<uint64_t> bits;
  with_size<ALL_SIZES>(args.x.size, [&](auto empty) {
    auto loaded = decltype(empty)::load(args.x, at, 1, length);
    UNROLLED(i, PDVI_QUAD) bits.at[i] = loaded.get(i);
  });
  UNROLLED(i, PDVI_QUAD) bits.at[i] = cast_bits(args.out, args.x, bits.at[i]);
  store_quad(args.out, at, 1, length, bits);
}
