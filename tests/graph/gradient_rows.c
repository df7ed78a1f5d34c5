#include "graph/gradient_rows.h"

#include "graph/functions.h"

#define INTS(...) ((const int64_t[]){__VA_ARGS__})

static pdv_tensor *integers(pdv_scope *s, const char *text) { return typed(s, PDV_INT64, text); }

static pdv_tensor *number(pdv_scope *s, double value) { return pdv_scalar(s, PDV_FLOAT64, value); }

static pdv_tensor *is_replica(pdv_scope *s, int replica) {
  return pdv_equal(s, pdv_replica_id(s), pdv_scalar(s, PDV_INT64, replica));
}

static pdv_tensor *noise_like(pdv_scope *s, const char *op, pdv_tensor *like) {
  return pdv_apply(s, op, LIST(integers(s, "1"), like), NULL, 0);
}

/* What the rounding loses is added back, so that the differences do not see it. */
static pdv_tensor *through_float32(pdv_scope *s, pdv_tensor *x) {
  pdv_tensor *high = pdv_cast(s, pdv_cast(s, x, PDV_FLOAT32), PDV_FLOAT64);
  return pdv_add(s, high, pdv_stop_gradient(s, pdv_sub(s, x, high)));
}

static pdv_tensor *flat(pdv_scope *s, pdv_tensor *x) { return pdv_reshape(s, x, 1, INTS(-1)); }

/* On two floats, with an integer between them if the call can take one. */
static pdv_tensor *grouped(pdv_scope *s, pdv_collective how, pdv_tensor *a, pdv_tensor *b) {
  how.size = sizeof how;
  pdv_tensor *between = how.is_weighted ? a : pdv_cast(s, a, PDV_INT32);
  pdv_tensor *results[3];
  pdv_collect(s, &how, LIST(a, between, b), results);
  pdv_tensor *first = flat(s, results[0]);
  return pdv_concat(s, LIST(first, flat(s, results[2])), 0);
}

#define GROUPED(...) grouped(s, (pdv_collective){__VA_ARGS__}, x[0], x[1])
#define SCALED .prescale = -0.5, .postscale = 3
#define WEIGHTED .reduction = PDV_MEAN, .is_weighted = true, .weights = x[2]

static pdv_tensor *ragged_alltoall(pdv_scope *s, pdv_tensor *x) {
  pdv_tensor *table = integers(s, "[[1, 1, 0], [0, 0, 0], [1, 2, 0]]");
  return pdv_alltoall(s, x, pdv_gather(s, table, pdv_replica_id(s), 0), NULL);
}

static pdv_device *component(int index) { return pdv_device_component(rig.parallel, index); }

/* The parts' order is reversed, with a copy for each. */
static pdv_tensor *mirror_image(pdv_scope *s, pdv_tensor *x) {
  pdv_tensor *parts[3];
  for (int i = 0; i < 3; i++) parts[i] = pdv_copy(s, pdv_unpack(s, x, 2 - i), component(i));
  return pdv_pack(s, parts, 3);
}

static pdv_tensor *packed(pdv_scope *s, pdv_tensor *a, pdv_tensor *b) {
  return pdv_pack(s, LIST(a, pdv_copy(s, b, component(1)), pdv_copy(s, a, component(2))));
}

static pdv_tensor *through_composite(pdv_scope *s, pdv_tensor *a, pdv_tensor *b) {
  pdv_device *device = NULL;
  pdv_scope_fail(s, pdv_composite_device(rig.context, "CPU:0,CPU:1", NULL, &device));
  pdv_scope_set_device(s, device);
  pdv_tensor *pair = pdv_pack(s, LIST(pdv_copy(s, a, cpu(0)), pdv_copy(s, b, cpu(1))));
  pdv_tensor *first = pdv_unpack(s, pair, 0);
  pdv_tensor *second = pdv_unpack(s, pair, 1);
  pdv_scope_set_device(s, rig.parallel);
  return pdv_mul(s, pdv_replicate(s, first), pdv_replicate(s, second));
}

