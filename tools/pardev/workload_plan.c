/* Records and plans a function of about that many nodes, and removes it. It has constants to fold,
 * chains to fuse and values that live long, and is as deep as it is large. */
#include "support/check.h"
#include "workload.h"

enum { NODES_PER_LAYER = 6 };

static void plan_loop(void *arg, int64_t iterations) {
  const bench *b = arg;
  for (int64_t i = 0; i < iterations; i++) {
    pdv_scope *s = pdv_function_begin(b->context, "layers");
    pdv_tensor *input = pdv_parameter(s, PDV_FLOAT32);
    pdv_tensor *x = input;
    for (int64_t nodes = 0; nodes < b->bytes && !pdv_scope_error(s); nodes += NODES_PER_LAYER) {
      pdv_tensor *bias = pdv_exp(s, pdv_scalar(s, PDV_FLOAT32, 1));
      x = pdv_add(s, x, pdv_relu(s, pdv_add(s, pdv_matmul(s, x, input), bias)));
    }
    check(pdv_function_end(s, &x, 1));
    check(pdv_function_remove(b->context, "layers"));
  }
}

double plan(bench *b) { return median_us(plan_loop, b); }
