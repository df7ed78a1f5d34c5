/* A piece is a largest subtree of the fixed tree that lies in one process, and adds something. The
 * pieces' values are all that must travel for a reduction to have the bits that it has in one. */
#ifndef PDVI_CLUSTER_FLEET_PIECES_H
#define PDVI_CLUSTER_FLEET_PIECES_H

#include "cluster/fleet/flow.h"
#include "collective/tree.h"

typedef struct pdvi_piece {
  int first;
  int size;
  int party;
  int sole_rank; /* if only one of its members adds anything; else -1 */
} pdvi_piece;

typedef struct pdvi_pieces {
  pdvi_piece *all; /* by first rank */
  int count;
  int own_count;
  pdvi_given *given; /* for a tree, with the size of each that is elsewhere */
} pdvi_pieces;

/* None has more than `largest` ranks. False without memory. */
bool pdvi_pieces_find(pdvi_flow *flow, int largest, pdvi_pieces *out_pieces);

/* The lanes of a piece that is here, for the tree's item: in an input if they are there already,
 * and else in `room`. */
const void *pdvi_piece_lanes(const pdvi_piece *piece, pdvi_tree *tree, pdvi_range elements,
                             void *room);

#endif
