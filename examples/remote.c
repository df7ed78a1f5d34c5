/* One process drives the others: `mpirun -np 3 remote`. Each worker has a kernel of this program's,
 * which the client never runs. */
#include <stdio.h>

#include <pardev/pardev.h>

#include "support/check.h"

static pdv_error *cube(pdv_call *call) {
  const pdv_array *x = pdv_call_input(call, 0);
  pdv_error *error = pdv_call_set_shape(call, 0, x->rank, x->dims);
  if (!error) error = pdv_call_allocate(call, 0);
  const float *from = x->data;
  float *to = pdv_call_output(call, 0)->data;
  for (int64_t i = 0; !error && i < x->count; i++) to[i] = from[i] * from[i] * from[i];
  return error;
}

static pdv_error *add_cube(pdv_context *context, void *arg) {
  (void)arg;
  pdv_op_def op = {.size = sizeof op,
                   .name = "cube",
                   .min_inputs = 1,
                   .output_count = 1,
                   .dtypes = PDV_DTYPE_BIT(PDV_FLOAT32)};
  pdv_kernel_def kernel = {.size = sizeof kernel, .op = "cube", .device_type = "CPU", .run = cube};
  pdv_error *error = pdv_op_register(context, &op);
  return error ? error : pdv_kernel_register(context, &kernel);
}

static void drive(pdv_cluster *cluster) {
  pdv_context *context = NULL;
  check(pdv_context_create(NULL, &context));
  check(pdv_remote_connect(context, cluster, NULL));

  /* The first CPU of each of two workers. */
  pdv_device *parallel = NULL;
  check(pdv_parallel_create(context, "/job:worker/task:0/cpu:0, /job:worker/task:1/cpu:0", NULL,
                            &parallel));
  pdv_scope *s = pdv_scope_open(parallel);
  pdv_tensor *ids = pdv_cast(s, pdv_replica_id(s), PDV_FLOAT32);
  pdv_tensor *x = pdv_add(s, ids, pdv_scalar(s, PDV_FLOAT32, 2));
  pdv_tensor *sum = pdv_allreduce(s, pdv_apply(s, "cube", &x, 1, NULL, 0), PDV_SUM);

  /* Only this brings a value to the client. */
  float value = 0;
  check(pdv_tensor_read(pdv_unpack(s, sum, 0), &value, sizeof value));
  printf("2^3 + 3^3 = %g\n", value);
  check(pdv_scope_close(s));
  check(pdv_context_close(context));
}

int main(void) {
  pdv_cluster *cluster = NULL;
  check(pdv_cluster_open(NULL, &cluster));
  if (pdv_cluster_rank(cluster) == 0) {
    drive(cluster);
  } else {
    pdv_worker_options options = {.size = sizeof options, .prepare = add_cube};
    check(pdv_worker_serve(cluster, &options));
  }
  check(pdv_cluster_close(cluster));
  return EXIT_SUCCESS;
}
