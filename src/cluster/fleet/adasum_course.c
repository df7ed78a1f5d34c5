/* Adasum, an item at a time. Its pairings need sums over whole tensors, so each party takes every
 * member's elements for some of the segments. The parties then exchange their segments' sums, once
 * for each level of the tree, and at last their results. */
#include "base/error.h"
#include "cluster/fleet/pieces.h"

typedef double three_sums[3];

typedef struct adasum {
  pdvi_pieces leaves;
  pdvi_batch *batch;
  int item;
  enum { UNBEGUN, SPREADING, SUMMING, GATHERING } stage;
  int half; /* the size of the left halves at the level that is being summed */
  int segments;
  char *lanes; /* the whole of each leaf here, and this party's share of each other */
  char *result;
  three_sums *sums; /* by segment, and then by pairing */
  double (*factors)[2];
} adasum;

static int segments_of(int64_t count) { return pdvi_dot_segments(pdvi_dot_blocks(count)); }

static pdvi_range elements_of(const pdvi_flow *flow, int64_t count, int party) {
  pdvi_range segments = pdvi_share_of(segments_of(count), party, flow->party_count);
  if (!segments.count) return (pdvi_range){0, 0};
  pdvi_range first = pdvi_adasum_segment(count, (int)segments.first);
  pdvi_range last = pdvi_adasum_segment(count, (int)(segments.first + segments.count - 1));
  return (pdvi_range){first.first, last.first + last.count - first.first};
}

static int64_t count_of(const pdvi_flow *flow, int item) {
  return pdvi_entry_item(flow->call->plan.leader, item)->count;
}

static void spread_leaves(pdvi_flow *flow, adasum *self, pdvi_tree *tree) {
  int64_t count = count_of(flow, self->item);
  size_t size = tree->lanes->size;
  size_t own_bytes = (size_t)elements_of(flow, count, flow->self).count * size;
  char *room = self->lanes;
  for (const pdvi_piece *leaf = self->leaves.all; leaf < self->leaves.all + self->leaves.count;
       leaf++) {
    if (leaf->party != flow->self) {
      self->leaves.given[leaf->first].data = room;
      pdvi_batch_get(self->batch, leaf->party, room, own_bytes);
      room += own_bytes;
      continue;
    }
    const char *lanes = count ? pdvi_piece_lanes(leaf, tree, (pdvi_range){0, count}, room) : room;
    room += (size_t)count * size;
    for (int party = 0; party < flow->party_count; party++) {
      pdvi_range theirs = elements_of(flow, count, party);
      if (party != flow->self)
        pdvi_batch_put(self->batch, party, lanes + (size_t)theirs.first * size,
                       (size_t)theirs.count * size);
    }
  }
}

/* Each party gives all the others its range of `all`, in units of `size` bytes. */
static void exchange(pdvi_flow *flow, adasum *self, char *all, size_t size, bool by_segment) {
  int64_t count = count_of(flow, self->item);
  for (int party = 0; party < flow->party_count; party++) {
    for (int side = 0; party != flow->self && side < 2; side++) {
      int owner = side ? party : flow->self;
      pdvi_range range = by_segment ? pdvi_share_of(self->segments, owner, flow->party_count)
                                    : elements_of(flow, count, owner);
      char *data = all + (size_t)range.first * size;
      if (side)
        pdvi_batch_get(self->batch, party, data, (size_t)range.count * size);
      else
        pdvi_batch_put(self->batch, party, data, (size_t)range.count * size);
    }
  }
}

static int pairings_at(int size, int half) { return (size + half - 1) / (2 * half); }

static void sum_level(pdvi_flow *flow, adasum *self, pdvi_tree *tree) {
  int size = flow->call->roll.size;
  int pairings = pairings_at(size, self->half);
  pdvi_range own = pdvi_share_of(self->segments, flow->self, flow->party_count);
  for (int segment = (int)own.first; segment < own.first + own.count; segment++) {
    pdvi_range elements = pdvi_adasum_segment(count_of(flow, self->item), segment);
    for (int pairing = 0; pairing < pairings; pairing++) {
      int first = pairing * 2 * self->half;
      pdvi_adasum_sums(tree, elements, first,
                       size - first < 2 * self->half ? size - first : 2 * self->half,
                       self->sums[segment * pairings + pairing]);
    }
  }
  exchange(flow, self, (char *)self->sums, (size_t)pairings * sizeof(three_sums), true);
}

