#include <pardev/drift.h>

#include "io/digest.h"
#include "support/harness.h"
#include "support/mock_device.h"

static pdv_device *faulty;

/* Ones, but for one element on one replica, which is one ulp more. */
static pdv_tensor *drifted(pdv_scope *s, int64_t rows, int replica, int64_t element) {
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .replicas = REPLICA(replica), .element = element);
  return pdv_full(s, PDV_FLOAT32, 2, (int64_t[]){rows, 6}, 1);
}

static pdv_scope *open_faulty(int replicas) {
  open_parallel(replicas);
  return scope_on(faulty = faults_over(rig.parallel));
}

static void check_one(pdv_scope *scope, void *x) {
  pdv_assert_mirrored(scope, (pdv_tensor *[]){x}, 1);
}

TEST_IN_BOTH_MODES(one_ulp_is_found_with_its_tensor_replica_and_element) {
  pdv_scope *s = open_faulty(4);
  pdv_tensor *tensors[] = {floats(s, "[nan, 1]"), typed(s, PDV_INT8, "[]"),
                           pdv_variable(s, drifted(s, 3, 2, 17))};
  pdv_assert_mirrored(s, tensors, 2);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  EXPECT_FAILS(s, pdv_assert_mirrored(s, tensors, 3), PDV_DATA_LOSS,
               "assert_mirrored: tensors[2] has drifted: element [2, 5] (flat 17) of float32[3, 6] "
               "is 1.0000001 on replica 2, but 1 on replica 0 (3 of 4 replicas agree)");
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "1"), PDV_SUM), "{{4|4|4|4}}");
}

TEST(the_minority_is_blamed_in_callbacks_and_functions) {
  pdv_scope *s = open_faulty(3);
  pdv_scope *r = pdv_function_begin(rig.context, "check");
  check_one(r, pdv_parameter(r, PDV_FLOAT32));
  EXPECT_OK(pdv_function_end(r, NULL, 0));
  pdv_invoke(s, "check", (pdv_tensor *[]){floats(s, "1")}, 1, NULL, 0);
  for (int odd = 0; odd < 3; odd++) {
    pdv_tensor *x = drifted(s, 1, odd, 0);
    assert_int_equal(EXPECT_ERROR(pdv_parallel_run(faulty, check_one, x, NULL), PDV_DATA_LOSS),
                     odd);
    EXPECT_FAILS(s, pdv_invoke(s, "check", &x, 1, NULL, 0), PDV_DATA_LOSS, "2 of 3");
  }
}

TEST(it_reads_large_tensors_off_devices_with_memory_of_their_own) {
  open_context(1);
  add_mock("MOCK");
  pdv_scope *s = scope_on(faulty = faults_over(parallel_over("CPU:0,MOCK:0,MOCK:0")));
  pdv_tensor *ones = pdv_full(scope_on(cpu(0)), PDV_FLOAT32, 1, (int64_t[]){300000}, 1);
  check_one(s, pdv_replicate(s, ones));
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .replicas = REPLICA(1), .element = 299999);
  pdv_tensor *x = pdv_replicate(s, ones);
  EXPECT_FAILS(s, check_one(s, x), PDV_DATA_LOSS, "[299999]", "1.0000001 on replica 1");
  /* Wherever a replica's reading fails, the others are told and stay in step. */
  for (int nth = 1; nth <= 6; nth++) {
    ADD_FAULT(faulty, .site = PDV_FAULT_COPY, .nth = nth, .replicas = REPLICA(1));
    assert_int_equal(EXPECT_ERROR(pdv_parallel_run(faulty, check_one, x, NULL), PDV_UNAVAILABLE),
                     1);
  }
}

static void check_unless_replica_0(pdv_scope *scope, void *x) {
  if (pdv_scope_replica(scope)) check_one(scope, x);
  pdv_join(scope);
}

static void check_fewer_on_replica_0(pdv_scope *scope, void *x) {
  pdv_assert_mirrored(scope, (pdv_tensor *[]){x, x}, pdv_scope_replica(scope) ? 2 : 1);
}

