/* Calls that match by name and do not block. */
#include "collective/replicas.h"

static pdv_request *start_sum(pdv_scope *s, const char *name, int *value) {
  pdv_request *request = NULL;
  REQUIRE_OK(
      pdv_start_buffers(s, name, NULL, &(pdv_buffer){PDV_INT32, 1, value, value, 0}, 1, &request));
  return request;
}

REPLICA_TEST(thousands_match_in_any_order, 3) {
  enum { CALLS = 2003 }; /* a prime, so that each stride visits them all */
  pdv_request *requests[CALLS];
  int values[CALLS];
  for (int n = 0; n < CALLS; n++) {
    int i = n * (1 + 700 * r) % CALLS;
    char name[32];
    snprintf(name, sizeof name, "gradient %d", i);
    values[i] = i + r;
    requests[i] = start_sum(s, name, &values[i]);
    if (n % 500 == 0) require_in_step(s);
  }
  for (int n = 0; n < CALLS; n++) {
    int i = n * (2 + r) % CALLS;
    REQUIRE_OK(pdv_request_finish(requests[i], NULL));
    REQUIRE(values[i] == 3 * i + 3);
  }
}

REPLICA_TEST(a_name_is_free_once_its_request_is_finished, 3) {
  for (int i = 0; i < 200; i++) {
    int value = i;
    REQUIRE_OK(pdv_request_finish(start_sum(s, "x", &value), NULL));
    REQUIRE(value == 3 * i);
  }
}

REPLICA_TEST(a_busy_replica_is_not_needed, 2) {
  int value = 1;
  if (r) latch_wait(&reached[0], 1);
  pdv_request *request = start_sum(s, "x", &value);
  if (r == 0) {
    REQUIRE(!pdv_request_test(request));
    latch_signal(&reached[0]);
    latch_wait(&reached[1], 1);
    REQUIRE(pdv_request_test(request));
  }
  REQUIRE_OK(pdv_request_finish(request, NULL));
  latch_signal(&reached[1]);
  REQUIRE(value == 2);
}

REPLICA_TEST(several_tensors_share_one_call, 2) {
  pdv_tensor *inputs[] = {floats(s, r ? "[2, 3]" : "[1]"), typed(s, PDV_INT8, r ? "[]" : "[7]")};
  pdv_tensor *results[2];
  int64_t rows[4];
  pdv_request *request = NULL;
  REQUIRE_OK(pdv_start(s, "x", HOW(.kind = PDV_ALLGATHER, .out_rows = rows), inputs, 2, &request));
  pdv_scope_drop(s, inputs[0]);
  REQUIRE_OK(pdv_request_finish(request, results));
  REQUIRE_TENSOR(results[0], "[1, 2, 3]");
  REQUIRE_TENSOR(results[1], "[7]");
  REQUIRE(memcmp(rows, (int64_t[]){1, 2, 1, 0}, sizeof rows) == 0);
  pdv_tensor_release(results[0]);
  pdv_tensor_release(results[1]);

  /* A refusal midway through the list leaves none of it behind. */
  inputs[0] = r ? NULL : inputs[1];
  pdv_error *error = pdv_start(s, "x", NULL, (pdv_tensor *[]){inputs[1], inputs[0]}, 2, &request);
  REQUIRE(!error == !r && !error != !request);
  REQUIRE_ERROR(error ? error : pdv_request_finish(request, results), PDV_INVALID_ARGUMENT, "NULL");
  REQUIRE(r || (!results[0] && !results[1]));
  REQUIRE_OK(pdv_request_finish(start_sum(s, "x", &(int){1}), NULL));
}

typedef struct notice {
  int calls;
  pdv_code code;
} notice;

static void take_notice(void *arg, pdv_error *error) {
  notice *seen = arg;
  seen->calls++;
  seen->code = pdv_error_code(error);
}

REPLICA_TEST(a_callback_runs_once_whether_added_early_or_late, 2) {
  int value = 1;
  notice seen = {0};
  if (r) latch_wait(&reached[0], 1);
  pdv_request *request = start_sum(s, "x", &value);
  REQUIRE_OK(pdv_request_on_done(request, take_notice, &seen));
  REQUIRE_ERROR(pdv_request_on_done(request, take_notice, &seen), PDV_ALREADY_EXISTS);
  REQUIRE(seen.calls == r);
  latch_signal(&reached[0]);
  AWAIT(pdv_request_test(request));
  REQUIRE(seen.calls == 1 && seen.code == PDV_OK && value == 2);
  REQUIRE_OK(pdv_request_finish(request, NULL));
}

typedef struct held {
  pdv_scope *scope;
  pdv_request *request;
} held;

static void try_to_wait(void *arg, pdv_error *error UNUSED) {
  const held *own = arg;
  int x = 1;
  REQUIRE_ERROR(pdv_request_finish(own->request, NULL), PDV_FAILED_PRECONDITION, "callback");
  REQUIRE_ERROR(pdv_allreduce_buffer(own->scope, &x, &x, 1, PDV_INT32, PDV_SUM),
                PDV_FAILED_PRECONDITION, "callback");
  latch_signal(&reached[1]);
}

