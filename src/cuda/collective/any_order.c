/* NCCL allows one rank on a GPU, and has neither our scales nor our rounding. So our kernels first
 * combine and scale each GPU's own operands, in the precision that the tree would use; NCCL
 * combines those; and our kernels make the results. A step that would change nothing is left out.
 */
#include "cuda/collective/any_order.h"

#include "collective/range.h"
#include "cuda/collective/launch.h"
#include "cuda/collective/session.h"

/* It bounds each GPU's workspace. */
enum { CHUNK_LENGTH = 1 << 24 };

typedef struct work {
  const pdv_combination *combination;
  pdv_dtype carried; /* what NCCL is given */
  pdvi_range chunk;
  pdvi_nccl_call call;
} work;

static void choose_types(work *w) {
  static const ncclDataType_t types[] = {
      [PDV_INT8] = ncclInt8,       [PDV_INT32] = ncclInt32,    [PDV_INT64] = ncclInt64,
      [PDV_UINT8] = ncclUint8,     [PDV_UINT32] = ncclUint32,  [PDV_UINT64] = ncclUint64,
      [PDV_FLOAT32] = ncclFloat32, [PDV_FLOAT64] = ncclFloat64};
  static const ncclRedOp_t operations[] = {[PDV_SUM] = ncclSum,
                                           [PDV_MEAN] = ncclSum,
                                           [PDV_MIN] = ncclMin,
                                           [PDV_MAX] = ncclMax,
                                           [PDV_PROD] = ncclProd};
  pdv_dtype dtype = w->combination->dtype;
  w->carried = dtype == PDV_FLOAT16 || dtype == PDV_BFLOAT16 ? PDV_FLOAT32 : dtype;
  w->call.type = types[w->carried];
  w->call.operation = operations[w->combination->reduction];
}

/* One rank on each GPU that has an array. */
static pdv_error *choose_ranks(work *w, pdvi_nccl *nccl) {
  const pdv_combination *c = w->combination;
  pdvi_gpu_device *devices[PDVI_MOST_GPUS] = {NULL};
  for (int i = 0; i < c->operand_count + c->destination_count; i++) {
    pdv_location at =
        i < c->operand_count ? c->operands[i].at : c->destinations[i - c->operand_count].at;
    if (at.device) devices[pdvi_gpu_at(at)->ordinal] = at.device;
  }
  for (int i = 0; i < PDVI_MOST_GPUS; i++) {
    if (!devices[i]) continue;
    pdv_error *error = pdvi_nccl_stream(nccl, devices[i], &w->call.ranks[w->call.size].stream);
    if (error) return error;
    w->call.size++;
  }
  return NULL;
}

/* Where a destination wants that element of the result. */
static void *place_in(const work *w, const pdv_destination *destination, int64_t element) {
  return pdvi_element_at(destination->at, w->combination->dtype, element - destination->first);
}

/* NCCL's kernels read and write the other ranks' buffers. */
static bool is_guarded(const pdvi_gpu *gpu) {
  return atomic_load(&gpu->machine->guarded) & pdvi_gpu_bit(gpu);
}

/* A destination on that GPU into which NCCL can write the chunk as it stands; or NULL. */
static void *find_direct_output(const work *w, const pdvi_gpu *gpu) {
  const pdv_combination *c = w->combination;
  if (w->carried != c->dtype || c->postscale != 1 || c->divisor != 1 || is_guarded(gpu))
    return NULL;
  for (int i = 0; i < c->destination_count; i++)
    if (pdvi_gpu_at(c->destinations[i].at) == gpu && c->destinations[i].count == c->count)
      return place_in(w, &c->destinations[i], w->chunk.first);
  return NULL;
}

