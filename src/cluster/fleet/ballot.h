/* Deciding a call with the other processes.
 *
 * Each process casts one vote for each call, to all the others: its members' entries once they have
 * all arrived, or an error as soon as it knows of one. Votes with one title go out in order, which
 * is what pairs them with their calls. With every vote for it, each process has the whole roll and
 * comes to the same plan or the same mismatch. Small inputs came with the votes, so such a call is
 * then done; any other goes on as a flow.
 *
 * A vote for a call cannot be taken back, as the others may have acted on it. A process that would
 * give up says that it has doubts, which has those that are yet to vote, vote against. Only when
 * they stay silent does it fail the call alone. */
#ifndef PDVI_CLUSTER_FLEET_BALLOT_H
#define PDVI_CLUSTER_FLEET_BALLOT_H

#include "cluster/fleet/hub.h"

typedef struct pdvi_ballot {
  bool has_voted;
  pdv_error *doubt;
  int64_t doubted_at;
  pdv_error *setback; /* for the thread that has the flow */
  struct pdvi_flow *flow;
  struct pdvi_vote {
    uint64_t serial; /* its process's number for the call; 0 until it has voted */
    int tag;         /* for transfers to that process, once it is ready */
    bool is_ready;
  } votes[];
} pdvi_ballot;

static inline size_t pdvi_ballot_bytes(int voter_count) {
  return sizeof(pdvi_ballot) + (size_t)voter_count * sizeof(struct pdvi_vote);
}

/* These need the lock. */

void pdvi_ballot_review(pdvi_named_call *call, pdv_error *error);
void pdvi_ballot_deliver(pdvi_bond *bond, int from, pdvi_news kind, pdvi_reader *body);
void pdvi_ballot_say_not_here(pdvi_hub *hub, int to, const pdvi_heading *heading,
                              pdvi_reader doubt);

/* A replica in another process has departed. */
void pdvi_ballot_lose(pdvi_named_call *call, int replica);

/* A message about a call that this process has voted on. The second closes the writer. */
void pdvi_ballot_begin(const pdvi_named_call *call, pdvi_news kind, pdvi_writer *message);
void pdvi_ballot_broadcast(const pdvi_named_call *call, pdvi_writer *message);

/* These take it. */

int64_t pdvi_ballot_watch(pdv_request *request);
bool pdvi_ballot_run_errands(pdvi_hub *hub);

/* entry_wire.c */

/* `size` is that of its group. */
void pdvi_put_entry(pdvi_writer *writer, const pdvi_entry *entry, int size);

/* Reads the entry of that rank, and refuses one that no member could have made. False only for want
 * of memory. */
bool pdvi_get_entry(pdvi_reader *reader, pdvi_named_call *call, int rank);

#endif
