/* Judging what an op gave. Each comparison returns NULL, or says where the two differ. */
#ifndef TOOL_COMPARE_H
#define TOOL_COMPARE_H

#include "case.h"

#define MISMATCH(...) pdv_error_new(PDV_FAILED_PRECONDITION, __VA_ARGS__)

/* The dtype, the shape and every element. `label` starts the message. */
pdv_error *compare_tensor(pdv_tensor *actual, const case_tensor *expected, tolerance allowed,
                          const char *label);

pdv_error *compare_errors(const pdv_error *actual, pdv_code expected);

/* A device such as a GPU tells of bad data only when something that it made later is read. Each
 * replica of the scope's device is asked, so that none keeps an error for the next case. Takes
 * `first`, which comes before any of theirs. */
pdv_error *with_queued_errors(pdv_scope *parent, pdv_error *first);

#endif
