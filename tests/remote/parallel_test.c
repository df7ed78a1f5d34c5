/* Parallel devices with remote components. */
#include "graph/functions.h"
#include "remote/workers.h"

#define TWO_TASKS "/job:worker/task:0/cpu:0, /job:worker/task:1/cpu:0"

/* Any order of components, repeats, and one of the client's own among them. */
static const char *const layouts[] = {
    "/job:worker/task:0/cpu:0, /job:worker/task:1/cpu:0, /job:worker/task:1/cpu:1",
    "/job:worker/task:1/cpu:1, /job:worker/task:0/cpu:0, /job:worker/task:1/cpu:1",
    "/job:worker/task:0/cpu:0, /job:worker/task:0/cpu:1, /job:worker/task:0/cpu:0",
    "/job:worker/task:1/cpu:0, cpu:0, /job:worker/task:0/cpu:0"};

static pdv_scope *open_two_tasks(void) {
  open_workers(2);
  rig.parallel = parallel_over(TWO_TASKS);
  return scope_on(rig.parallel);
}

TEST_IN_BOTH_MODES(a_variable_has_a_value_on_each_task) {
  pdv_scope *s = open_two_tasks();
  pdv_tensor *variable = pdv_variable(s, floats(s, "{20|20}"));
  pdv_assign_add(s, variable, floats(s, "{3|-2}"));
  pdv_tensor *value = pdv_read(s, variable);
  EXPECT_TENSOR(value, "{23|18}");
  for (int task = 0; task < 2; task++)
    assert_ptr_equal(pdv_tensor_device(pdv_unpack(s, value, task)), remote_cpu(task, 0));
  char summary[200];
  assert_string_equal(pdv_tensor_summary(value, summary, sizeof summary),
                      "{\"" WORKER(0) "CPU:0\": 23, \"" WORKER(1) "CPU:0\": 18}");
}

TEST_IN_BOTH_MODES(a_square_a_hundred_times) {
  pdv_scope *s = open_two_tasks();
  pdv_tensor *x = floats(s, "{3|-2}");
  for (int i = 0; i < 100; i++) {
    pdv_tensor *square = pdv_mul(s, x, x);
    EXPECT_TENSOR(square, "{9|4}");
    pdv_scope_drop(s, square);
  }
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  assert_int_equal(info_of(1).tensor_count, 1);
}

TEST_IN_BOTH_MODES(kernels_and_functions_know_their_replica) {
  open_workers(2);
  DEFINE("own_rows", pdv_add(r, pdv_shard(r, x), pdv_cast(r, pdv_replica_id(r), PDV_FLOAT32)));
  pdv_tensor *rows = floats(scope_on(cpu(0)), "[10, 20, 30, 40]");
  for (int i = 0; i < COUNT_OF(layouts); i++) {
    pdv_scope *s = scope_on(parallel_over(layouts[i]));
    EXPECT_TENSOR(pdv_replica_id(s), "{0|1|2}");
    EXPECT_TENSOR(pdv_shard(s, rows), "{[10, 20]|[30]|[40]}");
    EXPECT_TENSOR(call(s, "own_rows", LIST(rows)), "{[10, 20]|[31]|[42]}");
  }
}

TEST_IN_BOTH_MODES(collectives_give_the_same_on_any_layout) {
  open_workers(2);
  DEFINE("product", pdv_allreduce(r, x, PDV_PROD));
  for (int i = 0; i < COUNT_OF(layouts); i++) {
    pdv_scope *s = scope_on(parallel_over(layouts[i]));
    /* The tree adds the first two first. */
    EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{16777216|-16777216|1}"), PDV_SUM), "{1|1|1}");
    EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|16777216|-16777216}"), PDV_SUM), "{0|0|0}");
    EXPECT_TENSOR(pdv_allgather(s, floats(s, "{[1]|[]|[2, 3]}")),
                  "{[1, 2, 3]|[1, 2, 3]|[1, 2, 3]}");
    EXPECT_TENSOR(pdv_broadcast(s, floats(s, "{1|2|3}"), 1), "{2|2|2}");
    EXPECT_TENSOR(pdv_reducescatter(s, floats(s, "[1, 2]"), PDV_SUM), "{[3]|[6]|[]}");
    EXPECT_TENSOR(call(s, "product", LIST(floats(s, "{7|9|2}"))), "{126|126|126}");
    pdv_barrier(s);
  }
}

