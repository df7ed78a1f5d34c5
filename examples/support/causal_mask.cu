/* The GPU half of causal_mask.c. */
#include <stdint.h>

extern "C" __global__ void causal_mask(float *out, const float *x, int64_t count, int64_t queries,
                                       int64_t keys, float scale, float fill) {
  int64_t step = (int64_t)gridDim.x * blockDim.x;
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step)
    out[i] = i % keys <= i / keys % queries ? scale * x[i] : fill;
}
