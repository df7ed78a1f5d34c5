#include "collective/rendezvous.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "runtime/context.h"
#include "runtime/executor.h"

/* The word. COMMITS flips at each commit: no later call can commit without this member, so one bit
 * tells it whether its own did. CLOSED is for good, and comes with the rank that left. */
enum { CLOSED = 1, COMMITS = 2, ARRIVALS_SHIFT = 2, LEAVER_SHIFT = 12, NUMBER_SHIFT = 22 };
enum { RANK_MASK = PDV_MAX_REPLICAS - 1 };

/* Up to this size every member checks every entry. Beyond it that would be quadratic, so the last
 * to arrive checks for all, at the price of a barrier. */
enum { SMALL_GROUP = 8 };

/* A member that lags behind more distinct failures than this gets a vaguer message. */
enum { FAILURES_KEPT = 8 };

typedef struct seat {
  /* Calls use the two in turn: a peer may still read the last call's, but not the one before. */
  pdvi_entry entries[2];
  _Alignas(PDVI_CACHE_LINE) unsigned turn;
  uint64_t meeting_id; /* the rest is about that meeting */
  uint64_t number;
  uint64_t commits;
  uint64_t syncs;
  atomic_uint_fast64_t waiting_in; /* only for naming who is missing */
} seat;

struct pdvi_group {
  int size;
  bool crowded;
  _Alignas(PDVI_CACHE_LINE) atomic_uint_fast64_t meetings;
  pthread_mutex_t lock; /* guards its meetings' errors */
  seat seats[];
};

typedef struct meeting {
  pdvi_block block;
  pdvi_meeting base;
  pdvi_group *group;
  uint64_t id;

  _Alignas(PDVI_CACHE_LINE) atomic_uint_fast64_t word;
  _Alignas(PDVI_CACHE_LINE) atomic_uint_fast64_t synced;
  atomic_uint_fast64_t
      failed_sync[2]; /* by parity: the next sync may fail while this one is read */

  _Alignas(PDVI_CACHE_LINE) pdv_error *sync_errors[2];
  pdv_error *leaver_error;
  int failure_count;
  pdvi_plan plan;
  struct failure {
    uint64_t first, last;
    pdv_error *error;
  } failures[FAILURES_KEPT];
} meeting;

static meeting *meeting_of(pdvi_meeting *base) {
  return (meeting *)((char *)base - offsetof(meeting, base));
}

static uint64_t number_in(uint64_t word) { return word >> NUMBER_SHIFT; }

static uint64_t opening(uint64_t number, uint64_t commits) {
  return number << NUMBER_SHIFT | (commits & 1 ? COMMITS : 0);
}

static uint64_t call_tag(const meeting *self, uint64_t number) { return self->id << 32 ^ number; }

pdvi_group *pdvi_group_create(int size, bool crowded) {
  pdvi_group *group = pdvi_allocate_zeroed(sizeof *group + (size_t)size * sizeof(seat));
  if (!group) return NULL;
  group->size = size;
  group->crowded = crowded;
  pthread_mutex_init(&group->lock, NULL);
  return group;
}

void pdvi_group_destroy(pdvi_group *group) {
  if (group) pthread_mutex_destroy(&group->lock);
  pdvi_free(group);
}

static seat *take_seat(const meeting *self, int rank) {
  seat *mine = &self->group->seats[rank];
  if (mine->meeting_id != self->id) {
    mine->meeting_id = self->id;
    mine->number = mine->commits = mine->syncs = 0;
  }
  return mine;
}

static void note_failure(meeting *self, uint64_t number, pdv_error *error) {
  struct failure *latest =
      &self->failures[(self->failure_count + FAILURES_KEPT - 1) % FAILURES_KEPT];
  if (self->failure_count && latest->error == error && latest->last + 1 == number) {
    latest->last = number;
    return;
  }
  struct failure *next = &self->failures[self->failure_count % FAILURES_KEPT];
  if (self->failure_count >= FAILURES_KEPT) pdv_error_release(next->error);
  *next = (struct failure){number, number, pdv_error_retain(error)};
  if (++self->failure_count == 2 * FAILURES_KEPT) self->failure_count = FAILURES_KEPT;
}

/* Aborts call `number`, unless it has been decided. Takes `error`. */
static void abort_call(meeting *self, uint64_t number, pdv_error *error) {
  pthread_mutex_lock(&self->group->lock);
  uint64_t word = atomic_load(&self->word);
  while (number_in(word) == number && !(word & CLOSED)) {
    if (atomic_compare_exchange_weak(&self->word, &word,
                                     opening(number + 1, 0) | (word & COMMITS))) {
      note_failure(self, number, error);
      break;
    }
  }
  pthread_mutex_unlock(&self->group->lock);
  pdvi_wake(&self->word);
  pdv_error_release(error);
}

static pdv_error *blame(pdv_error *error, int rank) {
  return pdvi_error_locate(pdv_error_retain(error), "before a collective", NULL, rank);
}

