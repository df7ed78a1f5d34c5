/* Executors, and callers on several threads at once. */
#include <pthread.h>

#include "contract.h"
#include "support/check.h"

#define NOT_THREAD_SAFE "slots or kernels share state between queues, and do not lock it"

enum { CALLERS = 4, ROUNDS = 12 };

static void pending_chain(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane async = open_async_lane(s, t);
  pdv_tensor *x = upload(async.scope, p);
  pdv_tensor *sum = late(async.scope, t, x);
  for (int i = 0; i < ROUNDS; i++) sum = pdv_add(async.scope, sum, x);
  expect(s, sum, p, ROUNDS + 1, "the end of a chain of pending ops");
  close_lane(s, async);
}

/* An elementwise op takes over the memory of an input that nothing else holds. */
static void in_place(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane async = open_async_lane(s, t);
  pdv_tensor *x = upload(async.scope, p);
  pdv_tensor *minus_one = pdv_scalar(async.scope, PDV_FLOAT32, -1);
  pdv_tensor *sum = late(async.scope, t, x);
  for (int i = 0; i < ROUNDS; i++) {
    pdv_scope *round = pdv_scope_nest(async.scope);
    pdv_tensor *negative = pdv_neg(round, pdv_relu(round, pdv_add(round, x, sum)));
    pdv_tensor *minus_next = pdv_sub(round, negative, x);
    sum = pdv_mul(async.scope, minus_one, minus_next);
    pdv_scope_fail(s, pdv_scope_close(round));
  }
  expect(s, sum, p, 2 * ROUNDS + 1, "the end of a chain of temporaries");
  close_lane(s, async);
}

static void two_executors(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  lane lanes[] = {open_async_lane(s, t), open_async_lane(s, t)};
  pdv_tensor *x = upload(s, p);
  pdv_tensor *sum = late(lanes[1].scope, t, x);
  for (int i = 0; i < ROUNDS; i++) sum = pdv_add(lanes[i % 2].scope, sum, x);
  expect(s, sum, p, ROUNDS + 1, "a sum that two executors took turns at");
  for (int i = 0; i < 2; i++) close_lane(s, lanes[i]);
}

typedef struct caller {
  trial trial;
  pdv_tensor *shared; /* with the pattern `common` */
  pattern common;
  void (*round)(pdv_scope *s, const struct caller *self);
  pthread_t thread;
  pdv_error *error;
} caller;

static void *call_in_rounds(void *arg) {
  caller *self = arg;
  for (int i = 0; i < ROUNDS && !self->error; i++, self->trial.seed++) {
    pdv_scope *s = pdv_scope_open(self->trial.device);
    self->round(s, self);
    self->error = pdv_scope_close(s);
  }
  return NULL;
}

static void run_callers(pdv_scope *s, caller model) {
  caller callers[CALLERS];
  for (int i = 0; i < CALLERS; i++) {
    callers[i] = model;
    callers[i].trial.seed = random_bits(model.trial.seed, i);
    if (pthread_create(&callers[i].thread, NULL, call_in_rounds, &callers[i]) != 0)
      errx(EXIT_FAILURE, "cannot start a thread");
  }
  for (int i = 0; i < CALLERS; i++) {
    pthread_join(callers[i].thread, NULL);
    pdv_scope_fail(s, callers[i].error);
  }
}

static void work_alone(pdv_scope *s, const caller *self) {
  expect_working(s, &self->trial);
  pdv_context_clear_caches(self->trial.context); /* so that the threads allocate and free */
}

static void callers_apart(pdv_scope *s, const trial *t) {
  run_callers(s, (caller){.trial = *t, .round = work_alone});
}

static void read_shared(pdv_scope *s, const caller *self) {
  expect(s, pdv_add(s, self->shared, self->shared), self->common, 2, "a thread's result");
}

static void callers_share_an_input(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  run_callers(s, (caller){*t, late(s, t, upload(s, p)), p, .round = read_shared});
}

static void update_shared(pdv_scope *s, const caller *self) {
  pdv_assign_add(s, self->shared, upload(s, self->common));
}

static void callers_share_a_variable(pdv_scope *s, const trial *t) {
  pattern p = pattern_of(t, USUAL_COUNT, 0);
  pdv_tensor *variable = pdv_variable(s, upload(s, p));
  run_callers(s, (caller){*t, variable, p, .round = update_shared});
  expect(s, variable, p, CALLERS * ROUNDS + 1, "a variable that several threads updated");
}

const contract async_contracts[] = {
    {"pending-chain", pending_chain,
     .suspect = "a slot or kernel needs the thread that registered the device"},
    {"in-place", in_place, .suspect = "an elementwise kernel cannot write over one of its inputs"},
    {"two-executors", two_executors, .suspect = "`wait_fence` cannot take another thread's fence"},
    {"callers-apart", callers_apart, .suspect = NOT_THREAD_SAFE},
    {"callers-share-an-input", callers_share_an_input,
     .suspect = "one fence cannot be waited for by several threads at once"},
    {"callers-share-a-variable", callers_share_a_variable, .suspect = NOT_THREAD_SAFE},
    {0},
};
