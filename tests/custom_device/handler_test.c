/* Which device gets an op that names a custom device, or has inputs on one. */
#include "support/box_device.h"
#include "support/harness.h"

static box *first, *second;
static pdv_tensor *on_host, *on_first, *on_second;

/* A scope that requests nothing, and the matrix [[2]] on each device. */
static pdv_scope *open_boxes(void) {
  pdv_scope *s = open_cpus(2);
  first = add_box();
  second = add_box();
  on_host = floats(s, "[[2]]");
  on_first = pdv_copy(s, on_host, first->device);
  on_second = pdv_copy(s, on_host, second->device);
  pdv_scope_set_placement(s, "");
  return s;
}

static void expect_product_on(pdv_device *device, pdv_scope *s, pdv_tensor *a, pdv_tensor *b) {
  pdv_tensor *product = pdv_matmul(s, a, b);
  assert_string_equal(pdv_device_name(pdv_tensor_device(product)), pdv_device_name(device));
  EXPECT_TENSOR(product, "[[4]]");
}

static pdv_tensor *variable_on(pdv_device *device) {
  return pdv_variable(scope_on(device), on_host);
}

TEST_IN_BOTH_MODES(a_copy_uses_the_copy_slot_and_an_op_gets_plain_inputs_untouched) {
  pdv_scope *s = open_boxes();
  assert_true(first->copied_on == 1 && first->executed == 0);
  pdv_scope_set_device(s, first->device);
  expect_product_on(first->device, s, on_host, on_first);
  assert_true(first->copied_on == 1 && first->executed == 1);
  assert_string_equal(first->request, LOCAL "BOX:0");
}

TEST_IN_BOTH_MODES(without_custom_inputs_only_a_device_that_is_named_gets_the_op) {
  pdv_scope *s = open_boxes();
  expect_product_on(cpu(0), s, on_host, on_host);
  expect_product_on(second->device, scope_on(second->device), on_host, on_host);
  expect_product_on(second->device, scope_on(second->device), variable_on(cpu(1)), on_host);
  pdv_scope_set_placement(s, "BOX:*");
  EXPECT_FAILS(s, pdv_neg(s, on_host), PDV_INVALID_ARGUMENT, "BOX:*");
}

TEST_IN_BOTH_MODES(inputs_on_two_custom_devices_are_refused_whatever_is_requested) {
  pdv_scope *s = open_boxes();
  first->pin = PDV_PIN_YES;
  static const char *const requests[] = {"", "CPU:0", "BOX:0", "BOX:1"};
  for (int i = 0; i < COUNT_OF(requests); i++) {
    pdv_scope_set_placement(s, requests[i]);
    EXPECT_FAILS(s, pdv_matmul(s, on_first, on_second), PDV_INVALID_ARGUMENT, "matmul",
                 "BOX:0 and BOX:1");
  }
  assert_int_equal(first->executed + second->executed, 0);
}

TEST_IN_BOTH_MODES(a_pin_hook_that_says_yes_overrides_any_request) {
  open_boxes();
  first->pin = PDV_PIN_YES;
  expect_product_on(first->device, scope_on(second->device), on_first, on_host);
  expect_product_on(first->device, scope_on(cpu(1)), variable_on(cpu(1)), on_first);
  assert_string_equal(first->request, LOCAL "CPU:1");
}

TEST_IN_BOTH_MODES(a_pin_hook_that_says_no_leaves_the_op_to_the_named_device_or_a_plain_one) {
  pdv_scope *s = open_boxes();
  pdv_tensor *v = variable_on(first->device);
  EXPECT_OK(pdv_tensor_wait(v, NULL));
  first->pin = PDV_PIN_NO;
  expect_product_on(cpu(0), s, on_first, on_first);
  expect_product_on(cpu(0), s, v, on_first);
  expect_product_on(first->device, scope_on(first->device), on_first, on_first);
  expect_product_on(second->device, scope_on(second->device), on_first, on_first);
  EXPECT_FAILS(s, pdv_assign(s, v, on_host), PDV_INVALID_ARGUMENT, "BOX:0, and cannot move");
}

TEST_IN_BOTH_MODES(the_first_variable_decides_against_any_request) {
  pdv_scope *s = open_boxes();
  pdv_tensor *boxed = variable_on(first->device);
  pdv_tensor *plain = variable_on(cpu(1));
  expect_product_on(first->device, scope_on(cpu(0)), on_host, boxed);
  expect_product_on(first->device, scope_on(second->device), boxed, plain);
  expect_product_on(cpu(1), s, plain, boxed);
  expect_product_on(cpu(1), s, on_first, plain);
  expect_product_on(second->device, scope_on(second->device), on_first, plain);
}

TEST_IN_BOTH_MODES(a_requested_plain_device_gets_the_op_with_its_inputs_copied_off) {
  pdv_scope *s = open_boxes();
  pdv_scope_set_copy_policy(s, PDV_COPY_EXPLICIT);
  pdv_scope_set_placement(s, "CPU:1");
  expect_product_on(cpu(1), s, on_first, on_first);
  assert_true(first->copied_off == 2 && first->executed == 0);
  first->refuses_copy_off = true;
  pdv_scope_set_placement(s, LOCAL "CPU:0");
  EXPECT_FAILS(s, pdv_matmul(s, on_first, on_host), PDV_PERMISSION_DENIED, "matmul", "sealed");
  assert_int_equal(first->executed, 0);
}

