#include "cuda/register.h"

#include "base/memory.h"
#include "base/text.h"
#include "cuda/device.h"
#include "cuda/locality.h"
#include "cuda/machine.h"
#include "cuda/ops/register.h"

/* Of a GPU's memory, each queue keeps this fraction at most. Running out empties them all. */
enum { CACHE_FRACTION = 4 };

pdv_error *pdvi_cuda_register(pdv_context *context) { return pdvi_cuda_ops_register(context); }

static pdv_error *describe(pdvi_gpu_device *device, pdvi_text *text) {
  pdvi_gpu *gpu = device->gpu;
  char name[128] = "";
  char bus_id[32] = "";
  pdv_error *error = PDVI_CUDA(gpu, cuDeviceGetName, name, sizeof name - 1, gpu->device);
  if (!error) error = PDVI_CUDA(gpu, cuDeviceGetPCIBusId, bus_id, sizeof bus_id - 1, gpu->device);
  if (error) return error;
  device->near_cpus = pdvi_cpus_near("/sys/bus/pci/devices", bus_id);
  if (!device->near_cpus) return pdvi_out_of_memory();
  char cpus[96];
  hwloc_bitmap_list_snprintf(cpus, sizeof cpus, device->near_cpus);
  pdvi_text_add(text, "%s, %zu MiB, sm_%d%d, CUDA device %d, near CPUs %s, at %s", name,
                gpu->memory_bytes >> 20, gpu->major, gpu->minor, gpu->ordinal, cpus, bus_id);
  return NULL;
}

static pdv_error *add_device(pdv_context *context, pdvi_gpu *gpu, int id) {
  pdvi_gpu_device *device = pdvi_allocate(sizeof *device);
  if (!device) return pdvi_out_of_memory();
  *device = (pdvi_gpu_device){.gpu = gpu};
  pdvi_ref(&gpu->machine->refs);
  pdvi_text name = pdvi_text_in(device->name, sizeof device->name);
  pdvi_text_add(&name, "GPU:%d", id);
  char description[320];
  pdvi_text text = pdvi_text_in(description, sizeof description);
  pdv_error *error = describe(device, &text);
  if (error) {
    pdvi_gpu_table.destroy(device);
    return error;
  }
  pdv_device_def def = {.size = sizeof def,
                        .name = "GPU",
                        .description = description,
                        .table = &pdvi_gpu_table,
                        .state = device,
                        .memory_cache_bytes = gpu->memory_bytes / CACHE_FRACTION};
  return pdv_device_register(context, &def, NULL);
}

pdv_error *pdvi_cuda_add_devices(pdv_context *context, const pdv_context_options *options) {
  if (options->gpu_count == PDV_NO_GPUS)
    return pdv_error_new(PDV_UNAVAILABLE, "the context was made with PDV_NO_GPUS");
  pdvi_machine *machine = NULL;
  pdv_error *error = pdvi_machine_create(options, &machine);
  if (error) return error;
  int count = options->gpu_count ? options->gpu_count : machine->gpu_count;
  for (int id = 0; !error && id < count; id++)
    error = add_device(context, &machine->gpus[id % machine->gpu_count], id);
  pdvi_machine_release(machine);
  return error;
}
