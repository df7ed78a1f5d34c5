/* Saving a checkpoint: a snapshot of each variable, a check that its replicas agree, and one file.
 */
#include <stdio.h>
#include <string.h>

#include <pardev/variable.h>

#include "base/error.h"
#include "base/text.h"
#include "io/checkpoint_job.h"
#include "io/vote.h"
#include "runtime/fleet.h"
#include "runtime/host_data.h"
#include "runtime/scope.h"
#include "runtime/tensor.h"

enum { RUN_BYTES = 1 << 19 };

static const char what[] = "pdv_checkpoint_save";

typedef struct contents {
  pdv_scope *scope;       /* sync; it holds the snapshots */
  char *staging;          /* for two runs */
  pdv_tensor **snapshots; /* by variable */
  const char **names;
  pdv_tensor **tensors;
  int count;
  const char **keys;
  const char **values;
} contents;

/* Describes some bytes of a plain tensor. Those that are not on the host go to `staging`. */
static pdv_error *read_run(const pdv_tensor *plain, size_t offset, char *staging,
                           pdv_array *out_run) {
  size_t rest = pdvi_tensor_bytes(plain) - offset;
  size_t bytes = rest < RUN_BYTES ? rest : RUN_BYTES;
  bool on_host = pdvi_tensor_on_host(plain);
  *out_run = (pdv_array){.data = on_host ? (char *)plain->array.data + offset : staging,
                         .dtype = plain->array.dtype,
                         .count = (int64_t)(bytes / pdv_dtype_size(plain->array.dtype))};
  return on_host ? NULL : pdvi_tensor_read_range(plain, offset, staging, bytes);
}

/* A run at a time, so that the host needs no copy of a whole variable. */
static pdv_error *compare(const contents *file, const pdv_tensor *first, const pdv_tensor *other,
                          int first_replica, int replica) {
  pdvi_difference difference = {.types = {other->array, first->array}, .index = -1};
  bool agree = pdvi_arrays_are_alike(&other->array, &first->array);
  for (size_t offset = 0; agree && offset < pdvi_tensor_bytes(first); offset += RUN_BYTES) {
    pdv_array runs[2];
    pdv_error *error = pdv_scope_poll(file->scope);
    if (!error) error = read_run(other, offset, file->staging, &runs[0]);
    if (!error) error = read_run(first, offset, file->staging + RUN_BYTES, &runs[1]);
    if (error) return error;
    pdvi_difference_find(&difference, &runs[0], &runs[1],
                         (int64_t)(offset / pdv_dtype_size(first->array.dtype)));
    agree = difference.index < 0;
  }
  if (agree) return NULL;
  char here[32];
  char there[32];
  (void)snprintf(here, sizeof here, "on replica %d", replica);
  (void)snprintf(there, sizeof there, "on replica %d", first_replica);
  return pdv_error_new(PDV_DATA_LOSS, "its replicas differ: %s",
                       pdvi_tell_difference(&difference, here, there).text);
}

static pdv_error *check_agreement(const contents *file, pdv_tensor *snapshot) {
  int replicas = snapshot->device->replica_count;
  if (replicas == 1) return NULL;
  pdv_tensor *first = NULL;
  pdv_error *error = pdvi_tensor_plain(pdvi_leaf_of(snapshot, 0), &first);
  for (int i = 1; !error && i < replicas; i++) {
    pdv_tensor *other = NULL;
    error = pdvi_tensor_plain(pdvi_leaf_of(snapshot, i), &other);
    if (!error)
      error = compare(file, first, other, pdvi_device_replica_at(snapshot->device, 0),
                      pdvi_device_replica_at(snapshot->device, i));
    pdv_tensor_release(other);
  }
  pdv_tensor_release(first);
  return error;
}

/* Takes `name`, which is NULL after a lack of memory. */
static pdv_error *add_entry(contents *file, const char *name, pdv_tensor *tensor) {
  if (!name) return pdvi_out_of_memory();
  file->names[file->count] = name;
  file->tensors[file->count++] = tensor;
  return NULL;
}

static pdv_error *add_variable(contents *file, const pdv_checkpoint *checkpoint, int index) {
  const char *name = checkpoint->names[index];
  pdv_tensor *variable = checkpoint->variables[index];
  pdv_scope_set_device(file->scope, variable->device);
  pdv_tensor *snapshot = variable->is_variable ? pdv_read(file->scope, variable) : variable;
  file->snapshots[index] = snapshot;
  pdv_error *error = pdv_error_retain(pdv_scope_error(file->scope));
  if (!error && !pdvi_is_per_replica(checkpoint, index)) {
    error = check_agreement(file, snapshot);
    return error ? error : add_entry(file, pdvi_copy_string(name), pdvi_leaf_of(snapshot, 0));
  }
  for (int i = 0; !error && i < snapshot->device->replica_count; i++) {
    int replica = pdvi_device_replica_at(snapshot->device, i);
    error = add_entry(file, pdvi_replica_entry_name(name, replica), pdvi_leaf_of(snapshot, i));
  }
  return error;
}

static pdv_error *check_keys(const pdv_checkpoint *checkpoint) {
  int count = checkpoint->key_count;
  if (count < 0 || count >= PDVI_MOST_KEYS)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "key_count is outside 0 to %d", PDVI_MOST_KEYS - 1);
  if (count && (!checkpoint->keys || !checkpoint->values))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "keys or values is NULL");
  for (int i = 0; i < count; i++) {
    const char *key = checkpoint->keys[i];
    if (key && strncmp(key, PDVI_RESERVED_KEYS, strlen(PDVI_RESERVED_KEYS)) == 0)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "the key %s is reserved", pdvi_quote(key).text);
  }
  return NULL;
}

