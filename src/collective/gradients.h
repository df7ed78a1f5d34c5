/* The gradient rules of the collective ops. */
#ifndef PDVI_COLLECTIVE_GRADIENTS_H
#define PDVI_COLLECTIVE_GRADIENTS_H

#include <pardev/gradient.h>

/* For any kind but alltoall, grouped or not. It reads shapes for allgather and reducescatter. */
pdv_gradient_fn pdvi_collective_gradient;

pdv_gradient_fn pdvi_alltoall_gradient;

#endif
