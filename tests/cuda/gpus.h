/* For tests of the CUDA back end. They ask for logical devices, so they run on one real GPU as they
 * do on three simulated ones. */
#ifndef TESTS_CUDA_GPUS_H
#define TESTS_CUDA_GPUS_H

#include "support/harness.h"

static inline pdv_device *gpu(int id) {
  char name[32];
  snprintf(name, sizeof name, "GPU:%d", id);
  return device_named(name);
}

/* Each opens a context with two CPUs and that many GPU devices, and a scope: on GPU:0, or on a
 * parallel device over the GPUs. */
static inline pdv_scope *open_gpus(int count) {
  open_context_with((pdv_context_options){.cpu_count = 2, .gpu_count = count});
  return scope_on(gpu(0));
}

static inline pdv_scope *open_parallel_gpus(int count) {
  open_context_with((pdv_context_options){.cpu_count = 2, .gpu_count = count});
  rig.parallel = parallel_over("gpu:*");
  return scope_on(rig.parallel);
}

/* Summed over the context's GPU devices. */
static inline int64_t count_on_gpus(pdv_counter counter) {
  int64_t total = 0;
  for (int i = 0; i < pdv_context_device_count(rig.context); i++) {
    const pdv_device *device = pdv_context_device(rig.context, i);
    if (pdv_cuda_ordinal(device) >= 0) total += pdv_device_counter(device, counter);
  }
  return total;
}

#endif
