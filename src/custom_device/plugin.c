/* Loading a plugin. All that it offers is checked and copied first, and then added in one step. */
#include "base/error.h"
#include "custom_device/plugin_file.h"
#include "runtime/context.h"
#include "runtime/device.h"

/* The first version of each table ends with these, so no header has given a plugin a shorter one.
 */
#define END_OF(field, type) (offsetof(type, field) + sizeof(((type *)NULL)->field))
enum {
  LEAST_PLUGIN = END_OF(release_arg, pdv_plugin),
  LEAST_DEVICE = END_OF(memory_cache_bytes, pdv_device_def),
  LEAST_DEVICE_TABLE = END_OF(free_payload, pdv_device_table),
  LEAST_OP = END_OF(gradient, pdv_op_def),
  LEAST_KERNEL = END_OF(destroy_state, pdv_kernel_def)
};

/* A context's plugins, by which it knows one that comes twice. */
typedef struct loaded {
  pdvi_extension base;
  pdvi_extension *earlier;
  pdvi_plugin_entry_fn *entry;
} loaded;

/* What is ready to be added. Lists of no entries are NULL. */
typedef struct staged {
  pdv_context *context;
  pdv_device **devices;
  int device_count;
  pdvi_entries entries;
  loaded *record;
} staged;

static void forget_plugins(pdvi_extension *self) {
  pdvi_extension_destroy(((loaded *)self)->earlier);
  pdvi_free(self);
}

/* Takes `error`, which may be NULL, and returns one that starts with what it is about. */
static pdv_error *about(const char *kind, const char *name, pdv_error *error) {
  return error ? pdvi_error_prefix(error, "%s \"%s\"", kind, name ? name : "") : NULL;
}

static size_t size_of(const void *table) { return *(const size_t *)table; }

static pdv_error *check_size(const char *type, const void *table, size_t least) {
  if (size_of(table) >= least) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT,
                       "a %s is too short: its `size` is %zu, and must be at least %zu", type,
                       size_of(table), least);
}

/* Copies the entry at `*cursor`, and steps over it by its own size, which may exceed ours. */
static pdv_error *read_next(const char *type, size_t least, const void **cursor, void *out,
                            size_t out_size) {
  const char *entry = *cursor;
  pdv_error *error = check_size(type, entry, least);
  if (error) return error;
  *cursor = entry + size_of(entry);
  return pdvi_read_sized(type, entry, out, out_size);
}

static bool is_list(const void *entries, int count) { return count == 0 || (count > 0 && entries); }

static pdv_error *check_lists(const pdv_plugin *plugin) {
  if (is_list(plugin->devices, plugin->device_count) && is_list(plugin->ops, plugin->op_count) &&
      is_list(plugin->kernels, plugin->kernel_count))
    return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "a count is negative, or its list is NULL");
}

static void *allocate_list(int count) {
  return count ? pdvi_allocate((size_t)count * sizeof(void *)) : NULL;
}

static pdv_error *allocate_lists(staged *s, const pdv_plugin *plugin) {
  s->record = pdvi_allocate(sizeof *s->record);
  s->devices = allocate_list(plugin->device_count);
  s->entries.ops = allocate_list(plugin->op_count);
  s->entries.kernels = allocate_list(plugin->kernel_count);
  bool has_all = s->record && (s->devices || !plugin->device_count) &&
                 (s->entries.ops || !plugin->op_count) &&
                 (s->entries.kernels || !plugin->kernel_count);
  return has_all ? NULL : pdvi_out_of_memory();
}

static void destroy_state(const pdv_device_def *def) {
  const pdv_device_table *table = def->table;
  if (table && table->size >= END_OF(destroy, pdv_device_table) && table->destroy)
    table->destroy(def->state);
}

/* Takes the state. */
static pdv_error *stage_device(staged *s, const pdv_device_def *def) {
  if (!def->table) return pdv_error_new(PDV_INVALID_ARGUMENT, "its table is NULL");
  pdv_device_table table;
  pdv_error *error = check_size("pdv_device_table", def->table, LEAST_DEVICE_TABLE);
  if (!error) error = pdvi_read_sized("pdv_device_table", def->table, &table, sizeof table);
  if (error) {
    destroy_state(def);
    return error;
  }
  error = pdvi_device_stage(s->context, def, &table, &s->devices[s->device_count]);
  if (!error) s->device_count++;
  return error;
}

/* Takes `error`. Once there is one, the states that are left are only destroyed. */
static pdv_error *stage_devices(staged *s, const pdv_plugin *plugin, pdv_error *error) {
  const void *cursor = plugin->devices;
  for (int i = 0; cursor && i < plugin->device_count; i++) {
    pdv_device_def def;
    pdv_error *unreadable = read_next("pdv_device_def", LEAST_DEVICE, &cursor, &def, sizeof def);
    if (unreadable) return pdvi_error_first(error, unreadable);
    if (error)
      destroy_state(&def);
    else
      error = about("device", def.name, stage_device(s, &def));
  }
  return error;
}

