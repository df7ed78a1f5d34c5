/* When the simulator runs queued work, and the missing waits that it finds. */
#include <stdatomic.h>

#include "simulator/trial.h"

#define FIRST (trial_streams[0])
#define SECOND trial_second_stream

static void fill(CUdeviceptr to, CUstream stream) {
  MUST(cuMemsetD8Async(to, 7, TRIAL_BYTES, stream));
}

static void read_from(CUdeviceptr from, CUstream stream) {
  MUST(cuMemcpyDtoDAsync(trial_bytes(), from, TRIAL_BYTES, stream));
}

/* How many of a stream's writes the host can see before it has waited. */
static int count_early_writes(void) {
  unsigned char *flags = trial_pinned_bytes();
  int early = 0;
  for (int i = 0; i < TRIAL_BYTES; i++) {
    MUST(cuMemsetD8Async((CUdeviceptr)&flags[i], 7, 1, FIRST));
    early += flags[i] == 7;
  }
  MUST(cuStreamSynchronize(FIRST));
  for (int i = 0; i < TRIAL_BYTES; i++) REQUIRE(flags[i] == 7);
  return early;
}

RIGHT(late_work_runs_only_when_it_is_awaited) { REQUIRE(count_early_writes() == 0); }

RIGHT_WITH(eager_work_runs_at_once, .options = {"--schedule=eager"}) {
  REQUIRE(count_early_writes() == TRIAL_BYTES);
}

RIGHT_WITH(random_work_does_both, .options = {"--schedule=random"}) {
  int early = count_early_writes();
  REQUIRE(early > 0 && early < TRIAL_BYTES);
}

RIGHT(a_full_launch_queue_blocks_the_host) {
  unsigned char *flag = trial_pinned_bytes();
  for (int i = 0; i < 1024; i++) MUST(cuMemsetD8Async((CUdeviceptr)flag, 7, 1, FIRST));
  REQUIRE(*flag != 7);
  MUST(cuMemsetD8Async((CUdeviceptr)flag, 7, 1, FIRST));
  REQUIRE(*flag == 7);
}

TWINS(a_read_that_may_precede_a_write, "race",
      "reads [0, 512) of 512 bytes of GPU 0, with nothing to order it and the write",
      .in_each_schedule = true) {
  CUdeviceptr bytes = trial_bytes();
  fill(bytes, FIRST);
  trial_pinned_bytes(); /* happens to wait, so the values come out right */
  if (!is_wrong) trial_order(SECOND, FIRST);
  read_from(bytes, SECOND);
  MUST(cuCtxSynchronize());
}

TWINS(a_write_that_may_precede_a_read, "race", "[0, 512) of 512 bytes", .in_each_schedule = true) {
  CUdeviceptr bytes = trial_bytes();
  read_from(bytes, FIRST);
  (is_wrong ? fill : read_from)(bytes, SECOND);
  MUST(cuCtxSynchronize());
}

TWINS(two_writes_that_share_a_byte, "race", "[0, 8)", .in_each_schedule = true) {
  CUdeviceptr bytes = trial_bytes();
  MUST(cuMemsetD8Async(bytes, 0, 8, FIRST));
  MUST(cuMemsetD8Async(bytes + EITHER(7, 8), 0, 8, SECOND));
  MUST(cuCtxSynchronize());
}

TWINS(a_wait_for_an_earlier_record, "race", "by cuMemsetD8Async", .in_each_schedule = true) {
  CUdeviceptr bytes = trial_bytes();
  CUevent event = trial_event();
  MUST(cuEventRecord(event, FIRST));
  fill(bytes, FIRST);
  if (!is_wrong) MUST(cuEventRecord(event, FIRST));
  MUST(cuStreamWaitEvent(SECOND, event, 0));
  MUST(cuEventRecord(event, FIRST));
  fill(bytes, SECOND);
  MUST(cuCtxSynchronize());
}

TWINS(a_query_that_is_not_repeated, "race", "by cuMemsetD8Async") {
  CUdeviceptr bytes = trial_bytes();
  fill(bytes, FIRST);
  while (cuStreamQuery(FIRST) == CUDA_ERROR_NOT_READY && !is_wrong) continue;
  fill(bytes, SECOND);
  MUST(cuCtxSynchronize());
}

TWINS(trusting_a_blocking_copy_to_have_arrived, "race", "cuMemcpyHtoD") {
  CUdeviceptr bytes = trial_bytes();
  MUST(cuMemcpyHtoD(bytes, "pageable", 8));
  if (!is_wrong) MUST(cuCtxSynchronize());
  read_from(bytes, FIRST);
  MUST(cuCtxSynchronize());
}

TWINS(a_race_between_gpus, "race", "cuMemcpyPeerAsync", .in_each_schedule = true) {
  CUdeviceptr from = trial_bytes();
  fill(from, FIRST);
  if (!is_wrong) trial_order(trial_streams[1], FIRST);
  trial_use_gpu(1);
  MUST(cuMemcpyPeerAsync(trial_bytes(), trial_contexts[1], from, trial_contexts[0], TRIAL_BYTES,
                         trial_streams[1]));
  MUST(cuStreamSynchronize(trial_streams[1]));
  MUST(cuStreamSynchronize(FIRST));
}

