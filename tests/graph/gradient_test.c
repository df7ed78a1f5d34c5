/* The tape: what it notes, what it gives where differences cannot tell, and what it refuses. */
#include "graph/functions.h"

static pdv_tensor *watched(pdv_scope *s, pdv_tensor *x) {
  pdv_watch(s, &x, 1);
  return x;
}

static pdv_tensor *gradient(pdv_scope *s, pdv_tensor *y, pdv_tensor *x) {
  pdv_gradients(s, y, &x, 1, &x);
  return x;
}

/* The gradient of an expression in `x`, which is made from `text`. */
#define EXPECT_GRADIENT(text, y, wanted)         \
  do {                                           \
    pdv_tensor *x = watched(s, floats(s, text)); \
    EXPECT_TENSOR(gradient(s, y, x), wanted);    \
  } while (0)

TEST_IN_BOTH_MODES(what_y_does_not_depend_on_gets_zeros) {
  pdv_scope *s = open_parallel(2);
  EXPECT_GRADIENT("{[1, 2]|[]}", floats(s, "1"), "{[0, 0]|[]}");
  EXPECT_GRADIENT("{[1, 2]|[]}", x, "{[1, 1]|[]}");
  EXPECT_GRADIENT("{3|4}", pdv_mul(s, x, pdv_stop_gradient(s, x)), "{3|4}");
  EXPECT_GRADIENT("{3|4}", pdv_cast(s, pdv_cast(s, x, PDV_INT32), PDV_FLOAT32), "{0|0}");
}

TEST_IN_BOTH_MODES(xs_may_be_computed_repeated_and_replaced_by_their_gradients) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = watched(s, floats(s, "3"));
  pdv_tensor *twice = times(s, x, 2);
  pdv_tensor *list[] = {twice, x, x};
  pdv_gradients(s, pdv_mul(s, twice, twice), list, 3, list);
  EXPECT_TENSOR(list[0], "12");
  EXPECT_TENSOR(list[1], "24");
  EXPECT_TENSOR(list[2], "24");
}

TEST_IN_BOTH_MODES(kinks_and_ties_have_stated_gradients) {
  pdv_scope *s = open_cpus(1);
  EXPECT_GRADIENT("[-1, 0, 1]", pdv_relu(s, x), "[0, 0, 1]");
  EXPECT_GRADIENT("[-1, 0, 1]", pdv_abs(s, x), "[-1, 0, 1]");
  EXPECT_GRADIENT("[-1, 0, 1]", pdv_maximum(s, x, floats(s, "0")), "[0, 0.5, 1]");
  EXPECT_GRADIENT("[-1, 0, 1]", pdv_minimum(s, floats(s, "0"), x), "[1, 0.5, 0]");
  EXPECT_GRADIENT("[2, 1, 2]", pdv_max(s, x, 0, NULL, false), "[0.5, 0, 0.5]");
  EXPECT_GRADIENT("[0, 0, 0]", pdv_pow(s, x, floats(s, "[0, 1, 2]")), "[0, 1, 0]");
  EXPECT_GRADIENT("[1, 2]", pdv_pow(s, floats(s, "0"), x), "[0, 0]");
}

TEST_IN_BOTH_MODES(collectives_share_ties_and_take_zeros) {
  pdv_scope *s = open_parallel(3);
  EXPECT_GRADIENT("{[5, 1]|[5, 2]|[4, 3]}", pdv_allreduce(s, x, PDV_MAX),
                  "{[1.5, 0]|[1.5, 0]|[0, 3]}");
  EXPECT_GRADIENT("{[0, 0]|[2, 0]|[4, 3]}", pdv_allreduce(s, x, PDV_PROD),
                  "{[24, 0]|[0, 0]|[0, 0]}");
}

