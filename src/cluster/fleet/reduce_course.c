/* Allreduce and reducescatter. Each party owns a share of the elements. A chunk at a time, the
 * others send it their pieces, it finishes the tree, and in an allreduce it sends back the result.
 * So a process sends and receives each byte about twice, however many there are. */
#include "base/error.h"
#include "cluster/fleet/pieces.h"

enum {
  DEPTH = 3, /* chunks under way for each owner */
  PIECE_LANE = 0,
  RESULT_LANE = 1,
  /* An owner's chunks of all the pieces together should stay in a second-level cache. */
  ALL_PIECES_BYTES = 4 << 20,
  SMALLEST_CHUNK = 16 << 10,
  LARGEST_CHUNK = 256 << 10,
  /* Below this, copying runs into one message costs less than a message for each. */
  SMALL_RUN = 8 << 10,
  LARGEST_LANE = 16,
  BLOCK = 64
};

/* An owner's share is a list of parts: one of each item, for each member that it scatters to. */
typedef struct part {
  int item;
  int rank; /* whose output it is in; in an allreduce, one of those */
  pdvi_range elements;
  int64_t out_first;
} part;

/* Some of one part, or the whole of several small ones. */
typedef struct chunk {
  int first;
  int end;
  pdvi_range within; /* its first part */
  size_t lane_bytes;
  size_t result_bytes;
} chunk;

typedef struct slot {
  chunk chunk;
  char *room; /* for each piece that passes through it, and then the result */
  pdvi_haul *hauls;
  int haul_count;
} slot;

/* The traffic for one owner's share. Each chunk is begun, turned and ended, in order. */
typedef struct strand {
  int owner;
  int part_count;
  int next_part;
  int64_t next_element;
  unsigned begun, turned, ended;
  slot slots[DEPTH];
} strand;

typedef struct reduction {
  pdvi_flow *flow;
  pdvi_pieces pieces;
  bool is_scattered;
  size_t chunk_bytes;
  size_t room_bytes; /* for one piece */
  strand strands[];
} reduction;

static size_t padded(size_t bytes) {
  return (bytes + LARGEST_LANE - 1) & ~(size_t)(LARGEST_LANE - 1);
}

static const pdvi_item *item_at(const reduction *self, int index) {
  return pdvi_entry_item(self->flow->call->plan.leader, index);
}

static size_t lane_size(const reduction *self, int item) {
  return pdvi_lanes_for(item_at(self, item)->dtype, self->flow->call->plan.leader->reduction)->size;
}

static part part_at(const reduction *self, int owner, int index) {
  const pdvi_flow *flow = self->flow;
  int item_count = flow->call->plan.leader->item_count;
  part found = {.item = index % item_count, .rank = flow->parties[flow->self].ranks[0]};
  const pdvi_item *item = item_at(self, found.item);
  if (self->is_scattered) {
    found.rank = flow->parties[owner].ranks[index / item_count];
    found.elements = pdvi_scattered_elements(item, found.rank, flow->call->roll.size);
    return found;
  }
  /* The first shares are the larger, so items take turns in who has those. */
  pdvi_range blocks = pdvi_share_of((item->count + BLOCK - 1) / BLOCK,
                                    (owner + found.item) % flow->party_count, flow->party_count);
  found.elements = pdvi_overlap_of((pdvi_range){blocks.first * BLOCK, blocks.count * BLOCK},
                                   (pdvi_range){0, item->count});
  if (found.elements.count < 0) found.elements.count = 0;
  found.out_first = found.elements.first;
  return found;
}

static void add_run(const reduction *self, chunk *to, int item, int64_t count) {
  to->lane_bytes = padded(to->lane_bytes) + (size_t)count * lane_size(self, item);
  to->result_bytes =
      padded(to->result_bytes) + (size_t)count * pdv_dtype_size(item_at(self, item)->dtype);
}