TWINS(use_before_allocation, "lifetime", "with nothing to order it after their allocation",
      .in_each_schedule = true) {
  CUdeviceptr bytes = trial_pool_bytes(FIRST);
  if (!is_wrong) trial_order(SECOND, FIRST);
  (void)cuMemsetD8Async(bytes, 0, 1, SECOND);
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TWINS(a_free_before_allocation, "lifetime",
      "cuMemFreeAsync frees 512 bytes of GPU 0, with nothing to order it after their allocation") {
  CUdeviceptr bytes = trial_pool_bytes(FIRST);
  MUST(cuMemFreeAsync(bytes, EITHER(SECOND, FIRST)));
  MUST(cuCtxSynchronize());
}

/* The free and the read meet in either order. */
static void free_beside_a_read(CUstream runs_first) {
  CUdeviceptr bytes = trial_pool_bytes(FIRST);
  trial_order(SECOND, FIRST);
  read_from(bytes, SECOND);
  if (!is_wrong) trial_order(FIRST, SECOND);
  MUST(cuMemFreeAsync(bytes, FIRST));
  MUST(cuStreamSynchronize(runs_first));
}

TWINS(a_free_that_does_not_wait_for_a_reader, "lifetime", "after the read by cuMemcpyDtoDAsync") {
  free_beside_a_read(SECOND);
  MUST(cuCtxSynchronize());
}

TWINS(a_reader_that_runs_after_the_free, "lifetime", "after they were freed") {
  free_beside_a_read(FIRST);
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TWINS(trusting_a_plain_free_to_wait, "lifetime", "cuMemFree frees 512 bytes of GPU 0, with nothing",
      .in_each_schedule = true) {
  CUdeviceptr bytes = trial_bytes();
  fill(bytes, FIRST);
  if (!is_wrong) MUST(cuStreamSynchronize(FIRST));
  MUST(cuMemFree(bytes));
}

TWINS(freeing_a_pinned_source_in_use, "lifetime", "cuMemFreeHost frees 512 pinned bytes") {
  unsigned char *pinned = trial_pinned_bytes();
  MUST(cuMemcpyHtoDAsync(trial_bytes(), pinned, TRIAL_BYTES, FIRST));
  if (!is_wrong) MUST(cuStreamSynchronize(FIRST));
  MUST(cuMemFreeHost(pinned));
}

TWINS(changing_a_pinned_source_too_soon, "race", "the host changed the pinned source") {
  unsigned char *pinned = trial_pinned_bytes();
  MUST(cuMemcpyHtoDAsync(trial_bytes(), pinned, TRIAL_BYTES, FIRST));
  if (!is_wrong) MUST(cuStreamSynchronize(FIRST));
  pinned[TRIAL_BYTES - 1]++;
  MUST(cuStreamSynchronize(FIRST));
}

RIGHT(a_pageable_source_is_read_at_the_call_and_a_pinned_target_is_filled_late) {
  unsigned char *pinned = trial_pinned_bytes(), pageable = 7;
  CUdeviceptr bytes = trial_bytes();
  MUST(cuMemcpyHtoDAsync(bytes, &pageable, 1, FIRST));
  pageable++;
  MUST(cuMemcpyDtoHAsync(pinned, bytes, 1, FIRST));
  REQUIRE(*pinned != 7);
  MUST(cuStreamSynchronize(FIRST));
  REQUIRE(*pinned == 7 && pageable == 8);
}

RIGHT(a_pinned_source_is_read_when_the_copy_runs) {
  unsigned char *pinned = trial_pinned_bytes();
  CUdeviceptr bytes = trial_bytes();
  fill((CUdeviceptr)pinned, FIRST);
  MUST(cuMemcpyHtoDAsync(bytes, pinned, 1, FIRST));
  HOLDS(trial_pointer(bytes), char, 7);
}

TWINS(a_stream_wait_for_an_unrecorded_event, "event", "cuStreamWaitEvent: the event was never") {
  CUevent event = trial_event();
  if (!is_wrong) MUST(cuEventRecord(event, FIRST));
  MUST(cuStreamWaitEvent(SECOND, event, 0));
}

TWINS(a_host_wait_for_an_unrecorded_event, "event", "cuEventSynchronize: the event was never") {
  CUevent event = trial_event();
  if (!is_wrong) MUST(cuEventRecord(event, FIRST));
  MUST(cuEventSynchronize(event));
}

TWINS(timing_an_untimed_event, "event", "both must be timed") {
  CUevent event;
  MUST(cuEventCreate(&event, EITHER(CU_EVENT_DISABLE_TIMING, CU_EVENT_DEFAULT)));
  MUST(cuEventRecord(event, FIRST));
  MUST(cuEventSynchronize(event));
  REFUSED(cuEventElapsedTime(&(float){0}, event, event), CUDA_ERROR_INVALID_HANDLE);
}

static void host_function(void *out_result) {
  *(CUresult *)out_result = EITHER(cuStreamQuery(SECOND), CUDA_SUCCESS);
}

TWINS(a_host_function_that_calls_cuda, "callback", "cuStreamQuery: a host function may not") {
  CUresult result = CUDA_ERROR_UNKNOWN;
  MUST(cuLaunchHostFunc(FIRST, host_function, &result));
  MUST(cuStreamSynchronize(FIRST));
  REFUSED(result, CUDA_ERROR_NOT_PERMITTED);
}

static void await_flag(void *flag) {
  while (!atomic_load((atomic_bool *)flag)) nap(1e-3);
}

TWINS(a_host_function_that_waits_for_its_waiter, "deadlock",
      "cuStreamSynchronize: it waits for ever for a host function", .hangs = true) {
  static atomic_bool flag;
  MUST(cuLaunchHostFunc(FIRST, await_flag, &flag));
  atomic_store(&flag, !is_wrong);
  REFUSED(cuStreamSynchronize(FIRST), CUDA_ERROR_LAUNCH_TIMEOUT);
}