TEST(shapes_zeros_groups_joins_and_lists_are_all_taken_into_account) {
  pdv_scope *s = open_parallel(3);
  EXPECT_FAILS(s, check_one(s, floats(s, "{[1]|[1, 1]|[1]}")), PDV_DATA_LOSS,
               "it is float32[2] on replica 1, but float32[1] on replica 0");
  EXPECT_FAILS(s, check_one(s, floats(s, "{0|0|-0}")), PDV_DATA_LOSS, "is -0 on replica 2");
  EXPECT_OK(pdv_parallel_run(rig.parallel, check_unless_replica_0, floats(s, "{1|2|2}"), NULL));
  EXPECT_ERROR(pdv_parallel_run(rig.parallel, check_unless_replica_0, floats(s, "{1|2|3}"), NULL),
               PDV_DATA_LOSS, "3 on replica 2, but 2 on replica 1 (no two replicas agree)");
  EXPECT_ERROR(pdv_parallel_run(rig.parallel, check_fewer_on_replica_0, floats(s, "1"), NULL),
               PDV_FAILED_PRECONDITION, "give 1 tensors, and some 2");
  parallel_over("CPU:0,CPU:1");
  s = scope_on(parallel_over("PARALLEL:1,PARALLEL:1"));
  int pairs = 0;
  EXPECT_OK(pdv_group_create_level(pdv_scope_device(s), 1, &pairs));
  pdv_scope_set_group(s, pairs);
  check_one(s, floats(s, "{{1|1}|{2|2}}"));
  EXPECT_FAILS(s, check_one(s, floats(s, "{{1|1}|{2|3}}")), PDV_DATA_LOSS, "on replica 3");
}

TEST(a_queued_check_that_fails_stops_the_updates_after_it) {
  pdv_scope *sync = open_parallel(2);
  pdv_tensor *w = pdv_variable(sync, floats(sync, "{1|2}"));
  pdv_scope *s = async_scope_on(rig.parallel);
  check_one(s, w);
  pdv_assign_add(s, w, floats(s, "1"));
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS, "it is 2 on replica 1");
  EXPECT_TENSOR(pdv_read(sync, w), "{1|2}");
}

TEST(every_bit_of_every_length_changes_the_hash) {
  unsigned char bytes[150] = {0};
  for (size_t count = 1; count <= sizeof bytes; count++) {
    uint64_t zeros = pdvi_digest_bytes(0, bytes, count);
    assert_true(zeros != pdvi_digest_bytes(0, bytes, count - 1));
    for (size_t bit = 0; bit < 8 * count; bit++) {
      bytes[bit / 8] = (unsigned char)(1U << bit % 8);
      assert_true(zeros != pdvi_digest_bytes(0, bytes, count));
      bytes[bit / 8] = 0;
    }
  }
}

typedef struct training {
  bool skips_sum; /* on the second step */
  pdv_tensor *rows;
  pdv_tensor *w;
  pdv_tensor *seen; /* each replica's own sum */
} training;

static void train(pdv_scope *s, void *arg) {
  const training *t = arg;
  pdv_tensor *x = pdv_shard(s, t->rows);
  for (int step = 0; step < 3; step++) {
    pdv_tensor *gradient = pdv_sum(s, pdv_mul(s, x, t->w), 1, (int64_t[]){0}, false);
    pdv_assign_add(s, t->seen, gradient);
    if (!(t->skips_sum && step == 1)) gradient = pdv_allreduce(s, gradient, PDV_SUM);
    pdv_apply_sgd(s, t->w, gradient, pdv_scalar(s, PDV_FLOAT32, 0.125));
  }
}

static pdv_drift_options own_sum;

/* Each step is mul, sum, assign_add, allreduce, replicate and apply_sgd, from op 1. */
static pdv_device *record_training(training *t) {
  pdv_device *recording = recording_over(faulty);
  pdv_scope *s = sync_scope_on(rig.parallel);
  t->rows = floats(sync_scope_on(cpu(0)), "[[1, 2], [1, 3], [1, 4]]");
  t->w = pdv_variable(s, floats(s, "[1, 1]"));
  t->seen = pdv_variable(s, floats(s, "[0, 0]"));
  own_sum = (pdv_drift_options){sizeof own_sum, .own_variables = &t->seen, 1};
  train(scope_on(recording), t);
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  return recording;
}

