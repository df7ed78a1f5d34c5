/* What an op and a context can hold: each limit is reached, and one more is refused. */
#include "support/harness.h"

#define EXPECT_INVALID(error, ...) EXPECT_ERROR(error, PDV_INVALID_ARGUMENT, __VA_ARGS__)

static pdv_tensor *tensors[PDV_MAX_INPUTS + 1];

TEST_IN_BOTH_MODES(an_op_takes_4096_inputs) {
  pdv_scope *s = open_parallel(2);
  pdv_tensor *x = floats(s, "{[1]|[2]}");
  for (int i = 0; i < COUNT_OF(tensors); i++) tensors[i] = x;
  EXPECT_TENSOR(pdv_sum_all(s, pdv_concat(s, tensors, PDV_MAX_INPUTS, 0)), "{4096|8192}");
  EXPECT_FAILS(s, pdv_concat(s, tensors, PDV_MAX_INPUTS + 1, 0), PDV_INVALID_ARGUMENT, "4096");
}

static pdv_error *share_with_every_output(pdv_call *call) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < pdv_call_output_count(call); i++) {
    error = pdv_call_set_shape(call, i, 0, NULL);
    if (!error) error = pdv_call_share(call, i, 0);
  }
  return error;
}

TEST_IN_BOTH_MODES(an_op_gives_4096_outputs) {
  pdv_scope *s = open_parallel(2);
  define_op((pdv_op_def){.name = "repeat", .min_inputs = 1, .output_count = PDV_ANY_COUNT},
            (pdv_kernel_def){.run = share_with_every_output, .flags = PDV_KERNEL_OWN_OUTPUTS});
  pdv_tensor *x = floats(s, "{1|2}");
  EXPECT_OK(pdv_execute(s, "repeat", &x, 1, NULL, 0, tensors, PDV_MAX_OUTPUTS));
  EXPECT_TENSOR(tensors[PDV_MAX_OUTPUTS - 1], "{1|2}");
  for (int i = 0; i < PDV_MAX_OUTPUTS; i++) pdv_tensor_release(tensors[i]);
  EXPECT_INVALID(pdv_execute(s, "repeat", &x, 1, NULL, 0, tensors, PDV_MAX_OUTPUTS + 1), "4096");
  pdv_op_def op = {.size = sizeof op, .name = "more", .output_count = PDV_MAX_OUTPUTS + 1};
  EXPECT_INVALID(pdv_op_register(rig.context, &op), "output_count");
}

static pdv_attr attrs[PDV_MAX_ATTRS + 1];

static pdv_error *check_last_attr(pdv_call *call) {
  const pdv_attr *last = &attrs[PDV_MAX_ATTRS - 1];
  bool is_whole = strcmp(pdv_call_attr(call, last->name)->text, last->text) == 0;
  return is_whole ? pass_through(call) : pdv_error_new(PDV_DATA_LOSS, "the text was cut");
}

TEST_IN_BOTH_MODES(an_op_takes_32_attributes_with_names_of_23_bytes_and_texts_of_95) {
  pdv_scope *s = open_parallel(2);
  pdv_attr_def defs[COUNT_OF(attrs)];
  for (int i = 0; i < COUNT_OF(attrs); i++) {
    attrs[i].type = PDV_ATTR_TEXT;
    snprintf(attrs[i].name, sizeof attrs[i].name, "%023d", i);
    snprintf(attrs[i].text, sizeof attrs[i].text, "%095d", i);
    defs[i] = (pdv_attr_def){attrs[i].name, PDV_ATTR_TEXT, true};
  }
  pdv_op_def op = {.size = sizeof op,
                   .name = "wordy",
                   .min_inputs = 1,
                   .output_count = 1,
                   .attrs = defs,
                   .attr_count = PDV_MAX_ATTRS + 1,
                   .shape_rule = same_shape};
  EXPECT_INVALID(pdv_op_register(rig.context, &op), "attr");
  op.attr_count = PDV_MAX_ATTRS;
  define_op(op, (pdv_kernel_def){.run = check_last_attr, .flags = PDV_KERNEL_OWN_OUTPUTS});
  pdv_tensor *x = floats(s, "{1|2}");
  EXPECT_TENSOR(pdv_apply(s, "wordy", &x, 1, attrs, PDV_MAX_ATTRS), "{1|2}");
  EXPECT_FAILS(s, pdv_apply(s, "wordy", &x, 1, attrs, PDV_MAX_ATTRS + 1), PDV_INVALID_ARGUMENT,
               "0 to 32");
}
