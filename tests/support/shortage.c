#include "support/shortage.h"

#include <errno.h>

#include "support/expect.h"

atomic_long allocations;
static atomic_long first_failure, last_failure; /* by number, from 1 */

int __real_posix_memalign(void **out_memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes);

int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes) {
  long number = ++allocations;
  if (number >= first_failure && number <= last_failure) return ENOMEM;
  return __real_posix_memalign(out_memory, alignment, bytes);
}

static void fail_allocations(long first, long last) {
  allocations = 0;
  first_failure = first;
  last_failure = last;
}

void sweep(pdv_error *(*scenario)(void), void (*after)(void)) {
  int failures = 0;
  for (int keeps_failing = 0; keeps_failing < 2; keeps_failing++) {
    for (long number = 1, made = 0; made >= number - 1; number++) {
      fail_allocations(number, keeps_failing ? INT32_MAX : number);
      pdv_error *error = scenario();
      made = allocations;
      fail_allocations(0, 0);
      failures += error != NULL;
      /* A replica may meet a variable that another's lack of memory has just poisoned. */
      if (pdv_error_code(error) == PDV_FAILED_PRECONDITION)
        EXPECT_ERROR(error, PDV_FAILED_PRECONDITION, "The failure: out of memory");
      else
        EXPECT_ERROR(error, error && made >= number ? PDV_RESOURCE_EXHAUSTED : PDV_OK);
      if (after) after();
    }
  }
  assert_true(failures > 10);
}
