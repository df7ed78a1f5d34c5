/* Workloads on the first CPU of the first worker. */
#include "support/check.h"
#include "workload.h"

static pdv_device *remote_cpu(const bench *b) {
  pdv_device *device = NULL;
  if (pdv_context_find_device(b->context, "/job:worker/cpu:0", &device))
    errx(EXIT_FAILURE, "a remote workload needs workers: mpirun -np 2 pardev bench --remote ...");
  return device;
}

double remote_op_sync(bench *b) { return time_add(b, remote_cpu(b), false); }

double remote_op_async(bench *b) { return time_add(b, remote_cpu(b), true); }

typedef struct round_trip {
  pdv_device *device;
  void *data;
  int64_t bytes;
} round_trip;

static void copy_loop(void *arg, int64_t iterations) {
  const round_trip *trip = arg;
  for (int64_t i = 0; i < iterations; i++) {
    pdv_scope *s = pdv_scope_open(trip->device);
    pdv_tensor *there = pdv_constant(s, PDV_UINT8, 1, &trip->bytes, trip->data);
    check(pdv_tensor_read(there, trip->data, (size_t)trip->bytes));
    check(pdv_scope_close(s));
  }
}

double remote_copy(bench *b) {
  round_trip trip = {remote_cpu(b), allocate_or_exit((size_t)b->bytes, 1), b->bytes};
  b->bytes_moved = 2 * (double)b->bytes;
  double us = median_us(copy_loop, &trip);
  free(trip.data);
  return us;
}
