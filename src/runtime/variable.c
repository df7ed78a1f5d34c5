#include "runtime/variable.h"

#include <stdlib.h>

#include <pardev/gradient.h>
#include <pardev/variable.h>

#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "runtime/buffer.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"

struct pdvi_variable {
  pdvi_block block;
  _Atomic(const void *) holder; /* the thread that has claimed `value`, or NULL */
  uint64_t serial; /* the order of claims; unlike that of addresses, it is the same in each run */
  uint64_t writes; /* so far; under the claim */
  pdv_tensor *value;
  pdv_tensor *replaced; /* released once the claim ends, since that may run a user's callback */
  /* Replicas run at their own pace, so a failure can be found after a later assignment has already
   * healed it. The two clocks put them back in order. */
  atomic_uint_fast64_t assigned_at;
  atomic_uint_fast64_t poisoned_at;
  pdv_error *poison; /* under the context's failure lock */
};

void pdvi_variable_destroy(pdvi_variable *variable) {
  pdv_tensor_release(variable->value);
  pdv_error_release(variable->poison);
  pdvi_record_free(variable);
}

static pdv_error *claim(const pdv_call *call, pdvi_variable *variable) {
  static PDVI_THREAD_LOCAL char this_thread;
  pdvi_waiter waiter = pdvi_waiter_at(&variable->holder, false);
  for (const void *holder = NULL;
       !atomic_compare_exchange_strong(&variable->holder, &holder, &this_thread); holder = NULL) {
    if (holder == &this_thread)
      return pdv_error_new(PDV_FAILED_PRECONDITION,
                           "a variable is given twice, or is being updated by this very thread");
    pdv_error *error = call ? pdvi_call_pause(call, &waiter) : pdvi_scope_pause(NULL, &waiter);
    if (error) return error;
  }
  return NULL;
}

static void unclaim(pdvi_variable *variable) {
  atomic_store(&variable->holder, NULL);
  pdvi_wake(&variable->holder);
}

static pdv_error *check_not_poisoned(const pdv_tensor *handle) {
  pdvi_variable *variable = handle->variable;
  uint64_t poisoned_at = atomic_load(&variable->poisoned_at);
  if (!poisoned_at || poisoned_at < atomic_load(&variable->assigned_at)) return NULL;
  pthread_mutex_t *lock = &handle->device->context->failure_lock;
  pthread_mutex_lock(lock);
  pdv_error *error = pdv_error_new(PDV_FAILED_PRECONDITION,
                                   "a failure left this variable written on only some replicas; "
                                   "assign it before using it. The failure: %s",
                                   pdv_error_message(variable->poison));
  pthread_mutex_unlock(lock);
  return error;
}

void pdvi_variable_poison(pdv_tensor *handle, uint64_t clock, pdv_error *cause) {
  pdv_tensor **parts = pdvi_tensor_parts(handle);
  for (int i = 0; parts && i < handle->device->component_count; i++)
    pdvi_variable_poison(parts[i], clock, cause);
  if (pdvi_tensor_state(handle) != PDVI_READY || handle->storage != PDVI_HOLDS_VALUE) return;
  pdvi_variable *variable = handle->variable;
  pthread_mutex_t *lock = &handle->device->context->failure_lock;
  pthread_mutex_lock(lock);
  uint64_t poisoned_at = atomic_load(&variable->poisoned_at);
  /* While it stays poisoned the first cause is the one to tell. */
  if (!poisoned_at || poisoned_at < atomic_load(&variable->assigned_at))
    variable->poison = pdvi_error_first(pdv_error_retain(cause), variable->poison);
  if (clock > poisoned_at) atomic_store(&variable->poisoned_at, clock);
  pthread_mutex_unlock(lock);
}

pdv_error *pdvi_variable_snapshot(pdv_call *call, pdv_tensor *handle, pdv_tensor **out_snapshot) {
  pdv_error *error = check_not_poisoned(handle);
  if (error) return error;
  pdv_tensor *snapshot =
      pdvi_tensor_new(call->executor->records, handle->device, handle->array.dtype, 0);
  if (!snapshot) return pdvi_out_of_memory();
  *out_snapshot = snapshot;
  pdvi_tensor_copy_shape(snapshot, handle);
  error = claim(call, handle->variable);
  if (error) return error;
  pdvi_tensor_share(snapshot, handle->variable->value);
  unclaim(handle->variable);
  pdvi_tensor_settle(snapshot, NULL);
  return NULL;
}

