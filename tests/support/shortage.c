#include "support/shortage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/expect.h"

atomic_long allocations, blocks_granted;
static atomic_long first_failure, last_failure; /* by number, from 1 */
static _Atomic resource swept;

bool is_refused(resource wanted) {
  if (wanted != swept) return false;
  long number = ++allocations;
  return number >= first_failure && number <= last_failure;
}

int __real_posix_memalign(void **out_memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes);

int __wrap_posix_memalign(void **out_memory, size_t alignment, size_t bytes) {
  int status =
      is_refused(HOST_MEMORY) ? ENOMEM : __real_posix_memalign(out_memory, alignment, bytes);
  blocks_granted += !status;
  return status;
}

static void fail_allocations(long first, long last) {
  allocations = 0;
  first_failure = first;
  last_failure = last;
}

int sweep_of(resource scarce, int stride, pdv_error *(*scenario)(void), void (*after)(void)) {
  const char *extent = getenv("SWEEP");
  if (extent && strcmp(extent, "all") == 0) stride = 1;
  swept = scarce;
  int failures = 0;
  for (int keeps_failing = 0; keeps_failing < 2; keeps_failing++) {
    for (long number = 1, made = 0; made >= number - stride; number += stride) {
      fail_allocations(number, keeps_failing ? INT32_MAX : number);
      pdv_error *error = scenario();
      made = allocations;
      fail_allocations(0, 0);
      failures += error != NULL;
      /* A replica may meet a variable that another's lack of memory has just poisoned. */
      if (pdv_error_code(error) == PDV_FAILED_PRECONDITION)
        EXPECT_ERROR(error, PDV_FAILED_PRECONDITION, "The failure: ",
                     scarce == THREADS ? "cannot start a thread" : "out of memory");
      else
        EXPECT_ERROR(error, error && made >= number ? PDV_RESOURCE_EXHAUSTED : PDV_OK);
      if (after) after();
    }
  }
  swept = HOST_MEMORY;
  return failures;
}

void sweep(pdv_error *(*scenario)(void), void (*after)(void)) {
  assert_true(sweep_of(HOST_MEMORY, 1, scenario, after) > 10);
}
