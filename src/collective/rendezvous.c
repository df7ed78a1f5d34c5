#include "collective/rendezvous.h"

#include "base/error.h"
#include "collective/link.h"
#include "runtime/executor.h"

/* The word. COMMITS flips at each commit: no later call can commit without this member, so one bit
 * tells it whether its own did. CLOSED is for good, and comes with the replica that left. */
enum { CLOSED = 1, COMMITS = 2, ARRIVALS_SHIFT = 2, LEAVER_SHIFT = 12, NUMBER_SHIFT = 22 };
enum { RANK_MASK = PDV_MAX_REPLICAS - 1 };

static uint64_t number_in(uint64_t word) { return word >> NUMBER_SHIFT; }

static uint64_t opening(uint64_t number, uint64_t commits) {
  return number << NUMBER_SHIFT | (commits & 1 ? COMMITS : 0);
}

pdvi_circle *pdvi_circle_create(const pdvi_place_in_group *place, bool crowded,
                                pdvi_recycler *records) {
  pdvi_circle *circle =
      pdvi_record_new(records, sizeof *circle + (size_t)place->size * sizeof(pdvi_seat));
  if (!circle) return NULL;
  pdvi_group *group = circle->group = (pdvi_group *)place->group;
  if (group) pdvi_ref(&group->refs);
  circle->replicas = group ? group->members + group->of[place->replica].set : NULL;
  circle->next = NULL;
  circle->link = NULL;
  circle->size = place->size;
  circle->crowded = crowded;
  atomic_init(&circle->word, 0);
  atomic_init(&circle->synced, 0);
  atomic_init(&circle->named_at, 0);
  for (int i = 0; i < 2; i++) {
    atomic_init(&circle->failed_sync[i], 0);
    circle->sync_errors[i] = NULL;
  }
  pthread_mutex_init(&circle->lock, NULL);
  circle->leaver_error = NULL;
  circle->failure_count = 0;
  for (pdvi_seat *seat = circle->seats; seat < circle->seats + circle->size; seat++) {
    seat->number = seat->commits = seat->syncs = 0;
    seat->calls = 0;
    seat->joined_from = 0;
    atomic_init(&seat->waiting_in, 0);
  }
  return circle;
}

void pdvi_circle_destroy(pdvi_circle *circle, pdvi_recycler *own) {
  for (int i = 0; i < circle->failure_count && i < PDVI_FAILURES_KEPT; i++)
    pdv_error_release(circle->failures[i].error);
  pdv_error_release(circle->sync_errors[0]);
  pdv_error_release(circle->sync_errors[1]);
  pdv_error_release(circle->leaver_error);
  pdvi_group_release(circle->group);
  pthread_mutex_destroy(&circle->lock);
  pdvi_record_free_to(own, circle);
}

int pdvi_circle_rank(const pdvi_circle *circle, int replica) {
  if (!circle->group) return replica;
  const struct pdvi_membership *of = &circle->group->of[replica];
  return of->size && circle->group->members + of->set == circle->replicas ? of->rank : -1;
}

static struct pdvi_failure *latest_failure(pdvi_circle *circle) {
  int count = circle->failure_count;
  return count ? &circle->failures[(count - 1) % PDVI_FAILURES_KEPT] : NULL;
}

bool pdvi_circle_has_joined(pdvi_circle *circle, int rank) {
  uint64_t from = circle->seats[rank].joined_from;
  if (!from) return false;
  pthread_mutex_lock(&circle->lock);
  const struct pdvi_failure *latest = latest_failure(circle);
  bool has_ended = latest && latest->last + 1 >= from;
  pthread_mutex_unlock(&circle->lock);
  return !has_ended;
}

/* A failed scope skips every later call with one error, so runs of calls share a record. */
static void note_failure(pdvi_circle *circle, uint64_t number, int replica, pdv_error *error) {
  int count = circle->failure_count;
  struct pdvi_failure *latest = latest_failure(circle);
  if (latest && latest->error == error && latest->replica == replica &&
      latest->last + 1 == number) {
    latest->last = number;
    return;
  }
  struct pdvi_failure *next = &circle->failures[count % PDVI_FAILURES_KEPT];
  if (count >= PDVI_FAILURES_KEPT) pdv_error_release(next->error);
  *next = (struct pdvi_failure){number, number, replica, pdv_error_retain(error)};
  circle->failure_count = count + 1 == 2 * PDVI_FAILURES_KEPT ? PDVI_FAILURES_KEPT : count + 1;
}

