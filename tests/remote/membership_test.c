/* Views, filters, keep-alives and lost processes. */
#include "cluster/remote/station.h"
#include "graph/functions.h"
#include "remote/workers.h"

static pdv_error *read_float(pdv_tensor *x) {
  return pdv_tensor_read(x, &(float){0}, sizeof(float));
}

static void freeze(int process, bool is_frozen) { workers.job.frozen[process] = is_frozen; }

TEST(each_update_begins_a_view_and_those_who_stay_keep_their_tensors) {
  pdv_scope *s = open_workers(2);
  DEFINE("f", times(r, x, 2));
  pdv_tensor *x = floats(s, "3");
  call(s, "f", LIST(x));
  pdv_worker_info first = info_of(0);
  assert_true(first.view_id == 0 && first.function_count == 1 && first.device_count == 4);
  assert_true(first.context_id == info_of(1).context_id);

  EXPECT_OK(pdv_remote_update(rig.context, (int[]){0}, 1));
  pdv_worker_info second = info_of(0);
  assert_true(second.view_id == 1 && second.function_count == 0 && second.device_count == 2);
  assert_true(second.context_id == first.context_id);
  assert_int_equal(workers.contexts, 1);
  assert_int_equal(pdv_context_device_count(rig.context), 3);
  EXPECT_TENSOR(call(s, "f", LIST(x)), "6");
}

TEST(handles_and_devices_of_a_past_view_are_refused_even_once_their_worker_is_back) {
  pdv_scope *old = open_workers(2);
  pdv_tensor *stale = floats(old, "3");
  pdv_device *parallel = parallel_over("/job:worker/task:0/cpu:0, /job:worker/task:1/cpu:0");
  EXPECT_OK(pdv_remote_update(rig.context, (int[]){1}, 1));
  EXPECT_ERROR(pdv_context_find_device(rig.context, "/job:worker/task:0", &(pdv_device *){NULL}),
               PDV_NOT_FOUND);
  EXPECT_OK(pdv_remote_update(rig.context, (int[]){1, 0}, 2));
  assert_int_equal(info_of(0).view_id, 2);

  const char *why = "worker 0 (process 1): it left the context in view 1";
  pdv_scope *s = scope_on(remote_cpu(0, 0));
  EXPECT_ERROR(read_float(stale), PDV_FAILED_PRECONDITION, why);
  EXPECT_FAILS(s, pdv_neg(s, stale), PDV_FAILED_PRECONDITION, why);
  EXPECT_FAILS(old, pdv_neg(old, stale), PDV_FAILED_PRECONDITION, "removed");
  pdv_scope *both = scope_on(parallel);
  EXPECT_FAILS(both, pdv_replica_id(both), PDV_FAILED_PRECONDITION, "removed");
  EXPECT_TENSOR(pdv_neg(s, floats(s, "4")), "-4");
}

static void send_envelope(pdvi_envelope envelope, const char *rest) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_put_envelope(&message, &envelope);
  pdvi_put_bytes(&message, rest, strlen(rest));
  pdvi_post_lock(workers.cluster);
  pdvi_post_send(workers.cluster, 1, PDVI_TOPIC_REMOTE, &message);
  pdvi_post_unlock(workers.cluster);
}

/* For a worker that is about to refuse its client. */
static pdv_error *await_loss(pdv_tensor *x) {
  pdv_error *error = NULL;
  AWAIT((error = read_float(x)));
  return error;
}

TEST(a_worker_refuses_a_request_of_a_past_view) {
  pdv_tensor *x = floats(open_workers(1), "1");
  EXPECT_OK(pdv_remote_update(rig.context, (int[]){0}, 1));
  send_envelope((pdvi_envelope){PDVI_SAY_BATCH, info_of(0).context_id, .view_id = 0}, "");
  EXPECT_ERROR(await_loss(x), PDV_FAILED_PRECONDITION,
               "worker 0 (process 1): it refused a stale request of view 0, being in view 1");
}

TEST(a_malformed_order_is_an_error_on_both_sides) {
  workers.may_fail = true;
  pdv_tensor *x = floats(open_workers(1), "1");
  send_envelope((pdvi_envelope){PDVI_SAY_BATCH, .context_id = info_of(0).context_id}, "\4cut");
  EXPECT_ERROR(await_loss(x), PDV_DATA_LOSS, "from process 0 to process 1 is malformed");
  AWAIT(workers.contexts == 0);
}

TEST(a_worker_whose_channel_fails_is_named_to_those_who_wait_for_it) {
  workers.may_fail = true;
  workers.job.options.seconds = 0.3;
  open_workers(1);
  pdv_scope *s = async_scope_on(remote_cpu(0, 0));
  block_on(s, floats(s, "1"), EVERY_REPLICA);
  latch_wait(&probes.arrived, 1);
  workers.job.failing[1] = true;
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_UNAVAILABLE, "worker 0 (process 1)");
}

