/* Taking traces in the rig's context, and reading back what they write. For the main thread. */
#ifndef TESTS_TRACE_TRACES_H
#define TESTS_TRACE_TRACES_H

#include <jansson.h>

#include "graph/functions.h"
#include "support/scratch.h"

/* The teardown frees them. */
pdv_trace *start_trace(void);
pdv_trace *start_trace_within(size_t memory_bytes);

/* These stop the trace. What they return lasts until the teardown. */
pdv_trace_info info_of(pdv_trace *trace);
const char *summary_of(pdv_trace *trace);

/* Also checks that the file is strict JSON, and that on each track the slices nest. Each event gets
 * the name of its "track", and each slice that of its "parent", or "". */
json_t *json_of(pdv_trace *trace);
json_t *read_trace(const char *path);

/* The events that have all of `wanted`'s fields; it is JSON in single quotes, and may name the
 * fields of "args" directly. */
json_t *events_like(json_t *trace, const char *wanted);
#define COUNT_LIKE(trace, wanted) ((int)json_array_size(events_like(trace, wanted)))
#define EXPECT_EVENTS(trace, wanted, count) assert_int_equal(COUNT_LIKE(trace, wanted), count)

#endif
