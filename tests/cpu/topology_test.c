/* A machine that hwloc cannot read. */
#include <errno.h>
#include <hwloc.h>

#include "support/harness.h"

static int load_errno;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-*) */
int __real_hwloc_topology_load(hwloc_topology_t topology);
int __wrap_hwloc_topology_load(hwloc_topology_t topology);

int __wrap_hwloc_topology_load(hwloc_topology_t topology) {
  if (!load_errno) return __real_hwloc_topology_load(topology);
  errno = load_errno;
  return -1;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-*) */

TEST(a_failed_load_is_named_and_the_next_context_tries_again) {
  pdv_context *context = NULL;
  load_errno = EIO;
  EXPECT_ERROR(pdv_context_create(NULL, &context), PDV_UNAVAILABLE, "hwloc cannot read");
  assert_null(context);
  load_errno = 0;
  pdv_scope *s = open_parallel(2);
  EXPECT_TENSOR(pdv_allreduce(s, floats(s, "1"), PDV_SUM), "{2|2}");
}
