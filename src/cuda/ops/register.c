#include "cuda/ops/register.h"

#include "base/memory.h"
#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"
#include "ops/kernels.h"

#define PDVI_KERNEL(kernel) pdvi_cuda_##kernel
PDVI_KERNEL_TABLE(kernels);

const void *const pdvi_cuda_op_images[] = {
    pdvi_chain_image,  pdvi_copy_image,   pdvi_index_image, pdvi_make_image,  pdvi_map_image,
    pdvi_matmul_image, pdvi_reduce_image, pdvi_rows_image,  pdvi_state_image, NULL};

pdv_error *pdvi_cuda_ops_register(pdv_context *context) {
  return pdvi_register_kernels(context, "GPU", kernels, PDVI_COUNT_OF(kernels));
}
