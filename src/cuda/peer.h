/* Direct access from one GPU to another. */
#ifndef PDVI_CUDA_PEER_H
#define PDVI_CUDA_PEER_H

#include "cuda/gpu.h"

/* Lets two GPUs reach each other, if they can and trial copies arrive whole: behind some IOMMUs
 * such copies succeed and deliver nothing. */
pdv_error *pdvi_peer_connect(pdvi_gpu *one, pdvi_gpu *other);

#endif
