/* The calls that move data, and the checks that one rank's arguments allow. */
#include "stand_in.h"

/* Buffers may overlap only where the smaller is this rank's own part of the larger. */
static bool overlap_is_allowed(const sim_request *call) {
  if (call->input >= call->output + call->output_bytes ||
      call->output >= call->input + call->input_bytes || call->input_bytes == 0 ||
      call->output_bytes == 0) {
    return true;
  }
  int rank = call->comm->rank;
  switch (call->verb) {
  case SIM_ALL_GATHER: return call->input == call->output + rank * call->input_bytes;
  case SIM_REDUCE_SCATTER: return call->output == call->input + rank * call->output_bytes;
  default: return call->input == call->output;
  }
}

static void measure(sim_request *call) {
  size_t bytes = call->count * sim_type_size(call->type), all = bytes * call->comm->clique->size;
  bool is_root = call->peer == call->comm->rank;
  call->input_bytes = call->output_bytes = bytes;
  switch (call->verb) {
  case SIM_REDUCE: call->output_bytes = is_root ? bytes : 0; break;
  case SIM_BROADCAST: call->input_bytes = is_root ? bytes : 0; break;
  case SIM_REDUCE_SCATTER: call->input_bytes = all; break;
  case SIM_ALL_GATHER: call->output_bytes = all; break;
  case SIM_SEND: call->output_bytes = 0; break;
  case SIM_RECEIVE: call->input_bytes = 0; break;
  default: break;
  }
}

static ncclResult_t check(const sim_request *call) {
  const char *function = call->function;
  if (sim_type_size(call->type) == 0 || (unsigned)call->reduction >= ncclNumOps) {
    return sim_nccl_misuse(ncclInvalidArgument, function,
                           "type %d or reduction %d is invalid, or not simulated", (int)call->type,
                           (int)call->reduction);
  }
  if (call->peer < 0 || call->peer >= call->comm->clique->size) {
    return sim_nccl_misuse(ncclInvalidArgument, function, "there is no rank %d", call->peer);
  }
  int gpu = sim_stream_gpu(call->stream);
  if (gpu < 0) return ncclUnhandledCudaError;
  if (gpu != call->comm->gpu) {
    return sim_nccl_misuse(ncclUnhandledCudaError, function,
                           "the communicator is of GPU %d, but the stream is of GPU %d",
                           call->comm->gpu, gpu);
  }
  if (overlap_is_allowed(call)) return ncclSuccess;
  return sim_nccl_misuse(ncclInvalidArgument, function, "the buffers overlap, but not in place");
}

static ncclResult_t submit(sim_verb verb, const char *function, const void *input, void *output,
                           size_t count, ncclDataType_t type, ncclRedOp_t reduction, int peer,
                           ncclComm_t comm, cudaStream_t stream) {
  SIM_LOCKED;
  ncclResult_t refusal = sim_comm_check(function, comm);
  if (refusal != ncclSuccess) return sim_group_add(&(sim_request){0}, refusal);
  sim_request call = {.verb = verb,
                      .function = function,
                      .comm = comm,
                      .stream = stream,
                      .input = (uintptr_t)input,
                      .output = (uintptr_t)output,
                      .count = count,
                      .type = type,
                      .reduction = reduction,
                      .peer = peer};
  measure(&call);
  refusal = sim_nccl_enter(function);
  return sim_group_add(&call, refusal == ncclSuccess ? check(&call) : refusal);
}

ncclResult_t ncclAllReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return submit(SIM_ALL_REDUCE, __func__, input, output, count, type, reduction, 0, comm, stream);
}

ncclResult_t ncclReduce(const void *input, void *output, size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit(SIM_REDUCE, __func__, input, output, count, type, reduction, root, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *input, void *output, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t comm, cudaStream_t stream) {
  return submit(SIM_REDUCE_SCATTER, __func__, input, output, count, type, reduction, 0, comm,
                stream);
}

ncclResult_t ncclAllGather(const void *input, void *output, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit(SIM_ALL_GATHER, __func__, input, output, count, type, ncclSum, 0, comm, stream);
}

ncclResult_t ncclBroadcast(const void *input, void *output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return submit(SIM_BROADCAST, __func__, input, output, count, type, ncclSum, root, comm, stream);
}

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return submit(SIM_SEND, __func__, input, NULL, count, type, ncclSum, peer, comm, stream);
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit(SIM_RECEIVE, __func__, NULL, output, count, type, ncclSum, peer, comm, stream);
}
