/* Registering and removing devices. */
#include "runtime/device.h"

#include <string.h>

#include "base/error.h"
#include "base/wait.h"
#include "runtime/context.h"
#include "runtime/fleet.h"

enum { DEFAULT_CACHE_BYTES = 256 << 20 };

const char *pdv_device_name(const pdv_device *device) {
  return device ? device->full_name.text : "";
}

const char *pdv_device_type(const pdv_device *device) {
  if (!device) return "";
  return pdvi_device_is_composite(device) ? "COMPOSITE" : device->name.type;
}

const char *pdv_device_description(const pdv_device *device) {
  return device ? device->description : "";
}

pdv_context *pdv_device_context(const pdv_device *device) {
  return device ? device->context : NULL;
}

int pdv_device_component_count(const pdv_device *device) {
  return device ? device->component_count : 0;
}

pdv_device *pdv_device_component(const pdv_device *device, int index) {
  return device && index >= 0 && index < device->component_count ? device->components[index] : NULL;
}

int pdv_device_replica_count(const pdv_device *device) {
  return device ? pdvi_device_total_replicas((pdv_device *)device) : 0;
}

int pdv_device_first_replica(const pdv_device *device) {
  return pdvi_device_replica_at((pdv_device *)device, 0);
}

int pdv_device_local_replica_count(const pdv_device *device) {
  return device ? device->replica_count : 0;
}

int64_t pdv_device_counter(const pdv_device *device, pdv_counter counter) {
  if (!device || (unsigned)counter >= PDVI_COUNTERS) return 0;
  int64_t own = device->table.count ? device->table.count(device->state, counter) : 0;
  return own + atomic_load_explicit(&device->counters[counter], memory_order_relaxed);
}

void *pdv_device_state(const pdv_device *device, const pdv_device_table *table) {
  bool matches = device && table && device->table.copy == table->copy &&
                 device->table.allocate == table->allocate;
  return matches && table->allocate ? device->state : NULL;
}

bool pdvi_device_wraps(const pdv_device *outer, const pdv_device *inner) {
  for (int i = 0; outer->depth > inner->depth && i < outer->component_count; i++)
    if (outer->components[i] == inner || pdvi_device_wraps(outer->components[i], inner))
      return true;
  return false;
}

pdv_device *pdv_device_retain(pdv_device *device) {
  if (device) pdvi_ref(&device->refs);
  return device;
}

void pdvi_devices_release(pdv_device **devices, int count) {
  for (int i = 0; i < count; i++) pdv_device_release(devices[i]);
  pdvi_free(devices);
}

void pdv_device_release(pdv_device *device) {
  if (!device || !pdvi_unref(&device->refs)) return;
  if (device->table.destroy) device->table.destroy(device->state);
  pdvi_devices_release(device->components, device->component_count);
  pdvi_extension_destroy(device->groups);
  if (device->fleet) device->fleet->release(device->fleet);
  pthread_mutex_destroy(&device->buffer_lock);
  pdvi_context_release(device->context);
  pdvi_free(device->description);
  pdvi_free(device);
}

static const char *bad_table(const pdv_device_table *table) {
  if (table->execute) return table->allocate ? "has both `execute` and `allocate`" : NULL;
  if (!table->allocate || !table->free) return "needs `execute`, or `allocate` and `free`";
  if (table->flags & PDV_DEVICE_FANS_OUT) return "fans out, but has no `execute`";
  int fence_slots =
      !!table->record_fence + !!table->wait_fence + !!table->await_fence + !!table->free_fence;
  if (fence_slots % 4) return "needs all four fence slots or none";
  if (!fence_slots && (table->flags & PDV_DEVICE_SIBLINGS || table->run_kernel))
    return "has siblings or `run_kernel`, which need fences";
  if (table->flags & PDV_DEVICE_HOST_MEMORY)
    return table->record_fence ? "has host memory, and so must have no fences" : NULL;
  return table->copy ? NULL : "needs `copy`, since its memory is not the host's";
}

