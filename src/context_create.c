/* The one place that knows every layer: it builds a context with the built-in parts in it. */
#include "base/error.h"
#include "collective/register.h"
#include "cpu/register.h"
#include "cuda/register.h"
#include "custom_device/handler.h"
#include "custom_device/pack.h"
#include "graph/register.h"
#include "ops/register.h"
#include "parallel_device/spread.h"
#include "runtime/context.h"
#include "runtime/variable.h"

pdv_error *pdv_context_create(const pdv_context_options *options, pdv_context **out_context) {
  if (!out_context) return pdvi_null_argument(__func__, "out_context");
  *out_context = NULL;
  pdv_context *context = NULL;
  pdv_error *error = pdvi_context_new(options, pdvi_handle_op, &context);
  if (!error) error = pdvi_ops_register(context);
  if (!error) error = pdvi_variables_register(context);
  if (!error) error = pdvi_collectives_register(context);
  if (!error) error = pdvi_spread_register(context);
  if (!error) error = pdvi_packing_register(context);
  if (!error) error = pdvi_graphs_register(context);
  if (!error) error = pdvi_cpu_register(context, &context->options);
  if (!error) error = pdvi_cuda_register(context);
  if (error) return pdvi_error_first(error, pdv_context_close(context));
  context->discovery.type = "GPU";
  context->discovery.discover = pdvi_cuda_add_devices;
  *out_context = context;
  return NULL;
}
