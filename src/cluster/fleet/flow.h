/* Moving the data of a call that has committed in several processes.
 *
 * Each prepares, and tells the others that it is ready or why not; nobody touches an output before
 * all are. A flow never waits: any polling thread, but one at a time, takes it as far as it will
 * go. A process whose members have all joined takes no part. */
#ifndef PDVI_CLUSTER_FLEET_FLOW_H
#define PDVI_CLUSTER_FLEET_FLOW_H

#include "cluster/fleet/ballot.h"
#include "collective/move.h"

typedef struct pdvi_flow pdvi_flow;

/* Both without the lock. */
typedef struct pdvi_course {
  /* Sets `state`. It allocates all that it will need, as nothing may fail later. */
  pdv_error *(*prepare)(pdvi_flow *flow);
  /* True once the outputs are written and every transfer is done. */
  bool (*advance)(pdvi_flow *flow);
} pdvi_course;

extern const pdvi_course pdvi_copy_course, pdvi_reduce_course, pdvi_adasum_course, pdvi_sum_course;

typedef struct pdvi_party {
  int process;
  int voter;
  int tag; /* of transfers to it; the next one is free too */
  int count;
  int16_t *ranks; /* of its members that have not joined */
} pdvi_party;

struct pdvi_flow {
  pdvi_block block; /* the rest of its memory is chained to this */
  pdvi_named_call *call;
  pdv_cluster *cluster;
  pdvi_mover mover;
  const pdvi_course *course;
  void *state;
  size_t chunk_bytes; /* the user's, or 0 */
  int tag_index;      /* or -1 */
  bool is_under_way;
  bool has_moved;
  int awaited; /* the party that was last found to be behind, or -1 */
  int64_t silent_since;
  int16_t *party_of; /* by rank, unless it has joined */
  int self;
  int party_count;
  pdvi_party parties[];
};

/* With the lock, which it lets go of meanwhile. True once the call is over, with `out_error`. */
bool pdvi_flow_advance(pdvi_named_call *call, bool *out_moved, pdv_error **out_error);

/* For courses, without the lock. */

/* Memory that lasts as long as the flow, aligned to a line; or NULL. */
void *pdvi_flow_allocate(pdvi_flow *flow, size_t count, size_t size);

static inline pdvi_item *pdvi_flow_item(const pdvi_flow *flow, int rank, int index) {
  return pdvi_entry_item(pdvi_roll_at(&flow->call->roll, rank), index);
}

/* Copies `bytes` to that place in the output of each member here. */
void pdvi_flow_spread(const pdvi_flow *flow, int item, size_t offset, const void *from,
                      size_t bytes);

/* Writes one item's whole result to the outputs here, or each one's part if it is scattered. */
void pdvi_flow_deliver(const pdvi_flow *flow, int item, const void *result);

/* With the lock. Transfers between two parties on one `lane`, 0 or 1, match in order. */
typedef struct pdvi_haul {
  pdvi_transfer transfer;
  int party;
} pdvi_haul;
void pdvi_flow_put(pdvi_flow *flow, int party, int lane, const void *data, size_t bytes,
                   pdvi_haul *out_haul);
void pdvi_flow_get(pdvi_flow *flow, int party, int lane, void *data, size_t bytes,
                   pdvi_haul *out_haul);
bool pdvi_flow_test(pdvi_flow *flow, pdvi_haul *hauls, int count);

/* With the lock, when process 0 says that it is this flow's turn. False if it has no such sum. */
bool pdvi_flow_start_sum(pdvi_flow *flow);

/* Whether MPI's own sum may serve the call. */
bool pdvi_flow_may_sum(const pdvi_flow *flow);

/* batch.c: transfers of any size, which both ends list in the same order. Without the lock. */

typedef struct pdvi_batch pdvi_batch;

/* For up to `capacity` spans at a time; NULL without memory. */
pdvi_batch *pdvi_batch_new(pdvi_flow *flow, size_t capacity);
void pdvi_batch_put(pdvi_batch *batch, int party, const void *data, size_t bytes);
void pdvi_batch_get(pdvi_batch *batch, int party, void *data, size_t bytes);

/* True once all are done, which leaves it empty. */
bool pdvi_batch_advance(pdvi_batch *batch);

#endif
