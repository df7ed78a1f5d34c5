/* The collectives as ops. One kernel serves every device, through its copy slots. */
#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "collective/blocking.h"
#include "collective/gradients.h"
#include "collective/messages.h"
#include "collective/register.h"
#include "collective/siblings.h"
#include "runtime/buffer.h"
#include "runtime/executor.h"
#include "runtime/transfer.h"

#define REFUSE(...) pdv_error_new(PDV_INVALID_ARGUMENT, __VA_ARGS__)

static int index_of(const char *name, const char *(*name_of)(int)) {
  for (int i = 0; name_of(i); i++)
    if (strcmp(name, name_of(i)) == 0) return i;
  return -1;
}

/* What the op asks for, and how many of its inputs are data; any other is the weight or splits. */
static int read_attrs(const pdv_call *call, pdv_collective *out_collective) {
  const pdvi_job *job = call->job;
  const pdv_attr *grouped = pdv_call_attr(call, "collective");
  const pdv_attr *reduce = pdv_call_attr(call, "reduce");
  int kind = index_of(grouped ? grouped->text : job->name, pdvi_kind_name);
  int count = grouped ? job->output_count : job->input_count > 0;
  bool is_weighted = kind != PDV_ALLTOALL && job->input_count > count;
  int64_t root = pdv_call_int(call, "root", 0);
  *out_collective =
      (pdv_collective){.kind = kind,
                       .reduction = reduce        ? index_of(reduce->text, pdvi_reduction_name)
                                    : is_weighted ? PDV_MEAN
                                                  : PDV_SUM,
                       .root = root < INT32_MIN   ? INT32_MIN
                               : root > INT32_MAX ? INT32_MAX
                                                  : (int)root,
                       .mean_over_all = pdv_call_int(call, "mean_over_all", false),
                       .is_weighted = is_weighted,
                       .prescale = pdv_call_float(call, "prescale", 1),
                       .postscale = pdv_call_float(call, "postscale", 1),
                       .any_order = pdv_call_int(call, "any_order", false)};
  return count;
}

static pdv_error *check_dtypes(pdv_call *call) {
  pdv_collective collective;
  int count = read_attrs(call, &collective);
  const pdv_attr *grouped = pdv_call_attr(call, "collective");
  if (grouped && (unsigned)collective.kind >= PDV_ALLTOALL)
    return REFUSE(
        "collective is \"%s\", but must be allreduce, reducescatter, allgather or broadcast",
        grouped->text);
  if (grouped && count != call->job->input_count && count != call->job->input_count - 1)
    return REFUSE("it has an output for each input, and after them may take a weight");
  if ((int)collective.reduction < 0)
    return REFUSE("reduce is \"%s\", but must be sum, mean, min, max, prod or adasum",
                  pdv_call_attr(call, "reduce")->text);
  pdv_error *error = pdvi_check_collective(&collective, count);
  for (int i = 0; !error && i < count; i++) {
    pdv_call_set_dtype(call, i, pdv_call_input(call, i)->dtype);
    error = pdvi_check_item_dtype(&collective, pdv_call_input(call, i)->dtype);
  }
  if (error || collective.kind != PDV_ALLTOALL) return error;
  pdv_dtype counts = call->job->input_count > 1 ? pdv_call_input(call, 1)->dtype : PDV_INT32;
  pdv_call_set_dtype(call, 1, counts);
  if (counts == PDV_INT32 || counts == PDV_INT64) return NULL;
  return REFUSE("splits is %s, but must be int32 or int64", pdv_dtype_name(counts));
}

static pdv_error *read_weight(pdv_call *call, const pdv_tensor *weight, double *out_weight) {
  if (weight->array.count != 1)
    return REFUSE("weight must have one element, not shape %s",
                  pdvi_format_shape(weight->array.rank, weight->array.dims).text);
  union {
    uint64_t integer;
    double real;
  } element = {0};
  pdv_error *error = pdvi_download(call->executor, &element, weight, 0, pdvi_tensor_bytes(weight));
  *out_weight = pdvi_element_to_double(weight->array.dtype, &element);
  return error;
}

