/* What a trace shows of each kind of work, and on which track. */
#include "support/mock_device.h"
#include "trace/traces.h"

static void expect_on_each_replica(json_t *json, int replicas, const char *wanted, int count) {
  for (int i = 0; i < replicas; i++)
    EXPECT_EVENTS(json, text_from("'track':'replica %d on CPU:%d',%s", i, i, wanted), count);
  EXPECT_EVENTS(json, wanted, replicas * count);
}

static void expect_one_track_each(json_t *json, int replicas) {
  for (int i = 0; i < replicas; i++)
    EXPECT_EVENTS(json, text_from("'ph':'M','track':'replica %d on CPU:%d'", i, i), 1);
}

/* A sync caller often runs one share itself. */
TEST_IN_BOTH_MODES(each_replica_has_one_track_whichever_thread_runs_it) {
  pdv_scope *s = open_parallel(3);
  pdv_tensor *x = floats(s, "{1|2|3}");
  pdv_trace *trace = start_trace();
  for (int i = 0; i < 20; i++) x = pdv_neg(s, x);
  EXPECT_TENSOR(x, "{1|2|3}");
  json_t *json = json_of(trace);
  expect_one_track_each(json, 3);
  expect_on_each_replica(json, 3, "'name':'neg','cat':'op'", 20);
}

TEST(nested_parallel_devices_number_their_leaves) {
  open_context(4);
  parallel_over("cpu:0,cpu:1");
  parallel_over("cpu:2,cpu:3");
  pdv_scope *s = scope_on(parallel_over("PARALLEL:0,PARALLEL:1"));
  pdv_trace *trace = start_trace();
  pdv_neg(s, floats(s, "1"));
  expect_on_each_replica(json_of(trace), 4, "'name':'neg'", 1);
}

TEST_IN_BOTH_MODES(a_function_encloses_its_ops_and_grouped_calls_go_by_their_kind) {
  pdv_scope *s = open_parallel(3);
  DEFINE("inner", pdv_neg(r, x));
  DEFINE("step", call(r, "inner",
                      LIST(pdv_add(r, pdv_allreduce(r, x, PDV_SUM),
                                   pdv_allreduce(r, pdv_relu(r, x), PDV_SUM)))));
  pdv_trace *trace = start_trace();
  EXPECT_TENSOR(call(s, "step", LIST(floats(s, "{1|2|3}"))), "{-12|-12|-12}");
  EXPECT_OK(pdv_context_wait(rig.context, NULL));
  json_t *json = json_of(trace);
  expect_on_each_replica(json, 3, "'name':'step','cat':'program','parent':''", 1);
  expect_on_each_replica(json, 3, "'name':'inner','parent':'step','program':1", 1);
  expect_on_each_replica(json, 3, "'name':'neg','parent':'inner'", 1);
  expect_on_each_replica(json, 3, "'name':'allreduce','parent':'step','bytes':8", 1);
  expect_on_each_replica(json, 3, "'name':'move','parent':'allreduce'", 1);
  EXPECT_EVENTS(json, "'name':'grouped'", 0);
}

typedef void meeting_fn(pdv_scope *s);

static void meet_as_op(pdv_scope *s) { pdv_allreduce(s, floats(s, "1"), PDV_SUM); }

static void meet_on_buffers(pdv_scope *s) {
  float x = 1;
  pdv_scope_fail(s, pdv_allreduce_buffer(s, &x, &x, 1, PDV_FLOAT32, PDV_SUM));
}

static void meet_by_name(pdv_scope *s) {
  float x = 1;
  pdv_request *request = NULL;
  pdv_error *error =
      pdv_start_buffers(s, "bias", NULL, &(pdv_buffer){PDV_FLOAT32, 1, &x, &x, 0}, 1, &request);
  pdv_scope_fail(s, error ? error : pdv_request_finish(request, NULL));
}

static void meet_by_message(pdv_scope *s) {
  if (pdv_scope_rank(s) != 1) {
    pdv_recv(s, PDV_FLOAT32, 1, "news");
    return;
  }
  for (int to = 0; to < 3; to += 2) pdv_send(s, floats(s, "1"), to, "news");
}

static void come_late(pdv_scope *s, void *meet) {
  stick_on(s, floats(s, "0"), REPLICA(1));
  (*(meeting_fn **)meet)(s);
}

