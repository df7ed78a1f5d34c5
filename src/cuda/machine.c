#include "cuda/machine.h"

#include "base/memory.h"
#include "cuda/alarm.h"
#include "cuda/collective/combine.h"
#include "cuda/memory.h"
#include "cuda/module.h"
#include "cuda/peer.h"

static pdv_error *identify(pdvi_gpu *gpu) {
  int has_pools = 0;
  const struct {
    CUdevice_attribute name;
    int *value;
  } attributes[] = {{CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &gpu->multiprocessors},
                    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &gpu->major},
                    {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &gpu->minor},
                    {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &has_pools}};
  pdv_error *error = PDVI_CUDA(gpu, cuDeviceGet, &gpu->device, gpu->ordinal);
  if (!error) error = PDVI_CUDA(gpu, cuDeviceTotalMem, &gpu->memory_bytes, gpu->device);
  for (int i = 0; !error && i < PDVI_COUNT_OF(attributes); i++)
    error =
        PDVI_CUDA(gpu, cuDeviceGetAttribute, attributes[i].value, attributes[i].name, gpu->device);
  gpu->has_pools = has_pools;
  return error;
}

pdv_error *pdvi_machine_create(const pdv_context_options *options, pdvi_machine **out_machine) {
  pdv_error *error = pdvi_driver_open();
  if (error) return error;
  int count = 0;
  CUresult result = pdvi_driver.cuDeviceGetCount(&count);
  if (result != CUDA_SUCCESS) return pdvi_driver_error("cuDeviceGetCount", result);
  if (count < 1) return pdv_error_new(PDV_UNAVAILABLE, "the NVIDIA driver finds no GPU");
  if (count > PDVI_MOST_GPUS) count = PDVI_MOST_GPUS;

  pdvi_machine *machine = pdvi_allocate_zeroed(sizeof *machine + (size_t)count * sizeof(pdvi_gpu));
  if (!machine) return pdvi_out_of_memory();
  atomic_init(&machine->refs, 1);
  machine->uses_tf32 = options->gpu_tf32;
  machine->collective_seconds = options->collective_seconds;
  pthread_mutex_init(&machine->start_lock, NULL);
  pthread_mutex_init(&machine->report_lock, NULL);
  while (!error && machine->gpu_count < count) {
    int ordinal = machine->gpu_count++;
    pdvi_gpu *gpu = &machine->gpus[ordinal];
    *gpu = (pdvi_gpu){.machine = machine, .ordinal = ordinal, .reaches = UINT64_C(1) << ordinal};
    pthread_mutex_init(&gpu->lock, NULL);
    error = identify(gpu);
  }
  if (error)
    pdvi_machine_release(machine);
  else
    *out_machine = machine;
  return error;
}

static pdv_error *create_stream(pdvi_gpu *gpu, CUstream *out_stream) {
  CUstream stream = NULL;
  pdv_error *error = PDVI_CUDA(gpu, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  if (!error) *out_stream = stream;
  return error;
}

/* Perhaps unnoticed so far. Its loss must not become that of a GPU that connects to it. */
static bool is_lost(pdvi_gpu *gpu) {
  pdv_error *loss = pdvi_gpu_find_loss(gpu, "cuStreamQuery");
  pdv_error_release(loss);
  return loss != NULL;
}

static pdv_error *start(pdvi_gpu *gpu) {
  CUcontext context = NULL;
  pdv_error *error = PDVI_CUDA_BLOCKING(gpu, cuDevicePrimaryCtxRetain, &context, gpu->device);
  if (error) return error;
  gpu->context = context;
  if ((error = pdvi_gpu_enter(gpu))) return error;
  error = create_stream(gpu, &gpu->releases);
  if (!error) error = create_stream(gpu, &gpu->relay);
  if (!error && gpu->has_pools) error = pdvi_pool_create(gpu);
  if (!error) error = pdvi_modules_load_own(gpu);
  pdvi_gpu_leave(gpu);

  pdvi_machine *machine = gpu->machine;
  for (pdvi_gpu *peer = machine->gpus; !error && peer < machine->gpus + machine->gpu_count;
       peer++) {
    if (atomic_load(&peer->is_started) && !is_lost(peer)) error = pdvi_peer_connect(gpu, peer);
  }
  return error;
}

pdv_error *pdvi_gpu_start(pdvi_gpu *gpu) {
  pdv_error *error = pdvi_gpu_failure(gpu);
  if (error || atomic_load(&gpu->is_started)) return error;
  pthread_mutex_lock(&gpu->machine->start_lock);
  if (!atomic_load(&gpu->is_started) && !atomic_load(&gpu->failure)) {
    error = start(gpu);
    atomic_store(&gpu->is_started, !error);
    pdvi_gpu_fail(gpu, error);
  }
  pthread_mutex_unlock(&gpu->machine->start_lock);
  return pdvi_gpu_failure(gpu);
}

/* From here on nobody is left to tell of an error. */

static void destroy_stream(pdvi_gpu *gpu, CUstream stream) {
  if (!stream) return;
  pdv_error_release(pdvi_gpu_await_stream(gpu, stream));
  pdvi_driver.cuStreamDestroy(stream);
}

static void stop(pdvi_gpu *gpu) {
  if (pdvi_gpu_enter_to_release(gpu)) {
    destroy_stream(gpu, gpu->releases);
    destroy_stream(gpu, gpu->relay);
    pdvi_events_destroy(gpu);
    pdvi_reports_free(gpu);
    pdvi_modules_unload(gpu);
    if (gpu->pool) pdv_error_release(PDVI_CUDA_BLOCKING(gpu, cuMemPoolDestroy, gpu->pool));
    pdvi_gpu_leave(gpu);
    pdv_error_release(PDVI_CUDA_BLOCKING(gpu, cuDevicePrimaryCtxRelease, gpu->device));
  }
  pdv_error_release(atomic_load(&gpu->failure));
  pthread_mutex_destroy(&gpu->lock);
}

void pdvi_machine_release(pdvi_machine *machine) {
  if (!pdvi_unref(&machine->refs)) return;
  pdvi_nccl_close(machine);
  for (int i = 0; i < machine->gpu_count; i++) stop(&machine->gpus[i]);
  pthread_mutex_destroy(&machine->start_lock);
  pthread_mutex_destroy(&machine->report_lock);
  pdvi_free(machine);
}
