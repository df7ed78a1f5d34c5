#include "cpu/register.h"

#include "base/memory.h"
#include "cpu/device.h"
#include "cpu/kernels.h"
#include "ops/kernels.h"

#define KERNEL(op, kernel, data) {#op, pdvi_cpu_##kernel, data},
#define MAP_KERNEL(ID, op, form, dtypes, summary) KERNEL(op, map, PDVI_WITH_FORMULA(PDVI_##ID))

static const pdvi_kernel_row kernels[] = {PDVI_KERNELS(KERNEL) PDVI_FORMULAS(MAP_KERNEL)};

pdv_error *pdvi_cpu_register(pdv_context *context, const pdv_context_options *options) {
  pdv_error *error = pdvi_register_kernels(context, "CPU", kernels, PDVI_COUNT_OF(kernels));
  return error ? error : pdvi_cpu_add_devices(context, options->cpu_layout, options->cpu_count);
}