static pdv_tensor *choose(pdv_scope *s, pdv_tensor *condition, const char *if_true,
                          const char *if_false, pdv_tensor *a, pdv_tensor *b) {
  pdv_cond(s, condition, if_true, if_false, LIST(a, b), &a, 1);
  return a;
}

/* Replica i takes i turns. */
static pdv_tensor *repeat(pdv_scope *s, pdv_tensor *a, pdv_tensor *b) {
  pdv_tensor *results[2];
  pdv_while(s, "has turns", "turn", LIST(pdv_replica_id(s), a, b), results, 2);
  return results[1];
}

static pdv_tensor *turns_left(pdv_scope *s) { return pdv_cast(s, pdv_replica_id(s), PDV_FLOAT64); }

#define DEFINE_ON_TWO(name, result)                       \
  do {                                                    \
    pdv_scope *r = pdv_function_begin(rig.context, name); \
    pdv_tensor *a = pdv_parameter(r, PDV_FLOAT64);        \
    UNUSED pdv_tensor *b = pdv_parameter(r, PDV_FLOAT64); \
    pdv_tensor *result_ = (result);                       \
    EXPECT_OK(pdv_function_end(r, &result_, 1));          \
  } while (0)

static void define_loop(void) {
  for (int is_body = 0; is_body < 2; is_body++) {
    pdv_scope *r = pdv_function_begin(rig.context, is_body ? "turn" : "has turns");
    pdv_tensor *turns = pdv_parameter(r, PDV_INT64);
    pdv_tensor *a = pdv_parameter(r, PDV_FLOAT64);
    pdv_tensor *b = pdv_parameter(r, PDV_FLOAT64);
    if (is_body)
      EXPECT_OK(pdv_function_end(
          r, LIST(pdv_sub(r, turns, integers(r, "1")), pdv_tanh(r, pdv_mul(r, a, b)))));
    else
      EXPECT_OK(pdv_function_end(r, LIST(pdv_greater(r, turns, integers(r, "0")))));
  }
}

void define_row_functions(void) {
  DEFINE_ON_TWO("first", a);
  DEFINE_ON_TWO("product", pdv_mul(r, a, b));
  DEFINE_ON_TWO("layer", pdv_tanh(r, pdv_matmul(r, a, b)));
  DEFINE_ON_TWO("sum of products", pdv_allreduce(r, pdv_mul(r, a, b), PDV_SUM));
  DEFINE_ON_TWO("sum of squares", pdv_mul(r, b, pdv_allreduce(r, pdv_mul(r, a, a), PDV_SUM)));
  /* a to the power b + 1, for a whole b. */
  DEFINE_ON_TWO("power", choose(r, pdv_greater(r, b, number(r, 0)), "higher", "first", a, b));
  DEFINE_ON_TWO("higher", pdv_mul(r, a, call(r, "power", LIST(a, pdv_sub(r, b, number(r, 1))))));
  define_loop();
}

