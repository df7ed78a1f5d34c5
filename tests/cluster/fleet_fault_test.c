/* Calls across processes that go wrong: everyone gets the cause, and the next call is right. */
#include "cluster/fleet/hub.h"
#include "cluster/fleets.h"
#include "collective/named_call.h"

static pdv_error *sum_zeros(pdv_scope *s, int64_t count) {
  static const float zeros[1000];
  float sums[1000];
  return pdv_allreduce_buffer(s, zeros, sums, count, PDV_FLOAT32, PDV_SUM);
}

static pdv_error *sum_within(pdv_scope *s, double seconds, int64_t count) {
  s = pdv_scope_nest(s);
  pdv_scope_set_deadline(s, seconds);
  pdv_error *error = sum_zeros(s, count);
  REQUIRE_OK(pdv_scope_close(s));
  return error;
}

FLEET_TEST(a_mismatch_names_the_replica_and_its_process, "00112") {
  for (int count = 2; count < 1000; count *= 300) {
    REQUIRE(REQUIRE_ERROR(sum_zeros(s, r == 3 ? count + 1 : count), PDV_FAILED_PRECONDITION,
                          "replica 3 has shape", "replica 3 is in process 1") == 3);
    require_in_step(s);
  }
  REQUIRE_FAILS(s,
                r == 4 ? pdv_allgather(s, pdv_arange(s, PDV_FLOAT32, 0, 2, 1))
                       : pdv_allreduce(s, number(s, 1), PDV_SUM),
                PDV_FAILED_PRECONDITION, "replica 4 has op allgather", "in process 2");
  require_in_step(s);
}

FLEET_TEST(a_bad_argument_fails_the_call_in_every_process, "0011") {
  for (int culprit = 0; culprit < 4; culprit++) {
    pdv_error *error = sum_zeros(s, r == culprit ? -1 : 1);
    REQUIRE(REQUIRE_ERROR(error, PDV_INVALID_ARGUMENT) == culprit);
    require_in_step(s);
  }
}

FLEET_TEST(wrong_buffers_fail_everywhere_and_change_no_output, "011") {
  for (int count = 2; count < 1000; count *= 300) {
    float in[600] = {1};
    float out[600] = {0};
    pdv_buffer buffer = {PDV_FLOAT32, count, in, out, r == 2 ? count - 1 : count};
    REQUIRE_ERROR(pdv_collect_buffers(s, HOW(.kind = PDV_ALLREDUCE), &buffer, 1),
                  PDV_INVALID_ARGUMENT, "replica 2 has room for", "in process 1");
    REQUIRE(out[0] == 0);
    require_in_step(s);
  }
}

/* Long enough for every punctual replica to arrive, on a busy machine too. */
#define PATIENCE 0.3

/* The others have given up before the culprit comes. */
static void come_late(pdv_scope *s, int r, int culprit, int count, const char *named) {
  require_in_step(s);
  if (r == culprit) latch_wait(&reached[culprit], pdv_scope_replica_count(s) - 1);
  pdv_error *error = sum_within(s, r == 0 || r == culprit + 1 ? PATIENCE : 100, count);
  REQUIRE(REQUIRE_ERROR(error, PDV_DEADLINE_EXCEEDED, "did not arrive", named) == culprit);
  latch_signal(&reached[culprit]);
  require_in_step(s);
}

FLEET_TEST(a_stalled_replica_is_named_at_the_deadline, "00112") {
  come_late(s, r, 4, 1, "replica 4 is in process 2");
  come_late(s, r, 1, 600, "replica 1 is in process 0");
}

FLEET_TEST(a_stalled_replica_is_told_from_its_neighbour, "011") {
  come_late(s, r, 2, 1, "replica 2 is in process 1");
}

static void give_up_or_come_late(pdv_scope *s, int r) {
  latch_signal(&reached[1]);
  latch_wait(&reached[1], 2);
  REQUIRE_ERROR(sum_within(s, r ? 100 : PATIENCE, 1), PDV_DEADLINE_EXCEEDED,
                "replica 1 did not arrive", "in process 1");
  latch_signal(&reached[0]);
  require_in_step(s);
}

PROCESS_TEST(a_process_that_has_not_begun_the_run_is_named, "012") {
  if (p->rank == 1) latch_wait(&reached[0], 2);
  REQUIRE_OK(run_in(p, give_up_or_come_late));
}