static atomic_size_t bytes_at_client, bytes_between_workers;

static void count_traffic(loopback_message *message, void *arg UNUSED) {
  *(message->from && message->to ? &bytes_between_workers : &bytes_at_client) += message->bytes;
}

TEST_IN_BOTH_MODES(a_collectives_data_goes_from_worker_to_worker) {
  enum { BYTES = 1 << 18 };
  workers.job.tamper = count_traffic;
  pdv_scope *s = open_two_tasks();
  DEFINE("total", pdv_allreduce(r, x, PDV_SUM));
  pdv_tensor *ones = pdv_full(s, PDV_FLOAT32, 1, (int64_t[]){BYTES / sizeof(float)}, 1);
  bytes_at_client = bytes_between_workers = 0;
  pdv_tensor *fours = call(s, "total", LIST(pdv_allreduce(s, ones, PDV_SUM)));
  EXPECT_TENSOR(pdv_sum_all(s, fours), "{262144|262144}");
  assert_true(bytes_between_workers >= 4 * BYTES);
  assert_true(bytes_at_client < BYTES / 8);
}

static pdv_error *sum_in_rounds(void *parallel) {
  pdv_scope *s = pdv_scope_open(parallel);
  for (int round = 0; round < 20; round++) {
    pdv_tensor *sum = call(s, "total", LIST(pdv_scalar(s, PDV_FLOAT32, round)));
    if (!pdv_scope_error(s) && value_of(pdv_allreduce(s, sum, PDV_SUM)) != 9 * round)
      pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "round %d is wrong", round));
  }
  return pdv_scope_close(s);
}

TEST(devices_over_the_same_workers_run_at_once_while_views_change) {
  open_workers(2);
  DEFINE("total", pdv_allreduce(r, x, PDV_SUM));
  pdv_device *shared = parallel_over(layouts[0]);
  int threads[] = {start_thread(sum_in_rounds, shared), start_thread(sum_in_rounds, shared),
                   start_thread(sum_in_rounds, parallel_over(layouts[1]))};
  for (int view = 0; view < 10; view++) EXPECT_OK(pdv_remote_update(rig.context, (int[]){0, 1}, 2));
  for (int i = 0; i < COUNT_OF(threads); i++) EXPECT_OK(join_thread(threads[i]));
}

TEST(a_removed_device_ends_its_threads_on_the_workers) {
  open_workers(2);
  int before = extra_threads();
  pdv_device *parallel = parallel_over(TWO_TASKS);
  pdv_scope *s = pdv_scope_open(parallel);
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "1"), PDV_SUM), "{2|2}");
  EXPECT_OK(pdv_scope_close(s));
  assert_true(extra_threads() > before + 2);
  EXPECT_OK(pdv_device_remove(parallel));
  AWAIT(extra_threads() <= before);
}

TEST(a_deadline_ends_a_collective_that_a_replica_is_late_for) {
  pdv_scope *s = open_two_tasks();
  DEFINE("f", pdv_allreduce(r, block_on(r, x, REPLICA(1)), PDV_SUM));
  pdv_tensor *one = floats(s, "1");
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.05), call(s, "f", LIST(one))), PDV_DEADLINE_EXCEEDED,
               "worker");
  pdv_tensor *sum = NULL;
  for (pdv_error *error; (error = pdv_execute(s, "allreduce", &one, 1, NULL, 0, &sum, 1));)
    EXPECT_ERROR(error, PDV_UNAVAILABLE, "still busy");
  EXPECT_TENSOR(sum, "{2|2}");
  pdv_tensor_release(sum);
}

