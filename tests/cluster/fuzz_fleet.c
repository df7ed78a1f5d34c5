/* The replica here is the fuzzer's thread. Its votes are valid for the others too, so playing them
 * back takes a call to its end. Its buffers are no larger than that needs. */
#include "cluster/fuzz_fleet.h"

#include <stdlib.h>

#include <pardev/pardev.h>

#include "cluster/fleet.h"

enum { REPLICAS = 3, SHORT = 3, LONG = 60, MOST_BUFFERS = 2 };

static const int64_t splits[REPLICAS] = {20, 30, 10};

static const struct call {
  pdv_collective how;
  int count;
  int out_count;
  int buffer_count;
} calls[] = {
    {{.kind = PDV_ALLREDUCE}, SHORT, SHORT, 1},
    {{.kind = PDV_ALLREDUCE, .reduction = PDV_MEAN, .is_weighted = true, .weight = 2},
     LONG,
     LONG,
     2},
    {{.kind = PDV_ALLREDUCE, .reduction = PDV_ADASUM}, LONG, LONG, 1},
    {{.kind = PDV_ALLREDUCE, .any_order = true}, LONG, LONG, 1},
    {{.kind = PDV_REDUCESCATTER}, SHORT, 1, 1},
    {{.kind = PDV_REDUCESCATTER}, LONG, LONG / REPLICAS, 1},
    {{.kind = PDV_BROADCAST, .root = 1}, SHORT, SHORT, 1},
    {{.kind = PDV_BROADCAST, .root = 2}, LONG, LONG, 1},
    {{.kind = PDV_ALLGATHER}, SHORT, LONG, 2},
    {{.kind = PDV_ALLTOALL, .splits = splits}, LONG, LONG, 1},
};

enum { CALLS = sizeof calls / sizeof *calls };

static pdv_context *context;
static pdv_device *device;
static pdv_scope *scope;
static pdv_request *requests[CALLS];
static pdv_buffer buffers[CALLS][MOST_BUFFERS];

static void must(pdv_error *error) {
  if (error) abort();
}

static void start_call(int index) {
  const struct call *call = &calls[index];
  pdv_collective how = call->how;
  how.size = sizeof how;
  for (int i = 0; i < call->buffer_count; i++)
    buffers[index][i] = (pdv_buffer){PDV_FLOAT32, call->count, calloc(call->count, sizeof(float)),
                                     calloc(call->out_count, sizeof(float)), call->out_count};
  must(pdv_start_buffers(scope, (char[]){(char)('a' + index), 0}, &how, buffers[index],
                         call->buffer_count, &requests[index]));
}

void *start_fleet(pdv_cluster *cluster) {
  pdv_context_options options = {sizeof options, .cpu_count = 1, .gpu_count = PDV_NO_GPUS};
  if (!context) must(pdv_context_create(&options, &context));
  must(pdv_parallel_create(context, "cpu:0", NULL, &device));
  must(pdvi_fleet_enrol(cluster, &(pdvi_fleet_def){1, (int[]){0, 1, 2}, REPLICAS, 0}, device));
  must(pdv_attach(device, 0, NULL, &scope));
  for (int i = 0; i < CALLS; i++) start_call(i);
  pdv_send(scope, pdv_scalar(scope, PDV_FLOAT32, 1), 1, "letter");
  return NULL;
}

void stop_fleet(void *started) {
  (void)started;
  for (int index = 0; index < CALLS; index++) {
    pdv_error_release(pdv_request_finish(requests[index], NULL));
    for (int i = 0; i < calls[index].buffer_count; i++) {
      free((void *)buffers[index][i].in);
      free(buffers[index][i].out);
    }
  }
  pdv_recv(scope, PDV_FLOAT32, 1, "letter");
  pdv_error_release(pdv_detach(scope));
  must(pdv_device_remove(device));
}
