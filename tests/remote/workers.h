/* The rig's context as the client of workers, which are threads on a loopback. Each worker has two
 * CPUs and the probe ops. The teardown ends them, and fails the test if one returns an error. */
#ifndef TESTS_REMOTE_WORKERS_H
#define TESTS_REMOTE_WORKERS_H

#include "support/harness.h"
#include "support/loopback.h"

#define WORKER(task) "/job:worker/replica:0/task:" #task "/device:"

/* Zero at the start of each test. */
extern struct workers {
  loopback job;
  _Atomic(pdv_cluster *) cluster;              /* the client's */
  pdv_error *(*prepare)(pdv_context *context); /* optional, for each worker's contexts */
  atomic_int contexts;                         /* that are open on workers now */
  atomic_llong bytes;                          /* that their tensors have */
  bool may_fail;                               /* the test breaks the cluster */
  atomic_bool is_over;                         /* has the client close its cluster */
} workers;

/* The first opens the rig's context with one CPU, and leaves it to the test to connect. */
void start_workers(int count);
void connect_with(pdv_remote_options options);

/* Both of those, and a scope on the first worker's first CPU. */
pdv_scope *open_workers(int count);

pdv_device *remote_cpu(int task, int id);
pdv_worker_info info_of(int task);

#endif
