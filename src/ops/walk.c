#include "ops/walk.h"

void pdvi_walk_start(pdvi_walk *walk, int rank, const int64_t *dims) {
  walk->rank = rank;
  for (int a = 0; a < rank; a++) walk->axes[a] = (pdvi_walk_axis){.length = dims[a]};
}

void pdvi_walk_broadcast(pdvi_walk *walk, int operand, int rank, const int64_t *dims) {
  int64_t stride = 1;
  for (int back = 1; back <= rank; back++) {
    int64_t length = dims[rank - back];
    walk->axes[walk->rank - back].strides[operand] = length == 1 ? 0 : stride;
    stride *= length;
  }
}

static bool continues(const pdvi_walk_axis *outer, const pdvi_walk_axis *inner) {
  for (int i = 0; i < PDVI_WALK_OPERANDS; i++)
    if (outer->strides[i] != inner->strides[i] * inner->length) return false;
  return true;
}

void pdvi_walk_simplify(pdvi_walk *walk) {
  int rank = 0;
  for (int a = 0; a < walk->rank; a++) {
    pdvi_walk_axis axis = walk->axes[a];
    if (axis.length == 1) continue;
    if (rank > 0 && continues(&walk->axes[rank - 1], &axis))
      axis.length *= walk->axes[--rank].length;
    walk->axes[rank++] = axis;
  }
  if (rank == 0) walk->axes[rank++] = (pdvi_walk_axis){.length = 1};
  walk->rank = rank;
}

void pdvi_walk_inputs(pdvi_walk *walk, const pdv_call *call) {
  const pdv_array *out = pdv_call_output(call, 0);
  pdvi_walk_start(walk, out->rank, out->dims);
  for (int i = 0; i < pdv_call_input_count(call); i++) {
    const pdv_array *input = pdv_call_input(call, i);
    pdvi_walk_broadcast(walk, i, input->rank, input->dims);
  }
  pdvi_walk_simplify(walk);
}