/* Counts of rows, one a member, as a tensor holds them. */
typedef union row_counts {
  int32_t narrow[PDV_MAX_REPLICAS];
  int64_t wide[PDV_MAX_REPLICAS];
} row_counts;

static pdv_error *read_splits(pdv_call *call, int size, int64_t *out_splits) {
  const pdv_tensor *splits = call->tensors[1];
  if (splits->array.rank != 1 || splits->array.count != size)
    return REFUSE("splits has shape %s, but the group has %d members",
                  pdvi_format_shape(splits->array.rank, splits->array.dims).text, size);
  row_counts given;
  pdv_error *error = pdvi_download(call->executor, &given, splits, 0, pdvi_tensor_bytes(splits));
  for (int rank = 0; !error && rank < size; rank++)
    out_splits[rank] = splits->array.dtype == PDV_INT32 ? given.narrow[rank] : given.wide[rank];
  return error;
}

static pdv_error *write_received(pdv_call *call, int size, const int64_t *rows) {
  pdv_tensor *received = pdvi_call_outputs(call)[1];
  row_counts counts;
  for (int rank = 0; rank < size; rank++) {
    if (received->array.dtype == PDV_INT64)
      counts.wide[rank] = rows[rank];
    else if (rows[rank] <= INT32_MAX)
      counts.narrow[rank] = (int32_t)rows[rank];
    else
      return REFUSE("the rows received overflow int32; give int64 splits");
  }
  return pdvi_upload(call->executor, received, 0, &counts, pdvi_tensor_bytes(received));
}

static pdv_error *allocate_output(pdv_call *call, int index, int rank, int64_t length) {
  pdv_error *error = pdv_call_set_shape(call, index, rank, &length);
  return error ? error : pdv_call_allocate(call, index);
}

static pdv_error *make_call(pdv_call *call, const pdvi_member *member,
                            const pdv_collective *collective, int count) {
  pdvi_entry spare;
  pdvi_entry *entry = pdvi_entry_for(member, &spare);
  pdv_error *error =
      pdvi_entry_begin(entry, collective, count, &member->place, call->executor->records);
  for (int i = 0; !error && i < count; i++)
    error = pdvi_entry_add_tensor(entry, i, call->tensors[i], pdvi_call_outputs(call)[i],
                                  &member->place, call->executor);
  /* A kind that gathers has no outputs to offer until the members have met. */
  if (!error && !pdvi_kind_gathers(entry->kind)) error = pdvi_siblings_offer(entry, call->executor);
  if (!error) {
    pdvi_job_note_met(call->job);
    error = pdvi_make_call(member, entry, collective->out_rows);
  }
  pdvi_entry_release(entry);
  return error;
}

static pdv_error *exchange(pdv_call *call, const pdvi_member *member, pdv_collective collective) {
  int size = member->place.size;
  int64_t splits[PDV_MAX_REPLICAS];
  int64_t received[PDV_MAX_REPLICAS];
  bool has_splits = call->job->input_count > 1 && pdv_call_input(call, 1)->count;
  collective.splits = has_splits ? splits : NULL;
  collective.out_rows = received;
  pdv_error *error = has_splits ? read_splits(call, size, splits) : NULL;
  if (!error) error = allocate_output(call, 1, 1, size);
  if (!error) error = make_call(call, member, &collective, 1);
  return error ? error : write_received(call, size, received);
}

static pdv_error *run_collective(pdv_call *call) {
  pdv_collective collective;
  int count = read_attrs(call, &collective);
  pdvi_member member;
  pdv_error *error = pdvi_member_of_call(call, pdv_call_int(call, "group", 0), &member);
  if (!error && collective.is_weighted)
    error = read_weight(call, call->tensors[count], &collective.weight);
  if (error) return error;
  return collective.kind == PDV_ALLTOALL ? exchange(call, &member, collective)
                                         : make_call(call, &member, &collective, count);
}

static pdv_error *join_dtype(pdv_call *call) {
  pdv_call_set_dtype(call, 0, PDV_INT64);
  return NULL;
}

