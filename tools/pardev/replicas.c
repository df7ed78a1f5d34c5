#include "replicas.h"

#include "support/check.h"

char *devices_in_turn(pdv_device *const *devices, int count, int first, int components) {
  char *spec = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&spec, &length);
  for (int i = 0; out && i < components; i++)
    fprintf(out, "%s%s", i > 0 ? "," : "", pdv_device_name(devices[(first + i) % count]));
  if (!out || fclose(out) != 0) err(EXIT_FAILURE, "cannot list the replicas");
  return spec;
}

pdv_error *parallel_over(pdv_context *context, pdv_device *const *devices, int count,
                         int components, pdv_device **out_parallel) {
  char *spec = devices_in_turn(devices, count, 0, components);
  pdv_error *error = pdv_parallel_create(context, spec, NULL, out_parallel);
  free(spec);
  return error;
}

pdv_tensor *replica_part(pdv_scope *s, pdv_tensor *x, int replica) {
  const pdv_device *device = pdv_tensor_device(x);
  for (int i = 0;
       pdv_device_local_replica_count(device) > 1 && i < pdv_device_component_count(device); i++) {
    int beneath = pdv_device_local_replica_count(pdv_device_component(device, i));
    if (replica < beneath) return replica_part(s, pdv_unpack(s, x, i), replica);
    replica -= beneath;
  }
  return x;
}
