/* A short program that reaches every driver function that the back end uses, for tests that make
 * one of them fail. It prints a line a round: "right", "WRONG", or the error. */
#include <stdio.h>
#include <stdlib.h>

#include <pardev/pardev.h>

enum { ROUNDS = 2, REPLICAS = 3, LARGE = 1 << 14 };

static pdv_error *step(pdv_device *gpus, pdv_executor *executor, float out_values[REPLICAS]) {
  static const float rows[REPLICAS][2] = {{1, 2}, {3, 4}, {5, 6}};
  pdv_scope *s = pdv_scope_open(gpus);
  pdv_scope_set_executor(s, executor);
  pdv_tensor *x = pdv_shard(s, pdv_borrow(s, PDV_FLOAT32, 2, (int64_t[]){3, 2}, rows, NULL, NULL));
  pdv_tensor *squares = pdv_matmul_transposed(s, x, x, false, true);
  pdv_tensor *ones = pdv_full(s, PDV_FLOAT32, 1, &(int64_t){LARGE}, 1);
  pdv_tensor *one = pdv_gather(s, ones, pdv_scalar(s, PDV_INT64, 5), 0);
  pdv_scope_drop(s, ones);

  pdv_tensor *own = pdv_add(s, squares, one);
  pdv_tensor *total = pdv_variable(s, pdv_allreduce(s, own, PDV_SUM));
  pdv_tensor *unordered = NULL;
  pdv_collect(s, &(pdv_collective){.size = sizeof(pdv_collective), .any_order = true}, &own, 1,
              &unordered);
  pdv_assign_add(s, total, unordered);
  pdv_tensor *result = pdv_add(s, total, pdv_sum_all(s, pdv_allgather(s, x)));

  pdv_error *error = pdv_executor_wait(executor, NULL);
  for (int i = 0; !error && i < REPLICAS; i++)
    error = pdv_tensor_read(pdv_unpack(s, result, i), &out_values[i], sizeof(float));
  pdv_error *closing = pdv_scope_close(s);
  if (!closing) return error;
  pdv_error_release(error);
  return closing;
}

static void tell(pdv_error *error, const float values[REPLICAS]) {
  const float wanted = 2 * (5 + 25 + 61 + REPLICAS) + 21;
  bool is_right = true;
  for (int i = 0; i < REPLICAS; i++) is_right &= values[i] == wanted;
  puts(error ? pdv_error_message(error) : is_right ? "right" : "WRONG");
  pdv_error_release(error);
}

int main(void) {
  pdv_context_options options = {.size = sizeof options, .cpu_count = 1, .memory_cache_bytes = 1};
  pdv_context *context = NULL;
  pdv_executor *executor = NULL;
  pdv_device *gpus = NULL;
  if (pdv_context_create(&options, &context) || pdv_executor_create(context, NULL, &executor))
    return EXIT_FAILURE;
  pdv_error *error = pdv_parallel_create(context, "GPU:0,GPU:1,GPU:0", NULL, &gpus);
  for (int round = 0; round < ROUNDS; round++) {
    float values[REPLICAS] = {0};
    tell(error ? pdv_error_retain(error) : step(gpus, executor, values), values);
  }
  pdv_error_release(error);
  pdv_error_release(pdv_executor_close(executor));
  pdv_error_release(pdv_context_close(context));
  return EXIT_SUCCESS;
}