FLEET_TEST(a_frozen_process_is_named_and_catches_up, "01") {
  require_in_step(s);
  latch_signal(&reached[1]);
  latch_wait(&reached[1], 2);
  if (r == 0) setup.job.frozen[1] = true;
  if (r == 1) latch_wait(&reached[0], 1);
  REQUIRE_ERROR(sum_within(s, r ? 100 : PATIENCE, 600), PDV_DEADLINE_EXCEEDED,
                "replica 1 did not arrive", "in process 1");
  setup.job.frozen[1] = false;
  latch_signal(&reached[0]);
  require_in_step(s);
}

static void freeze_on_data(loopback_message *message, void *arg UNUSED) {
  if (message->tag >= 1000 && !latch_has(&reached[0], 1)) setup.job.frozen[1] = true;
}

static void *cancel_once_frozen(void *scope) {
  AWAIT(setup.job.frozen[1]);
  pdv_scope_cancel(scope);
  return NULL;
}

/* Replica 1 is not the first of its process. */
static void give_up_midway(pdv_scope *s, int r, bool by_cancelling) {
  pdv_scope *inner = pdv_scope_nest(s);
  pthread_t canceller;
  if (r == 1 && !by_cancelling) pdv_scope_set_deadline(inner, 0.5);
  if (r == 1 && by_cancelling && pthread_create(&canceller, NULL, cancel_once_frozen, inner))
    abort();
  int64_t began = pdvi_now();
  pdv_code code = by_cancelling ? PDV_CANCELLED : PDV_DEADLINE_EXCEEDED;
  REQUIRE_ERROR(sum_zeros(inner, 1000), code, "process 0 waits for process 1");
  REQUIRE(pdvi_now() - began < 10 * PDVI_SECOND); /* the cluster's own limit is 20 */
  latch_signal(&reached[0]);
  setup.job.frozen[1] = false;
  if (r == 1 && by_cancelling) pthread_join(canceller, NULL);
  pdv_error_release(pdv_scope_close(inner));
  REQUIRE_ERROR(sum_zeros(s, 1), code, "no data has moved");
}

static void cancel_midway(pdv_scope *s, int r) { give_up_midway(s, r, true); }
static void time_out_midway(pdv_scope *s, int r) { give_up_midway(s, r, false); }

TEST(a_deadline_or_cancellation_while_data_is_stuck_breaks_the_cluster) {
  for (int i = 0; i < 2; i++) {
    setup.job = (loopback){.options.chunk_bytes = 64, .tamper = freeze_on_data};
    setup.close_error = "no data has moved";
    on_replicas("001", i ? cancel_midway : time_out_midway);
  }
}

static void fail_on_replica_3(pdv_scope *s, int r) {
  require_in_step(s);
  if (r == 3) pdv_scope_fail(s, injected());
  if (r != 3) pdv_barrier(s);
}

static void return_on_replica_1(pdv_scope *s, int r) {
  if (r != 1) pdv_barrier(s);
}

static void be_in_step(pdv_scope *s, int r UNUSED) { require_in_step(s); }

PROCESS_TEST(a_replica_that_fails_or_returns_ends_the_others_waits, "00112") {
  REQUIRE(REQUIRE_ERROR(run_in(p, fail_on_replica_3), PDV_DATA_LOSS, "injected") == 3);
  REQUIRE_OK(run_in(p, be_in_step));
  REQUIRE_ERROR(run_in(p, return_on_replica_1), PDV_FAILED_PRECONDITION, "replica 1 returned");
  REQUIRE_OK(run_in(p, be_in_step));
}

static void require_sum_of_ids(process *p, pdv_executor *executor) {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_scope_set_executor(s, executor);
  REQUIRE_TENSOR(pdv_unpack(s, pdv_allreduce(s, pdv_replica_id(s), PDV_SUM), 0), "3");
  REQUIRE_OK(pdv_scope_close(s));
}

static void fail_before_fanning_out(process *p, pdv_executor *executor, int how) {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_scope_set_executor(s, executor);
  pdv_tensor *x = pdv_full(s, PDV_FLOAT32, 1, &(int64_t){2}, 1);
  if (p->rank && how == 0) pdv_scope_fail(s, injected());
  if (p->rank && how == 1) x = pdv_cast(s, x, PDV_BOOL);
  if (p->rank && how == 2) x = pdv_reshape(s, x, 1, &(int64_t){3});
  pdv_tensor *sum = pdv_allreduce(s, x, PDV_SUM);
  REQUIRE_ERROR(pdv_tensor_wait(sum, NULL), how ? PDV_INVALID_ARGUMENT : PDV_DATA_LOSS);
  pdv_error_release(pdv_scope_close(s));
  if (executor) pdv_error_release(pdv_executor_wait(executor, NULL));
  require_sum_of_ids(p, executor);
}

