/* The kernels of gather and scatter_add. */
#include "cuda/ops/index.h"

#include <inttypes.h>
#include <stdio.h>

#include "cuda/ops/copy.h"
#include "cuda/ops/kernels.h"
#include "cuda/ops/launch.h"
#include "cuda/ops/make.h"
#include "ops/scratch.h"

/* More owners add sooner, but each reads every index. */
enum { MOST_SCATTER_THREADS = 1 << 16, LEAST_UPDATES_AN_OWNER = 8 };

pdv_error *pdvi_cuda_indices(pdv_call *call, pdvi_index_range range, pdvi_indices *out_indices) {
  const pdv_array *input = pdv_call_input(call, 1);
  out_indices->elements = pdvi_operand_of(input);
  out_indices->count = input->count;
  out_indices->range = range;
  /* An alarm carries one int64: the index, or the position of one that may not fit in that. */
  const char *name = pdv_call_input_name(call, 1);
  char before[48] = "element ";
  char subject[48] = ",";
  char after[128];
  if (input->dtype == PDV_UINT64)
    snprintf(subject, sizeof subject, " of %s is", name);
  else
    snprintf(before, sizeof before, "an element of %s is ", name);
  snprintf(after, sizeof after, "%s out of range [%" PRId64 ", %" PRId64 ")", subject, range.least,
           range.length);
  return pdv_cuda_alarm_set(call, PDV_INVALID_ARGUMENT, before, after, &out_indices->alarm);
}

static pdv_error *resolve_indices(pdv_call *call, pdvi_index_range range, void *out) {
  if (pdv_call_input(call, 1)->count == 0) return NULL;
  pdvi_resolve_args args = {.out = out};
  pdv_error *error = pdvi_cuda_indices(call, range, &args.indices);
  if (error) return error;
  return pdvi_launch_threads(call, pdvi_index_image, "pdvi_resolve_indices", args.indices.count,
                             &args);
}

pdv_error *pdvi_cuda_check_indices(pdv_call *call, pdvi_index_range range) {
  return resolve_indices(call, range, NULL);
}

pdv_error *pdvi_cuda_gather(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, 0, &axis);
  if (error) return error;
  pdvi_index_range range = {-x->dims[axis], x->dims[axis]};
  if (x->count == 0 || out->count == 0) {
    error = pdvi_cuda_fill(call, 0);
    return error ? error : pdvi_cuda_check_indices(call, range);
  }
  pdvi_gather_args args = {.out = pdvi_operand_of(out), .x = pdvi_operand_of(x)};
  error = pdvi_cuda_indices(call, range, &args.indices);
  if (error) return error;
  pdvi_split split = pdvi_split_at(x, axis);
  pdvi_walk walk = {3,
                    {{split.outer, {split.length * split.inner, 0}},
                     {args.indices.count, {0, 1}},
                     {split.inner, {1, 0}}}};
  pdvi_plan_tiling(&walk, &args.tiling);
  return pdvi_launch_tiling(call, pdvi_index_image, "pdvi_gather", &args.tiling, PDVI_GATHER_QUADS,
                            &args);
}

static int64_t count_owners(pdvi_split split, int64_t index_count) {
  int64_t owners = 1;
  while (owners < split.length && owners * LEAST_UPDATES_AN_OWNER < index_count &&
         owners * split.outer * split.inner < MOST_SCATTER_THREADS)
    owners *= 2;
  return owners;
}

pdv_error *pdvi_cuda_scatter_add(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *updates = pdv_call_input(call, 2);
  const pdv_array *out = pdv_call_output(call, 0);
  int axis;
  pdv_error *error = pdvi_resolve_axis(call, 0, &axis);
  if (!error) error = pdvi_cuda_copy_array(call, out->data, x);
  if (error) return error;
  pdvi_index_range range = {-x->dims[axis], x->dims[axis]};
  if (x->count == 0 || updates->count == 0) return pdvi_cuda_check_indices(call, range);

  pdvi_split split = pdvi_split_at(x, axis);
  int64_t index_count = pdv_call_input(call, 1)->count;
  pdvi_scatter_args args = {.out = pdvi_operand_of(out),
                            .updates = pdvi_operand_of(updates),
                            .indices = pdvi_operand_at(NULL, PDV_INT64),
                            .index_count = index_count,
                            .outer = split.outer,
                            .length = split.length,
                            .owners = pdvi_divisor_of(count_owners(split, index_count)),
                            .inner = pdvi_divisor_of(split.inner)};
  error = pdvi_scratch(call, index_count, sizeof(int64_t), &args.indices.data);
  if (!error) error = resolve_indices(call, range, args.indices.data);
  if (error) return error;
  return pdvi_launch_threads(call, pdvi_index_image, "pdvi_scatter_add",
                             split.outer * args.owners.value * split.inner, &args);
}