/* X(op, variant, kind, expression, shapes...) */
#define ROWS(X)                                                                                    \
  X(identity, , LOCAL, pdv_identity(s, x[0]), "r2")                                                \
  X(stop_gradient, , LOCAL, pdv_add(s, x[0], pdv_stop_gradient(s, pdv_sub(s, x[0], x[0]))), "2")   \
  X(cast, , LOCAL, through_float32(s, x[0]), "r")                                                  \
  X(full, , LOCAL, pdv_mul(s, x[0], pdv_full_like(s, x[1], 3)), "r", "r")                          \
  X(random_uniform, , LOCAL, pdv_mul(s, x[0], noise_like(s, "random_uniform", x[0])), "r")         \
  X(random_normal, , LOCAL, pdv_mul(s, x[0], noise_like(s, "random_normal", x[0])), "r")           \
  X(neg, , LOCAL, pdv_neg(s, x[0]), "r")                                                           \
  X(abs, , LOCAL, pdv_abs(s, x[0]), "r2")                                                          \
  X(exp, , LOCAL, pdv_exp(s, x[0]), "r")                                                           \
  X(log, , LOCAL, pdv_log(s, x[0]), "+r")                                                          \
  X(sqrt, , LOCAL, pdv_sqrt(s, x[0]), "+r")                                                        \
  X(tanh, , LOCAL, pdv_tanh(s, x[0]), "r")                                                         \
  X(sigmoid, , LOCAL, pdv_sigmoid(s, x[0]), "r")                                                   \
  X(relu, , LOCAL, pdv_relu(s, x[0]), "r2")                                                        \
  X(gelu, , LOCAL, pdv_gelu(s, x[0]), "r2")                                                        \
  X(add, , LOCAL, pdv_add(s, x[0], x[1]), "r1", "2")                                               \
  X(sub, , LOCAL, pdv_sub(s, x[0], x[1]), "", "r2")                                                \
  X(mul, , LOCAL, pdv_mul(s, x[0], x[1]), "r2", "12")                                              \
  X(mul, _twice, LOCAL, pdv_mul(s, x[0], x[0]), "r")                                               \
  X(div, , LOCAL, pdv_div(s, x[0], x[1]), "2", "r1")                                               \
  X(pow, , LOCAL, pdv_pow(s, x[0], x[1]), "+r1", "2")                                              \
  X(maximum, , LOCAL, pdv_maximum(s, x[0], x[1]), "r1", "2")                                       \
  X(minimum, , LOCAL, pdv_minimum(s, x[0], x[1]), "r1", "2")                                       \
  X(where, , LOCAL, pdv_where(s, bools(s, "[1, 0, 1]"), x[0], x[1]), "r1", "3")                    \
  X(relu_grad, , LOCAL, pdv_relu_grad(s, x[0], x[1]), "r2", "2")                                   \
  X(gelu_grad, , LOCAL, pdv_gelu_grad(s, x[0], x[1]), "r1", "2")                                   \
  X(sum, _all, LOCAL, pdv_sum_all(s, x[0]), "r2")                                                  \
  X(sum, _axes, LOCAL, pdv_sum(s, x[0], 2, INTS(-1, 0), false), "r21")                             \
  X(sum, _none, LOCAL, pdv_sum(s, x[0], 0, INTS(0), false), "r")                                   \
  X(mean, _all, LOCAL, pdv_mean(s, x[0], 0, NULL, true), "22")                                     \
  X(mean, _axis, LOCAL, pdv_mean(s, x[0], 1, INTS(1), true), "r3")                                 \
  X(max, _all, LOCAL, pdv_max(s, x[0], 0, NULL, false), "22")                                      \
  X(max, _axis, LOCAL, pdv_max(s, x[0], 1, INTS(-1), false), "r3")                                 \
  X(min, , LOCAL, pdv_min(s, x[0], 1, INTS(0), true), "3r")                                        \
  X(sum_to, , LOCAL, pdv_sum_to(s, x[0], x[1]), "2r", "1")                                         \
  X(reshape, , LOCAL, flat(s, x[0]), "r2")                                                         \
  X(reshape, _like, LOCAL, pdv_reshape_like(s, x[0], x[1]), "r2", "2r")                            \
  X(broadcast_to, , LOCAL, pdv_broadcast_to(s, x[0], 3, INTS(2, 2, 3)), "21")                      \
  X(broadcast_to, _like, LOCAL, pdv_broadcast_like(s, x[0], x[1]), "2", "r2")                      \
  X(transpose, , LOCAL, pdv_transpose(s, x[0], 0, NULL), "r2")                                     \
  X(transpose, _perm, LOCAL, pdv_transpose(s, x[0], 3, INTS(-1, 0, 1)), "r23")                     \
  X(slice, , LOCAL, pdv_slice(s, x[0], 1, INTS(1), INTS(9), NULL, NULL), "r2")                     \
  X(slice, _steps, LOCAL,                                                                          \
    pdv_slice(s, x[0], 2, INTS(-1, 0), INTS(INT64_MIN, 2), INTS(-1, 0), INTS(-2, 1)), "r3")        \
  X(concat, , LOCAL, pdv_concat(s, LIST(x[0], x[1], x[0]), -1), "2r", "21")                        \
  X(gather, , LOCAL, pdv_gather(s, x[0], integers(s, "[[2, 0], [-1, 2]]"), 1), "r3")               \
  X(scatter_add, , LOCAL, pdv_scatter_add(s, x[0], integers(s, "[1, -1]"), x[1], -1), "r2", "r2")  \
  X(matmul, , LOCAL, pdv_matmul(s, x[0], x[1]), "r2", "23")                                        \
  X(matmul, _ta, LOCAL, pdv_matmul_transposed(s, x[0], x[1], true, false), "r2", "r1")             \
  X(matmul, _tb, LOCAL, pdv_matmul_transposed(s, x[0], x[1], false, true), "r2", "32")             \
  X(matmul, _both, LOCAL, pdv_matmul_transposed(s, x[0], x[1], true, true), "2r", "12")            \
  X(matmul, _dot, LOCAL, pdv_matmul_transposed(s, x[0], x[1], true, true), "r", "r")               \
  X(matmul, _row, LOCAL, pdv_matmul(s, x[0], x[1]), "2", "r23")                                    \
  X(matmul, _column, LOCAL, pdv_matmul(s, x[0], x[1]), "r22", "2")                                 \
  X(matmul, _ta_column, LOCAL, pdv_matmul_transposed(s, x[0], x[1], true, false), "r23", "2")      \
  X(matmul, _stack, LOCAL, pdv_matmul_transposed(s, x[0], x[1], false, true), "r22", "32")         \
  X(matmul, _batches, LOCAL, pdv_matmul(s, x[0], x[1]), "r112", "221")                             \
  X(softmax, , LOCAL, pdv_softmax(s, x[0], 0), "3r")                                               \
  X(log_softmax, , LOCAL, pdv_log_softmax(s, x[0], -1), "r3")                                      \
  X(layer_norm, , LOCAL, pdv_layer_norm(s, x[0], x[1], x[2], 0.1), "r3", "3", "3")                 \
  X(cross_entropy, , LOCAL, pdv_cross_entropy(s, x[0], pdv_argmax(s, x[1], 1, false)), "r3", "r2") \
  X(cross_entropy_grad, , LOCAL, pdv_cross_entropy_grad(s, x[0], integers(s, "[2, 0]"), x[1]),     \
    "23", "2")                                                                                     \
  X(cross_entropy_grad, _one, LOCAL, pdv_cross_entropy_grad(s, x[0], integers(s, "[2, 0]"), x[1]), \
    "23", "111")                                                                                   \
  X(allreduce, _sum, GROUP, pdv_allreduce(s, x[0], PDV_SUM), "2")                                  \
  X(allreduce, _mean, GROUP, pdv_allreduce(s, x[0], PDV_MEAN), "2")                                \
  X(allreduce, _min, GROUP, pdv_allreduce(s, x[0], PDV_MIN), "2")                                  \
  X(allreduce, _max, GROUP, pdv_allreduce(s, x[0], PDV_MAX), "2")                                  \
  X(allreduce, _prod, GROUP, pdv_allreduce(s, x[0], PDV_PROD), "2")                                \
  X(allreduce, _weighted, GROUP, pdv_allreduce_weighted(s, x[0], x[1]), "2", "+1")                 \
  X(allreduce, _by_rows, GROUP,                                                                    \
    pdv_allreduce_weighted(s, pdv_sum_all(s, x[0]), pdv_size(s, x[0])), "r")                       \
  X(reducescatter, _sum, GROUP, pdv_reducescatter(s, x[0], PDV_SUM), "5")                          \
  X(reducescatter, _mean, GROUP, pdv_reducescatter(s, x[0], PDV_MEAN), "12")                       \
  X(reducescatter, _max, GROUP, pdv_reducescatter(s, x[0], PDV_MAX), "2")                          \
  X(allgather, , GROUP, pdv_allgather(s, x[0]), "r2")                                              \
  X(broadcast, , GROUP, pdv_broadcast(s, x[0], 2), "2")                                            \
  X(alltoall, , GROUP, pdv_alltoall(s, x[0], NULL, NULL), "6")                                     \
  X(alltoall, _ragged, FLAT, ragged_alltoall(s, x[0]), "r2")                                       \
  X(grouped, _mean, GROUP, GROUPED(.reduction = PDV_MEAN, SCALED), "2", "")                        \
  X(grouped, _min, GROUP, GROUPED(.reduction = PDV_MIN, SCALED), "2", "")                          \
  X(grouped, _prod, GROUP, GROUPED(.reduction = PDV_PROD, SCALED), "2", "")                        \
  X(grouped, _weighted, GROUP, GROUPED(WEIGHTED, SCALED), "2", "", "+")                            \
  X(grouped, _scatter, GROUP, GROUPED(.kind = PDV_REDUCESCATTER, SCALED), "2", "1")                \
  X(grouped, _weighted_scatter, GROUP, GROUPED(.kind = PDV_REDUCESCATTER, WEIGHTED, SCALED), "2",  \
    "1", "+")                                                                                      \
  X(grouped, _gather, GROUP, GROUPED(.kind = PDV_ALLGATHER), "r", "12")                            \
  X(grouped, _broadcast, GROUP, GROUPED(.kind = PDV_BROADCAST, .root = 1), "2", "")                \
  X(replicate, , GROUP, pdv_mul(s, pdv_replicate(s, x[0]), x[1]), "=2", "r1")                      \
  X(shard, , GROUP, pdv_exp(s, pdv_shard(s, x[0])), "=52")                                         \
  X(shard, _few, GROUP, pdv_exp(s, pdv_shard(s, x[0])), "=2")                                      \
  X(shard, _of_copies, GROUP, pdv_shard(s, pdv_exp(s, pdv_replicate(s, x[0]))), "=4")              \
  X(pack, , EAGER, pdv_exp(s, packed(s, x[0], x[1])), "=2", "=3")                                  \
  X(pack, _composite, EAGER, through_composite(s, x[0], x[1]), "=2", "=2")                         \
  X(unpack, , EAGER, mirror_image(s, pdv_exp(s, x[0])), "r")                                       \
  X(unpack, _to_all, EAGER, pdv_mul(s, x[0], pdv_replicate(s, pdv_unpack(s, x[0], 1))), "2")       \
  X(call, , LOCAL, call(s, "layer", x, 2), "r2", "22")                                             \
  X(call, _meeting, FLAT, call(s, "sum of products", x, 2), "2", "")                               \
  X(cond, , LOCAL, choose(s, is_replica(s, 2), "layer", "first", x[0], x[1]), "r2", "22")          \
  X(cond, _twice, LOCAL, choose(s, is_replica(s, 0), "first", "product", x[0], x[0]), "2")         \
  X(cond, _meeting, FLAT,                                                                          \
    choose(s, is_replica(s, 1), "sum of products", "sum of squares", x[0], x[1]), "2", "")         \
  X(cond, _recursion, LOCAL, call(s, "power", LIST(x[0], turns_left(s))), "2")                     \
  X(while, , LOCAL, repeat(s, x[0], x[1]), "2", "")

#define BUILDER(op, variant, kind, expression, ...) \
  static pdv_tensor *build_##op##variant(pdv_scope *s, pdv_tensor *const *x) { return expression; }
ROWS(BUILDER)

#define ROW(op, variant, kind, expression, ...) \
  {#op, #op #variant, kind##_ROW, build_##op##variant, {__VA_ARGS__}},
const gradient_row gradient_rows[] = {ROWS(ROW){0}};
