/* Restoring a checkpoint: match every variable with its entries, load them all, and then assign. */
#include <stdlib.h>
#include <string.h>

#include <pardev/device.h>
#include <pardev/variable.h>

#include "base/error.h"
#include "base/text.h"
#include "io/checkpoint_job.h"
#include "io/file.h"
#include "io/load.h"
#include "io/values.h"
#include "runtime/fleet.h"
#include "runtime/scope.h"
#include "runtime/tensor.h"

static const char what[] = "pdv_checkpoint_restore";

typedef struct restorer {
  const pdv_file *file;
  const pdv_checkpoint *checkpoint;
  pdv_cluster *cluster;           /* NULL unless the variables span processes */
  const pdv_file_entry **entries; /* each variable's in turn, and each replica's within that */
  int entry_count;
  pdv_tensor **values; /* by variable */
} restorer;

#define MISMATCH(...) pdv_error_new(PDV_FAILED_PRECONDITION, __VA_ARGS__)

static pdv_error *check_version(const pdv_file *file) {
  const char *version = pdv_file_metadata(file, PDVI_VERSION_KEY);
  if (!version)
    return MISMATCH("it is no checkpoint: its metadata lacks \"%s\"; pdv_load reads its tensors",
                    PDVI_VERSION_KEY);
  if (strcmp(version, PDVI_CHECKPOINT_VERSION) == 0) return NULL;
  return pdv_error_new(PDV_UNIMPLEMENTED,
                       "its checkpoint format is version %s, and this pardev reads version %s",
                       pdvi_quote(version).text, PDVI_CHECKPOINT_VERSION);
}

static pdv_error *check_fits(const pdv_file_entry *entry, const pdv_tensor *leaf) {
  if (!entry->dtype || entry->rank > PDV_MAX_RANK)
    return MISMATCH("the file has it in a type or rank that pardev lacks");
  pdv_array saved = {.dtype = entry->dtype, .rank = entry->rank};
  for (int axis = 0; axis < entry->rank; axis++) saved.dims[axis] = entry->dims[axis];
  if (pdvi_arrays_are_alike(&saved, &leaf->array)) return NULL;
  return MISMATCH("the variable is %s, but the file has %s", pdvi_format_type(&leaf->array).text,
                  pdvi_format_type(&saved).text);
}

static pdv_error *find_for_replica(const pdv_file *file, const char *name, int replica,
                                   const pdv_file_entry **out_entry) {
  char *full_name = pdvi_replica_entry_name(name, replica);
  if (!full_name) return pdvi_out_of_memory();
  *out_entry = pdv_file_find(file, full_name);
  pdvi_free(full_name);
  return NULL;
}

static pdv_error *count_saved_replicas(const pdv_file *file, const char *name, int *out_count) {
  for (*out_count = 0;; ++*out_count) {
    const pdv_file_entry *entry = NULL;
    pdv_error *error = find_for_replica(file, name, *out_count, &entry);
    if (!entry) return error;
  }
}

static pdv_error *match_mirrored(restorer *r, const char *name, pdv_tensor *variable) {
  const pdv_file_entry *entry = r->entries[r->entry_count++] = pdv_file_find(r->file, name);
  int saved = 0;
  pdv_error *error = entry ? NULL : count_saved_replicas(r->file, name, &saved);
  if (!error && !entry)
    return saved ? MISMATCH("the variable is mirrored, but the file has a value for each replica")
                 : MISMATCH("the file lacks it");
  for (int replica = 0; !error && replica < variable->device->replica_count; replica++)
    error = check_fits(entry, pdvi_leaf_of(variable, replica));
  return error;
}

static pdv_error *match_per_replica(restorer *r, const char *name, pdv_tensor *variable) {
  int replicas = pdvi_device_total_replicas(variable->device);
  int saved = 0;
  pdv_error *error = count_saved_replicas(r->file, name, &saved);
  if (!error && !saved)
    return pdv_file_find(r->file, name)
               ? MISMATCH("the variable is per replica, but the file has one value for all")
               : MISMATCH("the file lacks it");
  if (!error && saved != replicas)
    return MISMATCH("the file has a value for each of %d replicas, but the variable has %d", saved,
                    replicas);
  const pdv_file_entry **entries = &r->entries[r->entry_count];
  for (int replica = 0; !error && replica < replicas; replica++)
    error = find_for_replica(r->file, name, replica, &r->entries[r->entry_count++]);
  for (int i = 0; !error && i < variable->device->replica_count; i++)
    error =
        check_fits(entries[pdvi_device_replica_at(variable->device, i)], pdvi_leaf_of(variable, i));
  return error;
}

static pdv_error *match(restorer *r, int index) {
  const char *name = r->checkpoint->names[index];
  pdv_tensor *variable = r->checkpoint->variables[index];
  if (!variable->is_variable) return pdv_error_new(PDV_INVALID_ARGUMENT, "it is not a variable");
  return pdvi_is_per_replica(r->checkpoint, index) ? match_per_replica(r, name, variable)
                                                   : match_mirrored(r, name, variable);
}

static int by_name(const void *a, const void *b) {
  return strcmp((*(const pdv_file_entry *const *)a)->name,
                (*(const pdv_file_entry *const *)b)->name);
}

static pdv_error *check_no_others(const restorer *r) {
  size_t count = (size_t)r->entry_count;
  size_t size = sizeof(const pdv_file_entry *);
  const pdv_file_entry **used = pdvi_allocate((count + 1) * size);
  if (!used) return pdvi_out_of_memory();
  qsort(memcpy(used, r->entries, count * size), count, size, by_name);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < pdv_file_entry_count(r->file); i++) {
    const pdv_file_entry *entry = pdv_file_entry_at(r->file, i);
    if (!bsearch(&entry, used, count, size, by_name))
      error = pdvi_about(entry->name, MISMATCH("the file has it, but no variable does"));
  }
  pdvi_free(used);
  return error;
}

