#include "collective/forms.h"

#include <inttypes.h>

enum { GUARD = 32, GUARD_BYTE = 0xA5, PADDING = 70 };

void describe_trial(const trial *t) {
  snprintf(situation, sizeof situation,
           "seed %" PRIu64 ", %d replicas, kind %d, reduction %d, %s[%" PRId64 ", %" PRId64 "]",
           t->seed, t->replicas, t->how.kind, t->how.reduction, pdv_dtype_name(t->dtype), t->rows,
           t->width);
}

static pdv_collective options_for(const trial *t, int rank) {
  pdv_collective how = t->how;
  if (how.is_weighted) how.weight = t->parts[rank].weight;
  return how;
}

static pdv_tensor *make_input(pdv_scope *s, const trial *t, int rank) {
  const part *p = &t->parts[rank];
  return pdv_constant(s, t->dtype, t->width == 1 ? 1 : 2, (int64_t[]){p->rows, t->width}, p->in);
}

/* The splits of an alltoall, or else the weight. */
static pdv_tensor *make_extra(pdv_scope *s, const trial *t, int rank) {
  if (t->how.kind != PDV_ALLTOALL) return pdv_scalar(s, PDV_FLOAT64, t->parts[rank].weight);
  return pdv_constant(s, PDV_INT64, 1, &(int64_t){t->replicas}, t->parts[rank].splits);
}

static void require_bytes(pdv_tensor *tensor, const void *wanted, size_t bytes) {
  void *got = calloc(1, bytes + 1);
  REQUIRE_OK(pdv_tensor_read(tensor, got, bytes));
  REQUIRE(got && memcmp(got, wanted, bytes) == 0);
  free(got);
}

static void require_result(pdv_tensor *result, const trial *t, int rank) {
  const part *p = &t->parts[rank];
  int axes = 0;
  int64_t dims[PDV_MAX_RANK] = {0};
  REQUIRE_OK(pdv_tensor_shape(result, &axes, dims));
  REQUIRE(dims[0] == p->rows_out && (axes == 1 ? 1 : dims[1]) == t->width);
  REQUIRE(pdv_tensor_dtype(result) == t->dtype);
  require_bytes(result, p->wanted, p->rows_out * row_bytes(t));
}

static pdv_tensor *apply_op(pdv_scope *s, const trial *t, form way, pdv_tensor *x,
                            pdv_tensor *extra, pdv_tensor **out_received) {
  pdv_collective how = t->how;
  if (how.kind == PDV_ALLTOALL)
    return pdv_alltoall(s, x, t->is_ragged ? extra : NULL, out_received);
  if (way == AS_OP && how.prescale == 1 && how.postscale == 1 && !how.mean_over_all &&
      !how.any_order) {
    if (how.kind == PDV_ALLGATHER) return pdv_allgather(s, x);
    if (how.kind == PDV_BROADCAST) return pdv_broadcast(s, x, how.root);
    if (how.kind == PDV_ALLREDUCE)
      return how.is_weighted ? pdv_allreduce_weighted(s, x, extra)
                             : pdv_allreduce(s, x, how.reduction);
    if (!how.is_weighted) return pdv_reducescatter(s, x, how.reduction);
  }
  if (how.is_weighted) how.weights = extra;
  static const double zeros[PADDING];
  pdv_tensor *inputs[] = {x, pdv_constant(s, PDV_FLOAT64, 1, &(int64_t){PADDING}, zeros), x};
  pdv_tensor *results[3];
  int count = way == AS_OP ? 1 : 3;
  pdv_collect(s, &how, inputs, count, results);
  return results[count - 1];
}

static void as_op(pdv_scope *s, const trial *t, int rank, form way) {
  pdv_tensor *received = NULL;
  require_result(apply_op(s, t, way, make_input(s, t, rank), make_extra(s, t, rank), &received), t,
                 rank);
  if (received && t->is_ragged)
    require_bytes(received, t->parts[rank].received, t->replicas * sizeof(int64_t));
}

static void as_named_tensors(pdv_scope *s, const trial *t, int rank) {
  pdv_collective how = options_for(t, rank);
  if (how.kind == PDV_ALLTOALL && t->is_ragged) how.splits = t->parts[rank].splits;
  pdv_request *request = NULL;
  pdv_tensor *result = NULL;
  REQUIRE_OK(pdv_start(s, "trial", &how, (pdv_tensor *[]){make_input(s, t, rank)}, 1, &request));
  REQUIRE_OK(pdv_request_finish(request, &result));
  require_result(result, t, rank);
  pdv_tensor_release(result);
}

/* Where in one arena the input and output lie, at any alignment and between guards. */
typedef struct layout {
  size_t in, out, bytes;
} layout;

