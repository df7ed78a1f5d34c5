#include "devices.h"

#include "check.h"

flag cpus_flag(int64_t *cpus) {
  return (flag){"--cpus",       "N",      "how many CPU devices exist (default: one a usable core)",
                .number = cpus, .min = 1, .max = PDV_MAX_REPLICAS};
}

pdv_context *create_context(int64_t cpus) {
  pdv_context_options options = {.size = sizeof options, .cpu_count = (int)cpus};
  pdv_context *context = NULL;
  check(pdv_context_create(&options, &context));
  return context;
}

flag plugin_flag(flag_values *files) {
  return (flag){"--plugin", "FILE", "load its devices, ops and kernels; may be repeated",
                .values = files};
}

void load_plugins(pdv_context *context, const flag_values *files) {
  for (int i = 0; i < files->count; i++) check(pdv_plugin_load(context, files->texts[i]));
}

const char *two_or_more_cpus(pdv_context *context, const char *spec) {
  pdv_device *second = NULL;
  pdv_error *error = pdv_context_find_device(context, "CPU:1", &second);
  if (!error) return spec;
  pdv_error_release(error);
  return "CPU:0,CPU:0";
}

device_costs costs_so_far(const pdv_device *parallel) {
  device_costs costs = {0};
  for (int i = 0; i < pdv_device_component_count(parallel); i++) {
    const pdv_device *component = pdv_device_component(parallel, i);
    bool is_repeat = false;
    for (int earlier = 0; earlier < i; earlier++)
      is_repeat |= pdv_device_component(parallel, earlier) == component;
    if (is_repeat) continue;
    costs.allocations += pdv_device_counter(component, PDV_COUNT_ALLOCATIONS);
    costs.host_waits += pdv_device_counter(component, PDV_COUNT_HOST_WAITS);
  }
  return costs;
}

void add_costs_since(const pdv_device *parallel, device_costs before, device_costs *total) {
  device_costs now = costs_so_far(parallel);
  total->allocations += now.allocations - before.allocations;
  total->host_waits += now.host_waits - before.host_waits;
}
