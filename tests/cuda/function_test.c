/* Functions on GPUs. */
#include "cuda/gpus.h"
#include "graph/functions.h"
#include "graph/random_graphs.h"

TEST_IN_BOTH_MODES(plans_keep_the_bits_on_replicas) {
  expect_plans_to_keep_the_bits(open_parallel_gpus(3), 3, NULL, 0);
}

TEST(plans_keep_the_bits_in_partitions) {
  pdv_scope *s = open_gpus(3);
  expect_plans_to_keep_the_bits(s, 6, (pdv_device *[]){gpu(0), gpu(1), gpu(2)}, 3);
}

TEST(bad_data_in_a_queued_call_reaches_the_executors_wait) {
  open_parallel_gpus(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  DEFINE("pick", pdv_gather(r, x, pdv_cast(r, x, PDV_INT32), 0));
  call(s, "pick", LIST(floats(s, "{[0]|[7]}")));
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_INVALID_ARGUMENT, "gather on GPU:1");
}

TEST(a_constant_that_met_bad_data_is_not_kept) {
  pdv_scope *s = open_gpus(1);
  DEFINE("bad", pdv_div(r, typed(r, PDV_INT32, "1"), typed(r, PDV_INT32, "0")));
  for (int i = 0; i < 2; i++)
    EXPECT_FAILS(s, call(s, "bad", LIST(floats(s, "0"))), PDV_INVALID_ARGUMENT, "by zero");
}