PROCESS_TEST(an_op_that_fails_in_one_process_takes_its_turn, "001") {
  pdv_executor *executor = NULL;
  REQUIRE_OK(pdv_executor_create(p->context, NULL, &executor));
  for (int i = 0; i < 6; i++) fail_before_fanning_out(p, i % 2 ? executor : NULL, i / 2);
  REQUIRE_OK(pdv_executor_close(executor));
}

/* In process 1, a node before the sum fails, and then a feed is refused. */
PROCESS_TEST(so_do_the_collectives_that_a_sessions_run_did_not_reach, "001") {
  const pdv_attr dtype = {.name = "dtype", .type = PDV_ATTR_DTYPE, .i = PDV_INT64};
  const pdv_node nodes[] = {
      {sizeof *nodes, "x", "placeholder", .attrs = &dtype, .attr_count = 1},
      {sizeof *nodes, "one", "div", (const char *[]){"x", "x"}, .input_count = 2},
      {sizeof *nodes, "sum", "allreduce", (const char *[]){"one"}, .input_count = 1}};
  pdv_signature signature = {sizeof signature, (const char *[]){"x"}, 1, (const char *[]){"sum"},
                             .fetch_count = 1};
  pdv_session session = 0;
  REQUIRE_OK(pdv_session_create(p->context, NULL, &session));
  REQUIRE_OK(pdv_session_extend(p->context, session, 0, nodes, COUNT_OF(nodes)));
  for (int is_refused = 0; is_refused < 2; is_refused++) {
    pdv_scope *s = pdv_scope_open(p->device);
    pdv_scope_set_deadline(s, 5);
    pdv_tensor *x = pdv_scalar(s, p->rank && is_refused ? PDV_INT32 : PDV_INT64, !p->rank);
    REQUIRE_ERROR(pdv_session_run(s, session, &signature, &x, &(pdv_tensor *){NULL}, NULL),
                  PDV_INVALID_ARGUMENT, is_refused ? "must be a" : "zero");
    REQUIRE_OK(pdv_scope_close(s));
    require_sum_of_ids(p, NULL);
  }
}

static pdv_tensor *tens(pdv_scope *s, int count) {
  return pdv_full(s, PDV_INT32, 0, NULL, 10 * count);
}

/* Process 1's first sum is still queued on the wrapping device when its second is due. */
static void overtake(process *p, pdv_device *wrapper, pdv_executor *executor, bool is_refused) {
  pdv_fault delay = {sizeof delay, PDV_FAULT_DELAY, .op = "neg", .seconds = 0.03};
  if (p->rank) REQUIRE_OK(pdv_fault_add(wrapper, &delay));
  pdv_scope *s = pdv_scope_open(wrapper);
  pdv_scope *other = pdv_scope_open(is_refused ? wrapper : p->device);
  pdv_tensor *x = tens(other, 2);
  pdv_scope_set_executor(s, executor);
  pdv_tensor *first = pdv_allreduce(s, pdv_neg(s, tens(s, 1)), PDV_SUM);
  if (is_refused && p->rank) pdv_scope_fail(other, injected());
  if (!p->rank) REQUIRE_OK(pdv_tensor_wait(first, NULL));
  pdv_tensor *second = pdv_allreduce(other, x, PDV_SUM);
  if (!is_refused) REQUIRE_TENSOR(pdv_unpack(other, second, 0), "40");
  REQUIRE_ERROR(pdv_scope_close(other), is_refused ? PDV_DATA_LOSS : PDV_OK);
  REQUIRE_TENSOR(pdv_unpack(s, pdv_unpack(s, first, 0), 0), "-20");
  REQUIRE_OK(pdv_scope_close(s));
  pdv_fault_clear(wrapper);
}

PROCESS_TEST(no_op_takes_the_turn_of_one_that_is_queued_on_a_wrapper, "01") {
  pdv_executor *executor = NULL;
  pdv_device *wrapper = NULL;
  REQUIRE_OK(pdv_executor_create(p->context, NULL, &executor));
  REQUIRE_OK(pdv_fault_device_create(p->device, &wrapper));
  overtake(p, wrapper, executor, true);
  overtake(p, wrapper, executor, false);
  REQUIRE_OK(pdv_executor_close(executor));
}

