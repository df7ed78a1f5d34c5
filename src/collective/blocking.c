#include "collective/blocking.h"

#include "base/error.h"
#include "collective/layout.h"
#include "collective/link.h"
#include "collective/move.h"
#include "collective/named.h"
#include "collective/siblings.h"
#include "runtime/executor.h"

static pdv_error *share_failure(const pdvi_member *member, const pdvi_plan *plan,
                                pdv_error *error) {
  if (error && member->circle)
    error =
        pdvi_error_locate(error, pdvi_kind_name(plan->leader->kind), NULL, member->place.replica);
  return pdvi_member_sync(member, error);
}

static pdv_error *take_part(const pdvi_member *member, const pdvi_roll *roll, const pdvi_plan *plan,
                            int64_t *out_rows) {
  int rank = member->place.rank;
  if (!plan->leader->item_count) return NULL;
  if (pdvi_kind_gathers(plan->leader->kind) && plan->any_tensors) {
    pdv_error *error =
        share_failure(member, plan, pdvi_allocate_gathered(roll, rank, member->executor));
    if (error) return error;
  }
  pdv_error *error =
      pdvi_move(&(pdvi_mover){member->executor, roll, plan, rank, roll->size, member});
  if (out_rows) pdvi_list_received(roll, rank, out_rows);
  /* Nobody leaves while a peer can still touch its buffers; staged inputs are not in them. */
  if (!plan->all_staged) error = share_failure(member, plan, error);
  if (!plan->among_siblings || pdvi_entry_is_joined(pdvi_roll_at(roll, rank))) return error;
  return pdvi_error_first(error, pdvi_siblings_follow(roll, rank, member->executor, true));
}

pdv_error *pdvi_make_call(const pdvi_member *member, pdvi_entry *entry, int64_t *out_rows) {
  if (member->circle && member->circle->link) return pdvi_linked_call(member, entry, out_rows);
  pdvi_roll roll = {entry, 0, 1, NULL};
  pdvi_plan plan;
  pdv_error *error = NULL;
  if (member->circle) {
    member->circle->seats[member->place.rank].calls++;
    if (member->place.size <= PDVI_FEW_BUFFERS) pdvi_entry_stage(entry);
    error = pdvi_meet(member, &roll, &plan);
  } else {
    pdvi_label label = {.op = pdvi_kind_name(entry->kind)};
    error = pdvi_plan_call(&roll, label, member->executor->records, &plan);
  }
  return error ? error : take_part(member, &roll, &plan, out_rows);
}

pdv_error *pdvi_join(const pdvi_member *member, int *out_busiest) {
  *out_busiest = member->place.replica;
  if (!member->circle) return NULL;
  if (member->circle->link) return pdvi_linked_join(member, out_busiest);
  pdvi_seat *seat = &member->circle->seats[member->place.rank];
  pdvi_named_set_joined(member, true);
  pdv_error *error = NULL;
  for (;;) {
    pdvi_roll roll = {0};
    pdvi_plan plan;
    pdvi_entry_set_joined(pdvi_member_entry(member), seat->calls);
    error = pdvi_meet(member, &roll, &plan);
    /* An abort ends the join on every member; an error among the others' entries is theirs. */
    if (!roll.first) break;
    if (!error && !plan.leader) {
      *out_busiest = pdvi_roll_replica(&roll, plan.busiest);
      break;
    }
    pdv_error_release(error ? error : take_part(member, &roll, &plan, NULL));
  }
  pdvi_named_set_joined(member, false);
  if (error) return error;
  seat->calls = 0;
  /* Or a quick member's next named call could still find a slow one joined. */
  return pdvi_member_sync(member, NULL);
}
