/* pardev devices */
#include "support/devices.h"
#include "commands.h"
#include "json_output.h"
#include "support/check.h"
#include "support/workers.h"

static json_t *devices_json(pdv_context *context) {
  json_t *list = json_array();
  for (int i = 0; i < pdv_context_device_count(context); i++) {
    const pdv_device *device = pdv_context_device(context, i);
    append_json(list,
                json_pack("{ss ss ss}", "name", pdv_device_name(device), "type",
                          pdv_device_type(device), "description", pdv_device_description(device)));
  }
  return list;
}

static void print_devices(pdv_context *context) {
  for (int i = 0; i < pdv_context_device_count(context); i++) {
    const pdv_device *device = pdv_context_device(context, i);
    printf("%-48s %s\n", pdv_device_name(device), pdv_device_description(device));
  }
  pdv_error *absence = pdv_context_find_device(context, "GPU:*", &(pdv_device *){NULL});
  if (absence) puts(pdv_error_message(absence));
  pdv_error_release(absence);
}

int devices_command(int argc, char **argv) {
  int64_t cpus = 0;
  flag_values plugins = {0};
  bool remote = false;
  bool json = false;
  const flag flags[] = {
      cpus_flag(&cpus),
      plugin_flag(&plugins),
      remote_flag(&remote),
      {"--json", NULL, "print a JSON array", .on = &json},
      {0},
  };
  flags_parse_all(argc, argv, "pardev devices [FLAG...]", flags);

  if (remote) become_client_or_serve(cpus, &plugins, NULL);
  pdv_context *context = create_context(cpus);
  load_plugins(context, &plugins);
  connect_workers(context);
  if (json) {
    print_json(devices_json(context));
  } else {
    print_devices(context);
  }
  check(pdv_context_close(context));
  return EXIT_SUCCESS;
}
