/* Runs a short program under tools/with-simulated-gpus, and checks what the simulator says of it.
 * The program starts with GPU 0's context current, and need release nothing.
 *
 *     TWINS(freeing_twice, "lifetime", "are freed twice") {
 *       CUdeviceptr bytes = trial_bytes();
 *       MUST(cuMemFree(bytes));
 *       REFUSED(cuMemFree(EITHER(bytes, trial_bytes())), CUDA_ERROR_INVALID_VALUE);
 *     }
 */
#ifndef TESTS_SIMULATOR_TRIAL_H
#define TESTS_SIMULATOR_TRIAL_H

#include <cuda.h>

#include "support/harness.h"

typedef struct trial {
  const char *check, *text; /* of the wrong twin's first finding */
  const char *options[2];   /* for the launcher */
  bool in_each_schedule;
  bool hangs;   /* the wrong twin, which is then given no time */
  bool crashes; /* the wrong twin */
} trial;

/* A program that must make no finding, and one with a trial's fields by name. */
#define RIGHT(name) RIGHT_WITH(name, .check = NULL)
#define RIGHT_WITH(name, ...)                                                      \
  static void name##_program(void);                                                \
  TEST(name) { expect_trial(#name, name##_program, false, (trial){__VA_ARGS__}); } \
  static void name##_program(void)

/* A program that runs with `is_wrong` and without. The check and the text may be followed by other
 * fields, by name. */
#define TWINS(name, ...)                                                                    \
  static void name##_program(void);                                                         \
  TEST(name##_is_found) {                                                                   \
    expect_trial(#name "_is_found", name##_program, true, (trial){.check = __VA_ARGS__});   \
  }                                                                                         \
  TEST(name##_is_mended) {                                                                  \
    expect_trial(#name "_is_mended", name##_program, false, (trial){.check = __VA_ARGS__}); \
  }                                                                                         \
  static void name##_program(void)

void expect_trial(const char *test, void (*program)(void), bool wrongly, trial expected);

/* The rest is for use within a program, where cmocka's assertions are not. */

extern bool is_wrong;
#define EITHER(wrong, right) (is_wrong ? (wrong) : (right))

#define REQUIRE(condition) trial_require(condition, #condition, __LINE__)
#define MUST(call) REQUIRE((call) == 0)
/* The call gives `error` in the wrong twin, and succeeds in the right one. */
#define REFUSED(call, error) REQUIRE((int)(call) == EITHER((int)(error), 0))
void trial_require(bool holds, const char *text, int line);

enum { TRIAL_GPUS = 3, TRIAL_BYTES = 512 };

/* Each GPU has a stream, and GPU 0 a second. */
extern CUcontext trial_contexts[TRIAL_GPUS];
extern CUstream trial_streams[TRIAL_GPUS], trial_second_stream;

void trial_use_gpu(int gpu);

/* Each gives TRIAL_BYTES: of the current GPU, of a stream's pool, or pinned. */
CUdeviceptr trial_bytes(void);
CUdeviceptr trial_pool_bytes(CUstream stream);
unsigned char *trial_pinned_bytes(void);

/* Memory of the current GPU that holds a copy of `data`, for any stream. */
CUdeviceptr trial_upload(const void *data, size_t bytes);
void trial_download(void *data, CUdeviceptr from, size_t bytes);
bool trial_holds(const void *pointer, const void *expected, size_t bytes);
void *trial_pointer(CUdeviceptr address);

#define BYTES_OF(type, ...) (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})
#define ON_GPU(type, ...) ((type *)trial_pointer(trial_upload(BYTES_OF(type, __VA_ARGS__))))
#define HOLDS(pointer, type, ...) REQUIRE(trial_holds(pointer, BYTES_OF(type, __VA_ARGS__)))

CUevent trial_event(void);

/* Orders what `waiter` does next after what `awaited`, of the current GPU, has been given. */
void trial_order(CUstream waiter, CUstream awaited);

#define TRIAL_IMAGE ".version 9.0 .target sm_75"
#define TRIAL_KERNELS "build/tests/simulator/kernel_trials.so"

/* Each loads a module, which has the kernels of kernel_trials.cu. */
CUmodule trial_module(void);
CUfunction trial_kernel(const char *name);

/* Releases what the program started with and exits, so that what else it has left is a leak. */
_Noreturn void trial_exit(void);

#endif
