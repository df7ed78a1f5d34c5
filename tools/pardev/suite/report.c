#include "report.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "support/check.h"

/* SIGFPE is left alone, because drivers for CPUs handle it for their kernels. */
static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT};
enum { CRASH_COUNT = sizeof crashes / sizeof *crashes };

/* There is one, because a signal handler has no argument. */
static struct {
  const suite_options *options;
  struct sigaction earlier[CRASH_COUNT];
  pthread_t watchdog;
  pthread_mutex_t lock; /* guards the rest */
  pthread_cond_t closed;
  bool is_open;
  struct timespec deadline;
  short_text step;
  long steps_begun;
  long passed;
  long failed;
} report = {.lock = PTHREAD_MUTEX_INITIALIZER};

short_text text_of(const char *format, ...) {
  short_text out;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(out.text, sizeof out.text, format, arguments);
  va_end(arguments);
  return out;
}

const char *short_name(const pdv_device *device) {
  const char *name = pdv_device_name(device);
  const char *field = strstr(name, "/device:");
  return field ? field + strlen("/device:") : name;
}

static void print_score(void) { printf("%ld passed, %ld failed\n", report.passed, report.failed); }

static void write_now(const char *text) {
  if (write(STDOUT_FILENO, text, strlen(text)) < 0) return; /* nobody is left to tell */
}

/* The signal then takes its earlier course, so a debugger or sanitizer still sees it. */
static void name_the_crash(int signal_number, siginfo_t *info, void *context) {
  (void)context;
  write_now("FAIL ");
  write_now(report.step.text);
  write_now(": the process crashed\n");
  for (int i = 0; i < CRASH_COUNT; i++) sigaction(crashes[i], &report.earlier[i], NULL);
  if (info->si_code <= 0) raise(signal_number); /* a fault, unlike a sent signal, comes again */
}

/* A thread that is stuck in a driver cannot be brought back, so the run ends here. */
static void give_up(void) {
  printf("FAIL %s: no end after %ld s, so the rest is not run\n"
         "  suspect: a fence that never passes, or a slot or kernel that never returns\n",
         report.step.text, (long)report.options->timeout);
  report.failed++;
  print_score();
  fflush(stdout);
  _exit(EXIT_FAILURE);
}

static void *watch(void *arg) {
  pthread_mutex_lock(&report.lock);
  while (report.is_open) {
    struct timespec deadline = report.deadline;
    long step = report.steps_begun;
    bool is_late = pthread_cond_timedwait(&report.closed, &report.lock, &deadline) == ETIMEDOUT;
    if (is_late && report.is_open && report.steps_begun == step) give_up();
  }
  pthread_mutex_unlock(&report.lock);
  return arg;
}

void report_open(const suite_options *options) {
  setvbuf(stdout, NULL, _IOLBF, 0); /* so that a crash loses no line */
  report.options = options;
  report.is_open = true;
  report_begin("starting", "the listed devices");

  struct sigaction action = {.sa_sigaction = name_the_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  for (int i = 0; i < CRASH_COUNT; i++) sigaction(crashes[i], &action, &report.earlier[i]);

  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&report.closed, &attributes);
  pthread_condattr_destroy(&attributes);
  if (pthread_create(&report.watchdog, NULL, watch, NULL) != 0)
    errx(EXIT_FAILURE, "cannot start the watchdog's thread");
}

void report_begin(const char *name, const char *place) {
  pthread_mutex_lock(&report.lock);
  report.step = text_of("%s on %s", name, place);
  report.steps_begun++;
  clock_gettime(CLOCK_MONOTONIC, &report.deadline);
  report.deadline.tv_sec += report.options->timeout;
  pthread_mutex_unlock(&report.lock);
}

void report_end(pdv_error *error, const char *suspect) {
  pthread_mutex_lock(&report.lock);
  if (error) {
    printf("FAIL %s: %s\n", report.step.text, pdv_error_message(error));
    if (suspect) printf("  suspect: %s\n", suspect);
    report.failed++;
  } else {
    if (report.options->is_verbose) printf("ok %s\n", report.step.text);
    report.passed++;
  }
  pthread_mutex_unlock(&report.lock);
  pdv_error_release(error);
}

void listing_add(listing *line, const char *item) {
  printf("%s %s", line->has_items ? "," : line->heading.text, item);
  line->has_items = true;
}

void listing_end(const listing *line) {
  if (line->has_items) putchar('\n');
}

int report_close(void) {
  pthread_mutex_lock(&report.lock);
  report.is_open = false;
  pthread_cond_signal(&report.closed);
  pthread_mutex_unlock(&report.lock);
  pthread_join(report.watchdog, NULL);
  print_score();
  return report.failed > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
