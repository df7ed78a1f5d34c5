/* The simulated cuBLAS: its arithmetic, and what it finds. */
#include <cublas_v2.h>

#include "simulator/trial.h"

#define N CUBLAS_OP_N
#define T CUBLAS_OP_T
#define INVALID CUBLAS_STATUS_INVALID_VALUE

static const float one = 1, zero = 0;

static cublasHandle_t handle_on(CUstream stream) {
  cublasHandle_t handle;
  MUST(cublasCreate(&handle));
  MUST(cublasSetStream(handle, stream));
  return handle;
}

static cublasHandle_t new_handle(void) { return handle_on(trial_streams[0]); }

static cublasStatus_t square(cublasHandle_t handle, const float *x, float *out) {
  return cublasSgemm(handle, N, N, 1, 1, 1, &one, x, 1, x, 1, &zero, out, 1);
}

static cublasStatus_t any_product(cublasHandle_t handle) {
  return square(handle, ON_GPU(float, 2), ON_GPU(float, 0));
}

RIGHT(matrices_are_column_major_and_gaps_are_left_alone) {
  float *a = ON_GPU(float, 1, 2, NAN, 3, 4);
  float *b = ON_GPU(float, 5, 6, 7, 8);
  float *c = ON_GPU(float, NAN, NAN, -1, NAN, NAN);
  cublasHandle_t handle = new_handle();
  MUST(cublasSgemm(handle, N, N, 2, 2, 2, &one, a, 3, b, 2, &zero, c, 3));
  HOLDS(c, float, 23, 34, -1, 31, 46);
  MUST(cublasSgemm(handle, T, T, 2, 2, 2, &(float){2}, a, 3, b, 2, &(float){-1}, c, 3));
  HOLDS(c, float, 38 - 23, 86 - 34, -1, 44 - 31, 100 - 46);
}

RIGHT(a_batch_may_share_an_operand) {
  double *c = ON_GPU(double, 0, 0);
  MUST(cublasGemmStridedBatchedEx_64(new_handle(), N, N, 1, 1, 2, &(double){1},
                                     ON_GPU(double, 1, 2, 3, 4), CUDA_R_64F, 1, 2,
                                     ON_GPU(double, 10, 1), CUDA_R_64F, 2, 0, &(double){0}, c,
                                     CUDA_R_64F, 1, 1, 2, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT));
  HOLDS(c, double, 12, 34);
}

RIGHT(no_terms_give_zero) {
  float *c = ON_GPU(float, NAN);
  MUST(cublasSgemm(new_handle(), N, N, 1, 1, 0, &one, NULL, 1, NULL, 1, &zero, c, 1));
  HOLDS(c, float, 0);
}

