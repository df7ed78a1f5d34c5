#include "streams.h"

#include <stdlib.h>

#include "call.h"
#include "waits.h"

typedef struct sim_stream {
  sim_object object;
  sim_lane *lane;
} sim_stream;

static bool is_default(CUstream stream) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): the header defines them as numbers */
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUresult sim_find_lane(CUstream stream, sim_lane **out_lane) {
  if (is_default(stream)) {
    sim_misuse(CUDA_SUCCESS, "stream", "the default stream is used; create one instead");
    if (!sim_current()) return CUDA_ERROR_INVALID_CONTEXT;
    *out_lane = sim_default_lane(sim_current());
    return CUDA_SUCCESS;
  }
  const sim_stream *found = sim_find(stream, SIM_STREAM);
  if (!found) return CUDA_ERROR_INVALID_HANDLE;
  *out_lane = found->lane;
  return CUDA_SUCCESS;
}

CUresult sim_find_current_lane(CUstream stream, sim_lane **out_lane) {
  SIM_TRY(sim_find_lane(stream, out_lane));
  return sim_check_current((*out_lane)->gpu, "stream");
}

int sim_stream_gpu(CUstream stream) {
  sim_lane *lane;
  return sim_find_lane(stream, &lane) == CUDA_SUCCESS ? lane->gpu->ordinal : -1;
}

void sim_submit(sim_lane *lane, const sim_work *work) {
  sim_push(lane, work);
  sim_make_room(lane);
}

CUresult sim_enqueue(CUstream stream, const sim_work *work) {
  sim_lock();
  sim_lane *lane;
  CUresult result = sim_find_current_lane(stream, &lane);
  if (result == CUDA_SUCCESS) result = lane->gpu->failure;
  if (result == CUDA_SUCCESS) {
    sim_submit(lane, work);
    sim_follow_schedule();
  } else if (work->release) {
    work->release(work->arg);
  }
  sim_unlock();
  return result;
}

CUresult sim_enqueue_gated(CUstream stream, const sim_work *work, sim_gate_fn *gate,
                           sim_position *out_position) {
  sim_lane *lane;
  CUresult result = sim_find_lane(stream, &lane);
  if (result == CUDA_SUCCESS) result = lane->gpu->failure;
  if (result == CUDA_SUCCESS) {
    sim_op *op = sim_push(lane, work);
    op->gate = gate;
    *out_position = op->position;
  } else if (work->release) {
    work->release(work->arg);
  }
  return result;
}

static CUresult create(CUstream *out_stream, unsigned flags) {
  SIM_REQUIRE(out_stream && flags <= CU_STREAM_NON_BLOCKING);
  sim_stream *stream = sim_new(sizeof *stream);
  sim_open_handle(&stream->object, SIM_STREAM, sim_current());
  stream->lane = sim_open_lane(sim_current(), flags != CU_STREAM_NON_BLOCKING);
  sim_count_belonging(sim_current(), "stream", 1);
  *out_stream = stream->object.handle;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out_stream, unsigned flags) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  return create(out_stream, flags);
}

/* A priority is only a hint. */
CUresult cuStreamCreateWithPriority(CUstream *out_stream, unsigned flags, int priority) {
  SIM_ENTER(SIM_IN_CONTEXT | SIM_ALLOCATES, NULL);
  (void)priority;
  return create(out_stream, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
  SIM_ENTER(SIM_RELEASES, handle);
  sim_stream *stream = sim_find(handle, SIM_STREAM);
  if (!stream) return CUDA_ERROR_INVALID_HANDLE;
  stream->lane->is_open = false;
  sim_count_belonging(stream->object.gpu, "stream", -1);
  sim_close_handle(&stream->object);
  free(stream);
  return call.failure;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *out_context) {
  SIM_ENTER(SIM_ONLY_ASKS, stream);
  SIM_REQUIRE(out_context);
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  *out_context = lane->gpu->context.handle;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
  SIM_ENTER(SIM_PLAIN, stream);
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  return sim_poll(lane->gpu, &lane->clock, &lane->was_polled);
}

CUresult cuStreamSynchronize(CUstream stream) {
  SIM_ENTER(SIM_PLAIN, stream);
  sim_lane *lane;
  SIM_TRY(sim_find_lane(stream, &lane));
  return sim_synchronise(lane->gpu, &lane->clock);
}
