#include "cpu/register.h"

#include "base/memory.h"
#include "cpu/device.h"
#include "cpu/kernels.h"
#include "ops/kernels.h"

#define PDVI_KERNEL(kernel) pdvi_cpu_##kernel
PDVI_KERNEL_TABLE(kernels);

pdv_error *pdvi_cpu_register(pdv_context *context, const pdv_context_options *options) {
  pdv_error *error = pdvi_register_kernels(context, "CPU", kernels, PDVI_COUNT_OF(kernels));
  return error ? error : pdvi_cpu_add_devices(context, options->cpu_layout, options->cpu_count);
}