static void skip(pdvi_meeting *base, int rank, pdv_error *error) {
  meeting *self = meeting_of(base);
  abort_call(self, take_seat(self, rank)->number++, blame(error, rank));
}

static void leave(pdvi_meeting *base, int rank, pdv_error *error) {
  meeting *self = meeting_of(base);
  if (error) pthread_mutex_lock(&self->group->lock);
  uint64_t word = atomic_load(&self->word);
  uint64_t mark = CLOSED | (uint64_t)rank << LEAVER_SHIFT;
  while (!(word & CLOSED) && !atomic_compare_exchange_weak(&self->word, &word, word | mark))
    continue;
  if (error && !(word & CLOSED)) self->leaver_error = blame(error, rank);
  if (error) pthread_mutex_unlock(&self->group->lock);
  pdvi_wake(&self->word);
}

static void destroy(pdvi_meeting *base) {
  meeting *self = meeting_of(base);
  for (int i = 0; i < self->failure_count && i < FAILURES_KEPT; i++)
    pdv_error_release(self->failures[i].error);
  pdv_error_release(self->sync_errors[0]);
  pdv_error_release(self->sync_errors[1]);
  pdv_error_release(self->leaver_error);
  pdvi_record_free(self);
}

pdvi_meeting *pdvi_meeting_create(pdvi_group *group, pdvi_recycler *records) {
  static const pdvi_meeting_table table = {skip, leave, destroy};
  meeting *self = pdvi_record_new(records, sizeof *self);
  if (!self) return NULL;
  self->base.table = &table;
  self->group = group;
  self->id = atomic_fetch_add_explicit(&group->meetings, 1, memory_order_relaxed) + 1;
  atomic_init(&self->word, 0);
  atomic_init(&self->synced, 0);
  for (int i = 0; i < 2; i++) {
    atomic_init(&self->failed_sync[i], 0);
    self->sync_errors[i] = NULL;
  }
  self->leaver_error = NULL;
  self->failure_count = 0;
  return &self->base;
}

pdvi_entry *pdvi_member_entry(const pdvi_member *member) {
  seat *mine = &meeting_of(member->meeting)->group->seats[member->rank];
  return &mine->entries[mine->turn];
}

/* Why call `number` did not commit, given the word that showed it. */
static pdv_error *why_not(meeting *self, const char *op, uint64_t number, uint64_t word) {
  pdv_error *error = NULL;
  pthread_mutex_lock(&self->group->lock);
  for (int i = 0; i < self->failure_count && i < FAILURES_KEPT; i++)
    if (self->failures[i].first <= number && number <= self->failures[i].last)
      error = pdv_error_retain(self->failures[i].error);
  if (number_in(word) <= number) error = pdv_error_retain(self->leaver_error);
  pthread_mutex_unlock(&self->group->lock);
  if (error) return error;
  if (number_in(word) > number)
    return pdvi_error_located(PDV_ABORTED, -1,
                              "%s, call %" PRIu64 ": the other replicas gave it up long ago", op,
                              number + 1);
  int leaver = (int)(word >> LEAVER_SHIFT & RANK_MASK);
  return pdvi_error_located(PDV_FAILED_PRECONDITION, leaver,
                            "%s, call %" PRIu64 ": replica %d returned without making it", op,
                            number + 1, leaver);
}

/* The first member that is not waiting in the call, or -1; `list` gets them all. */
static int list_missing(const meeting *self, uint64_t number, pdvi_text *list) {
  int first = -1;
  for (int rank = 0; rank < self->group->size; rank++) {
    const seat *other = &self->group->seats[rank];
    if (atomic_load_explicit(&other->waiting_in, memory_order_relaxed) == call_tag(self, number))
      continue;
    pdvi_text_add(list, "%sreplica %d", first < 0 ? "" : ", ", rank);
    if (first < 0) first = rank;
  }
  return first;
}

/* The slow part of a wait: gives the call up or reports a stall if it is time, and returns when to
 * look again. */
static int64_t watch(const pdvi_member *member, const char *op, uint64_t number, int64_t started,
                     int *stalls) {
  meeting *self = meeting_of(member->meeting);
  pdv_context *context = member->executor->context;
  int64_t deadline = member->job->deadline != PDVI_NEVER
                         ? member->job->deadline
                         : pdvi_after(started, context->options.collective_seconds);
  int64_t stall_at = pdvi_after(started, context->options.stall_seconds * (*stalls + 1));
  int64_t now = pdvi_now();
  pdv_error *cancelled = pdvi_job_cancellation(member->job, true);
  if (!cancelled && now < deadline && now < stall_at) return pdvi_sooner(deadline, stall_at);

  char names[256];
  pdvi_text list = pdvi_text_in(names, sizeof names);
  int missing = list_missing(self, number, &list);
  double waited = (double)(now - started) / PDVI_SECOND;
  if (cancelled) {
    abort_call(self, number,
               pdvi_error_located(PDV_CANCELLED, member->rank,
                                  "%s, call %" PRIu64 ": replica %d stopped waiting for %s: %s", op,
                                  number + 1, member->rank, names, pdv_error_message(cancelled)));
    pdv_error_release(cancelled);
  } else if (now >= deadline) {
    abort_call(self, number,
               pdvi_error_located(PDV_DEADLINE_EXCEEDED, missing,
                                  "%s, call %" PRIu64
                                  ": %s did not arrive by the deadline; replica "
                                  "%d waited %.3f s",
                                  op, number + 1, names, member->rank, waited));
  } else {
    ++*stalls;
    pdv_event event = {.kind = PDV_EVENT_STALL, .replica = missing, .op = op};
    pdvi_events_send(&context->events, event,
                     "%s, call %" PRIu64 ": replica %d has waited %.1f s for %s", op, number + 1,
                     member->rank, waited, names);
  }
  return now;
}