TEST_IN_BOTH_MODES(the_nan_of_a_replica_of_weight_zero_reaches_no_gradient) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *list[] = {floats(s, "{[nan]|[2]|[6]}"), floats(s, "{0|1|3}")};
  pdv_watch(s, list, 2);
  pdv_gradients(s, pdv_allreduce_weighted(s, list[0], list[1]), list, 2, list);
  EXPECT_TENSOR(list[0], "{[0]|[0.75]|[2.25]}");
  EXPECT_TENSOR(list[1], "{0|-2.25|0.75}");
}

TEST(half_floats_survive_counts_and_squares_beyond_their_range) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = watched(s, pdv_full(s, PDV_FLOAT16, 1, (int64_t[]){1 << 17}, 1));
  assert_true(value_of(pdv_sum_all(s, gradient(s, pdv_mean(s, x, 0, NULL, false), x))) == 1);
  x = typed(s, PDV_FLOAT16, "[-512, 512]");
  pdv_tensor *scale = watched(s, pdv_full_like(s, x, 1));
  EXPECT_TENSOR(gradient(s, pdv_layer_norm(s, x, scale, x, 0), scale), "[-1, 1]");
}

/* The mean of w * x at w = 1, and its gradient, are both the mean of x. */
static void expect_mean(int replicas, const char *examples, double mean) {
  char spec[32];
  snprintf(spec, sizeof spec, "CPU:0-%d", replicas - 1);
  pdv_scope *s = scope_on(parallel_over(spec));
  pdv_tensor *w = watched(s, pdv_variable(s, floats(s, "1")));
  pdv_tensor *losses = pdv_mul(s, w, floats(s, examples));
  assert_true(fabs(value_of(pdv_mean_gradients(s, losses, &w, 1, &w)) - mean) <= 1e-6);
  assert_true(fabs(value_of(w) - mean) <= 1e-6);
}

TEST_IN_BOTH_MODES(a_replica_counts_by_the_size_of_its_shard) {
  open_context(4);
  expect_mean(2, "{[1, 1, 1, 1, 1]|[7]}", 2);
  expect_mean(4, "{[1]|[2]|[6]|[]}", 3);
  expect_mean(3, "{[0, 1, 2, 3]|[4, 5, 6]|[7, 8, 9]}", 4.5);
  expect_mean(2, "{[]|[]}", 0);
}

TEST_IN_BOTH_MODES(one_step_is_the_same_on_any_number_of_replicas) {
  pdv_scope *plain = open_cpus(4);
  pdv_tensor *examples = floats(plain, "[1, 2, 3, 4]");
  const char *specs[] = {"CPU:0", "CPU:0-1", "CPU:0-3"};
  for (int i = 0; i < COUNT_OF(specs); i++) {
    pdv_scope *s = scope_on(parallel_over(specs[i]));
    pdv_tensor *w = watched(s, pdv_variable(s, floats(s, "0")));
    pdv_tensor *step = NULL;
    pdv_mean_gradients(s, pdv_mul(s, w, pdv_shard(s, examples)), &w, 1, &step);
    pdv_apply_sgd(s, w, step, floats(s, "0.1"));
    assert_true(value_of(pdv_read(s, w)) == -0.25);
  }
}

static pdv_tensor *mean_gradient_of_copies(pdv_scope *s, pdv_tensor *w, pdv_tensor *x) {
  pdv_mean_gradients(s, pdv_mul(s, pdv_replicate(s, watched(s, w)), x), &w, 1, &w);
  return w;
}

TEST_IN_BOTH_MODES(the_mean_counts_a_replicated_tensor_once) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *w = floats(scope_on(cpu(1)), "1");
  pdv_tensor *examples = floats(s, "{[1, 2, 3]|[6]}");
  EXPECT_TENSOR(mean_gradient_of_copies(s, w, examples), "3");
  DEFINE("step", mean_gradient_of_copies(r, w, x));
  EXPECT_TENSOR(call(s, "step", &examples, 1), "{3|3}");
}

