/* What pdv_test_run shares with the checks, through the context of each run. */
#ifndef PDVI_TESTING_TEST_H
#define PDVI_TESTING_TEST_H

#include <pthread.h>

#include "testing/notebook.h"

/* The values of one run, which later runs must match. */
typedef struct pdvi_reference {
  enum { PDVI_ABSENT, PDVI_WRITING, PDVI_WRITTEN } state;
  pdvi_notebook notebook;
} pdvi_reference;

typedef struct pdvi_test {
  pthread_mutex_t lock;
  pdv_error *failed_check;
  pdvi_reference one_device;
  pdvi_reference first_run; /* on this many replicas */
} pdvi_test;

#endif
