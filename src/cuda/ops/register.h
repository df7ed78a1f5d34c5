/* What the GPU's op kernels offer the rest of the back end. */
#ifndef PDVI_CUDA_OPS_REGISTER_H
#define PDVI_CUDA_OPS_REGISTER_H

#include "cuda/stream.h"

pdv_error *pdvi_cuda_ops_register(pdv_context *context);

/* Their images, up to a NULL. All are loaded when a GPU starts. */
extern const void *const pdvi_cuda_op_images[];

/* Gives up the stream's cuBLAS handle, if it has one. The stream is idle. */
void pdvi_blas_close(pdvi_stream *stream);

#endif