static void mean_in_halves(pdv_scope *s, void *arg) {
  const int *groups = arg;
  int replica = pdv_scope_replica(s);
  pdv_scope_set_group(s, groups[replica / 2]);
  pdv_tensor *w = watched(s, floats(s, "1"));
  pdv_mean_gradients(s, times(s, w, replica), &w, 1, &w);
  pdv_assert(s, pdv_equal(s, w, floats(s, replica < 2 ? "0.5" : "2.5")), "the half's mean");
}

TEST(the_mean_is_over_the_scopes_group) {
  open_parallel(4);
  int groups[2];
  EXPECT_OK(pdv_group_create(rig.parallel, (int[]){0, 1}, 2, &groups[0]));
  EXPECT_OK(pdv_group_create(rig.parallel, (int[]){2, 3}, 2, &groups[1]));
  EXPECT_OK(pdv_parallel_run(rig.parallel, mean_in_halves, groups, NULL));
}

TEST_IN_BOTH_MODES(a_rule_sees_a_variable_as_its_op_did) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *v = watched(s, pdv_variable(s, floats(s, "{1|2}")));
  pdv_tensor *before = pdv_mul(s, v, v);
  pdv_assign_add(s, v, floats(s, "10"));
  pdv_tensor *after = pdv_mul(s, pdv_read(s, v), v);
  pdv_assign(s, v, floats(s, "0"));
  EXPECT_TENSOR(gradient(s, pdv_add(s, before, after), v), "{24|28}");
}

static pdv_error *report_address(pdv_call *call) {
  *(void **)pdv_call_data(call) = pdv_call_input(call, 0)->data;
  return NULL;
}

TEST_IN_BOTH_MODES(an_update_after_the_gradient_is_in_place) {
  pdv_scope *s = open_cpus(1);
  static void *address;
  define_op((pdv_op_def){.name = "locate", .inputs = {"v"}, .min_inputs = 1, .updated_inputs = 1},
            (pdv_kernel_def){.run = report_address, .data = (void *)&address});
  pdv_tensor *v = pdv_variable(s, long_vector(s, 3));
  apply(s, "locate", v);
  assert_true(value_of(pdv_neg(s, v)) == -3);
  const void *first = address;
  pdv_assign_add(s, v, gradient(s, pdv_mul(s, watched(s, v), v), v));
  apply(s, "locate", v);
  assert_true(value_of(pdv_neg(s, v)) == -9);
  assert_ptr_equal(address, first);
}

TEST_IN_BOTH_MODES(a_branch_passes_gradients_to_a_variable_and_updates_it_once) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "3"));
  DEFINE("scale", pdv_mul(r, x, v));
  DEFINE("bump and scale", (pdv_assign_add(r, v, floats(r, "1")), pdv_mul(r, x, v)));
  pdv_tensor *list[] = {floats(s, "{5|7}"), v};
  pdv_watch(s, list, 2);
  pdv_tensor *y = branch(s, bools(s, "{1|0}"), "scale", "bump and scale", list[0]);
  pdv_gradients(s, call(s, "scale", &y, 1), list, 2, list);
  EXPECT_TENSOR(list[0], "{9|16}");
  EXPECT_TENSOR(list[1], "{30|56}");
  EXPECT_TENSOR(pdv_read(s, v), "{3|4}");
}

TEST_IN_BOTH_MODES(a_recorded_step_trains_the_variable_that_its_loop_captures) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *v = pdv_variable(s, floats(s, "2"));
  DEFINE("is small", pdv_less(r, x, floats(r, "10")));
  DEFINE("scale", pdv_mul(r, x, v));
  DEFINE("step",
         (watched(r, v), pdv_assign_add(r, v, gradient(r, loop(r, "is small", "scale", x), v)), x));
  call(s, "step", LIST(floats(s, "{3|6}")));
  EXPECT_TENSOR(pdv_read(s, v), "{14|8}");
}