TEST_IN_BOTH_MODES(sound_training_parts_only_in_the_variable_that_is_meant_to) {
  open_faulty(3);
  training t = {0};
  pdv_device *first = record_training(&t);
  EXPECT_OK(pdv_drift_among_replicas(first, &own_sum));
  EXPECT_ERROR(pdv_drift_among_replicas(first, NULL), PDV_DATA_LOSS, "op 3, assign_add");
  EXPECT_OK(pdv_drift_between_runs(first, record_training(&t)));
}

TEST_IN_BOTH_MODES(a_skipped_sum_shows_at_the_update) {
  open_faulty(3);
  training t = {.skips_sum = true};
  pdv_device *skipping = record_training(&t);
  EXPECT_ERROR(pdv_drift_among_replicas(skipping, &own_sum), PDV_DATA_LOSS,
               "replicas part at op 11, apply_sgd on CPU:1", "a sum is skipped",
               "input 0 (variable): element [1] of float32[2] is -0.078125 on replica 1, but "
               "-0.09375 on replica 0");
  t.skips_sum = false;
  EXPECT_ERROR(pdv_drift_between_runs(record_training(&t), skipping), PDV_DATA_LOSS, "op 10",
               "the first run has allreduce, but the second replicate");
}

TEST_IN_BOTH_MODES(one_ulp_shows_at_the_op_that_made_it) {
  static const struct {
    const char *op, *place, *cause;
  } cases[] = {{"allreduce", "op 10, allreduce on CPU:0", "received different results"},
               {"replicate", "op 11, replicate on CPU:0", "equal inputs"},
               {"apply_sgd", "op 12, apply_sgd on CPU:0", "equal inputs"}};
  open_faulty(3);
  training t = {0};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .op = cases[i].op, .nth = 2, .replicas = REPLICA(0));
    pdv_device *recording = record_training(&t);
    assert_int_equal(EXPECT_ERROR(pdv_drift_among_replicas(recording, &own_sum), PDV_DATA_LOSS,
                                  cases[i].place, cases[i].cause, "(2 of 3 replicas agree)"),
                     0);
  }
}

TEST(a_change_to_a_shard_shows_only_against_another_run) {
  open_faulty(3);
  training t = {0};
  pdv_device *first = record_training(&t);
  ADD_FAULT(faulty, PDV_FAULT_CORRUPT, .op = "mul", .replicas = REPLICA(2), .element = 1);
  pdv_device *second = record_training(&t);
  EXPECT_OK(pdv_drift_among_replicas(second, &own_sum));
  assert_int_equal(EXPECT_ERROR(pdv_drift_between_runs(first, second), PDV_DATA_LOSS,
                                "the runs part at op 1 of replica 2, mul on CPU:2: equal inputs",
                                "is 4 in the first run, but 4.0000005 in the second"),
                   2);
}

static pdv_error *count_on(pdv_call *call) {
  *(float *)pdv_call_output(call, 0)->data = (float)probes.counted++;
  return NULL;
}

static void branch_and_join(pdv_scope *s, void *x) {
  for (int i = 0; i <= pdv_scope_replica(s); i++) pdv_allreduce(s, pdv_neg(s, x), PDV_SUM);
  pdv_join(s);
  pdv_allreduce(s, pdv_cast(s, pdv_replica_id(s), PDV_FLOAT32), PDV_SUM);
  pdv_random_uniform(s, PDV_FLOAT32, 0, NULL, 1, pdv_scalar(s, PDV_INT64, 0), true);
}

static void race(pdv_scope *s, void *x) { apply(s, "racy", x); }

