/* Cancellation and deadlines. Work that they race with may end either way, but never wrongly. */
#include "contract.h"

#define ABANDONED "work that nobody waits for any more harms later work"

enum { CHAIN_LENGTH = 16 };

/* Takes `error`, and says whether it was NULL. Otherwise it must have that code. */
static bool ended_in_time(pdv_scope *s, pdv_error *error, pdv_code code) {
  if (error) expect_error(s, error, code);
  return !error;
}

static void expire(pdv_scope *s) { pdv_scope_set_deadline(s, 0); }

static void stop_midway(pdv_scope *s, const trial *t, void (*stop)(pdv_scope *), pdv_code code) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *variable = pdv_variable(s, upload(s, p));
  pdv_scope *stopped = pdv_scope_nest(s);
  pdv_tensor *delta = late(stopped, t, upload(s, p));
  pdv_assign_add(stopped, variable, delta);
  stop(stopped);
  pdv_assign_add(stopped, variable, delta);
  expect_error(s, pdv_scope_close(stopped), code);
  expect(s, variable, p, 2, "a variable updated once before the stop, and once after");
}

static void scope_cancelled(pdv_scope *s, const trial *t) {
  stop_midway(s, t, pdv_scope_cancel, PDV_CANCELLED);
}

static void deadline_passed(pdv_scope *s, const trial *t) {
  stop_midway(s, t, expire, PDV_DEADLINE_EXCEEDED);
}

static void executor_cancelled(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane async = open_async_lane(s, t);
  pdv_tensor *x = upload_settled(s, p);
  pdv_tensor *sums[CHAIN_LENGTH] = {late(async.scope, t, x)};
  for (int i = 1; i < CHAIN_LENGTH; i++) sums[i] = pdv_add(async.scope, sums[i - 1], x);
  pdv_executor_cancel(async.executor);
  ended_in_time(s, pdv_executor_wait(async.executor, s), PDV_CANCELLED);
  for (int i = 0; i < CHAIN_LENGTH; i++) {
    if (ended_in_time(s, pdv_tensor_wait(sums[i], s), PDV_CANCELLED))
      expect(s, sums[i], p, i + 1, "a result that came before the cancellation");
  }
  expect(s, pdv_neg(async.scope, x), p, -1, "a result after the cancellation");
  close_lane(s, async);
}

static void wait_given_up(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane async = open_async_lane(s, t);
  pdv_tensor *y = late(async.scope, t, upload(async.scope, p));
  pdv_scope_fail(s, pdv_executor_flush(async.executor, s));
  pdv_scope *limit = pdv_scope_nest(s);
  expire(limit);
  ended_in_time(s, pdv_executor_wait(async.executor, limit), PDV_DEADLINE_EXCEEDED);
  pdv_error_release(pdv_scope_close(limit));
  expect(s, y, p, 1, "a result that was waited for again");
  close_lane(s, async);
}

const contract cancellation_contracts[] = {
    {"scope-cancelled", scope_cancelled, .suspect = ABANDONED},
    {"deadline-passed", deadline_passed, .suspect = ABANDONED},
    {"executor-cancelled", executor_cancelled, .suspect = ABANDONED},
    {"wait-given-up", wait_given_up,
     .suspect = "`await_fence` cannot be called again on one fence"},
    {0},
};