TEST_IN_BOTH_MODES(a_branch_on_a_plain_tensor_adds_up_the_replicas_gradients) {
  pdv_scope *s = open_parallel(2);
  DEFINE("double", times(r, pdv_replicate(r, x), 2));
  DEFINE("triple", times(r, pdv_replicate(r, x), 3));
  pdv_tensor *x = watched(s, floats(scope_on(cpu(0)), "1"));
  EXPECT_TENSOR(gradient(s, branch(s, bools(s, "{1|0}"), "double", "triple", x), x), "5");
}

static void pass_back(pdv_scope *s, const pdv_backward *backward) {
  const pdv_attr *factor = pdv_backward_attr(backward, "factor");
  backward->gradients[0] = times(s, backward->upstreams[0], factor ? factor->f : 1);
}

static void define_with_rule(const char *name, uint32_t flags, pdv_gradient_fn *rule) {
  static const pdv_attr_def factor = {"factor", PDV_ATTR_FLOAT, false};
  define_op((pdv_op_def){.name = name,
                         .inputs = {"x"},
                         .min_inputs = 1,
                         .output_count = 1,
                         .attrs = &factor,
                         .attr_count = 1,
                         .flags = flags,
                         .shape_rule = same_shape,
                         .gradient = rule},
            (pdv_kernel_def){.flags = PDV_KERNEL_OWN_OUTPUTS, .run = pass_through});
}

static void times_rows(pdv_scope *s, const pdv_backward *backward) {
  int rank = 0;
  int64_t dims[PDV_MAX_RANK] = {0};
  pdv_scope_fail(s, pdv_tensor_shape(backward->inputs[0], &rank, dims));
  backward->gradients[0] = times(s, backward->upstreams[0], (double)dims[0]);
}

TEST_IN_BOTH_MODES(a_users_op_brings_its_own_rule) {
  pdv_scope *s = open_parallel(2);
  define_with_rule("reverse", 0, pass_back);
  define_with_rule("by_rows", PDV_OP_GRADIENT_READS_SHAPES, times_rows);
  pdv_attr factor = {"factor", PDV_ATTR_FLOAT, .f = -2};
  EXPECT_GRADIENT("{1|2}", pdv_apply(s, "reverse", &x, 1, &factor, 1), "{-2|-2}");
  EXPECT_GRADIENT("{[1]|[2, 3]}", apply(s, "by_rows", x), "{[1]|[2, 2]}");
  DEFINE("f", gradient(r, apply(r, "by_rows", watched(r, x)), x));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "{[]|[2, 3]}"))), "{[]|[2, 2]}");
}

static void give_a_double(pdv_scope *s, const pdv_backward *backward) {
  backward->gradients[0] = pdv_scalar(s, PDV_FLOAT64, 1);
}

static void give_a_scalar(pdv_scope *s, const pdv_backward *backward) {
  backward->gradients[0] = floats(s, "1");
}

TEST_IN_BOTH_MODES(a_rule_that_is_wrong_is_named) {
  pdv_scope *s = open_parallel(2);
  define_with_rule("wide", 0, give_a_double);
  define_with_rule("late_wide", PDV_OP_GRADIENT_READS_SHAPES, give_a_double);
  define_with_rule("small", PDV_OP_GRADIENT_READS_SHAPES, give_a_scalar);
  pdv_tensor *x = floats(s, "[1, 2]");
  pdv_tensor *one = floats(s, "1");
  EXPECT_FAILS(s, gradient(s, apply(s, "wide", watched(s, x)), x), PDV_INTERNAL, "of wide",
               "float64");
  EXPECT_FAILS(s, gradient(s, apply(s, "late_wide", watched(s, one)), one), PDV_INTERNAL,
               "of late_wide", "float64");
  EXPECT_FAILS(s, gradient(s, apply(s, "small", watched(s, x)), x), PDV_INTERNAL, "of small",
               "[2]");
}

static pdv_tensor *swap(pdv_scope *s, pdv_tensor *x) {
  pdv_send(s, x, 0, "x");
  return pdv_recv(s, PDV_FLOAT32, 0, "x");
}