/* False if the share has no more. */
static bool next_chunk(const reduction *self, strand *of, chunk *out_chunk) {
  part first = {0};
  for (; of->next_part < of->part_count; of->next_part++, of->next_element = 0)
    if ((first = part_at(self, of->owner, of->next_part)).elements.count > of->next_element) break;
  if (of->next_part == of->part_count) return false;
  int64_t most = (int64_t)(self->chunk_bytes / lane_size(self, first.item));
  int64_t left = first.elements.count - of->next_element;
  int64_t count = left <= most ? left : most ? most : 1;
  *out_chunk = (chunk){of->next_part, of->next_part + 1, {of->next_element, count}, 0, 0};
  add_run(self, out_chunk, first.item, count);
  of->next_element += count;
  if (count < left || out_chunk->lane_bytes >= SMALL_RUN) return true;
  for (; out_chunk->end < of->part_count; out_chunk->end++) {
    part next = part_at(self, of->owner, out_chunk->end);
    size_t bytes = (size_t)next.elements.count * lane_size(self, next.item);
    if (bytes >= SMALL_RUN || padded(out_chunk->lane_bytes) + bytes > self->chunk_bytes) break;
    add_run(self, out_chunk, next.item, next.elements.count);
  }
  of->next_part = out_chunk->end;
  of->next_element = 0;
  return true;
}

/* One part's elements in a chunk, and where they are in its messages. */
typedef struct run {
  part part;
  int index;
  size_t lane_offset;
  size_t result_offset;
  size_t result_bytes;
  chunk so_far;
} run;

static bool next_run(const reduction *self, const strand *of, const chunk *in, run *at) {
  if (in->first + at->index == in->end) return false;
  at->part = part_at(self, of->owner, in->first + at->index);
  if (!at->index++) {
    at->part.elements = (pdvi_range){at->part.elements.first + in->within.first, in->within.count};
    at->part.out_first += in->within.first;
  }
  at->lane_offset = padded(at->so_far.lane_bytes);
  at->result_offset = padded(at->so_far.result_bytes);
  add_run(self, &at->so_far, at->part.item, at->part.elements.count);
  at->result_bytes = at->so_far.result_bytes - at->result_offset;
  return true;
}

static bool is_packed(const chunk *in) { return in->end - in->first > 1; }

static size_t out_offset(const reduction *self, const run *at) {
  return (size_t)at->part.out_first * pdv_dtype_size(item_at(self, at->part.item)->dtype);
}

static char *output_of(const reduction *self, const run *at) {
  return (char *)pdvi_flow_item(self->flow, at->part.rank, at->part.item)->out.host +
         out_offset(self, at);
}

static int pieces_through(const reduction *self, const strand *of) {
  int own = self->pieces.own_count;
  return of->owner == self->flow->self ? self->pieces.count - own : own;
}

/* Where an allreduce's result for the chunk is sent from, or received. */
static char *result_of(const reduction *self, const strand *of, const slot *in) {
  if (is_packed(&in->chunk)) return in->room + (size_t)pieces_through(self, of) * self->room_bytes;
  run only = {0};
  next_run(self, of, &in->chunk, &only);
  return output_of(self, &only);
}

static void spread_result(const reduction *self, const strand *of, const slot *in) {
  const char *result = result_of(self, of, in);
  for (run at = {0}; next_run(self, of, &in->chunk, &at);)
    pdvi_flow_spread(self->flow, at.part.item, out_offset(self, &at), result + at.result_offset,
                     at.result_bytes);
}

/* A piece of one member travels as its elements, which may be narrower than lanes. */
static bool is_raw(const pdvi_piece *piece) { return piece->sole_rank >= 0; }

static const void *data_of(const reduction *self, const strand *of, const chunk *in,
                           const pdvi_piece *piece, pdvi_tree *tree, char *room) {
  for (run at = {0}; next_run(self, of, in, &at);) {
    if (!at.part.elements.count) continue;
    if (!is_raw(piece)) {
      pdvi_tree_select(tree, at.part.item);
      pdvi_tree_part(tree, at.part.elements, piece->first, piece->size, room + at.lane_offset);
      continue;
    }
    const pdvi_item *item = pdvi_flow_item(self->flow, piece->sole_rank, at.part.item);
    const char *elements =
        (char *)item->in.host + (size_t)at.part.elements.first * pdv_dtype_size(item->dtype);
    if (!is_packed(in)) return elements;
    memcpy(room + at.result_offset, elements, at.result_bytes);
  }
  return room;
}

