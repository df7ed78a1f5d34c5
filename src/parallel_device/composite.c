/* A composite device: a parallel device that runs no ops. */
#include <string.h>

#include <pardev/parallel.h>

#include "base/error.h"
#include "parallel_device/components.h"
#include "runtime/context.h"
#include "runtime/device.h"

static pdv_error *execute(void *state, pdv_call *call) {
  (void)state;
  (void)call;
  return pdv_error_new(
      PDV_UNIMPLEMENTED,
      "a composite device runs no ops; unpack its tensors, or use a parallel device");
}

static const pdv_device_table table = {
    .size = sizeof table, .flags = PDVI_DEVICE_COMPOSITE, .execute = execute};

static bool has_components(const pdv_device *device, const pdvi_components *wanted) {
  return device->component_count == wanted->count &&
         memcmp(device->components, wanted->devices,
                (size_t)wanted->count * sizeof(pdv_device *)) == 0;
}

/* By name, or with NULL by list. */
static pdv_device *find(pdv_context *context, const pdvi_name *name, const pdvi_components *list) {
  pdv_device *found = NULL;
  pthread_mutex_lock(&context->lock);
  for (int i = 0; !found && i < context->device_count; i++) {
    pdv_device *device = context->devices[i];
    if (pdvi_device_is_composite(device) &&
        (name ? pdvi_name_matches(name, &device->name) : has_components(device, list)))
      found = device;
  }
  pthread_mutex_unlock(&context->lock);
  return found;
}

static pdv_error *find_or_make(pdv_context *context, const char *spec, const char *name,
                               pdv_device **out_device) {
  pdvi_name parsed = pdvi_any_name;
  pdv_error *error = name && !pdvi_name_is_word(name) ? pdvi_name_parse(name, &parsed) : NULL;
  if (error) return error;
  if (pdvi_name_is_complete(&parsed) && (*out_device = find(context, &parsed, NULL))) return NULL;

  pdvi_components list;
  error = pdvi_components_select(context, spec, &list);
  if (error) return error;
  for (int i = 1; i < list.count; i++)
    if (list.devices[i]->type_id != list.devices[0]->type_id)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "%s and %s are not of one type",
                           list.devices[0]->short_name.text, list.devices[i]->short_name.text);
  if ((*out_device = find(context, NULL, &list))) return NULL;
  return pdvi_components_register(context, &list, name ? name : "COMPOSITE", &table, NULL,
                                  out_device);
}

pdv_error *pdv_composite_device(pdv_context *context, const char *spec, const char *name,
                                pdv_device **out_device) {
  static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER; /* or two callers make twins */
  if (out_device) *out_device = NULL;
  if (!context || !spec || !out_device)
    return pdvi_null_argument(__func__, "context, spec or out_device");
  pthread_mutex_lock(&one_at_a_time);
  pdv_error *error = find_or_make(context, spec, name, out_device);
  pthread_mutex_unlock(&one_at_a_time);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}
