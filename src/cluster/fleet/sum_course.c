/* An allreduce that may add in any order, by MPI's own sum. Every process must start those in one
 * order, while calls become ready in any; so process 0 says when. */
#include "base/error.h"
#include "cluster/fleet/pieces.h"

typedef struct summation {
  char *lanes; /* the sum over the members here, and then over all */
  size_t bytes;
  bool has_started;
  pdvi_haul haul;
} summation;

static const pdvi_lanes *lanes_of(const pdvi_entry *leader, int item) {
  return pdvi_lanes_for(pdvi_entry_item(leader, item)->dtype, leader->reduction);
}

/* SIZE_MAX unless all the items are summed as one kind of float. */
static size_t lane_bytes_of(const pdvi_entry *leader) {
  pdv_dtype native = lanes_of(leader, 0)->native;
  size_t bytes = 0;
  for (int i = 0; i < leader->item_count; i++) {
    if (lanes_of(leader, i)->native != native) return SIZE_MAX;
    bytes += (size_t)pdvi_entry_item(leader, i)->count * pdv_dtype_size(native);
  }
  return native == PDV_FLOAT32 || native == PDV_FLOAT64 ? bytes : SIZE_MAX;
}

bool pdvi_flow_may_sum(const pdvi_flow *flow) {
  const pdvi_entry *leader = flow->call->plan.leader;
  if (!leader->any_order || leader->kind != PDV_ALLREDUCE ||
      (leader->reduction != PDV_SUM && leader->reduction != PDV_MEAN) ||
      flow->party_count != pdv_cluster_size(flow->cluster))
    return false;
  size_t bytes = lane_bytes_of(leader);
  return bytes && bytes <= (flow->chunk_bytes ? flow->chunk_bytes : PDVI_LARGEST_MESSAGE);
}

static void add_members(pdvi_flow *flow, const pdvi_pieces *pieces, pdvi_tree *tree, char *sum,
                        char *room) {
  pdvi_range all = {0, pdvi_entry_item(flow->call->plan.leader, tree->item)->count};
  size_t bytes = (size_t)all.count * tree->lanes->size;
  bool is_first = true;
  for (const pdvi_piece *piece = pieces->all; piece < pieces->all + pieces->count; piece++) {
    if (piece->party != flow->self) continue;
    const void *lanes = pdvi_piece_lanes(piece, tree, all, is_first ? sum : room);
    if (!is_first)
      tree->pair(all.count, sum, NULL, sum, lanes);
    else if (lanes != sum)
      memcpy(sum, lanes, bytes);
    is_first = false;
  }
  if (is_first) memset(sum, 0, bytes);
}

static pdv_error *prepare(pdvi_flow *flow) {
  const pdvi_entry *leader = flow->call->plan.leader;
  size_t bytes = lane_bytes_of(leader);
  pdvi_pieces pieces;
  summation *self = pdvi_flow_allocate(flow, 1, sizeof *self);
  if (!self || !pdvi_pieces_find(flow, flow->call->roll.size, &pieces)) return pdvi_out_of_memory();
  *self = (summation){.lanes = pdvi_flow_allocate(flow, pieces.own_count > 1 ? 2 : 1, bytes),
                      .bytes = bytes,
                      .haul.party = -1};
  if (!self->lanes) return pdvi_out_of_memory();
  pdvi_tree tree;
  pdvi_tree_open(&tree, &flow->mover);
  char *sum = self->lanes;
  for (int i = 0; i < leader->item_count; i++) {
    int64_t count = pdvi_entry_item(leader, i)->count;
    pdvi_tree_select(&tree, i);
    if (count) add_members(flow, &pieces, &tree, sum, self->lanes + bytes);
    sum += (size_t)count * tree.lanes->size;
  }
  flow->state = self;
  return pdvi_tree_close(&tree);
}

bool pdvi_flow_start_sum(pdvi_flow *flow) {
  const pdvi_ballot *ballot = flow ? flow->call->ballot : NULL;
  if (!flow || flow->course != &pdvi_sum_course ||
      !ballot->votes[flow->parties[flow->self].voter].is_ready)
    return false;
  summation *self = flow->state;
  if (self->has_started) return false;
  self->has_started = true;
  pdvi_post_sum(flow->cluster, self->lanes, self->bytes,
                lanes_of(flow->call->plan.leader, 0)->native, &self->haul.transfer);
  return true;
}

static void store_results(const pdvi_flow *flow, const char *lanes) {
  const pdvi_named_call *call = flow->call;
  for (int i = 0; i < call->plan.leader->item_count; i++) {
    const pdvi_item *first = pdvi_flow_item(flow, flow->parties[flow->self].ranks[0], i);
    const pdvi_lanes *loops = lanes_of(call->plan.leader, i);
    loops->store(first->count, first->out.host, NULL, first->dtype, lanes,
                 call->plan.leader->postscale,
                 pdvi_divisor(&call->roll, &call->plan, first->dtype));
    pdvi_flow_spread(flow, i, 0, first->out.host,
                     (size_t)first->count * pdv_dtype_size(first->dtype));
    lanes += (size_t)first->count * loops->size;
  }
}

static bool advance(pdvi_flow *flow) {
  summation *self = flow->state;
  pdvi_post_lock(flow->cluster);
  if (!self->has_started && pdv_cluster_rank(flow->cluster) == 0) {
    pdvi_writer message;
    pdvi_ballot_begin(flow->call, PDVI_NEWS_SUM, &message);
    pdvi_ballot_broadcast(flow->call, &message);
    pdvi_flow_start_sum(flow);
  }
  bool is_done = self->has_started && pdvi_flow_test(flow, &self->haul, 1);
  pdvi_post_unlock(flow->cluster);
  if (is_done) store_results(flow, self->lanes);
  return is_done;
}

const pdvi_course pdvi_sum_course = {prepare, advance};
