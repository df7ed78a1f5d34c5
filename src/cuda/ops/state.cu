/* The optimizers. Their threads stride over the variable, a quad at a time. */
#include "cuda/ops/quads.cuh"
#include "cuda/ops/reals.cuh"
#include "cuda/ops/state.h"

PDVI_INLINE double learning_rate(const pdvi_update_args &args) {
  return widen_real(args.learning_rate, load_bits(args.learning_rate, 0));
}

/* Calls body(an empty packed quad, position, length) for each of the thread's quads. */
template <typename real, typename F>
PDVI_INLINE void each_quad(const pdvi_update_args &args, F body) {
  int64_t stride = (int64_t)gridDim.x * blockDim.x * PDVI_QUAD;
  with_size<format<real>::SIZES>(args.variable.size, [&](auto empty) {
#pragma unroll 1
    for (int64_t at = thread_number() * PDVI_QUAD; at < args.count; at += stride)
      body(empty, at, quad_length(args.count - at));
  });
}

template <typename real> PDVI_INLINE void sgd(const pdvi_update_args &args) {
  if (pdv_cuda_is_stopped(args.alarm)) return;
  real rate = (real)learning_rate(args);
  pdv_dtype dtype = args.variable.dtype;
  each_quad<real>(args, [&](auto empty, int64_t at, int length) {
    auto packed_weights = empty.load(args.variable, at, 1, length);
    quad<real> gradient = empty.load(args.gradient, at, 1, length).template unpack<real>(dtype);
    quad<real> weights = packed_weights.template unpack<real>(dtype);
    UNROLLED(i, PDVI_QUAD) {
      weights.at[i] = reals<real>::real_sgd(weights.at[i], gradient.at[i], rate);
    }
    empty.pack(dtype, weights).store(args.variable, at, 1, length);
  });
}

/* False if the update must not happen. Every block comes to the same answer. */
template <typename real>
PDVI_INLINE bool resolve_step(const pdvi_update_args &args,
                              typename reals<real>::real_adam_step &out_step) {
  uint64_t step = load_value<uint64_t>(args.step, 0);
  if (step == 0 || (args.step.dtype != PDV_UINT64 && (int64_t)step < 0)) {
    pdv_cuda_raise(args.alarm, (int64_t)step);
    return false;
  }
  if (pdv_cuda_is_stopped(args.alarm)) return false;
  pdvi_adam adam = pdvi_adam_at_step(args.adam, learning_rate(args), (double)step);
  out_step = reals<real>::real_adam_step_of(&adam);
  return true;
}

template <typename real> PDVI_INLINE void adam(const pdvi_update_args &args) {
  /* The step's constants take two powers in float64, so one thread finds them for its block. */
  __shared__ typename reals<real>::real_adam_step shared_step;
  __shared__ bool goes_ahead;
  if (threadIdx.x == 0) goes_ahead = resolve_step<real>(args, shared_step);
  __syncthreads();
  if (!goes_ahead) return;
  const auto step = shared_step;
  pdv_dtype dtype = args.variable.dtype;
  each_quad<real>(args, [&](auto empty, int64_t at, int length) {
    auto packed_weights = empty.load(args.variable, at, 1, length);
    auto packed_m = empty.load(args.m, at, 1, length);
    auto packed_v = empty.load(args.v, at, 1, length);
    quad<real> gradient = empty.load(args.gradient, at, 1, length).template unpack<real>(dtype);
    quad<real> weights = packed_weights.template unpack<real>(dtype);
    quad<real> m = packed_m.template unpack<real>(dtype);
    quad<real> v = packed_v.template unpack<real>(dtype);
    UNROLLED(i, PDVI_QUAD) {
      weights.at[i] =
          reals<real>::real_adam(&step, weights.at[i], gradient.at[i], &m.at[i], &v.at[i]);
    }
    empty.pack(dtype, m).store(args.m, at, 1, length);
    empty.pack(dtype, v).store(args.v, at, 1, length);
    empty.pack(dtype, weights).store(args.variable, at, 1, length);
  });
}

KERNEL pdvi_sgd_floats(const pdvi_update_args args) { sgd<float>(args); }
KERNEL pdvi_sgd_doubles(const pdvi_update_args args) { sgd<double>(args); }
KERNEL pdvi_adam_floats(const pdvi_update_args args) { adam<float>(args); }
KERNEL pdvi_adam_doubles(const pdvi_update_args args) { adam<double>(args); }