/* Aborts call `number`, unless it has been decided. `replica` is blamed if `error` blames none. */
static void abort_call(pdvi_circle *circle, uint64_t number, int replica, pdv_error *error) {
  pthread_mutex_lock(&circle->lock);
  uint64_t word = atomic_load(&circle->word);
  while (number_in(word) == number && !(word & CLOSED)) {
    if (atomic_compare_exchange_weak(&circle->word, &word,
                                     opening(number + 1, 0) | (word & COMMITS))) {
      note_failure(circle, number, replica, error);
      break;
    }
  }
  pthread_mutex_unlock(&circle->lock);
  pdvi_wake(&circle->word);
}

void pdvi_circle_skip(const pdvi_member *member, pdv_error *error) {
  pdvi_circle *circle = member->circle;
  if (circle->link)
    pdvi_linked_skip(member, error);
  else
    abort_call(circle, circle->seats[member->place.rank].number++, member->place.replica, error);
}

bool pdvi_circle_is_ahead_of(const pdvi_circle *circle, int rank) {
  uint64_t word = atomic_load(&circle->word);
  return number_in(word) > circle->seats[rank].number || word >> ARRIVALS_SHIFT & RANK_MASK;
}

void pdvi_circle_close(pdvi_circle *circle, int replica, pdv_error *error) {
  if (error) pthread_mutex_lock(&circle->lock);
  uint64_t word = atomic_load(&circle->word);
  uint64_t mark = CLOSED | (uint64_t)replica << LEAVER_SHIFT;
  while (!(word & CLOSED) && !atomic_compare_exchange_weak(&circle->word, &word, word | mark))
    continue;
  if (error && !(word & CLOSED)) circle->leaver_error = pdvi_blame(error, replica);
  if (error) pthread_mutex_unlock(&circle->lock);
  pdvi_wake(&circle->word);
}

pdv_error *pdvi_circle_check_open(pdvi_circle *circle, const pdvi_label *label) {
  uint64_t word = atomic_load(&circle->word);
  if (!(word & CLOSED)) return NULL;
  pthread_mutex_lock(&circle->lock);
  pdv_error *error = pdv_error_retain(circle->leaver_error);
  pthread_mutex_unlock(&circle->lock);
  return error ? error : pdvi_returned_error(label, (int)(word >> LEAVER_SHIFT & RANK_MASK));
}

/* Why the call did not commit, given the word that showed it. */
static pdv_error *why_not(pdvi_circle *circle, const pdvi_label *label, uint64_t word) {
  if (number_in(word) <= label->number) return pdvi_circle_check_open(circle, label);
  pdv_error *error = NULL;
  pthread_mutex_lock(&circle->lock);
  for (int i = 0; i < circle->failure_count && i < PDVI_FAILURES_KEPT; i++)
    if (circle->failures[i].first <= label->number && label->number <= circle->failures[i].last)
      error = pdvi_blame(circle->failures[i].error, circle->failures[i].replica);
  pthread_mutex_unlock(&circle->lock);
  if (error) return error;
  /* As a cancellation, it gives way to the real error in what the job reports. */
  return pdvi_error_located(PDV_CANCELLED, -1, "%s: the other replicas gave it up long ago",
                            pdvi_format_label(label).text);
}

static bool is_missing(const void *call, int rank) {
  const pdvi_patience *patience = call;
  const pdvi_seat *seat = &patience->member->circle->seats[rank];
  return atomic_load_explicit(&seat->waiting_in, memory_order_relaxed) !=
         patience->label.number + 1;
}

/* Returns the word that decided the call. */
static uint64_t await_decision(const pdvi_member *member, const pdvi_label *label) {
  pdvi_circle *circle = member->circle;
  pdvi_waiter waiter = pdvi_waiter_at(&circle->word, circle->crowded);
  pdvi_patience patience = {member, *label, is_missing, &patience, 0};
  for (;;) {
    uint64_t word = atomic_load(&circle->word);
    if (number_in(word) != label->number || word & CLOSED) return word;
    if (waiter.stage == PDVI_SLEEPING && pdvi_entry_is_joined(pdvi_member_entry(member)) &&
        atomic_load(&circle->named_at) > waiter.started)
      waiter.started = atomic_load(&circle->named_at);
    pdv_error *error = pdvi_patience_pause(&patience, &waiter, NULL);
    if (!error) continue;
    abort_call(circle, label->number, -1, error);
    pdv_error_release(error);
  }
}

