/* Recording, planning, calling and differentiating, when the host is short of memory. */
#include "base/error.h"
#include "graph/functions.h"
#include "support/shortage.h"

static pdv_device *device;

static pdv_error *record(bool is_placed) {
  pdv_scope *r = pdv_function_begin(rig.context, "step");
  pdv_tensor *x = pdv_parameter(r, PDV_FLOAT32);
  pdv_watch(r, &x, 1);
  pdv_tensor *y = branch(r, pdv_greater(r, x, floats(r, "0")), "square", "square", x);
  pdv_gradients(r, y, &x, 1, &y);
  pdv_tensor *low = pdv_allreduce(r, y, PDV_MIN);
  pdv_tensor *also_low = pdv_allreduce(r, x, PDV_MIN);
  if (is_placed) pdv_scope_set_device(r, cpu(1));
  return pdv_function_end(r, LIST(pdv_neg(r, pdv_add(r, low, also_low))));
}

static pdv_error *record_and_call(void) {
  pdv_error *error = record(device != rig.parallel);
  if (error) return error;
  pdv_scope *s = pdv_scope_open(device);
  pdv_tensor *result = call(s, "step", LIST(floats(s, "3")));
  float value = 0;
  error = pdv_tensor_read(device == rig.parallel ? pdv_unpack(s, result, 1) : result, &value,
                          sizeof value);
  if (!error && value != -9) error = pdv_error_new(PDV_INTERNAL, "%g", value);
  error = pdvi_error_first(error, pdv_scope_close(s));
  return pdvi_error_first(error, pdv_function_remove(rig.context, "step"));
}

/* Spare records would hide the allocations. */
static void recover_and_cool_down(void) {
  assert_int_equal(pdv_function_list(rig.context, NULL, 0), 1);
  EXPECT_OK(record_and_call());
  AWAIT(others_are_asleep());
  pdv_context_clear_caches(rig.context);
}

static void sweep_on(pdv_device *chosen) {
  device = chosen;
  DEFINE("square", pdv_mul(r, x, x));
  recover_and_cool_down();
  sweep(record_and_call, recover_and_cool_down);
  device = NULL;
}

TEST(a_function_on_replicas_fails_cleanly_and_works_once_memory_is_back) {
  open_parallel(2);
  sweep_on(rig.parallel);
}

TEST(so_does_one_in_partitions) {
  open_context(2);
  sweep_on(cpu(0));
}
