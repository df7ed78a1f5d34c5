/* How the members of a group meet for a call.
 *
 * One word holds the open call's number and how many have arrived. The last arrival commits the
 * call, and any member may abort it, by one compare-and-swap on that word; so all members see the
 * same outcome. Nobody reads a peer's entry before the commit. */
#ifndef PDVI_COLLECTIVE_RENDEZVOUS_H
#define PDVI_COLLECTIVE_RENDEZVOUS_H

#include "collective/entry.h"
#include "collective/group.h"

/* One replica, in one call. */
typedef struct pdvi_member {
  pdvi_meeting *meeting;
  int rank;
  const pdvi_job *job; /* whose cancellation and deadline apply */
  pdv_executor *executor;
} pdvi_member;

/* The entry to fill in before pdvi_meet. */
pdvi_entry *pdvi_member_entry(const pdvi_member *member);

/* Blocks until the call commits and its entries match, or returns the error that every member gets.
 * The roll is valid until the member's next call. */
pdv_error *pdvi_meet(const pdvi_member *member, pdvi_roll *out_roll, pdvi_plan *out_plan);

/* A barrier inside a committed call, which nothing interrupts. It takes this member's error, and
 * returns any member's. */
pdv_error *pdvi_member_sync(const pdvi_member *member, pdv_error *error);

#endif