RIGHT(tf32_rounds_only_on_request) {
  float *x = ON_GPU(float, 1 + 0x1p-11F);
  float *out = ON_GPU(float, 0);
  cublasHandle_t handle = new_handle();
  MUST(square(handle, x, out));
  HOLDS(out, float, 1 + 0x1p-10F + 0x1p-22F);
  MUST(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
  MUST(square(handle, x, out));
  HOLDS(out, float, 1);
}

static uint16_t *dot_of_two(cublasMath_t math, cudaDataType type, const uint16_t *a,
                            const uint16_t *b) {
  cublasHandle_t handle = new_handle();
  uint16_t *c = ON_GPU(uint16_t, 0);
  MUST(cublasSetMathMode(handle, math));
  MUST(cublasGemmEx(handle, N, N, 1, 1, 2, &one, a, type, 1, b, type, 2, &zero, c, type, 1,
                    CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  return c;
}

RIGHT(narrow_partial_sums_lose_precision_unless_they_are_disallowed) {
  const cublasMath_t wide = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  /* 256 * 256 - 256 * 255, of which the first term is too large for float16. */
  uint16_t *a = ON_GPU(uint16_t, 0x5c00, 0xdc00);
  uint16_t *b = ON_GPU(uint16_t, 0x5c00, 0x5bf8);
  HOLDS(dot_of_two(wide, CUDA_R_16F, a, b), uint16_t, 0x5c00);
  HOLDS(dot_of_two(CUBLAS_DEFAULT_MATH, CUDA_R_16F, a, b), uint16_t, 0x7c00);
  /* 17 * 17 - 17 * 16, of which the first term is 288 in bfloat16. */
  a = ON_GPU(uint16_t, 0x4188, 0xc188);
  b = ON_GPU(uint16_t, 0x4188, 0x4180);
  HOLDS(dot_of_two(wide, CUDA_R_16BF, a, b), uint16_t, 0x4188);
  HOLDS(dot_of_two(CUBLAS_DEFAULT_MATH, CUDA_R_16BF, a, b), uint16_t, 0x4180);
}

RIGHT(the_workspace_is_overwritten) {
  cublasHandle_t handle = new_handle();
  float *workspace = ON_GPU(float, 0, 0);
  MUST(cublasSetWorkspace(handle, workspace, 2 * sizeof(float)));
  MUST(any_product(handle));
  REQUIRE(!trial_holds(workspace, (const float[]){0, 0}, 2 * sizeof(float)));
}

RIGHT(destroying_a_handle_waits_for_the_gpu) {
  int *flag;
  CUdeviceptr mapped;
  MUST(cuMemHostAlloc((void **)&flag, sizeof *flag, CU_MEMHOSTALLOC_DEVICEMAP));
  MUST(cuMemHostGetDevicePointer(&mapped, flag, 0));
  cublasHandle_t handle = new_handle();
  MUST(cuMemsetD32Async(mapped, 7, 1, trial_second_stream));
  REQUIRE(*flag != 7);
  MUST(cublasDestroy(handle));
  REQUIRE(*flag == 7);
}

TWINS(a_workspace_on_two_streams, "race", "cublasSgemm") {
  float *workspaces[] = {ON_GPU(float, 0), ON_GPU(float, 0)};
  float *x = ON_GPU(float, 2), *outs = ON_GPU(float, 0, 0);
  for (int i = 0; i < 2; i++) {
    cublasHandle_t handle = handle_on(i ? trial_second_stream : trial_streams[0]);
    MUST(cublasSetWorkspace(handle, workspaces[EITHER(0, i)], sizeof(float)));
    MUST(square(handle, x, outs + i));
  }
  MUST(cuCtxSynchronize());
}

TWINS(setting_the_stream_after_the_workspace, "cublas", "has discarded the workspace") {
  cublasHandle_t handle = new_handle();
  MUST(cublasSetWorkspace(handle, ON_GPU(float, 0), sizeof(float)));
  if (is_wrong) MUST(cublasSetStream(handle, trial_streams[0]));
  MUST(any_product(handle));
}

TWINS(setting_no_stream, "stream", "the default stream is used") {
  MUST(any_product(handle_on(EITHER(NULL, trial_streams[0]))));
}

TWINS(a_misaligned_workspace, "cublas", "not aligned to 256 bytes") {
  REFUSED(cublasSetWorkspace(new_handle(), trial_pointer(trial_bytes() + EITHER(128, 256)), 4),
          INVALID);
}

TWINS(an_unknown_math_mode, "cublas", "mode 15 is unknown") {
  REFUSED(cublasSetMathMode(new_handle(), EITHER((cublasMath_t)15, CUBLAS_DEFAULT_MATH)), INVALID);
}

/* Two products of a column and a number, which are right until a field is changed. */
typedef struct batch {
  cublasOperation_t form;
  int rows, leading;
  const char *a;
  cudaDataType a_type;
  char *c;
  int c_stride;
} batch;

static batch new_batch(void) {
  return (batch){
      N, 2, 2, (char *)ON_GPU(float, 1, 2), CUDA_R_32F, (char *)ON_GPU(float, 0, 0, 0, 0), 2};
}

static cublasStatus_t multiply(batch b) {
  return cublasGemmStridedBatchedEx(new_handle(), b.form, N, b.rows, 1, 1, &one, b.a, b.a_type,
                                    b.leading, 0, ON_GPU(float, 3), CUDA_R_32F, 1, 0, &zero, b.c,
                                    CUDA_R_32F, 2, b.c_stride, 2, CUBLAS_COMPUTE_32F,
                                    CUBLAS_GEMM_DEFAULT);
}

/* The call is refused with `status`, or else the GPU fails. */
#define CHANGE(name, check, text, status, change)                                      \
  TWINS(name, check, text) {                                                           \
    batch b = new_batch();                                                             \
    if (is_wrong) (change);                                                            \
    REFUSED(multiply(b), status);                                                      \
    REFUSED(cuCtxSynchronize(), (status) ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS); \
  }

CHANGE(a_row_major_leading_dimension, "cublas", "A's leading dimension is 1", INVALID,
       b.leading = 1)
CHANGE(an_unknown_operation, "cublas", "A's operation is unknown", INVALID,
       b.form = CUBLAS_OP_CONJG)
CHANGE(a_negative_size, "cublas", "a size is negative", INVALID, b.rows = -1)
CHANGE(a_misaligned_operand, "cublas", "A is not aligned to its elements", INVALID, b.a++)
CHANGE(a_product_in_place, "cublas", "C overlaps an input", INVALID, b.a = b.c)
CHANGE(overlapping_outputs, "cublas", "outputs overlap each other", INVALID, b.c_stride = 1)
CHANGE(mixed_types, "cublas", "these types", CUBLAS_STATUS_NOT_SUPPORTED, b.a_type = CUDA_R_16F)
CHANGE(an_operand_on_the_host, "bounds", "A is not within a live", 0, b.a = (const char *)&one)
CHANGE(a_short_output, "bounds", "C is not within a live", 0, b.c_stride = 3)

TWINS(a_handle_of_another_gpu, "cublas", "context is not the current one") {
  cublasHandle_t handle = new_handle();
  float *x = ON_GPU(float, 2, 0);
  trial_use_gpu(is_wrong);
  REFUSED(square(handle, x, x + 1), CUBLAS_STATUS_EXECUTION_FAILED);
}

TWINS(a_handle_with_no_context, "cublas", "no context is current") {
  if (is_wrong) MUST(cuCtxSetCurrent(NULL));
  REFUSED(cublasCreate(&(cublasHandle_t){0}), CUBLAS_STATUS_NOT_INITIALIZED);
}

TWINS(a_destroyed_handle, "cublas", "the handle was destroyed") {
  cublasHandle_t handle = new_handle();
  if (is_wrong) MUST(cublasDestroy(handle));
  REFUSED(any_product(handle), CUBLAS_STATUS_NOT_INITIALIZED);
}

TWINS(a_leaked_handle, "leak", "cuBLAS handle: 1 left at exit") {
  cublasHandle_t handle = new_handle();
  if (!is_wrong) MUST(cublasDestroy(handle));
  trial_exit();
}