/* A bare type leaves the id unset, to be chosen under the lock. */
static pdv_error *read_name(const char *text, pdvi_name *out_name) {
  if (pdvi_name_is_word(text)) {
    *out_name = pdvi_local_task;
    memcpy(out_name->type, text, strlen(text) + 1);
    return NULL;
  }
  pdv_error *error = pdvi_name_parse(text, out_name);
  if (error || pdvi_name_is_complete(out_name)) return error;
  return pdv_error_new(PDV_INVALID_ARGUMENT,
                       "the name \"%s\" needs a job, replica, task, type and id, or a type alone",
                       text);
}

static pdv_error *adopt_components(pdv_device *device, const pdv_device_def *def) {
  int count = def->component_count;
  device->replica_count = count ? 0 : 1;
  device->has_team = device->table.flags & PDV_DEVICE_FANS_OUT;
  if (!count) return NULL;
  if (count < 0 || count > PDV_MAX_REPLICAS)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "component_count %d is outside 0 to %d", count,
                         PDV_MAX_REPLICAS);
  if (!def->components || !pdvi_device_is_custom(device))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "components need a list, and `execute`");
  device->components = pdvi_allocate((size_t)count * sizeof(pdv_device *));
  if (!device->components) return pdvi_out_of_memory();
  for (int i = 0; i < count; i++) {
    pdv_device *component = def->components[i];
    if (!component || component->context != device->context)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "component %d is NULL or of another context", i);
    if ((count > 1 || device->table.flags & PDV_DEVICE_FANS_OUT) && pdvi_fleet_of(component))
      return pdv_error_new(PDV_INVALID_ARGUMENT,
                           "component %d spans processes, and so cannot be one of several", i);
    device->components[device->component_count++] = pdv_device_retain(component);
    device->replica_count += component->replica_count;
    device->has_team |= component->has_team;
    if (component->depth >= device->depth) device->depth = component->depth + 1;
  }
  if (device->replica_count > PDV_MAX_REPLICAS)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%d replicas are more than the limit of %d",
                         device->replica_count, PDV_MAX_REPLICAS);
  if (device->depth > PDV_MAX_NESTING)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "devices nest at most %d deep", PDV_MAX_NESTING);
  return NULL;
}

static pdv_error *describe(pdv_device *device, const pdv_device_def *def) {
  const char *problem = bad_table(&device->table);
  if (problem) return pdv_error_new(PDV_INVALID_ARGUMENT, "the table %s", problem);
  if (!def->name) return pdv_error_new(PDV_INVALID_ARGUMENT, "name is NULL");
  device->description = pdvi_copy_string(def->description ? def->description : "");
  if (!device->description) return pdvi_out_of_memory();
  device->memory_cache_bytes = device->context->options.memory_cache_bytes;
  if (!device->memory_cache_bytes)
    device->memory_cache_bytes =
        def->memory_cache_bytes ? def->memory_cache_bytes : DEFAULT_CACHE_BYTES;
  pdv_error *error = read_name(def->name, &device->name);
  return error ? error : adopt_components(device, def);
}

pdv_error *pdvi_device_stage(pdv_context *context, const pdv_device_def *def,
                             const pdv_device_table *table, pdv_device **out_device) {
  pdv_device *device = pdvi_allocate(sizeof *device);
  if (!device) {
    if (table->destroy) table->destroy(def->state);
    return pdvi_out_of_memory();
  }
  *device = (pdv_device){.context = context, .state = def->state, .table = *table, .refs = 1};
  pdvi_ref(&context->refs);
  pthread_mutex_init(&device->buffer_lock, NULL);
  pdv_error *error = describe(device, def);
  if (error) {
    pdv_device_release(device);
    return error;
  }
  pdvi_discover(context, device->name.type); /* the built-in ones come first */
  *out_device = device;
  return NULL;
}

/* One past the highest, so that a removed device's name is not reused while later ones live. */
static int next_id(const pdv_context *context, const pdvi_name *pattern) {
  int id = 0;
  for (int i = 0; i < context->device_count; i++) {
    const pdvi_name *name = &context->devices[i]->name;
    if (name->id >= id && name->id < INT32_MAX && pdvi_name_matches(pattern, name))
      id = name->id + 1;
  }
  return id;
}

