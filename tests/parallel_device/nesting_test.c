/* Parallel devices inside parallel devices, and other custom devices above and beneath them. */
#include "support/box_device.h"
#include "support/harness.h"

static double totals[8];

static void sum_own_part(pdv_scope *s, void *x) {
  totals[pdv_scope_replica(s)] = value_of(pdv_allreduce(s, x, PDV_SUM));
}

/* Op by op and in a callback: the leaves are numbered in order, and all meet in one sum. */
static void expect_one_group(pdv_scope *s, const char *ids) {
  pdv_device *device = pdv_scope_device(s);
  int count = pdv_device_replica_count(device);
  pdv_tensor *id = pdv_replica_id(s);
  EXPECT_TENSOR(id, ids);
  assert_int_equal(value_of(pdv_replica_count(s)), count);
  pdv_tensor *x = pdv_add(s, pdv_cast(s, id, PDV_FLOAT32), long_vector(s, 1));
  assert_true(value_of(pdv_allreduce(s, x, PDV_SUM)) == count * (count + 1) / 2.0);
  memset(totals, 0, sizeof totals);
  EXPECT_OK(pdv_parallel_run(device, sum_own_part, x, NULL));
  for (int i = 0; i < count; i++) assert_true(totals[i] == count * (count + 1) / 2.0);
}

TEST_IN_BOTH_MODES(each_unpack_takes_off_one_level) {
  open_context(3);
  pdv_device *inner = parallel_over("cpu:0-1");
  pdv_scope *s = scope_on(parallel_over("PARALLEL:0,cpu:2"));
  pdv_tensor *product = pdv_mul(s, floats(s, "{{1|2}|3}"), floats(s, "{{3|3}|3}"));
  EXPECT_TENSOR(product, "{{3|6}|9}");
  assert_ptr_equal(pdv_tensor_device(pdv_unpack(s, product, 0)), inner);
  assert_string_equal(pdv_tensor_summary(product, (char[99]){0}, 99),
                      "{\"PARALLEL:0\": {\"CPU:0\": 3, \"CPU:1\": 6}, \"CPU:2\": 9}");
  pdv_scope *on_inner = scope_on(inner);
  EXPECT_TENSOR(pdv_allreduce(on_inner, pdv_unpack(s, product, 0), PDV_SUM), "{9|9}");
  expect_one_group(s, "{{0|1}|2}");
}

static void negate_a_named_sum(pdv_scope *s, void *plain) {
  pdv_tensor *x = pdv_neg(s, plain);
  pdv_request *request = NULL;
  pdv_scope_fail(s, pdv_start(s, "sum", NULL, &x, 1, &request));
  if (pdv_scope_error(s) || pdv_scope_fail(s, pdv_request_finish(request, &x))) return;
  totals[pdv_scope_replica(s)] = value_of(pdv_neg(s, x));
  pdv_tensor_release(x);
}

TEST(a_replica_on_a_parallel_device_of_one_takes_plain_tensors_as_any_other_does) {
  pdv_tensor *plain = floats(open_cpus(2), "3");
  pdv_scope *alone = scope_on(parallel_over("cpu:1"));
  EXPECT_OK(pdv_parallel_run(parallel_over("cpu:0,PARALLEL:0"), negate_a_named_sum, plain, NULL));
  assert_true(totals[0] == 6 && totals[1] == 6);
  EXPECT_FAILS(alone, pdv_neg(alone, plain), PDV_INVALID_ARGUMENT, "pdv_replicate");
}

static pdv_scope *open_mesh(void) {
  open_context(4);
  parallel_over("cpu:0-1");
  parallel_over("cpu:2-3");
  return scope_on(parallel_over("PARALLEL:0,PARALLEL:1"));
}

TEST_IN_BOTH_MODES(a_mesh_packs_tensors_of_two_inner_devices_and_shards_over_its_leaves) {
  pdv_scope *s = open_mesh();
  EXPECT_TENSOR(pdv_neg(s, floats(s, "{{1|2}|{3|4}}")), "{{-1|-2}|{-3|-4}}");
  EXPECT_TENSOR(pdv_shard(s, floats(scope_on(cpu(0)), "[1, 2, 3, 4, 5]")),
                "{{[1, 2]|[3]}|{[4]|[5]}}");
  expect_one_group(s, "{{0|1}|{2|3}}");
}

TEST_IN_BOTH_MODES(inner_variables_can_be_packed_and_do_not_hijack_an_op_on_the_outer_device) {
  pdv_scope *s = open_mesh();
  pdv_tensor *parts[2];
  for (int i = 0; i < 2; i++) {
    pdv_scope *inner = scope_on(pdv_device_component(pdv_scope_device(s), i));
    parts[i] = pdv_variable(inner, floats(inner, "10"));
  }
  pdv_tensor *v = pdv_pack(s, parts, 2);
  pdv_assign_add(s, v, floats(s, "{{1|2}|{3|4}}"));
  EXPECT_TENSOR(pdv_read(s, v), "{{11|12}|{13|14}}");
  EXPECT_TENSOR(parts[1], "{13|14}");
  EXPECT_FAILS(s, pdv_read(s, parts[0]), PDV_INVALID_ARGUMENT, "read on PARALLEL:2");
}

