/* How many inputs one call takes: the limit is reached, and one more is refused everywhere. */
#include "collective/replicas.h"

enum { MOST = PDV_MAX_INPUTS };

static pdv_tensor *tensors[2][MOST + 1], *results[2][MOST + 1];
static pdv_buffer buffers[2][MOST + 1];
static float values[2][MOST + 1];

static void fill_lists(pdv_scope *s, int r) {
  pdv_tensor *x = floats(s, PICK(r, "[1]", "[2]"));
  for (int i = 0; i <= MOST; i++) {
    tensors[r][i] = x;
    values[r][i] = (float)r + 1;
    buffers[r][i] = (pdv_buffer){PDV_FLOAT32, 1, &values[r][i], &values[r][i], 1};
  }
}

REPLICA_TEST(a_call_takes_4096_tensors, 2) {
  fill_lists(s, r);
  pdv_collect(s, NULL, tensors[r], MOST, results[r]);
  REQUIRE_TENSOR(results[r][MOST - 1], "[3]");
  REQUIRE_FAILS(s, pdv_collect(s, NULL, tensors[r], MOST + r, results[r]), PDV_INVALID_ARGUMENT,
                "4096");
  require_in_step(s);
}

REPLICA_TEST(a_weight_counts_as_one_of_them, 2) {
  fill_lists(s, r);
  const pdv_collective *mean =
      HOW(.reduction = PDV_MEAN, .is_weighted = true, .weights = number(s, 1 + 2 * r));
  pdv_collect(s, mean, tensors[r], MOST - 1, results[r]);
  REQUIRE_TENSOR(results[r][MOST - 2], "[1.75]");
  REQUIRE_FAILS(s, pdv_collect(s, mean, tensors[r], MOST - 1 + r, results[r]), PDV_INVALID_ARGUMENT,
                "4096");
  require_in_step(s);
}

REPLICA_TEST(a_call_takes_4096_buffers, 2) {
  fill_lists(s, r);
  REQUIRE_OK(pdv_collect_buffers(s, NULL, buffers[r], MOST));
  REQUIRE_OK(call_by_name(s, "x", NULL, buffers[r], MOST));
  REQUIRE_ERROR(pdv_collect_buffers(s, NULL, buffers[r], MOST + r), PDV_INVALID_ARGUMENT, "4096");
  REQUIRE_ERROR(call_by_name(s, "x", NULL, buffers[r], MOST + r), PDV_INVALID_ARGUMENT, "4096");
  REQUIRE(values[r][MOST - 1] == 6);
  require_in_step(s);
}

REPLICA_TEST(an_alltoall_takes_one, 2) {
  float in[2] = {0};
  float out[2][2];
  pdv_buffer pair[] = {{PDV_FLOAT32, 2, in, out[0], 2}, {PDV_FLOAT32, 2, in, out[1], 2}};
  REQUIRE_ERROR(pdv_collect_buffers(s, HOW(.kind = PDV_ALLTOALL), pair, 1 + r),
                PDV_INVALID_ARGUMENT, "count is 2");
  require_in_step(s);
}
