/* Send and recv, steps, and the keyed queues beneath them. */
#include "collective/mailbox.h"
#include "collective/replicas.h"
#include "support/mock_device.h"

static pdv_tensor *receive(pdv_scope *s, int from, const char *key) {
  return pdv_recv(s, PDV_FLOAT32, from, key);
}

REPLICA_TEST(a_message_arrives_whichever_side_is_first, 2) {
  for (int first = 0; first < 2; first++) {
    pdv_barrier(s);
    if (r != first) nap(0.005);
    char text[6] = "";
    if (r == 0) pdv_send(s, pdv_constant(s, PDV_UINT8, 1, &(int64_t){6}, "hello"), 1, "greeting");
    if (r == 1) REQUIRE_OK(pdv_tensor_read(pdv_recv(s, PDV_UINT8, 0, "greeting"), text, 6));
    REQUIRE(r == 0 || strcmp(text, "hello") == 0);
  }
}

REPLICA_TEST(ping_pong_on_two_keys, 2) {
  pdv_tensor *ball = number(s, 0);
  for (int i = 0; i < 100; i++) {
    if (r == 1) ball = receive(s, 0, "ping");
    pdv_send(s, pdv_add(s, ball, number(s, 1)), 1 - r, r ? "pong" : "ping");
    if (r == 0) ball = receive(s, 1, "pong");
  }
  REQUIRE(value_of(ball) == 200 - r);
}

REPLICA_TEST(keys_match_in_any_order_and_each_is_first_in_first_out, 2) {
  for (int n = 0; n < 200; n++) {
    int i = n < 100 ? n * (r ? 37 : 71) % 100 : n;
    char key[16];
    snprintf(key, sizeof key, "%d", i < 100 ? i : -1);
    if (r == 0) pdv_send(s, number(s, i), 1, key);
    if (r == 1) REQUIRE(value_of(receive(s, 0, key)) == i);
  }
}

REPLICA_TEST(keys_are_compared_whole, 3) {
  char longest[2][97] = {""};
  memset(longest[0], 'k', 95);
  memset(longest[1], 'k', 96);
  const char *keys[] = {"", "a", "a;", "a;b", "a;b;a;b", "1;a", longest[0], longest[0] + 1};
  for (int to = 0; to < 3; to++)
    for (int i = 0; i < COUNT_OF(keys); i++)
      pdv_send(s, number(s, 100 * r + 10 * to + i), to, keys[i]);
  for (int from = 2; from >= 0; from--)
    for (int i = COUNT_OF(keys) - 1; i >= 0; i--)
      REQUIRE(value_of(receive(s, from, keys[i])) == 100 * from + 10 * r + i);
  REQUIRE_FAILS(s, pdv_send(s, number(s, 1), 0, longest[1]), PDV_INVALID_ARGUMENT, "key");
  REQUIRE_FAILS(s, pdv_send(s, number(s, 1), 3, "a"), PDV_INVALID_ARGUMENT, "peer is 3");
  REQUIRE_FAILS(s, receive(s, -1, "a"), PDV_INVALID_ARGUMENT, "peer is -1");
  require_in_step(s);
}

REPLICA_TEST(a_failed_send_or_recv_keeps_its_place, 2) {
  if (r == 0) {
    REQUIRE_FAILS(s, (pdv_scope_fail(s, injected()), pdv_send(s, NULL, 1, "k")), PDV_DATA_LOSS);
    REQUIRE_FAILS(s, (pdv_scope_cancel(s), pdv_send(s, number(s, 0), 1, "k")), PDV_CANCELLED);
    for (int i = 1; i <= 3; i++) pdv_send(s, number(s, i), 1, "k");
    return;
  }
  REQUIRE_FAILS(s, receive(s, 0, "k"), PDV_DATA_LOSS, "replica 0", "injected");
  REQUIRE_FAILS(s, receive(s, 0, "k"), PDV_CANCELLED, "replica 0");
  REQUIRE_FAILS(s, pdv_recv(s, PDV_INT32, 0, "k"), PDV_FAILED_PRECONDITION, "replica 0", "float32",
                "int32");
  REQUIRE_FAILS(s, (pdv_scope_fail(s, injected()), receive(s, 0, "k")), PDV_DATA_LOSS);
  REQUIRE_TENSOR(receive(s, 0, "k"), "3");
  REQUIRE_FAILS(s, receive(s, 0, "k"), PDV_FAILED_PRECONDITION, "replica 0 returned");
}

