#include "ops/check.h"
#include "ops/families.h"

static void reshape_keeps_the_order(void **state) {
  (void)state;
  EACH_DTYPE(dtype, ALL_DTYPES) {
    sample *x = wild(dtype, SHAPE(2, 3, 4));
    sample *wanted = listed(dtype, SHAPE(4, 1, 6), x->values);
    EXPECT_SAME(pdv_reshape(scope, tensor_of(x), 3, LIST(4, 1, -1)), wanted);
    EXPECT_SAME(pdv_reshape_like(scope, tensor_of(x), ZEROS(PDV_INT8, 4, 1, 6)), wanted);
  }
  EXPECT_SAME(pdv_reshape(scope, FLOATS(1, 1), 0, NULL), zeros(PDV_FLOAT32, SCALAR));
  EXPECT_SAME(pdv_reshape(scope, FLOATS(0, 3), 2, LIST(5, -1)), zeros(PDV_FLOAT32, SHAPE(5, 0)));
  EXPECT_SAME(pdv_reshape(scope, FLOATS(0, 3), 2, LIST(7, 0)), zeros(PDV_FLOAT32, SHAPE(7, 0)));

  pdv_tensor *x = FLOATS(2, 3);
  EXPECT_REFUSED(pdv_reshape(scope, x, 1, LIST(5)),
                 "x has shape [2, 3], which cannot become shape [5]");
  EXPECT_REFUSED(pdv_reshape(scope, x, 2, LIST(4, -1)), "[4, -1]");
  EXPECT_REFUSED(pdv_reshape(scope, x, 2, LIST(-1, -1)), "[-1, -1]");
  EXPECT_REFUSED(pdv_reshape(scope, x, 2, LIST(-2, -3)), "[-2, -3]");
  EXPECT_REFUSED(pdv_reshape(scope, FLOATS(0), 2, LIST(0, -1)), "[0, -1]");
  EXPECT_REFUSED(pdv_reshape(scope, FLOATS(0), 2, LIST(1LL << 32, 1LL << 32)), "cannot become");
  pdv_attr dims = {.name = "shape", .type = PDV_ATTR_INTS, .count = 1, .ints = {6}};
  EXPECT_REFUSED(pdv_apply(scope, "reshape", (pdv_tensor *[]){x, x}, 2, &dims, 1), "got both");
}

static void broadcast_to_repeats(void **state) {
  (void)state;
  for (int round = 0; round < 10; round++) {
    EACH_DTYPE(dtype, ALL_DTYPES) {
      shape whole = draw_shape(0, 5, round > 0, 4);
      sample *x = wild(dtype, draw_part_of(whole));
      sample *wanted = zeros(dtype, whole);
      for (int64_t i = 0; i < wanted->count; i++)
        wanted->values[i] = x->values[broadcast_position(x->shape, whole, i)];
      EXPECT_SAME(pdv_broadcast_to(scope, tensor_of(x), whole.rank, whole.dims), wanted);
      EXPECT_SAME(pdv_broadcast_like(scope, tensor_of(x), tensor_of(zeros(PDV_BOOL, whole))),
                  wanted);
    }
  }
  EXPECT_REFUSED(pdv_broadcast_to(scope, FLOATS(3, 1), 2, LIST(1, 4)),
                 "x has shape [3, 1], which does not broadcast to [1, 4]");
  EXPECT_REFUSED(pdv_broadcast_to(scope, FLOATS(1, 3), 1, LIST(3)), "does not broadcast");
  EXPECT_REFUSED(pdv_broadcast_to(scope, FLOATS(1), 1, LIST(-1)), "-1");
}

static void check_transpose(const sample *x, const int64_t *perm) {
  int rank = x->shape.rank;
  int64_t order[PDV_MAX_RANK];
  shape dims = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) {
    order[axis] = perm ? (perm[axis] + rank) % rank : rank - 1 - axis;
    dims.dims[axis] = x->shape.dims[order[axis]];
  }
  sample *wanted = zeros(x->dtype, dims);
  for (int64_t i = 0; i < x->count; i++) {
    int64_t from[PDV_MAX_RANK];
    int64_t to[PDV_MAX_RANK];
    coordinates_of(x->shape, i, from);
    for (int axis = 0; axis < rank; axis++) to[axis] = from[order[axis]];
    wanted->values[position_of(dims, to)] = x->values[i];
  }
  EXPECT_SAME(pdv_transpose(scope, tensor_of(x), rank, perm), wanted);
}

/* The axes in any order, each counted from either end. */
static void draw_axes(int rank, int64_t *axes) {
  for (int axis = 0; axis < rank; axis++) {
    int64_t other = draw_between(0, axis);
    axes[axis] = axes[other];
    axes[other] = axis - draw_between(0, 1) * rank;
  }
}

