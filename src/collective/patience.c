#include "collective/patience.h"

#include "base/error.h"
#include "collective/link.h"
#include "runtime/context.h"
#include "runtime/scope.h"
#include "runtime/tracing.h"

pdv_error *pdvi_returned_error(const pdvi_label *label, int replica) {
  return pdvi_error_located(PDV_FAILED_PRECONDITION, replica,
                            "%s: replica %d returned without completing it",
                            pdvi_format_label(label).text, replica);
}

pdv_error *pdvi_blame(pdv_error *error, int replica) {
  return pdvi_error_locate(pdv_error_retain(error), "before a collective", NULL, replica);
}

/* The first missing replica, or -1; `list` gets them all. */
static int list_missing(const pdvi_patience *patience, pdvi_text *list) {
  const pdvi_place_in_group *place = &patience->member->place;
  const pdvi_group *group = place->group;
  int first = -1;
  for (int rank = 0; rank < place->size; rank++) {
    if (!patience->is_missing(patience->call, rank)) continue;
    int replica = group ? group->members[group->of[place->replica].set + rank] : rank;
    pdvi_text_add(list, "%sreplica %d", first < 0 ? "" : ", ", replica);
    if (first < 0) first = replica;
  }
  if (first < 0) pdvi_text_add(list, "a replica that was just arriving");
  return first;
}

int pdvi_patience_describe(const pdvi_patience *patience, pdvi_text *text) {
  pdvi_text_add(text, "replica %d in %s waits for ", patience->member->place.replica,
                pdvi_format_label(&patience->label).text);
  return list_missing(patience, text);
}

pdv_error *pdvi_member_cancellation(const pdvi_member *member, bool waiting) {
  if (atomic_load(&member->context->closed)) return pdvi_context_closed_error();
  if (member->job) return pdvi_job_cancellation(member->job, waiting);
  if (member->scope) return pdvi_scope_cancellation(member->scope, waiting);
  return waiting ? pdvi_schedule_cancellation() : NULL;
}

static pdv_error *interruption(const pdvi_member *member) {
  const pdvi_group *group = member->place.group;
  if (group && atomic_load(&group->removed))
    return pdv_error_new(PDV_FAILED_PRECONDITION, "group %d was removed", group->id);
  return pdvi_member_cancellation(member, true);
}

pdv_error *pdvi_patience_check(pdvi_patience *patience, int64_t started, int64_t *out_ask_at) {
  const pdvi_member *member = patience->member;
  const pdv_context_options *options = &member->context->options;
  int64_t deadline = member->deadline != PDVI_NEVER
                         ? member->deadline
                         : pdvi_after(started, options->collective_seconds);
  int64_t stall_at = pdvi_after(started, options->stall_seconds * (patience->stalls + 1));
  int64_t now = pdvi_now();
  pdv_error *cause = interruption(member);
  *out_ask_at = pdvi_sooner(deadline, stall_at);
  if (!cause && now < *out_ask_at) return NULL;

  char names[256];
  pdvi_text list = pdvi_text_in(names, sizeof names);
  int missing = list_missing(patience, &list);
  int waiter = member->place.replica;
  double waited = (double)(now - started) / PDVI_SECOND;
  pdvi_label_text call = pdvi_format_label(&patience->label);
  if (cause) {
    pdv_error *error = pdvi_error_located(pdv_error_code(cause), waiter,
                                          "%s: replica %d stopped waiting for %s: %s", call.text,
                                          waiter, names, pdv_error_message(cause));
    pdv_error_release(cause);
    return error;
  }
  if (now >= deadline)
    return pdvi_error_located(PDV_DEADLINE_EXCEEDED, missing,
                              "%s: %s did not arrive by the deadline; replica %d waited %.3f s",
                              call.text, names, waiter, waited);
  patience->stalls =
      (int)(waited / options->stall_seconds < 1e9 ? waited / options->stall_seconds : 1e9);
  pdv_event event = {.kind = PDV_EVENT_STALL,
                     .replica = missing,
                     .op = patience->label.op,
                     .waiter = waiter,
                     .call = patience->label.name ? 0 : (int64_t)patience->label.number + 1,
                     .name = patience->label.name,
                     .seconds = waited};
  pdvi_events_send(&member->context->events, event, "%s: replica %d has waited %.1f s for %s",
                   call.text, waiter, waited, names);
  return NULL;
}

pdv_error *pdvi_patience_pause(pdvi_patience *patience, pdvi_waiter *waiter,
                               const pdvi_assembly *abroad) {
  int64_t ask_at = PDVI_NEVER;
  pdv_error *error = waiter->stage == PDVI_SLEEPING
                         ? pdvi_patience_check(patience, waiter->started, &ask_at)
                         : NULL;
  waiter->patience = patience;
  if (!error) pdvi_assembly_pause(abroad, waiter, ask_at);
  return error;
}

void pdvi_member_trace_wait(const pdvi_member *member, int awaited, int64_t began) {
  pdvi_trace_slice slice = {.kind = PDVI_SLICE_WAIT,
                            .name = "wait",
                            .awaited = awaited == member->place.replica ? -1 : awaited};
  pdvi_track_add(&member->executor->track, &slice, began);
}

void pdvi_member_trace_call(const pdvi_member *member, const pdvi_entry *entry, const char *name,
                            int64_t began) {
  pdvi_trace_slice slice = {
      .kind = PDVI_SLICE_COLLECTIVE, .name = pdvi_kind_name(entry->kind), .call_name = name};
  for (int i = 0; i < entry->item_count; i++) {
    const pdvi_item *item = pdvi_entry_item(entry, i);
    slice.value += item->count * (int64_t)pdv_dtype_size(item->dtype);
  }
  pdvi_trace_in_scope(member->scope, slice, began);
}
