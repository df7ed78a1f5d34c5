/* A circle whose members are in several processes has a link. All its calls, blocking ones too,
 * gather as named calls do; the cluster layer then decides them with the other processes, and moves
 * their data. This is what the two layers ask of each other. */
#ifndef PDVI_COLLECTIVE_LINK_H
#define PDVI_COLLECTIVE_LINK_H

#include "collective/mailbox.h"
#include "collective/named_call.h"
#include "runtime/fleet.h"

/* The start of the linker's own type. Circles with the same members share one, since processes may
 * remove a group and make it again at different times. */
typedef struct pdvi_link {
  pdvi_circle *circle;    /* the first of those, which stands for all */
  pdvi_recycler *records; /* for use under the lock */
  size_t ballot_bytes;    /* that the linker keeps with each call, zeroed */
  uint64_t blocking_calls;
} pdvi_link;

/* Which messages a receiver may take: those of the same step, run or family of scopes. */
typedef struct pdvi_address {
  enum { PDVI_OF_STEP, PDVI_OF_RUN, PDVI_OF_SCOPE } space;
  int64_t step;
  pdvi_mailbox *mailbox; /* for those in this process */
  pdvi_key key;
} pdvi_address;

typedef struct pdvi_linker {
  /* One lock serves all of a fleet's meetings. */
  void (*lock)(pdvi_fleet *fleet);
  void (*unlock)(pdvi_fleet *fleet);

  /* Without the lock. `open` numbers the meeting even if it fails. */
  pdv_error *(*open)(pdvi_assembly *assembly, const pdvi_job *job);
  void (*close)(pdvi_assembly *assembly);
  void (*poll)(pdvi_fleet *fleet);
  void (*pause)(pdvi_fleet *fleet, pdvi_waiter *waiter, int64_t deadline);
  /* Gives the call up if the request has waited long enough; returns when to look again. */
  int64_t (*watch)(pdv_request *request);
  /* One of `tensor` and `failure` is NULL. */
  pdv_error *(*send)(pdvi_assembly *assembly, const pdvi_address *address, const pdv_tensor *tensor,
                     pdv_error *failure, pdv_executor *executor);
  /* Moves the oldest message for the address, if one has come, into its mailbox. */
  pdv_error *(*fetch)(pdvi_assembly *assembly, const pdvi_address *address, pdv_executor *executor,
                      bool *out_has_come);
  /* Drops what has been sent here in the step, even if it has yet to come. */
  void (*end_step)(pdvi_fleet *fleet, int64_t step);

  /* Under the lock. `link` leaves alone a circle that is all here, and is false without memory. */
  bool (*link)(pdvi_assembly *assembly, pdvi_circle *circle);
  void (*announce_departure)(pdvi_assembly *assembly, int replica, pdv_error *error);
  /* A member here has arrived in the call; or wants it aborted with `error`, which this takes. */
  void (*review)(pdvi_named_call *call, pdv_error *error);
} pdvi_linker;

/* Takes `error`, and adds where the replica that it blames is. */
pdv_error *pdvi_fleet_locate(const pdvi_fleet *fleet, pdv_error *error);

/* As pdvi_make_call, pdvi_circle_skip and pdvi_join, for a member of a linked circle. */
pdv_error *pdvi_linked_call(const pdvi_member *member, const pdvi_entry *entry, int64_t *out_rows);
void pdvi_linked_skip(const pdvi_member *member, pdv_error *error);
pdv_error *pdvi_linked_join(const pdvi_member *member, int *out_busiest);

/* Joins are counted apart from other calls there. */
void pdvi_linked_skip_join(const pdvi_member *member, pdv_error *error);

/* pdvi_waiter_pause, for a wait that another process may end. `assembly` may be NULL. */
static inline void pdvi_assembly_pause(const pdvi_assembly *assembly, pdvi_waiter *waiter,
                                       int64_t deadline) {
  if (assembly && assembly->fleet)
    assembly->fleet->linker->pause(assembly->fleet, waiter, deadline);
  else
    pdvi_waiter_pause(waiter, deadline);
}

#endif
