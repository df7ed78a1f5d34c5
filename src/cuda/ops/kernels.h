/* The host side of the GPU's kernels, by family. A comment says what a kernel's `data` points to.
 */
#ifndef PDVI_CUDA_OPS_KERNELS_H
#define PDVI_CUDA_OPS_KERNELS_H

#include <pardev/error.h>
#include <pardev/kernel.h>

pdv_call_fn pdvi_cuda_full, pdvi_cuda_arange, pdvi_cuda_random_uniform, pdvi_cuda_random_normal;
pdv_call_fn pdvi_cuda_number; /* a pointer to a pdvi_number_fn */

pdv_call_fn pdvi_cuda_map; /* a pdvi_formula */
pdv_call_fn pdvi_cuda_cast, pdvi_cuda_chain, pdvi_cuda_assign_add;

pdv_call_fn pdvi_cuda_reduce; /* a pdvi_formula */
pdv_call_fn pdvi_cuda_mean, pdvi_cuda_argmax, pdvi_cuda_assert;

pdv_call_fn pdvi_cuda_copy_view; /* a pointer to a pdvi_view_fn */
pdv_call_fn pdvi_cuda_concat, pdvi_cuda_where;

pdv_call_fn pdvi_cuda_gather, pdvi_cuda_scatter_add;

pdv_call_fn pdvi_cuda_matmul;

pdv_call_fn pdvi_cuda_rows; /* a pdvi_row_op */

pdv_call_fn pdvi_cuda_sgd, pdvi_cuda_adam;

#endif
