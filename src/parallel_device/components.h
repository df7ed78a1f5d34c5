/* The list of devices under a parallel or composite device. */
#ifndef PDVI_PARALLEL_DEVICE_COMPONENTS_H
#define PDVI_PARALLEL_DEVICE_COMPONENTS_H

#include <pardev/device.h>

typedef struct pdvi_components {
  pdv_device *devices[PDV_MAX_REPLICAS];
  int count;
} pdvi_components;

static inline pdv_error *pdvi_components_select(pdv_context *context, const char *spec,
                                                pdvi_components *out_components) {
  return pdv_context_select_devices(context, spec, out_components->devices, PDV_MAX_REPLICAS,
                                    &out_components->count);
}

/* Registers a device over them, described as "over CPU:0, CPU:1". */
pdv_error *pdvi_components_register(pdv_context *context, const pdvi_components *components,
                                    const char *name, const pdv_device_table *table, void *state,
                                    pdv_device **out_device);

#endif
