#include "modules.h"

#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "kernels.h"
#include "waits.h"

/* An image's list of kernels is compressed, so enumeration gives one function for them all. */
typedef struct sim_module {
  sim_object object;
  sim_entry whole; /* heads the list of those that were asked for by name */
} sim_module;

static bool is_image(const char *image) {
  static const char fatbin_magic[] = "\x50\xed\x55\xba";
  return strncmp(image, fatbin_magic, 4) == 0 || strncmp(image, ELFMAG, SELFMAG) == 0 ||
         (strstr(image, ".version") && strstr(image, ".target"));
}

static CUresult load(CUmodule *out_module, const void *image) {
  SIM_REQUIRE(out_module && image);
  if (!is_image(image)) return CUDA_ERROR_INVALID_IMAGE;
  sim_gpu *gpu = sim_current();
  sim_stall_near(gpu);
  sim_module *module = sim_new(sizeof *module);
  sim_open_handle(&module->object, SIM_MODULE, gpu);
  sim_open_handle(&module->whole.object, SIM_FUNCTION, gpu);
  module->whole.module = module;
  sim_count_belonging(gpu, "module", 1);
  *out_module = module->object.handle;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *out_module, const void *image) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  return load(out_module, image);
}

CUresult cuModuleLoad(CUmodule *out_module, const char *path) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  SIM_REQUIRE(path);
  FILE *file = fopen(path, "rbe");
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  char start[4096];
  start[fread(start, 1, sizeof start - 1, file)] = '\0';
  fclose(file);
  return load(out_module, start);
}

CUresult cuModuleUnload(CUmodule handle) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_RELEASES, handle);
  sim_module *module = sim_find(handle, SIM_MODULE);
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  sim_gpu *gpu = module->object.gpu;
  SIM_TRY(sim_check_current(gpu, "module"));
  for (sim_entry *entry = module->whole.next, *next; entry; entry = next) {
    next = entry->next;
    sim_close_handle(&entry->object);
    free(entry);
  }
  sim_close_handle(&module->whole.object);
  sim_close_handle(&module->object);
  free(module);
  sim_count_belonging(gpu, "module", -1);
  sim_stall_near(gpu);
  return call.failure;
}

void sim_load_entry(sim_entry *entry) {
  if (entry->is_loaded || entry->module->whole.is_loaded) return;
  entry->is_loaded = true;
  sim_stall_near(entry->object.gpu);
}

static sim_entry *entry_for(sim_module *module, const sim_kernel *kernel) {
  for (sim_entry *entry = module->whole.next; entry; entry = entry->next) {
    if (entry->kernel == kernel) return entry;
  }
  sim_entry *entry = sim_new(sizeof *entry);
  *entry = (sim_entry){.next = module->whole.next, .module = module, .kernel = kernel};
  sim_open_handle(&entry->object, SIM_FUNCTION, module->object.gpu);
  return module->whole.next = entry;
}

CUresult cuModuleGetFunction(CUfunction *out_function, CUmodule handle, const char *name) {
  SIM_ENTER(SIM_PLAIN, handle);
  SIM_REQUIRE(out_function && name);
  sim_module *module = sim_find(handle, SIM_MODULE);
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  const sim_kernel *kernel = sim_find_kernel(name);
  if (!kernel) {
    fprintf(stderr, "simulator: note: no kernel is named '%s'; is --kernels=FILE.cu missing?\n",
            name);
    return CUDA_ERROR_NOT_FOUND;
  }
  *out_function = entry_for(module, kernel)->object.handle;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunctionCount(unsigned *out_count, CUmodule handle) {
  SIM_ENTER(SIM_PLAIN, handle);
  SIM_REQUIRE(out_count);
  if (!sim_find(handle, SIM_MODULE)) return CUDA_ERROR_INVALID_HANDLE;
  *out_count = 1;
  return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *out_functions, unsigned count, CUmodule handle) {
  SIM_ENTER(SIM_PLAIN, handle);
  SIM_REQUIRE(out_functions && count > 0);
  const sim_module *module = sim_find(handle, SIM_MODULE);
  if (!module) return CUDA_ERROR_INVALID_HANDLE;
  out_functions[0] = module->whole.object.handle;
  return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function) {
  SIM_ENTER(SIM_ALLOCATES, function);
  sim_entry *entry = sim_find(function, SIM_FUNCTION);
  if (!entry) return CUDA_ERROR_INVALID_HANDLE;
  sim_load_entry(entry);
  return CUDA_SUCCESS;
}
