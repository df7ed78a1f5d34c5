#include "simulator/trial.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FINDING_STATUS = 86 };

static const char inside_variable[] = "INSIDE_TRIAL";
static const char last_words[] = "the program reached its end\n";

bool is_wrong;
CUcontext trial_contexts[TRIAL_GPUS];
CUstream trial_streams[TRIAL_GPUS], trial_second_stream;

void trial_require(bool holds, const char *text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: not true: %s\n", line, text);
  _exit(EXIT_FAILURE);
}

void trial_use_gpu(int gpu) { MUST(cuCtxSetCurrent(trial_contexts[gpu])); }

static CUstream current_stream(void) {
  CUdevice gpu;
  MUST(cuCtxGetDevice(&gpu));
  return trial_streams[gpu];
}

CUdeviceptr trial_bytes(void) {
  CUdeviceptr address;
  MUST(cuMemAlloc(&address, TRIAL_BYTES));
  return address;
}

CUdeviceptr trial_pool_bytes(CUstream stream) {
  CUdeviceptr address;
  MUST(cuMemAllocAsync(&address, TRIAL_BYTES, stream));
  return address;
}

unsigned char *trial_pinned_bytes(void) {
  void *data;
  MUST(cuMemHostAlloc(&data, TRIAL_BYTES, CU_MEMHOSTALLOC_PORTABLE));
  return data;
}

CUdeviceptr trial_upload(const void *data, size_t bytes) {
  CUdeviceptr address;
  MUST(cuMemAlloc(&address, bytes));
  MUST(cuMemcpyHtoDAsync(address, data, bytes, current_stream()));
  MUST(cuStreamSynchronize(current_stream()));
  return address;
}

void trial_download(void *data, CUdeviceptr from, size_t bytes) {
  MUST(cuMemcpyDtoHAsync(data, from, bytes, current_stream()));
  MUST(cuStreamSynchronize(current_stream()));
}

bool trial_holds(const void *pointer, const void *expected, size_t bytes) {
  char actual[TRIAL_BYTES];
  trial_download(actual, (CUdeviceptr)pointer, bytes);
  return memcmp(actual, expected, bytes) == 0;
}

void *trial_pointer(CUdeviceptr address) {
  return (void *)address; // NOLINT(performance-no-int-to-ptr): libraries take them as pointers
}

CUevent trial_event(void) {
  CUevent event;
  MUST(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  return event;
}

void trial_order(CUstream waiter, CUstream awaited) {
  CUevent event = trial_event();
  MUST(cuEventRecord(event, awaited));
  MUST(cuStreamWaitEvent(waiter, event, 0));
}

CUmodule trial_module(void) {
  CUmodule module;
  MUST(cuModuleLoadData(&module, TRIAL_IMAGE));
  return module;
}

CUfunction trial_kernel(const char *name) {
  CUfunction function;
  MUST(cuModuleGetFunction(&function, trial_module(), name));
  return function;
}

void trial_exit(void) {
  fputs(last_words, stderr);
  MUST(cuStreamDestroy(trial_second_stream));
  for (int gpu = 0; gpu < TRIAL_GPUS; gpu++) {
    MUST(cuStreamDestroy(trial_streams[gpu]));
    MUST(cuDevicePrimaryCtxRelease(gpu));
  }
  exit(EXIT_SUCCESS);
}

static _Noreturn void run_inside(void (*program)(void)) {
  signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on to the next test */
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  setenv("PARDEV_SIM_KERNELS", TRIAL_KERNELS, 1);
  MUST(cuInit(0));
  for (int gpu = TRIAL_GPUS - 1; gpu >= 0; gpu--) {
    MUST(cuDevicePrimaryCtxRetain(&trial_contexts[gpu], gpu));
    trial_use_gpu(gpu);
    MUST(cuStreamCreate(&trial_streams[gpu], CU_STREAM_NON_BLOCKING));
  }
  MUST(cuStreamCreate(&trial_second_stream, CU_STREAM_NON_BLOCKING));
  program();
  fputs(last_words, stderr);
  _exit(EXIT_SUCCESS);
}

/* Starts this program again under the launcher, for that one test. */
static _Noreturn void launch(const char *test, const trial *expected, const char *schedule) {
  char gpus[8];
  snprintf(gpus, sizeof gpus, "%d", TRIAL_GPUS);
  const char *words[10] = {LAUNCHER, "--build=build", schedule};
  int count = 3;
  for (int i = 0; i < COUNT_OF(expected->options); i++)
    if (expected->options[i]) words[count++] = expected->options[i];
  if (is_wrong && expected->hangs) words[count++] = "--patience=0";
  words[count++] = gpus;
  words[count++] = program_invocation_name;
  words[count] = test;
  setenv(inside_variable, "1", 1);
  execv(LAUNCHER, (char *const *)words);
  perror(LAUNCHER);
  _exit(EXIT_FAILURE);
}

static bool is_first_finding(const char *output, const trial *expected) {
  char summary[96];
  snprintf(summary, sizeof summary, "the first was:\nsimulator: %s: ", expected->check);
  const char *finding = strstr(output, summary);
  return finding && strstr(finding, expected->text);
}

static void run_outside(const char *test, const trial *expected, const char *schedule) {
  FILE *log = tmpfile();
  assert_non_null(log);
  pid_t child = fork();
  assert_true(child >= 0);
  if (child == 0) {
    dup2(fileno(log), STDERR_FILENO);
    REQUIRE(freopen("/dev/null", "w", stdout) != NULL);
    launch(test, expected, schedule);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  char output[8192];
  rewind(log);
  output[fread(output, 1, sizeof output - 1, log)] = '\0';
  fclose(log);

  bool has_ended = strstr(output, last_words) != NULL;
  bool is_expected = is_wrong ? is_first_finding(output, expected) &&
                                    has_ended != expected->crashes && !strstr(output, "Sanitizer")
                              : strcmp(output, last_words) == 0;
  if (!is_expected) fail_msg("with %s it said:\n%s", schedule, output);
  assert_true(WIFEXITED(status));
  assert_int_equal(WEXITSTATUS(status), EITHER(FINDING_STATUS, 0));
}

void expect_trial(const char *test, void (*program)(void), bool wrongly, trial expected) {
  is_wrong = wrongly;
  if (getenv(inside_variable)) run_inside(program);
  run_outside(test, &expected, "--schedule=late");
  if (!expected.in_each_schedule) return;
  run_outside(test, &expected, "--schedule=eager");
  run_outside(test, &expected, "--schedule=random");
}
