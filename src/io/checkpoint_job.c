#include "io/checkpoint_job.h"

#include "base/error.h"
#include "base/hash.h"
#include "cluster/fleet.h"
#include "io/digest.h"
#include "io/values.h"
#include "runtime/fleet.h"
#include "runtime/host_data.h"
#include "runtime/scope.h"
#include "runtime/tensor.h"

enum { RUN_BYTES = 1 << 19 };

/* A variable that is lost, to a failed op say, may have been on the scope's device. */
pdv_cluster *pdvi_checkpoint_cluster(const pdv_scope *scope, const pdv_checkpoint *checkpoint) {
  bool has_list =
      checkpoint->variables && checkpoint->count >= 0 && checkpoint->count <= PDVI_MOST_ENTRIES;
  bool is_any_lost = !has_list && (checkpoint->count || !checkpoint->size);
  pdvi_fleet *fleet = NULL;
  for (int i = 0; !fleet && has_list && i < checkpoint->count; i++) {
    pdv_device *device = checkpoint->variables[i] ? checkpoint->variables[i]->device : NULL;
    is_any_lost |= !device;
    fleet = pdvi_fleet_of(device);
  }
  if (!fleet && is_any_lost && scope) fleet = pdvi_fleet_of(scope->device);
  return fleet && !(scope && scope->within) ? pdvi_fleet_cluster(fleet) : NULL;
}

pdv_error *pdvi_checkpoint_check_spans(const pdv_checkpoint *checkpoint) {
  for (int i = 0; i < checkpoint->count; i++)
    if (pdvi_is_per_replica(checkpoint, i) && !pdvi_fleet_of(checkpoint->variables[i]->device))
      return pdvi_about(checkpoint->names[i],
                        pdv_error_new(PDV_INVALID_ARGUMENT,
                                      "it is per replica, but its device is one process's alone"));
  return NULL;
}

static pdv_error *digest_value(pdv_scope *scope, pdv_tensor *value, char *staging,
                               uint64_t *out_hash) {
  pdv_tensor *plain = NULL;
  pdv_error *error = pdvi_tensor_plain(pdvi_leaf_of(value, 0), &plain);
  if (error) return error;
  *out_hash = pdvi_digest_type(0, &plain->array);
  size_t total = pdvi_tensor_bytes(plain);
  for (size_t offset = 0; !error && offset < total; offset += RUN_BYTES) {
    size_t bytes = total - offset < RUN_BYTES ? total - offset : RUN_BYTES;
    error = pdv_scope_poll(scope);
    if (!error) error = pdvi_tensor_read_range(plain, offset, staging, bytes);
    if (!error) *out_hash = pdvi_digest_bytes(*out_hash, staging, bytes);
  }
  pdv_tensor_release(plain);
  return error;
}

/* Two hashes a variable: of what it is, and of its bits if it is mirrored. */
static pdv_error *describe(pdvi_writer *message, pdv_scope *scope, const pdv_checkpoint *checkpoint,
                           pdv_tensor *const *values) {
  char *staging = pdvi_allocate(RUN_BYTES);
  pdv_error *error = staging ? NULL : pdvi_out_of_memory();
  for (int i = 0; !error && i < checkpoint->count; i++) {
    bool is_per_replica = pdvi_is_per_replica(checkpoint, i);
    uint64_t bits = 0;
    if (!is_per_replica)
      error = pdvi_about(checkpoint->names[i], digest_value(scope, values[i], staging, &bits));
    pdvi_put_u64(message, pdvi_digest_word(pdvi_hash_text(checkpoint->names[i]), is_per_replica));
    pdvi_put_u64(message, bits);
  }
  pdvi_free(staging);
  return error;
}

static pdv_error *compare_with(const pdv_checkpoint *checkpoint, pdvi_reader first,
                               pdvi_reader other, int process) {
  if (other.left != first.left)
    return pdv_error_new(PDV_FAILED_PRECONDITION, "process %d lists %zu variables, and not %d",
                         process, other.left / (2 * sizeof(uint64_t)), checkpoint->count);
  for (int i = 0; i < checkpoint->count; i++) {
    pdv_error *error = NULL;
    if (pdvi_get_u64(&first) != pdvi_get_u64(&other))
      error = pdv_error_new(PDV_FAILED_PRECONDITION,
                            "process %d lists another variable in its place", process);
    else if (pdvi_get_u64(&first) != pdvi_get_u64(&other))
      error = pdv_error_new(PDV_DATA_LOSS, "its replicas differ: process %d has another value",
                            process);
    if (error) return pdvi_about(checkpoint->names[i], error);
  }
  return NULL;
}

pdv_error *pdvi_checkpoint_compare(pdv_cluster *cluster, const char *what, pdv_scope *scope,
                                   const pdv_checkpoint *checkpoint, pdv_tensor *const *values) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdv_error *error = describe(&message, scope, checkpoint, values);
  pdvi_reader *messages = NULL;
  error = pdvi_cluster_funnel(cluster, what, &message, error, &messages);
  pdvi_writer_close(&message);
  if (error) return error;
  for (int process = 1; messages && !error && process < pdv_cluster_size(cluster); process++)
    error = compare_with(checkpoint, messages[0], messages[process], process);
  pdvi_free(messages);
  return pdvi_cluster_agree(cluster, what, error);
}

pdv_error *pdvi_put_leaf(pdvi_writer *message, pdv_tensor *leaf) {
  pdv_tensor *plain = NULL;
  pdv_error *error = pdvi_tensor_plain(leaf, &plain);
  if (error) return error;
  size_t bytes = pdvi_tensor_bytes(plain);
  pdvi_put_form(message, plain->array.dtype, plain->array.rank, plain->array.dims);
  void *room = pdvi_put_room(message, bytes);
  error = room ? pdvi_tensor_read_range(plain, 0, room, bytes) : pdvi_out_of_memory();
  pdv_tensor_release(plain);
  return error;
}

pdv_tensor *pdvi_get_leaf(pdvi_reader *message, pdv_scope *scope) {
  pdv_array form = {0};
  form.count = pdvi_get_form(message, &form.dtype, &form.rank, form.dims);
  const void *data = pdvi_get_bytes(message, pdvi_bytes_of(&form));
  if (message->failed) return NULL;
  pdv_scope_set_placement(scope, "CPU:0");
  return pdv_constant(scope, form.dtype, form.rank, form.dims, data);
}