static void transpose_permutes_axes(void **state) {
  (void)state;
  EACH_DTYPE(dtype, ALL_DTYPES) {
    for (int round = 0; round < 10; round++) {
      sample *x = wild(dtype, draw_shape(0, 5, round > 0, 4));
      int64_t perm[PDV_MAX_RANK] = {0};
      draw_axes(x->shape.rank, perm);
      check_transpose(x, perm);
    }
    check_transpose(tame(dtype, SHAPE(33, 2, 65)), NULL);
  }
  EXPECT_REFUSED(pdv_transpose(scope, FLOATS(2, 3), 1, LIST(0)), "perm [0] must name every axis");
  EXPECT_REFUSED(pdv_transpose(scope, FLOATS(2, 3), 2, LIST(0, 0)), "twice");
  EXPECT_REFUSED(pdv_transpose(scope, FLOATS(2, 3), 2, LIST(0, 2)), "axis 2");
}

/* Lists the indices of start:end:step by trying each in turn. */
static int64_t indices_of_slice(int64_t length, int64_t start, int64_t end, int64_t step,
                                int64_t *out_indices) {
  number from = start < 0 ? (number)start + length : start;
  number to = end < 0 ? (number)end + length : end;
  from = step > 0 ? fmaxl(from, 0) : fminl(from, length - 1);
  int64_t count = 0;
  for (int64_t n = 0; n < length; n++) {
    int64_t index = step > 0 ? n : length - 1 - n;
    bool is_inside = step > 0 ? index >= from && index < to : index <= from && index > to;
    if (is_inside && fmodl(index - from, step) == 0) out_indices[count++] = index;
  }
  return count;
}

static int64_t draw_bound(int64_t reach) {
  if (draw_between(0, 3) == 0) return draw_between(0, 1) ? INT64_MAX : INT64_MIN;
  return draw_between(-reach, reach);
}

static void check_random_slice(pdv_dtype dtype) {
  enum { LONGEST = 6 };
  sample *x = wild(dtype, draw_shape(1, 3, draw_between(0, 9) > 0, LONGEST));
  int rank = x->shape.rank;
  int count = (int)draw_between(0, rank);
  int64_t axes[PDV_MAX_RANK] = {0};
  int64_t starts[PDV_MAX_RANK];
  int64_t ends[PDV_MAX_RANK];
  int64_t steps[PDV_MAX_RANK];
  int64_t indices[PDV_MAX_RANK][LONGEST] = {{0}};
  draw_axes(rank, axes);
  shape dims = x->shape;
  for (int i = 0; i < rank; i++) {
    starts[i] = i < count ? draw_bound(LONGEST + 1) : 0;
    ends[i] = i < count ? draw_bound(LONGEST + 1) : LONGEST;
    steps[i] = i < count ? draw_bound(3) : 1;
    if (steps[i] == 0) steps[i] = -1;
    int64_t axis = (axes[i] + rank) % rank;
    dims.dims[axis] =
        indices_of_slice(dims.dims[axis], starts[i], ends[i], steps[i], indices[axis]);
  }
  sample *wanted = zeros(dtype, dims);
  for (int64_t i = 0; i < wanted->count; i++) {
    int64_t at[PDV_MAX_RANK];
    coordinates_of(dims, i, at);
    for (int axis = 0; axis < rank; axis++) at[axis] = indices[axis][at[axis]];
    wanted->values[i] = x->values[position_of(x->shape, at)];
  }
  EXPECT_SAME(pdv_slice(scope, tensor_of(x), count, starts, ends, axes, steps), wanted);
}

static void slice_follows_python(void **state) {
  (void)state;
  for (int round = 0; round < 60; round++) {
    EACH_DTYPE(dtype, ALL_DTYPES) { check_random_slice(dtype); }
  }
  pdv_tensor *x = tensor_of(VALUES(PDV_INT32, SHAPE(2, 3), 1, 2, 3, 4, 5, 6));
  EXPECT_SAME(pdv_slice(scope, x, 2, LIST(1, 0), LIST(9, -1), NULL, NULL),
              VALUES(PDV_INT32, SHAPE(1, 2), 4, 5));
  EXPECT_REFUSED(pdv_slice(scope, x, 1, LIST(0), LIST(1), NULL, LIST(0)), "entry 0 of steps is 0");
  EXPECT_REFUSED(pdv_slice(scope, x, 3, LIST(0, 0, 0), LIST(1, 1, 1), NULL, NULL), "starts has 3");
  EXPECT_REFUSED(pdv_slice(scope, x, 2, LIST(0, 0), LIST(1, 1), LIST(0, -2), NULL), "twice");
  EXPECT_REFUSED(pdv_slice(scope, x, 1, LIST(0), NULL, NULL, NULL), "ends is NULL");
  pdv_attr uneven[] = {{.name = "starts", .type = PDV_ATTR_INTS, .count = 2},
                       {.name = "ends", .type = PDV_ATTR_INTS, .count = 1}};
  EXPECT_REFUSED(pdv_apply(scope, "slice", &x, 1, uneven, 2),
                 "ends has 1 entries, but starts has 2");
}

