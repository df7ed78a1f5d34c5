#include "cluster/fleet/ballot.h"

#include "base/error.h"
#include "base/text.h"
#include "cluster/fleet/flow.h"
#include "collective/move.h"

/* A process that lives answers a doubt within milliseconds, even if all its replicas are stuck. */
#define GRACE_NANOSECONDS PDVI_SECOND

static bool is_gathering(const pdvi_named_call *call) {
  return atomic_load(&call->stage) == PDVI_GATHERING;
}

static const pdvi_voter *own_voter(const pdvi_named_call *call) {
  const pdvi_bond *bond = pdvi_bond_of(call);
  return &bond->voters[bond->self];
}

/* Whether a member here waits for the call, and so keeps its meeting open. */
static bool is_awaited(const pdvi_named_call *call, bool with_callback) {
  const pdvi_voter *self = own_voter(call);
  for (int i = 0; i < self->count; i++) {
    const pdv_request *request = &call->requests[self->ranks[i]];
    if (request->is_open && (request->done || !with_callback)) return true;
  }
  return false;
}

static void put_title(pdvi_writer *message, const pdvi_title *title, uint64_t serial) {
  pdvi_put_u8(message, (uint8_t)title->sort);
  if (title->sort == PDVI_NAMED_CALL) pdvi_put_text(message, title->name);
  pdvi_put_u64(message, serial);
}

static uint64_t get_title(pdvi_reader *body, pdvi_title *out_title) {
  uint8_t sort = pdvi_get_u8(body);
  *out_title =
      (pdvi_title){sort, sort == PDVI_NAMED_CALL ? pdvi_get_text(body, PDVI_LONGEST_NAME) : "", 0};
  uint64_t serial = pdvi_get_u64(body);
  pdvi_reader_expect(body, sort <= PDVI_JOIN_CALL && serial);
  return serial;
}

void pdvi_ballot_begin(const pdvi_named_call *call, pdvi_news kind, pdvi_writer *message) {
  const pdvi_bond *bond = pdvi_bond_of(call);
  pdvi_message_begin(
      message, (pdvi_heading){kind, bond->sitting->squad->id, call->assembly->number, bond->key});
  put_title(message, &call->title, call->ballot->votes[bond->self].serial);
}

void pdvi_ballot_broadcast(const pdvi_named_call *call, pdvi_writer *message) {
  const pdvi_bond *bond = pdvi_bond_of(call);
  for (int i = 0; i < bond->voter_count; i++)
    if (i != bond->self)
      pdvi_post_send(pdvi_hub_of(call)->cluster, bond->voters[i].process, PDVI_TOPIC_FLEETS,
                     message);
  pdvi_writer_close(message);
}

static void announce(const pdvi_named_call *call, pdvi_news kind, const pdv_error *error) {
  pdvi_writer message;
  pdvi_ballot_begin(call, kind, &message);
  pdvi_put_error(&message, error);
  pdvi_ballot_broadcast(call, &message);
}

static void add_errand(pdvi_hub *hub, pdvi_named_call *call) {
  call->next_decided = NULL;
  *(hub->last_errand ? &hub->last_errand->next_decided : &hub->first_errand) = call;
  hub->last_errand = call;
}

static void hand_over(pdvi_named_call *call, pdvi_stage stage) {
  pdvi_hub *hub = pdvi_hub_of(call);
  add_errand(hub, call);
  atomic_fetch_add(&hub->listener.pending, 1);
  atomic_store(&call->stage, stage);
  pdvi_wake(&call->stage);
}

static void close_call(pdvi_named_call *call) {
  atomic_store(&call->stage, PDVI_ENDED);
  pdvi_wake(&call->stage);
}

static void drop_doubt(pdvi_ballot *ballot) {
  if (ballot->doubt) pdv_error_release(ballot->doubt);
  ballot->doubt = NULL;
}

/* Takes `error`, which may be NULL. Callbacks must not run under the lock. */
static void conclude(pdvi_named_call *call, pdv_error *error) {
  call->error = error ? pdvi_fleet_locate(call->assembly->fleet, error) : NULL;
  drop_doubt(call->ballot);
  if (call->title.sort == PDVI_NAMED_CALL && is_awaited(call, true))
    hand_over(call, PDVI_DECIDED);
  else
    close_call(call);
}

