/* The entry point: it finds the devices, which become OPENCL:0 and up. docs/devices.md is the guide
 * to this folder. */
#include <stdlib.h>

#include "opencl.h"

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

/* The table, and what it points to. It is needed only until the library has copied it. */
typedef struct offer {
  pdv_plugin plugin;
  pdv_device_def devices[MOST_DEVICES];
  char descriptions[MOST_DEVICES][256];
} offer;

/* Those of the first platform that has any: only devices of one platform can share events. */
static cl_uint find_devices(cl_device_id ids[MOST_DEVICES], cl_platform_id *out_platform) {
  cl_platform_id platforms[MOST_PLATFORMS];
  cl_uint platform_count = 0;
  if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) return 0;
  for (cl_uint i = 0; i < platform_count && i < MOST_PLATFORMS; i++) {
    cl_uint count = 0;
    *out_platform = platforms[i];
    if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MOST_DEVICES, ids, &count) == CL_SUCCESS)
      return count < MOST_DEVICES ? count : MOST_DEVICES;
  }
  return 0;
}

static bool add_device(offer *o, opencl_device device) {
  opencl_device *state = malloc(sizeof *state);
  if (!state) return false;
  *state = device;
  clRetainContext(device.context);
  clRetainProgram(device.program);

  int index = o->plugin.device_count++;
  char *description = o->descriptions[index];
  clGetDeviceInfo(device.id, CL_DEVICE_NAME, sizeof o->descriptions[index], description, NULL);
  o->devices[index] = (pdv_device_def){.size = sizeof(pdv_device_def),
                                       .name = "OPENCL",
                                       .description = description,
                                       .table = &opencl_table,
                                       .state = state};
  return true;
}

/* NULL without memory. */
static offer *make_offer(const cl_device_id *ids, cl_uint count, cl_context context,
                         cl_program program) {
  offer *o = calloc(1, sizeof *o);
  if (!o) return NULL;
  o->plugin = (pdv_plugin){.size = sizeof(pdv_plugin),
                           .devices = o->devices,
                           .kernels = opencl_kernels,
                           .kernel_count = opencl_kernel_count,
                           .release = free,
                           .release_arg = o};
  for (cl_uint i = 0; i < count; i++) {
    if (add_device(o, (opencl_device){ids[i], context, program})) continue;
    while (i--) opencl_table.destroy(o->devices[i].state);
    free(o);
    return NULL;
  }
  return o;
}

pdv_error *pdv_plugin_entry(pdv_context *context, const pdv_plugin **out_plugin) {
  (void)context;
  cl_device_id ids[MOST_DEVICES];
  cl_platform_id platform = NULL;
  cl_uint count = find_devices(ids, &platform);
  if (count == 0) return pdv_error_new(PDV_NOT_FOUND, "no OpenCL driver offers a device");

  /* Left unnamed, the platform need not be that of the devices. */
  cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
  cl_int status;
  cl_context shared = clCreateContext(properties, count, ids, NULL, NULL, &status);
  if (status != CL_SUCCESS) return opencl_error("clCreateContext", status);
  cl_program program = NULL;
  pdv_error *error = opencl_build_program(shared, ids[0], &program);
  offer *o = error ? NULL : make_offer(ids, count, shared, program);
  if (program) clReleaseProgram(program);
  clReleaseContext(shared);

  if (!o) return error ? error : opencl_error("malloc", CL_OUT_OF_HOST_MEMORY);
  *out_plugin = &o->plugin;
  return NULL;
}
