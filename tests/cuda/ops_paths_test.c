/* Shapes that reach every path of the op kernels: several blocks, several launches, vectors and
 * tails. Each result must be the CPU's, and have the same bits wherever the inputs lie. */
#include "cuda/ops_compare.h"

#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define DIMS(...) COUNT_OF(LIST(__VA_ARGS__)), LIST(__VA_ARGS__)

/* One of each size, in each kind of arithmetic. */
static const pdv_dtype reals[] = {PDV_FLOAT32, PDV_BFLOAT16, PDV_FLOAT16, PDV_FLOAT64};
static const pdv_dtype numbers[] = {PDV_FLOAT32, PDV_BFLOAT16, PDV_FLOAT64, PDV_INT8,
                                    PDV_UINT16,  PDV_INT32,    PDV_INT64};
static const pdv_dtype sizes[] = {PDV_INT8, PDV_FLOAT16, PDV_FLOAT32, PDV_INT64};
#define EACH(dtype, list) \
  for (const pdv_dtype *(dtype) = (list); (dtype) < (list) + COUNT_OF(list); (dtype)++)

/* A block maps 4,096 floats, so this is one whole block, part of another, and part of a quad. */
enum { LONG = 5003 };

TEST(maps_cross_blocks_and_broadcast) {
  open_both();
  EACH(dtype, numbers) {
    pdv_tensor *x = any(*dtype, DIMS(LONG));
    pdv_tensor *y = between(1, 100, *dtype, DIMS(LONG));
    pdv_tensor *scalar = between(1, 100, *dtype, 0, NULL);
    EXPECT_AS_CPU(pdv_relu(s, in(x)));
    EXPECT_AS_CPU(pdv_div(s, in(x), in(y)));
    EXPECT_AS_CPU(pdv_less(s, in(x), in(scalar)));
    EXPECT_AS_CPU(pdv_sub(s, in(scalar), in(y)));
    for (int64_t width = 99; width <= 100; width++) {
      pdv_tensor *matrices = any(*dtype, DIMS(3, 15, width));
      pdv_tensor *row = any(*dtype, DIMS(width));
      pdv_tensor *column = any(*dtype, DIMS(15, 1));
      EXPECT_AS_CPU(pdv_mul(s, in(column), pdv_add(s, in(matrices), in(row))));
    }
  }
}

TEST(casts_and_selections_cross_blocks) {
  open_both();
  const pdv_dtype dtypes[] = {PDV_UINT8, PDV_BFLOAT16, PDV_FLOAT32, PDV_INT64};
  EACH(from, dtypes) {
    pdv_tensor *x = any(*from, DIMS(LONG));
    EACH(to, dtypes) { EXPECT_AS_CPU(pdv_cast(s, in(x), *to)); }
    pdv_tensor *y = any(*from, DIMS(LONG));
    pdv_tensor *condition = pdv_less(host, x, y);
    EXPECT_AS_CPU(pdv_where(s, in(condition), in(x), in(y)));
  }
}

TEST(made_tensors_cross_blocks) {
  open_both();
  pdv_tensor *counter = pdv_scalar(host, PDV_INT8, -3);
  EACH(dtype, sizes) { EXPECT_AS_CPU(pdv_full(s, *dtype, DIMS(LONG), -7)); }
  EXPECT_AS_CPU(pdv_arange(s, PDV_INT32, 5, 3 * LONG, 3));
  EACH(dtype, reals) {
    EXPECT_AS_CPU(pdv_arange(s, *dtype, -1, 100, 0.1));
    EXPECT_AS_CPU(pdv_random_uniform(s, *dtype, DIMS(777), 9, in(counter), false));
    EXPECT_NEAR_CPU(pdv_random_normal(s, *dtype, DIMS(777), 9, in(counter), false), 8);
  }
}

TEST(views_cross_blocks_and_squares) {
  open_both();
  EACH(dtype, sizes) {
    pdv_tensor *x = any(*dtype, DIMS(35, 2, 68));
    pdv_tensor *part = any(*dtype, DIMS(35, 2, 7));
    EXPECT_AS_CPU(pdv_transpose(s, in(x), 0, NULL));
    EXPECT_AS_CPU(pdv_transpose(s, in(x), DIMS(1, 0, 2)));
    EXPECT_AS_CPU(pdv_transpose(s, in(x), DIMS(0, 2, 1)));
    EXPECT_AS_CPU(pdv_slice(s, in(x), 2, LIST(1, -1), LIST(35, 0), LIST(0, 2), LIST(1, -1)));
    EXPECT_AS_CPU(pdv_broadcast_to(s, in(part), DIMS(9, 35, 2, 7)));
    EXPECT_AS_CPU(pdv_concat(s, (pdv_tensor *[]){in(x), in(part), in(x)}, 3, 2));
  }
}

/* As [outer, length, inner]. A block folds 16,384 elements of a run, and 512 rows of wide columns.
 */
static const int64_t folds[][3] = {{1, 16384 + 4099, 1}, {70, 100, 1}, {1, 530, 36},
                                   {2, 70, 35},          {300, 2, 8},  {1, 4100, 2}};

TEST(reductions_cross_lanes_blocks_and_launches) {
  open_both();
  const pdv_dtype dtypes[] = {PDV_FLOAT32, PDV_BFLOAT16, PDV_FLOAT64, PDV_INT16};
  EACH(dtype, dtypes) {
    for (int i = 0; i < COUNT_OF(folds); i++) {
      pdv_tensor *x = whole(*dtype, 3, folds[i]);
      EXPECT_AS_CPU(pdv_sum(s, in(x), DIMS(1), false));
    }
  }
}