TEST_IN_BOTH_MODES(a_requested_custom_device_gets_the_op_with_anothers_inputs_as_they_are) {
  open_boxes();
  expect_product_on(second->device, scope_on(second->device), on_first, on_host);
  assert_true(second->copied_on == 1 && first->executed == 0);
}

TEST_IN_BOTH_MODES(with_no_request_the_inputs_device_gets_the_op_and_may_refuse_it) {
  pdv_scope *s = open_boxes();
  expect_product_on(first->device, s, on_first, on_first);
  expect_product_on(first->device, s, on_first, on_host);
  assert_string_equal(first->request, "");
  second->demands_request = true;
  EXPECT_FAILS(s, pdv_matmul(s, on_second, on_host), PDV_INVALID_ARGUMENT, "matmul on BOX:1",
               "must be asked for");
  expect_product_on(second->device, scope_on(second->device), on_second, on_host);
}

TEST_IN_BOTH_MODES(a_variable_on_a_custom_device_is_assigned_and_read_there) {
  pdv_scope *unplaced = open_boxes();
  pdv_scope *s = scope_on(first->device);
  pdv_tensor *v = pdv_variable(s, floats(s, "0"));
  pdv_assign(s, v, floats(unplaced, "111"));
  pdv_tensor *reads[] = {pdv_read(s, v), pdv_read(unplaced, v)};
  for (int i = 0; i < COUNT_OF(reads); i++) {
    assert_ptr_equal(pdv_tensor_device(reads[i]), first->device);
    EXPECT_TENSOR(reads[i], "111");
  }
  pdv_tensor *copy = pdv_copy(s, v, cpu(1));
  pdv_assign_add(s, v, copy);
  EXPECT_TENSOR(pdv_read(s, v), "222");
  EXPECT_TENSOR(copy, "111");
}

TEST_IN_BOTH_MODES(a_copy_between_custom_devices_goes_to_the_destinations_slot) {
  pdv_scope *s = open_boxes();
  assert_ptr_equal(pdv_tensor_device(pdv_copy(s, on_first, second->device)), second->device);
  assert_int_equal(second->copied_on, 2);
  int copied_off = first->copied_off;
  assert_ptr_equal(pdv_tensor_device(pdv_copy(s, on_first, cpu(1))), cpu(1));
  assert_int_equal(first->copied_off, copied_off + 1);
  EXPECT_TENSOR(pdv_copy(s, on_first, first->device), "[[2]]");
  assert_int_equal(first->copied_on, 1);
}

TEST_IN_BOTH_MODES(an_op_that_the_registry_lacks_reaches_a_custom_device_in_its_turn) {
  pdv_scope *s = open_boxes();
  pdv_tensor *v = variable_on(first->device);
  pdv_assign_add(s, v, on_host);
  pdv_tensor *y = apply(s, "twice", v);
  assert_int_equal(pdv_tensor_dtype(y), PDV_FLOAT32);
  EXPECT_TENSOR(y, "[[8]]");
  EXPECT_FAILS(s, apply(s, "thrice", y), PDV_NOT_FOUND, "thrice");
}

TEST(a_payload_is_shown_only_to_its_device_and_freed_once_after_a_failure_too) {
  open_boxes();
  pdv_scope *s = scope_on(first->device);
  assert_non_null(pdv_tensor_payload(on_first, first->device));
  assert_null(pdv_tensor_payload(on_first, second->device));
  assert_null(pdv_tensor_payload(on_host, cpu(0)));
  first->payloads += 2;
  EXPECT_FAILS(s, pdv_wrap_payload(s, PDV_INT8, 9, NULL, NULL), PDV_INVALID_ARGUMENT,
               "pdv_wrap_payload", "rank 9");
  EXPECT_FAILS(s, (pdv_neg(s, NULL), pdv_wrap_payload(s, PDV_INT8, 0, NULL, NULL)),
               PDV_INVALID_ARGUMENT, "neg");
  assert_int_equal(first->payloads, 1);
  EXPECT_FAILS(s, pdv_unpack(s, on_first, 0), PDV_INVALID_ARGUMENT, "no parts");
  EXPECT_FAILS(s, pdv_pack(s, &on_host, 1), PDV_INVALID_ARGUMENT, "no components");
  s = scope_on(cpu(0));
  EXPECT_FAILS(s, pdv_wrap_payload(s, PDV_INT8, 0, NULL, NULL), PDV_INVALID_ARGUMENT, "custom");
  assert_string_equal(pdv_tensor_summary(on_first, (char[9]){0}, 9), "[[2]]");
}

TEST_IN_BOTH_MODES(an_op_that_the_registry_lacks_is_named_if_its_gradient_is_needed) {
  open_boxes();
  pdv_scope *s = scope_on(first->device);
  pdv_tensor *x = on_first;
  EXPECT_FAILS(s, (pdv_watch(s, &x, 1), pdv_gradients(s, apply(s, "twice", x), &x, 1, &x)),
               PDV_UNIMPLEMENTED, "twice has no gradient");
}
