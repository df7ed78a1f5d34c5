#include "ops/check.h"
#include "ops/families.h"

static shape gathered_shape(shape x, shape indices, int axis) {
  shape dims = {0};
  for (int i = 0; i < x.rank; i++) {
    for (int j = 0; i == axis && j < indices.rank; j++) dims.dims[dims.rank++] = indices.dims[j];
    if (i != axis) dims.dims[dims.rank++] = x.dims[i];
  }
  return dims;
}

static void check_gather_and_scatter(pdv_dtype dtype, pdv_dtype index_dtype) {
  sample *x = tame(dtype, draw_shape(1, 3, 1, 5));
  int axis = (int)draw_between(0, x->shape.rank - 1);
  int64_t length = x->shape.dims[axis];
  sample *indices = between(index_dtype, draw_shape(0, 2, 0, 4),
                            least(index_dtype) < 0 ? -length : 0, length - 1);
  shape dims = gathered_shape(x->shape, indices->shape, axis);
  sample *gathered = zeros(dtype, dims);
  sample *updates = tame(dtype, dims);
  sample *sums = listed(dtype, x->shape, x->values);
  for (int64_t i = 0; i < gathered->count; i++) {
    int64_t at[PDV_MAX_RANK] = {0};
    int64_t from[PDV_MAX_RANK];
    coordinates_of(dims, i, at);
    for (int a = 0; a < x->shape.rank; a++)
      from[a] = at[a <= axis ? a : a - 1 + indices->shape.rank];
    from[axis] =
        ((int64_t)indices->values[position_of(indices->shape, at + axis)] + length) % length;
    int64_t position = position_of(x->shape, from);
    gathered->values[i] = x->values[position];
    /* Rounding at each step makes the order of the additions show. */
    sums->values[position] = rounded(dtype, sums->values[position] + updates->values[i]);
  }
  if (draw_between(0, 1)) axis -= x->shape.rank;
  pdv_tensor *inputs[] = {tensor_of(x), tensor_of(indices), tensor_of(updates)};
  EXPECT_SAME(pdv_gather(scope, inputs[0], inputs[1], axis), gathered);
  if (dtype != PDV_BOOL)
    EXPECT_SAME(pdv_scatter_add(scope, inputs[0], inputs[1], inputs[2], axis), sums);
}

static void indices_have_any_rank_and_integer_dtype(void **state) {
  (void)state;
  for (int round = 0; round < 3; round++) {
    EACH_DTYPE(dtype, ALL_DTYPES) {
      EACH_DTYPE(index_dtype, PDV_INTEGER_DTYPES) { check_gather_and_scatter(dtype, index_dtype); }
    }
  }
}

static void an_index_out_of_range_is_named(void **state) {
  (void)state;
  pdv_tensor *x = FLOATS(3, 2);
  pdv_tensor *high = tensor_of(VALUES(PDV_INT32, SHAPE(2), 0, 3));
  EXPECT_ELEMENT_REFUSED(pdv_gather(scope, x, high, 0), 1, "of indices is 3, out of range [-3, 3)");
  EXPECT_ELEMENT_REFUSED(pdv_scatter_add(scope, x, high, FLOATS(2, 2), 0), 1, "of indices is 3");
  EXPECT_REFUSED(pdv_gather(scope, x, pdv_scalar(scope, PDV_INT8, -4), 0), "is -4");
  EXPECT_REFUSED(pdv_gather(scope, x, tensor_of(VALUES(PDV_UINT64, SCALAR, UINT64_MAX)), 0),
                 is_on_gpus ? "element 0 of indices is out of range [-3, 3)"
                            : "is 18446744073709551615");
  EXPECT_REFUSED(pdv_gather(scope, FLOATS(0, 2), high, 0), "out of range");
  EXPECT_REFUSED(pdv_gather(scope, FLOATS(3, 0), high, 0), "out of range");
  EXPECT_SAME(pdv_gather(scope, FLOATS(4, 0), high, 0), zeros(PDV_FLOAT32, SHAPE(2, 0)));
}

static void bad_index_arguments_are_refused(void **state) {
  (void)state;
  pdv_tensor *x = FLOATS(3, 2);
  pdv_tensor *indices = ZEROS(PDV_INT64, 4);
  EXPECT_REFUSED(pdv_gather(scope, x, FLOATS(1), 0), "indices is float32, but must hold integers");
  EXPECT_REFUSED(pdv_gather(scope, x, indices, 2), "axis 2");
  EXPECT_REFUSED(pdv_gather(scope, x, ZEROS(PDV_INT8, 1, 1, 1, 1, 1, 1, 1, 1), 0), "rank above 8");
  EXPECT_REFUSED(pdv_scatter_add(scope, x, indices, FLOATS(4, 3), 0),
                 "updates has shape [4, 3], but the indices select shape [4, 2]");
  EXPECT_REFUSED(pdv_scatter_add(scope, x, indices, ZEROS(PDV_INT8, 4, 2), 0), "updates is int8");
}

int test_index(void) {
  const struct CMUnitTest index_tests[] = {
      OP_TEST(indices_have_any_rank_and_integer_dtype),
      OP_TEST(an_index_out_of_range_is_named),
      OP_TEST(bad_index_arguments_are_refused),
  };
  return cmocka_run_group_tests(index_tests, NULL, NULL);
}
