/* Opening a plugin's file. */
#ifndef PDVI_CUSTOM_DEVICE_PLUGIN_FILE_H
#define PDVI_CUSTOM_DEVICE_PLUGIN_FILE_H

#include <pardev/plugin.h>

typedef pdv_error *pdvi_plugin_entry_fn(pdv_context *context, const pdv_plugin **out_plugin);

/* The library is never closed: tensors outlive contexts, and a driver's threads outlive both. */
pdv_error *pdvi_plugin_find_entry(const char *path, pdvi_plugin_entry_fn **out_entry);

#endif