TEST(closing_the_cluster_before_the_context_ends_the_workers_too) {
  pdv_tensor *x = floats(open_workers(1), "1");
  workers.is_over = true;
  AWAIT(workers.contexts == 0);
  EXPECT_ERROR(read_float(x), PDV_FAILED_PRECONDITION, "worker 0 (process 1)", "closed");
}

static pthread_t server;
static latch has_served;

static void *serve_aside(void *cluster) { return pdv_worker_serve(cluster, NULL); }

static pdv_error *close_while_serving(pdv_cluster *cluster, void *arg UNUSED) {
  if (pdv_cluster_rank(cluster) == 1) {
    if (pthread_create(&server, NULL, serve_aside, cluster))
      return pdv_error_new(PDV_INTERNAL, "no thread");
    latch_wait(&has_served, 1);
    return NULL;
  }
  pdv_context *context = NULL;
  pdv_error *error = pdv_context_create(NULL, &context);
  if (!error) error = pdv_remote_connect(context, cluster, NULL);
  pdv_error_release(pdv_context_close(context));
  latch_signal(&has_served);
  return error;
}

TEST(another_thread_may_close_the_cluster_that_a_worker_serves) {
  EXPECT_OK(loopback_run(&(loopback){.size = 2}, close_while_serving, NULL));
  void *error = NULL;
  pthread_join(server, &error);
  /* Unless the client's goodbye reaches it first. */
  if (error) EXPECT_ERROR(error, PDV_FAILED_PRECONDITION, "closed");
}

TEST(bad_options_are_refused_and_the_context_can_still_connect) {
  start_workers(2);
  const struct {
    pdv_remote_options options;
    const char *message;
  } rows[] = {
      {{.tasks = (int[]){2}, .task_count = 1}, "there is no task 2; the cluster has 2 workers"},
      {{.tasks = (int[]){1, 1}, .task_count = 2}, "task 1 is given twice"},
      {{.task_count = 1}, "tasks is NULL"},
      {{.keep_alive_seconds = NAN}, "keep_alive_seconds"},
      {{.filter = "/task:0,,/task:1"}, "has an empty entry"},
      {{.worker_filters = (const char *[]){NULL, "/tusk:0"}, 2}, "/tusk:0"},
      {{.worker_filters = (const char *[]){NULL}}, "worker_filter_count is 0"},
      {{.worker_filters = (const char *[]){NULL, NULL, NULL}, 3}, "must be 1 to 2"},
      {{.worker_filter_count = 1}, "worker_filter_count is 1"}};
  for (int i = 0; i < COUNT_OF(rows); i++) {
    pdv_remote_options options = rows[i].options;
    options.size = sizeof options;
    EXPECT_ERROR(pdv_remote_connect(rig.context, workers.cluster, &options), PDV_INVALID_ARGUMENT,
                 rows[i].message);
  }
  EXPECT_ERROR(pdv_remote_update(rig.context, NULL, 0), PDV_FAILED_PRECONDITION, "not connected");
  EXPECT_ERROR(pdv_worker_serve(workers.cluster, NULL), PDV_INVALID_ARGUMENT, "must be another");
  connect_with((pdv_remote_options){0});
  EXPECT_ERROR(pdv_remote_connect(rig.context, workers.cluster, NULL), PDV_ALREADY_EXISTS);
  EXPECT_ERROR(pdv_remote_update(rig.context, (int[]){-1}, 1), PDV_INVALID_ARGUMENT, "no task -1");
  assert_int_equal(info_of(1).view_id, 0);
}

static pdv_error *fail_once(pdv_context *context UNUSED) {
  return atomic_fetch_add(&probes.counted, 1) ? NULL : pdv_error_new(PDV_NOT_FOUND, "no plugin");
}

TEST(a_worker_that_cannot_prepare_says_why_and_may_be_asked_again) {
  workers.prepare = fail_once;
  start_workers(1);
  EXPECT_ERROR(pdv_remote_connect(rig.context, workers.cluster, NULL), PDV_NOT_FOUND,
               "worker 0 (process 1): no plugin");
  EXPECT_OK(pdv_remote_update(rig.context, (int[]){0}, 1));
  EXPECT_TENSOR(floats(scope_on(remote_cpu(0, 0)), "1"), "1");
  assert_int_equal(workers.contexts, 1);
}

TEST(a_worker_that_never_answers_is_named) {
  workers.job.options.seconds = 0.2;
  workers.may_fail = true;
  start_workers(2);
  freeze(2, true);
  EXPECT_ERROR(pdv_remote_connect(
                   rig.context, workers.cluster,
                   &(pdv_remote_options){sizeof(pdv_remote_options), (int[]){1}, .task_count = 1}),
               PDV_UNAVAILABLE, "worker 1 (process 2): it has been silent for 0.2 s");
}

