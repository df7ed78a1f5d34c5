/* Bad input on one replica is an error on all of them, and never a wait. */
#include "collective/replicas.h"

#define REFUSED(s, ops, ...) REQUIRE_FAILS(s, ops, PDV_INVALID_ARGUMENT, __VA_ARGS__)

static void split_by(pdv_scope *s, pdv_dtype dtype, const char *splits) {
  pdv_alltoall(s, floats(s, "[1, 2, 3]"), typed(s, dtype, splits), NULL);
}

REPLICA_TEST(bad_splits, 3) {
  static const char *const cases[][2] = {{"[2, -1, 2]", "splits[1] is negative"},
                                         {"[1, 2]", "the group has 3"},
                                         {"[[1, 1, 1]]", "the group has 3"},
                                         {"[1, 1, 0]", "add up to 2"},
                                         {"[1, 1, 2]", "add up to 4"},
                                         {"[8e18, 8e18, 0]", "overflow"}};
  for (int i = 0; i < COUNT_OF(cases); i++)
    REFUSED(s, split_by(s, PDV_INT64, r == 1 ? cases[i][0] : "[1, 1, 1]"), cases[i][1],
            "replica 1");
  REFUSED(s, split_by(s, r ? PDV_INT32 : PDV_FLOAT32, "[1, 1, 1]"), "float32", "replica 0");
  REFUSED(s, pdv_alltoall(s, floats(s, r ? "[1, 2, 3]" : "[1, 2, 3, 4]"), NULL, NULL), "4 rows");
  require_in_step(s);
}

REPLICA_TEST(bad_roots_weights_dtypes_and_shapes, 2) {
  pdv_tensor *x = floats(s, "[1, 2]");
  pdv_tensor *one = number(s, 1);
  REFUSED(s, pdv_broadcast(s, x, r ? 2 : 0), "root is 2", "replica 1");
  REFUSED(s, pdv_broadcast(s, x, r - 1), "root is -1", "replica 0");
  REFUSED(s, pdv_allreduce(s, r ? NULL : x, PDV_SUM), "NULL");
  REFUSED(s, pdv_allreduce(s, x, r ? (pdv_reduction)9 : PDV_SUM), "reduce");
  REFUSED(s, pdv_allreduce(s, r ? typed(s, PDV_BOOL, "1") : x, PDV_SUM), "bool");
  REFUSED(s, pdv_allreduce(s, r ? typed(s, PDV_INT32, "1") : x, PDV_ADASUM), "int32");
  REFUSED(s, pdv_allreduce_weighted(s, r ? typed(s, PDV_INT32, "1") : x, one), "int32");
  REFUSED(s, pdv_allreduce_weighted(s, x, number(s, -r)), "weight is -1");
  REFUSED(s, pdv_allreduce_weighted(s, x, r ? number(s, NAN) : one), "finite");
  REFUSED(s, pdv_allreduce_weighted(s, x, r ? x : one), "one element");
  REFUSED(s, pdv_allreduce_weighted(s, x, number(s, 0)), "every replica's weight is 0");
  REFUSED(s, pdv_reducescatter(s, r ? one : x, PDV_SUM), "scalar");
  REFUSED(s, pdv_allgather(s, r ? one : x), "scalar");
  REFUSED(s, pdv_alltoall(s, r ? one : x, NULL, NULL), "scalar");
  require_in_step(s);
}

REPLICA_TEST(rows_that_overflow_are_refused_though_they_are_empty, 3) {
  pdv_tensor *x = pdv_constant(s, PDV_INT8, 2, (int64_t[]){INT64_C(1) << 62, 0}, NULL);
  REFUSED(s, pdv_allgather(s, x), "overflow");
  require_in_step(s);
}

/* In each of the three calls that take the struct. */
static void require_refused(pdv_scope *s, const pdv_collective *how, int count, const char *text) {
  float x = 1;
  pdv_buffer buffer = {PDV_FLOAT32, 1, &x, &x, 0};
  pdv_tensor *tensor = number(s, 1);
  pdv_tensor *result = NULL;
  REQUIRE_ERROR(pdv_collect_buffers(s, how, &buffer, count), PDV_INVALID_ARGUMENT, text);
  REQUIRE_ERROR(call_by_name(s, "x", how, &buffer, count), PDV_INVALID_ARGUMENT, text);
  REFUSED(s, pdv_collect(s, how, &tensor, count, &result), text);
  REQUIRE(x == 1);
  require_in_step(s);
}

