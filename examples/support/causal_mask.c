#include "causal_mask.h"

/* The output of `nvcc -fatbin causal_mask.cu`. A build without it has no kernel for GPUs. */
extern const char causal_mask_image[] __attribute__((weak));

enum { THREADS = 256, MOST_BLOCKS = 4096 };

pdv_tensor *causal_mask(pdv_scope *s, pdv_tensor *x, double scale, double fill) {
  const pdv_attr attrs[] = {{.name = "scale", .type = PDV_ATTR_FLOAT, .f = scale},
                            {.name = "fill", .type = PDV_ATTR_FLOAT, .f = fill}};
  return pdv_apply(s, "causal_mask", &x, 1, attrs, 2);
}

static pdv_error *shape_rule(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  if (x->rank < 2) return pdv_error_new(PDV_INVALID_ARGUMENT, "x needs two axes");
  return pdv_call_set_shape(call, 0, x->rank, x->dims);
}

/* What was masked had no effect, and the rest was only scaled. */
static void gradient_rule(pdv_scope *s, const pdv_backward *backward) {
  double scale = pdv_backward_attr(backward, "scale")->f;
  backward->gradients[0] = causal_mask(s, backward->upstreams[0], scale, 0);
}

typedef struct operands {
  float *out; /* may be `x` */
  const float *x;
  int64_t count, queries, keys;
  float scale, fill;
} operands;

static operands operands_of(const pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  return (operands){.out = pdv_call_output(call, 0)->data,
                    .x = x->data,
                    .count = x->count,
                    .queries = x->dims[x->rank - 2],
                    .keys = x->dims[x->rank - 1],
                    .scale = (float)pdv_call_float(call, "scale", 1),
                    .fill = (float)pdv_call_float(call, "fill", 0)};
}

static pdv_error *run_on_cpu(pdv_call *call) {
  const operands o = operands_of(call);
  for (int64_t row = 0; row * o.keys < o.count; row++) {
    int64_t query = row % o.queries;
    int64_t i = row * o.keys;
    int64_t end = i + o.keys;
    int64_t visible_end = query < o.keys ? i + query + 1 : end;
    for (; i < visible_end; i++) o.out[i] = o.scale * o.x[i];
    for (; i < end; i++) o.out[i] = o.fill;
  }
  return NULL;
}

static pdv_error *run_on_gpu(pdv_call *call) {
  operands o = operands_of(call);
  int64_t blocks = (o.count + THREADS - 1) / THREADS;
  void *arguments[] = {&o.out, &o.x, &o.count, &o.queries, &o.keys, &o.scale, &o.fill};
  pdv_cuda_launch_def launch = {.size = sizeof launch,
                                .image = causal_mask_image,
                                .name = "causal_mask",
                                .grid = {blocks < MOST_BLOCKS ? (uint32_t)blocks : MOST_BLOCKS},
                                .block = {THREADS},
                                .arguments = arguments};
  return pdv_cuda_launch(call, &launch);
}

pdv_error *causal_mask_register(pdv_context *context) {
  const pdv_attr_def attrs[] = {{"scale", PDV_ATTR_FLOAT, true}, {"fill", PDV_ATTR_FLOAT, true}};
  const pdv_op_def op = {.size = sizeof op,
                         .name = "causal_mask",
                         .inputs = {"x"},
                         .min_inputs = 1,
                         .output_count = 1,
                         .attrs = attrs,
                         .attr_count = 2,
                         .flags = PDV_OP_ELEMENTWISE,
                         .dtypes = PDV_DTYPE_BIT(PDV_FLOAT32),
                         .shape_rule = shape_rule,
                         .gradient = gradient_rule};
  const pdv_kernel_def cpu = {sizeof cpu, op.name, "CPU", .run = run_on_cpu};
  const pdv_kernel_def gpu = {sizeof gpu, op.name, "GPU", .run = run_on_gpu};
  pdv_error *error = pdv_op_register(context, &op);
  if (!error) error = pdv_kernel_register(context, &cpu);
  if (!error && causal_mask_image) error = pdv_kernel_register(context, &gpu);
  return error;
}
