/* Kernels as the simulator runs them: right ones give right answers, and wrong ones are found. */
#include "simulator/trial.h"

enum { BLOCKS = 2, THREADS = 64, WORDS = BLOCKS * THREADS, ENOUGH_FOR_ALL_ORDERS = 24 };

static CUdeviceptr new_words(void) {
  return trial_upload((const int[WORDS]){0}, sizeof(int[WORDS]));
}

static void launch(const char *name, CUdeviceptr words, CUstream stream) {
  static int on_the_host;
  void *arguments[] = {&words, &(int *){&on_the_host}, &(int){0}, &(int){is_wrong}};
  MUST(cuLaunchKernel(trial_kernel(name), BLOCKS, 1, 1, THREADS, 1, 1, THREADS * sizeof(int),
                      stream, arguments, NULL));
}

static void run_and_read(const char *kernel, int out_words[WORDS]) {
  CUdeviceptr words = new_words();
  launch(kernel, words, trial_streams[0]);
  trial_download(out_words, words, sizeof(int[WORDS]));
}

static void check_answers(const char *kernel) {
  for (int round = 0; round < ENOUGH_FOR_ALL_ORDERS; round++) {
    int words[WORDS];
    run_and_read(kernel, words);
    for (int i = 0; i < WORDS; i++) REQUIRE(words[i] == i);
  }
}

static void check_outcome(const char *kernel, CUdeviceptr words, CUresult result_if_wrong) {
  launch(kernel, words, trial_streams[0]);
  REFUSED(cuStreamSynchronize(trial_streams[0]), result_if_wrong);
}

#define ANSWERS(kernel) \
  RIGHT(kernel##_is_right) { check_answers(#kernel); }
#define MISTAKE(kernel, result, check, text) \
  TWINS(kernel, check, text) { check_outcome(#kernel, new_words(), result); }

ANSWERS(static_shared)
ANSWERS(dynamic_shared)
ANSWERS(unwritten_shared)
ANSWERS(shuffles)
ANSWERS(votes)
ANSWERS(early_return)
ANSWERS(atomics)
ANSWERS(vectors_and_variables)
ANSWERS(maths)

MISTAKE(missing_barrier, CUDA_SUCCESS, "race", "writes shared memory that thread")
MISTAKE(overwrite_without_barrier, CUDA_SUCCESS, "race", "with no barrier between")
MISTAKE(atomic_without_barrier, CUDA_SUCCESS, "race", "with no barrier between")
MISTAKE(total_without_barrier, CUDA_SUCCESS, "race", "atomically uses shared memory that thread")
MISTAKE(past_dynamic_shared, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds",
        "past the end of the block's shared")
MISTAKE(read_past_end, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds",
        "thread (63,0,0) of block (1,0,0): reads 4 bytes at offset 512 of an allocation of 512")
MISTAKE(write_before_start, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "writes 4 bytes at offset -4 of")
MISTAKE(copy_past_end, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "writes 40 bytes at offset 480 of")
MISTAKE(write_to_constant, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "is in no live allocation")
MISTAKE(pageable_pointer, CUDA_ERROR_ILLEGAL_ADDRESS, "bounds", "pageable host memory")
MISTAKE(misaligned_vector, CUDA_ERROR_MISALIGNED_ADDRESS, "alignment",
        "8 bytes past a multiple of 16")
MISTAKE(misaligned_atomic, CUDA_ERROR_MISALIGNED_ADDRESS, "alignment", "an atomic of 8 bytes")
MISTAKE(divide_by_zero, CUDA_ERROR_LAUNCH_FAILED, "trap", "divides an integer by zero")
MISTAKE(trap, CUDA_ERROR_LAUNCH_FAILED, "trap", "calls __trap")
MISTAKE(failed_assertion, CUDA_ERROR_ASSERT, "trap", "fails the assertion wrong == 0")
MISTAKE(spin, CUDA_ERROR_LAUNCH_TIMEOUT, "unsupported", "seems to spin")
MISTAKE(lane_outside_mask, CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier", "is not in its own mask")
MISTAKE(divergent_barrier, CUDA_ERROR_LAUNCH_FAILED, "barrier", "and never reached that of")
MISTAKE(absent_lane, CUDA_ERROR_LAUNCH_FAILED, "barrier", "waits for the lanes 0xffffffff")

TWINS(too_many_threads, "launch", "__launch_bounds__ allow 32") {
  MUST(cuLaunchKernel(trial_kernel("narrow"), 1, 1, 1, 32 + is_wrong, 1, 1, 0, trial_streams[0],
                      NULL, NULL));
  REFUSED(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

RIGHT(blocks_and_threads_run_in_both_directions) {
  bool was_first[WORDS] = {0};
  for (int round = 0; round < ENOUGH_FOR_ALL_ORDERS; round++) {
    int words[WORDS];
    run_and_read("order", words);
    was_first[words[0]] = true;
  }
  REQUIRE(was_first[0] && was_first[THREADS - 1] && was_first[THREADS] && was_first[WORDS - 1]);
}

static void run_on_two_streams(const char *first, const char *second) {
  CUdeviceptr words = new_words();
  launch(first, words, trial_streams[0]);
  launch(second, words, trial_second_stream);
  MUST(cuCtxSynchronize());
}

RIGHT(streams_may_interleave_their_words) {
  run_on_two_streams("write_even_words", "write_odd_words");
}

TWINS(two_streams_on_one_word, "race", "[508, 512)") {
  run_on_two_streams(EITHER("write_odd_words", "write_even_words"), "read_last_word");
}

TWINS(an_atomic_beside_a_plain_read, "race", "[508, 512)") {
  run_on_two_streams("count_in_last_word", EITHER("read_last_word", "count_in_last_word"));
}

TWINS(a_pointer_from_device_memory, "unsupported", "was not among its arguments") {
  CUdeviceptr target = new_words();
  check_outcome("stored_pointer", trial_upload(&target, sizeof target), CUDA_ERROR_ILLEGAL_ADDRESS);
}
