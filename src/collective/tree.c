#include "collective/tree.h"

#include <string.h>

#include "base/error.h"
#include "base/isa.h"
#include "collective/span.h"
#include "ops/formulas.h"
#include "runtime/executor.h"

void pdvi_tree_open(pdvi_tree *tree, const pdvi_mover *mover) {
  tree->mover = mover;
  tree->error = NULL;
  tree->factors = NULL;
  tree->given = NULL;
  tree->buffers = tree->host_buffers;
  tree->buffer_bytes = PDVI_HOST_CHUNK;
  if (mover->plan->all_on_host) return;
  char *larger = pdvi_bytes_new(mover->executor->records, PDVI_TREE_BUFFERS * PDVI_DEVICE_CHUNK);
  if (!larger) return; /* the small ones give the same bits, only slower */
  tree->buffers = larger;
  tree->buffer_bytes = PDVI_DEVICE_CHUNK;
}

pdv_error *pdvi_tree_close(pdvi_tree *tree) {
  if (tree->buffers != tree->host_buffers) pdvi_bytes_free(tree->buffers);
  return tree->error;
}

const pdvi_lanes *pdvi_lanes_for(pdv_dtype dtype, pdv_reduction reduction) {
  switch (pdvi_arithmetic_dtype(dtype)) {
  case PDV_FLOAT32:
    switch (pdvi_best_isa()) {
    case PDVI_ISA_AVX512: return &pdvi_float32_avx512_lanes;
    case PDVI_ISA_AVX2: return &pdvi_float32_avx2_lanes;
    default: return &pdvi_float32_lanes;
    }
  case PDV_FLOAT64: return &pdvi_float64_lanes;
  case PDV_INT64: return reduction == PDV_MEAN ? &pdvi_exact_lanes : &pdvi_int64_lanes;
  default: return reduction == PDV_MEAN ? &pdvi_exact_lanes : &pdvi_uint64_lanes;
  }
}

/* Summed over the same tree, and in the same precision, as the values. */
static double total_weight(const pdvi_roll *roll, int first, int size, bool in_float32) {
  int left = size > 1 ? pdvi_left_size(size) : 0;
  double total = left ? total_weight(roll, first, left, in_float32) +
                            total_weight(roll, first + left, size - left, in_float32)
                      : pdvi_roll_at(roll, first)->weight;
  return in_float32 ? (float)total : total;
}

double pdvi_divisor(const pdvi_roll *roll, const pdvi_plan *plan, pdv_dtype dtype) {
  if (plan->leader->reduction != PDV_MEAN) return 1;
  if (plan->leader->is_weighted) return total_weight(roll, 0, roll->size, dtype != PDV_FLOAT64);
  return plan->leader->mean_over_all ? roll->size : plan->active;
}

void pdvi_tree_select(pdvi_tree *tree, int item) {
  static const pdvi_pairing pairings[PDV_ADASUM + 1] = {
      [PDV_MIN] = PDVI_PAIR_MIN, [PDV_MAX] = PDVI_PAIR_MAX, [PDV_PROD] = PDVI_PAIR_MUL};
  const pdvi_entry *leader = tree->mover->plan->leader;
  tree->item = item;
  tree->dtype = pdvi_entry_item(leader, item)->dtype;
  tree->element_size = pdv_dtype_size(tree->dtype);
  tree->lanes = pdvi_lanes_for(tree->dtype, leader->reduction);
  tree->pair = tree->lanes->pair[pairings[leader->reduction]];
  tree->divisor = pdvi_divisor(tree->mover->roll, tree->mover->plan, tree->dtype);
  tree->chunk_length = (int64_t)(tree->buffer_bytes >> __builtin_ctzl(tree->lanes->size));
}

static char *buffer(const pdvi_tree *tree, int level) {
  return tree->buffers + (size_t)level * tree->buffer_bytes;
}

/* The lanes for elements of that member's, which are on the host. */
static const void *load(pdvi_tree *tree, int64_t count, int rank, const void *x, int level) {
  const pdvi_entry *entry = pdvi_roll_at(tree->mover->roll, rank);
  double scale = entry->weight * entry->prescale;
  bool is_spare = x == buffer(tree, PDVI_TREE_LEVELS);
  if (tree->dtype == tree->lanes->native && scale == 1 && !is_spare) return x;
  tree->lanes->load(count, buffer(tree, level), tree->dtype, x, scale);
  return buffer(tree, level);
}

static const void *leaf(pdvi_tree *tree, pdvi_range chunk, int rank, int level) {
  /* A joined member's weight is 0 too. */
  if (pdvi_roll_at(tree->mover->roll, rank)->weight == 0 || tree->error) return NULL;
  pdvi_span in = pdvi_input_of(tree->mover, rank, tree->item);
  size_t offset = (size_t)chunk.first * tree->element_size;
  if (pdvi_span_on_host(in))
    return load(tree, chunk.count, rank, (const char *)in.host + offset, level);
  char *spare = buffer(tree, PDVI_TREE_LEVELS);
  tree->error = pdvi_span_read(tree->mover->executor, spare, in, offset,
                               (size_t)chunk.count * tree->element_size);
  return tree->error ? NULL : load(tree, chunk.count, rank, spare, level);
}

static const void *take_given(pdvi_tree *tree, pdvi_range chunk, const pdvi_given *given,
                              int level) {
  size_t done = (size_t)(chunk.first - tree->given_from);
  if (!given->is_raw) return given->data + done * tree->lanes->size;
  return load(tree, chunk.count, given->rank, given->data + done * tree->element_size, level);
}

