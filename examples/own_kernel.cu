/* The GPU half of own_kernel.c. */
#include <pardev/cuda_alarm.h>

extern "C" __global__ void one_hot(float *rows, const int64_t *labels, int64_t count, int64_t depth,
                                   pdv_cuda_alarm alarm) {
  int64_t step = (int64_t)gridDim.x * blockDim.x;
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += step) {
    int64_t label = labels[i / depth];
    if (label < 0 || label >= depth) pdv_cuda_raise(alarm, label);
    rows[i] = label == i % depth;
  }
}
