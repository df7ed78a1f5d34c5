#include "ops/check.h"
#include "ops/families.h"

static const int64_t lengths[] = {1, 2, 7, 8, 10, 16, 17, 100, 1030};

static sample *log_softmax_of(const sample *x, int axis) {
  shape kept = x->shape;
  kept.dims[axis] = 1;
  sample *totals = zeros(x->dtype, kept);
  sample *out = zeros(x->dtype, x->shape);
  for (int64_t i = 0; i < x->count; i++)
    totals->values[broadcast_position(kept, x->shape, i)] += expl(x->values[i]);
  for (int64_t i = 0; i < x->count; i++)
    out->values[i] = x->values[i] - logl(totals->values[broadcast_position(kept, x->shape, i)]);
  return out;
}

/* Arithmetic in float32 leaves a 16-bit result only its own rounding. */
static number slack_of(pdv_dtype dtype) {
  return pdv_dtype_size(dtype) == 2 ? 1 : 8 + maths_slack(dtype);
}

static void check_softmax(const sample *x, int axis) {
  sample *wanted = log_softmax_of(x, axis);
  EXPECT_NEAR(pdv_log_softmax(scope, tensor_of(x), axis), wanted, slack_of(x->dtype), 1);
  for (int64_t i = 0; i < x->count; i++) wanted->values[i] = expl(wanted->values[i]);
  EXPECT_NEAR(pdv_softmax(scope, tensor_of(x), axis - x->shape.rank), wanted, slack_of(x->dtype),
              0);
}

static void softmax_runs_along_any_axis(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_FLOAT_DTYPES) {
    for (int i = 0; i < COUNT_OF(lengths); i++) {
      check_softmax(tame(dtype, SHAPE(2, lengths[i])), 1);
      check_softmax(tame(dtype, SHAPE(lengths[i], 2)), 0);
      sample *x = tame(dtype, draw_shape(1, 4, i > 1, 4));
      check_softmax(x, (int)draw_between(0, x->shape.rank - 1));
    }
  }
}

static void softmax_takes_large_masked_and_nan_logits(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_FLOAT_DTYPES) {
    check_softmax(
        VALUES(dtype, SHAPE(4, 3), 8192, 8192, 0, -8192, -8192, -8192, 1, -INFINITY, 2, 1, NAN, 2),
        1);
    check_softmax(VALUES(dtype, SHAPE(2), -INFINITY, -INFINITY), 0);
  }
}

static void check_layer_norm(const sample *x, double epsilon, number slack) {
  int64_t length = x->shape.dims[x->shape.rank - 1];
  sample *scale = tame(x->dtype, SHAPE(length));
  sample *bias = tame(x->dtype, SHAPE(length));
  sample *wanted = zeros(x->dtype, x->shape);
  for (int64_t first = 0; first < x->count; first += length) {
    const number *row = x->values + first;
    number mean = 0;
    number variance = 0;
    for (int64_t i = 0; i < length; i++) mean += row[i] / length;
    for (int64_t i = 0; i < length; i++) variance += (row[i] - mean) * (row[i] - mean) / length;
    for (int64_t i = 0; i < length; i++)
      wanted->values[first + i] =
          (row[i] - mean) / sqrtl(variance + epsilon) * scale->values[i] + bias->values[i];
  }
  pdv_tensor *rows = tensor_of(x);
  EXPECT_NEAR(pdv_layer_norm(scope, rows, tensor_of(scale), tensor_of(bias), epsilon), wanted,
              slack, 4);
}

static void layer_norm_normalizes_the_last_axis(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_FLOAT_DTYPES) {
    for (int i = 0; i < COUNT_OF(lengths); i++)
      check_layer_norm(tame(dtype, SHAPE(2, 2, lengths[i])), 0.1, slack_of(dtype));
    check_layer_norm(zeros(dtype, SHAPE(0, 3)), 0, 0);
    check_layer_norm(zeros(dtype, SHAPE(3, 0)), 0, 0);
  }
  check_layer_norm(VALUES(PDV_FLOAT32, SHAPE(4), 1e6, 1e6 + 1, 1e6 + 2, 1e6 + 5), 0, 8);
}