static void find_factors(const pdvi_flow *flow, adasum *self) {
  int pairings = pairings_at(flow->call->roll.size, self->half);
  for (int pairing = 0; pairing < pairings; pairing++) {
    three_sums column[PDVI_MOST_SEGMENTS];
    for (int segment = 0; segment < self->segments; segment++)
      memcpy(column[segment], self->sums[segment * pairings + pairing], sizeof(three_sums));
    pdvi_adasum_factors(column, self->segments, self->factors[(2 * pairing + 1) * self->half]);
  }
}

/* What was under way is done. Starts the next stage. */
static void step(pdvi_flow *flow, adasum *self, pdvi_tree *tree) {
  int64_t count = count_of(flow, self->item);
  pdvi_range own = elements_of(flow, count, flow->self);
  pdvi_tree_select(tree, self->item);
  tree->given_from = own.first;
  if (self->stage == UNBEGUN) {
    self->segments = segments_of(count);
    self->half = 1;
    spread_leaves(flow, self, tree);
    self->stage = SPREADING;
  } else if (self->stage == GATHERING) {
    pdvi_flow_deliver(flow, self->item++, self->result);
    self->stage = UNBEGUN;
  } else {
    if (self->stage == SUMMING) {
      find_factors(flow, self);
      self->half *= 2;
    }
    self->stage = self->half < flow->call->roll.size ? SUMMING : GATHERING;
  }
  if (self->stage == SUMMING) sum_level(flow, self, tree);
  if (self->stage != GATHERING) return;
  pdvi_tree_result(tree, own, self->result + (size_t)own.first * tree->element_size);
  exchange(flow, self, self->result, tree->element_size, false);
}

static bool advance(pdvi_flow *flow) {
  adasum *self = flow->state;
  int item_count = flow->call->plan.leader->item_count;
  pdvi_tree tree;
  pdvi_tree_open(&tree, &flow->mover);
  tree.given = self->leaves.given;
  tree.factors = self->factors;
  for (; self->item < item_count && pdvi_batch_advance(self->batch); flow->has_moved = true)
    step(flow, self, &tree);
  (void)pdvi_tree_close(&tree);
  return self->item == item_count;
}

static pdv_error *prepare(pdvi_flow *flow) {
  const pdvi_entry *leader = flow->call->plan.leader;
  size_t size = (size_t)flow->call->roll.size;
  adasum *self = flow->state = pdvi_flow_allocate(flow, 1, sizeof *self);
  if (!self) return pdvi_out_of_memory();
  *self = (adasum){0};
  if (!pdvi_pieces_find(flow, 1, &self->leaves)) return pdvi_out_of_memory();
  size_t own = (size_t)self->leaves.own_count;
  size_t others = (size_t)self->leaves.count - own;
  size_t lane_bytes = 0;
  size_t result_bytes = 0;
  for (int i = 0; i < leader->item_count; i++) {
    const pdvi_item *item = pdvi_entry_item(leader, i);
    size_t lane = pdvi_lanes_for(item->dtype, PDV_ADASUM)->size;
    size_t whole = (size_t)item->count * lane;
    size_t needed =
        own * whole + others * (size_t)elements_of(flow, item->count, flow->self).count * lane;
    lane_bytes = needed > lane_bytes ? needed : lane_bytes;
    result_bytes = whole > result_bytes ? whole : result_bytes;
  }
  self->batch = pdvi_batch_new(flow, others + (own + 2) * (size_t)flow->party_count);
  self->lanes = pdvi_flow_allocate(flow, lane_bytes, 1);
  self->result = pdvi_flow_allocate(flow, result_bytes, 1);
  self->sums = pdvi_flow_allocate(flow, size * PDVI_MOST_SEGMENTS / 2, sizeof(three_sums));
  self->factors = pdvi_flow_allocate(flow, size, sizeof *self->factors);
  bool has_all = self->batch && self->lanes && self->result && self->sums && self->factors;
  return has_all ? NULL : pdvi_out_of_memory();
}

const pdvi_course pdvi_adasum_course = {prepare, advance};
