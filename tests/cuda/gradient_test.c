/* The gradient rules on GPUs. */
#include "cuda/gpus.h"
#include "graph/functions.h"
#include "graph/gradient_rows.h"

TEST(every_gradient_agrees_with_finite_differences) {
  open_parallel_gpus(3);
  define_row_functions();
  for (const gradient_row *row = gradient_rows; row->op; row++) {
    expect_finite_differences(row, 0, 1, false);
    if (row->kind != LOCAL_ROW) expect_same_bits_in_every_mode(row, 0);
  }
}

TEST(the_host_does_not_wait_for_a_backward_pass) {
  pdv_scope *s = open_parallel_gpus(2);
  pdv_tensor *w = pdv_variable(s, floats(s, "[[1], [2]]"));
  pdv_tensor *x = floats(s, "{[[1, 2]]|[[3, 4], [5, 6], [7, 8]]}");
  pdv_tensor *gradient = NULL;
  int64_t waits = count_on_gpus(PDV_COUNT_HOST_WAITS);
  pdv_watch(s, &w, 1);
  pdv_tensor *all = pdv_allgather(s, pdv_matmul(s, x, w));
  pdv_mean_gradients(s, pdv_broadcast(s, all, 1), &w, 1, &gradient);
  assert_int_equal(count_on_gpus(PDV_COUNT_HOST_WAITS), waits);
  EXPECT_TENSOR(gradient, "{[[4], [5]]|[[4], [5]]}");
}
