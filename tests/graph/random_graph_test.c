#include "graph/random_graphs.h"
#include "support/harness.h"

TEST(on_one_device) { expect_plans_to_keep_the_bits(open_cpus(1), 200, NULL, 0); }

TEST_IN_BOTH_MODES(on_three_replicas) {
  expect_plans_to_keep_the_bits(open_parallel(3), 25, NULL, 0);
}

TEST(in_partitions) {
  pdv_scope *s = open_cpus(3);
  expect_plans_to_keep_the_bits(s, 100, (pdv_device *[]){cpu(0), cpu(1), cpu(2)}, 3);
}
