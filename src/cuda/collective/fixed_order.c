/* Kernels read and write peers' memory where they can. An array on a GPU that is out of their reach
 * is copied, a chunk at a time, through the stream's workspace. */
#include "cuda/collective/fixed_order.h"

#include "collective/range.h"
#include "cuda/collective/launch.h"

/* Both are whole blocks of Adasum's. The second bounds the sums that it keeps for each block. */
enum { STAGED_CHUNK_BYTES = 1 << 20, ADASUM_CHUNK_LENGTH = 1 << 20 };

typedef struct work {
  pdvi_stream *stream;
  const pdv_combination *combination;
  size_t element_size;
  int64_t chunk_length;
  uint64_t in_reach; /* a bit a GPU; read once, since the workspace is laid out by it */

  /* Parts of the workspace. */
  size_t stage_bytes;
  char *staged_operands; /* a stage for each that is out of reach */
  char *staged_result;
  double (*factors)[2]; /* these three are Adasum's */
  pdvi_segment_sums *segments;
  pdvi_lane_sums *lanes;
} work;

static int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

static bool is_out_of_reach(const work *w, pdv_location location) {
  if (!location.device || pdvi_gpu_at(location) == w->stream->gpu) return false;
  return !(w->in_reach & pdvi_gpu_bit(pdvi_gpu_at(location)));
}

static size_t padded(size_t bytes) { return (bytes + 255) / 256 * 256; }

static pdv_error *lay_out(work *w) {
  const pdv_combination *c = w->combination;
  size_t operands = 0;
  size_t results = 0;
  for (int i = 0; i < c->operand_count; i++) operands += is_out_of_reach(w, c->operands[i].at);
  for (int i = 0; i < c->destination_count; i++)
    results |= is_out_of_reach(w, c->destinations[i].at);
  size_t pairings = c->reduction == PDV_ADASUM ? (size_t)c->operand_count / 2 : 0;
  w->chunk_length = pairings ? lesser(c->count, ADASUM_CHUNK_LENGTH) : c->count;
  if (operands || results)
    w->chunk_length = lesser(w->chunk_length, STAGED_CHUNK_BYTES / (int64_t)w->element_size);
  else if (!pairings)
    return NULL;

  w->stage_bytes = padded((size_t)w->chunk_length * w->element_size);
  size_t stages = (operands + results) * w->stage_bytes;
  size_t factors = PDV_MAX_OPERANDS * sizeof *w->factors;
  size_t segments = pairings * sizeof *w->segments;
  size_t lanes = pairings * (size_t)pdvi_dot_blocks(w->chunk_length) * sizeof *w->lanes;
  void *memory = NULL;
  pdv_error *error = pdvi_stream_workspace(w->stream, stages + factors + segments + lanes, &memory);
  if (error) return error;
  w->staged_operands = memory;
  w->staged_result = w->staged_operands + operands * w->stage_bytes;
  w->factors = (void *)(w->staged_operands + stages);
  w->segments = (void *)(w->factors + PDV_MAX_OPERANDS);
  w->lanes = (void *)(w->segments + pairings);
  return NULL;
}

static pdv_error *bring_leaves(const work *w, pdvi_range chunk, pdvi_leaves *out_leaves) {
  const pdv_combination *c = w->combination;
  *out_leaves = pdvi_no_leaves(c->dtype);
  out_leaves->factors = w->factors;
  char *stage = w->staged_operands;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < c->operand_count; i++) {
    pdv_location at = c->operands[i].at;
    if (!at.device) continue;
    const char *data = pdvi_element_at(at, c->dtype, chunk.first);
    if (is_out_of_reach(w, at)) {
      error = pdvi_stream_copy(w->stream, w->stream->gpu, stage, pdvi_gpu_at(at), data,
                               (size_t)chunk.count * w->element_size);
      data = stage;
      stage += w->stage_bytes;
    }
    pdvi_set_leaf(out_leaves, i, data, c->operands[i].scale);
  }
  return error;
}

/* The chunk of `elements` that starts `done` into them; empty at their end. */
static pdvi_range chunk_of(const work *w, pdvi_range elements, int64_t done) {
  return (pdvi_range){elements.first + done, lesser(elements.count - done, w->chunk_length)};
}