static pdv_error *gather(contents *file, const pdv_checkpoint *checkpoint) {
  size_t entries = (size_t)pdvi_checkpoint_entry_count(checkpoint) + 1;
  size_t keys = (size_t)checkpoint->key_count + 1;
  file->names = pdvi_allocate(entries * sizeof *file->names);
  file->tensors = pdvi_allocate(entries * sizeof(pdv_tensor *));
  file->snapshots = pdvi_allocate(entries * sizeof(pdv_tensor *));
  file->keys = pdvi_allocate(keys * sizeof *file->keys);
  file->values = pdvi_allocate(keys * sizeof *file->values);
  file->staging = pdvi_allocate((size_t)2 * RUN_BYTES);
  if (!file->names || !file->tensors || !file->snapshots || !file->keys || !file->values ||
      !file->staging)
    return pdvi_out_of_memory();
  file->keys[0] = PDVI_VERSION_KEY;
  file->values[0] = PDVI_CHECKPOINT_VERSION;
  for (int i = 0; i < checkpoint->key_count; i++) {
    file->keys[i + 1] = checkpoint->keys[i];
    file->values[i + 1] = checkpoint->values[i];
  }
  pdv_error *error = NULL;
  for (int i = 0; !error && i < checkpoint->count; i++)
    error = pdvi_about(checkpoint->names[i], add_variable(file, checkpoint, i));
  return error;
}

static pdv_error *send_own_parts(const contents *file, const pdv_checkpoint *checkpoint,
                                 pdvi_writer *message) {
  pdv_error *error = NULL;
  for (int index = 0; !error && index < checkpoint->count; index++) {
    pdv_tensor *snapshot = file->snapshots[index];
    int count = pdvi_is_per_replica(checkpoint, index) ? snapshot->device->replica_count : 0;
    for (int i = 0; !error && i < count; i++)
      error =
          pdvi_about(checkpoint->names[index], pdvi_put_leaf(message, pdvi_leaf_of(snapshot, i)));
  }
  return error;
}

static pdv_error *add_others_parts(contents *file, const char *name, const pdvi_fleet *fleet,
                                   pdvi_reader *messages) {
  pdv_error *error = NULL;
  for (int replica = 0; !error && replica < fleet->count; replica++) {
    if (pdvi_fleet_is_here(fleet, replica)) continue;
    pdv_tensor *part = pdvi_get_leaf(&messages[fleet->process_of[replica]], file->scope);
    error = part ? pdv_error_retain(pdv_scope_error(file->scope))
                 : pdvi_cluster_malformed(fleet->process_of[replica]);
    if (!error) error = add_entry(file, pdvi_replica_entry_name(name, replica), part);
  }
  return error;
}

static pdv_error *write_file(const contents *file, pdv_scope *scope, const char *path,
                             const pdv_checkpoint *checkpoint) {
  pdv_save_options options = {sizeof options, scope, file->keys, file->values,
                              checkpoint->key_count + 1};
  return pdv_save_safetensors(path, file->names, file->tensors, file->count, &options);
}

/* Process 0 writes for all, once it has the other replicas' own values. */
static pdv_error *write_for_job(pdv_cluster *cluster, contents *file, pdv_scope *scope,
                                const char *path, const pdv_checkpoint *checkpoint) {
  pdv_error *error =
      pdvi_checkpoint_compare(cluster, what, file->scope, checkpoint, file->snapshots);
  if (error) return error;
  pdvi_writer message;
  pdvi_writer_open(&message);
  if (pdv_cluster_rank(cluster) != 0) error = send_own_parts(file, checkpoint, &message);
  pdvi_reader *messages = NULL;
  error = pdvi_cluster_funnel(cluster, what, &message, error, &messages);
  pdvi_writer_close(&message);
  if (error) return error;
  bool writes = messages != NULL;
  for (int i = 0; writes && !error && i < checkpoint->count; i++)
    if (pdvi_is_per_replica(checkpoint, i))
      error = add_others_parts(file, checkpoint->names[i],
                               pdvi_fleet_of(checkpoint->variables[i]->device), messages);
  pdvi_free(messages);
  if (writes && !error) error = write_file(file, scope, path, checkpoint);
  return pdvi_cluster_agree(cluster, what, error);
}

static void discard(contents *file) {
  for (int i = 0; i < file->count; i++) pdvi_free(file->names[i]);
  pdvi_free(file->names);
  pdvi_free(file->tensors);
  pdvi_free(file->snapshots);
  pdvi_free(file->keys);
  pdvi_free(file->values);
  pdvi_free(file->staging);
  if (file->scope) pdv_error_release(pdv_scope_close(file->scope));
}

pdv_error *pdv_checkpoint_save(pdv_scope *scope, const char *path,
                               const pdv_checkpoint *checkpoint) {
  pdv_checkpoint chosen = {0};
  contents file = {0};
  pdv_error *error = pdvi_checkpoint_begin(scope, checkpoint, &chosen);
  if (!path) error = pdvi_error_first(pdvi_null_argument(__func__, "path"), error);
  pdv_cluster *cluster = pdvi_checkpoint_cluster(scope, &chosen);
  if (!error) error = check_keys(&chosen);
  if (!error && cluster) error = pdvi_checkpoint_check_spans(&chosen);
  if (!error) {
    file.scope = pdv_scope_nest(scope);
    pdv_scope_set_executor(file.scope, NULL);
    error = gather(&file, &chosen);
  }
  if (error) {
    if (path) error = pdvi_about(path, error);
    if (cluster) error = pdvi_cluster_agree(cluster, what, error);
  } else {
    error = cluster ? write_for_job(cluster, &file, scope, path, &chosen)
                    : write_file(&file, scope, path, &chosen);
  }
  discard(&file);
  return error;
}
