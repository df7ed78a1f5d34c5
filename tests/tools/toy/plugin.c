/* What the toy offers: a device of each type, a second sound one, and an op of its own. */
#include "toy.h"

#define TOY_NAME(type) #type,
static const char *const types[] = {TOY_TYPES(TOY_NAME)};
static flaw flaws[] = {TOY_TYPES(TOY_FLAW)};

enum { DEVICE_COUNT = FLAW_COUNT + 1 };

pdv_error *pdv_plugin_entry(pdv_context *context, const pdv_plugin **out_plugin) {
  (void)context;
  static const pdv_op_def op = {.size = sizeof op, .name = "toy_op", .min_inputs = 1};
  static pdv_device_def devices[DEVICE_COUNT];
  static pdv_kernel_def kernels[FLAW_COUNT * TOY_KERNEL_COUNT];
  static pdv_plugin plugin;
  plugin = (pdv_plugin){sizeof plugin, devices, DEVICE_COUNT, &op, 1, .kernels = kernels};
  for (int i = 0; i < DEVICE_COUNT; i++) {
    devices[i] = (pdv_device_def){sizeof *devices, types[i % FLAW_COUNT], .table = &toy_table,
                                  .state = &flaws[i % FLAW_COUNT]};
  }
  for (int type = 0; type < FLAW_COUNT; type++) {
    for (int i = 0; type != NOTHING && i < TOY_KERNEL_COUNT; i++) {
      pdv_kernel_def *kernel = &kernels[plugin.kernel_count++];
      *kernel = toy_kernels[i];
      kernel->size = sizeof *kernel;
      kernel->device_type = types[type];
      kernel->dtypes = PDV_DTYPE_BIT(PDV_FLOAT32);
    }
  }
  *out_plugin = &plugin;
  return NULL;
}
