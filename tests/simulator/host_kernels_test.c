/* Kernels as the simulator runs them: right ones give right answers, and wrong ones are found. */
#include "simulator/trial.h"

enum { BLOCKS = 2, THREADS = 64, WORDS = BLOCKS * THREADS, ENOUGH_FOR_ALL_ORDERS = 24 };

typedef struct outcome {
  const char *kernel;
  CUresult result;
} outcome;

static CUdeviceptr new_words(void) {
  return trial_upload((const int[WORDS]){0}, sizeof(int[WORDS]));
}

static void launch(const char *name, CUdeviceptr words, CUstream stream) {
  CUmodule module;
  CUfunction function;
  MUST(cuModuleLoadData(&module, ".version 9.0 .target sm_75"));
  MUST(cuModuleGetFunction(&function, module, name));
  static int on_the_host;
  void *arguments[] = {&words, &(int *){&on_the_host}, &(int){0}};
  MUST(cuLaunchKernel(function, BLOCKS, 1, 1, THREADS, 1, 1, THREADS * sizeof(int), stream,
                      arguments, NULL));
}

static void run_and_read(const char *kernel, int out_words[WORDS]) {
  CUdeviceptr words = new_words();
  launch(kernel, words, trial_streams[0]);
  trial_download(out_words, words, sizeof(int[WORDS]));
}

static void check_answers(const void *kernel) {
  for (int round = 0; round < ENOUGH_FOR_ALL_ORDERS; round++) {
    int words[WORDS];
    run_and_read(kernel, words);
    for (int i = 0; i < WORDS; i++) REQUIRE(words[i] == i);
  }
}

static void check_outcome(const void *arg) {
  const outcome *expected = arg;
  launch(expected->kernel, new_words(), trial_streams[0]);
  REQUIRE(cuStreamSynchronize(trial_streams[0]) == expected->result);
}

#define RIGHT(kernel) \
  TEST(kernel##_is_right) { expect_trial(check_answers, #kernel, NULL, NULL); }
#define WRONG(kernel, result, check, text) \
  TEST(kernel##_is_found) { expect_trial(check_outcome, &(outcome){#kernel, result}, check, text); }

RIGHT(static_shared)
RIGHT(dynamic_shared)
RIGHT(unwritten_shared)
RIGHT(shuffles)
RIGHT(votes)
RIGHT(early_return)
RIGHT(atomics)
RIGHT(vectors_and_variables)
RIGHT(maths)

WRONG(missing_barrier, CUDA_SUCCESS, "race", "writes shared memory that thread")
WRONG(overwrite_without_barrier, CUDA_SUCCESS, "race", "with no barrier between")
WRONG(past_dynamic_shared, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds",
      "past the end of the block's shared")
WRONG(read_past_end, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds",
      "thread (63,0,0) of block (1,0,0): reads 4 bytes at offset 512 of an allocation of 512")
WRONG(write_before_start, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "writes 4 bytes at offset -4 of")
WRONG(copy_past_end, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "writes 40 bytes at offset 480 of")
WRONG(write_to_constant, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "is in no live allocation")
WRONG(pageable_pointer, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "pageable host memory")
WRONG(misaligned_vector, CUDA_ERROR_MISALIGNED_ADDRESS, "alignment",
      "8 bytes past a multiple of 16")
WRONG(misaligned_atomic, CUDA_ERROR_MISALIGNED_ADDRESS, "alignment", "an atomic of 8 bytes")
WRONG(divide_by_zero, CUDA_ERROR_LAUNCH_FAILED, "trap", "divides an integer by zero")
WRONG(trap, CUDA_ERROR_LAUNCH_FAILED, "trap", "calls __trap")
WRONG(failed_assertion, CUDA_ERROR_ASSERT, "trap", "fails the assertion zero == 1")
WRONG(spin, CUDA_ERROR_LAUNCH_TIMEOUT, "unsupported", "seems to spin")
WRONG(lane_outside_mask, CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier", "is not in its own mask")
WRONG(divergent_barrier, CUDA_ERROR_LAUNCH_FAILED, "barrier", "and never reached that of")
WRONG(absent_lane, CUDA_ERROR_LAUNCH_FAILED, "barrier", "waits for the lanes 0xffffffff")
WRONG(too_many_threads, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "launch", "__launch_bounds__ allow 32")

static void see_all_orders(const void *arg UNUSED) {
  bool was_first[WORDS] = {0};
  for (int round = 0; round < ENOUGH_FOR_ALL_ORDERS; round++) {
    int words[WORDS];
    run_and_read("order", words);
    was_first[words[0]] = true;
  }
  REQUIRE(was_first[0] && was_first[THREADS - 1] && was_first[THREADS] && was_first[WORDS - 1]);
}

TEST(blocks_and_threads_run_in_both_directions) { expect_trial(see_all_orders, NULL, NULL, NULL); }

static void run_on_two_streams(const void *arg) {
  const char *const *kernels = arg;
  CUdeviceptr words = new_words();
  for (int i = 0; i < 2; i++) launch(kernels[i], words, trial_streams[i]);
  MUST(cuCtxSynchronize());
}

static void expect_pair(const char *first, const char *second, const char *race) {
  expect_trial(run_on_two_streams, (const char *[]){first, second}, race ? "race" : NULL, race);
}

TEST(streams_race_only_on_the_bytes_that_both_use) {
  expect_pair("write_even_words", "write_odd_words", NULL);
  expect_pair("write_even_words", "read_last_word", NULL);
  expect_pair("write_odd_words", "read_last_word", "[508, 512)");
}

TEST(atomics_race_only_with_plain_accesses) {
  expect_pair("count_in_last_word", "count_in_last_word", NULL);
  expect_pair("count_in_last_word", "read_last_word", "[508, 512)");
}

static void follow_stored_pointer(const void *arg UNUSED) {
  CUdeviceptr target = new_words();
  launch("stored_pointer", trial_upload(&target, sizeof target), trial_streams[0]);
  REQUIRE(cuStreamSynchronize(trial_streams[0]) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(a_pointer_from_device_memory_is_named_as_a_limit) {
  expect_trial(follow_stored_pointer, NULL, "unsupported", "was not among its arguments");
}