static json_t *trace_a_late_replica(meeting_fn *meet, const char *call_name) {
  open_parallel(3);
  pdv_trace *trace = start_trace();
  start_thread(open_gate_when_all_sleep, NULL);
  EXPECT_OK(pdv_parallel_run(rig.parallel, come_late, &meet, NULL));
  json_t *json = json_of(trace);
  for (int i = 0; i < 3; i++)
    EXPECT_EVENTS(json,
                  text_from("'track':'replica %d on CPU:%d','name':'wait','for_replica':1,"
                            "'parent':'%s'",
                            i, i, call_name),
                  i != 1);
  EXPECT_CONTAINS(summary_of(trace), "The others wait most for replica 1:");
  return json;
}

TEST(an_op_shows_whom_it_waits_for) {
  json_t *json = trace_a_late_replica(meet_as_op, "allreduce");
  expect_on_each_replica(json, 3, "'name':'allreduce','cat':'collective','bytes':4", 1);
  expect_on_each_replica(json, 3, "'name':'move','parent':'allreduce'", 1);
}

TEST(a_call_on_buffers_shows_whom_it_waits_for) {
  json_t *json = trace_a_late_replica(meet_on_buffers, "allreduce");
  expect_on_each_replica(json, 3, "'name':'allreduce','cat':'collective','bytes':4", 1);
  expect_on_each_replica(json, 3, "'name':'move','parent':'allreduce'", 1);
}

TEST(a_named_call_shows_whom_it_waits_for) {
  json_t *json = trace_a_late_replica(meet_by_name, "allreduce");
  expect_on_each_replica(json, 3, "'name':'allreduce','call':'bias','bytes':4", 1);
  EXPECT_EVENTS(json, "'name':'move'", 3);
}

TEST(a_receive_shows_whom_it_waits_for) {
  EXPECT_EVENTS(trace_a_late_replica(meet_by_message, "recv"), "'name':'send'", 2);
}

enum { ROUNDS = 12 };

static pdv_error *attach_often(void *replica) {
  pdv_error *error = NULL;
  for (int round = 0; !error && round < ROUNDS; round++) {
    pdv_scope *s = NULL;
    if ((error = pdv_attach(rig.parallel, *(int *)replica, NULL, &s))) break;
    meet_on_buffers(s);
    error = pdv_detach(s);
  }
  return error;
}

TEST(attached_threads_keep_their_tracks_from_round_to_round) {
  open_parallel(3);
  static int replicas[] = {0, 1, 2};
  int threads[3];
  pdv_trace *trace = start_trace();
  for (int i = 0; i < 3; i++) threads[i] = start_thread(attach_often, &replicas[i]);
  for (int i = 0; i < 3; i++) EXPECT_OK(join_thread(threads[i]));
  json_t *json = json_of(trace);
  expect_one_track_each(json, 3);
  expect_on_each_replica(json, 3, "'name':'allreduce'", ROUNDS);
}

TEST(copies_have_a_direction_a_device_and_a_size) {
  pdv_scope *s = open_cpus(2);
  pdv_device *device = add_mock("MOCK")->device;
  pdv_tensor *x = long_vector(s, 1);
  pdv_trace *trace = start_trace();
  pdv_copy(s, pdv_copy(s, pdv_copy(s, x, cpu(1)), device), cpu(0));
  json_t *json = json_of(trace);
  EXPECT_EVENTS(json, "'cat':'copy','track':'host','bytes':400", 3);
  EXPECT_EVENTS(json, "'name':'host copy'", 1);
  EXPECT_EVENTS(json, "'name':'upload','device':'MOCK:0'", 1);
  EXPECT_EVENTS(json, "'name':'download','device':'MOCK:0'", 1);
}

TEST(memory_is_sampled_when_it_changes) {
  pdv_scope *s = open_cpus(1);
  pdv_tensor *x = long_vector(s, 1);
  pdv_trace *trace = start_trace();
  for (int i = 0; i < 5; i++) pdv_neg(s, floats(s, "1"));
  pdv_neg(s, x);
  long long held = pdv_device_counter(cpu(0), PDV_COUNT_BYTES_HELD);
  json_t *json = json_of(trace);
  EXPECT_EVENTS(json, "'ph':'C','name':'memory of CPU:0'", 2);
  EXPECT_EVENTS(json, text_from("'ph':'C','bytes':%lld", held), 1);
  EXPECT_CONTAINS(summary_of(trace), text_from(" %lld  CPU:0\n", held));
}

TEST(an_op_that_fails_is_shown) {
  pdv_scope *s = open_cpus(1);
  pdv_trace *trace = start_trace();
  EXPECT_FAILS(s, fail_on(s, floats(s, "1"), EVERY_REPLICA), PDV_DATA_LOSS);
  EXPECT_EVENTS(json_of(trace), "'name':'fail','device':'CPU:0'", 1);
}
