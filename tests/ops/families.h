/* Each runs the tests of one family of ops, and returns how many failed. */
#ifndef TESTS_OPS_FAMILIES_H
#define TESTS_OPS_FAMILIES_H

int test_make(void);
int test_elementwise(void);
int test_chain(void);
int test_reduce(void);
int test_rearrange(void);
int test_index(void);
int test_matmul(void);
int test_rows(void);
int test_state(void);

/* All of them, and then a test that they left out no op. */
int test_all_families(void);

#endif
