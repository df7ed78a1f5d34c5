/* A program that every process of an MPI job runs. Until job_join the process is a job by itself,
 * so callers need no second path.
 *
 * Any failure exits without closing the cluster, which ends the other processes too. */
#ifndef SUPPORT_JOB_H
#define SUPPORT_JOB_H

#include <pardev/pardev.h>

#include "flags.h"

/* The --cluster flag, which sets `*is_cluster`. */
flag cluster_flag(bool *is_cluster);

/* NULL until job_join. */
pdv_cluster *job_cluster(void);

int job_rank(void);
int job_size(void);

/* The process that prints. */
static inline bool job_is_leader(void) { return job_rank() == 0; }

/* Every process must call the rest, in one order. */

void job_join(void);

/* The program's contexts must be closed first. */
void job_leave(void);

/* A parallel device over what each process's `spec` selects. */
pdv_error *job_parallel_create(pdv_context *context, const char *spec, pdv_device **out_device);

/* For a process with no list of devices: those that --cpus made, or else its share of the host. */
static inline const char *job_default_devices(int64_t cpus) { return cpus ? "CPU:*" : "auto"; }

/* Every process's bytes, one after another, and then a NUL that is not counted. Free it. */
char *job_gather(const void *bytes, size_t count, size_t *out_count);

int64_t job_most(int64_t value);

static inline bool job_agrees_on(int64_t value) {
  int64_t most = job_most(value);
  return most == ~job_most(~value);
}

/* Takes `error`, and returns that of the first process that has one. */
pdv_error *job_first_error(pdv_error *error);

#endif