static pdv_error *launch_adasum(const work *w, const char *name, int64_t threads_a_pairing,
                                const pdvi_adasum_arguments *level) {
  return pdvi_launch_flat(w->stream, pdvi_adasum_image, name, level->pairings * threads_a_pairing,
                          level);
}

/* As on the host, the levels below are computed again, so that no partial result is stored. */
static pdv_error *find_adasum_factors(const work *w, int half) {
  const pdv_combination *c = w->combination;
  const char *add_lanes = c->dtype == PDV_FLOAT64 ? "pdvi_adasum_lanes64" : "pdvi_adasum_lanes32";
  pdvi_adasum_arguments level = {.half = half,
                                 .pairings = (c->operand_count + half - 1) / (2 * half),
                                 .all_blocks = pdvi_dot_blocks(c->count),
                                 .lanes = w->lanes,
                                 .segments = w->segments};
  pdv_error *error = NULL;
  for (int64_t done = 0; !error && done < c->count; done += w->chunk_length) {
    pdvi_range chunk = chunk_of(w, (pdvi_range){0, c->count}, done);
    level.count = chunk.count;
    level.first_block = chunk.first / PDVI_DOT_BLOCK;
    error = bring_leaves(w, chunk, &level.leaves);
    if (!error)
      error = launch_adasum(w, add_lanes, pdvi_dot_blocks(chunk.count) * PDVI_DOT_LANES, &level);
    if (!error)
      error = launch_adasum(w, "pdvi_adasum_segments", pdvi_dot_segments(level.all_blocks), &level);
  }
  return error ? error : launch_adasum(w, "pdvi_adasum_finish", 1, &level);
}

/* The destinations all get the same elements, of which this is one chunk. */
static pdv_error *reduce_chunk(const work *w, const pdv_destination *destinations, int count,
                               pdvi_range chunk) {
  const pdv_combination *c = w->combination;
  int64_t done = chunk.first - destinations->first;
  pdvi_tree_arguments tree = {.leaf_count = c->operand_count,
                              .reduction = c->reduction,
                              .count = chunk.count,
                              .postscale = c->postscale,
                              .divisor = c->divisor,
                              .out_dtype = c->dtype};
  for (int i = 0; i < count; i++)
    if (!is_out_of_reach(w, destinations[i].at))
      tree.out[tree.out_count++] = pdvi_element_at(destinations[i].at, c->dtype, done);
  if (tree.out_count < count) tree.out[tree.out_count++] = w->staged_result;
  pdv_error *error = bring_leaves(w, chunk, &tree.leaves);
  if (!error) error = pdvi_launch_tree(w->stream, &tree);
  for (int i = 0; !error && i < count; i++) {
    pdv_location at = destinations[i].at;
    if (is_out_of_reach(w, at))
      error =
          pdvi_stream_copy(w->stream, pdvi_gpu_at(at), pdvi_element_at(at, c->dtype, done),
                           w->stream->gpu, w->staged_result, (size_t)chunk.count * w->element_size);
  }
  return error;
}

/* How many destinations from that one on get the same elements. */
static int count_alike(const pdv_combination *c, int first) {
  const pdv_destination *list = c->destinations + first;
  int count = 1;
  while (first + count < c->destination_count && list[count].first == list->first &&
         list[count].count == list->count)
    count++;
  return count;
}

pdv_error *pdvi_combine_in_fixed_order(pdvi_stream *stream, const pdv_combination *combination) {
  work w = {.stream = stream,
            .combination = combination,
            .element_size = pdv_dtype_size(combination->dtype),
            .in_reach =
                atomic_load(&stream->gpu->reaches) & ~atomic_load(&stream->gpu->machine->guarded)};
  pdv_error *error = lay_out(&w);
  if (combination->reduction == PDV_ADASUM)
    for (int half = 1; !error && half < combination->operand_count; half *= 2)
      error = find_adasum_factors(&w, half);
  for (int first = 0, count; !error && first < combination->destination_count; first += count) {
    const pdv_destination *alike = &combination->destinations[first];
    pdvi_range elements = {alike->first, alike->count};
    count = count_alike(combination, first);
    for (int64_t done = 0; !error && done < elements.count; done += w.chunk_length)
      error = reduce_chunk(&w, alike, count, chunk_of(&w, elements, done));
  }
  return error;
}