typedef struct replica_entries {
  const pdv_file_entry **all; /* by replica */
  pdv_device *device;
  int taken; /* by those in this process */
} replica_entries;

static const pdv_file_entry *take_next(replica_entries *entries) {
  return entries->all[pdvi_device_replica_at(entries->device, entries->taken++)];
}

/* One entry for each replica beneath `variable`, packed as the variable is. */
static pdv_tensor *load_parts(pdv_scope *scope, const pdv_file *file, const pdv_tensor *variable,
                              replica_entries *entries) {
  pdv_tensor **parts = pdvi_tensor_parts(variable);
  int count = parts ? variable->device->component_count : 0;
  pdv_tensor **values = count ? pdvi_scope_list(scope, (size_t)count) : NULL;
  for (int i = 0; values && i < count; i++) values[i] = load_parts(scope, file, parts[i], entries);
  pdv_scope_set_device(scope, variable->device);
  pdv_tensor *value =
      parts ? pdv_pack(scope, values, count) : pdvi_load_entry(scope, file, take_next(entries));
  pdvi_bytes_free(values);
  return value;
}

static pdv_error *load_all(restorer *r, pdv_scope *scope) {
  const pdv_file_entry **next = r->entries;
  pdv_error *error = pdv_error_retain(pdv_scope_error(scope));
  for (int i = 0; !error && i < r->checkpoint->count; i++) {
    const pdv_tensor *variable = r->checkpoint->variables[i];
    pdv_scope_set_device(scope, variable->device);
    if (pdvi_is_per_replica(r->checkpoint, i)) {
      replica_entries own = {.all = next, .device = variable->device};
      r->values[i] = load_parts(scope, r->file, variable, &own);
      next += pdvi_device_total_replicas(variable->device);
    } else {
      r->values[i] = pdvi_load_entry(scope, r->file, *next++);
    }
    error = pdvi_about(r->checkpoint->names[i], pdv_error_retain(pdv_scope_error(scope)));
  }
  return error ? error : pdv_scope_poll(scope);
}

/* In a scope with no limits, since a deadline must not stop it half way. */
static pdv_error *assign_all(const restorer *r) {
  const pdv_checkpoint *checkpoint = r->checkpoint;
  if (!checkpoint->count) return NULL;
  pdv_scope *scope = pdv_scope_open(checkpoint->variables[0]->device);
  if (pdv_scope_error(scope)) return pdv_scope_close(scope);
  int begun = 0;
  for (; !pdv_scope_error(scope) && begun < checkpoint->count; begun++) {
    pdv_scope_set_device(scope, checkpoint->variables[begun]->device);
    pdv_assign(scope, checkpoint->variables[begun], r->values[begun]);
  }
  pdv_error *error = pdv_scope_close(scope);
  if (!error) return NULL;
  return pdvi_error_prefix(error, "%s: the %d before it in the list are restored, and no more",
                           pdvi_quote(checkpoint->names[begun - 1]).text, begun - 1);
}

/* Each process has opened the file for itself, and one may have found an older copy. */
static pdv_error *assign_in_job(const restorer *r, pdv_scope *scope) {
  pdv_error *error = pdvi_checkpoint_compare(r->cluster, what, scope, r->checkpoint, r->values);
  return error ? error : pdvi_cluster_agree(r->cluster, what, assign_all(r));
}

static pdv_error *match_all(restorer *r) {
  const pdv_checkpoint *checkpoint = r->checkpoint;
  size_t entries = (size_t)pdvi_checkpoint_entry_count(checkpoint) + 1;
  r->entries = pdvi_allocate(entries * sizeof(const pdv_file_entry *));
  r->values = pdvi_allocate(entries * sizeof(pdv_tensor *));
  if (!r->entries || !r->values) return pdvi_out_of_memory();
  pdv_error *error = check_version(r->file);
  if (!error && r->cluster) error = pdvi_checkpoint_check_spans(checkpoint);
  for (int i = 0; !error && i < checkpoint->count; i++)
    error = pdvi_about(checkpoint->names[i], match(r, i));
  return error || checkpoint->allows_others ? error : check_no_others(r);
}

pdv_error *pdv_checkpoint_restore(pdv_scope *scope, const pdv_file *file,
                                  const pdv_checkpoint *checkpoint) {
  pdv_checkpoint chosen = {0};
  pdv_error *error = pdvi_checkpoint_begin(scope, checkpoint, &chosen);
  if (!file) error = pdvi_error_first(pdvi_null_argument(__func__, "file"), error);
  restorer r = {file, &chosen, .cluster = pdvi_checkpoint_cluster(scope, &chosen)};
  if (!error) error = match_all(&r);
  pdv_scope *loader = error ? NULL : pdv_scope_nest(scope);
  if (loader) {
    pdv_scope_set_executor(loader, NULL);
    error = load_all(&r, loader);
  }
  if (!error)
    error = r.cluster ? assign_in_job(&r, loader) : assign_all(&r);
  else if (r.cluster)
    error = pdvi_cluster_agree(r.cluster, what, error);
  if (loader) error = pdvi_error_first(error, pdv_scope_close(loader));
  pdvi_free(r.entries);
  pdvi_free(r.values);
  return file ? pdvi_about_file(file, error) : error;
}
