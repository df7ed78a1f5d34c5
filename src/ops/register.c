#include "ops/register.h"

#include "ops/define.h"
#include "ops/kernels.h"

/* For ops that give the same bytes another name or shape. */
static pdv_error *share_input(pdv_call *call) { return pdv_call_share(call, 0, 0); }

pdv_error *pdvi_share_or_run(pdv_call *call, pdv_call_fn *kernel) {
  const pdv_array *x = pdv_call_input(call, 0);
  const pdv_array *out = pdv_call_output(call, 0);
  if (out->dtype == x->dtype && out->count == x->count) return share_input(call);
  pdv_error *error = pdv_call_allocate(call, 0);
  return error ? error : kernel(call);
}

static pdv_error *register_sharing_kernel(pdv_context *context, const char *op) {
  pdv_kernel_def kernel = {.size = sizeof kernel,
                           .op = op,
                           .flags = PDV_KERNEL_ANY_THREAD | PDV_KERNEL_OWN_OUTPUTS,
                           .run = share_input};
  return pdv_kernel_register(context, &kernel);
}

const pdvi_op_family *const pdvi_op_families[] = {
    &pdvi_make_ops,   &pdvi_elementwise_ops, &pdvi_reduce_ops, &pdvi_rearrange_ops, &pdvi_index_ops,
    &pdvi_matmul_ops, &pdvi_row_ops,         &pdvi_state_ops,  &pdvi_chain_ops,     NULL};

pdv_error *pdvi_ops_register(pdv_context *context) {
  for (const pdvi_op_family *const *family = pdvi_op_families; *family; family++) {
    for (int i = 0; i < (*family)->count; i++) {
      pdv_op_def op = (*family)->ops[i];
      op.size = sizeof op;
      pdv_error *error = pdv_op_register(context, &op);
      if (error) return error;
    }
  }
  pdv_error *error = register_sharing_kernel(context, "identity");
  if (!error) error = register_sharing_kernel(context, "stop_gradient");
  return error ? error : register_sharing_kernel(context, "reshape");
}

pdv_error *pdvi_register_kernels(pdv_context *context, const char *device_type,
                                 const pdvi_kernel_row *rows, int count) {
  for (int i = 0; i < count; i++) {
    pdv_kernel_def kernel = {.size = sizeof kernel,
                             .op = rows[i].op,
                             .device_type = device_type,
                             .flags = PDV_KERNEL_ANY_THREAD | rows[i].flags,
                             .run = rows[i].run,
                             .data = rows[i].data};
    pdv_error *error = pdv_kernel_register(context, &kernel);
    if (error) return error;
  }
  return NULL;
}
