/* What a failure in one process leaves of a mirrored variable. */
#include "base/error.h"
#include "cluster/fleets.h"

typedef enum way { SYNC, ASYNC, IN_A_RUN, IN_A_FUNCTION, WAYS } way;

static void add_sum(pdv_scope *s, void *variable) {
  pdv_tensor *one = pdv_exp(s, pdv_mul(s, variable, number(s, 0)));
  pdv_assign_add(s, variable, pdv_allreduce(s, one, PDV_SUM));
}

static pdv_error *take_step(pdv_device *device, pdv_tensor *variable, way how) {
  if (how == IN_A_RUN) return pdv_parallel_run(device, add_sum, variable, NULL);
  pdv_executor *executor = NULL;
  if (how == ASYNC) REQUIRE_OK(pdv_executor_create(pdv_device_context(device), NULL, &executor));
  pdv_scope *s = pdv_scope_open(device);
  pdv_scope_set_executor(s, executor);
  if (how == IN_A_FUNCTION)
    pdv_invoke(s, "step", &variable, 1, NULL, 0);
  else
    add_sum(s, variable);
  pdv_error *error = pdv_scope_close(s);
  return pdvi_error_first(error, pdv_executor_close(executor));
}

/* The op fails on every replica of process 1, so nothing there shows that the others went on. */
static void fail_in_process_1(process *p, const char *op, bool is_after_the_sum) {
  pdv_device *device = NULL;
  REQUIRE_OK(pdv_fault_device_create(p->device, &device));
  pdv_scope *s = pdv_function_begin(p->context, "step");
  add_sum(s, pdv_variable_parameter(s, PDV_FLOAT32));
  REQUIRE_OK(pdv_function_end(s, NULL, 0));
  s = pdv_scope_open(device);
  pdv_tensor *variable = pdv_variable(s, number(s, 0));
  for (way how = SYNC; how < WAYS; how++) {
    if (p->rank) REQUIRE_OK(pdv_fault_add(device, &(pdv_fault){sizeof(pdv_fault), .op = op}));
    REQUIRE_ERROR(take_step(device, variable, how),
                  p->rank || !is_after_the_sum ? PDV_UNAVAILABLE : PDV_OK);
    pdv_fault_clear(device);
    if (is_after_the_sum) {
      REQUIRE_ERROR(take_step(device, variable, how), PDV_FAILED_PRECONDITION,
                    "written on only some replicas");
      pdv_assign(s, variable, number(s, 0));
    }
    REQUIRE_OK(take_step(device, variable, how));
    pdv_tensor *spread =
        pdv_sub(s, pdv_allreduce(s, variable, PDV_MAX), pdv_allreduce(s, variable, PDV_MIN));
    REQUIRE_TENSOR(pdv_unpack(s, pdv_unpack(s, spread, 0), 0), "0");
  }
  REQUIRE_OK(pdv_scope_close(s));
}

static void fail_the_update(process *p) { fail_in_process_1(p, "assign_add", true); }
static void fail_before_the_sum(process *p) { fail_in_process_1(p, "allreduce", false); }

TEST(an_update_that_fails_in_one_process_fails_the_next_step_in_all) {
  in_processes("01", fail_the_update);
  in_processes("0011", fail_the_update);
}

TEST(a_failure_that_stops_the_update_everywhere_poisons_nothing) {
  in_processes("01", fail_before_the_sum);
  in_processes("0011", fail_before_the_sum);
}

PROCESS_TEST(nor_does_an_update_that_fails_in_the_only_process, "00") {
  pdv_scope *s = pdv_scope_open(p->device);
  pdv_tensor *variable = pdv_variable(s, number(s, 4));
  REQUIRE_FAILS(s, pdv_assign_add(s, variable, floats(s, "[1, 2]")), PDV_INVALID_ARGUMENT);
  REQUIRE_TENSOR(pdv_unpack(s, pdv_read(s, variable), 0), "4");
  REQUIRE_OK(pdv_scope_close(s));
}
