/* The meetings of a fleet: their numbers, their circles' links, and who has left them.
 *
 * A run starts a new count. So processes that made different numbers of calls after an error are
 * in step again at their next run. */
#include "base/error.h"
#include "cluster/fleet/ballot.h"

enum { RUN_SHIFT = 32, ALL_REPLICAS = -1 };

static bool is_run(uint64_t meeting) { return !(uint32_t)meeting; }

static struct pdvi_hub_bucket *bucket_of(const pdvi_squad *squad, uint64_t meeting) {
  return &squad->hub->buckets[(meeting + (meeting >> RUN_SHIFT)) % PDVI_HUB_BUCKETS];
}

static pdvi_sitting *find_sitting(const pdvi_squad *squad, uint64_t meeting) {
  pdvi_sitting *at = bucket_of(squad, meeting)->sittings;
  while (at && (at->squad != squad || at->assembly->number != meeting)) at = at->next;
  return at;
}

bool pdvi_meeting_is_over(const pdvi_squad *squad, uint64_t meeting) {
  return !pdvi_meeting_is_after(meeting, squad->last_meeting) && !find_sitting(squad, meeting);
}

uint64_t pdvi_meetings_over_until(const pdvi_squad *squad) {
  uint64_t until = squad->last_meeting;
  for (int i = 0; i < PDVI_HUB_BUCKETS; i++)
    for (const pdvi_sitting *at = squad->hub->buckets[i].sittings; at; at = at->next)
      if (at->squad == squad && !pdvi_meeting_is_after(at->assembly->number, until))
        until = at->assembly->number - 1;
  return until;
}

/* `to` may be this process, which stands for all the others. */
static void send_departure(const pdvi_squad *squad, uint64_t meeting, int replica,
                           const pdv_error *error, int to) {
  pdvi_writer message;
  pdvi_message_begin(&message, (pdvi_heading){PDVI_NEWS_DEPARTURE, squad->id, meeting, 0});
  pdvi_put_i32(&message, replica);
  pdvi_put_error(&message, error);
  if (to == squad->fleet.process)
    pdvi_squad_broadcast(squad, &message);
  else
    pdvi_post_send(squad->hub->cluster, to, PDVI_TOPIC_FLEETS, &message);
  pdvi_writer_close(&message);
}

static void fail_calls(const pdvi_assembly *assembly, int replica) {
  for (pdvi_named_call *call = NULL; (call = pdvi_named_next(assembly, call));)
    pdvi_ballot_lose(call, replica);
}

static void announce_departure(pdvi_assembly *assembly, int replica, pdv_error *error) {
  const pdvi_squad *squad = pdvi_squad_of(assembly->fleet);
  /* The others will fail the calls that have no vote from here, so none may get one for it. */
  fail_calls(assembly, replica);
  /* An op that ends well has made its one call, and a message for each would double the cost. */
  if (error || assembly->sitting->has_callbacks)
    send_departure(squad, assembly->number, replica, error, squad->fleet.process);
}

static void lose_replica(pdvi_assembly *assembly, int replica, pdv_error *error) {
  pdvi_assembly_lose(assembly, replica, error);
  fail_calls(assembly, replica);
}

void pdvi_sitting_lose_process(pdvi_sitting *sitting, int process, pdv_error *error) {
  const pdvi_fleet *fleet = &sitting->squad->fleet;
  for (int replica = 0; replica < fleet->count; replica++)
    if (fleet->process_of[replica] == process) lose_replica(sitting->assembly, replica, error);
}

static void take_departure(pdvi_sitting *sitting, int from, pdvi_reader *body) {
  const pdvi_fleet *fleet = &sitting->squad->fleet;
  int replica = pdvi_get_between(body, ALL_REPLICAS, fleet->count - 1);
  pdv_error *error = pdvi_get_error(body);
  pdvi_reader_expect(body, replica == ALL_REPLICAS || fleet->process_of[replica] == from);
  if (pdvi_reader_end(body) && replica == ALL_REPLICAS)
    pdvi_sitting_lose_process(sitting, from, error);
  else if (!body->failed)
    lose_replica(sitting->assembly, replica, error);
  pdv_error_release(error);
}