static void check_cross_entropy(pdv_dtype dtype, pdv_dtype label_dtype, shape rows,
                                int64_t classes) {
  shape dims = rows;
  dims.dims[dims.rank++] = classes;
  sample *logits = tame(dtype, dims);
  sample *labels =
      between(label_dtype, rows, 0, (int64_t)fminl(classes - 1, greatest(label_dtype)));
  sample *upstream = tame(dtype, draw_between(0, 1) ? rows : SCALAR);
  sample *logs = log_softmax_of(logits, rows.rank);
  sample *losses = zeros(dtype, rows);
  sample *gradient = zeros(dtype, dims);
  for (int64_t i = 0; i < logits->count; i++) {
    int64_t row = i / classes;
    bool is_label = labels->values[row] == i % classes;
    if (is_label) losses->values[row] = -logs->values[i];
    gradient->values[i] =
        (expl(logs->values[i]) - is_label) * upstream->values[row % upstream->count];
  }
  pdv_tensor *inputs[] = {tensor_of(logits), tensor_of(labels), tensor_of(upstream)};
  EXPECT_NEAR(pdv_cross_entropy(scope, inputs[0], inputs[1]), losses, slack_of(dtype), 1);
  EXPECT_NEAR(pdv_cross_entropy_grad(scope, inputs[0], inputs[1], inputs[2]), gradient,
              slack_of(dtype), 1);
}

static void cross_entropy_and_its_gradient_match_the_reference(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_FLOAT_DTYPES) {
    for (int i = 0; i < COUNT_OF(lengths); i++)
      check_cross_entropy(dtype, PDV_INT64, SHAPE(3), lengths[i]);
    EACH_DTYPE(label_dtype, PDV_INTEGER_DTYPES) {
      check_cross_entropy(dtype, label_dtype, draw_shape(0, 2, 0, 4), 10);
    }
  }
}

static void bad_rows_are_refused(void **state) {
  (void)state;
  pdv_tensor *x = FLOATS(2, 3);
  pdv_tensor *row = FLOATS(3);
  pdv_tensor *one = pdv_scalar(scope, PDV_FLOAT32, 1);
  pdv_tensor *labels = ZEROS(PDV_UINT8, 2);
  EXPECT_REFUSED(pdv_softmax(scope, x, 2), "axis 2");
  EXPECT_REFUSED(pdv_log_softmax(scope, labels, 0), "uint8");
  EXPECT_REFUSED(pdv_layer_norm(scope, x, FLOATS(2), row, 0),
                 "scale has shape [2], but x of shape [2, 3] needs [3]");
  EXPECT_REFUSED(pdv_layer_norm(scope, x, row, x, 0), "bias has shape [2, 3]");
  EXPECT_REFUSED(pdv_layer_norm(scope, x, row, labels, 0), "bias is uint8");
  EXPECT_REFUSED(pdv_layer_norm(scope, one, one, one, 0), "needs an axis");
  EXPECT_REFUSED(pdv_layer_norm(scope, x, row, row, -1), "epsilon is -1");
  EXPECT_REFUSED(pdv_cross_entropy(scope, x, FLOATS(2)), "labels is float32");
  EXPECT_REFUSED(pdv_cross_entropy(scope, x, ZEROS(PDV_INT32, 3)), "labels has shape [3]");
  EXPECT_ELEMENT_REFUSED(pdv_cross_entropy(scope, x, tensor_of(VALUES(PDV_INT8, SHAPE(2), 0, -1))),
                         1, "of labels is -1");
  EXPECT_REFUSED(pdv_cross_entropy(scope, FLOATS(2, 0), labels), "out of range [0, 0)");
  EXPECT_REFUSED(pdv_cross_entropy_grad(scope, x, pdv_full_like(scope, labels, 3), one),
                 "out of range [0, 3)");
  EXPECT_REFUSED(pdv_cross_entropy_grad(scope, x, labels, row), "upstream has shape [3]");
  EXPECT_REFUSED(pdv_cross_entropy_grad(scope, x, labels, labels), "upstream is uint8");
}

int test_rows(void) {
  const struct CMUnitTest rows_tests[] = {
      OP_TEST(softmax_runs_along_any_axis),
      OP_TEST(softmax_takes_large_masked_and_nan_logits),
      OP_TEST(layer_norm_normalizes_the_last_axis),
      OP_TEST(cross_entropy_and_its_gradient_match_the_reference),
      OP_TEST(bad_rows_are_refused),
  };
  return cmocka_run_group_tests(rows_tests, NULL, NULL);
}
