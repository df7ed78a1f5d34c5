#include "collective/named.h"

#include <string.h>

#include "base/error.h"
#include "base/hash.h"
#include "collective/layout.h"
#include "collective/siblings.h"
#include "runtime/executor.h"
#include "runtime/scope.h"

enum { BUCKETS = 256 };

/* A call is decided once, under the lock, by whoever completes or aborts it. That thread then takes
 * it, with no lock, to its end. */
typedef enum stage { GATHERING, DECIDED, MOVING, NOTIFYING, ENDED } stage;

typedef struct named_call named_call;

struct pdv_request {
  pdvi_entry entry;
  named_call *call;
  atomic_bool has_arrived; /* by a start, a refusal or a join */
  bool is_open;
  bool has_callback; /* `done` is one that came in time to be called at the end */
  pdvi_member member;
  pdvi_patience patience;
  int64_t started;
  int64_t *out_rows;
  pdv_done_fn *done;
  void *done_arg;
  pdv_request *next_open;
};

struct named_call {
  pdvi_block block;
  named_call *next; /* in its bucket, oldest first */
  named_call *next_decided;
  pdvi_assembly *assembly;
  pdvi_circle *circle;
  int missing;
  int latest; /* the replica whose arrival completed it, or -1 */
  int holds;  /* members yet to arrive, open requests, and the thread that decided it */
  _Atomic stage stage;
  atomic_int shares_taken;
  atomic_int shares_left;
  int shares;
  pdv_error *error;
  pdvi_roll roll;
  pdvi_plan plan;
  char name[PDVI_LONGEST_NAME + 1];
  pdv_request requests[];
};

typedef struct pdvi_named_calls {
  pdvi_block block;
  named_call *buckets[BUCKETS];
} named_calls;

static named_call **bucket_of(named_calls *calls, const char *name) {
  return &calls->buckets[pdvi_hash_text(name) % BUCKETS];
}

static void free_call(named_call *call) {
  pdv_error_release(call->error);
  pdvi_record_free(call);
}

void pdvi_named_destroy(named_calls *calls) {
  for (int i = 0; calls && i < BUCKETS; i++) {
    for (named_call *call = calls->buckets[i], *next; call; call = next) {
      next = call->next;
      free_call(call);
    }
  }
  pdvi_record_free(calls);
}

/* These, down to `decide`, need the lock. */

static void drop_hold(named_call *call) {
  if (--call->holds) return;
  named_call **link = bucket_of(call->assembly->named, call->name);
  while (*link != call) link = &(*link)->next;
  *link = call->next;
  free_call(call);
}

static void count_arrival(named_call *call, int rank) {
  atomic_store(&call->requests[rank].has_arrived, true);
  if (!--call->missing && atomic_load(&call->stage) == GATHERING)
    call->latest = pdvi_roll_replica(&call->roll, rank);
}

static void arrive_joined(named_call *call, int rank) {
  pdvi_entry_set_joined(&call->requests[rank].entry, 0);
  count_arrival(call, rank);
}

static named_call *new_call(pdvi_assembly *assembly, const pdvi_member *member, const char *name) {
  pdvi_circle *circle = member->circle;
  named_call *call = pdvi_record_new(member->executor->records,
                                     sizeof *call + (size_t)circle->size * sizeof(pdv_request));
  if (!call) return NULL;
  *call = (named_call){
      .block = call->block,
      .assembly = assembly,
      .circle = circle,
      .missing = circle->size,
      .latest = -1,
      .roll = {&call->requests[0].entry, sizeof(pdv_request), circle->size, circle->replicas}};
  memcpy(call->name, name, strlen(name) + 1);
  for (int rank = 0; rank < circle->size; rank++) {
    pdv_request *request = &call->requests[rank];
    atomic_init(&request->has_arrived, false);
    request->is_open = request->has_callback = false;
    request->out_rows = NULL;
    request->done = NULL;
    if (pdvi_circle_has_joined(circle, rank)) arrive_joined(call, rank);
  }
  call->holds = call->missing;
  return call;
}

/* The oldest call of that name that the member has not arrived in, or a new one. */
static named_call *find_call(pdvi_assembly *assembly, const pdvi_member *member, const char *name,
                             bool *out_is_taken) {
  if (!assembly->named) {
    assembly->named = pdvi_record_new(member->executor->records, sizeof(named_calls));
    if (!assembly->named) return NULL;
    memset(assembly->named->buckets, 0, sizeof assembly->named->buckets);
  }
  named_call **link = bucket_of(assembly->named, name);
  for (; *link; link = &(*link)->next) {
    if ((*link)->circle != member->circle || strcmp((*link)->name, name) != 0) continue;
    const pdv_request *request = &(*link)->requests[member->place.rank];
    if (!atomic_load(&request->has_arrived)) return *link;
    *out_is_taken |= request->is_open;
  }
  return *link = new_call(assembly, member, name);
}

