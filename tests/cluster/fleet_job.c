/* One process of the jobs that fleet_mpi_test.sh launches: two replicas, which do as its argument
 * says. The first prints what it saw. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <pardev/pardev.h>

#include "base/clock.h"
#include "support/check.h"

static void report(pdv_scope *s, pdv_error *error, int64_t began) {
  if (pdv_scope_replica(s) == 0)
    printf("%s after %.3f s: %s\n", pdv_code_name(pdv_error_code(error)),
           (double)(pdvi_now() - began) / PDVI_SECOND, pdv_error_message(error));
  pdv_error_release(error);
}

static void sum_numbers(pdv_scope *s) {
  int32_t sum = pdv_scope_replica(s) + 1;
  check(pdv_allreduce_buffer(s, &sum, &sum, 1, PDV_INT32, PDV_SUM));
  if (pdv_scope_replica(s) == 0) printf("sum %d\n", sum);
}

static void mismatch(pdv_scope *s) {
  float values[2] = {0};
  int64_t began = pdvi_now();
  int64_t count = pdv_scope_replica(s) == 3 ? 2 : 1;
  report(s, pdv_allreduce_buffer(s, values, values, count, PDV_FLOAT32, PDV_SUM), began);
}

/* `number` is a signal for replica 3's whole process, or 0 to have only that replica stall. */
static void lose_replica(pdv_scope *s, int number) {
  if (number == SIGKILL) pdv_barrier(s); /* or the launcher may end replica 0 before it prints */
  if (pdv_scope_replica(s) == 3 && !number) sleep(1);
  if (pdv_scope_replica(s) == 3 && number) raise(number);
  pdv_scope *limited = pdv_scope_nest(s);
  pdv_scope_set_deadline(limited, number == SIGKILL ? 30 : 0.3);
  int64_t began = pdvi_now();
  pdv_barrier(limited);
  report(s, pdv_scope_close(limited), began);
  if (number && pdv_scope_replica(s) == 0) exit(EXIT_FAILURE);
}

static long peak_kib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

/* Also prints how much the first process's memory grew, beyond the buffers. */
static void sum_bytes(pdv_scope *s, int64_t count) {
  uint8_t *bytes = malloc((size_t)count);
  if (!bytes) errx(EXIT_FAILURE, "no memory");
  memset(bytes, pdv_scope_replica(s) + 1, (size_t)count);
  pdv_barrier(s);
  long before = peak_kib();
  check(pdv_allreduce_buffer(s, bytes, bytes, count, PDV_UINT8, PDV_SUM));
  long grown = peak_kib() - before;
  bool is_even = memcmp(bytes, bytes + 1, (size_t)count - 1) == 0;
  if (pdv_scope_replica(s) == 0)
    printf("%" PRId64 " bytes, %s %d\n%ld KiB more\n", count, is_even ? "all" : "first", *bytes,
           grown);
  free(bytes);
}

static void play(pdv_scope *s, void *part) {
  sum_numbers(s);
  if (strcmp(part, "mismatch") == 0) mismatch(s);
  if (strcmp(part, "stall") == 0) lose_replica(s, 0);
  if (strcmp(part, "freeze") == 0) lose_replica(s, SIGSTOP);
  if (strcmp(part, "kill") == 0) lose_replica(s, SIGKILL);
  int64_t count = strtoll(part, NULL, 10);
  if (count) sum_bytes(s, count);
  sum_numbers(s);
}

int main(int argc, char **argv) {
  if (argc < 2) errx(EXIT_FAILURE, "usage: fleet_job PART [DEVICES]");
  setvbuf(stdout, NULL, _IOLBF, 0);
  pdv_context_options options = {.size = sizeof options, .cpu_count = 2, .gpu_count = PDV_NO_GPUS};
  pdv_cluster *cluster = NULL;
  pdv_context *context = NULL;
  pdv_device *device = NULL;
  check(pdv_cluster_open(NULL, &cluster));
  check(pdv_context_create(&options, &context));
  check(pdv_cluster_parallel_create(cluster, context, argc > 2 ? argv[2] : "cpu:*", NULL, &device));
  check(pdv_parallel_run(device, play, argv[1], NULL));
  check(pdv_context_close(context));
  check(pdv_cluster_close(cluster));
}
