#include "io/dlpack_gather.h"

#include <string.h>

#include "base/error.h"
#include "cuda/foreign.h"
#include "ops/view.h"
#include "runtime/buffer.h"
#include "runtime/executor.h"
#include "runtime/job.h"
#include "runtime/scope.h"
#include "runtime/transfer.h"

static pdv_error *shape_from_attrs(pdv_call *call) {
  const pdv_attr *dims = pdv_call_attr(call, "dims");
  return pdv_call_set_shape(call, 0, dims->count, dims->ints);
}

static pdv_error *view_from_attrs(const pdv_call *call, pdvi_view *out_view) {
  const pdv_attr *dims = pdv_call_attr(call, "dims");
  const pdv_attr *strides = pdv_call_attr(call, "strides");
  out_view->first = pdv_call_attr(call, "first")->i;
  pdvi_walk_start(&out_view->walk, dims->count, dims->ints);
  for (int axis = 0; axis < dims->count; axis++)
    out_view->walk.axes[axis].strides[0] = strides->ints[axis];
  return NULL;
}

/* The GPU's kernel for slices and transposes takes any strides. This op is in no registry, because
 * it trusts its attributes. */
static pdvi_kernel gather_kernel = {.type_id = PDVI_ANY_TYPE,
                                    .def = {.dtypes = UINT32_MAX,
                                            .run = pdvi_cuda_view_kernel,
                                            .data = &(pdvi_view_fn *const){view_from_attrs}}};
static const pdv_attr_def gather_attrs[] = {
    {"dims", PDV_ATTR_INTS, true}, {"strides", PDV_ATTR_INTS, true}, {"first", PDV_ATTR_INT, true}};
static const pdvi_op gather_op = {.def = {.name = "pdv_from_dlpack",
                                          .inputs = {"span"},
                                          .min_inputs = 1,
                                          .max_inputs = 1,
                                          .output_count = 1,
                                          .attrs = gather_attrs,
                                          .attr_count = PDVI_COUNT_OF(gather_attrs),
                                          .flags = PDV_OP_NO_HOST_PINNING,
                                          .dtypes = UINT32_MAX,
                                          .shape_rule = shape_from_attrs},
                                  .kernels = &gather_kernel};

static pdv_error *gather_on_gpu(pdv_scope *scope, const pdvi_foreign *foreign, pdv_tensor *span,
                                pdv_tensor **out_copy) {
  const pdvi_strided *layout = &foreign->layout;
  pdv_attr attrs[] = {{.name = "dims", .type = PDV_ATTR_INTS, .count = layout->rank},
                      {.name = "strides", .type = PDV_ATTR_INTS, .count = layout->rank},
                      {.name = "first", .type = PDV_ATTR_INT, .i = foreign->first}};
  memcpy(attrs[0].ints, layout->dims, sizeof layout->dims);
  memcpy(attrs[1].ints, layout->strides, sizeof layout->strides);
  pdvi_request request = {.op = &gather_op,
                          .name = gather_op.def.name,
                          .inputs = &span,
                          .input_count = 1,
                          .attrs = attrs,
                          .attr_count = PDVI_COUNT_OF(attrs),
                          .outputs = out_copy,
                          .output_count = 1};
  pdv_scope *inner = pdvi_scope_nest_on(scope, span->device);
  pdv_error *error = pdvi_execute_job(inner, &request);
  return pdvi_error_first(error, pdv_scope_close(inner));
}

/* Gives memory to a tensor that has the foreign dtype, and either its shape or its span's. */
static pdv_error *fill(pdv_executor *executor, const pdvi_foreign *foreign, pdv_tensor *loan,
                       pdv_tensor *to) {
  if (pdvi_foreign_is_on_host(foreign) && !foreign->is_row_major) {
    pdv_error *error = pdvi_tensor_allocate(executor, to);
    if (!error) pdvi_strided_gather(&foreign->layout, to->array.data);
    return error;
  }
  /* A GPU's kernels need alignment, and its copies do not. */
  if (foreign->is_row_major || !pdvi_foreign_is_aligned(foreign))
    return pdvi_fill_from(executor, to, loan, 0);
  pdvi_tensor_share(to, loan);
  return NULL;
}

pdv_error *pdvi_foreign_gather(pdv_scope *scope, const pdvi_foreign *foreign, pdv_tensor *loan,
                               pdv_tensor **out_copy) {
  bool needs_kernel = !pdvi_foreign_is_on_host(foreign) && !foreign->is_row_major;
  pdv_tensor *typed = pdvi_tensor_new(scope->runner->records, loan->device, foreign->dtype, 0);
  if (!typed) return pdvi_out_of_memory();
  pdv_error *error = needs_kernel
                         ? pdvi_tensor_set_shape(typed, 1, &foreign->span_count)
                         : pdvi_tensor_set_shape(typed, foreign->layout.rank, foreign->layout.dims);
  if (!error) error = fill(scope->runner, foreign, loan, typed);
  pdvi_tensor_settle(typed, error);
  if (!error && needs_kernel)
    error = gather_on_gpu(scope, foreign, typed, out_copy);
  else if (!error)
    *out_copy = pdv_tensor_retain(typed);
  pdv_tensor_release(typed);
  return error;
}