/* Aborts the call with `error`, which it takes, or commits it if that is NULL and nobody is
 * missing. A call that this decides goes on `decided`, to be carried out after the unlock. */
static void decide(named_call *call, pdv_error *error, named_call **decided) {
  if (atomic_load(&call->stage) != GATHERING || (!error && call->missing)) {
    pdv_error_release(error);
    return;
  }
  call->error = error;
  atomic_store(&call->stage, DECIDED);
  call->holds++;
  call->next_decided = *decided;
  *decided = call;
}

static void end(named_call *call) {
  /* From here no callback is added, so the list below can be read without the lock. */
  pthread_mutex_lock(&call->assembly->lock);
  atomic_store(&call->stage, NOTIFYING);
  pthread_mutex_unlock(&call->assembly->lock);
  for (int rank = 0; rank < call->roll.size; rank++)
    if (call->requests[rank].done)
      pdvi_call_done(call->requests[rank].done, call->requests[rank].done_arg, call->error);
  atomic_store(&call->stage, ENDED);
  pdvi_wake(&call->stage);
}

static void note_error(named_call *call, pdv_error *error, int replica) {
  if (!error) return;
  pdvi_label label = {pdvi_kind_name(call->plan.leader->kind), call->name, 0};
  error = pdvi_error_locate(error, pdvi_format_label(&label).text, NULL, replica);
  pthread_mutex_lock(&call->assembly->lock);
  call->error = pdvi_error_prefer(call->error, error);
  pthread_mutex_unlock(&call->assembly->lock);
}

