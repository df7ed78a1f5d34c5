/* Messages across processes, and how long they are kept. */
#include "cluster/fleet/hub.h"
#include "cluster/fleets.h"

FLEET_TEST(messages_go_round_a_ring_in_order, "0112") {
  for (int i = 0; i < 3; i++) pdv_send(s, number(s, 10 * i + r), (r + 1) % 4, "ring");
  pdv_send(s, pdv_full(s, PDV_INT32, 2, (int64_t[]){300, 300}, r), (r + 1) % 4, "large");
  pdv_send(s, number(s, 0), (r + 1) % 4, "never received");
  int from = (r + 3) % 4;
  REQUIRE_TENSOR(pdv_max(s, pdv_recv(s, PDV_INT32, from, "large"), 0, NULL, false),
                 PICK(from, "0", "1", "2", "3"));
  for (int i = 0; i < 3; i++) {
    char wanted[8];
    snprintf(wanted, sizeof wanted, "%d", 10 * i + from);
    REQUIRE_TENSOR(pdv_recv(s, PDV_FLOAT32, from, "ring"), wanted);
  }
}

FLEET_TEST(a_receiver_hears_of_a_sender_that_failed_or_returned, "01") {
  if (r == 0) {
    REQUIRE_FAILS(s, (pdv_scope_fail(s, injected()), pdv_send(s, number(s, 1), 1, "x")),
                  PDV_DATA_LOSS);
    return;
  }
  REQUIRE_FAILS(s, pdv_recv(s, PDV_FLOAT32, 0, "x"), PDV_DATA_LOSS, "injected");
  REQUIRE_FAILS(s, pdv_recv(s, PDV_FLOAT32, 0, "x"), PDV_FAILED_PRECONDITION, "replica 0 returned");
}

static void send_on(pdv_scope *s, pdv_tensor *x, int64_t step) {
  pdv_attr attrs[] = {{.name = "peer", .type = PDV_ATTR_INT, .i = 1},
                      {.name = "relative", .type = PDV_ATTR_BOOL, .i = 1},
                      {.name = "step", .type = PDV_ATTR_INT, .i = step}};
  pdv_apply(s, "send", &x, 1, attrs, 3);
}

static void require_received(pdv_scope *s, const char *wanted, int64_t step) {
  pdv_attr attrs[] = {{.name = "peer", .type = PDV_ATTR_INT, .i = -1},
                      {.name = "relative", .type = PDV_ATTR_BOOL, .i = 1},
                      {.name = "step", .type = PDV_ATTR_INT, .i = step},
                      {.name = "dtype", .type = PDV_ATTR_DTYPE, .i = PDV_FLOAT32}};
  pdv_scope_set_deadline(s, 5);
  REQUIRE_TENSOR(pdv_unpack(s, pdv_apply(s, "recv", NULL, 0, attrs, 4), 0), wanted);
}

static void send_in_own_scope(pdv_device *device, double value, int64_t step) {
  pdv_scope *s = pdv_scope_open(device);
  send_on(s, number(s, value), step);
  REQUIRE_OK(pdv_scope_close(s));
}

/* Whatever the others sent before the barrier has come by its end. */
static int letters_kept(process *p) {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_barrier(s);
  REQUIRE_OK(pdv_scope_close(s));
  int count = 0;
  pdvi_post_lock(p->cluster);
  for (pdvi_note *at = pdvi_squad_of(p->device->fleet)->letters.first; at; at = at->next) count++;
  pdvi_post_unlock(p->cluster);
  return count;
}

/* Process 0 gets its letters before it starts, or after it has finished. */
static void in_both_orders(process *p, process_body *body) {
  for (int first = 0; first < 2; first++) {
    if (p->rank != first) latch_wait(&reached[first], 1);
    if (p->rank != first) pdvi_post_poll(p->cluster);
    body(p);
    latch_signal(&reached[first]);
    REQUIRE(letters_kept(p) == 0);
    latch_signal(&reached[2]);
    latch_wait(&reached[2], 2 * (first + 1));
  }
}

static void leave_letters_in_scopes(process *p) {
  for (int i = 0; i < 20; i++) send_in_own_scope(p->device, i, 0);
}

PROCESS_TEST(a_scopes_letters_end_with_it, "01") { in_both_orders(p, leave_letters_in_scopes); }

static void leave_letters_in_steps(process *p) {
  for (int step = 1; step <= 20; step++) {
    send_in_own_scope(p->device, step, step % 7 + 1);
    pdv_step_end(p->context, step % 7 + 1);
  }
}

