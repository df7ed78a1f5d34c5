/* Plugins: shared libraries that add devices, ops and kernels to a context. */
#ifndef PARDEV_PLUGIN_H
#define PARDEV_PLUGIN_H

#include <pardev/device.h>

PDV_BEGIN_DECLS

/* What a plugin adds. Each list is an array, and may be empty. Every `size` must be the struct's
 * sizeof, since it is also the step to the next entry. */
typedef struct pdv_plugin {
  size_t size;
  /* Each state gets its `destroy` once, also when the plugin is refused. */
  const pdv_device_def *devices;
  int device_count;
  const pdv_op_def *ops;
  int op_count;
  const pdv_kernel_def *kernels;
  int kernel_count;
  /* Optional. Runs once, when the table has been copied or refused. */
  pdv_release_fn *release;
  void *release_arg;
} pdv_plugin;

/* A plugin's one entry point, which the plugin defines and each load calls. It may look in the
 * context for devices to wrap, and must register nothing itself. If it fails, it cleans up. */
__attribute__((visibility("default"))) pdv_error *pdv_plugin_entry(pdv_context *context,
                                                                   const pdv_plugin **out_plugin);

/* Adds all that the file offers, or nothing; an error names the file and the cause. `path` is never
 * searched for. Blocks while the plugin starts, whose code then stays until the process ends.
 * ALREADY_EXISTS if the context has this plugin, or a name that it wants. FAILED_PRECONDITION if it
 * brings a second copy of this library. */
PDV_API PDV_MUST_USE pdv_error *pdv_plugin_load(pdv_context *context, const char *path);

PDV_END_DECLS

#endif
