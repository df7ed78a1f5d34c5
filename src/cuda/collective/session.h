/* A machine's use of NCCL: a stream on each GPU, the cliques, and a thread that watches them.
 *
 * Ranks that made their calls in different orders would wait for each other for ever. So one thread
 * at a time has the turn, and all of a GPU's calls go through its one stream. */
#ifndef PDVI_CUDA_COLLECTIVE_SESSION_H
#define PDVI_CUDA_COLLECTIVE_SESSION_H

#include "cuda/collective/clique.h"

typedef struct pdvi_nccl pdvi_nccl;

/* The first call loads NCCL. `stream`'s context is current. The rest are for the thread whose turn
 * it is. */
pdv_error *pdvi_nccl_take_turn(pdvi_stream *stream, pdvi_nccl **out_nccl);
void pdvi_nccl_end_turn(pdvi_nccl *nccl);

/* Lends the stream on that device's GPU. In this turn, what it does is counted for that device. */
pdv_error *pdvi_nccl_stream(pdvi_nccl *nccl, pdvi_gpu_device *device, pdvi_stream **out_stream);

pdv_error *pdvi_nccl_launch(pdvi_nccl *nccl, const pdvi_nccl_call *call);

/* Has a stream, which waits for this turn's calls, raise its alarm if they were aborted. */
pdv_error *pdvi_nccl_add_verdict(pdvi_nccl *nccl, pdvi_stream *stream);

#endif
