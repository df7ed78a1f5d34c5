#include "base/isa.h"

#include "base/sanitizer.h"

pdvi_isa pdvi_best_isa(void) {
#if PDVI_THREAD_SANITIZER && defined(__clang__)
  /* It does not see an access of more than 16 bytes, and would miss races on tensors. */
  return PDVI_ISA_PORTABLE;
#elif defined(__x86_64__)
  /* Every processor with AVX2 and FMA has F16C, which older compilers cannot ask for. */
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return PDVI_ISA_PORTABLE;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    return PDVI_ISA_AVX512;
  return PDVI_ISA_AVX2;
#else
  return PDVI_ISA_PORTABLE;
#endif
}
