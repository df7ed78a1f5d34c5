#include "ops/check.h"
#include "ops/families.h"

typedef enum kind { SUM, MEAN, MAX, MIN } kind;

static pdv_tensor *(*const wrappers[])(pdv_scope *, pdv_tensor *, int, const int64_t *,
                                       bool) = {pdv_sum, pdv_mean, pdv_max, pdv_min};

/* `kept` is x's shape with a 1 for each reduced axis, or any other that broadcasts to it. */
static sample *reference(kind op, const sample *x, shape kept) {
  sample *out = zeros(x->dtype, kept);
  for (int64_t i = 0; op >= MAX && i < out->count; i++)
    out->values[i] = op == MAX ? -INFINITY : INFINITY;
  for (int64_t i = 0; i < x->count; i++) {
    number value = x->values[i];
    number *result = &out->values[broadcast_position(kept, x->shape, i)];
    if (op == SUM && !is_float(x->dtype))
      *result = (number)(bits_of(*result) + bits_of(value));
    else if (op <= MEAN)
      *result += value;
    else if (isnan(value) || (op == MAX ? value > *result : value < *result))
      *result = value;
  }
  for (int64_t i = 0; op == MEAN && i < out->count; i++) {
    out->values[i] /= (number)x->count / (number)out->count;
    if (!is_float(x->dtype)) out->values[i] = truncl(out->values[i]);
  }
  return out;
}

static shape without_axes(shape dims, unsigned axes, bool keepdims) {
  shape left = {0};
  for (int axis = 0; axis < dims.rank; axis++)
    if (keepdims || !(axes >> axis & 1))
      left.dims[left.rank++] = axes >> axis & 1 ? 1 : dims.dims[axis];
  return left;
}

/* Small integers add exactly in any order, so that a term lost or taken twice shows. */
static void check_reduction(kind op, pdv_dtype dtype, shape dims, unsigned axes) {
  bool is_wild = op >= MAX ? draw_between(0, 1) : op == SUM && !is_float(dtype);
  sample *x = is_wild ? wild(dtype, dims) : tame(dtype, dims);
  for (int64_t i = 0; op <= MEAN && i < x->count; i++) x->values[i] = truncl(x->values[i]);
  int64_t list[PDV_MAX_RANK];
  int count = 0;
  for (int axis = dims.rank - 1; axis >= 0; axis--)
    if (axes >> axis & 1) list[count++] = axis - draw_between(0, 1) * dims.rank;
  bool keepdims = draw_between(0, 1);
  sample *wanted = reference(op, x, without_axes(dims, axes, true));
  wanted->shape = without_axes(dims, axes, keepdims);
  bool omits_axes = count == dims.rank && draw_between(0, 1);
  EXPECT_NEAR(wrappers[op](scope, tensor_of(x), count, omits_axes ? NULL : list, keepdims), wanted,
              op == MEAN ? 1 : 0.1L, 0);
}

static void any_axes_can_be_reduced(void **state) {
  (void)state;
  for (kind op = SUM; op <= MIN; op++) {
    EACH_DTYPE(dtype, op <= MEAN ? PDV_NUMBER_DTYPES : ALL_DTYPES) {
      for (int round = 0; round < 12; round++) {
        shape dims = draw_shape(0, 5, 1, 4);
        check_reduction(op, dtype, dims, (unsigned)draw_between(0, (1 << dims.rank) - 1));
      }
    }
    check_reduction(op, PDV_FLOAT32, SHAPE(2, 2, 2, 2, 2, 2, 2, 2), 0x55);
    check_reduction(op, PDV_INT8, SHAPE(2, 2, 2, 2, 2, 2, 2, 2), 0xAA);
  }
}

static void long_axes_cross_lanes_blocks_and_chunks(void **state) {
  (void)state;
  static const int64_t lengths[] = {7, 8, 15, 16, 17, 33, 512, 513, 1600};
  uint32_t dtypes = PDV_FLOAT_DTYPES | PDV_DTYPE_BIT(PDV_INT16) | PDV_DTYPE_BIT(PDV_UINT64);
  for (kind op = SUM; op <= MIN; op++) {
    EACH_DTYPE(dtype, dtypes) {
      for (int i = 0; i < COUNT_OF(lengths); i++) {
        check_reduction(op, dtype, SHAPE(lengths[i]), 1);
        check_reduction(op, dtype, SHAPE(lengths[i], 2), 1);
      }
      check_reduction(op, dtype, SHAPE(3, 530), 1);
    }
  }
}

/* Added in turn in float32, these would be off by a thousand epsilons. */
static void long_sums_stay_accurate(void **state) {
  (void)state;
  pdv_tensor *tenths = pdv_full(scope, PDV_FLOAT32, 2, LIST(1 << 17, 2), 0.1);
  number column = (number)0.1F * (1 << 17);
  EXPECT_NEAR(pdv_sum_all(scope, tenths), VALUES(PDV_FLOAT32, SCALAR, 2 * column), 4, 0);
  EXPECT_NEAR(pdv_sum(scope, tenths, 1, LIST(0), false),
              VALUES(PDV_FLOAT32, SHAPE(2), column, column), 4, 0);
  pdv_tensor *large = pdv_full(scope, PDV_FLOAT16, 3, LIST(50, 2, 50), 60000);
  EXPECT_SAME(pdv_mean(scope, large, 2, LIST(0, 2), false),
              VALUES(PDV_FLOAT16, SHAPE(2), 60000, 60000));
}