TEST_IN_BOTH_MODES(a_leafs_failure_names_it_releases_the_others_and_poisons_a_split_update) {
  pdv_scope *s = open_mesh();
  pdv_tensor *x = floats(s, "1");
  EXPECT_FAILS(s, pdv_allreduce(s, fail_on(s, x, REPLICA(2)), PDV_SUM), PDV_DATA_LOSS,
               "replica 2: fail on CPU:2");
  EXPECT_FAILS(s, pdv_allreduce_weighted(s, x, floats(s, "{{1|1}|{1|-1}}")), PDV_INVALID_ARGUMENT,
               "replica 3");
  pdv_tensor *v = pdv_variable(s, x);
  EXPECT_FAILS(s, pdv_assign(s, v, floats(s, "{{1|1}|{1|[1]}}")), PDV_INVALID_ARGUMENT,
               "replica 3");
  EXPECT_CONTAINS(text_of(pdv_unpack(s, pdv_unpack(s, v, 0), 0)).text, "assign it");
  expect_one_group(s, "{{0|1}|{2|3}}");
}

TEST_IN_BOTH_MODES(a_collective_can_span_two_uses_of_one_inner_device) {
  open_parallel(2);
  expect_one_group(scope_on(parallel_over("PARALLEL:0,PARALLEL:0")), "{{0|1}|{2|3}}");
  expect_one_group(scope_on(parallel_over("PARALLEL:1,PARALLEL:0,cpu:0")),
                   "{{{0|1}|{2|3}}|{4|5}|6}");
}

TEST_IN_BOTH_MODES(an_inner_device_of_one_component_is_one_replica) {
  open_parallel(1);
  expect_one_group(scope_on(parallel_over("PARALLEL:0,cpu:0,PARALLEL:0")), "{{0}|1|{2}}");
  expect_one_group(scope_on(logger_over(rig.parallel)), "{{0}}");
}

TEST_IN_BOTH_MODES(a_logging_device_can_wrap_a_parallel_one) {
  open_parallel(2);
  pdv_scope *s = scope_on(logger_over(rig.parallel));
  EXPECT_TENSOR(pdv_neg(s, floats(scope_on(rig.parallel), "{1|2}")), "{{-1|-2}}");
  assert_int_equal(rig.logged, 1);
  EXPECT_FAILS(s, pdv_neg(s, floats(scope_on(cpu(0)), "1")), PDV_INVALID_ARGUMENT, "pdv_replicate");
  expect_one_group(s, "{{0|1}}");
}

TEST_IN_BOTH_MODES(a_parallel_device_can_wrap_logging_ones_which_see_a_callbacks_ops_too) {
  open_parallel(2);
  logger_over(cpu(1));
  pdv_scope *s = scope_on(parallel_over("LOG:0,cpu:0,LOG:0"));
  pdv_tensor *x = floats(s, "{{1}|2|{3}}");
  EXPECT_OK(pdv_parallel_run(pdv_scope_device(s), sum_own_part, x, NULL));
  assert_int_equal(rig.logged, 2);
  expect_one_group(s, "{{0}|1|{2}}");
  logger_over(rig.parallel);
  expect_one_group(scope_on(logger_over(parallel_over("LOG:1,LOG:1"))), "{{{{0|1}}|{{2|3}}}}");
}

TEST_IN_BOTH_MODES(payload_devices_can_be_replicas_and_meet_plain_ones) {
  open_context(1);
  add_box();
  pdv_scope *s = scope_on(parallel_over("BOX:0,cpu:0,BOX:0"));
  expect_one_group(s, "{0|1|2}");
  pdv_tensor *v = pdv_variable(s, floats(s, "{1|2|3}"));
  pdv_assign_add(s, v, v);
  EXPECT_TENSOR(pdv_read(s, v), "{2|4|6}");
}

TEST_IN_BOTH_MODES(an_op_that_the_registry_lacks_passes_through_wrappers_and_teams) {
  open_context(1);
  logger_over(add_box()->device);
  pdv_scope *s = scope_on(parallel_over("BOX:0,LOG:0"));
  pdv_tensor *y = apply(s, "twice", typed(s, PDV_INT16, "3"));
  assert_int_equal(pdv_tensor_dtype(y), PDV_INT16);
  EXPECT_TENSOR(pdv_neg(s, y), "{-6|{-6}}");
  EXPECT_FAILS(s, apply(s, "whole", y), PDV_INTERNAL, "float32 on component 0 but int32");
  s = scope_on(parallel_over("BOX:0,cpu:0"));
  EXPECT_FAILS(s, apply(s, "twice", floats(s, "1")), PDV_NOT_FOUND, "replica 1: twice on CPU:0");
}

TEST(a_run_on_a_wrapped_parallel_device_comes_after_the_async_ops_on_it) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(logger_over(rig.parallel));
  pdv_tensor *x = floats(s, "{{1|2}}");
  pdv_tensor *v = pdv_variable(s, x);
  /* The executor's thread waits for a stateful op, and so has yet to forward the next. */
  count_calls(s, stick_on(s, x, REPLICA(0)));
  pdv_assign_add(s, v, x);
  pdv_tensor *value = pdv_read(s, v);
  start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_OK(pdv_parallel_run(pdv_scope_device(s), sum_own_part, value, NULL));
  assert_true(totals[0] == 6 && totals[1] == 6);
}

TEST(one_executors_updates_keep_their_order_across_devices) {
  open_parallel(2);
  pdv_scope *s = async_scope_on(rig.parallel);
  pdv_scope *host = async_scope_on(cpu(0));
  pdv_scope *logged = async_scope_on(logger_over(rig.parallel));
  pdv_tensor *v = pdv_variable(s, floats(s, "1"));
  pdv_tensor *part = pdv_unpack(s, v, 0);
  pdv_tensor *wrapped = pdv_pack(logged, &v, 1);
  pdv_assign(s, v, stick_on(s, floats(s, "{10|20}"), EVERY_REPLICA));
  start_thread(open_gate_when_all_sleep, NULL);
  pdv_assign_add(host, part, floats(host, "1"));
  pdv_assign_add(logged, wrapped, wrapped);
  EXPECT_TENSOR(pdv_read(s, v), "{22|40}");
}
