/* The conformance suite: does a device behave? It uses the public headers alone, so a plugin's
 * device and a built-in one are treated alike. */
#ifndef SUITE_SUITE_H
#define SUITE_SUITE_H

#include "replicas.h"

/* What each listed device is put inside. The words are in the order of the values. */
typedef enum wrapper { WRAP_NONE, WRAP_PARALLEL, WRAP_FAULT, WRAP_RECORDING } wrapper;
#define WRAPPER_WORDS "none|parallel|fault|recording"

typedef struct suite_options {
  const char *only; /* a case's name, a start of names such as "ops/add", or a glob; NULL for all */
  int wrap;         /* a `wrapper` */
  int64_t timeout;  /* for each case, in seconds */
  bool is_verbose;
} suite_options;

/* Prints its report, closes the context, and returns the exit status. */
int suite_run(pdv_context *context, const device_list *listed, const suite_options *options);

#endif
