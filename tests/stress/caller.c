#include "stress/caller.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "support/threads.h"

enum { MOST_PROGRAMS_A_LAYOUT = 30 };

void print_caller(const caller *self) {
  const trouble *what = &self->run.trouble;
  fprintf(stderr, "caller %d, program %ld: %s%s, with %s (step %d, replica %d, %g s)\n",
          self->index, (long)self->tally.programs, way_name(self->run.way),
          what->executor ? ", async" : "", trouble_name(what->kind), what->step, what->replica,
          what->seconds);
  if (self->layout.top) print_device(self->layout.top);
  fputs(": ", stderr);
  print_program(&self->run.plan);
}

/* See is_fair_outcome. Takes the error if it is that refusal. */
static bool should_retry(pdv_error *error) {
  if (pdv_error_code(error) != PDV_UNAVAILABLE) return false;
  pdv_error_release(error);
  nap(1e-4);
  return true;
}

/* Makes the variable, or heals it. */
static pdv_error *zero_variable(caller *self, int v) {
  pdv_tensor **variable = &self->run.variables[v];
  int length = self->run.plan.length;
  for (int r = 0; r < MOST_REPLICAS; r++)
    memset(self->model.variables[v].of[r], 0, length * sizeof(float));
  pdv_error *error = NULL;
  do {
    pdv_scope *s = pdv_scope_open(self->layout.top);
    pdv_tensor *zeros = pdv_full(s, PDV_FLOAT32, 1, (int64_t[]){length}, 0);
    pdv_tensor *made = *variable ? NULL : pdv_variable(s, zeros);
    if (!made) pdv_assign(s, *variable, zeros);
    if (made && !pdv_scope_error(s)) *variable = pdv_tensor_retain(made);
    error = pdv_scope_close(s);
  } while (should_retry(error));
  return error;
}

static pdv_error *read_variable(caller *self, int v) {
  const program *plan = &self->run.plan;
  pdv_error *error = NULL;
  do {
    pdv_scope *s = pdv_scope_open(self->layout.top);
    pdv_tensor *x = pdv_read(s, self->run.variables[v]);
    pdv_scope_fail(s, read_value(s, x, plan->length, 0, &self->seen));
    if (!pdv_scope_error(s))
      pdv_scope_fail(s, swap_tensor(self->commons, x, plan->length, &self->seen));
    error = pdv_scope_close(s);
  } while (should_retry(error));
  return error;
}

/* A failure leaves all replicas of a variable after the same step, or the variable poisoned. */
static pdv_error *check_variable(caller *self, int v, bool has_failed) {
  const program *plan = &self->run.plan;
  pdv_error *error = read_variable(self, v);
  if (has_failed && pdv_error_code(error) == PDV_FAILED_PRECONDITION) {
    pdv_error_release(error);
    return zero_variable(self, v);
  }
  if (error) return error;
  for (int r = 0; r < plan->replicas; r++)
    memcpy(self->model.variables[v].of[r], self->seen.of[r], plan->length * sizeof(float));
  uint64_t hash = hash_value(&self->seen, plan->replicas, plan->length);
  int most = most_steps_done(&self->run.trouble, plan);
  for (int done = has_failed ? 0 : most; done <= most; done++)
    if (hash == self->model.history[v][done]) return NULL;
  return pdv_error_new(PDV_INTERNAL, "variable %d is not as the model has it%s", v,
                       has_failed ? " after any step that could have run" : "");
}

static pdv_error *check_registers(const caller *self) {
  const run *ended = &self->run;
  for (int x = 0; x < REGISTERS; x++)
    for (int r = 0; r < ended->plan.replicas; r++)
      for (int i = 0; ended->has_result[x][r] && i < ended->plan.length; i++) {
        float got = ended->results[x].of[r][i];
        float wanted = self->model.registers[x].of[r][i];
        if (got != wanted)
          return pdv_error_new(PDV_INTERNAL, "r%d[%d] on replica %d is %.9g, and not %.9g", x, i, r,
                               got, wanted);
      }
  return NULL;
}

static pdv_error *judge(caller *self, pdv_error *outcome) {
  const trouble *what = &self->run.trouble;
  self->tally.ops += outcome ? 0 : count_ops(&self->run.plan);
  self->tally.failed += outcome != NULL;
  self->tally.refused += pdv_error_code(outcome) == PDV_UNAVAILABLE;

  model_run(&self->model, &self->run.plan);
  pdv_error *error = is_fair_outcome(what, outcome)
                         ? check_registers(self)
                         : pdv_error_new(PDV_INTERNAL, "this outcome is not allowed");
  for (int v = 0; !error && what->kind != REMOVE_DEVICE && v < VARIABLES; v++)
    error = check_variable(self, v, outcome != NULL);
  if (!error) return NULL;
  pdv_error *finding =
      pdv_error_new(PDV_INTERNAL, "%s\nthe program ended with %s, replica %d: %s",
                    pdv_error_message(error), pdv_code_name(pdv_error_code(outcome)),
                    pdv_error_replica(outcome), pdv_error_message(outcome));
  pdv_error_release(error);
  return finding;
}

