/* Parallel tensors: making them, running ops on them, and taking them apart. */
#include "support/harness.h"

static void expect_shape(pdv_tensor *x, int rank, const int64_t *wanted) {
  int got = -1;
  int64_t dims[PDV_MAX_RANK];
  EXPECT_OK(pdv_tensor_shape(x, &got, dims));
  assert_int_equal(got, rank);
  for (int axis = 0; axis < rank; axis++) assert_int_equal(dims[axis], wanted[axis]);
}

TEST(a_parallel_device_describes_its_components) {
  open_context(2);
  pdv_parallel_options options = {.size = sizeof options, .name = "MIRROR"};
  pdv_device *device = NULL;
  EXPECT_OK(pdv_parallel_create(rig.context, "cpu:1,cpu:0-1", &options, &device));
  assert_string_equal(pdv_device_name(device), LOCAL "MIRROR:0");
  assert_string_equal(pdv_device_description(device), "over CPU:1, CPU:0, CPU:1");
  assert_int_equal(pdv_device_component_count(device), 3);
  assert_int_equal(pdv_device_replica_count(device), 3);
  assert_ptr_equal(pdv_device_component(device, 2), cpu(1));
  assert_null(pdv_device_component(device, 3));
  assert_int_equal(extra_threads(), 3);
}

TEST(creation_checks_its_components_and_its_name_and_leaves_no_thread) {
  open_context(1);
  pdv_device *device = NULL;
  EXPECT_ERROR(pdv_parallel_create(rig.context, "", NULL, &device), PDV_INVALID_ARGUMENT, "empty");
  EXPECT_ERROR(pdv_parallel_create(rig.context, "CPU:0,TPU:3", NULL, &device), PDV_NOT_FOUND,
               "TPU:3");
  pdv_parallel_options options = {.size = sizeof options, .name = LOCAL "CPU:0"};
  EXPECT_ERROR(pdv_parallel_create(rig.context, "CPU:0", &options, &device), PDV_ALREADY_EXISTS);
  assert_null(device);
  AWAIT(extra_threads() == 0);
}

TEST_IN_BOTH_MODES(scalars_land_on_their_components_in_order) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *sum = pdv_add(s, floats(s, "{10|11}"), floats(s, "{5|6}"));
  assert_ptr_equal(pdv_tensor_device(sum), rig.parallel);
  for (int i = 0; i < 2; i++) {
    assert_ptr_equal(pdv_tensor_device(pdv_unpack(s, sum, i)), cpu(i));
    assert_int_equal(value_of(pdv_unpack(s, sum, i)), 15 + 2 * i);
  }
  EXPECT_TENSOR(pdv_replica_id(s), "{0|1}");
  EXPECT_TENSOR(pdv_replica_count(s), "{2|2}");
}

TEST_IN_BOTH_MODES(constants_are_mirrored_and_other_plain_tensors_are_refused) {
  pdv_scope *s = open_parallel(2);
  EXPECT_TENSOR(pdv_add(s, floats(s, "1"), floats(s, "2")), "{3|3}");
  pdv_tensor *plain = floats(scope_on(cpu(0)), "2");
  EXPECT_FAILS(s, pdv_add(s, floats(s, "1"), plain), PDV_INVALID_ARGUMENT, "add", "input 1",
               "pdv_replicate", "pdv_shard");
  EXPECT_TENSOR(pdv_replicate(s, plain), "{2|2}");
  EXPECT_TENSOR(pdv_replicate(s, pdv_variable(scope_on(cpu(1)), plain)), "{2|2}");
}

TEST_IN_BOTH_MODES(an_op_that_asks_for_no_device_is_refused_and_one_for_a_component_too) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{1|2}");
  pdv_tensor *v = pdv_variable(s, x);
  pdv_scope_set_placement(s, "");
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_INVALID_ARGUMENT, "neg", "asks for no device");
  EXPECT_FAILS(s, pdv_read(s, v), PDV_INVALID_ARGUMENT, "read", "asks for no device");
  pdv_scope_set_placement(s, "cpu:0");
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_UNIMPLEMENTED, "neg", "pdv_unpack");
  s = scope_on(parallel_over("cpu:*"));
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_INVALID_ARGUMENT, "PARALLEL:0");
  EXPECT_FAILS(s, pdv_replicate(s, x), PDV_INVALID_ARGUMENT, "PARALLEL:0");
}

