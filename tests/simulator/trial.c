#include "simulator/trial.h"

#include <sys/wait.h>
#include <unistd.h>

CUstream trial_streams[2];

void trial_require(bool holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: not true: %s\n", line, text);
  _exit(EXIT_FAILURE);
}

CUdeviceptr trial_upload(const void *data, size_t bytes) {
  CUdeviceptr address;
  MUST(cuMemAlloc(&address, bytes));
  MUST(cuMemcpyHtoDAsync(address, data, bytes, trial_streams[0]));
  MUST(cuStreamSynchronize(trial_streams[0]));
  return address;
}

void trial_download(void *data, CUdeviceptr from, size_t bytes) {
  MUST(cuMemcpyDtoHAsync(data, from, bytes, trial_streams[0]));
  MUST(cuStreamSynchronize(trial_streams[0]));
}

static void set_up_gpus(void) {
  setenv("PARDEV_SIM_GPUS", "2", 1);
  setenv("PARDEV_SIM_KERNELS", "build/tests/simulator/kernel_trials.so", 1);
  unsetenv("PARDEV_SIM_FINDINGS");
  CUcontext context;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  for (int i = 0; i < COUNT_OF(trial_streams); i++)
    MUST(cuStreamCreate(&trial_streams[i], CU_STREAM_NON_BLOCKING));
}

void expect_trial(void (*program)(const void *arg), const void *arg, const char *check,
                  const char *text) {
  FILE *log = tmpfile();
  assert_non_null(log);
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    alarm(60);
    dup2(fileno(log), STDERR_FILENO);
    set_up_gpus();
    program(arg);
    _exit(EXIT_SUCCESS);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  char output[4096];
  rewind(log);
  output[fread(output, 1, sizeof output - 1, log)] = '\0';
  fclose(log);
  if (status != 0) fail_msg("the trial ended with status 0x%x:\n%s", status, output);
  if (!check) {
    assert_string_equal(output, "");
    return;
  }
  char prefix[64];
  snprintf(prefix, sizeof prefix, "simulator: %s: ", check);
  output[strcspn(output, "\n")] = '\0';
  if (strstr(output, prefix) != output || !strstr(output, text))
    fail_msg("expected '%s...%s', and got '%s'", prefix, text, output);
}
