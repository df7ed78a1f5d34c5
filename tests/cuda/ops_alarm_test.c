/* What the op kernels do with bad data, beyond the messages that ops_test.c checks. */
#include "cuda/gpus.h"

static pdv_error *await_gpu(pdv_scope *s) {
  return pdv_tensor_read(pdv_replica_id(s), &(int64_t){0}, sizeof(int64_t));
}

static pdv_tensor *integers(pdv_scope *s, const char *values) {
  return pdv_cast(s, floats(s, values), PDV_INT32);
}

TEST(bad_data_leaves_defined_results) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *x = floats(s, "[1, 2, 3]");
  pdv_tensor *indices = integers(s, "[2, 1000000, 0]");
  pdv_tensor *gathered = pdv_gather(s, x, indices, 0);
  pdv_tensor *scattered = pdv_scatter_add(s, x, indices, x, 0);
  pdv_tensor *quotients = pdv_div(s, integers(s, "[8, 8, 8]"), indices);
  EXPECT_ERROR(await_gpu(s), PDV_INVALID_ARGUMENT, "gather", "indices is 1000000");
  EXPECT_TENSOR(gathered, "[3, 0, 1]");
  EXPECT_TENSOR(scattered, "[4, 2, 4]");
  EXPECT_TENSOR(pdv_cast(s, quotients, PDV_FLOAT32), "[4, 0, 8]");
}

TEST(no_update_follows_a_raised_alarm) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *gradient = floats(s, "[1, 2]");
  pdv_tensor *one = pdv_scalar(s, PDV_FLOAT32, 1);
  pdv_tensor *step = pdv_scalar(s, PDV_INT64, 1);
  pdv_tensor *variables[3];
  for (int i = 0; i < 3; i++) variables[i] = pdv_variable(s, floats(s, "[5, 6]"));
  pdv_assert(s, pdv_less(s, one, one), "stop");
  pdv_assign_add(s, variables[0], gradient);
  pdv_apply_sgd(s, variables[1], gradient, one);
  pdv_apply_adam(s, variables[2], variables[0], variables[1], gradient, one, step, 0.9, 0.9, 0);
  EXPECT_ERROR(await_gpu(s), PDV_INVALID_ARGUMENT, "stop");
  for (int i = 0; i < 3; i++) EXPECT_TENSOR(pdv_read(s, variables[i]), "[5, 6]");
  pdv_assign_add(s, variables[0], gradient);
  EXPECT_TENSOR(pdv_read(s, variables[0]), "[6, 8]");
}

TEST(a_bad_step_stops_every_block_of_adam) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *ones = pdv_full(s, PDV_FLOAT32, 1, &(int64_t){3000}, 1);
  pdv_tensor *variables[3];
  for (int i = 0; i < 3; i++) variables[i] = pdv_variable(s, ones);
  pdv_apply_adam(s, variables[0], variables[1], variables[2], pdv_neg(s, ones),
                 pdv_scalar(s, PDV_FLOAT32, 1), pdv_scalar(s, PDV_INT8, -2), 0.9, 0.9, 0);
  EXPECT_ERROR(await_gpu(s), PDV_INVALID_ARGUMENT, "step is -2, but counts from 1");
  for (int i = 0; i < 3; i++)
    EXPECT_TENSOR(pdv_min(s, pdv_read(s, variables[i]), 0, NULL, false), "1");
}

TEST(assert_names_the_first_false_element_of_many_blocks) {
  pdv_scope *s = open_gpus(1);
  pdv_tensor *positions = pdv_arange(s, PDV_FLOAT32, 0, 34000, 1);
  pdv_assert(s, pdv_less(s, positions, pdv_scalar(s, PDV_FLOAT32, 16390)), NULL);
  EXPECT_ERROR(await_gpu(s), PDV_INVALID_ARGUMENT, "element 16390 of condition is false");
}