pdv_error *pdvi_variable_value(pdv_tensor *handle, pdv_tensor **out_value) {
  pdv_error *error = check_not_poisoned(handle);
  if (!error) error = claim(NULL, handle->variable);
  if (error) return error;
  *out_value = pdv_tensor_retain(handle->variable->value);
  unclaim(handle->variable);
  return NULL;
}

pdv_tensor **pdvi_variable_slot(const pdv_tensor *handle) { return &handle->variable->value; }

/* The indexes of the updated inputs by their variables' serials: claiming in one order everywhere
 * rules out deadlock. */
static int list_updated(const pdv_call *call, int indexes[32], pdvi_variable *variables[32]) {
  int count = 0;
  for (uint32_t bits = call->job->op->def.updated_inputs; bits; bits &= bits - 1) {
    int index = __builtin_ctz(bits);
    pdvi_variable *variable = pdvi_call_given_input(call, index)->variable;
    int at = count++;
    for (; at && variables[at - 1]->serial > variable->serial; at--) {
      indexes[at] = indexes[at - 1];
      variables[at] = variables[at - 1];
    }
    indexes[at] = index;
    variables[at] = variable;
  }
  return count;
}

static pdv_error *make_own(pdv_executor *executor, pdv_tensor *handle) {
  pdvi_variable *variable = handle->variable;
  pdv_tensor *value = variable->value;
  pdv_error *error = check_not_poisoned(handle);
  bool is_own = value->storage == PDVI_HOLDS_INLINE || pdvi_tensor_owns_buffer(value);
  if (!error && !(is_own && pdvi_is_unique(&value->refs))) {
    error = pdvi_clone(executor, value, handle->device, &variable->value);
    if (!error) variable->replaced = value;
  }
  return error;
}

static pdv_error *make_writable(pdv_call *call, int index) {
  pdv_error *error = make_own(call->executor, call->tensors[index]);
  if (!error) call->tensors[index] = call->tensors[index]->variable->value;
  return error;
}

pdv_error *pdvi_variables_claim(pdv_call *call) {
  int indexes[32];
  pdvi_variable *variables[32];
  int count = list_updated(call, indexes, variables);
  for (int i = 0; i < count; i++) {
    pdv_error *error = claim(call, variables[i]);
    if (!error) continue;
    while (i--) unclaim(variables[i]);
    return error;
  }
  call->claimed = true;
  pdv_error *error = NULL;
  for (int i = 0; !error && call->job->op->role != PDVI_REPLACES_VARIABLE && i < count; i++)
    error = make_writable(call, indexes[i]);
  return error;
}

/* A device that runs an op again in its own scope writes on behalf of the job that it was given. */
static void note_written(pdvi_job *job) {
  for (; job && !job->scope->is_replica; job = job->scope->within ? job->scope->within->job : NULL)
    atomic_store_explicit(&job->wrote, true, memory_order_relaxed);
}

void pdvi_variables_release(pdv_call *call) {
  if (!call->error && call->in_team) note_written(call->job);
  pdv_tensor *replaced[32];
  int count = 0;
  for (uint32_t bits = call->job->op->def.updated_inputs; bits; bits &= bits - 1) {
    pdvi_variable *variable = pdvi_call_given_input(call, __builtin_ctz(bits))->variable;
    replaced[count++] = variable->replaced;
    variable->replaced = NULL;
    variable->writes += !call->error;
    unclaim(variable);
  }
  while (count--) pdv_tensor_release(replaced[count]);
}

static int by_serial(const void *a, const void *b) {
  uint64_t first = (*(pdv_tensor *const *)a)->variable->serial;
  uint64_t second = (*(pdv_tensor *const *)b)->variable->serial;
  return (first > second) - (first < second);
}

pdv_error *pdvi_variables_borrow(pdv_scope *scope, pdv_tensor **handles, int *count) {
  qsort(handles, (size_t)*count, sizeof *handles, by_serial);
  int given = *count;
  pdv_error *error = NULL;
  *count = 0;
  for (int i = 0; !error && i < given; i++) {
    if (*count && handles[i] == handles[*count - 1]) continue;
    error = claim(scope->within, handles[i]->variable);
    if (!error) error = make_own(scope->runner, handles[(*count)++] = handles[i]);
  }
  return error;
}

void pdvi_variables_return(pdv_tensor *const *handles, int count) {
  for (int i = 0; i < count; i++) {
    pdvi_variable *variable = handles[i]->variable;
    pdv_tensor *replaced = variable->replaced;
    variable->replaced = NULL;
    unclaim(variable);
    pdv_tensor_release(replaced);
  }
}

