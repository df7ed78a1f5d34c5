/* Runs a short program on two simulated GPUs, in a process of its own, and checks what the
 * simulator says of it. The program starts with GPU 0's context current, and need release nothing.
 */
#ifndef TESTS_SIMULATOR_TRIAL_H
#define TESTS_SIMULATOR_TRIAL_H

#include <cuda.h>

#include "support/harness.h"

/* Within a trial, in place of cmocka's assertions. */
#define REQUIRE(condition) trial_require(condition, #condition, __LINE__)
#define MUST(call) REQUIRE((call) == 0)
void trial_require(bool holds, const char *text, int line);

extern CUstream trial_streams[2];

/* Device memory that holds a copy of `data`, for any stream. */
CUdeviceptr trial_upload(const void *data, size_t bytes);
void trial_download(void *data, CUdeviceptr from, size_t bytes);

/* The first finding must be of `check` and contain `text`. With a NULL `check` there must be none.
 */
void expect_trial(void (*program)(const void *arg), const void *arg, const char *check,
                  const char *text);

#endif