/* Returns the word that decided the call. */
static uint64_t await_decision(const pdvi_member *member, const char *op, uint64_t number) {
  meeting *self = meeting_of(member->meeting);
  pdvi_waiter waiter = pdvi_waiter_at(&self->word, self->group->crowded);
  int stalls = 0;
  for (;;) {
    uint64_t word = atomic_load(&self->word);
    if (number_in(word) != number || word & CLOSED) return word;
    bool is_slow = waiter.stage == PDVI_SLEEPING;
    pdvi_waiter_pause(&waiter,
                      is_slow ? watch(member, op, number, waiter.started, &stalls) : PDVI_NEVER);
  }
}

/* `out_is_last`: this member's arrival committed the call. */
static pdv_error *arrive(const pdvi_member *member, seat *mine, uint64_t number,
                         bool *out_is_last) {
  meeting *self = meeting_of(member->meeting);
  const char *op = pdvi_kind_name(mine->entries[mine->turn].kind);
  atomic_store_explicit(&mine->waiting_in, call_tag(self, number), memory_order_relaxed);
  /* A guess, which saves fetching the line once to read and again to write. */
  uint64_t word = opening(number, mine->commits);
  uint64_t next = 0;
  do {
    if (number_in(word) != number || word & CLOSED) return why_not(self, op, number, word);
    *out_is_last = (int)(word >> ARRIVALS_SHIFT & RANK_MASK) == self->group->size - 1;
    next = *out_is_last ? opening(number + 1, mine->commits + 1) : word + (1U << ARRIVALS_SHIFT);
  } while (!atomic_compare_exchange_weak(&self->word, &word, next));
  if (*out_is_last) {
    pdvi_wake(&self->word);
    return NULL;
  }
  word = await_decision(member, op, number);
  return (word ^ next) & COMMITS ? NULL : why_not(self, op, number, word);
}

pdv_error *pdvi_meet(const pdvi_member *member, pdvi_roll *out_roll, pdvi_plan *out_plan) {
  meeting *self = meeting_of(member->meeting);
  pdvi_group *group = self->group;
  seat *mine = take_seat(self, member->rank);
  uint64_t number = mine->number++;
  bool is_last = false;
  pdv_error *error = arrive(member, mine, number, &is_last);
  if (error) return error;
  *out_roll = (pdvi_roll){&group->seats[0].entries[mine->turn], sizeof(seat), group->size};
  mine->turn ^= 1;
  mine->commits++;
  if (group->size <= SMALL_GROUP) {
    for (int rank = 0; rank < group->size; rank++)
      __builtin_prefetch(pdvi_roll_at(out_roll, rank)->staged);
    return pdvi_plan_call(out_roll, number, out_plan);
  }
  error = pdvi_member_sync(member, is_last ? pdvi_plan_call(out_roll, number, &self->plan) : NULL);
  if (error) return error;
  *out_plan = self->plan;
  out_plan->all_staged = false; /* every member would read every input */
  return NULL;
}

pdv_error *pdvi_member_sync(const pdvi_member *member, pdv_error *error) {
  meeting *self = meeting_of(member->meeting);
  pdvi_group *group = self->group;
  uint64_t index = ++group->seats[member->rank].syncs;
  pdv_error **shared = &self->sync_errors[index & 1];
  if (error) {
    pthread_mutex_lock(&group->lock);
    bool is_first = atomic_exchange(&self->failed_sync[index & 1], index) != index;
    *shared = is_first ? pdvi_error_first(error, *shared) : pdvi_error_prefer(*shared, error);
    pthread_mutex_unlock(&group->lock);
  }
  uint64_t everyone = index * (uint64_t)group->size;
  if (atomic_fetch_add(&self->synced, 1) + 1 == everyone) {
    pdvi_wake(&self->synced);
  } else {
    pdvi_waiter waiter = pdvi_waiter_at(&self->synced, group->crowded);
    while (atomic_load(&self->synced) < everyone) pdvi_waiter_pause(&waiter, PDVI_NEVER);
  }
  return atomic_load(&self->failed_sync[index & 1]) == index ? pdv_error_retain(*shared) : NULL;
}
