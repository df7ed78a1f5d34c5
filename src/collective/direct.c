/* Collectives that are not ops: on the user's buffers, or by name. */
#include <string.h>

#include "base/error.h"
#include "collective/blocking.h"
#include "collective/named.h"
#include "collective/siblings.h"
#include "runtime/executor.h"
#include "runtime/host_data.h"
#include "runtime/scope.h"

/* Whether a call may enter at all. */
static pdv_error *check_scope(const pdv_scope *scope) {
  pdv_error *error = pdvi_scope_check(scope);
  if (!error) error = pdvi_scope_cancellation(scope, false);
  return !error && pdvi_is_past(scope->deadline) ? pdvi_deadline_error() : error;
}

static pdv_error *begin(const pdvi_member *member, const pdv_collective *collective,
                        const void *list, int count, pdvi_entry *entry) {
  pdv_error *error = check_scope(member->scope);
  if (error) return error;
  if (!list) return pdv_error_new(PDV_INVALID_ARGUMENT, "the list of inputs is NULL");
  if (collective->weights)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "weights is for pdv_collect; give weight");
  return pdvi_entry_begin(entry, collective, count, &member->place, member->executor->records);
}

static pdv_error *fill_with_buffers(const pdvi_member *member, const pdv_collective *collective,
                                    const pdv_buffer *buffers, int count, pdvi_entry *entry) {
  pdv_error *error = begin(member, collective, buffers, count, entry);
  for (int i = 0; !error && i < count; i++)
    error = pdvi_entry_add_buffer(entry, i, &buffers[i], &member->place);
  return error;
}

static pdv_error *locate(const pdvi_member *member, const pdv_collective *collective,
                         pdv_error *error) {
  bool is_replica = member->scope && pdvi_scope_is_in_team(member->scope);
  return pdvi_error_locate(error, pdvi_kind_name(collective->kind), NULL,
                           is_replica ? member->place.replica : -1);
}

static pdv_error *take_place(pdv_scope *scope, pdvi_member *out_member) {
  pdv_error *error = pdvi_member_of_scope(scope, scope ? scope->group : 0, out_member);
  if (error || !pdvi_in_done_callback()) return error;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "a completion callback cannot make a collective call");
}

pdv_error *pdv_collect_buffers(pdv_scope *scope, const pdv_collective *collective,
                               const pdv_buffer *buffers, int count) {
  pdvi_yield(PDVI_STEP);
  pdv_collective chosen;
  pdvi_member member;
  pdv_error *error = pdvi_read_collective(collective, &chosen);
  pdv_error *outside = take_place(scope, &member);
  if (outside) return locate(&member, &chosen, pdvi_error_first(outside, error));
  pdvi_entry spare;
  pdvi_entry *entry = pdvi_entry_for(&member, &spare);
  pdvi_entry_clear(entry);
  if (!error) error = fill_with_buffers(&member, &chosen, buffers, count, entry);
  if (error) {
    error = error == scope->error ? error : locate(&member, &chosen, error);
    if (member.circle) pdvi_circle_skip(&member, error);
  } else {
    int64_t began = pdvi_trace_clock();
    error = pdvi_make_call(&member, entry, chosen.out_rows);
    if (began) pdvi_member_trace_call(&member, entry, NULL, began);
  }
  pdvi_entry_release(entry);
  pdvi_yield(PDVI_STEP);
  return error;
}

pdv_error *pdv_allreduce_buffer(pdv_scope *scope, const void *in, void *out, int64_t count,
                                pdv_dtype dtype, pdv_reduction reduction) {
  pdv_collective collective = {.size = sizeof collective, .reduction = reduction};
  return pdv_collect_buffers(scope, &collective, &(pdv_buffer){dtype, count, in, out, 0}, 1);
}

/* On success the entry holds both tensors. */
static pdv_error *add_tensor(const pdvi_member *member, pdv_tensor *given, pdvi_entry *entry,
                             int index) {
  pdv_tensor *in = NULL;
  pdv_tensor *out = NULL;
  pdv_error *error = pdvi_scope_resolve(member->scope, given, "an input", &given);
  if (!error) error = pdv_tensor_wait(given, member->scope);
  if (!error) error = pdvi_tensor_plain(given, &in);
  if (!error) {
    out = pdvi_tensor_new(member->executor->records, in->device, in->array.dtype, 0);
    error = out ? pdvi_entry_add_tensor(entry, index, in, out, &member->place, member->executor)
                : pdvi_out_of_memory();
  }
  if (!error) return NULL;
  pdv_tensor_release(in);
  pdv_tensor_release(out);
  return error;
}

static pdv_error *check_name(const char *name, const pdvi_member *member) {
  if (!name || !name[0] || strnlen(name, PDVI_LONGEST_NAME + 1) > PDVI_LONGEST_NAME)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "name must have 1 to %d bytes", PDVI_LONGEST_NAME);
  if (member->circle && member->scope->is_replica) return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION, "a named call needs a parallel device's replica");
}

/* One of `inputs` and `buffers` is the list. */
static pdv_error *start(pdv_scope *scope, const char *name, const pdv_collective *collective,
                        pdv_tensor *const *inputs, const pdv_buffer *buffers, int count,
                        pdv_request **out_request) {
  if (out_request) *out_request = NULL;
  pdvi_yield(PDVI_STEP);
  pdv_collective chosen;
  pdvi_member member;
  pdv_error *error = pdvi_read_collective(collective, &chosen);
  pdv_error *outside = take_place(scope, &member);
  if (!outside) outside = check_name(name, &member);
  if (outside) return locate(&member, &chosen, pdvi_error_first(outside, error));

  pdvi_entry entry;
  pdvi_entry_clear(&entry);
  int held = 0;
  if (!error && !out_request) error = pdv_error_new(PDV_INVALID_ARGUMENT, "out_request is NULL");
  if (!error)
    error = inputs ? begin(&member, &chosen, inputs, count, &entry)
                   : fill_with_buffers(&member, &chosen, buffers, count, &entry);
  while (inputs && !error && held < count &&
         !(error = add_tensor(&member, inputs[held], &entry, held)))
    held++;
  if (!error) error = pdvi_siblings_before(&entry, member.executor);
  if (!error) error = pdvi_siblings_offer(&entry, member.executor);
  if (error && error != scope->error) error = locate(&member, &chosen, error);
  error = pdvi_named_start(&member, name, &entry, chosen.out_rows, error, out_request);
  if (error) pdvi_named_entry_release(&entry, held);
  pdvi_yield(PDVI_STEP);
  return error;
}

pdv_error *pdv_start(pdv_scope *scope, const char *name, const pdv_collective *collective,
                     pdv_tensor *const *inputs, int count, pdv_request **out_request) {
  return start(scope, name, collective, inputs, NULL, count, out_request);
}

pdv_error *pdv_start_buffers(pdv_scope *scope, const char *name, const pdv_collective *collective,
                             const pdv_buffer *buffers, int count, pdv_request **out_request) {
  return start(scope, name, collective, NULL, buffers, count, out_request);
}
