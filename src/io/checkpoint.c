#include "io/checkpoint.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include <pardev/executor.h>

#include "base/error.h"
#include "runtime/fleet.h"
#include "runtime/scope.h"
#include "runtime/tensor.h"

_Static_assert(PDVI_MOST_ENTRIES <= INT_MAX / PDV_MAX_REPLICAS, "an int counts all entries");

static const char *bad_lists(const pdv_checkpoint *checkpoint) {
  if (checkpoint->count < 0 || checkpoint->count > PDVI_MOST_ENTRIES)
    return "count is negative, or more than a file holds";
  if (checkpoint->count && (!checkpoint->names || !checkpoint->variables))
    return "names or variables is NULL";
  for (int i = 0; i < checkpoint->count; i++)
    if (!checkpoint->names[i]) return "a name is NULL";
  return NULL;
}

static bool looks_per_replica(const char *name) {
  const char *at = strrchr(name, '@');
  return at && at[1] && !at[1 + strspn(at + 1, "0123456789")];
}

static pdv_error *admit(pdv_scope *scope, const char *name, pdv_tensor *variable) {
  if (looks_per_replica(name))
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "a name that ends in '@' and digits is reserved for a replica's entry");
  pdv_error *error = pdvi_scope_resolve(scope, variable, "it", &variable);
  return error ? error : pdv_tensor_wait(variable, scope);
}

pdv_error *pdvi_checkpoint_begin(pdv_scope *scope, const pdv_checkpoint *given,
                                 pdv_checkpoint *out_checkpoint) {
  pdv_error *error = pdvi_read_sized("checkpoint", given, out_checkpoint, sizeof *out_checkpoint);
  if (!error) error = pdvi_scope_check(scope);
  if (error) return error;
  const char *problem = given ? bad_lists(out_checkpoint) : "checkpoint is NULL";
  if (problem) return pdv_error_new(PDV_INVALID_ARGUMENT, "%s", problem);
  if (scope->within || scope->recorder)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "a checkpoint needs a scope that is no replica's, and records nothing");
  if (scope->executor) error = pdv_executor_wait(scope->executor, scope);
  for (int i = 0; !error && i < out_checkpoint->count; i++) {
    const char *name = out_checkpoint->names[i];
    error = pdvi_about(name, admit(scope, name, out_checkpoint->variables[i]));
  }
  return error;
}

int pdvi_checkpoint_entry_count(const pdv_checkpoint *checkpoint) {
  int count = 0;
  for (int i = 0; i < checkpoint->count; i++)
    count += pdvi_is_per_replica(checkpoint, i)
                 ? pdvi_device_total_replicas(checkpoint->variables[i]->device)
                 : 1;
  return count;
}

char *pdvi_replica_entry_name(const char *name, int replica) {
  size_t bytes = strlen(name) + sizeof "@-2147483648";
  char *entry = pdvi_allocate(bytes);
  if (entry) (void)snprintf(entry, bytes, "%s@%d", name, replica);
  return entry;
}

pdv_tensor *pdvi_leaf_of(pdv_tensor *tensor, int replica) {
  for (pdv_tensor **part; (part = pdvi_tensor_parts(tensor)); tensor = *part)
    for (; replica >= (*part)->device->replica_count; part++)
      replica -= (*part)->device->replica_count;
  return tensor;
}
