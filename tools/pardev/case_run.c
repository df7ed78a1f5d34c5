/* Runs a test_case, and compares what comes back with what it expects. */
#include <string.h>

#include "compare.h"
#include "support/check.h"
#include "support/job.h"

static pdv_error *compare_part(const test_case *test, int output, int replica, pdv_tensor *part) {
  char label[64];
  snprintf(label, sizeof label, "output %d, replica %d", output, replica);
  return compare_tensor(part, case_part(&test->outputs.values[output], replica), test->allowed,
                        label);
}

static pdv_error *compare_output(pdv_scope *s, const test_case *test, int output,
                                 pdv_tensor *actual) {
  pdv_error *error = NULL;
  pdv_device *parallel = pdv_scope_device(s);
  int first = pdv_device_first_replica(parallel);
  for (int i = 0; i < pdv_device_component_count(parallel) && !error; i++)
    error = compare_part(test, output, first + i, pdv_unpack(s, actual, i));
  return error;
}

/* `read` updates nothing, yet takes nothing but a variable. */
static bool needs_variable(const test_case *test, int input) {
  return is_updated(test, input) || strcmp(test->op, "read") == 0;
}

/* An op without outputs is judged by the variables that it updates, unless the case lists none. */
static int collect_variables(pdv_scope *s, const test_case *test, pdv_tensor *const *inputs,
                             pdv_tensor **out_values) {
  int count = 0;
  for (int i = 0; i < test->inputs.count && test->outputs.count > 0; i++) {
    if (is_updated(test, i)) out_values[count++] = pdv_read(s, inputs[i]);
  }
  return count;
}

static pdv_error *compare_counts(const test_case *test, int count) {
  if (count == test->outputs.count) return NULL;
  return MISMATCH("got %d outputs, expected %d", count, test->outputs.count);
}

static pdv_error *compare_outputs(pdv_scope *s, const test_case *test, pdv_tensor *const *inputs,
                                  pdv_tensor *const *outputs, int count) {
  pdv_tensor *variables[UPDATED_INPUT_BITS];
  if (count == 0) {
    count = collect_variables(s, test, inputs, variables);
    outputs = variables;
  }
  pdv_error *error = compare_counts(test, count);
  for (int i = 0; i < count && !error; i++) error = compare_output(s, test, i, outputs[i]);
  return error;
}

static pdv_tensor *make_input(pdv_scope *s, pdv_device *parallel, const case_value *value) {
  pdv_tensor *parts[PDV_MAX_REPLICAS];
  int replicas = pdv_device_component_count(parallel);
  for (int i = 0; i < replicas; i++) {
    const case_tensor *part = case_part(value, pdv_device_first_replica(parallel) + i);
    pdv_scope_set_device(s, pdv_device_component(parallel, i));
    parts[i] = pdv_constant(s, part->dtype, part->rank, part->dims, part->data);
  }
  pdv_scope_set_device(s, parallel);
  return pdv_pack(s, parts, replicas);
}

/* Where the op leaves it to the caller and the case lists none, there is one for each input. */
static int output_count(const test_case *test) {
  if (test->def && test->def->output_count != PDV_ANY_COUNT) return test->def->output_count;
  return test->error != PDV_OK ? test->inputs.count : test->outputs.count;
}

static pdv_error *run_op(pdv_scope *s, const test_case *test, pdv_tensor *const *inputs) {
  int count = output_count(test);
  pdv_tensor **outputs = allocate_or_exit(count, sizeof(pdv_tensor *));
  pdv_error *outcome = pdv_execute(s, test->op, inputs, test->inputs.count, test->attrs,
                                   test->attr_count, outputs, count);
  /* An op has failed if it has on any replica, but only a collective tells the other processes. */
  outcome = job_first_error(with_queued_errors(s, outcome));
  pdv_error *verdict = compare_errors(outcome, test->error);
  if (!verdict && !outcome) verdict = compare_outputs(s, test, inputs, outputs, count);

  pdv_error_release(outcome);
  for (int i = 0; i < count; i++) pdv_tensor_release(outputs[i]);
  free(outputs);
  return verdict;
}

static pdv_error *run_packed(const test_case *test, pdv_device *parallel) {
  pdv_scope *s = pdv_scope_open(parallel);
  pdv_tensor **inputs = allocate_or_exit(test->inputs.count, sizeof(pdv_tensor *));
  for (int i = 0; i < test->inputs.count; i++) {
    inputs[i] = make_input(s, parallel, &test->inputs.values[i]);
    if (needs_variable(test, i)) inputs[i] = pdv_variable(s, inputs[i]);
  }
  /* Trouble with the inputs is not the op's error, and so never the one that a case expects. */
  pdv_error *verdict = job_first_error(pdv_error_retain(pdv_scope_error(s)));
  if (!verdict) verdict = run_op(s, test, inputs);
  free(inputs);
  pdv_scope_fail(s, verdict);
  return pdv_scope_close(s);
}

typedef struct replica_run {
  const test_case *test;
  pdv_error *verdicts[PDV_MAX_REPLICAS];
} replica_run;

/* The scope does not fail, or the others would be cancelled before they got errors of their own. */
static void run_on_replica(pdv_scope *s, void *arg) {
  replica_run *run = arg;
  const test_case *test = run->test;
  int replica = pdv_scope_replica(s);
  int count = output_count(test);
  pdv_tensor **inputs = allocate_or_exit(test->inputs.count + count, sizeof(pdv_tensor *));
  pdv_tensor **outputs = inputs + test->inputs.count;
  for (int i = 0; i < test->inputs.count; i++) {
    const case_tensor *part = case_part(&test->inputs.values[i], replica);
    inputs[i] = pdv_constant(s, part->dtype, part->rank, part->dims, part->data);
  }
  pdv_error *outcome = pdv_execute(s, test->op, inputs, test->inputs.count, test->attrs,
                                   test->attr_count, outputs, count);
  outcome = with_queued_errors(s, outcome);
  pdv_error *verdict = compare_errors(outcome, test->error);
  if (!verdict && !outcome) verdict = compare_counts(test, count);
  for (int i = 0; i < count; i++) {
    if (!verdict && !outcome) verdict = compare_part(test, i, replica, outputs[i]);
    pdv_tensor_release(outputs[i]);
  }
  run->verdicts[replica] = verdict;
  pdv_error_release(outcome);
  free(inputs);
}

static pdv_error *run_apart(const test_case *test, pdv_device *parallel) {
  replica_run run = {.test = test};
  pdv_error *verdict = pdv_parallel_run(parallel, run_on_replica, &run, NULL);
  for (int replica = 0; replica < test->replicas; replica++) {
    if (!verdict) verdict = pdv_error_retain(run.verdicts[replica]);
    pdv_error_release(run.verdicts[replica]);
  }
  return verdict;
}

/* The parts of a parallel tensor have one dtype. */
static bool can_pack(const case_values *inputs) {
  for (const case_value *value = inputs->values; value < inputs->values + inputs->count; value++) {
    for (int part = 1; part < value->part_count; part++)
      if (value->parts[part].dtype != value->parts[0].dtype) return false;
  }
  return true;
}

pdv_error *case_run(const test_case *test, pdv_device *parallel) {
  return job_first_error(can_pack(&test->inputs) ? run_packed(test, parallel)
                                                 : run_apart(test, parallel));
}
