/* The CUDA language for g++, included before a .cu file as nvcc includes cuda_runtime.h.
 * __CUDA_ARCH__ stays undefined, so that a file can keep its inline PTX from the host. */
#ifndef SIM_DEVICE_H
#define SIM_DEVICE_H

#include <assert.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <cstring>

#include "sim_calls.h"

/* The toolkit's headers have been read as a host compiler reads them. The file's own are not. */
#define __CUDACC__ 1

/* rewrite.awk deals with these. */
#undef __global__
#undef __shared__
#undef __launch_bounds__

#undef __maxnreg__
#define __maxnreg__(count)

/* Constant while a thread runs. Saying so spares each use a hook, though not for a dim3. */
#pragma GCC visibility push(hidden)
extern const uint3 threadIdx asm("sim_thread_index");
extern const uint3 blockIdx asm("sim_block_index");
extern const uint3 blockDim asm("sim_block_size");
extern const uint3 gridDim asm("sim_grid_size");
#pragma GCC visibility pop
constexpr int warpSize = SIM_WARP_SIZE;

#define SIM_UNCHECKED __attribute__((no_sanitize("thread", "alignment")))

namespace sim {

template <typename... Arguments> struct signature {
  static constexpr size_t sizes[] = {sizeof(Arguments)..., 0};

  template <size_t... positions>
  SIM_UNCHECKED static void call(sim_function *function, void *const *arguments) {
    reinterpret_cast<void (*)(Arguments...)>(function)(
        *static_cast<Arguments *>(arguments[positions])...);
  }
};

template <typename... Arguments>
__attribute__((noinline)) bool add_kernel(void (*function)(Arguments...), unsigned thread_limit) {
  using kernel = signature<Arguments...>;
  sim_add_kernel(reinterpret_cast<sim_function *>(function),
                 kernel::template call<__integer_pack(sizeof...(Arguments))...>,
                 sizeof...(Arguments), kernel::sizes, thread_limit);
  return true;
}

struct dynamic_shared {
  template <typename T> operator T *() const { return reinterpret_cast<T *>(sim_dynamic_shared); }
};

/* The compiler turns a copy of one word into a load and a store, which it hooks. Others it would
 * leave to the C library, unseen. */
__forceinline__ void *checked_memcpy(void *to, const void *from, size_t bytes) {
  bool is_word = bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8;
  if (__builtin_constant_p(bytes) && is_word) return __builtin_memcpy(to, from, bytes);
  return sim_checked_copy(to, from, bytes);
}

} // namespace sim

using sim::checked_memcpy;
namespace std {
using ::sim_checked_fill;
using sim::checked_memcpy;
} // namespace std
#define memcpy checked_memcpy
#define memset sim_checked_fill

#include "sim_maths.h"
#include "sim_threads.h"

#endif
