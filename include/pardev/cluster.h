/* Several processes, launched by mpirun or Slurm. MPI is loaded by the first of these calls; see
 * docs/clusters.md. A call that is said to be collective must be made by every process, and such
 * calls in one order. */
#ifndef PARDEV_CLUSTER_H
#define PARDEV_CLUSTER_H

#include <pardev/parallel.h>
#include <pardev/trace.h>

PDV_BEGIN_DECLS

typedef struct pdv_cluster pdv_cluster;

typedef struct pdv_cluster_options {
  size_t size;
  /* The address of an MPI_Comm, which is duplicated; default MPI_COMM_WORLD. A program that uses
   * MPI itself must have initialised it with MPI_THREAD_MULTIPLE. */
  const void *communicator;
  const char *channel; /* "openmpi", "mpich" or a path; default: that of the launcher */
  double seconds;      /* how long a process may be silent when it must answer; default 300 */
  size_t chunk_bytes;  /* the largest piece of a collective's data in one message; at most 1 GiB */
} pdv_cluster_options;

/* Collective, and blocks. Initialises MPI unless the program has. */
PDV_API PDV_MUST_USE pdv_error *pdv_cluster_open(const pdv_cluster_options *options,
                                                 pdv_cluster **out_cluster);

/* Collective: it blocks until every process has called it, or one falls silent. Close the contexts
 * that use the cluster first. If the cluster initialised MPI it finalises it, and no other can be
 * opened; unless it returns an error, after which the process's exit ends the job as failed.
 */
PDV_API PDV_MUST_USE pdv_error *pdv_cluster_close(pdv_cluster *cluster);

/* This process among all, and among those on its host. */
PDV_API int pdv_cluster_rank(const pdv_cluster *cluster);
PDV_API int pdv_cluster_size(const pdv_cluster *cluster);
PDV_API int pdv_cluster_local_rank(const pdv_cluster *cluster);
PDV_API int pdv_cluster_local_size(const pdv_cluster *cluster);

/* Collective, and blocks. As pdv_parallel_create, but the devices of all the processes are one:
 * replicas are numbered over them in order, and collectives meet across them. With the spec "auto",
 * processes on one host divide its GPUs or cores. An error in one process is an error in all.
 *
 * Each process must give the device the same collective ops, function calls, runs and attachments,
 * in the same order. Its components, for pdv_pack, pdv_unpack and pdv_attach, are those here. */
PDV_API PDV_MUST_USE pdv_error *pdv_cluster_parallel_create(pdv_cluster *cluster,
                                                            pdv_context *context, const char *spec,
                                                            const pdv_parallel_options *options,
                                                            pdv_device **out_device);

/* Collective, and blocks. Each process gives a trace that has stopped. Process 0 gets a new one,
 * for pdv_trace_free, with the tracks of all on its own clock; the others get NULL. */
PDV_API PDV_MUST_USE pdv_error *
pdv_cluster_gather_trace(pdv_cluster *cluster, const pdv_trace *trace, pdv_trace **out_whole);

/* For benchmarks to compare with: MPI's own blocking sum of float32 or float64, `times` over. `to`
 * may be `from`. Collective. It checks nothing between processes, has no deadline, and holds up
 * everything else that uses the cluster. */
PDV_API PDV_MUST_USE pdv_error *pdv_cluster_channel_sum(pdv_cluster *cluster, const void *from,
                                                        void *to, size_t bytes, pdv_dtype dtype,
                                                        int64_t times);

PDV_END_DECLS

#endif