/* An owner asks for the others' pieces, and they send them. */
static void begin(const reduction *self, const strand *of, slot *in, pdvi_tree *tree) {
  pdvi_flow *flow = self->flow;
  bool is_owner = of->owner == flow->self;
  in->haul_count = 0;
  for (const pdvi_piece *piece = self->pieces.all; piece < self->pieces.all + self->pieces.count;
       piece++) {
    if ((piece->party == flow->self) == is_owner) continue;
    char *room = in->room + (size_t)in->haul_count * self->room_bytes;
    size_t bytes = is_raw(piece) ? in->chunk.result_bytes : in->chunk.lane_bytes;
    const void *data = is_owner ? NULL : data_of(self, of, &in->chunk, piece, tree, room);
    pdvi_haul *haul = &in->hauls[in->haul_count++];
    pdvi_post_lock(flow->cluster);
    if (is_owner)
      pdvi_flow_get(flow, piece->party, PIECE_LANE, room, bytes, haul);
    else
      pdvi_flow_put(flow, of->owner, PIECE_LANE, data, bytes, haul);
    pdvi_post_unlock(flow->cluster);
  }
}

static void finish_tree(const reduction *self, const strand *of, const slot *in, pdvi_tree *tree) {
  char *result = self->is_scattered ? NULL : result_of(self, of, in);
  for (run at = {0}; next_run(self, of, &in->chunk, &at);) {
    if (!at.part.elements.count) continue;
    const char *room = in->room;
    for (int i = 0; i < self->pieces.count; i++) {
      const pdvi_piece *piece = &self->pieces.all[i];
      if (piece->party == self->flow->self) continue;
      self->pieces.given[piece->first] =
          (pdvi_given){piece->size, is_raw(piece), piece->sole_rank,
                       room + (is_raw(piece) ? at.result_offset : at.lane_offset)};
      room += self->room_bytes;
    }
    tree->given_from = at.part.elements.first;
    pdvi_tree_select(tree, at.part.item);
    pdvi_tree_result(tree, at.part.elements,
                     result ? result + at.result_offset : output_of(self, &at));
  }
}

/* The pieces have been sent, or have come. Only now may a result land on an input in place. */
static void turn(const reduction *self, const strand *of, slot *in, pdvi_tree *tree) {
  pdvi_flow *flow = self->flow;
  bool is_owner = of->owner == flow->self;
  if (is_owner) finish_tree(self, of, in, tree);
  in->haul_count = 0;
  if (self->is_scattered) return;
  char *result = result_of(self, of, in);
  size_t bytes = in->chunk.result_bytes;
  pdvi_post_lock(flow->cluster);
  if (!is_owner)
    pdvi_flow_get(flow, of->owner, RESULT_LANE, result, bytes, &in->hauls[in->haul_count++]);
  for (int step = 1; is_owner && step < flow->party_count; step++)
    pdvi_flow_put(flow, (flow->self + step) % flow->party_count, RESULT_LANE, result, bytes,
                  &in->hauls[in->haul_count++]);
  pdvi_post_unlock(flow->cluster);
  if (is_owner) spread_result(self, of, in);
}

static bool is_through(pdvi_flow *flow, slot *in) {
  pdvi_post_lock(flow->cluster);
  bool is_done = pdvi_flow_test(flow, in->hauls, in->haul_count);
  pdvi_post_unlock(flow->cluster);
  flow->has_moved |= is_done;
  return is_done;
}

