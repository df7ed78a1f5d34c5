/* The rendezvous under the explorer. Replicas go through every kind of call while one of them
 * fails, is cancelled or runs out of time at a moment that the schedule chooses. */
#include <pardev/testing.h>

#include "collective/replicas.h"

enum { REPLICAS = 3, SCHEDULES = 30 };
typedef enum kind { SHORT_SUM, LONG_SUM, NAMED_SUM, GATHER, JOIN, KINDS } kind;
typedef enum mishap { FAILS, IS_CANCELLED, RUNS_OUT_OF_TIME, MISHAPS } mishap;

static _Atomic(pdv_scope *) victim;
static atomic_int outcomes[MISHAPS][2];

static pdv_error *make_call(pdv_scope *s, kind which) {
  enum { LONG = 100 };
  int r = pdv_scope_replica(s);
  float x[LONG];
  for (int i = 0; i < LONG; i++) x[i] = (float)r + 1;
  pdv_buffer buffer = {PDV_FLOAT32, which == SHORT_SUM ? 1 : LONG, x, x, 0};
  if (which == GATHER) {
    PDV_CHECK_VALUES(s, pdv_allgather(s, pdv_full(s, PDV_INT8, 1, &(int64_t){r}, r)), 0, 1, 2, 2);
    return pdv_error_retain(pdv_scope_error(s));
  }
  if (which == JOIN) {
    pdv_join(s);
    return pdv_error_retain(pdv_scope_error(s));
  }
  pdv_error *error = which == NAMED_SUM ? call_by_name(s, "x", NULL, &buffer, 1)
                                        : pdv_collect_buffers(s, NULL, &buffer, 1);
  PDV_CHECK(s, x[buffer.count - 1] == (error ? (float)r + 1 : 6));
  return error;
}

static void try_call(pdv_scope *s, kind which, mishap what, int odd) {
  int r = pdv_scope_replica(s);
  pdv_scope *inner = pdv_scope_nest(s);
  if (r == odd) victim = inner;
  pdv_barrier(s);
  if (r == odd && what == FAILS) pdv_scope_fail(inner, injected());
  /* A few of the schedule's turns. */
  if (r == odd && what == RUNS_OUT_OF_TIME) pdv_scope_set_deadline(inner, 8e-6);
  if (r == (odd + 1) % REPLICAS && what == IS_CANCELLED) {
    pdv_test_yield();
    pdv_scope_cancel(victim);
  }
  pdv_error *error = make_call(inner, which);
  pdv_tensor *failures = pdv_allreduce(s, number(s, error != NULL), PDV_SUM);
  PDV_CHECK_VALUES(s, failures, 0, error || what == FAILS ? REPLICAS : 0);
  outcomes[what][error != NULL]++;
  pdv_error_release(error);
  pdv_error_release(pdv_scope_close(inner));
}

static void try_every_call(pdv_scope *s, void *arg UNUSED) {
  for (int i = 0; i < KINDS * MISHAPS; i++) try_call(s, i % KINDS, i / KINDS, i % REPLICAS);
}

TEST(a_call_fails_on_all_replicas_or_on_none_and_the_next_is_in_step) {
  pdv_test_options options = {.size = sizeof options,
                              .replicas = {REPLICAS},
                              .modes = PDV_TEST_CALLBACK,
                              .schedules = SCHEDULES};
  EXPECT_OK(pdv_test_run(try_every_call, NULL, &options));
  for (mishap what = IS_CANCELLED; what < MISHAPS; what++)
    assert_true(outcomes[what][false] > 0 && outcomes[what][true] > 0);
}