/* The chunk reduced over `size` ranks, in that level's buffer or an input; NULL if none adds any.
 */
static const void *subtree(pdvi_tree *tree, pdvi_range chunk, int first, int size, int level) {
  if (tree->given && tree->given[first].size == size)
    return take_given(tree, chunk, &tree->given[first], level);
  if (size == 1) return leaf(tree, chunk, first, level);
  const void *halves[2];
  pdvi_tree_halves(tree, chunk, first, size, level, halves);
  if (!halves[0] || !halves[1]) return halves[0] ? halves[0] : halves[1];
  if (tree->factors)
    tree->lanes->blend(chunk.count, buffer(tree, level), halves[0], halves[1],
                       tree->factors[first + pdvi_left_size(size)]);
  else
    tree->pair(chunk.count, buffer(tree, level), NULL, halves[0], halves[1]);
  return buffer(tree, level);
}

void pdvi_tree_halves(pdvi_tree *tree, pdvi_range chunk, int first, int size, int level,
                      const void *out_halves[2]) {
  int left = pdvi_left_size(size);
  out_halves[0] = subtree(tree, chunk, first, left, level);
  out_halves[1] = subtree(tree, chunk, first + left, size - left, level + (out_halves[0] != NULL));
}

/* Whether the top pairing is the result as it stands. */
static bool ends_at_top(const pdvi_tree *tree) {
  return tree->dtype == tree->lanes->native && tree->mover->plan->leader->postscale == 1 &&
         tree->divisor == 1 && !tree->factors;
}

static void finish_chunk(pdvi_tree *tree, pdvi_range chunk, void *out, void *also) {
  int size = tree->mover->roll->size;
  const void *halves[2] = {NULL, NULL};
  if (size > 1 && ends_at_top(tree))
    pdvi_tree_halves(tree, chunk, 0, size, 0, halves);
  else
    halves[0] = subtree(tree, chunk, 0, size, 0);
  if (tree->error) return;
  if (halves[0] && halves[1])
    tree->pair(chunk.count, out, also, halves[0], halves[1]);
  else
    tree->lanes->store(chunk.count, out, also, tree->dtype, halves[0] ? halves[0] : halves[1],
                       tree->mover->plan->leader->postscale, tree->divisor);
}

/* Moves `*rank` past the next member below `end` that has an output; false if there is none. */
static bool next_output(const pdvi_tree *tree, int *rank, int end, pdvi_span *out_span) {
  while (*rank < end) {
    const pdvi_entry *entry = pdvi_roll_at(tree->mover->roll, (*rank)++);
    if (pdvi_entry_is_joined(entry)) continue;
    *out_span = pdvi_entry_item(entry, tree->item)->out;
    return true;
  }
  return false;
}

/* The last step writes to the first two outputs, if it can reach them, and the rest are copies. */
static void reduce_chunk(pdvi_tree *tree, pdvi_range chunk, int to, size_t offset) {
  const pdvi_mover *mover = tree->mover;
  int size = mover->roll->size;
  int rank = to == PDVI_TO_EVERYONE ? 0 : to;
  int end = to == PDVI_TO_EVERYONE ? size : to + 1;
  char *out = buffer(tree, PDVI_TREE_LEVELS);
  char *also = NULL;
  pdvi_span span;
  if (mover->plan->all_on_host) {
    if (next_output(tree, &rank, end, &span)) out = (char *)span.host + offset;
    if (next_output(tree, &rank, end, &span)) also = (char *)span.host + offset;
  }

  finish_chunk(tree, chunk, out, also);
  while (!tree->error && next_output(tree, &rank, end, &span))
    tree->error = pdvi_span_write(mover->executor, span, offset, out,
                                  (size_t)chunk.count * tree->element_size);
}

static int64_t step_to_result(const pdvi_tree *tree, pdvi_range elements) {
  const pdvi_plan *plan = tree->mover->plan;
  /* Two inputs that go straight to two outputs pass through no buffer, and so need no chunks. */
  bool is_direct = tree->mover->roll->size <= 2 && plan->all_on_host && ends_at_top(tree) &&
                   !plan->leader->is_weighted && plan->leader->prescale == 1;
  return is_direct ? elements.count : tree->chunk_length;
}

static pdvi_range chunk_at(pdvi_range elements, int64_t done, int64_t step) {
  return pdvi_overlap_of(elements, (pdvi_range){elements.first + done, step});
}

void pdvi_tree_reduce(pdvi_tree *tree, pdvi_range elements, int to, int64_t out_first) {
  int64_t step = step_to_result(tree, elements);
  for (int64_t done = 0; done < elements.count && !tree->error; done += step)
    reduce_chunk(tree, chunk_at(elements, done, step), to,
                 (size_t)(out_first + done) * tree->element_size);
}

void pdvi_tree_result(pdvi_tree *tree, pdvi_range elements, void *out) {
  int64_t step = step_to_result(tree, elements);
  for (int64_t done = 0; done < elements.count; done += step)
    finish_chunk(tree, chunk_at(elements, done, step),
                 (char *)out + (size_t)done * tree->element_size, NULL);
}

void pdvi_tree_part(pdvi_tree *tree, pdvi_range elements, int first, int size, void *out_lanes) {
  for (int64_t done = 0; done < elements.count; done += tree->chunk_length) {
    pdvi_range chunk = chunk_at(elements, done, tree->chunk_length);
    const void *lanes = subtree(tree, chunk, first, size, 0);
    char *to = (char *)out_lanes + (size_t)done * tree->lanes->size;
    if (lanes) memcpy(to, lanes, (size_t)chunk.count * tree->lanes->size);
  }
}