static pdvi_bond *find_bond(const pdvi_sitting *sitting, uint64_t key) {
  pdvi_bond *bond = sitting->bonds;
  while (bond && bond->key != key) bond = bond->next;
  return bond;
}

void pdvi_sitting_deliver(pdvi_squad *squad, int from, const pdvi_heading *heading,
                          pdvi_reader *body) {
  pdvi_sitting *sitting = find_sitting(squad, heading->meeting);
  pdvi_bond *bond = sitting ? find_bond(sitting, heading->circle) : NULL;
  if (sitting && heading->kind == PDVI_NEWS_DEPARTURE) {
    take_departure(sitting, from, body);
  } else if (bond) {
    pdvi_ballot_deliver(bond, from, heading->kind, body);
  } else if (sitting || pdvi_meeting_is_after(heading->meeting, squad->last_meeting)) {
    if (heading->kind == PDVI_NEWS_DOUBT)
      pdvi_ballot_say_not_here(squad->hub, from, heading, *body);
    pdvi_notes_add(squad->hub, &bucket_of(squad, heading->meeting)->early, from, heading, body);
    squad->early_ops += !is_run(heading->meeting);
  } else if (heading->kind == PDVI_NEWS_VOTE) {
    send_departure(squad, heading->meeting, ALL_REPLICAS, NULL, from);
  }
}

typedef struct wanted {
  const pdvi_squad *squad;
  uint64_t first, last; /* meetings */
} wanted;

static bool is_wanted(const pdvi_note *note, const void *arg) {
  const wanted *of = arg;
  return note->heading.fleet == of->squad->id &&
         !pdvi_meeting_is_after(of->first, note->heading.meeting) &&
         !pdvi_meeting_is_after(note->heading.meeting, of->last);
}

/* Those that still cannot be delivered are kept again, and a doubt is answered again. */
static void replay(pdvi_squad *squad, pdvi_notes *notes, uint64_t first, uint64_t last) {
  if (!notes->first) return;
  pdvi_note *taken = pdvi_notes_take(notes, is_wanted, &(wanted){squad, first, last}, true);
  for (const pdvi_note *note = taken; note; note = note->next)
    squad->early_ops -= !is_run(note->heading.meeting);
  pdvi_hub_replay(squad->hub, taken);
}

static void replay_meeting(pdvi_squad *squad, uint64_t meeting) {
  replay(squad, &bucket_of(squad, meeting)->early, meeting, meeting);
}

static uint64_t next_meeting(pdvi_squad *squad, const pdvi_op *op) {
  uint64_t before = squad->last_meeting;
  if (op->role != PDVI_RUNS_CALLBACK) return ++squad->last_meeting;
  squad->last_meeting = ((before >> RUN_SHIFT) + 1) << RUN_SHIFT;
  for (int i = 0; squad->early_ops && i < PDVI_HUB_BUCKETS; i++)
    replay(squad, &squad->hub->buckets[i].early, before + 1, squad->last_meeting - 1);
  return squad->last_meeting;
}

/* Takes the lock, and keeps it. A send or recv gives its scope's mailbox an alias even if it fails,
 * as it may have worked in the other processes. */
static uint64_t take_turn(pdvi_squad *squad, const pdv_scope *scope, const pdvi_op *op) {
  pdvi_mailbox *mailbox = NULL;
  pdv_error *error = pdvi_op_passes_messages(op)
                         ? pdvi_scope_mailbox(pdvi_scope_for_messages(scope), &mailbox)
                         : NULL;
  pdvi_post_lock(squad->hub->cluster);
  uint64_t meeting = next_meeting(squad, op);
  if (error) pdvi_post_break(squad->hub->cluster, error);
  if (mailbox) pdvi_mailbox_alias(squad, mailbox, meeting);
  pdvi_mailbox_release(mailbox); /* the scope still has it */
  return meeting;
}