static void move_staged(pdvi_named_call *call) {
  const pdvi_voter *self = own_voter(call);
  for (int i = 0; call->plan.leader->item_count && i < self->count; i++)
    (void)pdvi_move(
        &(pdvi_mover){NULL, &call->roll, &call->plan, self->ranks[i], call->roll.size, NULL});
}

static void decide_if_complete(pdvi_named_call *call) {
  if (call->missing || !call->ballot->has_voted || !is_gathering(call)) return;
  pdv_error *error = pdvi_plan_match(&call->roll, pdvi_named_label(call, NULL), &call->plan);
  bool has_part = !error && call->plan.leader && is_awaited(call, false);
  /* A join is not stalled while the others get on with their calls. */
  if (!error && call->plan.active < call->roll.size)
    atomic_store(&call->circle->named_at, pdvi_now());
  if (has_part && !call->plan.all_staged) {
    drop_doubt(call->ballot);
    hand_over(call, PDVI_MOVING);
    return;
  }
  if (has_part) move_staged(call);
  conclude(call, error);
}

/* A staged call has no later chance to tell the others that buffers here are wrong. So it is not
 * staged if they are, and fails as a flow. */
static void stage_inputs(pdvi_named_call *call) {
  const pdvi_voter *self = own_voter(call);
  bool all_staged = true;
  bool any_buffers = false;
  for (int i = 0; i < self->count; i++) {
    pdvi_entry *entry = &call->requests[self->ranks[i]].entry;
    if (!pdvi_kind_gathers(entry->kind)) pdvi_entry_stage(entry);
    all_staged &= entry->is_staged;
    any_buffers |= entry->has_buffers;
  }
  if (!all_staged || !any_buffers) return;
  pdvi_label label = pdvi_named_label(call, "");
  pdv_error *error = pdvi_check_buffers(&call->roll, 1, &label, call->circle->link->records);
  for (int i = 0; error && i < self->count; i++)
    call->requests[self->ranks[i]].entry.is_staged &=
        !call->requests[self->ranks[i]].entry.has_buffers;
  if (error) pdv_error_release(error);
}

static bool may_vote(const pdvi_named_call *call) {
  const pdvi_voter *self = own_voter(call);
  for (int i = 0; !call->error && i < self->count; i++)
    if (!pdvi_named_has_arrived(call, self->ranks[i])) return false;
  return true;
}

static void vote(pdvi_named_call *call) {
  const pdvi_bond *bond = pdvi_bond_of(call);
  const pdvi_voter *self = own_voter(call);
  call->ballot->has_voted = true;
  call->ballot->votes[bond->self].serial = ++bond->sitting->squad->last_serial;
  if (!call->error) stage_inputs(call);
  pdvi_writer message;
  pdvi_ballot_begin(call, PDVI_NEWS_VOTE, &message);
  pdvi_put_u64(&message, call->title.joins);
  pdvi_put_error(&message, call->error);
  for (int i = 0; !call->error && i < self->count; i++)
    pdvi_put_entry(&message, pdvi_roll_at(&call->roll, self->ranks[i]), call->roll.size);
  pdvi_ballot_broadcast(call, &message);
  decide_if_complete(call);
}

/* Casts what votes it can for calls with this one's title, oldest first. */
static void cast_votes(const pdvi_named_call *like) {
  for (pdvi_named_call *call = *like->bucket; call; call = call->next) {
    if (call->ballot == NULL || call->ballot->has_voted ||
        !pdvi_named_is(call, like->circle, &like->title))
      continue;
    if (!may_vote(call)) return;
    vote(call);
  }
}

/* Takes `error`. For a call that cannot commit anywhere. */
static void fail(pdvi_named_call *call, pdv_error *error) {
  if (!is_gathering(call)) {
    pdv_error_release(error);
    return;
  }
  conclude(call, error);
  cast_votes(call);
}

static void act_on_doubt(pdvi_named_call *call) {
  announce(call, PDVI_NEWS_FAILURE, call->ballot->doubt);
  fail(call, pdv_error_retain(call->ballot->doubt));
}

void pdvi_ballot_review(pdvi_named_call *call, pdv_error *error) {
  pdvi_ballot *ballot = call->ballot;
  if (!error) {
    cast_votes(call);
  } else if (!ballot->has_voted) {
    fail(call, error);
  } else if (is_gathering(call) && !ballot->doubt && is_awaited(call, false)) {
    ballot->doubt = error;
    ballot->doubted_at = pdvi_now();
    announce(call, PDVI_NEWS_DOUBT, error);
  } else {
    pdv_error_release(error);
  }
}

