/* Listing devices, and finding them by name, pattern or spec. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "runtime/context.h"
#include "runtime/device.h"

int pdv_context_device_count(pdv_context *context) {
  if (!context) return 0;
  pdvi_discover(context, "");
  pthread_mutex_lock(&context->lock);
  int count = context->device_count;
  pthread_mutex_unlock(&context->lock);
  return count;
}

pdv_device *pdv_context_device(pdv_context *context, int index) {
  if (!context) return NULL;
  pdvi_discover(context, "");
  pthread_mutex_lock(&context->lock);
  pdv_device *device = index >= 0 && index < context->device_count ? context->devices[index] : NULL;
  pthread_mutex_unlock(&context->lock);
  return device;
}

pdv_device *pdvi_device_match(const pdv_context *context, const pdvi_name *pattern) {
  for (int i = 0; i < context->device_count; i++)
    if (pdvi_name_matches(pattern, &context->devices[i]->name)) return context->devices[i];
  return NULL;
}

static pdv_error *no_match(const pdv_context *context, const char *pattern, const char *type) {
  const pdv_error *absence = pdvi_discovery_error(context, type);
  if (pdvi_discovery_was_cut_short(context, type))
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "the search for \"%s\" failed: %s", pattern,
                         pdv_error_message(absence));
  if (absence)
    return pdv_error_new(PDV_NOT_FOUND, "no device matches \"%s\": %s", pattern,
                         pdv_error_message(absence));
  char known[256];
  pdvi_text text = pdvi_text_in(known, sizeof known);
  for (int i = 0; i < context->device_count; i++)
    pdvi_text_add(&text, "%s%s", i ? ", " : "", context->devices[i]->short_name.text);
  return pdv_error_new(PDV_NOT_FOUND, "no device matches \"%s\"; the devices are %s", pattern,
                       known);
}

pdv_error *pdv_context_find_device(pdv_context *context, const char *pattern,
                                   pdv_device **out_device) {
  if (out_device) *out_device = NULL;
  if (!context || !pattern || !out_device)
    return pdvi_null_argument(__func__, "context, pattern or out_device");
  pdvi_name name;
  pdv_error *error = pdvi_name_parse(pattern, &name);
  if (error) return error;
  pdvi_discover(context, name.type);
  pthread_mutex_lock(&context->lock);
  *out_device = pdvi_device_match(context, &name);
  if (!*out_device) error = no_match(context, pattern, name.type);
  pthread_mutex_unlock(&context->lock);
  return error;
}

typedef struct selection {
  pdv_context *context;
  pdv_device **devices;
  int count;
} selection;

/* A wrapping device would repeat what it wraps, so a pattern must ask for its own type or name. */
static bool is_meant(const pdvi_name *pattern, const pdv_device *device) {
  return !device->depth || strcmp(pattern->type, pdv_device_type(device)) == 0 ||
         (pattern->type[0] && pattern->id != PDVI_UNSET);
}

static pdv_error *select_matches(selection *chosen, const pdvi_name *pattern, const char *item) {
  pdv_context *context = chosen->context;
  int before = chosen->count;
  pdv_error *error = NULL;
  pdvi_discover(context, pattern->type);
  pthread_mutex_lock(&context->lock);
  for (int i = 0; !error && i < context->device_count; i++) {
    pdv_device *device = context->devices[i];
    if (!pdvi_name_matches(pattern, &device->name) || !is_meant(pattern, device)) continue;
    if (chosen->count == PDV_MAX_REPLICAS)
      error = pdv_error_new(PDV_INVALID_ARGUMENT,
                            "the list names more than the limit of %d devices", PDV_MAX_REPLICAS);
    else
      chosen->devices[chosen->count++] = pdv_device_retain(device);
    if (pattern->id != PDVI_UNSET) break;
  }
  bool may_lack_some =
      pattern->id == PDVI_UNSET && pdvi_discovery_was_cut_short(context, pattern->type);
  if (!error && (chosen->count == before || may_lack_some))
    error = no_match(context, item, pattern->type);
  pthread_mutex_unlock(&context->lock);
  return error;
}

/* A name, a pattern, or a name and "-LAST". */
static pdv_error *select_item(selection *chosen, char *item) {
  char *dash = strrchr(item, '-');
  bool is_range = dash && dash[1] && !dash[1 + strspn(dash + 1, "0123456789")] && dash > item &&
                  dash[-1] >= '0' && dash[-1] <= '9';
  pdvi_name pattern;
  if (is_range) *dash = '\0';
  pdv_error *error = pdvi_name_parse(item, &pattern);
  if (is_range) *dash = '-';
  if (error || !is_range) return error ? error : select_matches(chosen, &pattern, item);

  long last = strtol(dash + 1, NULL, 10);
  if (pattern.id == PDVI_UNSET || last < pattern.id || last >= INT32_MAX)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "\"%s\" is not a range, such as cpu:0-3", item);
  for (; !error && pattern.id <= last; pattern.id++) error = select_matches(chosen, &pattern, item);
  return error;
}

static pdv_error *select_auto(selection *chosen) {
  pdvi_name pattern = pdvi_local_task;
  memcpy(pattern.type, "GPU", sizeof "GPU");
  pdv_error *error = select_matches(chosen, &pattern, "auto");
  if (pdv_error_code(error) != PDV_NOT_FOUND) return error;
  pdv_error_release(error);
  memcpy(pattern.type, "CPU", sizeof "CPU");
  return select_matches(chosen, &pattern, "auto");
}

static pdv_error *select_list(selection *chosen, char *list, const char *spec) {
  pdv_error *error = NULL;
  for (char *item; !error && (item = strsep(&list, ","));) {
    item = pdvi_trim(item);
    if (!*item)
      error = pdv_error_new(PDV_INVALID_ARGUMENT, "the device list \"%.200s\" has an empty entry",
                            spec);
    else
      error = strcmp(item, "auto") == 0 ? select_auto(chosen) : select_item(chosen, item);
  }
  return error;
}

pdv_error *pdv_context_select_devices(pdv_context *context, const char *spec,
                                      pdv_device **out_devices, int capacity, int *out_count) {
  if (out_count) *out_count = 0;
  if (!context || !spec || !out_devices || !out_count)
    return pdvi_null_argument(__func__, "context, spec, out_devices or out_count");
  selection chosen = {context, pdvi_allocate(PDV_MAX_REPLICAS * sizeof(pdv_device *)), 0};
  char *list = pdvi_copy_string(spec);
  pdv_error *error =
      chosen.devices && list ? select_list(&chosen, list, spec) : pdvi_out_of_memory();
  if (!error && chosen.count > capacity)
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "\"%.200s\" names %d devices, but capacity is %d",
                          spec, chosen.count, capacity);
  if (!error) {
    memcpy(out_devices, chosen.devices, (size_t)chosen.count * sizeof(pdv_device *));
    *out_count = chosen.count;
  }
  pdvi_free(list);
  pdvi_devices_release(chosen.devices, chosen.count);
  return error;
}
