/* Questions about addresses. */
#include "blocks.h"
#include "call.h"

static const sim_block *live_block(uintptr_t address) {
  const sim_block *block = sim_block_of(address);
  if (!block || address - sim_block_address(block) >= block->bytes) return NULL;
  if (block->state == SIM_FREE_QUEUED) {
    sim_misuse(CUDA_ERROR_INVALID_VALUE, "lifetime", "%s are asked about after they were freed",
               sim_block_label(block).text);
  }
  return block->state == SIM_LIVE ? block : NULL;
}

/* Without a block, each attribute gets its null value. */
static CUresult describe(const sim_block *block, CUdeviceptr address, CUpointer_attribute attribute,
                         void *out) {
  SIM_REQUIRE(out);
  bool is_pinned = block && block->memory == SIM_PINNED_MEMORY;
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_CONTEXT:
    *(CUcontext *)out = block && !block->pool ? block->gpu->context.handle : NULL;
    break;
  case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
    *(unsigned *)out = is_pinned ? CU_MEMORYTYPE_HOST : block ? CU_MEMORYTYPE_DEVICE : 0;
    break;
  case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)out = block ? address : 0; break;
  case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    *(void **)out = is_pinned ? sim_pointer(address) : NULL;
    break;
  case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)out = 0; break;
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
    *(int *)out = block ? block->gpu->ordinal : CU_DEVICE_INVALID;
    break;
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    *(CUdeviceptr *)out = block ? sim_block_address(block) : 0;
    break;
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)out = block ? block->bytes : 0; break;
  case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
    *(CUmemoryPool *)out = block && block->pool ? block->pool->object.handle : NULL;
    break;
  default:
    return sim_misuse(CUDA_ERROR_NOT_SUPPORTED, "unsupported", "attribute %d is not simulated",
                      (int)attribute);
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out_values,
                                CUdeviceptr address) {
  SIM_ENTER(SIM_PLAIN, NULL);
  SIM_REQUIRE(attributes && out_values);
  const sim_block *block = live_block(address);
  for (unsigned i = 0; i < count; i++) {
    SIM_TRY(describe(block, address, attributes[i], out_values[i]));
  }
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *out_value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  SIM_ENTER(SIM_PLAIN, NULL);
  const sim_block *block = live_block(address);
  return block ? describe(block, address, attribute, out_value) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *out_address, void *data, unsigned flags) {
  SIM_ENTER(SIM_IN_CONTEXT, NULL);
  SIM_REQUIRE(out_address && flags == 0);
  const sim_block *block = live_block((uintptr_t)data);
  if (!block || block->memory != SIM_PINNED_MEMORY) return CUDA_ERROR_INVALID_VALUE;
  *out_address = (uintptr_t)data;
  return CUDA_SUCCESS;
}