TEST_IN_BOTH_MODES(a_mismatch_is_named_and_the_next_call_is_right) {
  pdv_scope *s = open_two_tasks();
  pdv_tensor *uneven = floats(s, "{[1]|[1, 2]}");
  EXPECT_FAILS(s, pdv_allreduce(s, uneven, PDV_SUM), PDV_FAILED_PRECONDITION, "replica 1", "[2]");
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|2}"), PDV_SUM), "{3|3}");
}

TEST_IN_BOTH_MODES(a_replica_that_fails_before_a_collective_releases_the_others) {
  pdv_scope *s = open_two_tasks();
  DEFINE("f", pdv_allreduce(r, fail_on(r, x, REPLICA(1)), PDV_SUM));
  pdv_tensor *x = floats(s, "{1|2}");
  EXPECT_FAILS(s, call(s, "f", LIST(x)), PDV_DATA_LOSS, "injected");
  EXPECT_FAILS(s, pdv_allreduce(s, fail_on(s, x, REPLICA(1)), PDV_SUM), PDV_DATA_LOSS, "injected");
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{3|3}");
}

static pdv_error *fail_once_blocked(pdv_call *call) {
  if (pdv_call_replica(call) == 0) return pass_through(call);
  latch_wait(&probes.arrived, 1);
  return pdv_error_new(PDV_DATA_LOSS, "injected");
}

static pdv_error *add_late_failure(pdv_context *context) {
  pdv_op_def op = {sizeof op, "fail_late", .min_inputs = 1, .output_count = 1,
                   .shape_rule = same_shape};
  pdv_kernel_def kernel = {sizeof kernel, op.name, .flags = PDV_KERNEL_OWN_OUTPUTS,
                           .run = fail_once_blocked};
  pdv_error *error = pdv_op_register(context, &op);
  return error ? error : pdv_kernel_register(context, &kernel);
}

TEST(one_replicas_failure_ends_anothers_waits_but_not_its_work) {
  workers.prepare = add_late_failure;
  pdv_scope *s = open_two_tasks();
  EXPECT_OK(add_late_failure(rig.context));
  DEFINE("waits", block_on(r, apply(r, "fail_late", x), REPLICA(0)));
  DEFINE("works", count_calls(r, stick_on(r, fail_on(r, x, REPLICA(1)), REPLICA(0))));
  pdv_tensor *one = floats(s, "1");
  EXPECT_FAILS(s, call(s, "waits", LIST(one)), PDV_DATA_LOSS, "worker 1");

  pdv_scope *async = async_scope_on(rig.parallel);
  call(async, "works", LIST(one));
  latch_wait(&probes.arrived, 2);
  nap(0.02);
  latch_signal(&probes.gate);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_DATA_LOSS, "worker 1");
  assert_int_equal(probes.counted, 1);
}

TEST(a_function_that_wrote_on_only_some_workers_poisons_its_variable) {
  pdv_scope *s = open_two_tasks();
  pdv_tensor *variable = pdv_variable(s, floats(s, "0"));
  pdv_tensor *one = floats(s, "1");
  DEFINE("late",
         (pdv_assign_add(r, variable, x), fail_on(r, pdv_read(r, variable), EVERY_REPLICA)));
  DEFINE("early", (pdv_assign_add(r, variable, fail_on(r, x, REPLICA(1))), x));
  DEFINE("reset", (pdv_assign(r, variable, x), x));
  EXPECT_FAILS(s, call(s, "late", LIST(one)), PDV_DATA_LOSS);
  EXPECT_TENSOR(variable, "{1|1}");
  EXPECT_FAILS(s, call(s, "early", LIST(one)), PDV_DATA_LOSS);
  EXPECT_FAILS(s, call(s, "early", LIST(one)), PDV_FAILED_PRECONDITION, "only some replicas");
  call(s, "reset", LIST(one));
  EXPECT_TENSOR(variable, "{1|1}");
}

