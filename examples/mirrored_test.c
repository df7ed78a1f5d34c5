/* Testing mirrored code with the test kit, here under cmocka; any framework would do.
 *
 * The logic under test fits a line to ten points by gradient descent. Each of its bugs is switched
 * on in turn, and the test shows what the kit then says. docs/testing.md is the guide. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include <pardev/pardev.h>
#include <pardev/testing.h>

#define OPTIONS(...) (&(pdv_test_options){.size = sizeof(pdv_test_options), __VA_ARGS__})

/* The logic under test. */

enum { POINTS = 10 };
typedef enum bug { NO_BUG, SKIPS_SUM, LOGS_ON_ONE_REPLICA, RECEIVES_FIRST } bug;

/* Points on y = 2x + 1, as rows of (x, 1). */
static const float features[POINTS][2] = {{-2, 1},   {-1.5F, 1}, {-1, 1},   {-0.5F, 1}, {0, 1},
                                          {0.5F, 1}, {1, 1},     {1.5F, 1}, {2, 1},     {0.25F, 1}};
static const float targets[POINTS] = {-3, -2, -1, 0, 1, 2, 3, 4, 5, 1.5F};

static pdv_tensor *shard_of(pdv_scope *s, const void *rows, int64_t columns) {
  pdv_scope *host = pdv_scope_open(pdv_context_device(pdv_device_context(pdv_scope_device(s)), 0));
  pdv_tensor *all = pdv_constant(host, PDV_FLOAT32, 2, (int64_t[]){POINTS, columns}, rows);
  pdv_tensor *shard = pdv_shard(s, all);
  pdv_scope_fail(s, pdv_scope_close(host));
  return shard;
}

static pdv_tensor *new_weights(pdv_scope *s) {
  return pdv_variable(s, pdv_full(s, PDV_FLOAT32, 2, (int64_t[]){2, 1}, 0));
}

/* Returns the loss of this replica's points. */
static pdv_tensor *train_step(pdv_scope *s, pdv_tensor *weights, bug planted) {
  pdv_watch(s, &weights, 1);
  pdv_tensor *guesses = pdv_matmul(s, shard_of(s, features, 2), weights);
  pdv_tensor *errors = pdv_sub(s, guesses, shard_of(s, targets, 1));
  pdv_tensor *loss = pdv_sum_all(s, pdv_mul(s, errors, errors));
  pdv_tensor *gradient = NULL;
  pdv_gradients(s, loss, &weights, 1, &gradient);
  if (planted != SKIPS_SUM) gradient = pdv_allreduce(s, gradient, PDV_SUM);
  pdv_apply_sgd(s, weights, gradient, pdv_scalar(s, PDV_FLOAT32, 0.04));
  if (planted == LOGS_ON_ONE_REPLICA && pdv_scope_replica(s) == 0) pdv_allreduce(s, loss, PDV_SUM);
  return loss;
}

/* Each replica passes its loss to the next, to see whose data is the harder. */
static pdv_tensor *neighbours_loss(pdv_scope *s, pdv_tensor *loss, bug planted) {
  int count = pdv_scope_replica_count(s);
  int next = (pdv_scope_replica(s) + 1) % count;
  int previous = (pdv_scope_replica(s) + count - 1) % count;
  if (planted != RECEIVES_FIRST) pdv_send(s, loss, next, "loss");
  pdv_tensor *theirs = pdv_recv(s, PDV_FLOAT32, previous, "loss");
  if (planted == RECEIVES_FIRST) pdv_send(s, loss, next, "loss");
  return theirs;
}

/* The tests. A body uses the kit's checks; cmocka's assertions are for what pdv_test_run returns.
 */

static void assert_passes(pdv_error *error) {
  if (error) fail_msg("%s", pdv_error_message(error));
}

static void assert_finds(pdv_error *error, const char *finding) {
  print_message("%s\n", error ? pdv_error_message(error) : "nothing was found");
  bool is_found = strstr(pdv_error_message(error), finding);
  pdv_error_release(error);
  assert_true(is_found);
}

static void train(pdv_scope *s, void *planted) {
  pdv_tensor *weights = new_weights(s);
  for (int step = 0; step < 8; step++) {
    train_step(s, weights, *(bug *)planted);
    PDV_CHECK_MIRRORED(s, weights);
    PDV_CHECK_AS_ONE_DEVICE(s, weights, 1e-6);
  }
  PDV_CHECK_VALUES(s, weights, 1e-3, 2, 1);
}

