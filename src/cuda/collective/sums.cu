/* Sums and means of a few arrays of floats, at the speed of memory. A thread takes one vector. */
#include <cuda_fp16.h>

#include "cuda/collective/tree.cuh"

/* A format turns elements to and from the precision that they are added in. */
template <typename T> struct plain_format {
  typedef T element;
  typedef T real;
  PDVI_INLINE real widen(element x) { return x; }
  PDVI_INLINE element narrow(real x) { return canonical(x); }
};

/* The GPU's own conversions round as base/half.h does, but make a different NaN. */
struct float16_format {
  typedef uint16_t element;
  typedef float real;
  PDVI_INLINE real widen(element x) { return __half2float(__ushort_as_half(x)); }
  PDVI_INLINE element narrow(real x) {
    return isnan(x) ? pdvi_float_to_float16(NAN) : __half_as_ushort(__float2half_rn(x));
  }
};

struct bfloat16_format {
  typedef uint16_t element;
  typedef float real;
  PDVI_INLINE real widen(element x) { return pdvi_bfloat16_to_float(x); }
  PDVI_INLINE element narrow(real x) { return pdvi_float_to_bfloat16(canonical(x)); }
};

template <typename T> struct alignas(PDVI_SUM_VECTOR_BYTES) vector_of {
  enum { LENGTH = PDVI_SUM_VECTOR_BYTES / sizeof(T) };
  T at[LENGTH];
};

template <typename real> PDVI_INLINE real value_of(const pdvi_factor &factor) {
  return sizeof(real) == sizeof(float) ? (real)factor.narrow : (real)factor.wide;
}

template <typename format> PDVI_INLINE void sum(const pdvi_sum_arguments &a) {
  typedef typename format::real real;
  typedef vector_of<typename format::element> vector;
  int64_t index = thread_index();
  if (index >= a.vectors) return;

  /* All the loads come first, so that they cross the links between GPUs together. */
  vector in[PDVI_FEW_OPERANDS] = {};
#pragma unroll
  for (int leaf = 0; leaf < PDVI_FEW_OPERANDS; leaf++)
    if (a.in[leaf]) in[leaf] = ((const vector *)a.in[leaf])[index];

  real divisor = value_of<real>(a.divisor);
  vector result;
#pragma unroll
  for (int i = 0; i < vector::LENGTH; i++) {
    /* Adding -0 changes no number, so it stands for a leaf that is absent. */
    real x[PDVI_FEW_OPERANDS];
#pragma unroll
    for (int leaf = 0; leaf < PDVI_FEW_OPERANDS; leaf++)
      x[leaf] =
          a.in[leaf] ? format::widen(in[leaf].at[i]) * value_of<real>(a.scales[leaf]) : (real)-0.0;
    real top = ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
    top *= value_of<real>(a.postscale);
    result.at[i] = format::narrow(divisor == 1 ? top : top / divisor);
  }

#pragma unroll
  for (int i = 0; i < PDVI_FEW_OPERANDS; i++)
    if (a.out[i]) ((vector *)a.out[i])[index] = result;
}

extern "C" __global__ void pdvi_sum_float16(const pdvi_sum_arguments a) { sum<float16_format>(a); }

extern "C" __global__ void pdvi_sum_bfloat16(const pdvi_sum_arguments a) {
  sum<bfloat16_format>(a);
}

extern "C" __global__ void pdvi_sum_float32(const pdvi_sum_arguments a) {
  sum<plain_format<float>>(a);
}

extern "C" __global__ void pdvi_sum_float64(const pdvi_sum_arguments a) {
  sum<plain_format<double>>(a);
}
