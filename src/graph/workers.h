/* Threads for the partitions of a plan. Each is an executor that is placed for its device, and is
 * lent to one run at a time, so that a run which blocks holds up no other. */
#ifndef PDVI_GRAPH_WORKERS_H
#define PDVI_GRAPH_WORKERS_H

#include "graph/runner.h"

typedef struct pdvi_worker pdvi_worker;

/* Runs the first partition in `scope`, and each other on a worker. The first failure cancels the
 * rest, and it returns when all have ended. */
pdv_error *pdvi_run_on_workers(pdv_scope *scope, pdvi_run *run);

/* Ends a list of idle ones. */
void pdvi_workers_end(pdvi_worker *workers);

#endif
