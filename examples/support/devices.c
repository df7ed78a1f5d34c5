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

const char *two_or_more_cpus(pdv_context *context, const char *spec) {
  pdv_device *second = NULL;
  pdv_error *error = pdv_context_find_device(context, "CPU:1", &second);
  if (!error) return spec;
  pdv_error_release(error);
  return "CPU:0,CPU:0";
}
