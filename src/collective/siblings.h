/* Calls among sibling devices, whose data moves in their queues while the host goes on.
 *
 * Each member hands over a `ready` fence, after which its inputs are written and its outputs may
 * be. Each share waits for all of those, queues its work, and hands back a `done` fence. Once all
 * shares are queued, each member's queue waits for all of those. */
#ifndef PDVI_COLLECTIVE_SIBLINGS_H
#define PDVI_COLLECTIVE_SIBLINGS_H

#include "collective/move.h"

/* Records the entry's ready fence, if its tensors are on a device that has siblings. It may be
 * called again, by any thread, once that thread has allocated the outputs. */
pdv_error *pdvi_siblings_offer(pdvi_entry *entry, pdv_executor *executor);

/* One share, which is the work of the member of that rank. */
pdv_error *pdvi_siblings_move(const pdvi_mover *mover);

/* Every member that has not joined calls this once, after all shares, whatever their outcome.
 * `did_own_share`: on this executor, whose queue then already knows of any bad input. */
pdv_error *pdvi_siblings_follow(const pdvi_roll *roll, int rank, pdv_executor *executor,
                                bool did_own_share);

/* What the runtime does around an op, for a named call. The first has the member's queue wait for
 * its inputs; the second notes that its tensors are in use until that queue's work so far ends. */
pdv_error *pdvi_siblings_before(const pdvi_entry *entry, pdv_executor *executor);
pdv_error *pdvi_siblings_after(const pdvi_entry *entry, pdv_executor *executor);

#endif
