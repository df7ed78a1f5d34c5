/* Blocking calls on a circle that has a link. */
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "collective/link.h"
#include "collective/named.h"

pdv_error *pdvi_fleet_locate(const pdvi_fleet *fleet, pdv_error *error) {
  int replica = pdv_error_replica(error);
  if (replica < 0 || replica >= fleet->count) return error;
  char where[64];
  pdvi_text text = pdvi_text_in(where, sizeof where);
  pdvi_text_add(&text, " (replica %d is in process %d)", replica, fleet->process_of[replica]);
  if (strstr(pdv_error_message(error), where)) return error;
  pdv_error *longer =
      pdvi_error_located(pdv_error_code(error), replica, "%s%s", pdv_error_message(error), where);
  pdv_error_release(error);
  return longer;
}

static bool is_expected(const pdvi_member *member, const pdvi_title *title) {
  const pdvi_named_call *call = pdvi_named_bucket(member->assembly, title);
  while (call && (!pdvi_named_is(call, member->circle, title) ||
                  pdvi_named_has_arrived(call, member->place.rank)))
    call = call->next;
  return call;
}

/* Why a call that nobody has begun cannot commit; or NULL. A record of it would wait for the member
 * that has departed, and so last as long as the meeting. */
static pdv_error *check_may_begin(const pdvi_member *member, const pdvi_title *title, int kind) {
  pdvi_label label = {pdvi_kind_name(kind), NULL, member->circle->link->blocking_calls};
  pdv_error *error = pdvi_circle_check_open(member->circle, &label);
  if (!error) return NULL;
  if (!is_expected(member, title)) return pdvi_fleet_locate(member->assembly->fleet, error);
  pdv_error_release(error);
  return NULL;
}

/* Takes the lock, and keeps it unless there is an error. */
static pdv_error *arrive(const pdvi_member *member, int kind, pdvi_named_call **out_call) {
  pdvi_circle *circle = member->circle;
  int rank = member->place.rank;
  pdvi_title title = {kind == PDVI_JOIN ? PDVI_JOIN_CALL : PDVI_BLOCKING_CALL, "",
                      circle->seats[rank].number};
  bool is_taken = false;
  pdvi_assembly_lock(member->assembly);
  pdv_error *error = check_may_begin(member, &title, kind);
  *out_call = error ? NULL
                    : pdvi_named_find(member->assembly, circle, rank, &title, circle->link->records,
                                      &is_taken);
  if (*out_call) {
    pdvi_named_arrive(*out_call, rank);
    return NULL;
  }
  pdvi_assembly_unlock(member->assembly);
  if (error) return error;
  pdvi_assembly_depart(member->assembly, member->place.replica, pdvi_out_of_memory());
  return pdvi_out_of_memory();
}

/* If it gives a call, it returns with the lock, and the member's hold. */
static pdv_error *see_through(const pdvi_member *member, const pdvi_entry *entry, int64_t *out_rows,
                              pdvi_named_call **out_call) {
  pdv_error *error = arrive(member, entry->kind, out_call);
  pdvi_named_call *call = *out_call;
  if (!call) return error;
  pdvi_assembly *assembly = member->assembly;
  pdv_request *request = pdvi_named_open(call, member, entry, out_rows);
  assembly->fleet->linker->review(call, NULL);
  if (atomic_load(&call->stage) != PDVI_ENDED) {
    pdvi_assembly_unlock(assembly);
    for (pdvi_stage seen; (seen = atomic_load(&call->stage)) != PDVI_ENDED;)
      pdvi_request_await(request, seen);
    pdvi_assembly_lock(assembly);
  }
  request->is_open = false;
  return pdv_error_retain(call->error);
}

static void leave(const pdvi_member *member, pdvi_named_call *call) {
  if (!call) return;
  pdvi_named_drop_hold(call);
  pdvi_assembly_unlock(member->assembly);
}

pdv_error *pdvi_linked_call(const pdvi_member *member, const pdvi_entry *entry, int64_t *out_rows) {
  pdvi_named_call *call = NULL;
  member->circle->seats[member->place.rank].calls++;
  pdv_error *error = see_through(member, entry, out_rows, &call);
  leave(member, call);
  return error;
}

static void skip(const pdvi_member *member, int kind, pdv_error *error) {
  pdvi_named_call *call = NULL;
  pdv_error_release(arrive(member, kind, &call));
  if (call) member->assembly->fleet->linker->review(call, pdvi_blame(error, member->place.replica));
  leave(member, call);
}

void pdvi_linked_skip(const pdvi_member *member, pdv_error *error) {
  skip(member, PDVI_BARRIER, error);
}

void pdvi_linked_skip_join(const pdvi_member *member, pdv_error *error) {
  skip(member, PDVI_JOIN, error);
  member->circle->seats[member->place.rank].number++;
}

/* A join is itself a call, and while a member is in it, it stands in for the others' calls. */
pdv_error *pdvi_linked_join(const pdvi_member *member, int *out_busiest) {
  pdvi_seat *seat = &member->circle->seats[member->place.rank];
  pdvi_entry entry;
  pdvi_entry_set_joined(&entry, seat->calls);
  pdvi_named_set_joined(member, true);
  pdvi_named_call *call = NULL;
  pdv_error *error = see_through(member, &entry, NULL, &call);
  if (!error) *out_busiest = pdvi_roll_replica(&call->roll, call->plan.busiest);
  leave(member, call);
  pdvi_named_set_joined(member, false);
  seat->number++;
  if (!error) seat->calls = 0;
  return error;
}