/* On 1, 2, 3 and 8 replicas, sync and async. */
static void training_finds_the_line(void **state) {
  (void)state;
  assert_passes(pdv_test_run(train, &(bug){NO_BUG}, NULL));
}

static void a_skipped_gradient_sum_is_found(void **state) {
  (void)state;
  assert_finds(pdv_test_run(train, &(bug){SKIPS_SUM}, NULL), "has drifted: element [0, 0]");
}

static void step_and_log(pdv_scope *s, void *arg) {
  (void)arg;
  train_step(s, new_weights(s), LOGS_ON_ONE_REPLICA);
}

static void a_collective_on_one_side_of_a_branch_is_found(void **state) {
  (void)state;
  assert_finds(pdv_test_run(step_and_log, NULL, OPTIONS(.modes = PDV_TEST_CALLBACK)),
               "allreduce, call 2: replica 1 returned without completing it");
}

/* Puts the last replica under a fault device. */
static pdv_error *wrap_in_faults(pdv_context *context, pdv_device **components, int count,
                                 void *fault) {
  (void)context;
  pdv_device **last = &components[count - 1];
  pdv_error *error = pdv_fault_device_create(*last, last);
  return error || !fault ? error : pdv_fault_add(*last, fault);
}

static pdv_device *start_recording(pdv_scope *s) {
  pdv_device *recording = NULL;
  pdv_recording_options options = {.size = sizeof options, .keep_values = true};
  pdv_scope_fail(s, pdv_recording_device_create(pdv_scope_device(s), &options, &recording));
  pdv_scope_set_device(s, recording);
  return recording;
}

static void train_with_the_cheap_check(pdv_scope *s, void *arg) {
  (void)arg;
  pdv_tensor *weights = new_weights(s);
  for (int step = 0; step < 4; step++) {
    train_step(s, weights, NO_BUG);
    pdv_assert_mirrored(s, &weights, 1);
  }
}

static void train_and_ask_where_replicas_part(pdv_scope *s, bug planted) {
  pdv_device *recording = start_recording(s);
  pdv_tensor *weights = new_weights(s);
  for (int step = 0; step < 4; step++) train_step(s, weights, planted);
  pdv_scope_fail(s, pdv_drift_among_replicas(recording, NULL));
}

static void trace_sound_training(pdv_scope *s, void *arg) {
  (void)arg;
  train_and_ask_where_replicas_part(s, NO_BUG);
}

static void trace_training_without_the_sum(pdv_scope *s, void *arg) {
  (void)arg;
  train_and_ask_where_replicas_part(s, SKIPS_SUM);
}

static void a_drift_of_one_ulp_is_found_and_traced_to_its_op(void **state) {
  (void)state;
  pdv_fault ulp = {sizeof ulp, PDV_FAULT_CORRUPT, .op = "apply_sgd", .nth = 3, .element = 1};
  pdv_test_options *options = OPTIONS(.replicas = {3}, .set_up = wrap_in_faults);
  assert_passes(pdv_test_run(train_with_the_cheap_check, NULL, options));
  assert_finds(pdv_test_run(train_with_the_cheap_check, &ulp, options), "element [1, 0]");
  options->modes = PDV_TEST_SYNC;
  assert_passes(pdv_test_run(trace_sound_training, NULL, options));
  assert_finds(pdv_test_run(trace_sound_training, &ulp, options),
               "apply_sgd on CPU:2: equal inputs gave different results");
  assert_finds(pdv_test_run(trace_training_without_the_sum, NULL, options),
               "apply_sgd on CPU:1: a mirrored variable got unequal updates");
}

static void survive_a_failed_step(pdv_scope *s, void *fault) {
  (void)fault;
  pdv_tensor *weights = new_weights(s);
  pdv_scope *attempt = pdv_scope_nest(s);
  train_step(attempt, weights, NO_BUG);
  pdv_error *error = pdv_scope_close(attempt);
  PDV_CHECK(s, pdv_error_code(error) == PDV_RESOURCE_EXHAUSTED && pdv_error_replica(error) == 2);
  pdv_error_release(error);
  PDV_CHECK_VALUES(s, weights, 0, 0, 0);
  train_step(s, weights, NO_BUG);
  PDV_CHECK_MIRRORED(s, weights);
}

