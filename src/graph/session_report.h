/* Watches a run, and writes its pdv_run_report. */
#ifndef PDVI_GRAPH_SESSION_REPORT_H
#define PDVI_GRAPH_SESSION_REPORT_H

#include "graph/runner.h"
#include "graph/session_signature.h"

typedef struct pdvi_reporter pdvi_reporter;

/* Becomes the observer of a run that is about to start in `scope`. NULL without memory. */
pdvi_reporter *pdvi_reporter_watch(const pdv_scope *scope, pdvi_run *run);

/* After the run has succeeded. */
pdv_error *pdvi_reporter_write(const pdvi_reporter *reporter, const pdvi_subgraph *subgraph,
                               pdv_run_report **out_report);

void pdvi_reporter_free(pdvi_reporter *reporter);

#endif
