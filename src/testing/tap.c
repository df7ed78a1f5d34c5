#include "testing/tap.h"

#include <stdio.h>

#include "base/thread.h"
#include "runtime/context.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"

enum { MOST_TAPS = 2 * PDV_MAX_NESTING };

/* Those above one call, the nearest first. */
typedef struct pdvi_taps {
  pdvi_interceptor interceptor;
  pdv_call *call;
  pdv_call_fn *carry_out;
  int count;
  pdvi_tap *each[MOST_TAPS];
} pdvi_taps;

/* A copy on or off is an op on another device, so no call links it to the tap. */
typedef struct crossing {
  pdvi_tap *tap;
  const struct crossing *outer;
} crossing;

static PDVI_THREAD_LOCAL const crossing *crossings;
static PDVI_THREAD_LOCAL bool is_in_tap; /* and not in the work that it sees */

static pdv_tensor *cross(pdvi_tap *tap, pdv_scope *scope, pdv_tensor *x, pdv_device *device) {
  crossing here = {tap, crossings};
  crossings = &here;
  pdv_tensor *copy = pdv_copy(scope, x, device);
  crossings = here.outer;
  return copy;
}

static pdv_tensor *copy_on(void *tap, pdv_scope *scope, pdv_tensor *x) {
  pdv_tensor *part = cross(tap, scope, x, pdv_device_component(pdv_scope_device(scope), 0));
  return pdv_pack(scope, &part, 1);
}

static pdv_tensor *copy_off(void *tap, pdv_scope *scope, pdv_tensor *x) {
  return cross(tap, scope, pdv_unpack(scope, x, 0), pdv_scope_device(scope));
}

static pdv_error *forward(void *tap, pdv_call *call) {
  (void)tap;
  return pdv_call_forward(call);
}

static void destroy(void *state) {
  pdvi_tap *tap = state;
  tap->kind->destroy(tap);
}

static pdvi_tap *tap_in(const pdv_device *device) {
  return device && device->table.execute == forward ? device->state : NULL;
}

void *pdvi_tap_of(const pdv_device *device, const pdvi_tap_kind *kind) {
  pdvi_tap *tap = tap_in(device);
  return tap && tap->kind == kind ? tap : NULL;
}

static pdv_error *run_op(pdvi_taps *taps) {
  pdv_executor *executor = taps->call->executor;
  executor->interceptor = &taps->interceptor;
  is_in_tap = false;
  pdv_error *error = taps->carry_out(taps->call);
  is_in_tap = true;
  executor->interceptor = NULL;
  return error;
}

static pdv_error *make_copy(pdv_executor *executor, const pdvi_copy *copy) {
  if (!copy->to)
    return pdvi_download(executor, copy->to_host, copy->from, copy->from_offset, copy->bytes);
  if (!copy->from)
    return pdvi_upload(executor, copy->to, copy->to_offset, copy->from_host, copy->bytes);
  return pdvi_copy_range(executor, copy->to, copy->to_offset, copy->from, copy->from_offset,
                         copy->bytes);
}

pdv_error *pdvi_work_do(const pdvi_work *work) {
  if (work->taps_left) {
    pdvi_work passed = *work;
    pdvi_tap *tap = work->taps->each[--passed.taps_left];
    return tap->kind->see(tap, &passed);
  }
  if (work->site == PDV_FAULT_OP) return run_op(work->taps);
  return work->site == PDV_FAULT_COPY ? make_copy(work->call->executor, work->copy)
                                      : work->allocate(work->call->executor, work->allocated);
}

static pdv_error *show_to_taps(pdvi_taps *taps, pdvi_work work) {
  pdv_executor *executor = taps->call->executor;
  pdvi_interceptor *before = executor->interceptor;
  bool was_in_tap = is_in_tap;
  work.call = taps->call;
  work.taps = taps;
  work.taps_left = taps->count;
  executor->interceptor = NULL;
  is_in_tap = true;
  pdv_error *error = pdvi_work_do(&work);
  is_in_tap = was_in_tap;
  executor->interceptor = before;
  return error;
}

static pdv_error *intercept_allocation(pdvi_interceptor *self, pdv_tensor *tensor,
                                       pdvi_allocate_fn *allocate) {
  pdvi_work work = {.site = PDV_FAULT_ALLOCATION, .allocated = tensor, .allocate = allocate};
  return show_to_taps((pdvi_taps *)self, work);
}

static pdv_error *intercept_copy(pdvi_interceptor *self, const pdvi_copy *copy) {
  return show_to_taps((pdvi_taps *)self, (pdvi_work){.site = PDV_FAULT_COPY, .copy = copy});
}

/* False if there is no room. `tap` may be NULL, or there already. */
static bool add_tap(pdvi_taps *taps, pdvi_tap *tap) {
  for (int i = 0; tap && i < taps->count; i++)
    if (taps->each[i] == tap) return true;
  if (tap && taps->count == MOST_TAPS) return false;
  if (tap) taps->each[taps->count++] = tap;
  return true;
}

static bool is_op_at_leaf(const pdv_call *call) {
  return !call->device->component_count && !pdvi_op_has_callback(call->job->op);
}

static bool find_taps(pdvi_taps *taps) {
  bool fit = true;
  for (const pdv_call *at = taps->call; (at = at->parent ? at->parent : at->job->scope->within);) {
    /* What a custom device runs in place of an op is part of that op, which has been seen. */
    if (is_op_at_leaf(at)) return fit;
    fit &= add_tap(taps, tap_in(at->device));
  }
  for (const crossing *at = crossings; at; at = at->outer) fit &= add_tap(taps, at->tap);
  return fit;
}

static pdv_error *intercept_call(pdv_call *call, pdv_call_fn *carry_out) {
  if (is_in_tap || !is_op_at_leaf(call)) return carry_out(call);
  pdvi_taps taps = {{intercept_allocation, intercept_copy}, .call = call, .carry_out = carry_out};
  if (!find_taps(&taps))
    return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "it is beneath more than %d test devices",
                         MOST_TAPS);
  return taps.count ? show_to_taps(&taps, (pdvi_work){.site = PDV_FAULT_OP}) : carry_out(call);
}

pdv_error *pdvi_tap_register(pdvi_tap *tap, pdv_device *inner, pdv_device **out_device) {
  static const pdv_device_table table = {.size = sizeof table,
                                         .destroy = destroy,
                                         .execute = forward,
                                         .copy_on = copy_on,
                                         .copy_off = copy_off};
  char description[64 + sizeof inner->short_name.text];
  snprintf(description, sizeof description, "%s %s", tap->kind->purpose, inner->short_name.text);
  pdv_device_def def = {.size = sizeof def,
                        .name = tap->kind->type,
                        .description = description,
                        .table = &table,
                        .state = tap,
                        .components = &inner,
                        .component_count = 1};
  atomic_store(&inner->context->intercept, intercept_call);
  return pdv_device_register(inner->context, &def, out_device);
}
