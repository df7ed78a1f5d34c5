#include "cuda/ops/blas.h"

#include <cublas_v2.h>
#include <stdlib.h>

#include "base/memory.h"
#include "cuda/ops/register.h"

/* What NVIDIA recommends from Hopper on, and before it. */
enum { LARGE_WORKSPACE = 32 << 20, SMALL_WORKSPACE = 4 << 20, HOPPER = 9 };

/* A stream has a workspace of its own, or its results could depend on what other streams do. */
typedef struct pdvi_blas {
  cublasHandle_t handle;
  void *workspace;
} pdvi_blas;

static struct { PDVI_CUBLAS_FUNCTIONS(PDVI_FUNCTION_POINTER) } cublas;

/* Loading may wait for the GPU, so the caller holds the shared lock. A failure is not kept. */
static pdv_error *load(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static bool is_loaded;
  pdv_error *error = NULL;
  pthread_mutex_lock(&lock);
  if (!is_loaded)
    error = pdvi_library_load("cuBLAS", "libcublas.so.13",
                              PDVI_CUBLAS_FUNCTIONS(PDVI_FUNCTION_NAME), &cublas);
  is_loaded = !error;
  pthread_mutex_unlock(&lock);
  return error;
}

static pdv_error *check(pdvi_gpu *gpu, const char *function, cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return NULL;
  pdv_error *loss = pdvi_gpu_find_loss(gpu, function);
  if (loss) return loss;
  pdv_code code = PDV_INTERNAL;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) code = PDV_RESOURCE_EXHAUSTED;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH)
    code = PDV_UNIMPLEMENTED;
  return pdv_error_new(code, "%s failed: %s", function, cublas.cublasGetStatusString(status));
}

#define CUBLAS(gpu, function, ...) check(gpu, #function, cublas.function(__VA_ARGS__))

static pdv_error *create_handle(pdvi_gpu *gpu, pdvi_blas *blas) {
  cublasHandle_t handle = NULL;
  pdvi_shared_lock();
  pdv_error *error = load();
  if (!error) error = CUBLAS(gpu, cublasCreate, &handle);
  pdvi_unlock();
  if (!error) blas->handle = handle;
  return error;
}

/* Setting the stream discards the workspace, so it comes first. Without the math mode, partial sums
 * could pass through a 16-bit type. */
static pdv_error *configure_handle(const pdvi_stream *stream, size_t bytes) {
  pdvi_gpu *gpu = stream->gpu;
  const pdvi_blas *blas = stream->blas;
  pdvi_shared_lock();
  pdv_error *error = CUBLAS(gpu, cublasSetStream, blas->handle, stream->handle);
  if (!error) error = CUBLAS(gpu, cublasSetWorkspace, blas->handle, blas->workspace, bytes);
  if (!error)
    error = CUBLAS(gpu, cublasSetMathMode, blas->handle,
                   CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
  pdvi_unlock();
  return error;
}

static pdv_error *open_blas(pdvi_stream *stream) {
  pdvi_blas *blas = stream->blas = pdvi_allocate_zeroed(sizeof *blas);
  if (!blas) return pdvi_out_of_memory();
  size_t bytes = stream->gpu->major >= HOPPER ? LARGE_WORKSPACE : SMALL_WORKSPACE;
  pdv_error *error = create_handle(stream->gpu, blas);
  if (!error) error = pdvi_stream_allocate(stream, bytes, &blas->workspace);
  if (!error) error = configure_handle(stream, bytes);
  if (error) pdvi_blas_close(stream);
  return error;
}

void pdvi_blas_close(pdvi_stream *stream) {
  pdvi_blas *blas = stream->blas;
  if (!blas) return;
  if (blas->handle) {
    pdvi_shared_lock();
    cublas.cublasDestroy(blas->handle);
    pdvi_unlock();
  }
  if (blas->workspace) pdvi_stream_free(stream, blas->workspace);
  pdvi_free(blas);
  stream->blas = NULL;
}

static cudaDataType element_type(pdv_dtype dtype) {
  switch (dtype) {
  case PDV_FLOAT16: return CUDA_R_16F;
  case PDV_BFLOAT16: return CUDA_R_16BF;
  case PDV_FLOAT32: return CUDA_R_32F;
  default: return CUDA_R_64F;
  }
}

static cublasComputeType_t compute_type(pdv_dtype dtype, bool uses_tf32) {
  if (dtype == PDV_FLOAT64) return CUBLAS_COMPUTE_64F;
  return dtype == PDV_FLOAT32 && uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/* cuBLAS is column-major, and so sees each matrix transposed: it is asked for b times a. */
pdv_error *pdvi_cublas_multiply(pdvi_stream *stream, pdv_dtype dtype, const pdvi_product *product,
                                pdvi_walk_axis batch, void *out, const void *a, const void *b) {
  pdv_error *error = stream->blas ? NULL : open_blas(stream);
  if (error) return error;
  static const float floats[] = {0, 1};
  static const double doubles[] = {0, 1};
  const void *zero = dtype == PDV_FLOAT64 ? (const void *)&doubles[0] : &floats[0];
  const void *one = dtype == PDV_FLOAT64 ? (const void *)&doubles[1] : &floats[1];
  int64_t m = product->m;
  int64_t n = product->n;
  int64_t k = product->k;
  cublasOperation_t a_form = product->transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
  cublasOperation_t b_form = product->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
  int64_t a_pitch = product->transpose_a ? m : k;
  int64_t b_pitch = product->transpose_b ? k : n;
  cudaDataType type = element_type(dtype);
  pdvi_gpu *gpu = stream->gpu;
  cublasComputeType_t compute = compute_type(dtype, gpu->machine->uses_tf32);
  cublasHandle_t handle = stream->blas->handle;

  /* Any new shape may make it load a kernel. */
  pdvi_shared_lock();
  if (batch.length == 1)
    error = CUBLAS(gpu, cublasGemmEx_64, handle, b_form, a_form, n, m, k, one, b, type, b_pitch, a,
                   type, a_pitch, zero, out, type, n, compute, CUBLAS_GEMM_DEFAULT);
  else
    error =
        CUBLAS(gpu, cublasGemmStridedBatchedEx_64, handle, b_form, a_form, n, m, k, one, b, type,
               b_pitch, batch.strides[1] * k * n, a, type, a_pitch, batch.strides[0] * m * k, zero,
               out, type, n, m * n, batch.length, compute, CUBLAS_GEMM_DEFAULT);
  pdvi_unlock();
  return error;
}
