/* Direct access from one GPU to another. */
#ifndef PDVI_CUDA_PEER_H
#define PDVI_CUDA_PEER_H

#include "cuda/gpu.h"

/* Lets `gpu` reach `peer`, if it can and a trial copy in each direction arrives whole: behind some
 * IOMMUs such copies succeed and deliver nothing. */
pdv_error *pdvi_peer_connect(pdvi_gpu *gpu, pdvi_gpu *peer);

#endif