/* Does shares of the move while there are any. The caller holds the call. */
static void help(named_call *call, pdv_executor *executor) {
  while (atomic_load(&call->stage) == MOVING && atomic_load(&call->shares_taken) < call->shares) {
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
  atomic_store(&call->stage, MOVING);
  pdvi_wake(&call->stage);
  help(call, executor);
}

/* Unlocks, and sees each decided call through. `executor` is NULL where calls are only aborted. */
static void unlock_and_carry_out(pdvi_assembly *assembly, named_call *decided,
                                 pdv_executor *executor) {
  pthread_mutex_unlock(&assembly->lock);
  for (named_call *call = decided, *next; call; call = next) {
    next = call->next_decided;
    if (call->error || !executor)
      end(call);
    else
      commit(call, executor);
    pthread_mutex_lock(&assembly->lock);
    drop_hold(call);
    pthread_mutex_unlock(&assembly->lock);
  }
}

static bool is_missing(const void *call, int rank) {
  return !atomic_load(&((const named_call *)call)->requests[rank].has_arrived);
}

static void open_request(named_call *call, const pdvi_member *member, const pdvi_entry *entry,
                         int64_t *out_rows) {
  pdv_request *request = &call->requests[member->place.rank];
  memcpy(&request->entry, entry, offsetof(pdvi_entry, handover) + sizeof entry->handover);
  request->call = call;
  request->is_open = true;
  request->member = *member;
  pdvi_ref(&member->scope->refs);
  request->patience = (pdvi_patience){
      &request->member, {pdvi_kind_name(entry->kind), call->name, 0}, is_missing, call, 0};
  request->started = pdvi_now();
  request->out_rows = out_rows;
}

pdv_error *pdvi_named_start(pdvi_assembly *assembly, const pdvi_member *member, const char *name,
                            const pdvi_entry *entry, int64_t *out_rows, pdv_error *error,
                            pdv_request **out_request) {
  int replica = member->place.replica;
  member->circle->seats[member->place.rank].calls++;
  pdvi_assembly_lock(assembly);
  bool is_taken = false;
  named_call *call = find_call(assembly, member, name, &is_taken);
  if (!call) {
    pthread_mutex_unlock(&assembly->lock);
    pdvi_assembly_depart(assembly, replica, pdvi_out_of_memory());
    return pdvi_error_first(error, pdvi_out_of_memory());
  }
  if (is_taken && !error)
    error =
        pdvi_error_located(PDV_INVALID_ARGUMENT, replica,
                           "replica %d started \"%s\" again before finishing it", replica, name);
  count_arrival(call, member->place.rank);
  named_call *decided = NULL;
  if (error) {
    decide(call, pdvi_blame(error, replica), &decided);
    drop_hold(call);
  } else {
    open_request(call, member, entry, out_rows);
    pdv_request *request = *out_request = &call->requests[member->place.rank];
    decide(call, pdvi_circle_check_open(call->circle, &request->patience.label), &decided);
  }
  unlock_and_carry_out(assembly, decided, member->executor);
  return error;
}

void pdvi_named_set_joined(pdvi_assembly *assembly, const pdvi_member *member, bool is_joined) {
  int rank = member->place.rank;
  named_call *decided = NULL;
  pdvi_assembly_lock(assembly);
  pdvi_seat *seat = &member->circle->seats[rank];
  seat->joined_from = is_joined ? seat->number + 1 : 0;
  bool stands_in = pdvi_circle_has_joined(member->circle, rank);
  for (int i = 0; stands_in && assembly->named && i < BUCKETS; i++) {
    for (named_call *call = assembly->named->buckets[i], *next; call; call = next) {
      next = call->next;
      if (call->circle != member->circle || !is_missing(call, rank)) continue;
      arrive_joined(call, rank);
      decide(call, NULL, &decided);
      drop_hold(call);
    }
  }
  unlock_and_carry_out(assembly, decided, member->executor);
}

/* Gives the call up if its request has waited long enough; returns when to look again. */
static int64_t watch(pdv_request *request) {
  named_call *call = request->call;
  int64_t ask_at = PDVI_NEVER;
  if (atomic_load(&call->stage) != GATHERING) return ask_at;
  pdv_error *error = pdvi_patience_check(&request->patience, request->started, &ask_at);
  if (!error) return ask_at;
  named_call *decided = NULL;
  pthread_mutex_lock(&call->assembly->lock);
  decide(call, error, &decided);
  unlock_and_carry_out(call->assembly, decided, NULL);
  return 0;
}

bool pdv_request_test(pdv_request *request) {
  if (!request) return false;
  pdvi_yield(PDVI_POLL);
  watch(request);
  return atomic_load(&request->call->stage) == ENDED;
}

pdv_error *pdv_request_on_done(pdv_request *request, pdv_done_fn *done, void *arg) {
  if (!request || !done) return pdvi_null_argument(__func__, "request or done");
  named_call *call = request->call;
  pthread_mutex_lock(&call->assembly->lock);
  bool is_taken = request->has_callback;
  request->has_callback = true;
  bool is_late = atomic_load(&call->stage) >= NOTIFYING;
  if (!is_taken && !is_late) {
    request->done = done;
    request->done_arg = arg;
  }
  pthread_mutex_unlock(&call->assembly->lock);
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

static void await_next_stage(pdv_request *request, stage seen) {
  named_call *call = request->call;
  pdvi_waiter waiter = pdvi_waiter_at(&call->stage, call->circle->crowded);
  if (seen == GATHERING) waiter.patience = &request->patience;
  int64_t began = pdvi_trace_clock();
  while (atomic_load(&call->stage) == seen)
    pdvi_waiter_pause(&waiter, waiter.stage == PDVI_SLEEPING ? watch(request) : PDVI_NEVER);
  if (began) pdvi_member_trace_wait(&request->member, seen == GATHERING ? call->latest : -1, began);
}

pdv_error *pdv_request_finish(pdv_request *request, pdv_tensor **out_tensors) {
  if (!request) return pdvi_null_argument(__func__, "request");
  named_call *call = request->call;
  if (pdvi_in_done_callback() && atomic_load(&call->stage) != ENDED)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "a completion callback cannot wait for a request");
  /* A callback may be on another replica's thread, where this one's track is not its to use. */
  int64_t began = pdvi_in_done_callback() ? 0 : pdvi_trace_clock();
  for (stage seen; (seen = atomic_load(&call->stage)) != ENDED; await_next_stage(request, seen))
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
  pthread_mutex_lock(&assembly->lock);
  request->is_open = false;
  drop_hold(call);
  pthread_mutex_unlock(&assembly->lock);
  pdvi_yield(PDVI_STEP);
  return error;
}

void pdvi_named_abort(pdvi_assembly *assembly, int replica) {
  pdv_error *cause = assembly->departures[replica].error;
  named_call *decided = NULL;
  pthread_mutex_lock(&assembly->lock);
  for (int i = 0; assembly->named && i < BUCKETS; i++) {
    for (named_call *call = assembly->named->buckets[i]; call; call = call->next) {
      pdvi_label label = {.op = "the call", .name = call->name};
      if (atomic_load(&call->stage) == GATHERING && pdvi_circle_rank(call->circle, replica) >= 0)
        decide(call, cause ? pdvi_blame(cause, replica) : pdvi_returned_error(&label, replica),
               &decided);
    }
  }
  unlock_and_carry_out(assembly, decided, NULL);
}

void pdvi_named_drain(pdvi_assembly *assembly, int replica) {
  pdv_request *open = NULL;
  pthread_mutex_lock(&assembly->lock);
  for (int i = 0; assembly->named && i < BUCKETS; i++) {
    for (named_call *call = assembly->named->buckets[i]; call; call = call->next) {
      int rank = pdvi_circle_rank(call->circle, replica);
      if (rank < 0 || !call->requests[rank].is_open) continue;
      call->requests[rank].next_open = open;
      open = &call->requests[rank];
    }
  }
  pthread_mutex_unlock(&assembly->lock);
  for (pdv_request *next; open; open = next) {
    next = open->next_open;
    pdv_error_release(pdv_request_finish(open, NULL));
  }
}
