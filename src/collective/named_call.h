/* The record of a call that gathers under its meeting's lock, and the table of those. */
#ifndef PDVI_COLLECTIVE_NAMED_CALL_H
#define PDVI_COLLECTIVE_NAMED_CALL_H

#include "collective/meeting.h"

enum { PDVI_LONGEST_NAME = 255, PDVI_NAME_BUCKETS = 256 };

/* A call is decided once, under the lock, by whoever completes or aborts it. That thread then takes
 * it, with no lock, to its end. */
typedef enum pdvi_stage {
  PDVI_GATHERING,
  PDVI_DECIDED,
  PDVI_MOVING,
  PDVI_NOTIFYING,
  PDVI_ENDED
} pdvi_stage;

/* Calls with one title meet in the order that each member makes them. Only a linked circle has any
 * that are not named. */
typedef struct pdvi_title {
  enum { PDVI_NAMED_CALL, PDVI_BLOCKING_CALL, PDVI_JOIN_CALL } sort;
  const char *name; /* "" unless it is named */
  uint64_t joins;   /* on a linked circle, how many its maker had been through */
} pdvi_title;

typedef struct pdvi_named_call pdvi_named_call;

struct pdv_request {
  pdvi_entry entry;
  pdvi_named_call *call;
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

struct pdvi_named_call {
  pdvi_block block;
  pdvi_named_call *next; /* in its bucket, oldest first */
  pdvi_named_call *next_decided;
  pdvi_named_call **bucket;
  pdvi_assembly *assembly;
  pdvi_circle *circle;
  struct pdvi_ballot *ballot; /* the linker's, or NULL */
  int missing;
  int latest; /* the replica whose arrival completed it, or -1 */
  int holds;  /* members yet to arrive, open requests, and the thread that decided it */
  _Atomic pdvi_stage stage;
  atomic_int shares_taken;
  atomic_int shares_left;
  int shares;
  pdv_error *error;
  pdvi_roll roll;
  pdvi_plan plan;
  pdvi_title title;
  uint64_t number; /* among a link's blocking calls */
  char name[PDVI_LONGEST_NAME + 1];
  pdv_request requests[];
};

typedef struct pdvi_named_calls {
  pdvi_block block;
  pdvi_named_call *unnamed;
  int bucket_count; /* 0 until a call has a name, as most meetings of a fleet have none */
  pdvi_named_call *buckets[PDVI_NAME_BUCKETS];
} pdvi_named_calls;

static inline pdvi_label pdvi_named_label(const pdvi_named_call *call, const char *op) {
  return (pdvi_label){op, call->title.sort == PDVI_NAMED_CALL ? call->name : NULL, call->number};
}

static inline bool pdvi_named_has_arrived(const pdvi_named_call *call, int rank) {
  return atomic_load(&call->requests[rank].has_arrived);
}

/* All of these need the lock. */

/* The first of the meeting's calls if `call` is NULL, and else the next. */
pdvi_named_call *pdvi_named_next(const pdvi_assembly *assembly, const pdvi_named_call *call);

/* The oldest of those that may have the title. */
pdvi_named_call *pdvi_named_bucket(const pdvi_assembly *assembly, const pdvi_title *title);

bool pdvi_named_is(const pdvi_named_call *call, const pdvi_circle *circle, const pdvi_title *title);

/* The oldest call with the title that `rank` has not arrived in, or a new one; NULL without memory.
 * `out_is_taken` is set if that member has an earlier one open. */
pdvi_named_call *pdvi_named_find(pdvi_assembly *assembly, pdvi_circle *circle, int rank,
                                 const pdvi_title *title, pdvi_recycler *records,
                                 bool *out_is_taken);

/* Whether that member is in a join, and so has no part in a call with the title. */
bool pdvi_named_stands_in(pdvi_circle *circle, int rank, const pdvi_title *title);

/* What to call it in messages. */
const char *pdvi_named_op(const pdvi_named_call *call);

/* Why it cannot commit, now that the replica has departed. */
pdv_error *pdvi_named_loss(const pdvi_named_call *call, int replica);

/* A member's arrival passes its hold to the caller. */
void pdvi_named_arrive(pdvi_named_call *call, int rank);
void pdvi_named_arrive_joined(pdvi_named_call *call, int rank);
void pdvi_named_drop_hold(pdvi_named_call *call);

/* Gives the member's request a copy of the entry. */
pdv_request *pdvi_named_open(pdvi_named_call *call, const pdvi_member *member,
                             const pdvi_entry *entry, int64_t *out_rows);

/* Without the lock. */

/* Calls the completion callbacks. */
void pdvi_named_notify(pdvi_named_call *call);

/* Blocks until the call has left that stage. */
void pdvi_request_await(pdv_request *request, pdvi_stage seen);

void pdvi_named_destroy(pdvi_named_calls *calls);

#endif
