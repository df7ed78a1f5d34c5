/* The simulated cuBLAS: its arithmetic, and what it finds. */
#include <cublas_v2.h>

#include "simulator/trial.h"

#define RIGHT(name) WRONG(name, NULL, NULL)
#define WRONG(name, check, text)                                  \
  static void name##_program(const void *arg);                    \
  TEST(name) { expect_trial(name##_program, NULL, check, text); } \
  static void name##_program(const void *arg UNUSED)

#define N CUBLAS_OP_N
#define T CUBLAS_OP_T
#define ON_GPU(type, ...) \
  ((type *)on_gpu((const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})))
#define HOLDS(pointer, type, ...) \
  REQUIRE(holds(pointer, (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})))

static const float one = 1, zero = 0;

static void *on_gpu(const void *data, size_t bytes) {
  CUdeviceptr address = trial_upload(data, bytes);
  void *pointer;
  memcpy(&pointer, &address, sizeof pointer);
  return pointer;
}

static bool holds(const void *pointer, const void *expected, size_t bytes) {
  char actual[64];
  trial_download(actual, (CUdeviceptr)pointer, bytes);
  return memcmp(actual, expected, bytes) == 0;
}

static cublasHandle_t new_handle(int stream) {
  cublasHandle_t handle;
  MUST(cublasCreate(&handle));
  MUST(cublasSetStream(handle, trial_streams[stream]));
  return handle;
}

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
  cublasHandle_t handle = new_handle(0);
  MUST(cublasSgemm(handle, N, N, 2, 2, 2, &one, a, 3, b, 2, &zero, c, 3));
  HOLDS(c, float, 23, 34, -1, 31, 46);
  MUST(cublasSgemm(handle, T, T, 2, 2, 2, &(float){2}, a, 3, b, 2, &(float){-1}, c, 3));
  HOLDS(c, float, 38 - 23, 86 - 34, -1, 44 - 31, 100 - 46);
}

RIGHT(a_batch_may_share_an_operand) {
  double *c = ON_GPU(double, 0, 0);
  MUST(cublasGemmStridedBatchedEx_64(new_handle(0), N, N, 1, 1, 2, &(double){1},
                                     ON_GPU(double, 1, 2, 3, 4), CUDA_R_64F, 1, 2,
                                     ON_GPU(double, 10, 1), CUDA_R_64F, 2, 0, &(double){0}, c,
                                     CUDA_R_64F, 1, 1, 2, CUBLAS_COMPUTE_64F, CUBLAS_GEMM_DEFAULT));
  HOLDS(c, double, 12, 34);
}

RIGHT(no_terms_give_zero) {
  float *c = ON_GPU(float, NAN);
  MUST(cublasSgemm(new_handle(0), N, N, 1, 1, 0, &one, NULL, 1, NULL, 1, &zero, c, 1));
  HOLDS(c, float, 0);
}

