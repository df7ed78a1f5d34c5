/* A scope's life, its handles and its settings. */
#include "runtime/scope.h"

#include <string.h>

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/frame.h"
#include "runtime/job.h"
#include "runtime/recorder.h"
#include "runtime/turns.h"

#define INTERRUPT_NANOSECONDS (PDVI_SECOND / 20)

typedef struct many_handles {
  pdvi_block block;
  pdv_tensor *handles[];
} many_handles;

static pdv_scope no_memory_scope = {
    .deadline = PDVI_NEVER, .error = &pdvi_memory_error, .poison = &pdvi_memory_poison};
static pdv_scope null_scope = {
    .deadline = PDVI_NEVER, .error = &pdvi_null_scope_error, .poison = &pdvi_null_scope_poison};

static bool is_real(const pdv_scope *scope) { return scope && scope->block.home; }

static pdv_scope *new_scope(pdv_executor *runner, pdv_device *device) {
  pdv_scope *scope = pdvi_record_new(runner->records, sizeof *scope);
  if (!scope) return &no_memory_scope;
  memset(&scope->parent, 0, offsetof(pdv_scope, few_handles) - offsetof(pdv_scope, parent));
  atomic_init(&scope->stopped_at, PDVI_NOT_STOPPED);
  atomic_init(&scope->refs, 1);
  scope->context = runner->context;
  scope->root = scope;
  scope->runner = runner;
  scope->device = pdv_device_retain(device);
  scope->deadline = PDVI_NEVER;
  scope->copy_policy = runner->context->options.copy_policy;
  scope->handles = scope->few_handles;
  scope->handle_capacity = PDVI_FEW_HANDLES;
  scope->open_scopes = 1;
  return scope;
}

pdv_scope *pdv_scope_open(pdv_device *device) {
  if (!device) return &null_scope;
  pdv_executor *runner = pdvi_executor_borrow(device->context);
  pdv_scope *scope = runner ? new_scope(runner, device) : &no_memory_scope;
  if (is_real(scope)) return scope;
  if (runner) pdvi_executor_return(runner);
  pdvi_lose_turns(device, pdvi_out_of_memory());
  return scope;
}

pdv_scope *pdvi_scope_open_within(pdv_call *call) {
  pdv_scope *scope = new_scope(call->executor, call->device);
  if (!is_real(scope)) return scope;
  scope->within = call;
  scope->deadline = call->job->deadline;
  scope->copy_policy = call->job->copy_policy;
  scope->call_depth = call->job->scope->call_depth;
  return scope;
}

/* A scope that a callback left open must not touch the call, or the executor, that it ran on. */
static bool is_stale(const pdv_scope *scope) { return scope->within && scope->root->is_closed; }

void pdvi_scope_fail_replica(pdv_scope *scope, pdv_error *error) {
  for (pdv_scope *at = scope; at && at->within; at = at->parent)
    if (!at->is_closed && !at->error) at->error = pdv_error_retain(error);
}

void pdvi_scope_stop(pdv_scope *scope, uint64_t sequence, pdv_error *error) {
  if (sequence >= atomic_load(&scope->stopped_at)) return;
  scope->stop_error = pdvi_error_first(pdv_error_retain(error), scope->stop_error);
  atomic_store(&scope->stopped_at, sequence);
}

pdv_scope *pdv_scope_nest(pdv_scope *parent) {
  if (!is_real(parent) || is_stale(parent))
    return parent == &no_memory_scope ? parent : &null_scope;
  pdv_scope *scope = new_scope(parent->runner, parent->device);
  if (!is_real(scope)) {
    /* Collectives in a static scope take no turn. */
    pdvi_scope_fail_replica(parent, pdvi_out_of_memory());
    if (!parent->within) pdvi_lose_turns(parent->device, pdvi_out_of_memory());
    return scope;
  }
  pdvi_ref(&parent->refs);
  scope->parent = parent;
  scope->within = parent->within;
  scope->root = parent->root;
  scope->root->open_scopes++;
  scope->executor = parent->executor;
  if (scope->executor) pdvi_ref(&scope->executor->refs);
  scope->deadline = parent->deadline;
  scope->error = pdv_error_retain(parent->error);
  scope->copy_policy = parent->copy_policy;
  scope->group = parent->group;
  scope->step = parent->step;
  scope->recorder = pdvi_recorder_retain(parent->recorder);
  scope->call_depth = parent->call_depth;
  scope->is_replica = parent->is_replica;
  scope->has_pattern = parent->has_pattern;
  if (scope->has_pattern) scope->pattern = parent->pattern;
  return scope;
}