TEST_IN_BOTH_MODES(a_tensor_is_neither_copied_on_nor_off_nor_read_whole) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "3");
  EXPECT_FAILS(s, pdv_copy(s, floats(scope_on(cpu(0)), "3"), rig.parallel), PDV_UNIMPLEMENTED,
               "pdv_replicate");
  EXPECT_FAILS(s, pdv_copy(s, x, cpu(0)), PDV_UNIMPLEMENTED, "{\"CPU:0\": 3, \"CPU:1\": 3}");
  EXPECT_ERROR(pdv_tensor_read(x, &(float){0}, sizeof(float)), PDV_UNIMPLEMENTED, "pdv_unpack");
  EXPECT_TENSOR(pdv_copy(s, x, rig.parallel), "{3|3}");
}

TEST_IN_BOTH_MODES(with_one_component_a_value_can_drive_a_branch_on_the_host) {
  pdv_scope *s = open_parallel(1);
  pdv_tensor *matches = pdv_equal(s, floats(s, "[2, 3, 4]"), floats(s, "4"));
  pdv_tensor *any = pdv_max(s, pdv_cast(s, matches, PDV_UINT8), 0, NULL, false);
  uint8_t answer = 0;
  EXPECT_OK(pdv_tensor_read(any, &answer, 1));
  assert_int_equal(answer, 1);
  EXPECT_TENSOR(pdv_copy(s, any, cpu(0)), "1");
}

TEST(a_tensor_in_an_error_is_cut_to_150_characters) {
  pdv_scope *s = pdv_scope_nest(open_parallel(2));
  pdv_copy(s, pdv_full(s, PDV_FLOAT32, 6, (int64_t[]){3, 3, 3, 3, 3, 3}, 0.123456), cpu(0));
  const char *start = strchr(pdv_error_message(pdv_scope_error(s)), '{');
  const char *end = start ? strstr(start, "... has no one value") : NULL;
  assert_int_equal(end ? end + 3 - start : 0, 150);
  EXPECT_ERROR(pdv_scope_close(s), PDV_UNIMPLEMENTED);
}

TEST(a_summary_has_full_names_if_the_components_are_on_different_tasks) {
  open_context(1);
  EXPECT_OK(pdv_cpu_device_add(rig.context, "/job:far/replica:0/task:1/cpu:0", NULL, NULL));
  pdv_tensor *x = floats(scope_on(parallel_over("cpu:0,/job:far")), "{[1, 2]|[3]}");
  assert_string_equal(pdv_tensor_summary(x, (char[200]){0}, 200),
                      "{\"" LOCAL
                      "CPU:0\": [1, 2], \"/job:far/replica:0/task:1/device:CPU:0\": [3]}");
}

TEST(pack_and_unpack_check_counts_and_kinds) {
  pdv_scope *s = open_parallel(1);
  pdv_tensor *plain = floats(scope_on(cpu(0)), "1");
  pdv_tensor *packed = pdv_pack(s, &plain, 1);
  EXPECT_FAILS(s, pdv_pack(s, (pdv_tensor *[]){plain, plain}, 2), PDV_INVALID_ARGUMENT,
               "count is 2");
  EXPECT_FAILS(s, pdv_pack(s, &plain, 0), PDV_INVALID_ARGUMENT, "count is 0");
  EXPECT_FAILS(s, pdv_pack(s, &packed, 1), PDV_INVALID_ARGUMENT, "parts[0] is on PARALLEL:0");
  EXPECT_FAILS(s, pdv_unpack(s, packed, 1), PDV_INVALID_ARGUMENT, "index is 1");
  EXPECT_FAILS(s, pdv_unpack(s, packed, -1), PDV_INVALID_ARGUMENT, "index is -1");
  EXPECT_FAILS(s, pdv_unpack(s, plain, 0), PDV_INVALID_ARGUMENT, "no parts");
  assert_ptr_equal(pdv_unpack(s, packed, 0), plain);
}

