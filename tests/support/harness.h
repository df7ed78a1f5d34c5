/* What a test file includes. It needs no main: each TEST enters itself, runs in the file's order,
 * and is followed by the rig's teardown. A program's one argument is a pattern of tests to run.
 *
 *     TEST(a_sum_reaches_every_replica) {
 *       pdv_scope *s = open_parallel(2);
 *       EXPECT_TENSOR(pdv_allreduce(s, floats(s, "{1|2}"), PDV_SUM), "{3|3}");
 *     }
 *
 * A failed assertion jumps, so only the main thread may assert: other threads record what they saw.
 */
#ifndef TESTS_SUPPORT_HARNESS_H
#define TESTS_SUPPORT_HARNESS_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sanitizer.h"
#include "support/expect.h"
#include "support/notation.h"
#include "support/probe_ops.h"
#include "support/rig.h"
#include "support/threads.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define UNUSED __attribute__((unused))

/* For random trials that vary what is computed more than how threads meet: TSan gets a third. */
static inline int trials_to_run(int count) {
  return PDVI_THREAD_SANITIZER ? (count + 2) / 3 : count;
}

void enter_test(const char *name, const char *async_name, CMUnitTestFunction test, int line);

#define ENTER_TEST(name, async_name)                            \
  static void name(void **state);                               \
  __attribute__((constructor)) static void enter_##name(void) { \
    enter_test(#name, async_name, name, __LINE__);              \
  }                                                             \
  static void name(void **state UNUSED)

#define TEST(name) ENTER_TEST(name, NULL)

/* Runs twice. The second time, scope_on and open_parallel give async scopes. */
#define TEST_IN_BOTH_MODES(name) ENTER_TEST(name, #name " (async)")

#endif
