/* Seeded random programs give the same bits planned and op by op. */
#ifndef TESTS_GRAPH_RANDOM_GRAPHS_H
#define TESTS_GRAPH_RANDOM_GRAPHS_H

#include <pardev/pardev.h>

/* Runs them in scopes nested in `scope`. Given `devices`, ops are also placed on those. */
void expect_plans_to_keep_the_bits(pdv_scope *scope, int program_count, pdv_device *const *devices,
                                   int device_count);

#endif
