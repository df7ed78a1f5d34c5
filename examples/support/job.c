#include "job.h"

#include <string.h>

#include "check.h"

static pdv_cluster *cluster;

/* One replica a process, in a context of its own: what the processes tell each other then neither
 * waits for the program's devices nor shows in their traces. */
static pdv_context *side_context;
static pdv_device *side_device;

flag cluster_flag(bool *is_cluster) {
  return (flag){"--cluster", NULL, "under mpirun: every process runs it, and has some replicas",
                .on = is_cluster};
}

pdv_cluster *job_cluster(void) { return cluster; }

int job_rank(void) { return cluster ? pdv_cluster_rank(cluster) : 0; }

int job_size(void) { return cluster ? pdv_cluster_size(cluster) : 1; }

void job_join(void) {
  check(pdv_cluster_open(NULL, &cluster));
  pdv_context_options options = {.size = sizeof options, .cpu_count = 1, .gpu_count = PDV_NO_GPUS};
  check(pdv_context_create(&options, &side_context));
  check(pdv_cluster_parallel_create(cluster, side_context, "CPU:0", NULL, &side_device));
}

void job_leave(void) {
  if (!cluster) return;
  check(pdv_context_close(side_context));
  check(pdv_cluster_close(cluster));
  cluster = NULL;
}

pdv_error *job_parallel_create(pdv_context *context, const char *spec, pdv_device **out_device) {
  return cluster ? pdv_cluster_parallel_create(cluster, context, spec, NULL, out_device)
                 : pdv_parallel_create(context, spec, NULL, out_device);
}

char *job_gather(const void *bytes, size_t count, size_t *out_count) {
  if (!cluster) {
    *out_count = count;
    return memcpy(allocate_or_exit(count + 1, 1), bytes, count);
  }
  pdv_scope *s = pdv_scope_open(side_device);
  pdv_tensor *own = pdv_constant(s, PDV_UINT8, 1, &(int64_t){(int64_t)count}, bytes);
  pdv_tensor *gathered = pdv_unpack(s, pdv_allgather(s, own), 0);
  int rank = 0;
  int64_t dims[PDV_MAX_RANK];
  check(pdv_tensor_shape(gathered, &rank, dims));
  *out_count = (size_t)dims[0];
  char *all = allocate_or_exit(*out_count + 1, 1);
  check(pdv_tensor_read(gathered, all, *out_count));
  check(pdv_scope_close(s));
  return all;
}

int64_t job_most(int64_t value) {
  size_t bytes = 0;
  int64_t *values = (void *)job_gather(&value, sizeof value, &bytes);
  for (size_t i = 0; i < bytes / sizeof value; i++)
    if (values[i] > value) value = values[i];
  free(values);
  return value;
}

pdv_error *job_first_error(pdv_error *error) {
  if (!cluster) return error;
  /* The code's byte, the message and a NUL; or nothing. */
  size_t bytes = error ? 1 + strlen(pdv_error_message(error)) + 1 : 0;
  char *own = allocate_or_exit(bytes, 1);
  if (error) snprintf(own, bytes, "%c%s", pdv_error_code(error), pdv_error_message(error));
  pdv_error_release(error);
  char *all = job_gather(own, bytes, &bytes);
  error = bytes ? pdv_error_new((pdv_code)all[0], "%s", all + 1) : NULL;
  free(all);
  free(own);
  return error;
}