/* One chunk's work at most in each stage, so that the other strands are never starved. */
static bool advance_strand(const reduction *self, strand *of, pdvi_tree *tree) {
  pdvi_flow *flow = self->flow;
  slot *in = &of->slots[of->ended % DEPTH];
  if (of->ended != of->turned && is_through(flow, in)) {
    if (!self->is_scattered && of->owner != flow->self) spread_result(self, of, in);
    of->ended++;
  }
  while (of->begun - of->ended < DEPTH && next_chunk(self, of, &of->slots[of->begun % DEPTH].chunk))
    begin(self, of, &of->slots[of->begun++ % DEPTH], tree);
  in = &of->slots[of->turned % DEPTH];
  if (of->turned != of->begun && is_through(flow, in)) {
    turn(self, of, in, tree);
    of->turned++;
  }
  return of->ended == of->begun;
}

static bool advance(pdvi_flow *flow) {
  reduction *self = flow->state;
  pdvi_tree tree;
  pdvi_tree_open(&tree, &flow->mover);
  tree.given = self->pieces.given;
  bool is_done = true;
  /* Its own share last: the others wait for its pieces. */
  for (int step = 1; step <= flow->party_count; step++)
    is_done &= advance_strand(self, &self->strands[(flow->self + step) % flow->party_count], &tree);
  (void)pdvi_tree_close(&tree);
  return is_done;
}

static size_t choose_chunk_bytes(const reduction *self) {
  size_t bytes = ALL_PIECES_BYTES / (size_t)self->pieces.count;
  bytes = bytes < SMALLEST_CHUNK ? SMALLEST_CHUNK : bytes > LARGEST_CHUNK ? LARGEST_CHUNK : bytes;
  return self->flow->chunk_bytes ? self->flow->chunk_bytes : bytes;
}

/* No more than the largest share needs. */
static size_t choose_room_bytes(const reduction *self) {
  size_t most = 0;
  for (const strand *of = self->strands; of < self->strands + self->flow->party_count; of++) {
    chunk all = {0};
    for (int i = 0; i < of->part_count && all.lane_bytes < self->chunk_bytes; i++) {
      part next = part_at(self, of->owner, i);
      add_run(self, &all, next.item, next.elements.count);
    }
    if (all.lane_bytes > most) most = all.lane_bytes;
  }
  most = padded(most < self->chunk_bytes ? most : self->chunk_bytes);
  return (most + PDVI_CACHE_LINE - 1) & ~(size_t)(PDVI_CACHE_LINE - 1);
}

static bool add_slots(reduction *self, strand *of) {
  pdvi_flow *flow = self->flow;
  size_t pieces = (size_t)pieces_through(self, of);
  size_t hauls = pieces + (of->owner == flow->self ? (size_t)flow->party_count : 1);
  size_t room = (pieces + 1) * self->room_bytes;
  char *memory = pdvi_flow_allocate(flow, DEPTH, room + hauls * sizeof(pdvi_haul));
  for (size_t i = 0; memory && i < DEPTH; i++) {
    of->slots[i].room = memory + i * room;
    of->slots[i].hauls = (pdvi_haul *)(memory + DEPTH * room) + i * hauls;
  }
  return memory;
}

static pdv_error *prepare(pdvi_flow *flow) {
  const pdvi_entry *leader = flow->call->plan.leader;
  reduction *self = flow->state =
      pdvi_flow_allocate(flow, sizeof *self + (size_t)flow->party_count * sizeof(strand), 1);
  /* The top of the tree is the owner's to finish, even if all that it adds is in one process. */
  if (!self || !pdvi_pieces_find(flow, flow->call->roll.size - 1, &self->pieces))
    return pdvi_out_of_memory();
  self->flow = flow;
  self->is_scattered = leader->kind == PDV_REDUCESCATTER;
  self->chunk_bytes = choose_chunk_bytes(self);
  for (int owner = 0; owner < flow->party_count; owner++)
    self->strands[owner] = (strand){
        .owner = owner,
        .part_count = leader->item_count * (self->is_scattered ? flow->parties[owner].count : 1)};
  self->room_bytes = choose_room_bytes(self);
  for (int owner = 0; owner < flow->party_count; owner++)
    if (!add_slots(self, &self->strands[owner])) return pdvi_out_of_memory();
  return NULL;
}

const pdvi_course pdvi_reduce_course = {prepare, advance};
