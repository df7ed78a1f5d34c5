/* Marks the scalar functions that host code and CUDA kernels share. */
#ifndef PDVI_BASE_INLINE_H
#define PDVI_BASE_INLINE_H

#ifdef __CUDACC__
#define PDVI_INLINE static __device__ __forceinline__
#else
#define PDVI_INLINE static inline
#endif

#endif