TEST_IN_BOTH_MODES(an_op_without_a_gradient_is_named_if_it_is_on_the_way) {
  pdv_scope *s = open_cpus(1);
  DEFINE("counted", (count_calls(r, floats(r, "0")), x));
  EXPECT_GRADIENT("2", (count_calls(s, x), pdv_neg(s, x)), "-1");
  EXPECT_GRADIENT("2", pdv_mul(s, x, swap(s, pdv_stop_gradient(s, x))), "2");
  pdv_tensor *x = floats(s, "[2]");
  EXPECT_FAILS(s, gradient(s, count_calls(s, watched(s, x)), x), PDV_UNIMPLEMENTED,
               "op count has no gradient");
  EXPECT_FAILS(s, gradient(s, swap(s, watched(s, x)), x), PDV_UNIMPLEMENTED,
               "op send has no gradient");
  EXPECT_FAILS(s, gradient(s, pdv_allreduce(s, watched(s, x), PDV_ADASUM), x), PDV_UNIMPLEMENTED,
               "allreduce", "adasum");
  EXPECT_FAILS(s, gradient(s, branch(s, bools(s, "1"), "counted", "counted", watched(s, x)), x),
               PDV_UNIMPLEMENTED, "would repeat count");
}

static void use_the_sum_on_one_replica(pdv_scope *s, void *unused UNUSED) {
  pdv_tensor *x = watched(s, floats(s, "1"));
  pdv_tensor *sum = pdv_allreduce(s, x, PDV_SUM);
  x = gradient(s, pdv_scope_replica(s) ? x : sum, x);
  pdv_assert(s, pdv_equal(s, x, floats(s, pdv_scope_replica(s) ? "2" : "1")), "the gradient");
}

TEST(a_collective_may_reach_y_on_some_replicas_alone) {
  pdv_scope *s = open_parallel(2);
  EXPECT_OK(pdv_parallel_run(rig.parallel, use_the_sum_on_one_replica, NULL, NULL));
  DEFINE("use", pdv_allreduce(r, x, PDV_SUM));
  DEFINE("ignore", (pdv_allreduce(r, x, PDV_SUM), x));
  EXPECT_GRADIENT("1", branch(s, bools(s, "{1|0}"), "use", "ignore", x), "{1|2}");
}

static void add_a_constant_on_one_replica(pdv_scope *s, void *unused UNUSED) {
  pdv_tensor *x = watched(s, floats(s, "1"));
  gradient(s, pdv_allreduce(s, pdv_scope_replica(s) ? floats(s, "1") : x, PDV_SUM), x);
}

/* Replica 1 fails in the middle of one mean, and both then take another. */
static void recover_from_a_mean(pdv_scope *s, void *codes) {
  int replica = pdv_scope_replica(s);
  pdv_tensor *x = floats(s, "1");
  pdv_scope *inner = pdv_scope_nest(s);
  pdv_tensor *y = pdv_neg(inner, watched(inner, x));
  pdv_tensor *stranger = floats(inner, "1");
  pdv_mean_gradients(inner, y, replica ? &stranger : &x, 1, &y);
  pdv_error *error = pdv_scope_close(inner);
  ((int *)codes)[replica] = pdv_error_code(error);
  pdv_error_release(error);
  pdv_mean_gradients(s, times(s, watched(s, x), 2 * replica), &x, 1, &x);
  pdv_assert(s, pdv_equal(s, x, floats(s, "1")), "the second mean");
}

/* Replica 1's next sum would be taken for the one in replica 0's walk. */
static void skip_a_walk_that_meets(pdv_scope *s, void *is_mixed) {
  pdv_scope *inner = pdv_scope_nest(s);
  pdv_tensor *x = watched(inner, floats(inner, "1"));
  pdv_tensor *y = pdv_allreduce(inner, x, PDV_SUM);
  if (value_of(gradient(inner, pdv_scope_replica(s) ? NULL : y, x)) == 101)
    *(bool *)is_mixed = true;
  pdv_error_release(pdv_scope_close(inner));
  pdv_allreduce(s, floats(s, "100"), PDV_SUM);
}

