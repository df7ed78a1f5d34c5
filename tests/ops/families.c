/* The families share one program, so that its last test can see which ops none of them ran. */
#include "ops/families.h"

#include "ops/check.h"
#include "ops/define.h"

static void every_op_has_been_tested(void **state) {
  (void)state;
  for (const pdvi_op_family *const *family = pdvi_op_families; *family; family++) {
    for (int i = 0; i < (*family)->count; i++) {
      const char *name = (*family)->ops[i].name;
      if (!has_run(name)) fail_msg("no test runs %s", name);
      assert_non_null(pdv_op_find(context, name));
    }
  }
}

int test_all_families(void) {
  int (*const families[])(void) = {test_make,   test_elementwise, test_chain,
                                   test_reduce, test_rearrange,   test_index,
                                   test_matmul, test_rows,        test_state};
  int failures = 0;
  for (int i = 0; i < COUNT_OF(families); i++) failures += families[i]();
  const struct CMUnitTest coverage[] = {OP_TEST(every_op_has_been_tested)};
  return failures + cmocka_run_group_tests(coverage, NULL, NULL);
}