TEST(the_clients_filter_chooses_its_devices) {
  start_workers(2);
  connect_with((pdv_remote_options){.filter = "/task:0/cpu:1, /job:worker/task:1"});
  assert_int_equal(pdv_context_device_count(rig.context), 4);
  assert_string_equal(pdv_device_name(pdv_context_device(rig.context, 1)), WORKER(0) "CPU:1");
}

TEST(a_worker_takes_no_data_from_a_device_that_its_filter_hides) {
  start_workers(3);
  connect_with((pdv_remote_options){.worker_filters = (const char *[]){"/task:1/cpu:0"}, 1});
  assert_int_equal(info_of(0).device_count, 3);
  assert_int_equal(info_of(1).device_count, 6);
  pdv_scope *s = scope_on(remote_cpu(0, 0));
  pdv_tensor *seen = floats(scope_on(remote_cpu(1, 0)), "1");
  pdv_tensor *hidden = floats(scope_on(remote_cpu(2, 0)), "2");
  EXPECT_TENSOR(pdv_add(s, seen, floats(scope_on(cpu(0)), "1")), "2");
  DEFINE("f", pdv_neg(r, x));
  const char *why = "the filter of worker 0 hides " WORKER(2) "CPU:0";
  EXPECT_FAILS(s, pdv_neg(s, hidden), PDV_PERMISSION_DENIED, why);
  EXPECT_FAILS(s, pdv_copy(s, hidden, remote_cpu(0, 1)), PDV_PERMISSION_DENIED, why);
  EXPECT_FAILS(s, call(s, "f", LIST(hidden)), PDV_PERMISSION_DENIED, why);
  EXPECT_TENSOR(pdv_copy(s, floats(s, "3"), remote_cpu(2, 0)), "3");

  DEFINE("total", pdv_allreduce(r, x, PDV_SUM));
  s = scope_on(parallel_over("/task:0/job:worker/cpu:0, /task:2/cpu:0"));
  EXPECT_FAILS(s, pdv_allreduce(s, floats(s, "1"), PDV_SUM), PDV_PERMISSION_DENIED, why);
  EXPECT_FAILS(s, call(s, "total", LIST(floats(s, "1"))), PDV_PERMISSION_DENIED, why);
}

#define KEEP_ALIVE 0.4

TEST(a_silent_worker_is_noticed_while_idle_and_busy_ones_are_kept) {
  start_workers(3);
  connect_with((pdv_remote_options){.keep_alive_seconds = KEEP_ALIVE});
  pdv_tensor *idle = floats(scope_on(remote_cpu(0, 0)), "1");
  pdv_scope *async = async_scope_on(remote_cpu(1, 0));
  pdv_tensor *slow = stick_on(async, floats(async, "2"), EVERY_REPLICA);
  pdv_scope *s = scope_on(remote_cpu(2, 0));
  pdv_tensor *x = floats(s, "3");
  freeze(3, true);
  EXPECT_FAILS(s, pdv_neg(s, x), PDV_UNAVAILABLE,
               "worker 2 (process 3): it has been silent for 0.4 s");
  nap(KEEP_ALIVE / 4);
  latch_signal(&probes.gate);
  EXPECT_TENSOR(idle, "1");
  EXPECT_TENSOR(slow, "2");

  freeze(3, false);
  EXPECT_OK(pdv_remote_update(rig.context, (int[]){0, 1, 2}, 3));
  pdv_scope_set_device(s, remote_cpu(2, 0));
  EXPECT_TENSOR(pdv_neg(s, idle), "-1");
  EXPECT_ERROR(read_float(x), PDV_UNAVAILABLE, "silent");
  assert_int_equal(workers.contexts, 3);
}

TEST(a_worker_drops_all_that_a_silent_client_had) {
  start_workers(1);
  connect_with((pdv_remote_options){.keep_alive_seconds = KEEP_ALIVE});
  pdv_scope *s = async_scope_on(remote_cpu(0, 0));
  block_on(s, long_vector(s, 1), EVERY_REPLICA);
  latch_wait(&probes.arrived, 1);
  assert_true(workers.bytes > 0);
  freeze(0, true);
  AWAIT(workers.contexts == 0);
  assert_true(workers.bytes == 0);
  freeze(0, false);
  EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_UNAVAILABLE, "worker 0", "silent");
}

TEST(closing_does_not_wait_long_for_a_silent_worker) {
  start_workers(1);
  connect_with((pdv_remote_options){.keep_alive_seconds = 0.1});
  freeze(1, true);
  EXPECT_OK(close_context());
  freeze(1, false);
  AWAIT(workers.contexts == 0);
}