static layout lay_out(const trial *t, int rank, bool in_place) {
  const part *p = &t->parts[rank];
  size_t both = (size_t)(p->rows + p->rows_out) * row_bytes(t);
  size_t start = GUARD + (t->seed + rank) % 16;
  layout at = {start, start, both + 4 * GUARD};
  if (!in_place || t->how.kind == PDV_ALLTOALL)
    at.out += p->rows * row_bytes(t) + GUARD + t->seed % 3;
  else if (t->how.kind == PDV_REDUCESCATTER)
    at.out += share_start(t->rows, rank, t->replicas) * row_bytes(t);
  else
    for (int from = 0; from < rank; from++) at.in += p->received[from] * row_bytes(t);
  return at;
}

static void as_buffers(pdv_scope *s, const trial *t, int rank, form way) {
  const part *p = &t->parts[rank];
  layout at = lay_out(t, rank, way == IN_PLACE || (way == AS_NAMED_BUFFERS && t->seed % 2));
  unsigned char *arena = malloc(2 * at.bytes);
  if (!arena) abort();
  unsigned char *wanted = arena + at.bytes;
  memset(arena, GUARD_BYTE, at.bytes);
  memcpy(arena + at.in, p->in, p->rows * row_bytes(t));
  memcpy(wanted, arena, at.bytes);
  memcpy(wanted + at.out, p->wanted, p->rows_out * row_bytes(t));

  pdv_collective how = options_for(t, rank);
  int64_t rows[2 * MOST_REPLICAS] = {0};
  if (how.kind == PDV_ALLTOALL && t->is_ragged) how.splits = p->splits;
  if (how.kind == PDV_ALLTOALL || how.kind == PDV_ALLGATHER) how.out_rows = rows;
  double padding[PADDING * (MOST_REPLICAS + 1)] = {0};
  pdv_buffer buffers[] = {
      {PDV_FLOAT64, PADDING, padding, padding + PADDING, PADDING * MOST_REPLICAS},
      {t->dtype, p->rows, arena + at.in, arena + at.out, p->rows_out}};
  int count = way == AS_GROUPED_BUFFERS && how.kind != PDV_ALLTOALL ? 2 : 1;
  REQUIRE_OK(way == AS_NAMED_BUFFERS ? call_by_name(s, "trial", &how, &buffers[1], 1)
                                     : pdv_collect_buffers(s, &how, &buffers[2 - count], count));
  REQUIRE(memcmp(arena, wanted, at.bytes) == 0);
  for (int from = 0; how.out_rows && from < t->replicas; from++)
    REQUIRE(rows[(count - 1) * t->replicas + from] == p->received[from]);
  free(arena);
}

void require_trial(pdv_scope *s, const trial *t, int rank, form way) {
  static const form for_rows[FORMS] = {AS_OP,         AS_GROUPED_OP,    AS_OP,           AS_OP,
                                       AS_GROUPED_OP, AS_NAMED_TENSORS, AS_NAMED_TENSORS};
  if (t->width != 1) way = for_rows[way];
  s = pdv_scope_nest(s);
  if (!t->parts[rank].is_joined) {
    if (way <= AS_GROUPED_OP)
      as_op(s, t, rank, way);
    else if (way == AS_NAMED_TENSORS)
      as_named_tensors(s, t, rank);
    else
      as_buffers(s, t, rank, way);
  }
  bool some_joined = false;
  for (int r = 0; r < t->replicas; r++) some_joined |= t->parts[r].is_joined;
  if (some_joined) pdv_join(s);
  REQUIRE_OK(pdv_scope_close(s));
}

typedef pdv_tensor *maker_fn(pdv_scope *s, const trial *t, int rank);

static pdv_tensor *assemble(pdv_scope *s, pdv_device *device, const trial *t, int *rank,
                            maker_fn *make) {
  pdv_tensor *parts[MOST_REPLICAS];
  int count = pdv_device_component_count(device);
  for (int i = 0; i < count; i++)
    parts[i] = assemble(s, pdv_device_component(device, i), t, rank, make);
  pdv_scope_set_device(s, device);
  return count ? pdv_pack(s, parts, count) : make(s, t, (*rank)++);
}

static void require_leaves(pdv_scope *s, pdv_tensor *x, const trial *t, int *rank) {
  int count = pdv_device_component_count(pdv_tensor_device(x));
  if (!count) require_result(x, t, (*rank)++);
  for (int i = 0; i < count; i++) require_leaves(s, pdv_unpack(s, x, i), t, rank);
}

void require_trial_op_by_op(pdv_scope *s, const trial *t, form way) {
  pdv_device *device = pdv_scope_device(s);
  int first = pdv_device_first_replica(device);
  s = pdv_scope_nest(s);
  pdv_tensor *x = assemble(s, device, t, &(int){first}, make_input);
  pdv_tensor *extra = assemble(s, device, t, &(int){first}, make_extra);
  int checked = first;
  require_leaves(s, apply_op(s, t, way, x, extra, NULL), t, &checked);
  REQUIRE(checked == first + pdv_device_local_replica_count(device));
  REQUIRE_OK(pdv_scope_close(s));
}