pdv_scope *pdvi_scope_nest_on(pdv_scope *parent, pdv_device *device) {
  pdv_scope *scope = pdv_scope_nest(parent);
  if (scope == &no_memory_scope && !parent->within) pdvi_lose_turns(device, pdvi_out_of_memory());
  if (scope->recorder) pdvi_scope_set_recorder(scope, NULL);
  pdv_scope_set_executor(scope, NULL);
  pdv_scope_set_device(scope, device);
  return scope;
}

void pdvi_scope_release(pdv_scope *scope) {
  for (pdv_scope *parent; scope && pdvi_unref(&scope->refs); scope = parent) {
    parent = scope->parent;
    pdvi_extension_destroy(scope->messages);
    if (scope->frame) pdvi_frame_release(scope->frame);
    pdv_error_release(scope->stop_error);
    pdvi_record_free(scope);
  }
}

static void free_handle_list(pdv_scope *scope) {
  if (scope->handles != scope->few_handles)
    pdvi_record_free((char *)scope->handles - offsetof(many_handles, handles));
}

pdv_error *pdv_scope_close(pdv_scope *scope) {
  if (!is_real(scope)) return pdv_scope_error(scope);
  if (scope->is_lent)
    return pdv_error_new(PDV_FAILED_PRECONDITION, "a callback must not close its replica's scope");
  pdvi_scope_set_recorder(scope, NULL);
  /* Newest first, so that the next step finds the caches in the order it will ask. */
  while (scope->handle_count) pdv_tensor_release(scope->handles[--scope->handle_count]);
  free_handle_list(scope);
  pdv_tensor_release(scope->poison);
  pdv_device_release(scope->device);
  pdvi_executor_release(scope->executor);
  scope->is_closed = true;
  pdv_error *error = scope->error;
  pdv_executor *borrowed = --scope->root->open_scopes || scope->within ? NULL : scope->runner;
  pdvi_scope_release(scope);
  if (borrowed) pdvi_executor_return(borrowed);
  return error;
}

pdv_error *pdv_scope_error(pdv_scope *scope) { return (scope ? scope : &null_scope)->error; }

pdv_error *pdvi_scope_check_open(const pdv_scope *scope) {
  if (!scope) return &pdvi_null_scope_error;
  if (scope->error) return pdv_error_retain(scope->error);
  if (!is_stale(scope)) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION, "the scope has outlived its callback");
}

pdv_error *pdvi_scope_check(const pdv_scope *scope) {
  pdv_error *error = pdvi_scope_check_open(scope);
  if (!error) error = pdvi_context_check_process(scope->context);
  if (error || !atomic_load_explicit(&scope->context->closing, memory_order_relaxed)) return error;
  /* Such work may wait for a device's own thread, as a plan does for its partitions. */
  bool serves_queued_work = pdvi_thread_executor() && (!scope->executor || scope->executor->serves);
  return serves_queued_work && !atomic_load(&scope->context->closed) ? NULL
                                                                     : pdvi_context_closed_error();
}

pdv_tensor *pdv_scope_fail(pdv_scope *scope, pdv_error *error) {
  if (!is_real(scope)) {
    pdv_error_release(error);
    return (scope ? scope : &null_scope)->poison;
  }
  scope->error = pdvi_error_first(scope->error, error);
  if (!scope->error || scope->poison) return scope->poison;
  if (is_stale(scope)) return &pdvi_null_scope_poison;
  scope->poison = pdvi_tensor_new(scope->runner->records, NULL, PDV_NO_DTYPE, 0);
  if (!scope->poison) return &pdvi_memory_poison;
  pdvi_tensor_settle(scope->poison, scope->error);
  return scope->poison;
}

static bool grow_handles(pdv_scope *scope) {
  size_t bytes = (size_t)scope->handle_capacity * sizeof(pdv_tensor *);
  if (scope->handle_capacity > INT32_MAX / 4) return false;
  many_handles *many = pdvi_record_new(scope->runner->records, sizeof *many + 4 * bytes);
  if (!many) return false;
  memcpy(many->handles, scope->handles, bytes);
  free_handle_list(scope);
  scope->handles = many->handles;
  scope->handle_capacity *= 4;
  return true;
}

pdv_tensor *pdvi_scope_result(pdv_scope *scope, pdv_error *error, pdv_tensor *tensor) {
  if (!error && scope->handle_count == scope->handle_capacity && !grow_handles(scope))
    error = pdvi_out_of_memory();
  if (error) {
    pdv_tensor_release(tensor);
    return pdv_scope_fail(scope, error);
  }
  if (tensor) scope->handles[scope->handle_count++] = tensor;
  return tensor;
}

