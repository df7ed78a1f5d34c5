/* A clique is NCCL's communicators for one set of GPUs, a rank on each. They never block, so every
 * wait here has a deadline; and one thread drives them all, so no rank can miss a call. */
#ifndef PDVI_CUDA_COLLECTIVE_CLIQUE_H
#define PDVI_CUDA_COLLECTIVE_CLIQUE_H

#include "cuda/collective/nccl_library.h"
#include "cuda/stream.h"

/* One allreduce. Its ranks are in the order of their GPUs. */
typedef struct pdvi_nccl_call {
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t operation;
  int size;
  struct pdvi_nccl_rank {
    pdvi_stream *stream;
    const void *in;
    void *out;
  } ranks[PDVI_MOST_GPUS];
} pdvi_nccl_call;

typedef struct pdvi_clique {
  struct pdvi_clique *next;
  const pdvi_nccl_library *library;
  int size;
  pdvi_gpu *gpus[PDVI_MOST_GPUS];
  ncclComm_t ranks[PDVI_MOST_GPUS];
} pdvi_clique;

/* For that call's GPUs. */
pdv_error *pdvi_clique_create(const pdvi_nccl_library *library, const pdvi_nccl_call *call,
                              pdvi_clique **out_clique);
bool pdvi_clique_suits(const pdvi_clique *clique, const pdvi_nccl_call *call);

/* Returns once the call is on every rank's stream. After an error it may be on only some. */
pdv_error *pdvi_clique_launch(pdvi_clique *clique, const pdvi_nccl_call *call);

/* ncclSuccess, ncclInProgress, or some rank's failure. */
ncclResult_t pdvi_clique_state(const pdvi_clique *clique);

/* Ends the calls of every clique in the list, and frees them. */
void pdvi_cliques_abort(pdvi_clique *list);

#endif