static bool make_room(pdv_context *context) {
  if (context->device_count < context->device_capacity) return true;
  int capacity = context->device_capacity * 2 + 8;
  pdv_device **devices = pdvi_allocate((size_t)capacity * sizeof(pdv_device *));
  if (!devices) return false;
  for (int i = 0; i < context->device_count; i++) devices[i] = context->devices[i];
  pdvi_free(context->devices);
  context->devices = devices;
  context->device_capacity = capacity;
  return true;
}

pdv_error *pdvi_device_enlist(pdv_device *device) {
  pdv_context *context = device->context;
  if (atomic_load(&context->closed)) return pdvi_context_closed_error();
  for (int i = 0; i < device->component_count; i++)
    if (atomic_load(&device->components[i]->removed))
      return pdv_error_new(PDV_FAILED_PRECONDITION, "component %d, %s, has been removed", i,
                           device->components[i]->short_name.text);
  if (device->name.id == PDVI_UNSET) device->name.id = next_id(context, &device->name);
  device->full_name = pdvi_name_format(&device->name);
  device->short_name = pdvi_name_format_short(&device->name);
  if (pdvi_device_match(context, &device->name))
    return pdv_error_new(PDV_ALREADY_EXISTS, "the name %s is taken", device->full_name.text);
  pdv_error *error = pdvi_registry_type_id(&context->registry, device->name.type, &device->type_id);
  if (error) return error;
  if (!make_room(context)) return pdvi_out_of_memory();
  context->devices[context->device_count++] = device;
  device->is_host = !context->host;
  if (device->is_host) context->host = device;
  pdvi_placement_forget(&context->placements);
  return NULL;
}

pdv_error *pdv_device_register(pdv_context *context, const pdv_device_def *def,
                               pdv_device **out_device) {
  if (out_device) *out_device = NULL;
  pdv_device_def given;
  pdv_device_table table;
  pdv_error *error = pdvi_read_sized(__func__, def, &given, sizeof given);
  if (!error && !given.table) error = pdvi_null_argument(__func__, "def or its table");
  if (!error) error = pdvi_read_sized(__func__, given.table, &table, sizeof table);
  if (error) return error;
  if (!context) {
    if (table.destroy) table.destroy(given.state);
    return pdvi_null_argument(__func__, "context");
  }

  pdv_device *device = NULL;
  error = pdvi_device_stage(context, &given, &table, &device);
  if (!error) {
    pthread_mutex_lock(&context->lock);
    error = pdvi_device_enlist(device);
    pthread_mutex_unlock(&context->lock);
  }
  if (error) {
    pdv_device_release(device);
    return pdvi_error_locate(error, __func__, NULL, -1);
  }
  if (out_device) *out_device = device;
  return NULL;
}

static pdv_error *delist(pdv_context *context, pdv_device *device) {
  if (device->is_host) return pdv_error_new(PDV_FAILED_PRECONDITION, "it is the host");
  int index = -1;
  for (int i = 0; i < context->device_count; i++) {
    if (context->devices[i] == device) index = i;
    if (pdvi_device_wraps(context->devices[i], device))
      return pdv_error_new(PDV_FAILED_PRECONDITION, "%s wraps it; remove that first",
                           context->devices[i]->short_name.text);
  }
  if (index < 0) return pdv_error_new(PDV_NOT_FOUND, "it is no longer in a context");
  context->device_count--;
  for (int i = index; i < context->device_count; i++) context->devices[i] = context->devices[i + 1];
  atomic_store(&device->removed, true);
  pdvi_placement_forget(&context->placements);
  return NULL;
}

pdv_error *pdv_device_remove(pdv_device *device) {
  if (!device) return pdvi_null_argument(__func__, "device");
  pdv_context *context = device->context;
  pdv_error *error = pdvi_context_check_process(context);
  if (error) return error;
  pthread_mutex_lock(&context->lock);
  error = delist(context, device);
  pthread_mutex_unlock(&context->lock);
  if (error) return pdvi_error_locate(error, __func__, device->short_name.text, -1);
  pdvi_wake_all();                   /* for threads that wait to attach to it */
  pdv_context_clear_caches(context); /* which closes the queues that hold the device */
  pdv_device_release(device);
  return NULL;
}