static void an_integer_mean_is_exact(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_INTEGER_DTYPES) {
    number high = greatest(dtype);
    number low = least(dtype);
    pdv_tensor *x = tensor_of(VALUES(dtype, SHAPE(2, 3), high, high, high - 1, low, low, low + 1));
    EXPECT_SAME(pdv_mean(scope, x, 1, LIST(1), false),
                VALUES(dtype, SHAPE(2), high - 1, low < 0 ? low + 1 : 0));
  }
}

static void only_sums_and_float_means_take_an_empty_axis(void **state) {
  (void)state;
  pdv_tensor *x = FLOATS(2, 0);
  EXPECT_SAME(pdv_sum(scope, x, 1, LIST(1), false), zeros(PDV_FLOAT32, SHAPE(2)));
  EXPECT_SAME(pdv_mean(scope, x, 0, NULL, false), VALUES(PDV_FLOAT32, SCALAR, NAN));
  EXPECT_SAME(pdv_max(scope, x, 1, LIST(0), true), zeros(PDV_FLOAT32, SHAPE(1, 0)));
  EXPECT_SAME(pdv_argmax(scope, x, 0, false), zeros(PDV_INT64, SHAPE(0)));
  EXPECT_SAME(pdv_sum_to(scope, FLOATS(0, 3), FLOATS(3)), zeros(PDV_FLOAT32, SHAPE(3)));
  EXPECT_REFUSED(pdv_max(scope, x, 0, NULL, false), "empty axis");
  EXPECT_REFUSED(pdv_min(scope, x, 1, LIST(1), false), "empty axis");
  EXPECT_REFUSED(pdv_argmax(scope, x, 1, false), "empty axis");
  EXPECT_REFUSED(pdv_mean(scope, ZEROS(PDV_INT32, 0), 0, NULL, false), "empty axis");
}

static void sum_to_undoes_broadcasting(void **state) {
  (void)state;
  for (int round = 0; round < 10; round++) {
    EACH_DTYPE(dtype, PDV_NUMBER_DTYPES) {
      sample *x = between(dtype, draw_shape(0, 4, round > 0, 4), 0, 3);
      shape part = draw_part_of(x->shape);
      pdv_tensor *like = tensor_of(zeros(PDV_BOOL, part));
      EXPECT_SAME(pdv_sum_to(scope, tensor_of(x), like), reference(SUM, x, part));
    }
  }
}

static void check_argmax(const sample *x, int axis) {
  shape kept = without_axes(x->shape, 1U << axis, true);
  sample *best = reference(MAX, x, kept);
  bool keepdims = draw_between(0, 1);
  sample *wanted = zeros(PDV_INT64, without_axes(x->shape, 1U << axis, keepdims));
  for (int64_t i = x->count - 1; i >= 0; i--) {
    int64_t at[PDV_MAX_RANK];
    coordinates_of(x->shape, i, at);
    int64_t result = position_of(kept, at);
    if (isnan(x->values[i]) || x->values[i] == best->values[result])
      wanted->values[result] = (number)at[axis];
  }
  EXPECT_SAME(pdv_argmax(scope, tensor_of(x), axis - (keepdims ? x->shape.rank : 0), keepdims),
              wanted);
}

static void argmax_finds_the_first_maximum_or_nan(void **state) {
  (void)state;
  EACH_DTYPE(dtype, ALL_DTYPES) {
    for (int round = 0; round < 8; round++) {
      sample *x = wild(dtype, draw_shape(1, 3, 1, 6));
      check_argmax(x, (int)draw_between(0, x->shape.rank - 1));
    }
    check_argmax(tame(dtype, SHAPE(2, 1100)), 1);
    check_argmax(tame(dtype, SHAPE(1100, 2)), 0);
  }
  pdv_tensor *x = tensor_of(VALUES(PDV_INT8, SHAPE(2, 2), 1, 2, 7, 7));
  EXPECT_SAME(pdv_apply(scope, "argmax", &x, 1, NULL, 0), VALUES(PDV_INT64, SCALAR, 2));
}

static void bad_axes_are_refused(void **state) {
  (void)state;
  pdv_tensor *x = FLOATS(2, 3);
  EXPECT_REFUSED(pdv_sum(scope, x, 1, LIST(2), false), "axes names axis 2, but x has shape [2, 3]");
  EXPECT_REFUSED(pdv_max(scope, x, 1, LIST(INT64_MIN), false), "axis -9223372036854775808");
  EXPECT_REFUSED(pdv_mean(scope, x, 2, LIST(1, -1), false), "axis 1 twice");
  EXPECT_REFUSED(pdv_argmax(scope, x, -3, false), "axis -3");
  EXPECT_REFUSED(pdv_sum_to(scope, x, FLOATS(2)), "like has shape [2]");
  EXPECT_REFUSED(pdv_sum_to(scope, x, FLOATS(1, 2, 3)), "like has shape [1, 2, 3]");
  EXPECT_REFUSED(pdv_sum_all(scope, ZEROS(PDV_BOOL, 2)), "bool");
}

int test_reduce(void) {
  const struct CMUnitTest reduce_tests[] = {
      OP_TEST(any_axes_can_be_reduced),
      OP_TEST(long_axes_cross_lanes_blocks_and_chunks),
      OP_TEST(long_sums_stay_accurate),
      OP_TEST(an_integer_mean_is_exact),
      OP_TEST(only_sums_and_float_means_take_an_empty_axis),
      OP_TEST(sum_to_undoes_broadcasting),
      OP_TEST(argmax_finds_the_first_maximum_or_nan),
      OP_TEST(bad_axes_are_refused),
  };
  return cmocka_run_group_tests(reduce_tests, NULL, NULL);
}