REPLICA_TEST(a_callback_that_would_wait_is_refused, 2) {
  int value = 1;
  if (r) latch_wait(&reached[0], 1);
  held own = {s, start_sum(s, "x", &value)};
  if (r == 0) REQUIRE_OK(pdv_request_on_done(own.request, try_to_wait, &own));
  latch_signal(&reached[0]);
  latch_wait(&reached[1], 1);
  REQUIRE_OK(pdv_request_finish(own.request, NULL));
  require_in_step(s);
}

REPLICA_TEST(a_test_gives_up_at_the_deadline_and_tells_the_callback, 2) {
  int value = 1;
  notice seen = {0};
  pdv_scope *inner = pdv_scope_nest(s);
  if (r) latch_wait(&reached[0], 1);
  if (r == 0) pdv_scope_set_deadline(inner, 0.05);
  pdv_request *request = NULL;
  pdv_error *error = pdv_start_buffers(inner, "x", NULL,
                                       &(pdv_buffer){PDV_INT32, 1, &value, &value, 0}, 1, &request);
  REQUIRE_OK(pdv_scope_close(inner));
  if (!error) { /* on a busy machine the deadline may pass before the start */
    REQUIRE_OK(pdv_request_on_done(request, take_notice, &seen));
    AWAIT(pdv_request_test(request));
    REQUIRE(seen.calls == 1 && seen.code == PDV_DEADLINE_EXCEEDED);
    error = pdv_request_finish(request, NULL);
  }
  latch_signal(&reached[0]);
  REQUIRE_ERROR(error, PDV_DEADLINE_EXCEEDED);
  REQUIRE(value == 1);
}

REPLICA_TEST(a_name_in_flight_is_refused_everywhere, 2) {
  int value = 1;
  pdv_buffer again = {PDV_INT32, 1, &(int){0}, &(int){0}, 0};
  pdv_request *first = start_sum(s, "x", &value);
  if (r == 0) REQUIRE_OK(pdv_request_finish(first, NULL));
  REQUIRE_ERROR(call_by_name(s, "x", NULL, &again, 1), PDV_INVALID_ARGUMENT,
                "replica 1 started \"x\" again");
  if (r == 1) REQUIRE_OK(pdv_request_finish(first, NULL));
  REQUIRE_OK(pdv_request_finish(start_sum(s, "x", &value), NULL));
  REQUIRE(value == 4);
}

REPLICA_TEST(a_name_has_1_to_255_bytes, 2) {
  int value = 1;
  pdv_buffer buffer = {PDV_INT32, 1, &value, &value, 0};
  char name[257] = "";
  REQUIRE_ERROR(call_by_name(s, NULL, NULL, &buffer, 1), PDV_INVALID_ARGUMENT, "name");
  REQUIRE_ERROR(call_by_name(s, name, NULL, &buffer, 1), PDV_INVALID_ARGUMENT, "name");
  memset(name, 'n', 256);
  REQUIRE_ERROR(call_by_name(s, name, NULL, &buffer, 1), PDV_INVALID_ARGUMENT, "name");
  REQUIRE_OK(call_by_name(s, name + 1, NULL, &buffer, 1));
  REQUIRE(value == 2);
}

REPLICA_TEST(returning_aborts_an_open_call_and_drains_a_complete_one, 2) {
  static int values[2][2];
  values[r][0] = values[r][1] = 1;
  pdv_request *complete = start_sum(s, "complete", &values[r][0]);
  pdv_barrier(s);
  if (r == 0) {
    start_sum(s, "open", &values[r][1]);
    return;
  }
  REQUIRE_FAILS(s, pdv_barrier(s), PDV_FAILED_PRECONDITION, "replica 0 returned");
  REQUIRE_ERROR(pdv_request_finish(start_sum(s, "open", &values[r][1]), NULL),
                PDV_FAILED_PRECONDITION, "\"open\"", "replica 0 returned");
  REQUIRE_OK(pdv_request_finish(complete, NULL));
  REQUIRE(values[0][0] == 2 && values[0][1] == 1 && values[1][0] == 2 && values[1][1] == 1);
}

REPLICA_TEST(a_join_completes_open_calls_and_later_ones, 3) {
  int before = 1;
  int after = 1;
  if (r == 2) {
    latch_wait(&reached[0], 2);
  } else {
    pdv_request *request = start_sum(s, "before", &before);
    latch_signal(&reached[0]);
    REQUIRE_OK(pdv_request_finish(request, NULL));
    REQUIRE(before == 2);
  }
  if (r == 0) REQUIRE_OK(pdv_request_finish(start_sum(s, "after", &after), NULL));
  REQUIRE_TENSOR(pdv_join(s), "0");
  REQUIRE_OK(pdv_request_finish(start_sum(s, "after", &after), NULL));
  REQUIRE(after == 3);
}
