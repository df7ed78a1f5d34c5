#include <unistd.h>

#include "support/harness.h"

enum { MOST_TESTS = 256, WATCHDOG_SECONDS = 120 };

static struct CMUnitTest tests[MOST_TESTS];
static int lines[MOST_TESTS];
static int test_count;

static int set_up_sync(void **state UNUSED) {
  alarm(WATCHDOG_SECONDS);
  rig_set_up();
  return 0;
}

static int set_up_async(void **state) {
  set_up_sync(state);
  rig.is_async = true;
  return 0;
}

static int tear_down(void **state UNUSED) {
  rig_tear_down();
  return 0;
}

/* Constructors run in no promised order. */
static void insert(const char *name, CMUnitTestFunction test, CMFixtureFunction set_up, int line) {
  if (test_count == MOST_TESTS) abort();
  int at = test_count++;
  for (; at && lines[at - 1] > line; at--) {
    tests[at] = tests[at - 1];
    lines[at] = lines[at - 1];
  }
  tests[at] = (struct CMUnitTest){name, test, set_up, tear_down, NULL};
  lines[at] = line;
}

void enter_test(const char *name, const char *async_name, CMUnitTestFunction test, int line) {
  insert(name, test, set_up_sync, line);
  if (async_name) insert(async_name, test, set_up_async, line);
}

int main(int argc, char **argv) {
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  return _cmocka_run_group_tests(argv[0], tests, (size_t)test_count, NULL, NULL) != 0;
}
