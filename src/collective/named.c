#include "collective/named.h"

#include "base/error.h"
#include "collective/layout.h"
#include "collective/link.h"
#include "collective/siblings.h"
#include "runtime/executor.h"
#include "runtime/scope.h"

typedef pdvi_named_call named_call;

/* Aborts the call with `error`, which it takes, or commits it if that is NULL and nobody is
 * missing. A call that this decides goes on `decided`, to be carried out after the unlock.
 * The caller has the lock. */
static void decide(named_call *call, pdv_error *error, named_call **decided) {
  if (call->ballot) {
    call->assembly->fleet->linker->review(call, error);
    return;
  }
  if (atomic_load(&call->stage) != PDVI_GATHERING || (!error && call->missing)) {
    pdv_error_release(error);
    return;
  }
  call->error = error;
  atomic_store(&call->stage, PDVI_DECIDED);
  call->holds++;
  call->next_decided = *decided;
  *decided = call;
}

void pdvi_named_notify(named_call *call) {
  /* From here no callback is added, so the list below can be read without the lock. */
  pdvi_assembly_lock(call->assembly);
  atomic_store(&call->stage, PDVI_NOTIFYING);
  pdvi_assembly_unlock(call->assembly);
  for (int rank = 0; rank < call->roll.size; rank++)
    if (call->requests[rank].done)
      pdvi_call_done(call->requests[rank].done, call->requests[rank].done_arg, call->error);
}

static void end(named_call *call) {
  pdvi_named_notify(call);
  atomic_store(&call->stage, PDVI_ENDED);
  pdvi_wake(&call->stage);
}

static void note_error(named_call *call, pdv_error *error, int replica) {
  if (!error) return;
  pdvi_label label = {pdvi_kind_name(call->plan.leader->kind), call->name, 0};
  error = pdvi_error_locate(error, pdvi_format_label(&label).text, NULL, replica);
  pdvi_assembly_lock(call->assembly);
  call->error = pdvi_error_prefer(call->error, error);
  pdvi_assembly_unlock(call->assembly);
}

/* Does shares of the move while there are any. The caller holds the call. */
static void help(named_call *call, pdv_executor *executor) {
  while (atomic_load(&call->stage) == PDVI_MOVING &&
         atomic_load(&call->shares_taken) < call->shares) {
    int share = atomic_fetch_add(&call->shares_taken, 1);
    if (share >= call->shares) return;
    pdvi_mover mover = {executor, &call->roll, &call->plan, share, call->shares, NULL};
    note_error(call, pdvi_move(&mover), -1);
    if (atomic_fetch_sub(&call->shares_left, 1) == 1) end(call);
  }
}

static void commit(named_call *call, pdv_executor *executor) {
  const pdvi_roll *roll = &call->roll;
  call->error =
      pdvi_plan_call(roll, (pdvi_label){.name = call->name}, executor->records, &call->plan);
  for (int rank = 0;
       !call->error && pdvi_kind_gathers(call->plan.leader->kind) && rank < roll->size; rank++) {
    note_error(call, pdvi_allocate_gathered(roll, rank, executor), pdvi_roll_replica(roll, rank));
    if (call->requests[rank].out_rows)
      pdvi_list_received(roll, rank, call->requests[rank].out_rows);
  }
  if (call->error) {
    end(call);
    return;
  }
  atomic_store(&call->circle->named_at, pdvi_now());
  call->shares =
      call->plan.leader->reduction == PDV_ADASUM && !call->plan.among_siblings ? 1 : roll->size;
  atomic_store(&call->shares_left, call->shares);
  atomic_store(&call->stage, PDVI_MOVING);
  pdvi_wake(&call->stage);
  help(call, executor);
}

/* Unlocks, and sees each decided call through. `executor` is NULL where calls are only aborted. */
static void unlock_and_carry_out(pdvi_assembly *assembly, named_call *decided,
                                 pdv_executor *executor) {
  pdvi_assembly_unlock(assembly);
  for (named_call *call = decided, *next; call; call = next) {
    next = call->next_decided;
    if (call->error || !executor)
      end(call);
    else
      commit(call, executor);
    pdvi_assembly_lock(assembly);
    pdvi_named_drop_hold(call);
    pdvi_assembly_unlock(assembly);
  }
}

