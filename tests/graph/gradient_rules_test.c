/* Every op's gradient rule, against central differences in float64. */
#include "graph/gradient_rows.h"

static void open_rows(void) {
  open_parallel(3);
  define_row_functions();
}

static bool is_among(const char *name, const char *const *names, int count) {
  for (int i = 0; i < count; i++)
    if (strcmp(name, names[i]) == 0) return true;
  return false;
}

TEST(every_op_has_a_rule_and_a_row_or_a_reason) {
  static const char *const gives_no_float[] = {"size", "equal", "less", "greater", "argmax"};
  /* A variable starts afresh, and a tape never sees the planner's chain. */
  static const char *const has_none[] = {"variable", "chain"};
  /* Every late rule is run by the last two, and order 2 differentiates them. */
  static const char *const needs_no_row[] = {"read", "backward", "joint_backward"};
  open_context(1);
  for (int i = 0; i < pdv_op_count(rig.context); i++) {
    const pdv_op_def *op = pdv_op_at(rig.context, i);
    if (strcmp(op->name, "fail") == 0) break; /* the first of the rig's own */
    bool needs_none = !(op->min_inputs + op->max_inputs) || !op->output_count ||
                      is_among(op->name, gives_no_float, COUNT_OF(gives_no_float)) ||
                      is_among(op->name, has_none, COUNT_OF(has_none));
    if (needs_none != !op->gradient) fail_msg("%s has a rule, or lacks one, wrongly", op->name);
    const gradient_row *row = gradient_rows;
    while (row->op && strcmp(row->op, op->name) != 0) row++;
    if (op->gradient && !row->op && !is_among(op->name, needs_no_row, COUNT_OF(needs_no_row)))
      fail_msg("no row checks %s", op->name);
  }
}

TEST(each_element_of_each_gradient_agrees_with_finite_differences) {
  if (PDVI_THREAD_SANITIZER) skip(); /* the test of modes runs the same rules on the same threads */
  open_rows();
  for (const gradient_row *row = gradient_rows; row->op; row++)
    expect_finite_differences(row, 0, 1, true);
}

/* Cast's are rounded to float32, which is too coarse for differences. */
TEST(gradients_of_gradients_agree_too) {
  open_rows();
  for (const gradient_row *row = gradient_rows; row->op; row++)
    if (strcmp(row->op, "cast") != 0) expect_finite_differences(row, 0, 2, false);
}

TEST(every_mode_gives_the_same_bits) {
  open_rows();
  for (const gradient_row *row = gradient_rows; row->op; row++)
    expect_same_bits_in_every_mode(row, 0);
}

TEST(rules_keep_to_their_ops_group) {
  open_context(2);
  char spec[256];
  const char *inner = pdv_device_name(parallel_over("cpu:*"));
  snprintf(spec, sizeof spec, "%s,%s", inner, inner);
  rig.parallel = parallel_over(spec);
  int group = 0;
  EXPECT_OK(pdv_group_create_level(rig.parallel, 0, &group));
  for (const gradient_row *row = gradient_rows; row->op; row++) {
    if (row->kind != GROUP_ROW) continue;
    expect_finite_differences(row, group, 1, false);
    expect_same_bits_in_every_mode(row, group);
  }
}