TEST(a_replica_cannot_recover_from_leaving_out_a_walk_that_meets) {
  open_parallel(2);
  bool is_mixed = false;
  EXPECT_ERROR(pdv_parallel_run(rig.parallel, skip_a_walk_that_meets, &is_mixed, NULL),
               PDV_INVALID_ARGUMENT, "y is NULL");
  assert_false(is_mixed);
}

TEST(replicas_that_disagree_get_an_error) {
  open_parallel(2);
  EXPECT_ERROR(pdv_parallel_run(rig.parallel, add_a_constant_on_one_replica, NULL, NULL),
               PDV_FAILED_PRECONDITION, "allreduce", "replica 1");
  int codes[2];
  EXPECT_OK(pdv_parallel_run(rig.parallel, recover_from_a_mean, codes, NULL));
  for (int i = 0; i < 2; i++) assert_int_equal(codes[i], PDV_INVALID_ARGUMENT);
}

TEST_IN_BOTH_MODES(tapes_nest) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = watched(s, floats(s, "[[2]]"));
  pdv_scope *middle = pdv_scope_nest(s);
  watched(middle, x);
  pdv_scope *inner = pdv_scope_nest(middle);
  pdv_tensor *square = pdv_matmul(inner, watched(inner, x), x);
  pdv_tensor *first = gradient(inner, pdv_matmul(inner, square, square), x);
  pdv_tensor *second = gradient(middle, first, x);
  EXPECT_TENSOR(first, "[[32]]");
  EXPECT_TENSOR(second, "[[48]]");
  EXPECT_TENSOR(gradient(s, second, x), "[[48]]");
  EXPECT_OK(pdv_scope_close(inner));
  EXPECT_OK(pdv_scope_close(middle));
}

TEST_IN_BOTH_MODES(a_nested_scope_may_end_its_parents_watch) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "3");
  for (int i = 0; i < 3; i++) {
    pdv_tensor *y = pdv_mul(s, watched(s, x), x);
    pdv_scope *inner = pdv_scope_nest(s);
    EXPECT_TENSOR(gradient(inner, y, x), "6");
    EXPECT_OK(pdv_scope_close(inner));
  }
  EXPECT_FAILS(s, gradient(s, x, x), PDV_FAILED_PRECONDITION, "nothing is watched");
}

TEST_IN_BOTH_MODES(gradients_return_through_copies_and_custom_devices) {
  pdv_scope *s = open_parallel(2);
  pdv_device *logger = logger_over(cpu(1));
  pdv_scope_set_device(s, cpu(0));
  pdv_tensor *x = watched(s, floats(s, "[1, 2]"));
  pdv_tensor *copy = pdv_copy(s, x, logger);
  pdv_scope_set_device(s, logger);
  pdv_tensor *y = pdv_copy(s, pdv_matmul(s, copy, copy), cpu(1));
  pdv_tensor *found = gradient(s, y, x);
  EXPECT_TENSOR(found, "[2, 4]");
  assert_ptr_equal(pdv_tensor_device(found), cpu(0));

  pdv_scope_set_device(s, logger_over(rig.parallel));
  found = gradient(s, pdv_sum_all(s, pdv_allgather(s, pdv_shard(s, watched(s, x)))), x);
  EXPECT_TENSOR(found, "[2, 2]");
}