FLEET_TEST(a_join_that_is_refused_fails_the_others_joins, "001") {
  for (int culprit = 0; culprit < 3; culprit++) {
    REQUIRE_FAILS(s,
                  (pdv_scope_set_deadline(s, 2),
                   r == culprit ? pdv_scope_fail(s, injected()) : NULL, pdv_join(s)),
                  PDV_DATA_LOSS, "injected");
    require_in_step(s);
  }
}

/* As a loop does that goes on, in a scope that has failed. */
FLEET_TEST(calls_that_fail_after_a_departure_leave_no_record, "01") {
  if (r) return;
  for (int i = 0; i < 100; i++) {
    REQUIRE_ERROR(sum_zeros(s, 1), PDV_FAILED_PRECONDITION, "replica 1 returned", "in process 1");
    REQUIRE_ERROR(sum_zeros(s, -1), PDV_INVALID_ARGUMENT);
  }
  pdvi_member member;
  REQUIRE_OK(pdvi_member_of_scope(s, 0, &member));
  int records = 0;
  pdvi_assembly_lock(member.assembly);
  for (pdvi_named_call *call = NULL; (call = pdvi_named_next(member.assembly, call));) records++;
  pdvi_assembly_unlock(member.assembly);
  REQUIRE(records <= 1);
}

PROCESS_TEST(a_run_puts_processes_back_in_step, "001") {
  pdv_scope *s = pdv_scope_open(p->device);
  if (p->rank == 0) pdv_barrier(s);
  if (p->rank == 0)
    REQUIRE_ERROR(pdv_scope_close(s), PDV_FAILED_PRECONDITION, "replica 2 returned");
  else
    REQUIRE_OK(pdv_scope_close(s));
  REQUIRE_OK(run_in(p, be_in_step));
  require_sum_of_ids(p, NULL);
}

static void require_same_run(pdv_scope *s, void *run) {
  int32_t most = *(int *)run;
  pdv_scope_set_deadline(s, 5);
  REQUIRE_OK(pdv_allreduce_buffer(s, &most, &most, 1, PDV_INT32, PDV_MAX));
  REQUIRE(most == *(int *)run);
}

static void meet_once(pdv_scope *s, void *arg UNUSED) { pdv_barrier(s); }

PROCESS_TEST(a_run_that_is_refused_in_one_process_takes_its_turn, "01") {
  pdv_context *other = NULL;
  REQUIRE_OK(pdv_context_create(
      &(pdv_context_options){sizeof(pdv_context_options), .cpu_count = 1, .gpu_count = PDV_NO_GPUS},
      &other));
  pdv_scope *foreign = pdv_scope_open(pdv_context_device(other, 0));
  const pdv_run_options bad[] = {
      {.size = sizeof *bad}, {.size = 1}, {sizeof *bad, .limit = foreign}};
  for (int i = 0; i < COUNT_OF(bad); i++) {
    REQUIRE_ERROR(p->rank ? pdv_parallel_run(p->device, i ? meet_once : NULL, NULL, &bad[i])
                          : pdv_parallel_run(p->device, meet_once, NULL, NULL),
                  PDV_INVALID_ARGUMENT);
    REQUIRE_OK(pdv_parallel_run(p->device, require_same_run, &i, NULL));
  }
  REQUIRE_OK(pdv_scope_close(foreign));
  REQUIRE_OK(pdv_context_close(other));
}

static void run_from_a_replica(pdv_scope *s UNUSED, int r) {
  REQUIRE_ERROR(pdv_parallel_run(process_of(r)->device, meet_once, NULL, NULL),
                PDV_FAILED_PRECONDITION, "replica's thread");
}

PROCESS_TEST(one_that_a_replica_tries_takes_none, "001") {
  REQUIRE_OK(run_in(p, run_from_a_replica));
  REQUIRE_OK(pdv_parallel_run(p->device, require_same_run, &(int){1}, NULL));
}

static void start_early_or_late(pdv_scope *s, int r) {
  float value = 1;
  pdv_request *request = NULL;
  REQUIRE_OK(pdv_start_buffers(s, "x", NULL, &(pdv_buffer){PDV_FLOAT32, 1, &value, &value, 0}, 1,
                               &request));
  if (r == 0) latch_signal(&reached[0]);
  REQUIRE_OK(pdv_request_finish(request, NULL));
}