static void turn_down(pdvi_squad *squad, uint64_t meeting, pdv_error *error) {
  pdv_error *blamed = pdvi_blame(error, squad->fleet.here[0]);
  send_departure(squad, meeting, ALL_REPLICAS, blamed, squad->fleet.process);
  pdv_error_release(blamed);
  replay_meeting(squad, meeting);
}

void pdvi_sitting_skip(pdvi_fleet *fleet, const pdv_scope *scope, const pdvi_op *op,
                       pdv_error *error) {
  pdvi_squad *squad = pdvi_squad_of(fleet);
  turn_down(squad, take_turn(squad, scope, op), error);
  pdvi_letters_sweep(squad, pdvi_op_has_callback(op));
  pdvi_post_unlock(squad->hub->cluster);
}

/* Ids are each process's own affair, so a group is known by its level and members. */
static uint64_t key_of(const pdvi_circle *circle) {
  if (!circle->group) return 0;
  uint64_t key = (uint64_t)circle->group->level + 2;
  for (int rank = 0; rank < circle->size; rank++) {
    key = (key ^ (uint64_t)(circle->replicas[rank] + 1) << 8) * UINT64_C(0x9E3779B97F4A7C15);
    key ^= key >> 29;
  }
  return key | 1;
}

static int process_at(const pdvi_fleet *fleet, const pdvi_circle *circle, int rank) {
  return fleet->process_of[circle->replicas ? circle->replicas[rank] : rank];
}

/* From the end, since a process's replicas nearly always follow one another. */
static pdvi_voter *voter_for(pdvi_bond *bond, int process) {
  for (int i = bond->voter_count - 1; i >= 0; i--)
    if (bond->voters[i].process == process) return &bond->voters[i];
  bond->voters[bond->voter_count] = (pdvi_voter){.process = process};
  return &bond->voters[bond->voter_count++];
}

static void list_voters(pdvi_bond *bond, const pdvi_fleet *fleet, int16_t *ranks) {
  const pdvi_circle *circle = bond->link.circle;
  for (int rank = 0; rank < circle->size; rank++)
    voter_for(bond, process_at(fleet, circle, rank))->count++;
  for (pdvi_voter *voter = bond->voters; voter < bond->voters + bond->voter_count; voter++) {
    voter->ranks = ranks;
    ranks += voter->count;
    voter->count = 0;
  }
  for (int rank = 0; rank < circle->size; rank++) {
    pdvi_voter *voter = voter_for(bond, process_at(fleet, circle, rank));
    voter->ranks[voter->count++] = (int16_t)rank;
  }
  bond->self = (int)(voter_for(bond, fleet->process) - bond->voters);
}

static bool is_all_here(const pdvi_fleet *fleet, const pdvi_circle *circle) {
  int rank = 0;
  while (rank < circle->size && process_at(fleet, circle, rank) == fleet->process) rank++;
  return rank == circle->size;
}

static bool link_circle(pdvi_assembly *assembly, pdvi_circle *circle) {
  pdvi_sitting *sitting = assembly->sitting;
  pdvi_squad *squad = sitting->squad;
  if (is_all_here(&squad->fleet, circle)) return true;
  uint64_t key = key_of(circle);
  pdvi_bond *bond = find_bond(sitting, key);
  if (!bond) {
    size_t voter_bytes = (size_t)(squad->peer_count + 1) * sizeof(pdvi_voter);
    bond = pdvi_bytes_new(squad->hub->records,
                          sizeof *bond + voter_bytes + (size_t)circle->size * sizeof(int16_t));
    if (!bond) return false;
    *bond = (pdvi_bond){.link = {.circle = circle, .records = squad->hub->records},
                        .next = sitting->bonds,
                        .sitting = sitting,
                        .key = key,
                        .voters = (pdvi_voter *)(bond + 1)};
    list_voters(bond, &squad->fleet, (int16_t *)((char *)bond->voters + voter_bytes));
    bond->link.ballot_bytes = pdvi_ballot_bytes(bond->voter_count);
    sitting->bonds = bond;
  }
  circle->link = &bond->link;
  replay_meeting(squad, assembly->number);
  return true;
}