RIGHT(tf32_rounds_only_on_request) {
  float *x = ON_GPU(float, 1 + 0x1p-11F);
  float *out = ON_GPU(float, 0);
  cublasHandle_t handle = new_handle(0);
  MUST(square(handle, x, out));
  HOLDS(out, float, 1 + 0x1p-10F + 0x1p-22F);
  MUST(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
  MUST(square(handle, x, out));
  HOLDS(out, float, 1);
}

static uint16_t *dot_of_two(cublasMath_t math, cudaDataType type, const uint16_t *a,
                            const uint16_t *b) {
  cublasHandle_t handle = new_handle(0);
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
  cublasHandle_t handle = new_handle(0);
  float *workspace = ON_GPU(float, 0, 0);
  MUST(cublasSetWorkspace(handle, workspace, 2 * sizeof(float)));
  MUST(any_product(handle));
  REQUIRE(!holds(workspace, (const float[]){0, 0}, 2 * sizeof(float)));
}

RIGHT(destroying_a_handle_waits_for_the_gpu) {
  int *flag;
  CUdeviceptr mapped;
  MUST(cuMemHostAlloc((void **)&flag, sizeof *flag, CU_MEMHOSTALLOC_DEVICEMAP));
  MUST(cuMemHostGetDevicePointer(&mapped, flag, 0));
  cublasHandle_t handle = new_handle(0);
  MUST(cuMemsetD32Async(mapped, 7, 1, trial_streams[1]));
  REQUIRE(*flag != 7);
  MUST(cublasDestroy(handle));
  REQUIRE(*flag == 7);
}

WRONG(a_workspace_on_two_streams_is_a_race, "race", "cublasSgemm") {
  float *workspace = ON_GPU(float, 0);
  float *x = ON_GPU(float, 2);
  float *outs[] = {ON_GPU(float, 0), ON_GPU(float, 0)};
  for (int i = 0; i < 2; i++) {
    cublasHandle_t handle = new_handle(i);
    MUST(cublasSetWorkspace(handle, workspace, sizeof(float)));
    MUST(square(handle, x, outs[i]));
  }
  MUST(cuCtxSynchronize());
}

WRONG(setting_the_stream_loses_the_workspace, "cublas", "has discarded the workspace") {
  cublasHandle_t handle = new_handle(0);
  MUST(cublasSetWorkspace(handle, ON_GPU(float, 0), sizeof(float)));
  MUST(cublasSetStream(handle, trial_streams[0]));
  MUST(any_product(handle));
}

WRONG(a_misaligned_workspace_is_refused, "cublas", "not aligned to 256 bytes") {
  REQUIRE(cublasSetWorkspace(new_handle(0), ON_GPU(float, 0, 0) + 1, sizeof(float)) ==
          CUBLAS_STATUS_INVALID_VALUE);
}

WRONG(a_row_major_leading_dimension_is_refused, "cublas", "A's leading dimension is 1") {
  float *x = ON_GPU(float, 1, 2);
  REQUIRE(cublasSgemm(new_handle(0), N, N, 2, 1, 1, &one, x, 1, x, 1, &zero, ON_GPU(float, 0, 0),
                      2) == CUBLAS_STATUS_INVALID_VALUE);
}

WRONG(a_product_in_place_is_refused, "cublas", "C overlaps an input") {
  float *x = ON_GPU(float, 2);
  REQUIRE(square(new_handle(0), x, x) == CUBLAS_STATUS_INVALID_VALUE);
}

WRONG(overlapping_outputs_are_refused, "cublas", "outputs overlap each other") {
  float *x = ON_GPU(float, 2);
  REQUIRE(cublasGemmStridedBatchedEx(new_handle(0), N, N, 1, 1, 1, &one, x, CUDA_R_32F, 1, 0, x,
                                     CUDA_R_32F, 1, 0, &zero, ON_GPU(float, 0), CUDA_R_32F, 1, 0, 2,
                                     CUBLAS_COMPUTE_32F,
                                     CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_INVALID_VALUE);
}

WRONG(mixed_types_are_refused, "cublas", "these types") {
  float *x = ON_GPU(float, 2);
  REQUIRE(cublasGemmEx(new_handle(0), N, N, 1, 1, 1, &one, x, CUDA_R_32F, 1, x, CUDA_R_16F, 1,
                       &zero, ON_GPU(float, 0), CUDA_R_32F, 1, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT) == CUBLAS_STATUS_NOT_SUPPORTED);
}

WRONG(an_operand_on_the_host_fails_the_gpu, "bounds", "A is not within a live allocation") {
  MUST(square(new_handle(0), &one, ON_GPU(float, 0)));
  REQUIRE(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
}

WRONG(a_short_output_fails_the_gpu, "bounds", "C is not within a live allocation") {
  float *x = ON_GPU(float, 1, 2);
  MUST(cublasSgemm(new_handle(0), N, N, 2, 1, 1, &one, x, 2, x, 1, &zero, ON_GPU(float, 0), 2));
  REQUIRE(cuCtxSynchronize() == CUDA_ERROR_ILLEGAL_ADDRESS);
}

WRONG(a_handle_belongs_to_its_context, "cublas", "context is not the current one") {
  cublasHandle_t handle = new_handle(0);
  float *x = ON_GPU(float, 2, 0);
  CUcontext other;
  MUST(cuDevicePrimaryCtxRetain(&other, 1));
  MUST(cuCtxSetCurrent(other));
  REQUIRE(square(handle, x, x + 1) == CUBLAS_STATUS_EXECUTION_FAILED);
}

WRONG(a_destroyed_handle_is_refused, "cublas", "the handle was destroyed") {
  cublasHandle_t handle = new_handle(0);
  MUST(cublasDestroy(handle));
  REQUIRE(any_product(handle) == CUBLAS_STATUS_NOT_INITIALIZED);
}
