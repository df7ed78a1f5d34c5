#include "cuda/collective/combine.h"

const void *const pdvi_cuda_combine_images[] = {NULL};

pdv_error *pdvi_cuda_combine(pdvi_stream *stream, const pdv_combination *combination) {
  return pdv_error_new(PDV_UNIMPLEMENTED, "GPUs cannot combine yet");
}

void pdvi_nccl_watch(pdvi_machine *machine) {}

pdv_error *pdvi_nccl_take_error(pdvi_gpu *gpu) { return NULL; }

void pdvi_nccl_close(pdvi_machine *machine) {}
