/* Several threads run seeded programs with faults and cancellations on shared, nested devices. Each
 * has a variable of its own, and a serial model of what every replica of it must hold. */
#include "support/harness.h"
#include "support/mock_device.h"

enum { WORKERS = 4, ROUNDS = 120, MOST_STEPS = 6 };

typedef struct step {
  enum { ADD, ADD_SUM, ADD_DOUBLE, STEP_KINDS } kind;
  float amount;
} step;

typedef struct program {
  pdv_tensor *variable;
  step steps[MOST_STEPS];
  int length;
  int fault_at; /* the step whose input fails, or -1 */
  int faulty_replica;
  int cancel_at; /* the step before which the scope is cancelled, or -1 */
} program;

typedef struct worker {
  uint64_t seed, random;
  pdv_device *device;
  pdv_executor *executor;
  double model;
  int failures;
} worker;

static int draw(worker *self, int bound) {
  self->random = self->random * 6364136223846793005U + 1442695040888963407U;
  return (int)(self->random >> 33) % bound;
}

static program draw_program(worker *self, pdv_tensor *variable) {
  program drawn = {.variable = variable, .length = 1 + draw(self, MOST_STEPS)};
  for (int i = 0; i < drawn.length; i++) {
    drawn.steps[i].kind = draw(self, STEP_KINDS);
    drawn.steps[i].amount = (float)draw(self, 9);
  }
  int trouble = draw(self, 6);
  drawn.fault_at = trouble == 0 ? draw(self, drawn.length) : -1;
  drawn.cancel_at = trouble == 1 ? draw(self, drawn.length) : -1;
  drawn.faulty_replica = draw(self, pdv_device_replica_count(self->device));
  return drawn;
}

static void perform(pdv_scope *s, void *arg) {
  const program *plan = arg;
  for (int i = 0; i < plan->length; i++) {
    if (i == plan->cancel_at) pdv_scope_cancel(s);
    pdv_tensor *x = long_vector(s, plan->steps[i].amount);
    if (i == plan->fault_at) x = fail_on(s, x, REPLICA(plan->faulty_replica));
    pdv_tensor *delta = plan->steps[i].kind == ADD       ? pdv_identity(s, x)
                        : plan->steps[i].kind == ADD_SUM ? pdv_allreduce(s, x, PDV_SUM)
                                                         : pdv_add(s, x, x);
    pdv_scope_drop(s, x);
    pdv_assign_add(s, plan->variable, delta);
  }
}

static double model_after(const worker *self, const program *plan, int steps) {
  const int factors[] = {[ADD] = 1, [ADD_SUM] = pdv_device_replica_count(self->device), 2};
  double value = self->model;
  for (int i = 0; i < steps; i++)
    value += plan->steps[i].amount * (double)factors[plan->steps[i].kind];
  return value;
}

static pdv_error *carry_out(worker *self, program *plan) {
  int way = draw(self, 3);
  if (way == 0) return pdv_parallel_run(self->device, perform, plan, NULL);
  pdv_scope *s = pdv_scope_open(self->device);
  pdv_scope_set_executor(s, way == 1 ? self->executor : NULL);
  perform(s, plan);
  pdv_scope_fail(s, pdv_executor_wait(self->executor, NULL));
  return pdv_scope_close(s);
}

/* A troubled program leaves all replicas after the same step, or the variable poisoned. */
static bool agrees_with_model(worker *self, const program *plan, pdv_error *error) {
  bool is_troubled = plan->fault_at >= 0 || plan->cancel_at >= 0;
  pdv_code wanted = plan->fault_at >= 0 ? PDV_DATA_LOSS : is_troubled ? PDV_CANCELLED : PDV_OK;
  if (pdv_error_code(error) != wanted) return false;
  if (plan->fault_at >= 0 && pdv_error_replica(error) != plan->faulty_replica) return false;
  self->failures += is_troubled;

  pdv_scope *s = pdv_scope_open(self->device);
  double value = value_of(pdv_read(s, plan->variable));
  pdv_code read = pdv_error_code(pdv_scope_error(s));
  pdv_error_release(pdv_scope_close(s));
  if (is_troubled && read == PDV_FAILED_PRECONDITION) {
    s = pdv_scope_open(self->device);
    pdv_assign(s, plan->variable, long_vector(s, 0));
    self->model = 0;
    return !pdv_scope_close(s);
  }
  int most = plan->fault_at >= 0 ? plan->fault_at : is_troubled ? plan->cancel_at : plan->length;
  int steps = is_troubled ? 0 : most;
  while (steps <= most && value != model_after(self, plan, steps)) steps++;
  self->model = value;
  return steps <= most;
}

static pdv_error *work(void *arg) {
  worker *self = arg;
  pdv_scope *s = pdv_scope_open(self->device);
  pdv_tensor *variable = pdv_variable(s, long_vector(s, 0));
  for (int round = 0; round < ROUNDS && !pdv_scope_error(s); round++) {
    program plan = draw_program(self, variable);
    pdv_error *error = carry_out(self, &plan);
    if (!agrees_with_model(self, &plan, error))
      pdv_scope_fail(s, pdv_error_new(PDV_INTERNAL, "seed %d, round %d: \"%s\", and %.400s",
                                      (int)self->seed, round, pdv_error_message(error),
                                      text_of(variable).text));
    pdv_error_release(error);
    if (draw(self, 20) == 0) pdv_context_clear_caches(rig.context);
  }
  return pdv_scope_close(s);
}

TEST(every_program_ends_as_its_serial_model_says) {
  open_parallel(2);
  add_mock("MOCK");
  logger_over(cpu(1));
  pdv_device *nested = parallel_over("PARALLEL:0,MOCK:0,LOG:0");
  pdv_device *devices[WORKERS] = {nested, nested, logger_over(nested), rig.parallel};
  const char *chosen = getenv("STRESS_SEED");
  static worker workers[WORKERS];
  int threads[WORKERS];
  for (int i = 0; i < WORKERS; i++) {
    uint64_t seed = chosen ? strtoull(chosen, NULL, 10) : 1;
    workers[i] = (worker){.seed = seed, .random = seed * WORKERS + i, .device = devices[i]};
    pdv_executor_options options = {.size = sizeof options, .in_flight_limit = 3 + 10 * i};
    EXPECT_OK(pdv_executor_create(rig.context, &options, &workers[i].executor));
    threads[i] = start_thread(work, &workers[i]);
  }
  for (int i = 0; i < WORKERS; i++) {
    EXPECT_OK(join_thread(threads[i]));
    EXPECT_OK(pdv_executor_close(workers[i].executor));
    assert_true(workers[i].failures > 0);
  }
}