REPLICA_TEST(bad_options, 2) {
  int64_t numbers[2] = {1, 0};
  const struct {
    const pdv_collective *how;
    const char *text;
  } cases[] = {{&(pdv_collective){0}, "size"},
               {HOW(.kind = 5), "kind 5"},
               {HOW(.reduction = 6), "reduction"},
               {HOW(.root = 1), "a root"},
               {HOW(.splits = numbers), "splits"},
               {HOW(.out_rows = numbers), "out_rows"},
               {HOW(.kind = PDV_BROADCAST, .reduction = PDV_MAX), "a reduction"},
               {HOW(.kind = PDV_ALLGATHER, .postscale = 2), "a scale"},
               {HOW(.prescale = NAN), "finite"},
               {HOW(.postscale = INFINITY), "finite"},
               {HOW(.weight = 1), "is_weighted"},
               {HOW(.mean_over_all = true), "mean"},
               {HOW(.reduction = PDV_MEAN, .is_weighted = true, .mean_over_all = true), "over all"},
               {HOW(.reduction = PDV_MEAN, .is_weighted = true, .weight = -1), "negative"}};
  for (int i = 0; i < COUNT_OF(cases); i++)
    require_refused(s, r == i % 2 ? cases[i].how : NULL, 1, cases[i].text);
  require_refused(s, NULL, r, "count is 0");
  require_refused(s, NULL, r ? -1 : 1, "count is -1");
}

static void require_buffers_refused(pdv_scope *s, const pdv_collective *how,
                                    const pdv_buffer *buffers, int count, const char *text) {
  REQUIRE_ERROR(pdv_collect_buffers(s, how, buffers, count), PDV_INVALID_ARGUMENT, text);
  REQUIRE_ERROR(call_by_name(s, "x", how, buffers, count), PDV_INVALID_ARGUMENT, text);
  require_in_step(s);
}

REPLICA_TEST(bad_buffers, 2) {
  char x[8] = "abcdefg";
  const struct {
    const pdv_buffer *buffer;
    const char *text;
  } cases[] = {{NULL, "NULL"},
               {&(pdv_buffer){PDV_INT8, 4, NULL, x, 0}, "in is NULL"},
               {&(pdv_buffer){PDV_INT8, 4, x, NULL, 0}, "room for 0"},
               {&(pdv_buffer){PDV_INT8, 4, x, x + 4, 3}, "room for 3"},
               {&(pdv_buffer){PDV_INT8, 4, x, x + 4, -1}, "negative"},
               {&(pdv_buffer){PDV_INT8, -4, x, x, 0}, "negative"},
               {&(pdv_buffer){PDV_INT64, INT64_MAX, x, x, 0}, "replica 1"},
               {&(pdv_buffer){PDV_NO_DTYPE, 4, x, x, 0}, "dtype"},
               {&(pdv_buffer){PDV_INT8, 4, x, x + 3, 0}, "overlaps"},
               {&(pdv_buffer){PDV_INT8, 4, x + 1, x, 0}, "overlaps"}};
  pdv_buffer sound = {PDV_INT8, 4, x, x, 0};
  for (int i = 0; i < COUNT_OF(cases); i++)
    require_buffers_refused(s, NULL, r ? cases[i].buffer : &sound, 1, cases[i].text);
  require_buffers_refused(s, NULL, (pdv_buffer[]){sound, sound}, 2, "overlaps");
  require_buffers_refused(s, HOW(.kind = PDV_ALLTOALL), &sound, 1, "overlaps");
  require_buffers_refused(s, HOW(.kind = PDV_ALLGATHER), &sound, 1, "room for 4");
  /* Both are in place on replica 0 alone. */
  require_buffers_refused(s, HOW(.kind = PDV_REDUCESCATTER), &sound, 1, "replica 1 overlaps");
  sound.out_capacity = 8;
  require_buffers_refused(s, HOW(.kind = PDV_ALLGATHER), &sound, 1, "replica 1 overlaps");
  REQUIRE(strcmp(x, "abcdefg") == 0);
}

static void share_memory(pdv_scope *s, int r) {
  static int common[2] = {1, 0};
  int count = pdv_scope_replica_count(s);
  int own = 1;
  pdv_buffer buffer = {PDV_INT32, 1, &own, r < 2 ? &common[1] : &own, 0};
  require_buffers_refused(s, NULL, &buffer, 1, "overlaps");
  buffer = (pdv_buffer){PDV_INT32, 1, r ? &common[0] : &own, r ? &own : &common[0], 0};
  require_buffers_refused(s, NULL, &buffer, 1, "of replica 0 overlaps buffers[0].in");
  REQUIRE_OK(pdv_allreduce_buffer(s, &common[0], &own, 1, PDV_INT32, PDV_SUM));
  REQUIRE(own == count && common[0] == 1 && common[1] == 0);
}

TEST(replicas_may_share_an_input_but_no_output) {
  open_parallel(9);
  EXPECT_OK(run_on(rig.parallel, share_memory));
  EXPECT_OK(run_on(parallel_over("cpu:0-1"), share_memory));
}

REPLICA_TEST(a_start_with_nowhere_to_put_its_request_still_counts, 2) {
  float x = 1;
  pdv_buffer buffer = {PDV_FLOAT32, 1, &x, &x, 0};
  REQUIRE_ERROR(r ? pdv_start_buffers(s, "x", NULL, &buffer, 1, NULL)
                  : call_by_name(s, "x", NULL, &buffer, 1),
                PDV_INVALID_ARGUMENT, "out_request", "replica 1");
  REQUIRE_OK(call_by_name(s, "x", NULL, &buffer, 1));
  REQUIRE(x == 2);
}

