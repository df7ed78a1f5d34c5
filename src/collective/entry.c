/* Filling in an entry, with the checks that one member can make alone. */
#include "collective/entry.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "collective/layout.h"
#include "collective/span.h"
#include "runtime/buffer.h"

#define REFUSE(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

const char *pdvi_kind_name(int kind) {
  static const char *const names[PDVI_KINDS] = {
      [PDV_ALLREDUCE] = "allreduce", [PDV_REDUCESCATTER] = "reducescatter",
      [PDV_ALLGATHER] = "allgather", [PDV_BROADCAST] = "broadcast",
      [PDV_ALLTOALL] = "alltoall",   [PDVI_BARRIER] = "barrier",
      [PDVI_JOIN] = "join"};
  return (unsigned)kind < PDVI_KINDS ? names[kind] : NULL;
}

const char *pdvi_reduction_name(int reduction) {
  static const char *const names[] = {
      [PDV_SUM] = "sum", [PDV_MEAN] = "mean", [PDV_MIN] = "min",
      [PDV_MAX] = "max", [PDV_PROD] = "prod", [PDV_ADASUM] = "adasum"};
  return (unsigned)reduction < PDVI_COUNT_OF(names) ? names[reduction] : NULL;
}

pdv_error *pdvi_read_collective(const pdv_collective *given, pdv_collective *out_collective) {
  pdv_error *error = pdvi_read_sized("collective", given, out_collective, sizeof *out_collective);
  if (out_collective->prescale == 0) out_collective->prescale = 1;
  if (out_collective->postscale == 0) out_collective->postscale = 1;
  if (error || (unsigned)out_collective->kind <= PDV_ALLTOALL) return error;
  error = REFUSE("kind %d is not a collective", (int)out_collective->kind);
  out_collective->kind = PDV_ALLREDUCE; /* so that messages can name it */
  return error;
}

static const char *unused_option(const pdv_collective *collective) {
  bool reduces = pdvi_kind_reduces(collective->kind);
  if (!reduces && collective->reduction != PDV_SUM) return "a reduction";
  if (!reduces && (collective->prescale != 1 || collective->postscale != 1)) return "a scale";
  if (!reduces && collective->any_order) return "any_order";
  if (collective->kind != PDV_BROADCAST && collective->root) return "a root";
  if (collective->kind != PDV_ALLTOALL && collective->splits) return "splits";
  if (!pdvi_kind_gathers(collective->kind) && collective->out_rows) return "out_rows";
  return NULL;
}

pdv_error *pdvi_check_collective(const pdv_collective *collective, int item_count) {
  if (!pdvi_reduction_name(collective->reduction))
    return REFUSE("reduction must be sum, mean, min, max, prod or adasum");
  const char *unused = unused_option(collective);
  if (unused) return REFUSE("it does not take %s", unused);
  if (!isfinite(collective->prescale) || !isfinite(collective->postscale))
    return REFUSE("prescale is %g and postscale %g, but both must be finite", collective->prescale,
                  collective->postscale);
  if (!collective->is_weighted && (collective->weight != 0 || collective->weights))
    return REFUSE("a weight is given, but is_weighted is not set");
  if ((collective->is_weighted || collective->mean_over_all) && collective->reduction != PDV_MEAN)
    return REFUSE("a weight and mean_over_all are for a mean alone");
  if (collective->is_weighted && collective->mean_over_all)
    return REFUSE("a weighted mean divides by its weights, and cannot be over all");
  if (!(collective->weight >= 0 && isfinite(collective->weight)))
    return REFUSE("weight is %g, but must be finite and not negative", collective->weight);
  int most = collective->kind == PDV_ALLTOALL ? 1 : PDV_MAX_INPUTS;
  if ((int)collective->kind < PDVI_BARRIER && (item_count < 1 || item_count > most))
    return REFUSE("count is %d, but must be 1 to %d", item_count, most);
  return NULL;
}

