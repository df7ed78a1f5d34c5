/* Short ways to record and call functions. */
#ifndef TESTS_GRAPH_FUNCTIONS_H
#define TESTS_GRAPH_FUNCTIONS_H

#include "support/harness.h"

#define LIST(...) (pdv_tensor *[]){__VA_ARGS__}, COUNT_OF(((pdv_tensor *[]){__VA_ARGS__}))

/* Adds a function of one float32, `x`, whose result is an expression in the scope `r`. */
#define DEFINE(name, result)                              \
  do {                                                    \
    pdv_scope *r = pdv_function_begin(rig.context, name); \
    UNUSED pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32); \
    pdv_tensor *result_ = (result);                       \
    EXPECT_OK(pdv_function_end(r, &result_, 1));          \
  } while (0)

#define NODE(node_name, node_op, ...) \
  { sizeof(pdv_node), node_name, node_op, __VA_ARGS__ }
#define TAKES(...) \
  .inputs = (const char *[]){__VA_ARGS__}, .input_count = COUNT_OF(((const char *[]){__VA_ARGS__}))
#define FLOAT_INPUT .attrs = &(pdv_attr){"dtype", PDV_ATTR_DTYPE, .i = PDV_FLOAT32}, .attr_count = 1

static inline pdv_tensor *call(pdv_scope *s, const char *name, pdv_tensor *const *inputs,
                               int count) {
  pdv_tensor *result = NULL;
  pdv_invoke(s, name, inputs, count, &result, 1);
  return result;
}

static inline pdv_tensor *branch(pdv_scope *s, pdv_tensor *condition, const char *if_true,
                                 const char *if_false, pdv_tensor *x) {
  pdv_cond(s, condition, if_true, if_false, &x, 1, &x, 1);
  return x;
}

static inline pdv_tensor *loop(pdv_scope *s, const char *test, const char *body, pdv_tensor *x) {
  pdv_while(s, test, body, &x, 1, &x, 1);
  return x;
}

static inline pdv_tensor *times(pdv_scope *s, pdv_tensor *x, double factor) {
  return pdv_mul(s, x, pdv_scalar(s, pdv_tensor_dtype(x), factor));
}

static inline pdv_tensor *bools(pdv_scope *s, const char *text) { return typed(s, PDV_BOOL, text); }

#endif
