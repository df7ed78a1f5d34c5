#include "cpu/register.h"

#include "base/memory.h"
#include "cpu/device.h"
#include "cpu/kernels.h"
#include "cpu/loops.h"
#include "ops/make.h"
#include "ops/view.h"

#define FORMULA(formula) (&(const pdvi_formula){formula})
#define ROW_OP(op) (&(const pdvi_row_op){op})
#define NUMBER(function) (&(pdvi_number_fn *const){function})
#define VIEW(function) (&(pdvi_view_fn *const){function})
#define MAP_KERNEL(ID, name, form, dtypes, summary) {#name, pdvi_cpu_map, FORMULA(PDVI_##ID)},

/* Each serves every dtype that its op takes. */
static const struct {
  const char *op;
  pdv_call_fn *run;
  const void *data;
} kernels[] = {{"full", pdvi_cpu_full, NULL},
               {"arange", pdvi_cpu_arange, NULL},
               {"random_uniform", pdvi_cpu_random_uniform, NULL},
               {"random_normal", pdvi_cpu_random_normal, NULL},
               {"size", pdvi_cpu_number, NUMBER(pdvi_size_number)},
               {"replica_id", pdvi_cpu_number, NUMBER(pdvi_replica_id_number)},
               {"replica_count", pdvi_cpu_number, NUMBER(pdvi_replica_count_number)},
               {"local_replica_id", pdvi_cpu_number, NUMBER(pdvi_replica_id_number)},
               {"local_replica_count", pdvi_cpu_number, NUMBER(pdvi_replica_count_number)},
               {"cast", pdvi_cpu_cast, NULL},
               {"where", pdvi_cpu_where, NULL},
               {"sum", pdvi_cpu_reduce, FORMULA(PDVI_ADD)},
               {"sum_to", pdvi_cpu_reduce, FORMULA(PDVI_ADD)},
               {"max", pdvi_cpu_reduce, FORMULA(PDVI_MAXIMUM)},
               {"min", pdvi_cpu_reduce, FORMULA(PDVI_MINIMUM)},
               {"mean", pdvi_cpu_mean, NULL},
               {"argmax", pdvi_cpu_argmax, NULL},
               {"broadcast_to", pdvi_cpu_copy_view, VIEW(pdvi_broadcast_view)},
               {"transpose", pdvi_cpu_copy_view, VIEW(pdvi_transpose_view)},
               {"slice", pdvi_cpu_copy_view, VIEW(pdvi_slice_view)},
               {"concat", pdvi_cpu_concat, NULL},
               {"gather", pdvi_cpu_gather, NULL},
               {"scatter_add", pdvi_cpu_scatter_add, NULL},
               {"matmul", pdvi_cpu_matmul, NULL},
               {"softmax", pdvi_cpu_rows, ROW_OP(PDVI_SOFTMAX)},
               {"log_softmax", pdvi_cpu_rows, ROW_OP(PDVI_LOG_SOFTMAX)},
               {"layer_norm", pdvi_cpu_rows, ROW_OP(PDVI_LAYER_NORM)},
               {"cross_entropy", pdvi_cpu_rows, ROW_OP(PDVI_CROSS_ENTROPY)},
               {"cross_entropy_grad", pdvi_cpu_rows, ROW_OP(PDVI_CROSS_ENTROPY_GRAD)},
               {"assign_add", pdvi_cpu_assign_add, NULL},
               {"apply_sgd", pdvi_cpu_sgd, NULL},
               {"apply_adam", pdvi_cpu_adam, NULL},
               {"assert", pdvi_cpu_assert, NULL},
               PDVI_FORMULAS(MAP_KERNEL)};

pdv_error *pdvi_cpu_register(pdv_context *context, const pdv_context_options *options) {
  for (int i = 0; i < PDVI_COUNT_OF(kernels); i++) {
    pdv_kernel_def kernel = {.size = sizeof kernel,
                             .op = kernels[i].op,
                             .device_type = "CPU",
                             .flags = PDV_KERNEL_ANY_THREAD,
                             .run = kernels[i].run,
                             .data = kernels[i].data};
    pdv_error *error = pdv_kernel_register(context, &kernel);
    if (error) return error;
  }
  return pdvi_cpu_add_devices(context, options->cpu_layout, options->cpu_count);
}