static void a_replica_out_of_memory_leaves_the_weights_alone(void **state) {
  (void)state;
  pdv_fault full = {sizeof full, PDV_FAULT_FAIL, PDV_FAULT_ALLOCATION, .op = "matmul"};
  pdv_test_options *options = OPTIONS(.replicas = {3}, .set_up = wrap_in_faults,
                                      .modes = PDV_TEST_SYNC | PDV_TEST_CALLBACK);
  assert_passes(pdv_test_run(survive_a_failed_step, &full, options));
}

static void count_collectives(pdv_scope *s, void *arg) {
  (void)arg;
  pdv_device *recording = start_recording(s);
  train_step(s, new_weights(s), NO_BUG);
  for (int replica = 0; replica < pdv_device_replica_count(recording); replica++)
    PDV_CHECK(s, pdv_recording_count(recording, replica, "allreduce") == 1);
}

static void a_step_has_one_allreduce_on_each_replica(void **state) {
  (void)state;
  assert_passes(pdv_test_run(count_collectives, NULL, OPTIONS(.modes = PDV_TEST_SYNC)));
}

static void compare_losses(pdv_scope *s, void *planted) {
  pdv_tensor *loss = train_step(s, new_weights(s), NO_BUG);
  PDV_CHECK_REPEATABLE(s, neighbours_loss(s, loss, *(bug *)planted));
}

static void a_receive_cycle_is_found_at_once(void **state) {
  (void)state;
  pdv_test_options *options = OPTIONS(.replicas = {3}, .modes = PDV_TEST_CALLBACK, .schedules = 20);
  assert_passes(pdv_test_run(compare_losses, &(bug){NO_BUG}, options));
  assert_finds(pdv_test_run(compare_losses, &(bug){RECEIVES_FIRST}, options),
               "deadlock: replica 0 in recv \"loss\" waits for replica 2");
}

static _Atomic float shared_total;

/* The bug: floats are added in the order in which the replicas happen to come. */
static void total_through_shared_memory(pdv_scope *s, void *arg) {
  (void)arg;
  pdv_tensor *weights = new_weights(s);
  train_step(s, weights, NO_BUG);
  float loss = 0;
  pdv_scope_fail(s, pdv_tensor_read(train_step(s, weights, NO_BUG), &loss, sizeof loss));
  if (pdv_scope_replica(s) == 0) shared_total = 0;
  pdv_barrier(s);
  for (float seen = shared_total; !atomic_compare_exchange_weak(&shared_total, &seen, seen + loss);)
    continue;
  pdv_barrier(s);
  pdv_tensor *total = pdv_scalar(s, PDV_FLOAT32, shared_total);
  PDV_CHECK_REPEATABLE(s, total);
}

static void a_result_that_depends_on_arrival_order_is_found_and_replayed(void **state) {
  (void)state;
  uint64_t seed = 0;
  pdv_test_options *options =
      OPTIONS(.replicas = {4}, .modes = PDV_TEST_CALLBACK, .schedules = 200, .out_seed = &seed);
  pdv_error *found = pdv_test_run(total_through_shared_memory, NULL, options);
  options->seed = seed;
  options->schedules = 1;
  for (int i = 0; i < 100; i++) {
    pdv_error *again = pdv_test_run(total_through_shared_memory, NULL, options);
    assert_string_equal(pdv_error_message(again), pdv_error_message(found));
    pdv_error_release(again);
  }
  assert_finds(found, "in the first run");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(training_finds_the_line),
      cmocka_unit_test(a_skipped_gradient_sum_is_found),
      cmocka_unit_test(a_collective_on_one_side_of_a_branch_is_found),
      cmocka_unit_test(a_drift_of_one_ulp_is_found_and_traced_to_its_op),
      cmocka_unit_test(a_replica_out_of_memory_leaves_the_weights_alone),
      cmocka_unit_test(a_step_has_one_allreduce_on_each_replica),
      cmocka_unit_test(a_receive_cycle_is_found_at_once),
      cmocka_unit_test(a_result_that_depends_on_arrival_order_is_found_and_replayed),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