pdv_error *pdvi_check_item_dtype(const pdv_collective *collective, pdv_dtype dtype) {
  if (!pdvi_kind_reduces(collective->kind)) return NULL;
  pdv_reduction reduction = collective->reduction;
  bool takes_bools = (reduction == PDV_MIN || reduction == PDV_MAX) && collective->prescale == 1 &&
                     collective->postscale == 1;
  bool needs_floats = collective->is_weighted || reduction == PDV_ADASUM;
  if (dtype == PDV_BOOL ? takes_bools : !needs_floats || PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES)
    return NULL;
  return REFUSE("x is %s, which this %s%s does not take", pdv_dtype_name(dtype),
                collective->is_weighted ? "weighted " : "", pdvi_reduction_name(reduction));
}

static pdv_error *add_annex(pdvi_entry *entry, const int64_t *splits, int size,
                            pdvi_recycler *records) {
  size_t item_bytes = (size_t)entry->item_count * sizeof(pdvi_item);
  size_t split_bytes = splits ? (size_t)size * sizeof *splits : 0;
  pdvi_annex *annex = pdvi_record_new(records, sizeof *annex + item_bytes + split_bytes);
  if (!annex) return pdvi_out_of_memory();
  annex->split_ends = (int64_t *)(annex->items + entry->item_count);
  entry->annex = annex;
  int64_t end = 0;
  for (int rank = 0; splits && rank < size; rank++) {
    if (splits[rank] < 0) return REFUSE("splits[%d] is negative: %" PRId64, rank, splits[rank]);
    if (__builtin_add_overflow(end, splits[rank], &end)) return REFUSE("splits overflow 64 bits");
    annex->split_ends[rank] = end;
  }
  return NULL;
}

pdv_error *pdvi_entry_begin(pdvi_entry *entry, const pdv_collective *collective, int item_count,
                            const pdvi_place_in_group *place, pdvi_recycler *records) {
  pdvi_entry_clear(entry);
  pdv_error *error = pdvi_check_collective(collective, item_count);
  if (error) return error;
  entry->kind = (uint8_t)collective->kind;
  entry->reduction = (uint8_t)collective->reduction;
  entry->is_weighted = collective->is_weighted;
  entry->mean_over_all = collective->mean_over_all;
  entry->any_order = collective->any_order;
  entry->is_staged = !item_count;
  entry->has_buffers = false;
  entry->root = collective->kind == PDV_BROADCAST ? pdvi_rank_of_root(place, collective->root) : 0;
  entry->item_count = item_count;
  entry->prescale = collective->prescale;
  entry->postscale = collective->postscale;
  entry->weight = collective->is_weighted ? collective->weight : 1;
  if (entry->root < 0)
    return REFUSE("root is %d, which is not in this group of %d", collective->root, place->size);
  if (item_count <= 1 && !collective->splits) return NULL;
  return add_annex(entry, collective->splits, place->size, records);
}

static pdv_error *check_splits(const pdvi_entry *entry, int64_t rows, int size) {
  if (!entry->annex)
    return rows % size ? REFUSE("%" PRId64 " rows make no %d equal parts; give splits", rows, size)
                       : NULL;
  int64_t total = entry->annex->split_ends[size - 1];
  if (total == rows) return NULL;
  return REFUSE("splits add up to %" PRId64 ", but x has %" PRId64 " rows", total, rows);
}

/* Weights are summed in the precision of the values, where their total must be a normal number. */
static pdv_error *check_weight(double weight, pdv_dtype dtype) {
  double least = dtype == PDV_FLOAT64 ? DBL_MIN : FLT_MIN;
  double most = (dtype == PDV_FLOAT64 ? DBL_MAX : FLT_MAX) / (2 * PDV_MAX_REPLICAS);
  if (weight == 0 || (weight >= least && weight <= most)) return NULL;
  return REFUSE("weight is %g, but for %s must be 0 or from %g to %g", weight,
                pdv_dtype_name(dtype), least, most);
}

