/* Tests of one parallel device over several processes, which threads play. They use REQUIRE. */
#ifndef TESTS_CLUSTER_FLEETS_H
#define TESTS_CLUSTER_FLEETS_H

#include "collective/replicas.h"
#include "support/loopback.h"

typedef struct process {
  int rank;
  pdv_cluster *cluster;
  pdv_context *context;
  pdv_device *device;
} process;

typedef void process_body(process *p);

/* What the next job is made with. Each job clears it. */
extern struct fleet_setup {
  loopback job;
  pdv_context_options context;
  const char *close_error; /* that closing a cluster may give */
} setup;

/* A layout has each replica's process, as a digit: "0011" is two and two. */
void in_processes(const char *layout, process_body *body);

/* The process that holds a replica, while a job runs. */
process *process_of(int replica);

/* For a process body. */
pdv_error *run_in(process *p, replica_body *body);

/* One run, which must succeed everywhere. */
void on_replicas(const char *layout, replica_body *body);

#define FLEET_TEST(name, layout)                   \
  static void name##_body(pdv_scope *s, int r);    \
  TEST(name) { on_replicas(layout, name##_body); } \
  static void name##_body(pdv_scope *s, int r UNUSED)

#define PROCESS_TEST(name, layout)                  \
  static void name##_body(process *p);              \
  TEST(name) { in_processes(layout, name##_body); } \
  static void name##_body(process *p)

#endif