static int failing;

static void fail_before_sending(pdv_scope *s, int r) {
  if (r == failing)
    pdv_scope_fail(s, injected());
  else
    REQUIRE_FAILS(s, receive(s, failing, "k"), PDV_DATA_LOSS, "injected");
}

TEST(a_receiver_gets_the_error_of_a_sender_that_has_failed) {
  open_parallel(3);
  for (failing = 0; failing < 3; failing++)
    assert_int_equal(EXPECT_ERROR(run_on(rig.parallel, fail_before_sending), PDV_DATA_LOSS),
                     failing);
}

static void open_watched_pair(double collective_seconds) {
  open_context_with((pdv_context_options){
      .cpu_count = 2, .stall_seconds = 0.002, .collective_seconds = collective_seconds});
  rig.parallel = parallel_over("cpu:*");
}

static void call_receives_off(pdv_scope *s, int r) {
  static pdv_scope *waiting;
  if (r == 0) {
    latch_wait(&reached[0], 1);
    for (int seen = rig.events[PDV_EVENT_STALL]; rig.events[PDV_EVENT_STALL] == seen;) nap(1e-4);
    pdv_scope_cancel(waiting);
    latch_signal(&reached[1]);
    latch_wait(&reached[2], 1);
    pdv_send(s, number(s, 7), 1, "k");
    return;
  }
  REQUIRE_FAILS(s, receive(s, 0, "k"), PDV_DEADLINE_EXCEEDED, "\"k\"", "replica 0 did not arrive");
  pdv_scope_set_deadline(s, 1e6);
  REQUIRE_FAILS(s, (pdv_scope_cancel(s), receive(s, 0, "k")), PDV_CANCELLED);
  waiting = pdv_scope_nest(s);
  latch_signal(&reached[0]);
  receive(waiting, 0, "k");
  latch_wait(&reached[1], 1);
  REQUIRE_ERROR(pdv_scope_close(waiting), PDV_CANCELLED, "replica 1 stopped waiting");
  latch_signal(&reached[2]);
  REQUIRE_TENSOR(receive(s, 0, "k"), "7");
}

TEST(a_recv_that_is_called_off_leaves_its_message_to_the_next) {
  open_watched_pair(1e-3);
  EXPECT_OK(attach_to(rig.parallel, call_receives_off));
}

static int64_t step;

static void only_send(pdv_scope *s, int r) {
  pdv_scope_set_step(s, step);
  if (r == 0) pdv_send(s, long_vector(s, (float)step), 1, "k");
}

static void only_receive(pdv_scope *s, int r) {
  pdv_scope_set_step(s, step);
  if (r == 1) REQUIRE(value_of(receive(s, 0, "k")) == (double)step || pdv_scope_error(s));
}

TEST(a_step_outlasts_a_run_and_the_default_one_does_not) {
  open_parallel(2);
  static const int64_t steps[] = {-1, 1, 65, 0}; /* 1 and 65 share a bucket */
  for (int i = 0; i < 4; i++) {
    step = steps[i];
    EXPECT_OK(run_on(rig.parallel, only_send));
  }
  for (int i = 3; i >= 0; i--) {
    step = steps[i];
    EXPECT_ERROR(run_on(rig.parallel, only_receive), step ? PDV_OK : PDV_FAILED_PRECONDITION);
  }
}

TEST(an_abort_lasts_until_its_step_is_ended) {
  open_parallel(2);
  step = 5;
  EXPECT_OK(run_on(rig.parallel, only_send));
  EXPECT_OK(pdv_step_abort(rig.context, step, pdv_error_new(PDV_ABORTED, "first")));
  EXPECT_OK(pdv_step_abort(rig.context, step, injected()));
  EXPECT_ERROR(run_on(rig.parallel, only_receive), PDV_ABORTED, "first");
  EXPECT_ERROR(run_on(rig.parallel, only_send), PDV_ABORTED, "first");
  pdv_step_end(rig.context, step);
  pdv_step_end(rig.context, step);
  EXPECT_OK(run_on(rig.parallel, only_send));
  EXPECT_OK(run_on(rig.parallel, only_receive));
  EXPECT_OK(run_on(rig.parallel, only_send)); /* left for the context's close */
  EXPECT_ERROR(pdv_step_abort(rig.context, step, NULL), PDV_INVALID_ARGUMENT, "NULL");
  EXPECT_ERROR(pdv_step_abort(NULL, step, injected()), PDV_INVALID_ARGUMENT, "NULL");
}

