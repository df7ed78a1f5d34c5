#include "base/isa.h"

pdvi_isa pdvi_best_isa(void) {
#ifdef __x86_64__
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
