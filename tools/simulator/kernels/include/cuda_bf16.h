/* The toolkit's header has a portable form, which it gives to any compiler but nvcc. */
#pragma GCC system_header
#pragma push_macro("__CUDACC__")
#undef __CUDACC__
#include_next <cuda_bf16.h>
#pragma pop_macro("__CUDACC__")