PROCESS_TEST(a_steps_letters_end_with_it, "01") { in_both_orders(p, leave_letters_in_steps); }

static void send_from_0(pdv_scope *s, int r) {
  if (r == 0) pdv_send(s, number(s, 1), 1, "x");
}

PROCESS_TEST(so_do_those_of_a_run_that_is_refused, "01") {
  if (p->rank) {
    latch_wait(&reached[0], 1);
    pdvi_post_poll(p->cluster);
    REQUIRE_ERROR(pdv_parallel_run(p->device, NULL, NULL, NULL), PDV_INVALID_ARGUMENT);
  } else {
    REQUIRE_OK(run_in(p, send_from_0));
    latch_signal(&reached[0]);
  }
  REQUIRE(letters_kept(p) == 0);
}

/* One process is through both uses before the other begins. */
PROCESS_TEST(a_step_that_has_ended_starts_afresh, "01") {
  if (p->rank) latch_wait(&reached[0], 1);
  send_in_own_scope(p->device, 1, 7);
  send_in_own_scope(p->device, 2, 8);
  pdv_step_end(p->context, 7);
  send_in_own_scope(p->device, 3, 7);
  latch_signal(&reached[0]);
  pdv_scope *s = pdv_scope_open(p->device);
  require_received(s, "3", 7);
  require_received(s, "2", 8);
  REQUIRE_OK(pdv_scope_close(s));
}

FLEET_TEST(so_does_one_that_ends_inside_a_run, "01") {
  pdv_scope_set_step(s, 7);
  pdv_scope_set_deadline(s, 5);
  for (int i = 0; i < 3; i++) {
    pdv_send(s, number(s, i), !r, "x");
    pdv_send(s, number(s, -1), !r, "x");
    REQUIRE_TENSOR(pdv_recv(s, PDV_FLOAT32, !r, "x"), PICK(i, "0", "1", "2"));
    pdv_barrier(s);
    pdv_step_end(process_of(r)->context, 7);
    pdv_barrier(s);
  }
}

FLEET_TEST(an_aborted_step_refuses_a_send_to_another_process, "01") {
  pdv_scope_set_step(s, 7);
  REQUIRE_OK(pdv_step_abort(process_of(r)->context, 7, injected()));
  REQUIRE_FAILS(s, pdv_send(s, number(s, 1), !r, "x"), PDV_DATA_LOSS, "injected");
}

PROCESS_TEST(a_scope_keeps_its_letters_while_others_come_and_go, "01") {
  pdv_scope *s = pdv_scope_open(p->device);
  send_on(s, number(s, 5), 0);
  leave_letters_in_scopes(p);
  REQUIRE(letters_kept(p) == 1);
  require_received(s, "5", 0);
  REQUIRE_OK(pdv_scope_close(s));
}

PROCESS_TEST(a_message_that_one_scope_left_does_not_reach_the_next, "01") {
  send_in_own_scope(p->device, 1, 0);
  pdv_scope *s = pdv_scope_open(p->device);
  send_on(s, number(s, 2), 0);
  require_received(s, "2", 0);
  REQUIRE_OK(pdv_scope_close(s));
}

PROCESS_TEST(nor_one_that_first_sent_on_another_device, "01") {
  pdv_device *other = NULL;
  REQUIRE_OK(pdv_cluster_parallel_create(p->cluster, p->context, "cpu:0", NULL, &other));
  pdv_scope *first = pdv_scope_open(p->device);
  pdv_scope *second = pdv_scope_open(other);
  send_on(first, number(first, 1), 0);
  send_on(second, number(second, 2), 0);
  pdv_scope_set_device(second, p->device);
  send_on(second, number(second, 3), 0);
  require_received(second, "3", 0);
  require_received(first, "1", 0);
  REQUIRE_OK(pdv_scope_close(first));
  REQUIRE_OK(pdv_scope_close(second));
}

PROCESS_TEST(a_scope_whose_first_send_fails_in_one_process_goes_on, "01") {
  for (int is_cancelled = 0; is_cancelled < 2; is_cancelled++) {
    pdv_scope *s = pdv_scope_open(p->device);
    pdv_scope *risky = pdv_scope_nest(s);
    if (p->rank && is_cancelled) pdv_scope_cancel(risky);
    if (p->rank && !is_cancelled) pdv_scope_fail(risky, injected());
    send_on(risky, number(s, 1), 0);
    pdv_error_release(pdv_scope_close(risky));
    send_on(s, number(s, 2), 0);
    require_received(s, p->rank ? "1" : "2", 0);
    REQUIRE_OK(pdv_scope_close(s));
  }
}
