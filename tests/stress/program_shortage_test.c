/* A program with every kind of step, run in every way, when memory or threads are short. */
#include "base/error.h"
#include "stress/scarcity.h"
#include "stress/ways.h"
#include "support/harness.h"

enum { REPLICAS = 3, LENGTH = 60, STRIDE = 199 };

static run subject;
static model expected;
static layout nested;

static void plan_every_step(way chosen) {
  int kinds = chosen >= IN_CALLBACK ? STEP_KINDS : KINDS_FOR_ANY_SCOPE;
  subject = (run){chosen, {REPLICAS, LENGTH, .members = 5}, .function = "subject"};
  for (int i = 0; i < REGISTERS - 1 + kinds; i++) {
    step_kind kind = i < REGISTERS ? FRESH : (step_kind)(i - REGISTERS + 1);
    subject.plan.steps[subject.plan.step_count++] =
        (step){kind, i % REGISTERS,  (i + 2) % REGISTERS, (i + 1) % REGISTERS, i % VARIABLES,
               1,    0.5F + (float)i};
  }
  memset(&expected, 0, sizeof expected);
  model_run(&expected, &subject.plan);
}

static bool are_results_right(bool has_failed) {
  for (int x = 0; x < REGISTERS; x++)
    for (int r = 0; r < REPLICAS; r++)
      for (int i = 0; i < LENGTH; i++)
        if (subject.has_result[x][r] ? subject.results[x].of[r][i] != expected.registers[x].of[r][i]
                                     : !has_failed)
          return false;
  return true;
}

static pdv_error *run_with_variables(void) {
  pdv_scope *s = pdv_scope_open(nested.top);
  for (int v = 0; v < VARIABLES; v++)
    subject.variables[v] = pdv_variable(s, pdv_full(s, PDV_FLOAT32, 1, (int64_t[]){LENGTH}, 0));
  if (pdv_scope_error(s)) return pdv_scope_close(s);
  subject.trouble.scope = s;
  pdv_error *error = carry_out(&subject, s);
  if (!are_results_right(error)) error = pdvi_error_first(unless_right(NULL, false), error);
  return pdvi_error_first(error, pdv_scope_close(s));
}

static pdv_error *run_on_new_devices(void) {
  pdv_device *inner = NULL;
  nested = (layout){0};
  trouble *none = &subject.trouble;
  *none = (trouble){.layout = &nested};
  pdv_error *error = pdv_parallel_create(rig.context, "cpu:0-1", NULL, &inner);
  if (!error) error = pdv_parallel_create(rig.context, "cpu:2,PARALLEL:*", NULL, &nested.top);
  if (!error) error = pdv_group_create(nested.top, (int[]){0, 2}, 2, &none->group);
  if (!error && rig.is_async) error = pdv_executor_create(rig.context, NULL, &none->executor);
  if (!error) error = add_helpers(rig.context);
  if (!error) error = run_with_variables();
  error = pdvi_error_first(error, pdv_executor_close(none->executor));
  if (nested.top) error = pdvi_error_first(error, pdv_device_remove(nested.top));
  return inner ? pdvi_error_first(error, pdv_device_remove(inner)) : error;
}

static void sweep_way(way chosen) {
  plan_every_step(chosen);
  sweep_everything(run_on_new_devices, STRIDE);
}

TEST_IN_BOTH_MODES(op_by_op) { sweep_way(OP_BY_OP); }

TEST_IN_BOTH_MODES(as_a_function) { sweep_way(AS_FUNCTION); }

TEST(as_a_function_in_a_callback) { sweep_way(FUNCTION_IN_CALLBACK); }

TEST(in_a_callback) { sweep_way(IN_CALLBACK); }

TEST(on_attached_threads) { sweep_way(ON_ATTACHED_THREADS); }
