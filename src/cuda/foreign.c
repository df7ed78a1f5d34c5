#include "cuda/foreign.h"

#include "base/memory.h"
#include "cuda/device.h"
#include "cuda/ops/kernels.h"
#include "cuda/stream.h"

CUstream pdvi_cuda_queue_stream(void *queue) { return ((pdvi_stream *)queue)->handle; }

static pdv_error *check_address(pdvi_gpu *gpu, CUdeviceptr address) {
  unsigned memory_type = 0;
  unsigned is_managed = 0;
  int ordinal = -1;
  CUcontext context = NULL;
  CUmemoryPool pool = NULL;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT,
                                 CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  pdv_error *error =
      PDVI_CUDA(gpu, cuPointerGetAttributes, PDVI_COUNT_OF(names), names,
                (void *[]){&memory_type, &is_managed, &ordinal, &context, &pool}, address);
  if (error || is_managed) return error;
  if (memory_type != CU_MEMORYTYPE_DEVICE || ordinal != gpu->ordinal)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "data is not memory of CUDA device %d",
                         gpu->ordinal);
  /* Peer access covers neither another library's pool nor a range that it mapped, which has no
   * context. */
  if (pool ? pool != gpu->pool : context != gpu->context)
    atomic_fetch_or(&gpu->machine->guarded, pdvi_gpu_bit(gpu));
  return NULL;
}

/* A kernel that followed a bad pointer would end every use of the GPU. */
pdv_error *pdvi_cuda_check_memory(void *queue, const pdv_array *array) {
  pdvi_gpu *gpu = ((pdvi_stream *)queue)->gpu;
  CUdeviceptr data = pdvi_address(array->data);
  size_t element_size = pdv_dtype_size(array->dtype);
  if (!array->count) return NULL;
  pdv_error *error = pdvi_gpu_enter(gpu);
  if (error) return error;
  error = check_address(gpu, data);
  if (!error) error = check_address(gpu, data + (size_t)array->count * element_size - 1);
  pdvi_gpu_leave(gpu);
  if (error || data % element_size == 0) return error;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "data is not aligned to a %s",
                       pdv_dtype_name(array->dtype));
}

pdv_error *pdvi_cuda_follow(void *queue, CUstream stream) {
  const pdvi_stream *own = queue;
  return pdvi_streams_order(own->gpu, own->handle, own->gpu, stream);
}

pdv_error *pdvi_cuda_lead(void *queue, CUstream stream) {
  const pdvi_stream *own = queue;
  return pdvi_streams_order(own->gpu, stream, own->gpu, own->handle);
}

void pdvi_cuda_await(const pdv_device *device, CUstream stream) {
  pdvi_gpu *gpu = ((pdvi_gpu_device *)pdv_device_state(device, &pdvi_gpu_table))->gpu;
  pdv_error_release(pdvi_gpu_await_stream(gpu, stream));
}

pdv_error *pdvi_cuda_view_kernel(pdv_call *call) { return pdvi_cuda_copy_view(call); }