void pdvi_ballot_lose(pdvi_named_call *call, int replica) {
  int rank = call->ballot ? pdvi_circle_rank(call->circle, replica) : -1;
  if (rank >= 0 && is_gathering(call) &&
      !(call->ballot->has_voted && pdvi_named_has_arrived(call, rank)))
    fail(call, pdvi_named_loss(call, replica));
}

static void take_vote(pdvi_bond *bond, int index, pdvi_title *title, uint64_t serial,
                      pdvi_reader *body) {
  const pdvi_voter *voter = &bond->voters[index];
  title->joins = pdvi_get_u64(body);
  pdv_error *error = pdvi_get_error(body);
  bool is_taken = false;
  pdvi_named_call *call =
      body->failed ? NULL
                   : pdvi_named_find(bond->sitting->assembly, bond->link.circle, voter->ranks[0],
                                     title, bond->link.records, &is_taken);
  bool has_memory = call || body->failed;
  for (int i = 0; call && !error && has_memory && i < voter->count; i++)
    has_memory = pdvi_get_entry(body, call, voter->ranks[i]);
  if (!has_memory) pdvi_post_break(bond->sitting->squad->hub->cluster, pdvi_out_of_memory());
  if (!has_memory || !pdvi_reader_end(body) || !call) {
    pdv_error_release(error);
    return;
  }
  call->ballot->votes[index].serial = serial;
  for (int i = 0; i < voter->count; i++) pdvi_named_arrive(call, voter->ranks[i]);
  if (!error && !call->ballot->has_voted) {
    pdvi_label label = pdvi_named_label(call, pdvi_named_op(call));
    error = pdvi_circle_check_open(call->circle, &label);
  }
  if (error)
    fail(call, error);
  else if (call->ballot->has_voted)
    decide_if_complete(call);
  else
    cast_votes(call);
  for (int i = 0; i < voter->count; i++) pdvi_named_drop_hold(call);
}

/* Takes `doubt`. The doubter knows only which processes are late, and this one which of its
 * members.
 */
static pdv_error *sharpen(const pdvi_named_call *call, pdv_error *doubt) {
  const pdvi_voter *self = own_voter(call);
  char names[256];
  pdvi_text list = pdvi_text_in(names, sizeof names);
  int first = -1;
  int missing = 0;
  for (int i = 0; i < self->count; i++) {
    if (pdvi_named_has_arrived(call, self->ranks[i])) continue;
    int replica = pdvi_roll_replica(&call->roll, self->ranks[i]);
    pdvi_text_add(&list, "%sreplica %d", missing++ ? ", " : "", replica);
    if (first < 0) first = replica;
  }
  if (pdv_error_code(doubt) != PDV_DEADLINE_EXCEEDED || !missing || missing == self->count)
    return doubt;
  pdv_error_release(doubt);
  pdvi_label label = pdvi_named_label(call, pdvi_named_op(call));
  return pdvi_error_located(PDV_DEADLINE_EXCEEDED, first, "%s: %s did not arrive by the deadline",
                            pdvi_format_label(&label).text, names);
}

/* Takes `error`. */
static void take_error(pdvi_named_call *call, pdvi_news kind, pdv_error *error) {
  pdvi_ballot *ballot = call->ballot;
  if (kind == PDVI_NEWS_DOUBT && !ballot->has_voted)
    fail(call, sharpen(call, error));
  else if (kind == PDVI_NEWS_DOUBT)
    pdv_error_release(error);
  else if (atomic_load(&call->stage) == PDVI_MOVING)
    ballot->setback = pdvi_error_first(ballot->setback, error);
  else
    fail(call, error);
}

/* NULL if it has ended and gone. */
static pdvi_named_call *find_by_serial(const pdvi_bond *bond, const pdvi_title *title, int index,
                                       uint64_t serial) {
  pdvi_named_call *call = pdvi_named_bucket(bond->sitting->assembly, title);
  while (call && (call->circle != bond->link.circle || call->ballot->votes[index].serial != serial))
    call = call->next;
  return call;
}

