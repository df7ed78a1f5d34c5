/* All that the replicas of one job share: a circle for each group in use, named calls, messages,
 * and who has left. */
#ifndef PDVI_COLLECTIVE_MEETING_H
#define PDVI_COLLECTIVE_MEETING_H

#include "collective/rendezvous.h"

typedef struct pdvi_assembly {
  pdvi_block block;
  pdvi_meeting base;
  pdv_device *device; /* whose replicas they are; the job holds it */
  pdvi_circle *everyone;
  pdvi_fleet *fleet;            /* NULL if they are all in this process */
  struct pdvi_sitting *sitting; /* what its linker keeps */
  uint64_t number;              /* among that fleet's meetings */

  /* Set before any of the next three is. Until then a replica leaves without the lock: it marks
   * itself and then reads this, and whoever sets this then reads the marks. */
  atomic_bool has_more;
  pthread_mutex_t lock;
  _Atomic(pdvi_circle *) circles;
  struct pdvi_named_calls *named;
  struct pdvi_mailbox *mailbox;

  struct pdvi_departure {
    atomic_bool has_left;
    pdv_error *error;
  } departures[];
} pdvi_assembly;

/* Gives the call's job a meeting for all the replicas of its device. */
pdv_error *pdvi_meeting_open(pdv_call *call, bool crowded);

/* The meeting that the call is a replica of, or NULL. */
pdvi_assembly *pdvi_assembly_of(const pdv_call *call);

/* Locks it, for a use of what `has_more` covers. */
void pdvi_assembly_lock(pdvi_assembly *assembly);
void pdvi_assembly_unlock(pdvi_assembly *assembly);

/* Under the lock: closes the circles of a replica in another process, which has departed. */
void pdvi_assembly_lose(pdvi_assembly *assembly, int replica, pdv_error *error);

/* Fails every call that needs the replica, now and later; `error` may be NULL. Besides one that
 * returns, this is for one with no memory to enter a call even as a failure: its next call would
 * otherwise take the lost one's place. */
void pdvi_assembly_depart(pdvi_assembly *assembly, int replica, pdv_error *error);

/* The member that a running op is, or the one that a replica's scope is. */
pdv_error *pdvi_member_of_call(pdv_call *call, int64_t group, pdvi_member *out_member);
pdv_error *pdvi_member_of_scope(pdv_scope *scope, int64_t group, pdvi_member *out_member);

#endif
