/* The tape: what it notes, and what it refuses. */
#include "graph/functions.h"

/* Three examples, shared out as two, one and none. */
TEST_IN_BOTH_MODES(a_replica_counts_by_the_size_of_its_shard) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *w = pdv_variable(s, floats(s, "[[1], [1]]"));
  pdv_tensor *b = pdv_variable(s, floats(s, "[0]"));
  pdv_tensor *x =
      pdv_reshape(s, floats(s, "{[3, 6, 6, 12]|[-9, 3, 3, 6]|[]}"), 2, (int64_t[]){-1, 2});
  pdv_tensor *gradients[2];
  pdv_watch(s, LIST(w, b));
  pdv_tensor *losses = pdv_relu(s, pdv_add(s, pdv_matmul(s, x, w), b));
  EXPECT_TENSOR(pdv_mean_gradients(s, losses, LIST(w, b), gradients), "{9|9|9}");
  EXPECT_TENSOR(gradients[0], "{[[3], [6]]|[[3], [6]]|[[3], [6]]}");
  EXPECT_TENSOR(gradients[1], "{[0.75]|[0.75]|[0.75]}");
}
