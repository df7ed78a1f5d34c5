/* The device table: queues, memory and fences. Nothing here waits for the device but await_fence.
 */
#include <stdlib.h>
#include <time.h>

#include "opencl.h"

static void destroy(void *state) {
  opencl_device *device = state;
  clReleaseProgram(device->program);
  clReleaseContext(device->context);
  free(device);
}

static void close_queue(void *state, void *queue) {
  (void)state;
  opencl_queue *q = queue;
  if (q->reduce) clReleaseKernel(q->reduce);
  if (q->map) clReleaseKernel(q->map);
  if (q->commands) clReleaseCommandQueue(q->commands);
  free(q);
}

static pdv_error *open_queue(void *state, void **out_queue) {
  const opencl_device *device = state;
  opencl_queue *q = calloc(1, sizeof *q);
  if (!q) return opencl_error("calloc", CL_OUT_OF_HOST_MEMORY);
  cl_int status;
  q->commands = clCreateCommandQueue(device->context, device->id, 0, &status); /* in order */
  if (status == CL_SUCCESS) q->map = clCreateKernel(device->program, "map", &status);
  if (status == CL_SUCCESS) q->reduce = clCreateKernel(device->program, "reduce", &status);
  if (status == CL_SUCCESS)
    *out_queue = q;
  else
    close_queue(state, q);
  return opencl_error("opening a queue", status);
}

static cl_command_queue commands_of(const opencl_queue *queue) { return queue->commands; }

static pdv_error *allocate(void *state, void *queue, size_t bytes, void **out_data) {
  (void)queue;
  const opencl_device *device = state;
  cl_int status;
  *out_data = clCreateBuffer(device->context, CL_MEM_READ_WRITE, bytes, NULL, &status);
  return opencl_error("clCreateBuffer", status);
}

static void free_memory(void *state, void *data, size_t bytes) {
  (void)state, (void)bytes;
  clReleaseMemObject(data);
}

/* OpenCL itself keeps a buffer until the commands that use it are done. */
static void free_after(void *state, void *data, size_t bytes, const pdv_fences *fences) {
  (void)fences;
  free_memory(state, data, bytes);
}

/* The source may change once `copy` returns, and a blocking write would wait for all earlier work.
 * So the bytes go into a buffer of their own now, and from there in the queue's order. */
static cl_int upload(const opencl_device *device, cl_command_queue commands,
                     const pdv_transfer *t) {
  cl_int status;
  cl_mem staging = clCreateBuffer(device->context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                  t->bytes, (char *)t->from + t->from_offset, &status);
  if (status != CL_SUCCESS) return status;
  status = clEnqueueCopyBuffer(commands, staging, t->to, 0, t->to_offset, t->bytes, 0, NULL, NULL);
  clReleaseMemObject(staging);
  return status;
}

static pdv_error *copy(void *state, void *queue, const pdv_transfer *t) {
  cl_command_queue commands = commands_of(queue);
  cl_mem from = (cl_mem)t->from;
  if (t->direction == PDV_HOST_TO_DEVICE)
    return opencl_error("an upload", upload(state, commands, t));
  if (t->direction == PDV_DEVICE_TO_HOST)
    return opencl_error("a download",
                        clEnqueueReadBuffer(commands, from, CL_FALSE, t->from_offset, t->bytes,
                                            (char *)t->to + t->to_offset, 0, NULL, NULL));
  /* A buffer belongs to the context, so a sibling's is as good as this device's. */
  return opencl_error("a copy", clEnqueueCopyBuffer(commands, from, t->to, t->from_offset,
                                                    t->to_offset, t->bytes, 0, NULL, NULL));
}

static pdv_error *record_fence(void *state, void *queue, void **out_fence) {
  (void)state;
  cl_command_queue commands = commands_of(queue);
  cl_event event = NULL;
  cl_int status = clEnqueueMarkerWithWaitList(commands, 0, NULL, &event);
  /* Without a flush the work need never start, and another queue would wait for ever. */
  if (status == CL_SUCCESS) status = clFlush(commands);
  if (status == CL_SUCCESS) {
    *out_fence = event;
    return NULL;
  }
  clFinish(commands); /* no fence will tell the library when the work is done */
  if (event) clReleaseEvent(event);
  return opencl_error("recording a fence", status);
}

static pdv_error *wait_fence(void *state, void *queue, void *fence, bool reads) {
  (void)state, (void)reads;
  cl_int status = clEnqueueBarrierWithWaitList(commands_of(queue), 1, &(cl_event){fence}, NULL);
  return opencl_error("waiting for a fence", status);
}

/* Positive while the work is under way, CL_COMPLETE after it, and negative if it failed. */
static cl_int progress_of(cl_event event) {
  cl_int progress = CL_COMPLETE;
  cl_int status =
      clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
  return status == CL_SUCCESS ? progress : status;
}

/* OpenCL has no wait with a time limit, so this polls, less often as time goes by. */
static bool await_fence(void *state, void *fence, double seconds) {
  (void)state;
  for (long slept_ns = 0; progress_of(fence) > CL_COMPLETE;) {
    if ((double)slept_ns >= seconds * 1e9) return false;
    struct timespec nap = {.tv_nsec = slept_ns < 4000000 ? 10000 + slept_ns / 4 : 1000000};
    nanosleep(&nap, NULL);
    slept_ns += nap.tv_nsec;
  }
  clWaitForEvents(1, &(cl_event){fence}); /* a status alone does not make the writes visible */
  return true;
}

static pdv_error *fence_error(void *state, void *fence) {
  (void)state;
  return opencl_error("a command", progress_of(fence));
}

static void free_fence(void *state, void *fence) {
  (void)state;
  clReleaseEvent(fence);
}

const pdv_device_table opencl_table = {
    .size = sizeof(pdv_device_table),
    .flags = PDV_DEVICE_SIBLINGS,
    .destroy = destroy,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .allocate = allocate,
    .free = free_memory,
    .free_after = free_after,
    .copy = copy,
    .record_fence = record_fence,
    .wait_fence = wait_fence,
    .await_fence = await_fence,
    .fence_error = fence_error,
    .free_fence = free_fence,
};
