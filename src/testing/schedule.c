#include "testing/schedule.h"

#include <errno.h>
#include <inttypes.h>
#include <semaphore.h>

#include "base/error.h"
#include "base/refs.h"
#include "runtime/executor.h"
#include "testing/deadlock.h"

enum {
  /* So that a loop which polls for a deadline comes to it. */
  TURN_NANOSECONDS = 1000,
  /* How many turns a thread keeps its weight, on average. */
  TURNS_A_WEIGHT = 32
};

/* How long a schedule that has been given up gets to wind down. */
#define GRACE_SECONDS 1.0

typedef struct player {
  struct player *next;
  struct schedule *schedule;
  void *(*main)(void *arg);
  void *arg;
  pthread_t thread;
  sem_t turn;
  unsigned weight;
  pdvi_thread_name name;

  /* A wait is armed first and blocks later, as in wait.h, so a wake between the two is not lost. */
  const void *awaited; /* NULL once it has been woken */
  unsigned armings;
  bool is_blocked;
  int64_t deadline;
  pdvi_sleeper sleeper;
} player;

typedef struct schedule {
  pdvi_refs refs; /* the caller's, and one a thread */
  void (*main)(void *arg);
  void *arg;
  sem_t ended; /* or deadlocked */
  atomic_int_fast64_t now;

  /* Only the thread whose turn it is takes the lock, until the caller loses patience. */
  pthread_mutex_t lock;
  atomic_bool is_over; /* the threads run freely, in real time */
  bool is_deadlocked;
  bool has_returned;
  uint64_t random;
  player *players; /* oldest first */
  player *retired; /* kept, since another thread may be about to post their semaphore */
  player *running;
  int64_t turns;
  int64_t turn_began; /* in real time, which only a report may use */
  pdv_error *failure;
} schedule;

static PDVI_THREAD_LOCAL player *self;