static void concat_undoes_slicing(void **state) {
  (void)state;
  for (int round = 0; round < 8; round++) {
    EACH_DTYPE(dtype, ALL_DTYPES) {
      sample *whole = wild(dtype, draw_shape(1, 4, round > 0, 5));
      int64_t axis = draw_between(-whole->shape.rank, whole->shape.rank - 1);
      pdv_tensor *x = tensor_of(whole);
      pdv_tensor *parts[12];
      int count = (int)draw_between(1, COUNT_OF(parts));
      int64_t start = 0;
      for (int i = 0; i < count; i++) {
        int64_t end = i + 1 < count ? start + draw_between(0, 2) : INT64_MAX;
        parts[i] = pdv_slice(scope, x, 1, &start, &end, &axis, NULL);
        start = end;
      }
      EXPECT_SAME(pdv_concat(scope, parts, count, (int)axis), whole);
    }
  }
}

static void parts_that_do_not_fit_are_refused(void **state) {
  (void)state;
  pdv_tensor *parts[] = {FLOATS(2, 3), FLOATS(2, 4), FLOATS(2), ZEROS(PDV_INT8, 2),
                         tensor_of(zeros(PDV_INT8, SCALAR))};
  EXPECT_REFUSED(pdv_concat(scope, parts, 2, 0), "part 1 has shape [2, 4] and part 0 has [2, 3]");
  EXPECT_REFUSED(pdv_concat(scope, parts, 3, 1), "part 2 has shape [2]");
  EXPECT_REFUSED(pdv_concat(scope, parts + 2, 2, 0), "int8");
  EXPECT_REFUSED(pdv_concat(scope, parts + 4, 1, 0), "axis 0");
  EXPECT_REFUSED(pdv_concat(scope, parts, 0, 0), "concat");
}

static void an_empty_tensor_may_have_very_long_axes(void **state) {
  (void)state;
  const int64_t vast = 1LL << 62;
  pdv_tensor *x = ZEROS(PDV_INT8, vast, 0);
  EXPECT_SAME(pdv_transpose(scope, x, 0, NULL), zeros(PDV_INT8, SHAPE(0, vast)));
  EXPECT_SAME(pdv_slice(scope, x, 1, LIST(-1), LIST(INT64_MIN), NULL, LIST(-2)),
              zeros(PDV_INT8, SHAPE(vast / 2, 0)));
  EXPECT_SAME(pdv_add(scope, x, x), zeros(PDV_INT8, SHAPE(vast, 0)));
  EXPECT_SAME(pdv_sum_all(scope, x), zeros(PDV_INT8, SCALAR));
  EXPECT_REFUSED(pdv_concat(scope, (pdv_tensor *[]){x, x}, 2, 0), "overflow");
}

static int64_t allocations(void) {
  return pdv_device_counter(pdv_scope_device(scope), PDV_COUNT_ALLOCATIONS);
}

/* The scope keeps every tensor, so no memory can come from the cache. */
static void ops_that_change_nothing_share_memory(void **state) {
  (void)state;
  EACH_DTYPE(dtype, PDV_NUMBER_DTYPES) {
    sample *values = wild(dtype, SHAPE(1, 300));
    values->values[0] = rounded(dtype, -0.0L);
    pdv_tensor *x = tensor_of(values);
    pdv_tensor *row = FLOATS(300);
    EXPECT_SAME(x, values); /* a GPU's first read may allocate */
    int64_t before = allocations();
    EXPECT_SAME(pdv_sum_to(scope, x, x), values);
    EXPECT_SAME(pdv_cast(scope, x, dtype), values);
    EXPECT_SAME(pdv_broadcast_to(scope, x, 2, LIST(1, 300)), values);
    EXPECT_SAME(pdv_sum_to(scope, x, row), listed(dtype, SHAPE(300), values->values));
    EXPECT_SAME(pdv_broadcast_to(scope, x, 3, LIST(1, 1, 300)),
                listed(dtype, SHAPE(1, 1, 300), values->values));
    assert_int_equal(allocations(), before);
    pdv_broadcast_to(scope, x, 2, LIST(2, 300));
    assert_int_equal(allocations(), before + 1);
  }
}

static void a_shared_result_outlasts_an_update(void **state) {
  (void)state;
  sample *values = between(PDV_FLOAT32, SHAPE(300), 1, 9);
  pdv_tensor *variable = pdv_variable(scope, tensor_of(values));
  pdv_tensor *same = pdv_sum_to(scope, variable, variable);
  pdv_assign_add(scope, variable, same);
  EXPECT_SAME(same, values);
}

int test_rearrange(void) {
  const struct CMUnitTest rearrange_tests[] = {
      OP_TEST(reshape_keeps_the_order),
      OP_TEST(ops_that_change_nothing_share_memory),
      OP_TEST(a_shared_result_outlasts_an_update),
      OP_TEST(broadcast_to_repeats),
      OP_TEST(transpose_permutes_axes),
      OP_TEST(slice_follows_python),
      OP_TEST(concat_undoes_slicing),
      OP_TEST(parts_that_do_not_fit_are_refused),
      OP_TEST(an_empty_tensor_may_have_very_long_axes),
  };
  return cmocka_run_group_tests(rearrange_tests, NULL, NULL);
}