/* Process 0's vote comes before process 1 has begun each run. */
PROCESS_TEST(the_count_of_runs_may_wrap, "01") {
  pdvi_post_lock(p->cluster);
  pdvi_squad_of(p->device->fleet)->last_meeting = (uint64_t)(UINT32_MAX - 1) << 32;
  pdvi_post_unlock(p->cluster);
  latch_signal(&reached[1]);
  latch_wait(&reached[1], 2);
  for (int run = 1; run <= 3; run++) {
    if (p->rank) latch_wait(&reached[0], run);
    pdvi_post_poll(p->cluster);
    REQUIRE_OK(run_in(p, start_early_or_late));
  }
}

PROCESS_TEST(a_process_that_closes_its_device_fails_the_others_calls, "01") {
  if (p->rank) return;
  for (int i = 0; i < 2; i++) {
    pdv_scope *s = pdv_scope_open(p->device);
    pdv_barrier(s);
    REQUIRE_ERROR(pdv_scope_close(s), PDV_UNAVAILABLE, "process 1 has closed its device");
  }
}

static void *cancel_soon(void *scope) {
  nap(0.02);
  pdv_scope_cancel(scope);
  return NULL;
}

FLEET_TEST(a_cancelled_wait_fails_the_call_everywhere, "01") {
  pdv_scope *inner = pdv_scope_nest(s);
  pthread_t canceller;
  if (r == 0 && pthread_create(&canceller, NULL, cancel_soon, inner)) abort();
  if (r == 1) latch_wait(&reached[0], 1);
  REQUIRE_ERROR(sum_zeros(inner, 1), PDV_CANCELLED);
  latch_signal(&reached[0]);
  if (r == 0) pthread_join(canceller, NULL);
  pdv_error_release(pdv_scope_close(inner));
  require_in_step(s);
}

static void leave_a_request_open(pdv_scope *s, int r) {
  static float value[2];
  pdv_request *request = NULL;
  if (r == 1) latch_wait(&reached[0], 1);
  if (r == 0)
    REQUIRE_OK(pdv_start_buffers(s, "left", HOW(.kind = PDV_ALLREDUCE),
                                 &(pdv_buffer){PDV_FLOAT32, 1, value, value, 0}, 1, &request));
  else
    REQUIRE_ERROR(call_by_name(s, "left", HOW(.kind = PDV_ALLREDUCE),
                               &(pdv_buffer){PDV_FLOAT32, 1, value + 1, value + 1, 0}, 1),
                  PDV_FAILED_PRECONDITION, "replica 0 returned");
}

PROCESS_TEST(a_request_that_is_left_open_is_given_up, "01") {
  REQUIRE_OK(run_in(p, leave_a_request_open));
  latch_signal(&reached[0]);
}

static void cut_frames(loopback_message *message, void *arg UNUSED) {
  enum { HEAD = 5 };
  if (!latch_has(&reached[0], 2) || message->to || message->bytes < 60) return;
  int32_t size = (int32_t)(--message->bytes - HEAD);
  memcpy(message->data, &size, sizeof size);
}

static void hear_a_short_vote(pdv_scope *s, int r) {
  latch_signal(&reached[0]);
  latch_wait(&reached[0], 2);
  REQUIRE_ERROR(sum_zeros(s, 1000), PDV_DATA_LOSS, "from process 1 to process 0 is malformed");
  (void)r;
}

TEST(a_malformed_vote_is_named) {
  setup.job.tamper = cut_frames;
  setup.close_error = "is malformed";
  on_replicas("01", hear_a_short_vote);
}

PROCESS_TEST(a_device_that_cannot_be_made_in_one_process_is_made_in_none, "01") {
  pdv_device *device = p->device;
  int before = pdv_context_device_count(p->context);
  REQUIRE_ERROR(pdv_cluster_parallel_create(p->cluster, p->context, p->rank ? "cpu:7" : "cpu:0",
                                            NULL, &device),
                PDV_NOT_FOUND, "cpu:7");
  REQUIRE(!device);
  pdv_parallel_options options = {.size = sizeof options, .name = p->rank ? "/bad name" : NULL};
  REQUIRE_ERROR(pdv_cluster_parallel_create(p->cluster, p->context, "cpu:0", &options, &device),
                PDV_INVALID_ARGUMENT);
  REQUIRE(pdv_context_device_count(p->context) == before);
  REQUIRE_ERROR(pdv_parallel_create(p->context, "PARALLEL:0,cpu:0", NULL, &device),
                PDV_INVALID_ARGUMENT, "spans processes");
  REQUIRE_OK(run_in(p, be_in_step));
}
