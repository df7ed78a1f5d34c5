#include "custom_device/relay_plugin.h"

pdv_error *pdv_plugin_entry(pdv_context *context, const pdv_plugin **out_plugin) {
  if (!context) return pdv_error_new(PDV_INTERNAL, "the entry point was given no context");
  return relayed_entry(context, out_plugin);
}