void pdvi_ballot_deliver(pdvi_bond *bond, int from, pdvi_news kind, pdvi_reader *body) {
  int index = 0;
  while (index < bond->voter_count && bond->voters[index].process != from) index++;
  pdvi_title title;
  uint64_t serial = get_title(body, &title);
  if (!pdvi_reader_expect(body, index < bond->voter_count && index != bond->self)) return;
  if (kind == PDVI_NEWS_VOTE) {
    take_vote(bond, index, &title, serial, body);
    return;
  }
  pdvi_named_call *call =
      find_by_serial(bond, &title, kind == PDVI_NEWS_NOT_HERE ? bond->self : index, serial);
  if (!call) return;
  if (kind == PDVI_NEWS_NOT_HERE) {
    if (call->ballot->doubt) act_on_doubt(call);
  } else if (kind == PDVI_NEWS_READY) {
    call->ballot->votes[index].tag = pdvi_get_between(body, 0, PDVI_MOST_FLOWS - 1);
    call->ballot->votes[index].is_ready = pdvi_reader_end(body);
  } else if (kind == PDVI_NEWS_SUM) {
    pdvi_reader_expect(body, pdvi_flow_start_sum(call->ballot->flow));
  } else {
    pdv_error *error = pdvi_get_error(body);
    if (pdvi_reader_expect(body, error)) take_error(call, kind, error);
  }
}

void pdvi_ballot_say_not_here(pdvi_hub *hub, int to, const pdvi_heading *heading,
                              pdvi_reader doubt) {
  pdvi_title title;
  uint64_t serial = get_title(&doubt, &title);
  if (doubt.failed) return;
  pdvi_writer message;
  pdvi_message_begin(&message, (pdvi_heading){PDVI_NEWS_NOT_HERE, heading->fleet, heading->meeting,
                                              heading->circle});
  put_title(&message, &title, serial);
  pdvi_post_send(hub->cluster, to, PDVI_TOPIC_FLEETS, &message);
  pdvi_writer_close(&message);
}

static int64_t watch_gathering(pdv_request *request) {
  pdvi_named_call *call = request->call;
  int64_t started = request->started;
  int64_t progress = call->title.sort == PDVI_JOIN_CALL ? atomic_load(&call->circle->named_at) : 0;
  int64_t ask_at = PDVI_NEVER;
  pdv_error *error =
      pdvi_patience_check(&request->patience, progress > started ? progress : started, &ask_at);
  pdvi_assembly_lock(call->assembly);
  if (error) pdvi_ballot_review(call, error);
  if (call->ballot->doubt) {
    ask_at = call->ballot->doubted_at + GRACE_NANOSECONDS;
    if (pdvi_is_past(ask_at)) act_on_doubt(call);
  }
  pdvi_assembly_unlock(call->assembly);
  return ask_at;
}

int64_t pdvi_ballot_watch(pdv_request *request) {
  if (is_gathering(request->call)) return watch_gathering(request);
  /* Only this thread may ask the user's hook. The flow then finds the scope cancelled. */
  pdv_error_release(pdvi_member_cancellation(&request->member, true));
  return PDVI_NEVER;
}

/* With the lock, which it lets go of meanwhile. False if the call is to be visited again. */
static bool run_errand(pdvi_hub *hub, pdvi_named_call *call, bool *out_moved) {
  pdvi_ballot *ballot = call->ballot;
  if (atomic_load(&call->stage) == PDVI_MOVING) {
    pdv_error *error = NULL;
    if (!pdvi_flow_advance(call, out_moved, &error)) return false;
    call->error = error ? pdvi_fleet_locate(call->assembly->fleet, error) : NULL;
    pdv_error_release(ballot->setback);
    ballot->setback = NULL;
    atomic_store(&call->stage, PDVI_DECIDED);
  }
  if (is_awaited(call, true)) {
    pdvi_post_unlock(hub->cluster);
    pdvi_named_notify(call);
    pdvi_post_lock(hub->cluster);
  }
  close_call(call);
  *out_moved = true;
  return true;
}

bool pdvi_ballot_run_errands(pdvi_hub *hub) {
  bool moved = false;
  pdvi_post_lock(hub->cluster);
  for (int left = atomic_load(&hub->listener.pending); left && hub->first_errand; left--) {
    pdvi_named_call *call = hub->first_errand;
    hub->first_errand = call->next_decided;
    if (!hub->first_errand) hub->last_errand = NULL;
    if (run_errand(hub, call, &moved))
      atomic_fetch_sub(&hub->listener.pending, 1);
    else
      add_errand(hub, call);
  }
  pdvi_post_unlock(hub->cluster);
  return moved;
}