TEST_IN_BOTH_MODES(a_composite_variable_gets_a_composite_gradient) {
  open_context(3);
  pdv_device *composite = NULL;
  EXPECT_OK(pdv_composite_device(rig.context, "cpu:*", NULL, &composite));
  pdv_tensor *parts[3];
  for (int i = 0; i < 3; i++)
    parts[i] = pdv_variable(scope_on(cpu(i)), floats(scope_on(cpu(i)), "3"));
  pdv_scope *s = scope_on(composite);
  pdv_tensor *list[] = {watched(s, pdv_pack(s, parts, 3)), NULL};
  list[1] = pdv_unpack(s, list[0], 0);
  pdv_scope_set_device(s, cpu(0));
  pdv_tensor *y = pdv_mul(s, list[1], pdv_unpack(s, list[0], 0));
  pdv_gradients(s, pdv_add(s, y, pdv_unpack(s, list[0], 2)), list, 2, list);
  EXPECT_TENSOR(list[0], "{6|0|1}");
  EXPECT_TENSOR(list[1], "6");
}

TEST(a_long_chain_needs_no_deep_stack) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = watched(s, floats(s, "1"));
  pdv_tensor *y = x;
  for (int i = 0; i < 100001; i++) y = pdv_neg(s, y);
  EXPECT_TENSOR(gradient(s, y, x), "-1");
}

TEST_IN_BOTH_MODES(bad_arguments_are_named) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = floats(s, "1");
  pdv_tensor *whole = typed(s, PDV_INT32, "1");
  pdv_tensor *out = NULL;
  EXPECT_FAILS(s, pdv_watch(s, NULL, 1), PDV_INVALID_ARGUMENT, "pdv_watch", "xs");
  EXPECT_FAILS(s, pdv_watch(s, &x, -1), PDV_INVALID_ARGUMENT, "count");
  EXPECT_FAILS(s, watched(s, NULL), PDV_INVALID_ARGUMENT, "xs is NULL");
  EXPECT_FAILS(s, watched(s, whole), PDV_INVALID_ARGUMENT, "xs[0] is int32");
  EXPECT_FAILS(s, gradient(s, x, x), PDV_FAILED_PRECONDITION, "pdv_gradients", "pdv_watch");
  EXPECT_FAILS(s, gradient(s, NULL, watched(s, x)), PDV_INVALID_ARGUMENT, "y is NULL");
  EXPECT_FAILS(s, gradient(s, whole, watched(s, x)), PDV_INVALID_ARGUMENT, "int32");
  EXPECT_FAILS(s, gradient(s, watched(s, x), NULL), PDV_INVALID_ARGUMENT, "xs[0] is NULL");
  EXPECT_FAILS(s, gradient(s, watched(s, x), floats(s, "2")), PDV_INVALID_ARGUMENT,
               "xs[0] is not watched");
  EXPECT_FAILS(s, pdv_gradients(s, watched(s, x), &x, 1, NULL), PDV_INVALID_ARGUMENT,
               "out_gradients");
  EXPECT_FAILS(s, pdv_mean_gradients(s, watched(s, x), &x, -1, &out), PDV_INVALID_ARGUMENT,
               "pdv_mean_gradients", "count");
  EXPECT_FAILS(s, pdv_mean_gradients(s, NULL, &x, 1, &out), PDV_INVALID_ARGUMENT,
               "pdv_mean_gradients", "losses is NULL");
  EXPECT_FAILS(s, pdv_mean_gradients(s, whole, &x, 1, &out), PDV_INVALID_ARGUMENT,
               "pdv_mean_gradients", "int32");
  EXPECT_FAILS(s, apply(s, "backward", x), PDV_INVALID_ARGUMENT, "only pdv_gradients");
  pdv_watch(NULL, &x, 1);
  pdv_gradients(NULL, x, &x, 1, &out);
  EXPECT_ERROR(pdv_tensor_wait(out, NULL), PDV_INVALID_ARGUMENT, "scope");
  EXPECT_ERROR(pdv_tensor_wait(pdv_mean_gradients(NULL, x, &x, 1, &out), NULL),
               PDV_INVALID_ARGUMENT, "scope");
  assert_null(pdv_backward_attr(NULL, "axis"));
}