/* The extremes are unique in float32, and come in ties in int16. */
TEST(searches_and_means_cross_them_too) {
  open_both();
  for (int i = 0; i < COUNT_OF(folds); i++) {
    pdv_tensor *x = any(PDV_FLOAT32, 3, folds[i]);
    pdv_tensor *integers = between(-1000, 100, PDV_INT16, 3, folds[i]);
    EXPECT_AS_CPU(pdv_max(s, in(x), DIMS(1), false));
    EXPECT_AS_CPU(pdv_argmax(s, in(i % 2 ? x : integers), 1, false));
    EXPECT_AS_CPU(pdv_mean(s, in(integers), DIMS(1), false));
    EXPECT_NEAR_CPU(pdv_mean(s, in(x), DIMS(1), false), 100);
  }
  pdv_tensor *x = any(PDV_FLOAT32, DIMS(600, 30, 3));
  EXPECT_AS_CPU(pdv_min(s, in(x), DIMS(0, 2), false));
}

TEST(rows_cross_lanes_and_blocks) {
  open_both();
  static const int64_t shapes[][2] = {{300, 10}, {40, 100}, {1, 4500}};
  for (int i = 0; i < COUNT_OF(shapes); i++) {
    for (int j = 0; j < 2; j++) {
      pdv_dtype dtype = reals[j * (i + 1)];
      pdv_tensor *x = between(-4, 4, dtype, 2, shapes[i]);
      pdv_tensor *scale = between(-1, 1, dtype, DIMS(shapes[i][1]));
      pdv_tensor *upstream = between(-1, 1, dtype, DIMS(shapes[i][0]));
      pdv_tensor *labels = between(0, (double)shapes[i][1], PDV_INT32, DIMS(shapes[i][0]));
      EXPECT_NEAR_CPU(pdv_log_softmax(s, in(x), 1), 16);
      EXPECT_NEAR_CPU(pdv_softmax(s, in(x), 0), 16);
      EXPECT_NEAR_CPU(pdv_layer_norm(s, in(x), in(scale), in(scale), 1e-5), 16);
      EXPECT_NEAR_CPU(pdv_cross_entropy(s, in(x), in(labels)), 16);
      EXPECT_NEAR_CPU(pdv_cross_entropy_grad(s, in(x), in(labels), in(upstream)), 16);
    }
  }
}

/* Each row gets several updates, whose order shows in the rounding. */
TEST(scattered_updates_keep_their_order_among_many_owners) {
  open_both();
  EACH(dtype, sizes) {
    pdv_tensor *x = any(*dtype, DIMS(2, 21, 12));
    pdv_tensor *indices = between(-21, 21, PDV_INT16, DIMS(131));
    pdv_tensor *updates = any(*dtype, DIMS(2, 131, 12));
    EXPECT_AS_CPU(pdv_gather(s, in(x), in(indices), 1));
    EXPECT_AS_CPU(pdv_scatter_add(s, in(x), in(indices), in(updates), 1));
  }
}

TEST(products_do_not_depend_on_alignment) {
  open_both();
  EACH(dtype, numbers) {
    pdv_tensor *a = between(-2, 2, *dtype, DIMS(2, 1, 24, 16));
    pdv_tensor *b = between(-2, 2, *dtype, DIMS(3, 24, 8));
    double epsilons = PDV_DTYPE_BIT(*dtype) & PDV_FLOAT_DTYPES ? 100 : 0;
    EXPECT_NEAR_CPU(pdv_matmul_transposed(s, in(a), in(b), true, false), epsilons);
  }
}

static pdv_tensor *after_updates(pdv_tensor *initial, pdv_tensor *gradient, bool takes_adam) {
  pdv_tensor *variable = pdv_variable(s, initial);
  pdv_tensor *rate = pdv_scalar(s, PDV_FLOAT32, 0.01);
  pdv_assign_add(s, variable, gradient);
  pdv_apply_sgd(s, variable, gradient, rate);
  if (takes_adam) {
    pdv_tensor *m = pdv_variable(s, initial);
    pdv_tensor *v = pdv_variable(s, pdv_abs(s, initial));
    pdv_apply_adam(s, variable, m, v, gradient, rate, pdv_scalar(s, PDV_UINT8, 200), 0.9, 0.999,
                   1e-8);
  }
  return pdv_read(s, variable);
}

TEST(updates_cross_blocks) {
  open_both();
  EACH(dtype, reals) {
    pdv_tensor *initial = any(*dtype, DIMS(LONG));
    pdv_tensor *gradient = any(*dtype, DIMS(LONG));
    EXPECT_AS_CPU(after_updates(in(initial), in(gradient), false));
    EXPECT_NEAR_CPU(after_updates(in(initial), in(gradient), true), 2);
  }
}

/* The op gets the last handle to its input, and so may write its result there. */
static pdv_tensor *consume(pdv_tensor *(*op)(pdv_scope *, pdv_tensor *, pdv_tensor *),
                           pdv_tensor *x, pdv_tensor *y) {
  pdv_tensor *result = op(s, x, y);
  pdv_scope_drop(s, x);
  return result;
}

TEST(results_may_take_their_inputs_memory) {
  open_both();
  pdv_tensor *x = any(PDV_FLOAT32, DIMS(50, 100));
  pdv_tensor *row = any(PDV_FLOAT32, DIMS(100));
  pdv_tensor *results[2];
  for (current = ON_CPU; current <= ALIGNED; current++) {
    s = current == ON_CPU ? host : async_scope_on(gpu(0));
    pdv_tensor *operands[] = {in(x), in(row)};
    pdv_tensor *result = pdv_neg(s, operands[0]);
    for (int step = 0; step < 8; step++)
      result = consume(step % 2 ? pdv_add : pdv_sub, result, operands[step % 2]);
    results[current] = result;
  }
  assert_true(have_same_bits(results[ON_CPU], results[ALIGNED]));
}