/* SplitMix64 (Steele, Lea and Flood, 2014). */
static uint64_t draw(schedule *s, uint64_t below) {
  uint64_t z = s->random += UINT64_C(0x9E3779B97F4A7C15);
  z = (z ^ z >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  z = (z ^ z >> 27) * UINT64_C(0x94D049BB133111EB);
  return (z ^ z >> 31) % below;
}

/* With equal chances the threads would stay nearly in step, and one would seldom get far ahead. */
static unsigned draw_weight(schedule *s) { return 1U << 4 * draw(s, 3); }

static void release(schedule *s) {
  if (!pdvi_unref(&s->refs)) return;
  for (player *p = s->retired, *next; p; p = next) {
    next = p->next;
    sem_destroy(&p->turn);
    pdvi_free(p);
  }
  pdv_error_release(s->failure);
  pthread_mutex_destroy(&s->lock);
  sem_destroy(&s->ended);
  pdvi_free(s);
}

/* These, down to `pass_turn`, need the lock. */

/* Takes `failure`, which may be NULL. */
static void let_go(schedule *s, pdv_error *failure) {
  s->failure = failure;
  atomic_store(&s->is_over, true);
  for (player *p = s->players; p; p = p->next) sem_post(&p->turn);
}

static void wake_players(schedule *s, const void *address) {
  for (player *p = s->players; p; p = p->next)
    if (!address || p->awaited == address) p->awaited = NULL;
}

static unsigned chance_of(const player *p, pdvi_point point) {
  if (p->is_blocked && p->awaited && p->deadline > atomic_load(&p->schedule->now)) return 0;
  return point == PDVI_POLL ? 1 : p->weight;
}

/* NULL if all are blocked. */
static player *choose(schedule *s, pdvi_point point) {
  uint64_t total = 0;
  for (const player *p = s->players; p; p = p->next) total += chance_of(p, point);
  if (!total) return NULL;
  player *p = s->players;
  for (uint64_t lot = draw(s, total); p->next && lot >= chance_of(p, point); p = p->next)
    lot -= chance_of(p, point);
  if (!draw(s, TURNS_A_WEIGHT)) p->weight = draw_weight(s);
  return p;
}

static bool skip_to_deadline(schedule *s) {
  int64_t soonest = PDVI_NEVER;
  for (const player *p = s->players; p; p = p->next) soonest = pdvi_sooner(soonest, p->deadline);
  if (soonest != PDVI_NEVER) atomic_store(&s->now, soonest);
  return soonest != PDVI_NEVER;
}

/* Unlocks, and returns whether this thread has lost the turn. */
static bool pass_turn(schedule *s, pdvi_point point) {
  atomic_fetch_add(&s->now, TURN_NANOSECONDS);
  player *next = choose(s, point);
  if (!next && skip_to_deadline(s)) next = choose(s, point);
  if (next) {
    next->is_blocked = false;
    s->running = next;
    s->turns++;
    s->turn_began = pdvi_real_time();
  } else {
    s->is_deadlocked = true;
  }
  pthread_mutex_unlock(&s->lock);
  if (next == self) return false;
  sem_post(next ? &next->turn : &s->ended);
  return true;
}

static void await_turn(void) {
  while (sem_wait(&self->turn) != 0) continue;
}

/* The schedule, locked; or NULL if it is over. */
static schedule *enter(void) {
  schedule *s = self->schedule;
  pthread_mutex_lock(&s->lock);
  if (atomic_load(&s->is_over)) {
    pthread_mutex_unlock(&s->lock);
    return NULL;
  }
  if (!self->sleeper.executor && pdvi_thread_executor()) {
    self->sleeper.executor = pdvi_thread_executor();
    self->name = pdvi_name_thread(self->sleeper.executor);
  }
  return s;
}

static void yield(pdvi_point point) {
  schedule *s = enter();
  if (s && pass_turn(s, point)) await_turn();
}

/* Unlocks. */
static void block(schedule *s, const pdvi_waiter *waiter, int64_t deadline) {
  self->is_blocked = true;
  self->deadline = deadline;
  self->sleeper.waiter = waiter;
  if (pass_turn(s, PDVI_STEP)) await_turn();
}

/* The waiter never spins here, so `spins` can hold which arming is its own: a hook that runs
 * between the two calls may wait for something else. */
static bool pause_waiter(pdvi_waiter *waiter, int64_t deadline) {
  schedule *s = enter();
  if (!s) return false;
  waiter->stage = PDVI_SLEEPING;
  if (!waiter->started) waiter->started = atomic_load(&s->now);
  if (waiter->spins && waiter->spins == self->armings && self->awaited) {
    waiter->spins = 0;
    block(s, waiter, deadline);
  } else {
    waiter->spins = ++self->armings;
    self->awaited = waiter->address;
    pthread_mutex_unlock(&s->lock);
  }
  return true;
}

/* By address and not by bell: which addresses share a bell differs from run to run. */
static void wake(const void *address) {
  schedule *s = enter();
  if (!s) return;
  wake_players(s, address);
  pthread_mutex_unlock(&s->lock);
}

static int64_t now(void) {
  const schedule *s = self->schedule;
  return atomic_load(&s->is_over) ? pdvi_real_time() : atomic_load(&s->now);
}

static const player *find_player(const schedule *s, pthread_t thread) {
  const player *p = s->players;
  while (p && !pthread_equal(p->thread, thread)) p = p->next;
  return p;
}

static void await_thread(pthread_t thread) {
  schedule *s = NULL;
  while ((s = enter()) && (self->awaited = find_player(s, thread))) block(s, NULL, PDVI_NEVER);
  if (s) pthread_mutex_unlock(&s->lock);
}

static pdv_error *cancellation(void) {
  const schedule *s = self->schedule;
  if (!atomic_load(&s->is_over) || !s->failure) return NULL;
  return pdv_error_new(PDV_CANCELLED, "the explorer gave this schedule up");
}

static int create_thread(pthread_t *out_thread, const pthread_attr_t *attributes,
                         void *(*main)(void *), void *arg);

static const pdvi_scheduler_table table = {yield,         pause_waiter, wake,        now,
                                           create_thread, await_thread, cancellation};

static void retire(schedule *s) {
  pthread_mutex_lock(&s->lock);
  player **link = &s->players;
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  self->next = s->retired;
  s->retired = self;
  wake_players(s, self);
  if (atomic_load(&s->is_over))
    pthread_mutex_unlock(&s->lock);
  else
    pass_turn(s, PDVI_STEP);
}

static void *play(void *arg) {
  self = arg;
  schedule *s = self->schedule;
  pdvi_scheduler = &table;
  await_turn();
  self->main(self->arg);
  retire(s);
  pdvi_scheduler = NULL;
  release(s);
  return NULL;
}

/* A thread of `s` that has yet to start; NULL without memory. */
static player *new_player(schedule *s, void *(*main)(void *), void *arg) {
  player *p = pdvi_allocate(sizeof *p);
  if (!p) return NULL;
  *p = (player){.schedule = s, .main = main, .arg = arg, .name = pdvi_name_thread(NULL)};
  sem_init(&p->turn, 0, 0);
  return p;
}

/* Takes `p`. It joins the players if its thread has started. */
static void enlist(player *p, bool has_started) {
  schedule *s = p->schedule;
  pthread_mutex_lock(&s->lock);
  player **link = has_started ? &s->players : &s->retired;
  while (*link) link = &(*link)->next;
  *link = p;
  p->weight = draw_weight(s);
  if (has_started) pdvi_ref(&s->refs);
  bool is_first = !s->running;
  if (is_first) s->running = p;
  if (is_first || atomic_load(&s->is_over)) sem_post(&p->turn);
  pthread_mutex_unlock(&s->lock);
}

static int create_thread(pthread_t *out_thread, const pthread_attr_t *attributes,
                         void *(*main)(void *), void *arg) {
  player *p = new_player(self->schedule, main, arg);
  if (!p) return ENOMEM;
  int status = pthread_create(&p->thread, attributes, play, p);
  *out_thread = p->thread;
  enlist(p, status == 0);
  return status;
}

/* Only one thread runs at a time, and handing over within a core is ten times as quick as waking
 * another core. The batch policy keeps a woken thread from preempting the one that woke it. The
 * threads that this one starts inherit both, and a refusal costs only speed. */
static void keep_to_this_core(void) {
  int cpu = sched_getcpu();
  cpu_set_t one;
  CPU_ZERO(&one);
  if (cpu >= 0) CPU_SET(cpu, &one);
  sched_setaffinity(0, sizeof one, &one);
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
}

static void *lead(void *arg) {
  schedule *s = arg;
  keep_to_this_core();
  s->main(s->arg);
  pthread_mutex_lock(&s->lock);
  s->has_returned = true;
  if (!atomic_load(&s->is_over)) let_go(s, NULL);
  pthread_mutex_unlock(&s->lock);
  sem_post(&s->ended);
  return NULL;
}

static void await_news(schedule *s, double seconds) {
  struct timespec until = pdvi_timespec(pdvi_after(pdvi_real_time(), seconds));
  while (sem_clockwait(&s->ended, CLOCK_MONOTONIC, &until) != 0 && errno == EINTR) continue;
}

static pdv_error *too_slow(const schedule *s, double seconds) {
  return pdvi_error_located(
      PDV_DEADLINE_EXCEEDED, -1,
      "the schedule did not end in %g s and %" PRId64 " turns; %s has had the last for %.3f s. A "
      "long turn may be a wait of the test's own, which needs pdv_test_yield; after a short one, "
      "a loop polls in vain or the test needs more seconds",
      seconds, s->turns, s->running->name.text,
      (double)(pdvi_real_time() - s->turn_began) / PDVI_SECOND);
}

/* Unlocks meanwhile, since asking who is awaited takes locks under which threads come here. None
 * moves until it is let go. */
static pdv_error *describe_deadlock(schedule *s) {
  for (player *p = s->players; p; p = p->next) p->sleeper.next = p->next ? &p->next->sleeper : NULL;
  pthread_mutex_unlock(&s->lock);
  pdv_error *error = pdvi_deadlock_error(&s->players->sleeper);
  pthread_mutex_lock(&s->lock);
  return error;
}

/* Returns whether `main` has. */
static bool watch(schedule *s, double seconds) {
  await_news(s, seconds);
  pthread_mutex_lock(&s->lock);
  if (!atomic_load(&s->is_over))
    let_go(s, s->is_deadlocked ? describe_deadlock(s) : too_slow(s, seconds));
  bool has_returned = s->has_returned;
  pthread_mutex_unlock(&s->lock);
  for (int64_t until = pdvi_after(pdvi_real_time(), GRACE_SECONDS);
       !has_returned && !pdvi_is_past(until);) {
    await_news(s, GRACE_SECONDS);
    pthread_mutex_lock(&s->lock);
    has_returned = s->has_returned;
    pthread_mutex_unlock(&s->lock);
  }
  return has_returned;
}

pdv_error *pdvi_schedule_run(uint64_t seed, double seconds, void (*main)(void *arg), void *arg,
                             pdvi_progress *out_progress) {
  *out_progress = PDVI_NOT_STARTED;
  schedule *s = pdvi_allocate(sizeof *s);
  if (!s) return pdvi_out_of_memory();
  *s = (schedule){.refs = 1, .main = main, .arg = arg, .now = pdvi_real_time(), .random = seed};
  s->turn_began = atomic_load(&s->now);
  pthread_mutex_init(&s->lock, NULL);
  sem_init(&s->ended, 0, 0);
  player *leader = new_player(s, lead, s);
  pdv_error *error =
      leader ? pdvi_thread_start(play, leader, 0, &leader->thread) : pdvi_out_of_memory();
  if (leader) enlist(leader, !error);
  if (!error) {
    *out_progress = watch(s, seconds) ? PDVI_RETURNED : PDVI_STILL_RUNNING;
    if (*out_progress == PDVI_STILL_RUNNING)
      pthread_detach(leader->thread);
    else
      pthread_join(leader->thread, NULL);
    error = pdv_error_retain(s->failure);
  }
  release(s);
  return error;
}