static pdv_error *stage_ops(pdvi_entries *entries, const pdv_plugin *plugin) {
  for (const void *cursor = plugin->ops; entries->op_count < plugin->op_count;) {
    pdv_op_def def;
    pdv_error *error = read_next("pdv_op_def", LEAST_OP, &cursor, &def, sizeof def);
    if (error) return error;
    error = pdvi_op_stage(def, &entries->ops[entries->op_count]);
    if (error) return about("op", def.name, error);
    entries->op_count++;
  }
  return NULL;
}

static pdv_error *stage_kernels(pdvi_entries *entries, const pdv_plugin *plugin) {
  for (const void *cursor = plugin->kernels; entries->kernel_count < plugin->kernel_count;) {
    pdv_kernel_def def;
    pdv_error *error = read_next("pdv_kernel_def", LEAST_KERNEL, &cursor, &def, sizeof def);
    if (error) return error;
    error = pdvi_kernel_stage(def, &entries->kernels[entries->kernel_count]);
    if (error) return about("the kernel for", def.op, error);
    entries->kernel_count++;
  }
  return NULL;
}

/* The caller holds the context's lock. */
static pdv_error *check_is_new(const pdv_context *context, pdvi_plugin_entry_fn *entry) {
  for (loaded *other = (loaded *)context->plugins; other; other = (loaded *)other->earlier)
    if (other->entry == entry)
      return pdv_error_new(PDV_ALREADY_EXISTS, "the context has loaded it already");
  return NULL;
}

/* The lists of devices and types are read only under the lock, so they can be cut back unseen. The
 * registry cannot, and so comes last. */
static pdv_error *commit_locked(staged *s, pdvi_plugin_entry_fn *entry) {
  pdv_context *context = s->context;
  int device_count = context->device_count;
  int type_count = context->registry.type_count;
  pdv_error *error = check_is_new(context, entry);
  for (int i = 0; !error && i < s->device_count; i++) error = pdvi_device_enlist(s->devices[i]);
  if (!error) {
    const char *culprit = NULL;
    error = pdvi_registry_add(context, &s->entries, &culprit);
    error = about("op", culprit, error);
  }
  if (error) {
    context->device_count = device_count;
    context->registry.type_count = type_count;
    return error;
  }
  *s->record = (loaded){{.destroy = forget_plugins}, context->plugins, entry};
  context->plugins = &s->record->base;
  s->record = NULL;
  s->device_count = s->entries.op_count = s->entries.kernel_count = 0;
  return NULL;
}

/* Frees whatever the context has not taken. */
static void discard(staged *s) {
  pdvi_devices_release(s->devices, s->device_count);
  pdvi_entries_discard(&s->entries);
  pdvi_free(s->entries.ops);
  pdvi_free(s->entries.kernels);
  pdvi_free(s->record);
}

static pdv_error *add(pdv_context *context, pdvi_plugin_entry_fn *entry, const pdv_plugin *given) {
  staged s = {.context = context};
  pdv_plugin plugin;
  pdv_error *error = check_size("pdv_plugin", given, LEAST_PLUGIN);
  error = pdvi_error_first(error, pdvi_read_sized("pdv_plugin", given, &plugin, sizeof plugin));
  if (!error) error = check_lists(&plugin);
  if (!error) error = allocate_lists(&s, &plugin);
  error = stage_devices(&s, &plugin, error);
  if (!error) error = stage_ops(&s.entries, &plugin);
  if (!error) error = stage_kernels(&s.entries, &plugin);
  if (!error) {
    pthread_mutex_lock(&context->lock);
    error = commit_locked(&s, entry);
    pthread_mutex_unlock(&context->lock);
  }
  discard(&s);
  if (plugin.release && size_of(given) >= LEAST_PLUGIN) plugin.release(plugin.release_arg);
  return error;
}

pdv_error *pdv_plugin_load(pdv_context *context, const char *path) {
  if (!context || !path) return pdvi_null_argument(__func__, "context or path");
  pdvi_plugin_entry_fn *entry = NULL;
  const pdv_plugin *plugin = NULL;
  pdv_error *error = pdvi_context_check_process(context);
  if (!error) error = pdvi_plugin_find_entry(path, &entry);
  if (!error) {
    /* Starting it again, only to destroy its devices, could harm those that are in use. */
    pthread_mutex_lock(&context->lock);
    error = check_is_new(context, entry);
    pthread_mutex_unlock(&context->lock);
  }
  if (!error) error = entry(context, &plugin);
  if (!error)
    error = plugin ? add(context, entry, plugin)
                   : pdv_error_new(PDV_INVALID_ARGUMENT, "its entry point gave no table");
  return about("plugin", path, error);
}