static pdv_error *run_join(pdv_call *call) {
  pdvi_member member;
  pdv_error *error = pdvi_member_of_call(call, pdv_call_int(call, "group", 0), &member);
  if (!error) error = allocate_output(call, 0, 0, 0);
  if (error) return error;
  pdvi_job_note_met(call->job);
  int busiest = 0;
  error = pdvi_join(&member, &busiest);
  if (error) return error;
  return pdvi_upload(call->executor, pdvi_call_outputs(call)[0], 0, &(int64_t){busiest},
                     sizeof(int64_t));
}

/* Each op takes a run of these. */
static const pdv_attr_def attrs[] = {
    {"collective", PDV_ATTR_TEXT, true},     {"root", PDV_ATTR_INT, false},
    {"group", PDV_ATTR_INT, false},          {"reduce", PDV_ATTR_TEXT, false},
    {"prescale", PDV_ATTR_FLOAT, false},     {"postscale", PDV_ATTR_FLOAT, false},
    {"mean_over_all", PDV_ATTR_BOOL, false}, {"any_order", PDV_ATTR_BOOL, false}};
#define ALL_ATTRS .attrs = attrs, .attr_count = 8
#define ROOT_ATTRS .attrs = attrs + 1, .attr_count = 2
#define GROUP_ATTR .attrs = attrs + 2, .attr_count = 1
#define REDUCE_ATTRS .attrs = attrs + 2, .attr_count = 6
#define GRADIENT .gradient = pdvi_collective_gradient
#define LATE_GRADIENT GRADIENT, .flags = PDV_OP_GRADIENT_READS_SHAPES
#define ONE_TENSOR .min_inputs = 1, .output_count = 1

static const pdv_op_def ops[] = {
    {.name = "allreduce",
     .summary = "x combined over the replicas; with a weight, their weighted mean",
     .inputs = {"x", "weight"},
     ONE_TENSOR,
     .max_inputs = 2,
     REDUCE_ATTRS,
     GRADIENT},
    {.name = "reducescatter",
     .summary = "Each replica's share of the rows of an allreduce",
     .inputs = {"x", "weight"},
     ONE_TENSOR,
     .max_inputs = 2,
     REDUCE_ATTRS,
     LATE_GRADIENT},
    {.name = "allgather",
     .summary = "Every replica's rows, in order",
     .inputs = {"x"},
     ONE_TENSOR,
     GROUP_ATTR,
     LATE_GRADIENT},
    {.name = "broadcast",
     .summary = "The root's x",
     .inputs = {"x"},
     ONE_TENSOR,
     ROOT_ATTRS,
     GRADIENT},
    {.name = "alltoall",
     .summary = "The rows that the replicas send to this one, and how many came from each",
     .inputs = {"x", "splits"},
     .min_inputs = 1,
     .max_inputs = 2,
     .output_count = 2,
     GROUP_ATTR,
     .gradient = pdvi_alltoall_gradient},
    {.name = "grouped",
     .summary = "One collective on several tensors; an input beyond the outputs is the weight",
     .inputs = {"x"},
     .min_inputs = 1,
     .max_inputs = PDV_MAX_INPUTS,
     .output_count = PDV_ANY_COUNT,
     ALL_ATTRS,
     LATE_GRADIENT},
    {.name = "barrier", .summary = "Waits for the other replicas", GROUP_ATTR},
    {.name = "join",
     .summary = "Waits until all replicas have joined, and names the busiest",
     .output_count = 1,
     GROUP_ATTR,
     .dtype_rule = join_dtype},
};

pdv_error *pdvi_collectives_register(pdv_context *context) {
  pdv_error *error = pdvi_messages_register(context);
  for (int i = 0; !error && i < PDVI_COUNT_OF(ops); i++) {
    pdv_op_def op = ops[i];
    bool is_join = op.dtype_rule == join_dtype;
    pdv_kernel_def kernel = {.run = is_join ? run_join : run_collective};
    op.flags |= PDV_OP_COLLECTIVE;
    if (!is_join) op.dtype_rule = check_dtypes;
    error = pdvi_op_define(context, op, is_join ? PDVI_JOINS : PDVI_ORDINARY_OP, kernel);
  }
  return error;
}