pdv_error *pdvi_named_start(const pdvi_member *member, const char *name, const pdvi_entry *entry,
                            int64_t *out_rows, pdv_error *error, pdv_request **out_request) {
  pdvi_assembly *assembly = member->assembly;
  pdvi_circle *circle = member->circle;
  pdvi_seat *seat = &circle->seats[member->place.rank];
  int replica = member->place.replica;
  seat->calls++;
  pdvi_assembly_lock(assembly);
  bool is_taken = false;
  named_call *call = pdvi_named_find(
      assembly, circle, member->place.rank, &(pdvi_title){PDVI_NAMED_CALL, name, seat->number},
      circle->link ? circle->link->records : member->executor->records, &is_taken);
  if (!call) {
    pdvi_assembly_unlock(assembly);
    pdvi_assembly_depart(assembly, replica, pdvi_out_of_memory());
    return pdvi_error_first(error, pdvi_out_of_memory());
  }
  if (is_taken && !error)
    error =
        pdvi_error_located(PDV_INVALID_ARGUMENT, replica,
                           "replica %d started \"%s\" again before finishing it", replica, name);
  pdvi_named_arrive(call, member->place.rank);
  named_call *decided = NULL;
  if (error) {
    decide(call, pdvi_blame(error, replica), &decided);
    pdvi_named_drop_hold(call);
  } else {
    pdv_request *request = *out_request = pdvi_named_open(call, member, entry, out_rows);
    pdvi_ref(&member->scope->refs);
    request->started = pdvi_now();
    decide(call, pdvi_circle_check_open(call->circle, &request->patience.label), &decided);
  }
  unlock_and_carry_out(assembly, decided, member->executor);
  return error;
}

static bool needs_stand_in(const named_call *call, const pdvi_member *member) {
  pdvi_circle *circle = member->circle;
  int rank = member->place.rank;
  return call->circle == circle && !pdvi_named_has_arrived(call, rank) &&
         pdvi_named_stands_in(circle, rank, &call->title);
}

void pdvi_named_set_joined(const pdvi_member *member, bool is_joined) {
  pdvi_assembly *assembly = member->assembly;
  named_call *decided = NULL;
  pdvi_assembly_lock(assembly);
  pdvi_seat *seat = &member->circle->seats[member->place.rank];
  seat->joined_from = is_joined ? seat->number + 1 : 0;
  for (named_call *call = is_joined ? pdvi_named_next(assembly, NULL) : NULL, *next; call;
       call = next) {
    next = pdvi_named_next(assembly, call);
    if (!needs_stand_in(call, member)) continue;
    pdvi_named_arrive_joined(call, member->place.rank);
    decide(call, NULL, &decided);
    pdvi_named_drop_hold(call);
  }
  unlock_and_carry_out(assembly, decided, member->executor);
}

/* Gives the call up if its request has waited long enough; returns when to look again. */
static int64_t watch(pdv_request *request) {
  named_call *call = request->call;
  if (call->ballot) return call->assembly->fleet->linker->watch(request);
  int64_t ask_at = PDVI_NEVER;
  if (atomic_load(&call->stage) != PDVI_GATHERING) return ask_at;
  pdv_error *error = pdvi_patience_check(&request->patience, request->started, &ask_at);
  if (!error) return ask_at;
  named_call *decided = NULL;
  pdvi_assembly_lock(call->assembly);
  decide(call, error, &decided);
  unlock_and_carry_out(call->assembly, decided, NULL);
  return 0;
}

bool pdv_request_test(pdv_request *request) {
  if (!request) return false;
  pdvi_yield(PDVI_POLL);
  pdvi_fleet *fleet = request->call->assembly->fleet;
  if (request->call->ballot) fleet->linker->poll(fleet);
  watch(request);
  return atomic_load(&request->call->stage) == PDVI_ENDED;
}

pdv_error *pdv_request_on_done(pdv_request *request, pdv_done_fn *done, void *arg) {
  if (!request || !done) return pdvi_null_argument(__func__, "request or done");
  named_call *call = request->call;
  pdvi_assembly_lock(call->assembly);
  bool is_taken = request->has_callback;
  request->has_callback = true;
  bool is_late = atomic_load(&call->stage) >= PDVI_NOTIFYING;
  if (!is_taken && !is_late) {
    request->done = done;
    request->done_arg = arg;
  }
  pdvi_assembly_unlock(call->assembly);
  if (is_taken) return pdv_error_new(PDV_ALREADY_EXISTS, "%s: the request has one", __func__);
  if (is_late) pdvi_call_done(done, arg, call->error);
  return NULL;
}

void pdvi_named_entry_release(pdvi_entry *entry, int count) {
  for (int i = 0; i < count && !entry->has_buffers; i++) {
    pdv_tensor_release(pdvi_entry_item(entry, i)->in.tensor);
    pdv_tensor_release(pdvi_entry_item(entry, i)->out.tensor);
  }
  pdvi_entry_release(entry);
}

