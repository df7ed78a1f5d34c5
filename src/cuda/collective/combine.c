#include "cuda/collective/combine.h"

#include "cuda/collective/any_order.h"
#include "cuda/collective/fixed_order.h"
#include "cuda/collective/launch.h"

const void *const pdvi_cuda_combine_images[] = {pdvi_adasum_image, pdvi_sums_image, pdvi_tree_image,
                                                pdvi_verdict_image, NULL};

/* NCCL has no bools, 16-bit integers or Adasum. Its min and max drop NaN, and its sums wrap where
 * our mean of integers is exact. */
static bool nccl_keeps_the_rules(pdv_dtype dtype, pdv_reduction reduction) {
  if (PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES)
    return reduction == PDV_SUM || reduction == PDV_MEAN || reduction == PDV_PROD;
  return dtype != PDV_BOOL && pdv_dtype_size(dtype) != 2 && reduction != PDV_MEAN;
}

static bool spans_several_gpus(const pdvi_gpu *own, const pdv_combination *combination) {
  for (int i = 0; i < combination->operand_count; i++) {
    pdv_location at = combination->operands[i].at;
    if (at.device && pdvi_gpu_at(at) != own) return true;
  }
  return false;
}

/* NCCL trusts every link that the driver claims, and hangs on one that does not work. */
pdv_error *pdvi_cuda_combine(pdvi_stream *stream, const pdv_combination *combination) {
  if (combination->any_order && !atomic_load(&stream->gpu->machine->has_false_peers) &&
      nccl_keeps_the_rules(combination->dtype, combination->reduction) &&
      spans_several_gpus(stream->gpu, combination))
    return pdvi_combine_in_any_order(stream, combination);
  return pdvi_combine_in_fixed_order(stream, combination);
}