static pdv_error *check_item(const pdvi_entry *entry, const pdvi_item *item, int size) {
  if (entry->kind != PDV_ALLREDUCE && entry->kind != PDV_BROADCAST && !item->rank)
    return REFUSE("x is a scalar, and has no rows");
  if (entry->kind == PDV_ALLTOALL) return check_splits(entry, item->dims[0], size);
  if (PDV_DTYPE_BIT(item->dtype) & PDV_FLOAT_DTYPES)
    return check_weight(entry->weight, item->dtype);
  pdv_collective collective = {.kind = entry->kind,
                               .reduction = entry->reduction,
                               .is_weighted = entry->is_weighted,
                               .prescale = entry->prescale,
                               .postscale = entry->postscale};
  return pdvi_check_item_dtype(&collective, item->dtype);
}

pdv_error *pdvi_entry_add_buffer(pdvi_entry *entry, int index, const pdv_buffer *buffer,
                                 const pdvi_place_in_group *place) {
  pdvi_item *item = pdvi_entry_item(entry, index);
  item->capacity = buffer->out_capacity ? buffer->out_capacity : buffer->count;
  pdv_error *error = pdvi_count_elements(buffer->dtype, 1, &buffer->count, &item->count);
  if (!error && buffer->out_capacity)
    error = pdvi_count_elements(buffer->dtype, 1, &buffer->out_capacity, &item->capacity);
  if (error) return error;
  if (!buffer->in && item->count) return REFUSE("buffers[%d].in is NULL", index);
  if (!buffer->out) item->capacity = 0;
  item->dtype = buffer->dtype;
  item->rank = 1;
  item->dims[0] = item->count;
  item->in = (pdvi_span){.host = (void *)buffer->in};
  item->out = (pdvi_span){.host = buffer->out};
  entry->has_buffers = true;
  return check_item(entry, item, place->size);
}

pdv_error *pdvi_item_allocate(pdvi_item *item, int64_t rows, pdv_executor *executor) {
  int64_t dims[PDV_MAX_RANK] = {rows};
  for (int axis = 1; axis < item->rank; axis++) dims[axis] = item->dims[axis];
  pdv_error *error = pdvi_tensor_set_shape(item->out.tensor, item->rank, dims);
  if (!error) error = pdvi_tensor_allocate(executor, item->out.tensor);
  if (!error) item->out = pdvi_span_of(item->out.tensor);
  return error;
}

pdv_error *pdvi_entry_add_tensor(pdvi_entry *entry, int index, pdv_tensor *in, pdv_tensor *out,
                                 const pdvi_place_in_group *place, pdv_executor *executor) {
  pdvi_item *item = pdvi_entry_item(entry, index);
  item->dtype = in->array.dtype;
  item->rank = in->array.rank;
  item->count = in->array.count;
  for (int axis = 0; axis < item->rank; axis++) item->dims[axis] = in->array.dims[axis];
  item->in = pdvi_span_of(in);
  item->out = (pdvi_span){.tensor = out};
  if (!index) entry->handover = (pdvi_handover){.device = out->device};
  if (entry->handover.device != in->device) entry->handover.device = NULL;
  entry->on_host &= pdvi_tensor_on_host(in) && pdvi_device_has_host_memory(out->device);
  pdv_error *error = check_item(entry, item, place->size);
  if (error || pdvi_kind_gathers(entry->kind)) return error;
  int64_t rows = pdvi_item_rows(item);
  if (entry->kind == PDV_REDUCESCATTER) rows = pdvi_share_of(rows, place->rank, place->size).count;
  return pdvi_item_allocate(item, rows, executor);
}

void pdvi_entry_stage(pdvi_entry *entry) {
  if (!entry->item_count || entry->annex || !entry->on_host || entry->reduction == PDV_ADASUM)
    return;
  size_t bytes = (size_t)entry->item.count * pdv_dtype_size(entry->item.dtype);
  entry->is_staged = bytes <= PDVI_STAGED_BYTES;
  if (entry->is_staged && bytes) memcpy(entry->staged, entry->item.in.host, bytes);
}

void pdvi_entry_set_joined(pdvi_entry *entry, uint32_t calls) {
  memset(entry, 0, offsetof(pdvi_entry, item));
  entry->kind = PDVI_JOIN;
  entry->is_staged = entry->on_host = true;
  entry->root = (int32_t)(calls & INT32_MAX);
}