bool pdvi_variable_is_sound(const pdv_tensor *handle) {
  pdv_error *error = check_not_poisoned(handle);
  pdv_error_release(error);
  return !error;
}

uint64_t pdvi_variable_writes(const pdv_tensor *handle) { return handle->variable->writes; }

static pdv_error *make_variable(pdv_call *call) {
  pdv_tensor *handle = pdvi_call_outputs(call)[0];
  static atomic_uint_fast64_t created;
  pdvi_variable *variable = pdvi_record_new(call->executor->records, sizeof *variable);
  if (!variable) return pdvi_out_of_memory();
  *variable = (pdvi_variable){.block = variable->block,
                              .serial = atomic_fetch_add(&created, 1),
                              .value = pdv_tensor_retain(call->tensors[0])};
  pdvi_tensor_copy_shape(handle, variable->value);
  handle->variable = variable;
  handle->storage = PDVI_HOLDS_VALUE;
  return NULL;
}

static pdv_error *read_variable(pdv_call *call) {
  pdv_tensor *value = pdvi_call_outputs(call)[0];
  pdvi_tensor_copy_shape(value, call->tensors[0]);
  return pdv_call_share(call, 0, 0);
}

static void read_gradient(pdv_scope *scope, const pdv_backward *backward) {
  (void)scope;
  backward->gradients[0] = backward->upstreams[0];
}

static pdv_error *check_is_variable(pdv_call *call) {
  if (call->tensors[0]->is_variable) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT, "variable must be a variable, not a plain tensor");
}

static pdv_error *assign_variable(pdv_call *call) {
  const pdv_array *had = &call->tensors[0]->array;
  const pdv_array *given = &call->tensors[1]->array;
  bool same_shape = had->rank == given->rank;
  for (int axis = 0; same_shape && axis < had->rank; axis++)
    same_shape = had->dims[axis] == given->dims[axis];
  if (!same_shape)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "variable has shape %s, but value has %s",
                         pdvi_format_shape(had->rank, had->dims).text,
                         pdvi_format_shape(given->rank, given->dims).text);
  pdvi_variable *variable = call->tensors[0]->variable;
  variable->replaced = variable->value;
  variable->value = pdv_tensor_retain(call->tensors[1]);
  atomic_store(&variable->assigned_at, call->job->clock);
  return NULL;
}

pdv_error *pdvi_variables_register(pdv_context *context) {
  const uint32_t flags = PDV_KERNEL_ANY_THREAD | PDV_KERNEL_OWN_OUTPUTS;
  pdv_error *error =
      pdvi_op_define(context,
                     (pdv_op_def){.name = "variable",
                                  .summary = "A new variable with this value",
                                  .inputs = {"initial"},
                                  .min_inputs = 1,
                                  .output_count = 1,
                                  .flags = PDV_OP_NO_HOST_PINNING},
                     PDVI_MAKES_VARIABLE, (pdv_kernel_def){.flags = flags, .run = make_variable});
  if (!error)
    error =
        pdvi_op_define(context,
                       (pdv_op_def){.name = "read",
                                    .summary = "A variable's value now",
                                    .inputs = {"variable"},
                                    .min_inputs = 1,
                                    .output_count = 1,
                                    .dtype_rule = check_is_variable,
                                    .gradient = read_gradient},
                       PDVI_READS_VARIABLE, (pdv_kernel_def){.flags = flags, .run = read_variable});
  if (!error)
    error = pdvi_op_define(context,
                           (pdv_op_def){.name = "assign",
                                        .summary = "Replaces a variable's value",
                                        .inputs = {"variable", "value"},
                                        .min_inputs = 2,
                                        .updated_inputs = 1},
                           PDVI_REPLACES_VARIABLE,
                           (pdv_kernel_def){.flags = flags, .run = assign_variable});
  return error;
}

pdv_tensor *pdv_variable(pdv_scope *scope, pdv_tensor *initial) {
  return pdv_apply(scope, "variable", &initial, 1, NULL, 0);
}

pdv_tensor *pdv_read(pdv_scope *scope, pdv_tensor *variable) {
  return pdv_apply(scope, "read", &variable, 1, NULL, 0);
}

void pdv_assign(pdv_scope *scope, pdv_tensor *variable, pdv_tensor *value) {
  pdv_apply(scope, "assign", (pdv_tensor *[]){variable, value}, 2, NULL, 0);
}