/* The shares of a call among siblings are only queued when it ends. */
static pdv_error *follow_shares(const pdv_request *request) {
  const named_call *call = request->call;
  const pdvi_member *member = &request->member;
  if (!call->shares || !call->plan.among_siblings) return NULL;
  pdv_error *error = pdvi_siblings_follow(&call->roll, member->place.rank, member->executor, false);
  error = pdvi_error_first(error, pdvi_siblings_after(&request->entry, member->executor));
  if (!error) return NULL;
  return pdvi_error_locate(error, pdvi_format_label(&request->patience.label).text, NULL,
                           member->place.replica);
}

void pdvi_request_await(pdv_request *request, pdvi_stage seen) {
  named_call *call = request->call;
  const pdvi_assembly *linked = call->ballot ? call->assembly : NULL;
  pdvi_waiter waiter = pdvi_waiter_at(&call->stage, call->circle->crowded);
  if (seen == PDVI_GATHERING) waiter.patience = &request->patience;
  int64_t began = pdvi_trace_clock();
  while (atomic_load(&call->stage) == seen) {
    bool is_long = waiter.stage == PDVI_SLEEPING;
    if (is_long && !request->started) request->started = waiter.started;
    pdvi_assembly_pause(linked, &waiter, is_long ? watch(request) : PDVI_NEVER);
  }
  static const pdvi_trace_slice move = {.kind = PDVI_SLICE_MOVE, .name = "move"};
  if (began && linked && seen == PDVI_MOVING)
    pdvi_track_add(&request->member.executor->track, &move, began);
  else if (began)
    pdvi_member_trace_wait(&request->member, seen == PDVI_GATHERING ? call->latest : -1, began);
}

pdv_error *pdv_request_finish(pdv_request *request, pdv_tensor **out_tensors) {
  if (!request) return pdvi_null_argument(__func__, "request");
  named_call *call = request->call;
  if (pdvi_in_done_callback() && atomic_load(&call->stage) != PDVI_ENDED)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "a completion callback cannot wait for a request");
  /* A callback may be on another replica's thread, where this one's track is not its to use. */
  int64_t began = pdvi_in_done_callback() ? 0 : pdvi_trace_clock();
  for (pdvi_stage seen; (seen = atomic_load(&call->stage)) != PDVI_ENDED;
       pdvi_request_await(request, seen))
    help(call, request->member.executor);
  pdv_error *error = pdvi_error_first(pdv_error_retain(call->error), follow_shares(request));
  pdvi_entry *entry = &request->entry;
  if (began) pdvi_member_trace_call(&request->member, entry, call->name, began);
  for (int i = 0; out_tensors && !entry->has_buffers && i < entry->item_count; i++) {
    pdv_tensor *result = pdvi_entry_item(entry, i)->out.tensor;
    if (!error) pdvi_tensor_settle(result, NULL);
    out_tensors[i] = error ? NULL : pdv_tensor_retain(result);
  }
  pdvi_named_entry_release(entry, entry->item_count);
  pdvi_scope_release(request->member.scope);
  pdvi_assembly *assembly = call->assembly;
  pdvi_assembly_lock(assembly);
  request->is_open = false;
  pdvi_named_drop_hold(call);
  pdvi_assembly_unlock(assembly);
  pdvi_yield(PDVI_STEP);
  return error;
}

void pdvi_named_abort(pdvi_assembly *assembly, int replica) {
  named_call *decided = NULL;
  pdvi_assembly_lock(assembly);
  for (named_call *call = NULL; (call = pdvi_named_next(assembly, call));)
    if (atomic_load(&call->stage) == PDVI_GATHERING && pdvi_circle_rank(call->circle, replica) >= 0)
      decide(call, pdvi_named_loss(call, replica), &decided);
  unlock_and_carry_out(assembly, decided, NULL);
}

void pdvi_named_drain(pdvi_assembly *assembly, int replica) {
  pdv_request *open = NULL;
  pdvi_assembly_lock(assembly);
  for (named_call *call = NULL; (call = pdvi_named_next(assembly, call));) {
    int rank = pdvi_circle_rank(call->circle, replica);
    if (rank < 0 || !call->requests[rank].is_open) continue;
    call->requests[rank].next_open = open;
    open = &call->requests[rank];
  }
  pdvi_assembly_unlock(assembly);
  for (pdv_request *next; open; open = next) {
    next = open->next_open;
    pdv_error_release(pdv_request_finish(open, NULL));
  }
}