void pdvi_scope_results(pdv_scope *scope, pdv_error *error, pdv_tensor **tensors, int count) {
  pdv_tensor *poison = error ? pdv_scope_fail(scope, error) : NULL;
  for (int i = 0; tensors && i < count; i++)
    tensors[i] = poison ? poison : pdvi_scope_result(scope, NULL, tensors[i]);
}

pdv_tensor **pdvi_scope_list(pdv_scope *scope, size_t count) {
  if (pdv_scope_fail(scope, pdvi_scope_check_open(scope))) return NULL;
  pdv_tensor **list = pdvi_bytes_new(scope->runner->records, count * sizeof *list);
  if (!list) pdv_scope_fail(scope, pdvi_out_of_memory());
  return list ? memset(list, 0, count * sizeof *list) : NULL;
}

void pdv_scope_drop(pdv_scope *scope, pdv_tensor *tensor) {
  if (!is_real(scope) || !tensor || !tensor->device) return;
  int index = scope->handle_count - 1;
  while (index >= 0 && scope->handles[index] != tensor) index--;
  if (index < 0) {
    pdv_scope_fail(scope, pdv_error_new(PDV_INVALID_ARGUMENT,
                                        "pdv_scope_drop: the tensor is not one of this scope's"));
    return;
  }
  scope->handles[index] = scope->handles[--scope->handle_count];
  pdv_tensor_release(tensor);
}

static void refuse(pdv_scope *scope, const char *function, const char *problem) {
  pdv_scope_fail(scope, pdvi_error_located(PDV_INVALID_ARGUMENT, -1, "%s: %s", function, problem));
}

static void replace_device(pdv_scope *scope, pdv_device *retained) {
  pdv_device_release(scope->device);
  scope->device = retained;
  scope->has_pattern = !retained;
}

void pdvi_scope_place(pdv_scope *scope, pdv_device *device, const pdvi_name *pattern) {
  if (!is_real(scope)) return;
  if (!device) scope->pattern = *pattern;
  replace_device(scope, pdv_device_retain(device));
}

void pdv_scope_set_device(pdv_scope *scope, pdv_device *device) {
  if (!is_real(scope)) return;
  if (!device || device->context != scope->context)
    refuse(scope, __func__, "the device is NULL or of another context");
  else
    replace_device(scope, pdv_device_retain(device));
}

void pdv_scope_set_placement(pdv_scope *scope, const char *pattern) {
  if (!is_real(scope)) return;
  pdvi_name name;
  pdv_error *error = pattern ? pdvi_name_parse(pattern, &name)
                             : pdv_error_new(PDV_INVALID_ARGUMENT, "pattern is NULL");
  if (error) {
    pdv_scope_fail(scope, pdvi_error_locate(error, __func__, NULL, -1));
    return;
  }
  pdvi_discover(scope->context, name.type);
  /* A custom device takes no part in the search by kernel, so it is found now, by its name. */
  pthread_mutex_lock(&scope->context->lock);
  pdv_device *named =
      name.type[0] && name.id != PDVI_UNSET ? pdvi_device_match(scope->context, &name) : NULL;
  named = named && pdvi_device_is_custom(named) ? pdv_device_retain(named) : NULL;
  pthread_mutex_unlock(&scope->context->lock);
  scope->pattern = name;
  replace_device(scope, named);
}

void pdv_scope_set_executor(pdv_scope *scope, pdv_executor *executor) {
  if (!is_real(scope)) return;
  if (executor && executor->context != scope->context) {
    refuse(scope, __func__, "the executor is of another context");
  } else if (executor && scope->within) {
    refuse(scope, __func__, "a replica's or a device's scope is always sync");
  } else {
    if (executor) pdvi_ref(&executor->refs);
    pdvi_executor_release(scope->executor);
    scope->executor = executor;
  }
}

void pdv_scope_set_copy_policy(pdv_scope *scope, pdv_copy_policy policy) {
  if (!is_real(scope)) return;
  if ((unsigned)policy > PDV_COPY_SILENT_FOR_INT32)
    refuse(scope, __func__, "that is not a policy");
  else
    scope->copy_policy = policy;
}

void pdv_scope_set_deadline(pdv_scope *scope, double seconds) {
  if (!is_real(scope)) return;
  if (seconds >= 0)
    scope->deadline = pdvi_after(pdvi_now(), seconds);
  else
    refuse(scope, __func__, "seconds is negative or NaN");
}

void pdv_scope_cancel(pdv_scope *scope) {
  if (!is_real(scope)) return;
  atomic_store(&scope->cancelled, true);
  pdvi_wake_all();
}

