#include "cluster/fleet/pieces.h"

/* Members that add nothing belong to any piece. False if the others are in several processes. */
static bool outline(const pdvi_flow *flow, pdvi_piece *piece) {
  for (int rank = piece->first; rank < piece->first + piece->size; rank++) {
    if (pdvi_roll_at(&flow->call->roll, rank)->weight == 0) continue;
    if (piece->party >= 0 && piece->party != flow->party_of[rank]) return false;
    piece->sole_rank = piece->party < 0 ? rank : -1;
    piece->party = flow->party_of[rank];
  }
  return true;
}

static void divide(const pdvi_flow *flow, int first, int size, int largest, pdvi_pieces *pieces) {
  pdvi_piece piece = {first, size, -1, -1};
  if (size > largest || !outline(flow, &piece)) {
    int left = pdvi_left_size(size);
    divide(flow, first, left, largest, pieces);
    divide(flow, first + left, size - left, largest, pieces);
  } else if (piece.party >= 0) {
    pieces->all[pieces->count++] = piece;
    pieces->own_count += piece.party == flow->self;
    if (piece.party != flow->self) pieces->given[first].size = size;
  }
}

bool pdvi_pieces_find(pdvi_flow *flow, int largest, pdvi_pieces *out_pieces) {
  size_t size = (size_t)flow->call->roll.size;
  pdvi_given *given = pdvi_flow_allocate(flow, size, sizeof(pdvi_given) + sizeof(pdvi_piece));
  if (!given) return false;
  memset(given, 0, size * sizeof *given);
  *out_pieces = (pdvi_pieces){.all = (pdvi_piece *)(given + size), .given = given};
  divide(flow, 0, (int)size, largest, out_pieces);
  return true;
}

const void *pdvi_piece_lanes(const pdvi_piece *piece, pdvi_tree *tree, pdvi_range elements,
                             void *room) {
  const pdvi_entry *sole =
      piece->sole_rank >= 0 ? pdvi_roll_at(tree->mover->roll, piece->sole_rank) : NULL;
  if (sole && tree->dtype == tree->lanes->native && sole->weight * sole->prescale == 1)
    return (char *)pdvi_entry_item(sole, tree->item)->in.host +
           (size_t)elements.first * tree->element_size;
  pdvi_tree_part(tree, elements, piece->first, piece->size, room);
  return room;
}
