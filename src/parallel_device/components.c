#include "parallel_device/components.h"

#include <string.h>

#include "base/text.h"

pdv_error *pdvi_components_register(pdv_context *context, const pdvi_components *components,
                                    const char *name, const pdv_device_table *table, void *state,
                                    pdv_device **out_device) {
  char description[160];
  pdvi_text text = pdvi_text_in(description, sizeof description);
  for (int i = 0; i < components->count; i++) {
    const char *local = strstr(pdv_device_name(components->devices[i]), "/device:");
    pdvi_text_add(&text, "%s%s", i ? ", " : "over ", local + strlen("/device:"));
  }
  pdv_device_def def = {.size = sizeof def,
                        .name = name,
                        .description = description,
                        .table = table,
                        .state = state,
                        .components = components->devices,
                        .component_count = components->count};
  return pdv_device_register(context, &def, out_device);
}