/* Leaves the program without members if another caller has a group of the same ones. */
static pdv_error *draw_group(caller *self) {
  program *plan = &self->run.plan;
  unsigned members = 1 + draw(&self->random, (1 << plan->replicas) - 1);
  int replicas[MOST_REPLICAS];
  int count = 0;
  for (int r = 0; r < plan->replicas; r++)
    if (members >> r & 1) replicas[count++] = r;
  pdv_error *error = pdv_group_create(self->layout.top, replicas, count, &self->run.trouble.group);
  if (!error) plan->members = members;
  if (pdv_error_code(error) != PDV_ALREADY_EXISTS) return error;
  self->run.trouble.group = 0;
  pdv_error_release(error);
  return NULL;
}

static pdv_error *draw_run(caller *self, pdv_executor *executor) {
  run *next = &self->run;
  next->way = draw(&self->random, 4) ? (way)draw(&self->random, WAYS) : OP_BY_OP;
  /* Threads of two callers that attached to one device would pair up with each other. */
  if (next->way == ON_ATTACHED_THREADS && !self->layout.made_count) next->way = IN_CALLBACK;
  bool is_async = draw(&self->random, 2) && next->way <= AS_FUNCTION;
  next->trouble = (trouble){.layout = &self->layout, .executor = is_async ? executor : NULL};
  next->plan.members = 0;
  pdv_error *error = next->way >= IN_CALLBACK ? draw_group(self) : NULL;
  draw_steps(&next->plan, &self->random,
             next->way >= IN_CALLBACK ? STEP_KINDS : KINDS_FOR_ANY_SCOPE);
  draw_trouble(&next->trouble, &next->plan, &self->random);
  /* The limit of an attach ends only its wait for the other threads. */
  if (next->way == ON_ATTACHED_THREADS && is_at_a_step(&next->trouble))
    next->trouble.kind = FAILING_OP;
  return error;
}

static pdv_error *run_a_program(caller *self, pdv_executor *executor) {
  trouble *what = &self->run.trouble;
  self->tally.programs++;
  atomic_fetch_add_explicit(&self->heartbeat, 1, memory_order_relaxed);
  pdv_error *error = draw_run(self, executor);
  if (error) return error;

  pdv_scope *s = pdv_scope_open(self->layout.top);
  error = begin_trouble(what, s);
  if (error) return pdvi_error_first(error, pdv_scope_close(s));
  pdv_error *outcome = carry_out(&self->run, s);
  error = end_trouble(what);
  pdv_error_release(pdv_scope_close(s));

  if (!error && what->group && what->kind != REMOVE_GROUP)
    error = pdv_group_remove(self->layout.top, what->group);
  if (!error) error = judge(self, outcome);
  pdv_error_release(outcome);
  return error ? error : do_a_chore(self->commons, &self->random);
}

static pdv_error *use_layout(caller *self, pdv_executor *executor) {
  /* Either side of the sizes that fit in a handle, and in a collective's entry. */
  static const int lengths[] = {1, 3, 8, 9, 9, 54, 55, 55, 300, 300, LONGEST_VECTOR};
  self->run.plan.length = lengths[draw(&self->random, PDVI_COUNT_OF(lengths))];
  self->run.plan.replicas = pdv_device_replica_count(self->layout.top);
  self->run.trouble.kind = NO_TROUBLE;
  pdv_error *error = NULL;
  for (int v = 0; !error && v < VARIABLES; v++) error = zero_variable(self, v);
  for (int left = 1 + draw(&self->random, MOST_PROGRAMS_A_LAYOUT);
       !error && left && self->run.trouble.kind != REMOVE_DEVICE; left--)
    error = run_a_program(self, executor);
  return error;
}

static pdv_error *live_on_a_layout(caller *self) {
  pdv_context *context = self->commons->context;
  pdv_executor_options options = {sizeof options, .in_flight_limit = 2 << draw(&self->random, 8)};
  pdv_executor *executor = NULL;
  self->tally.layouts++;
  pdv_error *error = draw_layout(&self->commons->devices, &self->random, &self->layout);
  if (error) return error;
  pdv_device *top = pdv_device_retain(self->layout.top);
  error = pdv_executor_create(context, &options, &executor);
  if (!error) error = add_helpers(context);
  if (!error) error = use_layout(self, executor);
  if (error) return error;

  self->layout.top = NULL;
  error = remove_layout(&self->layout, self->run.trouble.kind == REMOVE_DEVICE);
  pdv_device_release(top);
  for (int v = 0; v < VARIABLES; v++) pdv_tensor_release(self->run.variables[v]);
  memset(self->run.variables, 0, sizeof self->run.variables);
  error = pdvi_error_first(error, remove_helpers(context));
  return pdvi_error_first(error, pdv_executor_close(executor));
}

pdv_error *caller_work(caller *self, int64_t ops) {
  snprintf(self->run.function, sizeof self->run.function, "caller %d", self->index);
  pdv_error *error = NULL;
  while (!error && self->tally.ops < ops) error = live_on_a_layout(self);
  return error;
}
