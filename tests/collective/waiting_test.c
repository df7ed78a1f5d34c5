/* Attaching, and what happens during a long wait: stall reports, deadlines and cancellation. */
#include "collective/replicas.h"

static struct stall {
  pthread_mutex_t lock;
  latch reports;
  pdv_event event;
  char op[32], name[32], message[256];
} stall = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Keeps the newest report of replica 0's. */
static void keep_stall(void *arg UNUSED, const pdv_event *event) {
  if (event->kind != PDV_EVENT_STALL || event->waiter != 0) return;
  pthread_mutex_lock(&stall.lock);
  stall.event = *event;
  snprintf(stall.op, sizeof stall.op, "%s", event->op);
  snprintf(stall.name, sizeof stall.name, "%s", event->name);
  snprintf(stall.message, sizeof stall.message, "%s", event->message);
  pthread_mutex_unlock(&stall.lock);
  latch_signal(&stall.reports);
}

#define STALL_SECONDS 0.004

static void open_watched(int replicas) {
  open_context_with((pdv_context_options){
      .cpu_count = replicas, .stall_seconds = STALL_SECONDS, .hook = keep_stall});
  rig.parallel = parallel_over("cpu:*");
  stall.reports = 0;
}

static int slow_call;

static void keep_replica_0_waiting(pdv_scope *s, int r) {
  require_in_step(s);
  require_in_step(s);
  if (r == 0) stall.reports = 0;
  latch_signal(&reached[0]);
  latch_wait(&reached[0], 3);
  if (r) latch_wait(&stall.reports, 3);
  if (r == 1) {
    pthread_mutex_lock(&stall.lock);
    REQUIRE(stall.event.replica == 1 && stall.event.seconds >= 2.9 * STALL_SECONDS);
    REQUIRE(stall.event.call == (slow_call ? 0 : 3));
    REQUIRE(strcmp(stall.op, PICK(slow_call, "barrier", "allreduce", "recv")) == 0);
    REQUIRE(strcmp(stall.name, PICK(slow_call, "", "loss", "key")) == 0);
    REQUIRE(strstr(stall.message, slow_call == 2 ? "for replica 1" : "for replica 1, replica 2"));
    pthread_mutex_unlock(&stall.lock);
    latch_signal(&reached[1]);
  }
  if (r) latch_wait(&reached[1], 1);
  if (slow_call == 0) pdv_barrier(s);
  if (slow_call == 1)
    REQUIRE_OK(call_by_name(s, "loss", NULL, &(pdv_buffer){.dtype = PDV_INT8}, 1));
  if (slow_call == 2 && r == 1) pdv_send(s, number(s, 1), 0, "key");
  if (slow_call == 2 && r == 0) REQUIRE_TENSOR(pdv_recv(s, PDV_FLOAT32, 1, "key"), "1");
}

TEST(stall_reports_repeat_and_say_who_waits_where_for_whom) {
  open_watched(3);
  for (slow_call = 0; slow_call < 3; slow_call++)
    EXPECT_OK(run_on(rig.parallel, keep_replica_0_waiting));
}

static void wait_under_a_deadline(pdv_scope *s, int r) {
  if (r == 0) pdv_scope_set_deadline(s, 0.05);
  if (r == 1) latch_wait(&reached[0], 1);
  pdv_barrier(s);
  latch_signal(&reached[0]);
}

TEST(a_scopes_deadline_ends_the_run_and_not_the_device) {
  pdv_scope *s = open_parallel(2);
  EXPECT_ERROR(run_on(rig.parallel, wait_under_a_deadline), PDV_DEADLINE_EXCEEDED, "barrier");
  EXPECT_TENSOR(pdv_allreduce(s, number(s, 1), PDV_SUM), "{2|2}");
}

static void never_meet(pdv_scope *s, void *arg UNUSED) {
  if (pdv_scope_replica(s) == 0) pdv_barrier(s);
  while (!pdv_scope_fail(s, pdv_scope_poll(s))) nap(1e-4);
}

static pdv_error *cancel_at_a_stall(void *limit) {
  latch_wait(&stall.reports, 1);
  pdv_scope_cancel(limit);
  return NULL;
}

TEST(another_thread_cancels_a_run_and_no_thread_is_left) {
  open_watched(2);
  pdv_run_options options = {.size = sizeof options, .limit = sync_scope_on(cpu(0))};
  int canceller = start_thread(cancel_at_a_stall, options.limit);
  EXPECT_ERROR(pdv_parallel_run(rig.parallel, never_meet, NULL, &options), PDV_CANCELLED);
  EXPECT_OK(join_thread(canceller));
  pdv_scope *s = scope_on(rig.parallel);
  EXPECT_TENSOR(pdv_allreduce(s, number(s, 1), PDV_SUM), "{2|2}");
  EXPECT_OK(close_context());
  AWAIT(extra_threads() == 0);
}

