/* The CPU's kernels, by family. A comment says what a kernel's `data` points to. */
#ifndef PDVI_CPU_KERNELS_H
#define PDVI_CPU_KERNELS_H

#include <pardev/error.h>
#include <pardev/kernel.h>

pdv_call_fn pdvi_cpu_full, pdvi_cpu_arange, pdvi_cpu_random_uniform, pdvi_cpu_random_normal;
pdv_call_fn pdvi_cpu_number; /* a pointer to a pdvi_number_fn */

pdv_call_fn pdvi_cpu_map; /* a pdvi_formula */
pdv_call_fn pdvi_cpu_cast, pdvi_cpu_chain;

pdv_call_fn pdvi_cpu_reduce; /* a pdvi_formula */
pdv_call_fn pdvi_cpu_mean, pdvi_cpu_argmax;

pdv_call_fn pdvi_cpu_copy_view; /* a pointer to a pdvi_view_fn */
pdv_call_fn pdvi_cpu_concat, pdvi_cpu_where;

pdv_call_fn pdvi_cpu_gather, pdvi_cpu_scatter_add;

pdv_call_fn pdvi_cpu_matmul;

pdv_call_fn pdvi_cpu_rows; /* a pdvi_row_op */

pdv_call_fn pdvi_cpu_assign_add, pdvi_cpu_sgd, pdvi_cpu_adam, pdvi_cpu_assert;

#endif