TEST(an_abort_or_an_end_reaches_a_waiting_recv) {
  open_watched_pair(0);
  for (step = 1; step <= 2; step++) {
    pdv_scope *s = async_scope_on(cpu(0));
    pdv_scope_set_step(s, step);
    rig.events[PDV_EVENT_STALL] = 0;
    receive(s, 0, "k");
    AWAIT(rig.events[PDV_EVENT_STALL]);
    if (step == 1) EXPECT_OK(pdv_step_abort(rig.context, step, pdv_error_new(PDV_ABORTED, "stop")));
    if (step == 2) pdv_step_end(rig.context, step);
    EXPECT_ERROR(pdv_executor_wait(rig_executor(), NULL), PDV_ABORTED,
                 step == 1 ? "stop" : "ended");
  }
}

TEST_IN_BOTH_MODES(op_by_op_a_ring_passes_values_between_any_devices) {
  open_context(2);
  add_mock("MOCK");
  logger_over(cpu(1));
  pdv_scope *s = scope_on(parallel_over("cpu:0,MOCK:0,LOG:0"));
  pdv_attr attrs[] = {{"peer", PDV_ATTR_INT, .i = 1},
                      {"relative", PDV_ATTR_BOOL, .i = true},
                      {"dtype", PDV_ATTR_DTYPE, .i = PDV_FLOAT32}};
  pdv_apply(s, "send", (pdv_tensor *[]){floats(s, "{[1]|[2, 2]|[]}")}, 1, attrs, 2);
  attrs[0].i = -1;
  pdv_tensor *received = pdv_apply(s, "recv", NULL, 0, attrs, 3);
  EXPECT_TENSOR(pdv_allgather(s, received), "{[1, 2, 2]|[1, 2, 2]|{[1, 2, 2]}}");
  EXPECT_TENSOR(pdv_unpack(s, received, 1), "[1]");
}

TEST(withdrawn_receivers_are_passed_over) {
  pdv_scope *s = open_cpus(1);
  pdvi_mailbox *mailbox = NULL;
  pdvi_mailbox *again = NULL;
  EXPECT_OK(pdvi_step_mailbox(rig.context, 9, &mailbox));
  EXPECT_OK(pdvi_step_mailbox(rig.context, 9, &again));
  assert_ptr_equal(mailbox, again);
  pdvi_recycler *records = pdvi_records_create();
  pdvi_key key = {.name = "k"};
  pdvi_letter waiters[4];
  for (int i = 0; i < 4; i++) pdvi_mailbox_receive(mailbox, &key, &waiters[i]);
  assert_true(pdvi_mailbox_withdraw(mailbox, &waiters[1]));
  assert_true(pdvi_mailbox_withdraw(mailbox, &waiters[3]));
  for (int i = 0; i < 4; i += 2) {
    EXPECT_OK(pdvi_mailbox_send(mailbox, &key, number(s, i), NULL, records));
    assert_false(pdvi_mailbox_withdraw(mailbox, &waiters[i]));
    assert_true(value_of(waiters[i].tensor) == i);
    assert_false(waiters[i + 1].is_filled);
    pdv_tensor_release(waiters[i].tensor);
  }
  pdvi_mailbox_release(mailbox);
  pdvi_mailbox_release(again);
  pdvi_recycler_close(records);
}

TEST(a_message_that_its_scope_left_unreceived_never_reaches_the_next_scope) {
  open_parallel(1);
  pdv_scope *first = pdv_scope_open(rig.parallel);
  pdv_send(first, number(first, 1), 0, "x");
  EXPECT_OK(pdv_scope_close(first));
  pdv_scope *s = scope_on(rig.parallel);
  pdv_send(s, number(s, 2), 0, "x");
  EXPECT_TENSOR(pdv_recv(s, PDV_FLOAT32, 0, "x"), "{2}");
  EXPECT_ERROR(pdv_step_abort(rig.context, 0, injected()), PDV_INVALID_ARGUMENT, "step 0");
}