TEST(pack_checks_where_each_part_lives_and_what_it_is) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *second = async_scope_on(cpu(1));
  pdv_tensor *parts[] = {floats(scope_on(cpu(0)), "1"), NULL};
  parts[1] = parts[0];
  EXPECT_FAILS(s, pdv_pack(s, parts, 2), PDV_INVALID_ARGUMENT, "parts[1] is on CPU:0", "CPU:1");
  parts[1] = typed(second, PDV_INT32, "1");
  EXPECT_FAILS(s, pdv_pack(s, parts, 2), PDV_INVALID_ARGUMENT, "parts[1] is int32");
  parts[1] = pdv_variable(second, parts[0]);
  EXPECT_FAILS(s, pdv_pack(s, parts, 2), PDV_INVALID_ARGUMENT, "variable");
  parts[1] = fail_on(second, parts[0], EVERY_REPLICA);
  EXPECT_FAILS(s, pdv_pack(s, parts, 2), PDV_DATA_LOSS, "injected");
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS);
}

TEST_IN_BOTH_MODES(parts_may_differ_in_shape) {
  pdv_scope *s = open_parallel(2);
  expect_shape(floats(s, "{[1, 2]|[1, 2, 3]}"), 1, (int64_t[]){-1});
  expect_shape(floats(s, "{[[1, 2]]|[[1, 2], [3, 4]]}"), 2, (int64_t[]){-1, 2});
  pdv_tensor *doubled = pdv_mul(s, floats(s, "{[1, 2]|[5]}"), floats(s, "2"));
  EXPECT_TENSOR(doubled, "{[2, 4]|[10]}");
  expect_shape(doubled, 1, (int64_t[]){-1});
}

TEST_IN_BOTH_MODES(parts_of_different_ranks_fail_only_the_query_of_their_shape) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = pdv_neg(s, floats(s, "{[1, 2]|[[5]]}"));
  EXPECT_ERROR(pdv_tensor_shape(x, &(int){0}, (int64_t[PDV_MAX_RANK]){0}), PDV_UNIMPLEMENTED);
  EXPECT_TENSOR(x, "{[-1, -2]|[[-5]]}");
  pdv_tensor *size = pdv_size(s, floats(s, "{2|[3, 4]}"));
  EXPECT_TENSOR(size, "{1|2}");
  expect_shape(size, 0, NULL);
}

TEST_IN_BOTH_MODES(the_first_replicas_take_the_remainder_of_a_shard) {
  pdv_scope *s = open_parallel(4);
  pdv_scope *host = scope_on(cpu(0));
  EXPECT_TENSOR(pdv_shard(s, pdv_arange(host, PDV_INT8, 0, 9, 1)),
                "{[0, 1, 2]|[3, 4]|[5, 6]|[7, 8]}");
  pdv_tensor *two_rows = floats(host, "[[1, 2], [3, 4]]");
  EXPECT_TENSOR(pdv_shard(s, two_rows), "{[[1, 2]]|[[3, 4]]|[]|[]}");
  expect_shape(pdv_shard(s, two_rows), 2, (int64_t[]){-1, 2});
  EXPECT_TENSOR(pdv_shard(s, floats(host, "[[], []]")), "{[[]]|[[]]|[]|[]}");
  EXPECT_TENSOR(pdv_shard(host, two_rows), "[[1, 2], [3, 4]]");
  EXPECT_FAILS(s, pdv_shard(s, floats(host, "1")), PDV_INVALID_ARGUMENT, "shard", "scalar");
}