TEST(direct_calls_need_a_replicas_scope) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *plain = scope_on(cpu(0));
  float x = 1;
  pdv_buffer buffer = {PDV_FLOAT32, 1, &x, &x, 0};
  EXPECT_ERROR(pdv_collect_buffers(NULL, NULL, &buffer, 1), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(call_by_name(NULL, "x", NULL, &buffer, 1), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_collect_buffers(s, NULL, &buffer, 1), PDV_FAILED_PRECONDITION, "pdv_attach");
  EXPECT_ERROR(call_by_name(plain, "x", NULL, &buffer, 1), PDV_FAILED_PRECONDITION, "replica");
  EXPECT_OK(pdv_collect_buffers(plain, HOW(.postscale = 3), &buffer, 1));
  assert_true(x == 3);
  EXPECT_ERROR(pdv_request_finish(NULL, NULL), PDV_INVALID_ARGUMENT);
  EXPECT_ERROR(pdv_request_on_done(NULL, NULL, NULL), PDV_INVALID_ARGUMENT);
  assert_false(pdv_request_test(NULL));
}

TEST_IN_BOTH_MODES(op_by_op_bad_input_is_refused) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "[1, 2]");
  pdv_tensor *result = NULL;
  EXPECT_FAILS(s, pdv_broadcast(s, x, 2), PDV_INVALID_ARGUMENT, "root is 2");
  EXPECT_FAILS(s, pdv_alltoall(s, x, typed(s, PDV_INT32, "{[1, 1]|[3, -1]}"), NULL),
               PDV_INVALID_ARGUMENT, "replica 1", "negative");
  EXPECT_FAILS(s, pdv_collect(s, HOW(.kind = PDV_ALLTOALL), &x, 1, &result), PDV_INVALID_ARGUMENT,
               "alltoall");
  EXPECT_FAILS(s, pdv_collect(s, NULL, NULL, 1, &result), PDV_INVALID_ARGUMENT, "inputs");
  EXPECT_FAILS(s, pdv_collect(s, NULL, &x, 1, NULL), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{[2, 4]|[2, 4]}");
}

TEST(a_weight_must_be_a_normal_number_in_the_precision_of_the_values) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *tiny = typed(s, PDV_FLOAT64, "1e-50");
  EXPECT_FAILS(s, pdv_allreduce_weighted(s, floats(s, "1"), tiny), PDV_INVALID_ARGUMENT, "1e-50");
  EXPECT_FAILS(s, pdv_allreduce_weighted(s, floats(s, "1"), floats(s, "3e38")),
               PDV_INVALID_ARGUMENT, "weight");
  EXPECT_TENSOR(pdv_allreduce_weighted(s, typed(s, PDV_FLOAT64, "2"), tiny), "{2|2}");
}

REPLICA_TEST(a_weight_is_a_tensor_for_pdv_collect_alone_and_a_number_anywhere, 2) {
  float value = r ? 5 : 1;
  pdv_collective mean = *HOW(.reduction = PDV_MEAN, .is_weighted = true, .weight = 1 + 2 * r);
  pdv_tensor *x = number(s, value);
  pdv_collect(s, &mean, &x, 1, &x);
  REQUIRE_TENSOR(x, "4");
  mean.weights = r ? x : NULL;
  REQUIRE_ERROR(pdv_collect_buffers(s, &mean, &(pdv_buffer){PDV_FLOAT32, 1, &value, &value, 0}, 1),
                PDV_INVALID_ARGUMENT, "weights is for pdv_collect");
  require_in_step(s);
}

static pdv_error *sum_in_every_op(void *state UNUSED, pdv_call *call) {
  pdv_scope *s = pdv_call_open_scope(call);
  pdv_scope_set_device(s, pdv_device_component(pdv_call_device(call), 0));
  pdv_allreduce(s, number(s, 1), PDV_SUM);
  return pdv_scope_close(s);
}

TEST_IN_BOTH_MODES(a_device_cannot_meet_the_others_inside_an_op_that_is_no_collective) {
  static const pdv_device_table table = {sizeof table, .execute = sum_in_every_op};
  open_context(2);
  pdv_device *inner = cpu(1);
  pdv_device_def def = {sizeof def, "SUM", .table = &table, .components = &inner, 1};
  EXPECT_OK(pdv_device_register(rig.context, &def, NULL));
  pdv_scope *s = scope_on(parallel_over("cpu:0,SUM:0"));
  EXPECT_FAILS(s, pdv_replica_id(s), PDV_FAILED_PRECONDITION, "replica 1", "not a collective");
}

TEST(a_grouped_op_has_an_output_for_each_input) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = number(s, 1);
  pdv_attr kind = {"collective", PDV_ATTR_TEXT, .text = "allreduce"};
  EXPECT_ERROR(pdv_execute(s, "grouped", (pdv_tensor *[]){x, x, x}, 3, &kind, 1, &x, 1),
               PDV_INVALID_ARGUMENT, "an output for each input");
}
