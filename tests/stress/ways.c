#include "stress/ways.h"

#include <pardev/testing.h>
#include <string.h>

#include "base/error.h"

const char *way_name(way chosen) {
  static const char *const names[WAYS] = {"op by op", "as a function",
                                          "as a function in a callback", "in a callback",
                                          "on attached threads"};
  return names[chosen];
}

static pdv_error *record(run *self, pdv_context *context) {
  pdv_scope *r = pdv_function_begin(context, self->function);
  /* One variable is passed, and the other captured. */
  pdv_tensor *variables[VARIABLES] = {pdv_variable_parameter(r, PDV_FLOAT32), self->variables[1]};
  operands on = {.variables = variables};
  perform(r, &self->plan, &self->trouble, &on);
  return pdv_function_end(r, on.registers, REGISTERS);
}

static bool is_recorded(const run *self) {
  return self->way == AS_FUNCTION || self->way == FUNCTION_IN_CALLBACK;
}

/* `s` stands for `count` replicas. */
static void compute(run *self, pdv_scope *s, int count) {
  operands on = {.variables = self->variables, .group = self->trouble.group};
  if (is_recorded(self))
    pdv_invoke(s, self->function, self->variables, 1, on.registers, REGISTERS);
  else
    perform(s, &self->plan, &self->trouble, &on);

  int first = pdv_scope_replica(s);
  pdv_error *unread = NULL;
  for (int i = 0; i < REGISTERS; i++) {
    pdv_scope *reader = pdv_scope_nest(s);
    pdv_scope_set_executor(reader, NULL);
    pdv_error *error =
        read_value(reader, on.registers[i], self->plan.length, first, &self->results[i]);
    error = pdvi_error_first(error, pdv_scope_close(reader));
    for (int r = first; r < first + count; r++) self->has_result[i][r] = !error;
    unread = pdvi_error_first(unread, error);
  }
  pdv_scope_fail(s, unread);
}

static void compute_as_replica(pdv_scope *s, void *arg) { compute(arg, s, 1); }

typedef struct own_threads {
  run *run;
  pdv_error *errors[MOST_REPLICAS];
} own_threads;

static pdv_error *attach_and_compute(int replica, void *arg) {
  own_threads *threads = arg;
  const trouble *what = &threads->run->trouble;
  pdv_scope *s = NULL;
  pdv_error *error = pdv_attach(what->layout->top, replica, what->scope, &s);
  if (!error) compute(threads->run, s, 1);
  threads->errors[replica] = error ? error : pdv_detach(s);
  return NULL;
}

/* Chooses among the threads' errors as a run would. */
static pdv_error *run_on_own_threads(run *self) {
  own_threads threads = {self, {NULL}};
  pdv_error *error = pdv_test_threads(self->plan.replicas, attach_and_compute, &threads);
  for (int r = 0; r < self->plan.replicas; r++) error = pdvi_error_prefer(error, threads.errors[r]);
  return error;
}

static pdv_error *run_and_wait(run *self, pdv_scope *s) {
  if (self->way == ON_ATTACHED_THREADS) return run_on_own_threads(self);
  if (self->way >= FUNCTION_IN_CALLBACK)
    return pdv_parallel_run(self->trouble.layout->top, compute_as_replica, self,
                            &(pdv_run_options){sizeof(pdv_run_options), .limit = s});
  pdv_executor *executor = self->trouble.executor;
  pdv_scope_set_executor(s, executor);
  compute(self, s, self->plan.replicas);
  pdv_error *error = executor ? pdv_executor_wait(executor, NULL) : NULL;
  return pdvi_error_first(error, pdv_error_retain(pdv_scope_error(s)));
}

pdv_error *carry_out(run *self, pdv_scope *s) {
  pdv_context *context = pdv_device_context(self->trouble.layout->top);
  memset(self->has_result, 0, sizeof self->has_result);
  if (!is_recorded(self)) return run_and_wait(self, s);
  pdv_error *error = record(self, context);
  if (error) return error;
  error = run_and_wait(self, s);
  return pdvi_error_first(pdv_function_remove(context, self->function), error);
}