TEST(a_function_that_one_replica_cannot_send_runs_op_by_op_on_all) {
  pdv_scope *s = open_two_tasks();
  pdv_tensor *first_only =
      pdv_variable(sync_scope_on(remote_cpu(0, 0)), floats(scope_on(cpu(0)), "5"));
  DEFINE("f", pdv_allreduce(r, pdv_add(r, x, pdv_replicate(r, first_only)), PDV_SUM));
  EXPECT_TENSOR(call(s, "f", LIST(floats(s, "{1|2}"))), "{13|13}");
}

static void ring(pdv_scope *s, void *variable) {
  pdv_tensor *own = pdv_cast(s, pdv_replica_id(s), PDV_FLOAT32);
  pdv_send(s, own, 1 - pdv_scope_replica(s), "own");
  pdv_tensor *other = pdv_recv(s, PDV_FLOAT32, 1 - pdv_scope_replica(s), "own");
  pdv_assign(s, variable, pdv_add(s, other, pdv_allreduce(s, own, PDV_MAX)));
}

TEST(a_callback_runs_in_the_client_and_its_ops_on_the_workers) {
  pdv_scope *s = open_two_tasks();
  pdv_tensor *variable = pdv_variable(s, floats(s, "0"));
  EXPECT_OK(pdv_parallel_run(rig.parallel, ring, variable, NULL));
  EXPECT_TENSOR(variable, "{2|1}");
}

TEST_IN_BOTH_MODES(groups_and_nested_devices_work_over_workers) {
  open_workers(2);
  parallel_over("/job:worker/task:0");
  pdv_device *outer = parallel_over("PARALLEL:0, /job:worker/task:1/cpu:0");
  pdv_scope *s = scope_on(outer);
  pdv_tensor *x = floats(s, "{{1|2}|4}");
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{{7|7}|7}");

  pdv_device *flat = parallel_over("/job:worker/task:0, /job:worker/task:1");
  int group = 0;
  EXPECT_OK(pdv_group_create_level(flat, 0, &group));
  s = scope_on(flat);
  pdv_scope_set_group(s, group);
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|2|4|8}"), PDV_SUM), "{15|15|15|15}");
}

TEST(a_silent_worker_fails_a_collective_and_the_rest_go_on_without_it) {
  start_workers(3);
  connect_with((pdv_remote_options){.keep_alive_seconds = 0.4});
  pdv_scope *s = scope_on(parallel_over(TWO_TASKS ", /job:worker/task:2/cpu:0"));
  pdv_tensor *x = floats(s, "1");
  EXPECT_TENSOR(pdv_allreduce(s, x, PDV_SUM), "{3|3|3}");
  workers.job.frozen[3] = true;
  EXPECT_FAILS(s, pdv_allreduce(s, x, PDV_SUM), PDV_UNAVAILABLE, "worker 2 (process 3)");
  EXPECT_OK(pdv_remote_update(rig.context, (int[]){0, 1}, 2));
  s = scope_on(parallel_over(TWO_TASKS));
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "1"), PDV_SUM), "{2|2}");
}

TEST(members_that_leave_during_a_collective_end_it) {
  start_workers(2);
  connect_with((pdv_remote_options){.keep_alive_seconds = INFINITY});
  pdv_scope *s = async_scope_on(parallel_over(TWO_TASKS));
  DEFINE("f", pdv_allreduce(r, block_on(r, x, REPLICA(1)), PDV_SUM));
  call(s, "f", LIST(floats(s, "1")));
  latch_wait(&probes.arrived, 1);
  EXPECT_OK(pdv_remote_update(rig.context, NULL, 0));
  assert_int_equal(workers.contexts, 0);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_FAILED_PRECONDITION, "it left");
}