static pdv_error *sum_as(void *replica) {
  pdv_scope *s = NULL;
  pdv_error *error = pdv_attach(rig.parallel, *(int *)replica, NULL, &s);
  if (error) return error;
  REQUIRE(pdv_scope_replica(s) == *(int *)replica && pdv_scope_replica_count(s) == 2);
  REQUIRE(pdv_scope_device(s) == pdv_device_component(rig.parallel, *(int *)replica));
  require_in_step(s);
  return pdv_detach(s);
}

static int replica_numbers[] = {0, 1};

TEST(an_attach_waits_for_the_others_and_holds_its_replica) {
  open_watched(2);
  int first = start_thread(sum_as, &replica_numbers[0]);
  latch_wait(&stall.reports, 1);
  EXPECT_ERROR(sum_as(&replica_numbers[0]), PDV_ALREADY_EXISTS, "replica 0");
  EXPECT_OK(sum_as(&replica_numbers[1]));
  EXPECT_OK(join_thread(first));
  expect_no_complaint();
}

TEST(an_attach_that_gives_up_frees_its_replica) {
  open_watched(2);
  pdv_scope *limit = sync_scope_on(cpu(0));
  pdv_scope *s = NULL;
  pdv_scope_set_deadline(limit, 0);
  assert_int_equal(EXPECT_ERROR(pdv_attach(rig.parallel, 0, limit, &s), PDV_DEADLINE_EXCEEDED), 1);
  assert_null(s);
  pdv_scope_set_deadline(limit, INFINITY);
  int canceller = start_thread(cancel_at_a_stall, limit);
  EXPECT_ERROR(pdv_attach(rig.parallel, 0, limit, &s), PDV_CANCELLED, "replica 1");
  EXPECT_OK(join_thread(canceller));
  int other = start_thread(sum_as, &replica_numbers[1]);
  EXPECT_OK(sum_as(&replica_numbers[0]));
  EXPECT_OK(join_thread(other));
  expect_no_complaint();
}

TEST(an_attach_stops_waiting_when_its_device_is_removed) {
  open_parallel(2);
  int first = start_thread(sum_as, &replica_numbers[0]);
  pdv_device *kept = pdv_device_retain(rig.parallel);
  AWAIT(others_are_asleep());
  EXPECT_OK(pdv_device_remove(kept));
  EXPECT_ERROR(join_thread(first), PDV_FAILED_PRECONDITION, "removed");
  pdv_device_release(kept);
}

static void attach_again_and_again(pdv_scope *s UNUSED, int r) {
  for (int i = 0; i < 100; i++) REQUIRE_OK(sum_as(&r));
}

TEST(threads_attach_many_times_beside_the_devices_own_work) {
  pdv_scope *s = open_parallel(2);
  pdv_scope_set_executor(s, rig_executor());
  pdv_tensor *sum = pdv_allreduce(s, stick_on(s, number(s, 1), REPLICA(1)), PDV_SUM);
  EXPECT_OK(attach_to(rig.parallel, attach_again_and_again));
  latch_signal(&probes.gate);
  EXPECT_TENSOR(sum, "{2|2}");
}

static void attach_from_a_callback(pdv_scope *s, int r) {
  REQUIRE_ERROR(sum_as(&r), PDV_FAILED_PRECONDITION, "own threads");
  REQUIRE_ERROR(pdv_detach(s), PDV_INVALID_ARGUMENT, "pdv_attach");
}

TEST(bad_attaches_are_refused) {
  pdv_scope *other = open_parallel(2);
  pdv_scope *s = NULL;
  EXPECT_ERROR(pdv_attach(rig.parallel, 2, NULL, &s), PDV_INVALID_ARGUMENT, "0 to 1");
  EXPECT_ERROR(pdv_attach(rig.parallel, -1, NULL, &s), PDV_INVALID_ARGUMENT, "0 to 1");
  EXPECT_ERROR(pdv_attach(cpu(0), 0, NULL, &s), PDV_INVALID_ARGUMENT, "not a parallel device");
  EXPECT_ERROR(pdv_attach(NULL, 0, NULL, &s), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_attach(rig.parallel, 0, NULL, NULL), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_detach(NULL), PDV_INVALID_ARGUMENT, "pdv_attach");
  EXPECT_ERROR(pdv_detach(other), PDV_INVALID_ARGUMENT, "pdv_attach");
  EXPECT_OK(run_on(rig.parallel, attach_from_a_callback));
  EXPECT_OK(pdv_device_remove(rig.parallel));
  EXPECT_ERROR(pdv_attach(rig.parallel, 0, NULL, &s), PDV_FAILED_PRECONDITION, "removed");
}

TEST(an_attached_scope_outlasts_its_context) {
  open_context(1);
  pdv_scope *s = NULL;
  EXPECT_OK(pdv_attach(parallel_over("cpu:0"), 0, NULL, &s));
  EXPECT_TENSOR(pdv_allreduce(s, number(s, 1), PDV_SUM), "1");
  EXPECT_OK(close_context());
  EXPECT_ERROR(pdv_allreduce_buffer(s, NULL, NULL, 0, PDV_INT8, PDV_SUM), PDV_FAILED_PRECONDITION,
               "closed");
  EXPECT_OK(pdv_detach(s));
}
