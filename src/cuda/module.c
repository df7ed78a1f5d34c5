#include "cuda/module.h"

#include <string.h>

#include "base/hash.h"
#include "base/memory.h"
#include "cuda/alarm.h"
#include "cuda/collective/combine.h"
#include "cuda/ops/register.h"

typedef struct pdvi_module {
  struct pdvi_module *next;
  const void *image;
  CUmodule handle;
} pdvi_module;

/* Entries are only ever added, at the front, so a launch finds its own without a lock. */
typedef struct pdvi_function {
  struct pdvi_function *next;
  const void *image;
  CUfunction handle;
  char name[];
} pdvi_function;

/* Left to itself the driver loads each kernel at its first launch, and may wait for the GPU then.
 */
static pdv_error *load_functions(pdvi_gpu *gpu, CUmodule module) {
  unsigned count = 0;
  pdv_error *error = PDVI_CUDA(gpu, cuModuleGetFunctionCount, &count, module);
  if (error || !count) return error;
  CUfunction *functions = pdvi_allocate(count * sizeof(CUfunction));
  if (!functions) return pdvi_out_of_memory();
  error = PDVI_CUDA(gpu, cuModuleEnumerateFunctions, functions, count, module);
  for (unsigned i = 0; !error && i < count; i++)
    error = PDVI_CUDA_BLOCKING(gpu, cuFuncLoad, functions[i]);
  pdvi_free(functions);
  return error;
}

static pdv_error *load_module(pdvi_gpu *gpu, const void *image, CUmodule *out_handle) {
  for (const pdvi_module *module = gpu->modules; module; module = module->next) {
    *out_handle = module->handle;
    if (module->image == image) return NULL;
  }
  pdvi_module *module = pdvi_allocate(sizeof *module);
  if (!module) return pdvi_out_of_memory();
  pdv_error *error = PDVI_CUDA_BLOCKING(gpu, cuModuleLoadData, out_handle, image);
  if (error) {
    pdvi_free(module);
    return error;
  }
  *module = (pdvi_module){gpu->modules, image, *out_handle};
  gpu->modules = module;
  return load_functions(gpu, module->handle);
}

pdv_error *pdvi_modules_load_own(pdvi_gpu *gpu) {
  const void *const *lists[] = {pdvi_cuda_op_images, pdvi_cuda_combine_images};
  CUmodule module = NULL;
  pdv_error *error = load_module(gpu, pdvi_alarm_image, &module);
  for (int i = 0; i < PDVI_COUNT_OF(lists); i++)
    for (const void *const *image = lists[i]; !error && *image; image++)
      error = load_module(gpu, *image, &module);
  return error;
}

void pdvi_modules_unload(pdvi_gpu *gpu) {
  for (int i = 0; i < PDVI_FUNCTION_BUCKETS; i++) {
    for (pdvi_function *function = gpu->functions[i], *next; function; function = next) {
      next = function->next;
      pdvi_free(function);
    }
  }
  for (pdvi_module *module; (module = gpu->modules); pdvi_free(module)) {
    gpu->modules = module->next;
    pdv_error_release(PDVI_CUDA_BLOCKING(gpu, cuModuleUnload, module->handle));
  }
}

typedef _Atomic(pdvi_function *) function_list;

static CUfunction find_function(function_list *list, const pdv_cuda_launch_def *def) {
  for (const pdvi_function *function = atomic_load(list); function; function = function->next)
    if (function->image == def->image && strcmp(function->name, def->name) == 0)
      return function->handle;
  return NULL;
}

static pdv_error *add_function(pdvi_gpu *gpu, function_list *list, const pdv_cuda_launch_def *def,
                               CUfunction *out_handle) {
  if ((*out_handle = find_function(list, def))) return NULL;
  CUmodule module = NULL;
  pdv_error *error = load_module(gpu, def->image, &module);
  if (!error) error = PDVI_CUDA(gpu, cuModuleGetFunction, out_handle, module, def->name);
  if (pdv_error_code(error) == PDV_NOT_FOUND) {
    pdv_error_release(error);
    return pdv_error_new(PDV_NOT_FOUND, "the image has no extern \"C\" kernel named \"%.200s\"",
                         def->name);
  }
  if (error) return error;
  size_t name_bytes = strlen(def->name) + 1;
  pdvi_function *function = pdvi_allocate(sizeof *function + name_bytes);
  if (!function) return pdvi_out_of_memory();
  *function = (pdvi_function){atomic_load(list), def->image, *out_handle};
  memcpy(function->name, def->name, name_bytes);
  atomic_store(list, function);
  return NULL;
}

static unsigned at_least_one(uint32_t length) { return length ? length : 1; }

pdv_error *pdvi_launch_def(pdvi_stream *stream, const pdv_cuda_launch_def *def) {
  if (!def->grid[0]) return NULL;
  pdvi_gpu *gpu = stream->gpu;
  function_list *list = &gpu->functions[pdvi_hash_text(def->name) % PDVI_FUNCTION_BUCKETS];
  CUfunction function = find_function(list, def);
  if (!function) {
    pthread_mutex_lock(&gpu->machine->start_lock);
    pdv_error *error = add_function(gpu, list, def, &function);
    pthread_mutex_unlock(&gpu->machine->start_lock);
    if (error) return error;
  }
  return PDVI_CUDA(gpu, cuLaunchKernel, function, def->grid[0], at_least_one(def->grid[1]),
                   at_least_one(def->grid[2]), at_least_one(def->block[0]),
                   at_least_one(def->block[1]), at_least_one(def->block[2]), def->shared_bytes,
                   stream->handle, def->arguments, NULL);
}

pdv_error *pdvi_launch(pdvi_stream *stream, const void *image, const char *name, uint32_t blocks,
                       uint32_t threads, const void *argument) {
  return pdvi_launch_def(stream, &(pdv_cuda_launch_def){.image = image,
                                                        .name = name,
                                                        .grid = {blocks},
                                                        .block = {threads},
                                                        .arguments = (void *[]){(void *)argument}});
}