static bool seat(pdvi_squad *squad, pdvi_assembly *assembly, const pdvi_op *op) {
  pdvi_sitting *sitting = assembly->sitting = pdvi_record_new(squad->hub->records, sizeof *sitting);
  if (!sitting) return false;
  struct pdvi_hub_bucket *bucket = bucket_of(squad, assembly->number);
  *sitting = (pdvi_sitting){.block = sitting->block,
                            .next = bucket->sittings,
                            .squad = squad,
                            .assembly = assembly,
                            .has_callbacks = pdvi_op_has_callback(op)};
  bucket->sittings = sitting;
  if (!link_circle(assembly, assembly->everyone)) return false;
  for (int i = 0; squad->has_losses && i < squad->peer_count; i++)
    if (squad->peers[i].loss)
      pdvi_sitting_lose_process(sitting, squad->peers[i].process, squad->peers[i].loss);
  return true;
}

static pdv_error *open_meeting(pdvi_assembly *assembly, const pdvi_job *job) {
  pdvi_squad *squad = pdvi_squad_of(assembly->fleet);
  assembly->number = take_turn(squad, job->scope, job->op);
  pdv_error *error = seat(squad, assembly, job->op) ? NULL : pdvi_out_of_memory();
  if (error) turn_down(squad, assembly->number, error);
  pdvi_post_unlock(squad->hub->cluster);
  return error;
}

static void close_meeting(pdvi_assembly *assembly) {
  pdvi_sitting *sitting = assembly->sitting;
  if (!sitting) return;
  pdvi_squad *squad = sitting->squad;
  pdvi_post_lock(squad->hub->cluster);
  pdvi_sitting **link = &bucket_of(squad, assembly->number)->sittings;
  while (*link != sitting) link = &(*link)->next;
  *link = sitting->next;
  if (pdvi_named_next(assembly, NULL))
    send_departure(squad, assembly->number, ALL_REPLICAS, NULL, squad->fleet.process);
  replay_meeting(squad, assembly->number);
  pdvi_letters_sweep(squad, sitting->has_callbacks);
  pdvi_named_destroy(assembly->named);
  assembly->named = NULL;
  for (pdvi_bond *bond = sitting->bonds, *next; bond; bond = next) {
    next = bond->next;
    pdvi_bytes_free(bond);
  }
  pdvi_record_free_to(squad->hub->records, sitting);
  pdvi_post_unlock(squad->hub->cluster);
}

static pdv_cluster *cluster_of(pdvi_fleet *fleet) { return pdvi_squad_of(fleet)->hub->cluster; }
static void lock(pdvi_fleet *fleet) { pdvi_post_lock(cluster_of(fleet)); }
static void unlock(pdvi_fleet *fleet) { pdvi_post_unlock(cluster_of(fleet)); }
static void poll_once(pdvi_fleet *fleet) { pdvi_post_poll(cluster_of(fleet)); }

static void pause_once(pdvi_fleet *fleet, pdvi_waiter *waiter, int64_t deadline) {
  pdvi_post_pause(cluster_of(fleet), waiter, deadline);
}

const pdvi_linker pdvi_fleet_linker = {.lock = lock,
                                       .unlock = unlock,
                                       .open = open_meeting,
                                       .close = close_meeting,
                                       .poll = poll_once,
                                       .pause = pause_once,
                                       .watch = pdvi_ballot_watch,
                                       .send = pdvi_letter_send,
                                       .fetch = pdvi_letter_fetch,
                                       .end_step = pdvi_letters_end_step,
                                       .link = link_circle,
                                       .announce_departure = announce_departure,
                                       .review = pdvi_ballot_review};