TEST_IN_BOTH_MODES(concatenating_the_shards_gives_the_input_back) {
  pdv_scope *s = open_parallel(4);
  pdv_scope *host = scope_on(cpu(0));
  for (int64_t rows = 0; rows <= 20; rows++) {
    pdv_tensor *x = pdv_reshape(host, pdv_arange(host, PDV_INT16, 0, 3.0 * (double)rows, 1), 2,
                                (int64_t[]){rows, 3});
    pdv_tensor *shards = pdv_shard(s, x);
    pdv_tensor *parts[4];
    for (int i = 0; i < 4; i++) parts[i] = pdv_unpack(s, shards, i);
    pdv_tensor *again = pdv_concat(host, parts, 4, 0);
    expect_shape(again, 2, (int64_t[]){rows, 3});
    assert_string_equal(text_of(again).text, text_of(x).text);
  }
}

TEST_IN_BOTH_MODES(a_variable_is_one_variable_a_replica_on_repeated_components_too) {
  open_context(2);
  static const char *const specs[] = {"cpu:0,cpu:1", "cpu:0,cpu:0"};
  for (int i = 0; i < COUNT_OF(specs); i++) {
    pdv_device *device = parallel_over(specs[i]);
    pdv_scope *s = scope_on(device);
    pdv_tensor *v = pdv_variable(s, floats(s, "0"));
    pdv_assign(s, v, floats(s, "20"));
    pdv_assign_add(s, v, floats(s, "{3|-2}"));
    pdv_tensor *value = pdv_read(s, v);
    EXPECT_TENSOR(value, "{23|18}");
    assert_ptr_equal(pdv_tensor_device(pdv_unpack(s, value, 1)), pdv_device_component(device, 1));
  }
}

TEST_IN_BOTH_MODES(a_variables_parts_are_the_real_variables) {
  pdv_scope *s = open_parallel(2);
  pdv_scope *host = scope_on(cpu(0));
  pdv_tensor *v = pdv_variable(s, floats(s, "2"));
  pdv_tensor *parts[] = {pdv_unpack(s, v, 0), pdv_unpack(s, v, 1)};
  pdv_assign(host, parts[0], floats(host, "3"));
  EXPECT_TENSOR(pdv_read(s, v), "{3|2}");
  pdv_assign_add(s, pdv_pack(s, parts, 2), floats(s, "10"));
  EXPECT_TENSOR(pdv_read(host, parts[1]), "12");
}

TEST_IN_BOTH_MODES(many_rounds_give_the_same_answer) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{3|-2}");
  pdv_tensor *squares[100];
  for (int i = 0; i < COUNT_OF(squares); i++) squares[i] = pdv_mul(s, x, x);
  for (int i = 0; i < COUNT_OF(squares); i++) EXPECT_TENSOR(squares[i], "{9|4}");
}

static void sum_ones(pdv_scope *s, void *right) {
  *(atomic_int *)right += value_of(pdv_allreduce(s, floats(s, "1"), PDV_SUM)) == PDV_MAX_REPLICAS;
}

TEST(a_device_has_up_to_1024_replicas) {
  pdv_scope *s = open_parallel(PDV_MAX_REPLICAS);
  assert_true(value_of(pdv_allreduce(s, pdv_replica_id(s), PDV_SUM)) == 1023 * 512);
  atomic_int right = 0;
  EXPECT_OK(pdv_parallel_run(rig.parallel, sum_ones, &right, NULL));
  assert_int_equal(right, PDV_MAX_REPLICAS);
  pdv_device *device = NULL;
  EXPECT_ERROR(pdv_parallel_create(rig.context, "cpu:*,cpu:0", NULL, &device), PDV_INVALID_ARGUMENT,
               "1024");
  EXPECT_ERROR(pdv_parallel_create(rig.context, "PARALLEL:0,cpu:0", NULL, &device),
               PDV_INVALID_ARGUMENT, "1024");
  EXPECT_ERROR(pdv_composite_device(rig.context, "PARALLEL:0,PARALLEL:0", NULL, &device),
               PDV_INVALID_ARGUMENT, "1024");
}
