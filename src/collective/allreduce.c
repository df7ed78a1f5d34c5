/* The op `allreduce`. Each replica reduces one slice of the elements, into every output. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/error.h"
#include "collective/reduce.h"
#include "collective/register.h"
#include "collective/rendezvous.h"
#include "collective/span.h"

/* Slices are whole blocks of this many elements, so no two replicas write one cache line. */
enum { SLICE_BLOCK = 64 };

static int reduction_of(const pdv_call *call) {
  const pdv_attr *attr = pdv_call_attr(call, "reduce");
  if (!attr) return call->job->input_count > 1 ? PDV_MEAN : PDV_SUM;
  for (int reduction = 0; pdvi_reduction_name(reduction); reduction++)
    if (strcmp(attr->text, pdvi_reduction_name(reduction)) == 0) return reduction;
  return -1;
}

static pdv_error *check_dtypes(pdv_call *call) {
  int reduction = reduction_of(call);
  if (reduction < 0)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "reduce is \"%s\", but must be sum or mean",
                         pdv_call_attr(call, "reduce")->text);
  pdv_dtype dtype = pdv_call_input(call, 0)->dtype;
  if (call->job->input_count > 1 &&
      (reduction != PDV_MEAN || !(PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES)))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "weight needs a mean of floats, not a %s of %s",
                         pdvi_reduction_name(reduction), pdv_dtype_name(dtype));
  return NULL;
}

static pdv_error *check_shapes(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *weight = pdv_call_input(call, 1);
  if (weight && weight->count != 1)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "weight must have one element");
  return pdv_call_set_shape(call, 0, x->rank, x->dims);
}

static pdv_error *fill_entry(const pdv_call *call, pdvi_entry *entry) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *weight = pdv_call_input(call, 1);
  entry->kind = PDVI_ALLREDUCE;
  entry->reduction = (uint8_t)reduction_of(call);
  entry->is_weighted = weight;
  entry->weight = weight ? pdvi_element_to_double(weight->dtype, weight->data) : 1;
  if (!(entry->weight >= 0 && isfinite(entry->weight)))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "weight is %g, but must be finite and not negative",
                         entry->weight);
  entry->prescale = entry->postscale = 1;
  entry->item_count = 1;
  entry->more_items = NULL;
  pdvi_item *item = &entry->item;
  item->dtype = x->dtype;
  item->rank = x->rank;
  item->count = x->count;
  for (int axis = 0; axis < x->rank; axis++) item->dims[axis] = x->dims[axis];
  item->in = pdvi_span_of(call->tensors[0]);
  item->out = pdvi_span_of(pdvi_call_outputs(call)[0]);
  entry->on_host = !item->in.tensor && !item->out.tensor;
  size_t bytes = pdvi_tensor_bytes(call->tensors[0]);
  entry->is_staged = entry->on_host && bytes <= PDVI_STAGED_BYTES;
  if (entry->is_staged) item->in.host = memcpy(entry->staged, x->data, bytes);
  return NULL;
}

static int64_t slice_start(int64_t count, int rank, int size) {
  int64_t blocks = (count + SLICE_BLOCK - 1) / SLICE_BLOCK;
  int64_t start =
      (blocks / size * rank + (rank < blocks % size ? rank : blocks % size)) * SLICE_BLOCK;
  return start < count ? start : count;
}

static pdv_error *allreduce(pdv_call *call) {
  pdvi_job *job = call->job;
  pdvi_member member = {job->meeting, call->replica, job, call->executor};
  bool is_alone = pdv_call_replica_count(call) == 1;
  if (!is_alone && !job->meeting)
    return pdv_error_new(PDV_FAILED_PRECONDITION, "it runs inside an op that is not a collective");
  pdvi_entry own;
  pdvi_roll roll = {&own, 0, 1};
  pdvi_plan plan;
  pdv_error *error = fill_entry(call, is_alone ? &own : pdvi_member_entry(&member));
  if (error) return error;
  if (!job->owns_meeting) job->met = true;
  error = is_alone ? pdvi_plan_call(&roll, 0, &plan) : pdvi_meet(&member, &roll, &plan);
  if (error) return error;

  int64_t count = pdv_call_input(call, 0)->count;
  if (is_alone || plan.all_staged)
    return pdvi_reduce_slice(call->executor, &roll, &plan,
                             (pdvi_slice){.count = count, .to = member.rank});
  int64_t first = slice_start(count, member.rank, roll.size);
  int64_t end = slice_start(count, member.rank + 1, roll.size);
  if (first < end)
    error = pdvi_reduce_slice(call->executor, &roll, &plan,
                              (pdvi_slice){0, first, end - first, PDVI_TO_EVERYONE, first});
  return pdvi_member_sync(&member, error ? pdvi_call_locate(call, error) : NULL);
}

pdv_error *pdvi_collectives_register(pdv_context *context) {
  static const pdv_attr_def attrs[] = {{"reduce", PDV_ATTR_TEXT, false}};
  pdv_op_def op = {.name = "allreduce",
                   .summary = "x combined over all replicas; with a weight, their weighted mean",
                   .inputs = {"x", "weight"},
                   .min_inputs = 1,
                   .max_inputs = 2,
                   .output_count = 1,
                   .attrs = attrs,
                   .attr_count = PDVI_COUNT_OF(attrs),
                   .flags = PDV_OP_COLLECTIVE,
                   .dtypes = PDV_NUMBER_DTYPES,
                   .dtype_rule = check_dtypes,
                   .shape_rule = check_shapes};
  return pdvi_op_define(context, op, PDVI_ORDINARY_OP,
                        (pdv_kernel_def){.host_inputs = 1U << 1, .run = allreduce});
}

pdv_tensor *pdv_allreduce(pdv_scope *scope, pdv_tensor *x, pdv_reduction reduction) {
  pdv_attr reduce = {.name = "reduce", .type = PDV_ATTR_TEXT, .text = "unknown"};
  const char *name = pdvi_reduction_name(reduction);
  if (name) memcpy(reduce.text, name, strlen(name) + 1);
  return pdv_apply(scope, "allreduce", &x, 1, &reduce, reduction != PDV_SUM);
}

pdv_tensor *pdv_allreduce_weighted(pdv_scope *scope, pdv_tensor *x, pdv_tensor *weight) {
  return pdv_apply(scope, "allreduce", (pdv_tensor *[]){x, weight}, 2, NULL, 0);
}
