/* Results that must not depend on how far queued work has got. */
#include "support/harness.h"

static pdv_error *open_gate_soon(void *arg UNUSED) {
  nap(0.05);
  latch_signal(&probes.gate);
  return NULL;
}

TEST(a_variable_is_copied_onto_a_custom_device_after_its_queued_updates) {
  open_context(1);
  pdv_device *logger = logger_over(cpu(0));
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *v = pdv_variable(s, floats(s, "1"));
  EXPECT_OK(pdv_executor_wait(rig_executor(), NULL));
  pdv_assign(s, v, stick_on(s, floats(s, "2"), EVERY_REPLICA));
  start_thread(open_gate_soon, NULL);
  EXPECT_TENSOR(pdv_copy(s, v, logger), "{2}");
}

TEST(a_small_integer_op_is_pinned_even_if_its_input_is_pending) {
  open_context_with((pdv_context_options){.cpu_count = 2, .pin_small_integers = true});
  pdv_scope *s = async_scope_on(cpu(0));
  pdv_tensor *pending = stick_on(s, typed(s, PDV_INT32, "3"), EVERY_REPLICA);
  start_thread(open_gate_soon, NULL);
  pdv_scope_set_device(s, cpu(1));
  assert_ptr_equal(pdv_tensor_device(pdv_neg(s, pending)), cpu(0));
}

TEST(giving_up_on_an_op_that_is_only_queued_leaves_the_device_available) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{1|2}");
  pdv_scope *ahead = async_scope_on(rig.parallel);
  stick_on(ahead, x, EVERY_REPLICA);
  latch_wait(&probes.arrived, 2);
  EXPECT_FAILS(s, (pdv_scope_set_deadline(s, 0.01), pdv_neg(s, x)), PDV_DEADLINE_EXCEEDED);
  pdv_tensor *later = pdv_neg(ahead, x);
  latch_signal(&probes.gate);
  EXPECT_TENSOR(later, "{-1|-2}");
}

static pdv_code code_in_release;

static void use_parallel_device(void *arg UNUSED) {
  pdv_scope *s = pdv_scope_open(rig.parallel);
  pdv_scalar(s, PDV_FLOAT32, 1);
  pdv_error *error = pdv_scope_close(s);
  code_in_release = pdv_error_code(error);
  pdv_error_release(error);
}

TEST(a_caller_that_runs_a_share_counts_as_that_replicas_thread) {
  static const float value = 1;
  open_context_with((pdv_context_options){.cpu_count = 1, .cpu_layout = PDV_CPU_UNPINNED});
  rig.parallel = parallel_over("cpu:0");
  pdv_scope *host = sync_scope_on(cpu(0));
  pdv_tensor *borrowed = pdv_borrow(host, PDV_FLOAT32, 0, NULL, &value, use_parallel_device, NULL);
  pdv_tensor *part = pdv_variable(host, borrowed);
  pdv_scope_drop(host, borrowed);
  pdv_scope *s = sync_scope_on(rig.parallel);
  pdv_tensor *two = floats(s, "2");
  AWAIT(others_are_asleep());
  pdv_assign(s, pdv_pack(s, &part, 1), two);
  assert_int_equal(code_in_release, PDV_FAILED_PRECONDITION);
}