TEST(branches_are_no_drift_but_a_kernel_that_varies_is) {
  pdv_scope *s = open_parallel(3);
  define_op(
      (pdv_op_def){.name = "racy", .min_inputs = 1, .output_count = 1, .shape_rule = same_shape},
      (pdv_kernel_def){.run = count_on});
  pdv_device *recording = recording_over(rig.parallel);
  EXPECT_OK(pdv_parallel_run(recording, branch_and_join, floats(s, "1"), NULL));
  EXPECT_OK(pdv_drift_among_replicas(recording, NULL));
  EXPECT_OK(pdv_parallel_run(recording, race, floats(s, "1"), NULL));
  EXPECT_ERROR(pdv_drift_among_replicas(recording, NULL), PDV_DATA_LOSS, "racy", "equal inputs");
  pdv_drift_options options = {sizeof options, .own_ops = (const char *[]){"racy"}, 1};
  EXPECT_OK(pdv_drift_among_replicas(recording, &options));
}

TEST(runs_part_where_one_fails_or_ends) {
  open_faulty(1);
  pdv_device *first = recording_over(faulty);
  pdv_device *second = recording_over(faulty);
  pdv_tensor *x = floats(scope_on(rig.parallel), "1");
  pdv_neg(scope_on(first), x);
  EXPECT_OK(pdv_drift_among_replicas(first, NULL));
  EXPECT_ERROR(pdv_drift_between_runs(second, first), PDV_DATA_LOSS, "no more ops", "second neg");
  ADD_FAULT(faulty, .code = PDV_ABORTED);
  pdv_scope *s = scope_on(second);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_ABORTED);
  EXPECT_ERROR(pdv_drift_between_runs(first, second), PDV_DATA_LOSS, "OK", "but ABORTED");
}

TEST(what_cannot_be_judged_does_not_pass) {
  pdv_scope *s = open_parallel(2);
  pdv_device *small = NULL;
  pdv_device *empty = recording_over(rig.parallel);
  EXPECT_ERROR(pdv_drift_among_replicas(empty, NULL), PDV_FAILED_PRECONDITION, "no ops");
  EXPECT_ERROR(pdv_drift_between_runs(empty, empty), PDV_FAILED_PRECONDITION, "no ops");
  EXPECT_OK(pdv_recording_device_create(
      rig.parallel, &(pdv_recording_options){sizeof(pdv_recording_options), true, 300}, &small));
  long_vector(scope_on(small), 1);
  EXPECT_ERROR(pdv_drift_among_replicas(small, NULL), PDV_RESOURCE_EXHAUSTED, "memory_bytes");
  EXPECT_ERROR(pdv_drift_between_runs(empty, small), PDV_RESOURCE_EXHAUSTED, "memory_bytes");

  pdv_device *component = recording_over(cpu(0));
  floats(scope_on(parallel_over("RECORDING:2,CPU:1")), "1");
  EXPECT_ERROR(pdv_drift_among_replicas(component, NULL), PDV_FAILED_PRECONDITION, "no ops");

  EXPECT_OK(pdv_recording_device_create(rig.parallel, NULL, &small));
  EXPECT_ERROR(pdv_drift_among_replicas(small, NULL), PDV_INVALID_ARGUMENT, "keeps values");
  EXPECT_ERROR(pdv_drift_between_runs(empty, NULL), PDV_INVALID_ARGUMENT, "second");
  pdv_tensor *x = floats(s, "1");
  const pdv_drift_options bad[] = {{.size = 1},
                                   {sizeof *bad, .own_variable_count = 1},
                                   {sizeof *bad, .own_variables = &x, 1},
                                   {sizeof *bad, .own_op_count = -1},
                                   {sizeof *bad, .own_op_count = 1}};
  for (int i = 0; i < COUNT_OF(bad); i++)
    EXPECT_ERROR(pdv_drift_among_replicas(empty, &bad[i]), PDV_INVALID_ARGUMENT);
  pdv_assert_mirrored(NULL, &x, 1);
  EXPECT_FAILS(s, pdv_assert_mirrored(s, NULL, 1), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_FAILS(s, pdv_assert_mirrored(s, &x, 0), PDV_INVALID_ARGUMENT, "1 to 4096");
  EXPECT_FAILS(s, check_one(s, NULL), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_FAILS(s, check_one(s, floats(scope_on(cpu(0)), "1")), PDV_INVALID_ARGUMENT,
               "pdv_replicate");
}
