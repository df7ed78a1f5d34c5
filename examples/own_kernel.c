/* Adds an op with a CUDA kernel of its own, and uses it to count labels on all GPUs at once. The
 * kernel is in own_kernel.cu. An argument is taken as one more label: try one that is too large. */
#include "support/check.h"

/* The output of `nvcc -fatbin own_kernel.cu`, which the build links in. */
extern const char own_kernel_image[];

enum { DEPTH = 4, THREADS = 256, MOST_BLOCKS = 4096 };

static pdv_error *one_hot_dtype(pdv_call *call) {
  pdv_call_set_dtype(call, 0, PDV_FLOAT32);
  return NULL;
}

static pdv_error *one_hot_shape(pdv_call *call) {
  return pdv_call_set_shape(call, 0, 2, (int64_t[]){pdv_call_input(call, 0)->count, DEPTH});
}

/* It only queues the work. pardev orders it after whatever made the input, on any stream. */
static pdv_error *one_hot_on_gpu(pdv_call *call) {
  void *labels = pdv_call_input(call, 0)->data;
  void *rows = pdv_call_output(call, 0)->data;
  int64_t count = pdv_call_output(call, 0)->count;
  int64_t depth = DEPTH;
  int64_t blocks = (count + THREADS - 1) / THREADS;
  pdv_cuda_alarm alarm;
  pdv_error *error = pdv_cuda_alarm_set(call, PDV_OUT_OF_RANGE, "label ", " has no column", &alarm);
  pdv_cuda_launch_def launch = {.size = sizeof launch,
                                .image = own_kernel_image,
                                .name = "one_hot",
                                .grid = {blocks < MOST_BLOCKS ? (uint32_t)blocks : MOST_BLOCKS},
                                .block = {THREADS},
                                .arguments = (void *[]){&rows, &labels, &count, &depth, &alarm}};
  return error ? error : pdv_cuda_launch(call, &launch);
}

static void add_one_hot(pdv_context *context) {
  pdv_op_def op = {.size = sizeof op,
                   .name = "one_hot",
                   .inputs = {"labels"},
                   .min_inputs = 1,
                   .output_count = 1,
                   .dtypes = PDV_DTYPE_BIT(PDV_INT64),
                   .dtype_rule = one_hot_dtype,
                   .shape_rule = one_hot_shape};
  pdv_kernel_def kernel = {
      .size = sizeof kernel, .op = op.name, .device_type = "GPU", .run = one_hot_on_gpu};
  check(pdv_op_register(context, &op));
  check(pdv_kernel_register(context, &kernel));
}

int main(int argc, char **argv) {
  int64_t labels[] = {3, 1, 3, 0, 3, 1, argc > 1 ? strtoll(argv[1], NULL, 10) : 2};
  pdv_context *context = NULL;
  pdv_device *gpus = NULL;
  check(pdv_context_create(NULL, &context));
  check(pdv_parallel_create(context, "GPU:*", NULL, &gpus));
  add_one_hot(context);

  pdv_scope *s = pdv_scope_open(gpus);
  pdv_tensor *own = pdv_shard(s, pdv_borrow(s, PDV_INT64, 1, (int64_t[]){7}, labels, NULL, NULL));
  pdv_tensor *rows = pdv_apply(s, "one_hot", &own, 1, NULL, 0);
  pdv_tensor *total = pdv_allreduce(s, pdv_sum(s, rows, 1, (int64_t[]){0}, false), PDV_SUM);

  /* The first wait for a GPU. A bad label on any replica is reported here. */
  float counts[DEPTH];
  check(pdv_tensor_read(pdv_unpack(s, total, 0), counts, sizeof counts));
  for (int label = 0; label < DEPTH; label++) printf("label %d: %g\n", label, counts[label]);
  check(pdv_scope_close(s));
  check(pdv_context_close(context));
  check_output();
  return EXIT_SUCCESS;
}
