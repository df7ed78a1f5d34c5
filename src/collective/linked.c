/* Blocking calls on a circle that has a link. */
#include "base/error.h"
#include "collective/link.h"
#include "collective/named.h"

/* Takes the lock, and keeps it unless there is no memory, when it returns NULL. */
static pdvi_named_call *arrive(const pdvi_member *member, int sort) {
  pdvi_circle *circle = member->circle;
  int rank = member->place.rank;
  pdvi_title title = {sort, "", circle->seats[rank].number};
  bool is_taken = false;
  pdvi_assembly_lock(member->assembly);
  pdvi_named_call *call =
      pdvi_named_find(member->assembly, circle, rank, &title, circle->link->records, &is_taken);
  if (call) {
    pdvi_named_arrive(call, rank);
    return call;
  }
  pdvi_assembly_unlock(member->assembly);
  pdvi_assembly_depart(member->assembly, member->place.replica, pdvi_out_of_memory());
  return NULL;
}

/* Returns with the lock, and the member's hold. */
static pdv_error *see_through(const pdvi_member *member, int sort, const pdvi_entry *entry,
                              int64_t *out_rows, pdvi_named_call **out_call) {
  pdvi_named_call *call = *out_call = arrive(member, sort);
  if (!call) return pdvi_out_of_memory();
  pdvi_assembly *assembly = member->assembly;
  pdv_request *request = pdvi_named_open(call, member, entry, out_rows);
  assembly->fleet->linker->review(call,
                                  pdvi_circle_check_open(call->circle, &request->patience.label));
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
  pdv_error *error = see_through(member, PDVI_BLOCKING_CALL, entry, out_rows, &call);
  leave(member, call);
  return error;
}

void pdvi_linked_skip(const pdvi_member *member, pdv_error *error) {
  pdvi_named_call *call = arrive(member, PDVI_BLOCKING_CALL);
  if (call) member->assembly->fleet->linker->review(call, pdvi_blame(error, member->place.replica));
  leave(member, call);
}

/* A join is itself a call, and while a member is in it, it stands in for the others' calls. */
pdv_error *pdvi_linked_join(const pdvi_member *member, int *out_busiest) {
  pdvi_seat *seat = &member->circle->seats[member->place.rank];
  pdvi_entry entry;
  pdvi_entry_set_joined(&entry, seat->calls);
  pdvi_named_set_joined(member, true);
  pdvi_named_call *call = NULL;
  pdv_error *error = see_through(member, PDVI_JOIN_CALL, &entry, NULL, &call);
  if (!error) *out_busiest = pdvi_roll_replica(&call->roll, call->plan.busiest);
  leave(member, call);
  pdvi_named_set_joined(member, false);
  seat->number++;
  if (!error) seat->calls = 0;
  return error;
}
