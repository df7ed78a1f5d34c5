/* How the members of a group meet for a blocking call. A circle is one set of them in one job, so
 * call numbers start at zero in each job, and one job's failure cannot reach the next.
 *
 * One word holds the open call's number and how many have arrived. The last arrival commits the
 * call, and any member may abort it, by one compare-and-swap on that word; so all members see the
 * same outcome. Nobody reads a peer's entry before the commit. tests/collective/rendezvous.pml is a
 * model of this, and changes with it. */
#ifndef PDVI_COLLECTIVE_RENDEZVOUS_H
#define PDVI_COLLECTIVE_RENDEZVOUS_H

#include <pthread.h>

#include "collective/patience.h"

/* A member that lags behind more distinct failures than this gets a vaguer message. */
enum { PDVI_FAILURES_KEPT = 8 };

typedef struct pdvi_seat {
  /* Commits use the two in turn: a peer may still read the last one's, but not the one before. */
  pdvi_entry entries[2];
  _Alignas(PDVI_CACHE_LINE) uint64_t number; /* of its next call; with a link, join */
  uint64_t commits;
  uint64_t syncs;
  uint32_t calls;                  /* of its own since the last join, named ones too */
  uint64_t joined_from;            /* its join's first number plus 1; under the meeting's lock */
  atomic_uint_fast64_t waiting_in; /* a number plus 1; only for naming who is missing */
} pdvi_seat;

typedef struct pdvi_circle {
  pdvi_block block;
  struct pdvi_circle *next; /* among its meeting's */
  pdvi_group *group;        /* NULL for all replicas */
  const int16_t *replicas;  /* by rank; NULL likewise */
  struct pdvi_link *link;   /* NULL if they are all in this process */
  int size;
  bool crowded; /* its members take turns on cores */

  _Alignas(PDVI_CACHE_LINE) atomic_uint_fast64_t word;
  atomic_int
      latest[2]; /* only for traces: the replica that arrived last, used as the entries are */
  _Alignas(PDVI_CACHE_LINE) atomic_uint_fast64_t synced;
  atomic_uint_fast64_t failed_sync[2]; /* by parity: the next sync may fail while this is read */

  /* One member writes these before a sync, and all read them after it. */
  _Alignas(PDVI_CACHE_LINE) pdvi_plan plan;
  void *shared;

  atomic_int_fast64_t named_at; /* when a named call last committed: progress, to a join */

  pthread_mutex_t lock; /* guards the errors */
  pdv_error *sync_errors[2];
  pdv_error *leaver_error;
  int failure_count;
  struct pdvi_failure {
    uint64_t first, last;
    int replica;
    pdv_error *error;
  } failures[PDVI_FAILURES_KEPT];

  pdvi_seat seats[];
} pdvi_circle;

/* For the set that `place` is in. NULL without memory. It takes a reference to the group. */
pdvi_circle *pdvi_circle_create(const pdvi_place_in_group *place, bool crowded,
                                pdvi_recycler *records);
void pdvi_circle_destroy(pdvi_circle *circle, pdvi_recycler *own);

/* The replica's rank in the circle, or -1. */
int pdvi_circle_rank(const pdvi_circle *circle, int replica);

/* A member's next call failed before it could enter, and so fails everywhere. */
void pdvi_circle_skip(const pdvi_member *member, pdv_error *error);

/* Whether others have made, or are waiting in, a call that this member has not. */
bool pdvi_circle_is_ahead_of(const pdvi_circle *circle, int rank);

/* A member will make no more calls, so no more can commit. `error` may be NULL. */
void pdvi_circle_close(pdvi_circle *circle, int replica, pdv_error *error);

/* NULL while the circle is open; else why that call can never commit. */
pdv_error *pdvi_circle_check_open(pdvi_circle *circle, const pdvi_label *label);

/* Whether named calls go ahead without that member: it is in a join that no abort has ended. The
 * caller holds the meeting's lock. */
bool pdvi_circle_has_joined(pdvi_circle *circle, int rank);

/* The entry to fill in before pdvi_meet. */
static inline pdvi_entry *pdvi_member_entry(const pdvi_member *member) {
  pdvi_seat *seat = &member->circle->seats[member->place.rank];
  return &seat->entries[seat->commits & 1];
}

/* Blocks until the call commits and its entries match, or returns the error that every member gets.
 * The roll is set if it committed, and is valid until the member's next call. */
pdv_error *pdvi_meet(const pdvi_member *member, pdvi_roll *out_roll, pdvi_plan *out_plan);

/* A barrier inside a committed call, which nothing interrupts. It takes this member's error, and
 * returns any member's. With no member or no circle, there is nobody to wait for. */
pdv_error *pdvi_member_sync(const pdvi_member *member, pdv_error *error);

#endif