/* A GPU has no operands only where weights are 0, in a mean; it then adds zeros. */
static pdv_error *prepare_rank(const work *w, struct pdvi_nccl_rank *rank) {
  const pdv_combination *c = w->combination;
  pdvi_tree_arguments tree = {.leaves = pdvi_no_leaves(c->dtype),
                              .reduction = c->reduction,
                              .count = w->chunk.count,
                              .postscale = 1,
                              .divisor = 1,
                              .out_dtype = w->carried,
                              .out_count = 1};
  for (const pdv_operand *operand = c->operands; operand < c->operands + c->operand_count;
       operand++)
    if (operand->at.device && pdvi_gpu_at(operand->at) == rank->stream->gpu)
      pdvi_set_leaf(&tree.leaves, tree.leaf_count++,
                    pdvi_element_at(operand->at, c->dtype, w->chunk.first), operand->scale);
  pdv_error *error = NULL;
  if (!(rank->out = find_direct_output(w, rank->stream->gpu)))
    error = pdvi_stream_workspace(rank->stream, (size_t)w->chunk.count * pdv_dtype_size(w->carried),
                                  &rank->out);
  bool is_direct = tree.leaf_count == 1 && tree.leaves.scales[0] == 1 && w->carried == c->dtype &&
                   !is_guarded(rank->stream->gpu);
  rank->in = is_direct ? tree.leaves.data[0] : rank->out;
  tree.out[0] = rank->out;
  return error || is_direct ? error : pdvi_launch_tree(rank->stream, &tree);
}

static pdv_error *finish_rank(const work *w, struct pdvi_nccl_rank *rank) {
  const pdv_combination *c = w->combination;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < c->destination_count; i++) {
    const pdv_destination *to = &c->destinations[i];
    pdvi_range part = pdvi_overlap_of((pdvi_range){to->first, to->count}, w->chunk);
    if (pdvi_gpu_at(to->at) != rank->stream->gpu || part.count <= 0) continue;
    pdvi_tree_arguments tree = {.leaves = pdvi_no_leaves(w->carried),
                                .leaf_count = 1,
                                .reduction = PDV_SUM,
                                .count = part.count,
                                .postscale = c->postscale,
                                .divisor = c->divisor,
                                .out_dtype = c->dtype,
                                .out_count = 1,
                                .out = {place_in(w, to, part.first)}};
    const char *from = (char *)rank->out + (part.first - w->chunk.first) * tree.leaves.element_size;
    pdvi_set_leaf(&tree.leaves, 0, from, 1);
    if (tree.out[0] != from) error = pdvi_launch_tree(rank->stream, &tree);
  }
  return error;
}

static pdv_error *on_every_rank(work *w, pdv_error *(*act)(const work *, struct pdvi_nccl_rank *)) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < w->call.size; i++) {
    pdvi_gpu *gpu = w->call.ranks[i].stream->gpu;
    if ((error = pdvi_gpu_enter(gpu))) break;
    error = act(w, &w->call.ranks[i]);
    pdvi_gpu_leave(gpu);
  }
  return error;
}

static pdv_error *reduce_chunks(work *w, pdvi_nccl *nccl) {
  pdvi_range all = {0, w->combination->count};
  pdv_error *error = NULL;
  for (int64_t done = 0; !error && done < all.count; done += CHUNK_LENGTH) {
    w->chunk = pdvi_overlap_of(all, (pdvi_range){done, CHUNK_LENGTH});
    w->call.count = (size_t)w->chunk.count;
    error = on_every_rank(w, prepare_rank);
    if (!error) error = pdvi_nccl_launch(nccl, &w->call);
    if (!error) error = on_every_rank(w, finish_rank);
  }
  return error;
}

static pdv_error *follow(const pdvi_stream *waiter, const pdvi_stream *awaited) {
  return pdvi_streams_order(waiter->gpu, waiter->handle, awaited->gpu, awaited->handle);
}

pdv_error *pdvi_combine_in_any_order(pdvi_stream *stream, const pdv_combination *combination) {
  pdvi_nccl *nccl = NULL;
  pdv_error *error = pdvi_nccl_take_turn(stream, &nccl);
  if (error) return error;
  work w = {.combination = combination};
  choose_types(&w);
  error = choose_ranks(&w, nccl);
  for (int i = 0; !error && i < w.call.size; i++) error = follow(w.call.ranks[i].stream, stream);
  if (!error) error = reduce_chunks(&w, nccl);
  for (int i = 0; i < w.call.size; i++)
    error = pdvi_error_first(error, follow(stream, w.call.ranks[i].stream));
  if (!error) error = pdvi_nccl_add_verdict(nccl, stream);
  pdvi_nccl_end_turn(nccl);
  return error;
}