void pdv_scope_set_interrupt(pdv_scope *scope, pdv_interrupt_fn *interrupt, void *arg) {
  if (!is_real(scope)) return;
  scope->interrupt.ask = interrupt;
  scope->interrupt.arg = arg;
  scope->interrupt.thread = pthread_self();
  scope->interrupt.due = 0;
}

static void ask_interrupt(pdv_scope *scope) {
  int64_t now = pdvi_now();
  if (now >= scope->interrupt.due) {
    if (scope->interrupt.due && scope->interrupt.ask(scope->interrupt.arg)) pdv_scope_cancel(scope);
    scope->interrupt.due = pdvi_now() + INTERRUPT_NANOSECONDS;
  }
  pdvi_end_next_sleep_by(scope->interrupt.due);
}

void pdvi_scope_ask_interrupts(const pdv_scope *scope) {
  /* Those threads look at scopes that a user's thread is changing. */
  if (pdvi_on_library_thread()) return;
  for (pdv_scope *at = (pdv_scope *)scope; at; at = at->parent)
    if (at->interrupt.ask && pthread_equal(at->interrupt.thread, pthread_self()) &&
        !atomic_load(&at->cancelled))
      ask_interrupt(at);
}

pdv_error *pdvi_deadline_error(void) {
  return pdv_error_new(PDV_DEADLINE_EXCEEDED, "the scope's deadline has passed");
}

pdv_error *pdvi_scope_cancellation(const pdv_scope *scope, bool waiting) {
  if (waiting) pdvi_scope_ask_interrupts(scope);
  for (const pdv_scope *at = scope; at; at = at->parent)
    if (atomic_load(&at->cancelled)) return pdv_error_new(PDV_CANCELLED, "the scope was cancelled");
  if (scope->within) return pdvi_job_cancellation(scope->within->job, waiting);
  return waiting ? pdvi_schedule_cancellation() : NULL;
}

static pdv_error *interruption(const pdv_scope *scope) {
  if (!is_real(scope) || is_stale(scope)) return pdvi_scope_check(scope);
  pdv_error *error = pdvi_scope_cancellation(scope, true);
  return !error && pdvi_is_past(scope->deadline) ? pdvi_deadline_error() : error;
}

pdv_error *pdv_scope_poll(pdv_scope *scope) {
  pdvi_yield(PDVI_POLL);
  return interruption(scope);
}

pdv_error *pdvi_scope_pause(pdv_scope *limit, pdvi_waiter *waiter) {
  pdv_error *error = limit ? interruption(limit) : NULL;
  if (!error) pdvi_waiter_pause(waiter, limit ? limit->deadline : PDVI_NEVER);
  return error;
}

pdv_device *pdv_scope_device(const pdv_scope *scope) { return scope ? scope->device : NULL; }

static const pdv_call *live_call(const pdv_scope *scope) {
  return scope && !is_stale(scope) ? scope->within : NULL;
}

int pdv_scope_replica(const pdv_scope *scope) { return pdv_call_replica(live_call(scope)); }

int pdv_scope_replica_count(const pdv_scope *scope) {
  return live_call(scope) ? pdv_call_replica_count(scope->within) : 1;
}

int pdv_scope_local_replica(const pdv_scope *scope) {
  return pdv_call_local_replica(live_call(scope));
}

int pdv_scope_local_replica_count(const pdv_scope *scope) {
  return pdv_call_local_replica_count(live_call(scope));
}

/* The share of `tensor` that belongs to `call`: each enclosing device takes one level off. */
static pdv_error *find_part(pdv_scope *scope, const pdv_call *call, pdv_tensor **tensor) {
  if (!call->parent) return NULL;
  pdv_error *error = find_part(scope, call->parent, tensor);
  if (error || (*tensor)->device != call->parent->device) return error;
  if (!pdvi_tensor_parts(*tensor) || pdvi_tensor_poison(*tensor))
    error = pdv_tensor_wait(*tensor, scope);
  if (!error && pdvi_tensor_parts(*tensor)) *tensor = pdvi_tensor_parts(*tensor)[call->index];
  return error;
}

pdv_error *pdvi_scope_resolve(pdv_scope *scope, pdv_tensor *tensor, const char *argument,
                              pdv_tensor **out_tensor) {
  if (!tensor) return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is NULL", argument);
  if (!tensor->device) return pdv_error_retain(tensor->poison);
  if (tensor->device->context != scope->context)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s belongs to another context", argument);
  *out_tensor = tensor;
  return scope->is_replica && tensor->device->depth ? find_part(scope, scope->within, out_tensor)
                                                    : NULL;
}