/* `out_is_last`: this member's arrival committed the call. */
static pdv_error *arrive(const pdvi_member *member, const pdvi_label *label, bool *out_is_last) {
  pdvi_circle *circle = member->circle;
  pdvi_seat *seat = &circle->seats[member->place.rank];
  uint64_t number = label->number;
  atomic_store_explicit(&seat->waiting_in, number + 1, memory_order_relaxed);
  atomic_int *latest = &circle->latest[seat->commits & 1];
  int64_t began = pdvi_trace_clock();
  if (began) atomic_store_explicit(latest, member->place.replica, memory_order_relaxed);
  /* A guess, which saves fetching the line once to read and again to write. */
  uint64_t word = opening(number, seat->commits);
  uint64_t next = 0;
  do {
    if (number_in(word) != number || word & CLOSED) return why_not(circle, label, word);
    *out_is_last = (int)(word >> ARRIVALS_SHIFT & RANK_MASK) == circle->size - 1;
    next = *out_is_last ? opening(number + 1, seat->commits + 1) : word + (1U << ARRIVALS_SHIFT);
  } while (!atomic_compare_exchange_weak(&circle->word, &word, next));
  if (*out_is_last) {
    pdvi_wake(&circle->word);
    return NULL;
  }
  word = await_decision(member, label);
  bool has_committed = (word ^ next) & COMMITS;
  if (began) pdvi_member_trace_wait(member, has_committed ? atomic_load(latest) : -1, began);
  return has_committed ? NULL : why_not(circle, label, word);
}

/* Whether every member can check every entry itself. In a large group that would be quadratic, and
 * an annex must not be read after its owner has left with an error. */
static bool each_may_plan(const pdvi_roll *roll) {
  if (roll->size > PDVI_FEW_BUFFERS) return false;
  for (int rank = 0; rank < roll->size; rank++)
    __builtin_prefetch(pdvi_roll_at(roll, rank)->staged);
  for (int rank = 0; rank < roll->size; rank++)
    if (pdvi_roll_at(roll, rank)->annex) return false;
  return true;
}

pdv_error *pdvi_meet(const pdvi_member *member, pdvi_roll *out_roll, pdvi_plan *out_plan) {
  pdvi_circle *circle = member->circle;
  pdvi_seat *seat = &circle->seats[member->place.rank];
  pdvi_label label = {pdvi_kind_name(pdvi_member_entry(member)->kind), NULL, seat->number++};
  bool is_last = false;
  pdv_error *error = arrive(member, &label, &is_last);
  if (error) return error;
  *out_roll = (pdvi_roll){&circle->seats[0].entries[seat->commits++ & 1], sizeof(pdvi_seat),
                          circle->size, circle->replicas};
  pdvi_recycler *records = member->executor->records;
  if (each_may_plan(out_roll)) return pdvi_plan_call(out_roll, label, records, out_plan);
  if (is_last) error = pdvi_plan_call(out_roll, label, records, &circle->plan);
  error = pdvi_member_sync(member, error);
  if (error) return error;
  *out_plan = circle->plan;
  out_plan->all_staged = false; /* every member would read every input */
  return NULL;
}

pdv_error *pdvi_member_sync(const pdvi_member *member, pdv_error *error) {
  pdvi_circle *circle = member ? member->circle : NULL;
  if (!circle) return error;
  uint64_t index = ++circle->seats[member->place.rank].syncs;
  pdv_error **shared = &circle->sync_errors[index & 1];
  if (error) {
    pthread_mutex_lock(&circle->lock);
    bool is_first = atomic_exchange(&circle->failed_sync[index & 1], index) != index;
    *shared = is_first ? pdvi_error_first(error, *shared) : pdvi_error_prefer(*shared, error);
    pthread_mutex_unlock(&circle->lock);
  }
  uint64_t everyone = index * (uint64_t)circle->size;
  if (atomic_fetch_add(&circle->synced, 1) + 1 == everyone) {
    pdvi_wake(&circle->synced);
  } else {
    pdvi_waiter waiter = pdvi_waiter_at(&circle->synced, circle->crowded);
    int64_t began = pdvi_trace_clock();
    while (atomic_load(&circle->synced) < everyone) pdvi_waiter_pause(&waiter, PDVI_NEVER);
    if (began) pdvi_member_trace_wait(member, -1, began);
  }
  return atomic_load(&circle->failed_sync[index & 1]) == index ? pdv_error_retain(*shared) : NULL;
}
