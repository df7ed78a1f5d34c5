#include <dirent.h>
#include <time.h>
#include <unistd.h>

#include "support/harness.h"

static struct thread {
  pthread_t handle;
  thread_fn *function;
  void *arg;
} threads[64];
static int threads_at_start;
static atomic_bool is_tearing_down;

void nap(double seconds) {
  nanosleep(&(struct timespec){(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)}, NULL);
}

void latch_signal(latch *signals) { ++*signals; }

bool latch_has(const latch *signals, int count) { return *signals >= count || is_tearing_down; }

void latch_wait(const latch *signals, int count) { AWAIT(latch_has(signals, count)); }

void signal_release(void *signals) { latch_signal(signals); }

static void *run_thread(void *arg) {
  const struct thread *thread = arg;
  return thread->function(thread->arg);
}

int start_thread(thread_fn *function, void *arg) {
  int index = 0;
  while (threads[index].function) assert_true(++index < COUNT_OF(threads));
  threads[index].function = function;
  threads[index].arg = arg;
  assert_int_equal(pthread_create(&threads[index].handle, NULL, run_thread, &threads[index]), 0);
  return index;
}

pdv_error *join_thread(int thread) {
  void *error = NULL;
  pthread_join(threads[thread].handle, &error);
  threads[thread].function = NULL;
  return error;
}

/* A real CUDA driver starts threads of its own, and keeps them. */
static bool is_counted(const char *id, bool awake_only) {
  char line[512];
  snprintf(line, sizeof line, "/proc/self/task/%s/stat", id);
  FILE *file = fopen(line, "r");
  const char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
  if (file) fclose(file);
  return name_end && !strstr(line, "(cuda") && !(awake_only && name_end[2] == 'S');
}

static int count_others(bool awake_only) {
  DIR *folder = opendir("/proc/self/task");
  if (!folder) abort();
  int count = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    long id = strtol(entry->d_name, NULL, 10);
    count += id && id != gettid() && is_counted(entry->d_name, awake_only);
  }
  closedir(folder);
  return count;
}

int extra_threads(void) { return count_others(false) - threads_at_start; }

bool others_are_asleep(void) { return count_others(true) == 0; }

static pdv_error *count_from_another_thread(void *count) {
  *(int *)count = count_others(false) - 1;
  return NULL;
}

void threads_set_up(void) {
  is_tearing_down = false;
  /* A sanitizer starts a thread of its own along with the program's first. */
  join_thread(start_thread(count_from_another_thread, &threads_at_start));
  AWAIT(extra_threads() == 0);
}

void threads_tear_down(void) {
  is_tearing_down = true;
  for (int i = 0; i < COUNT_OF(threads); i++)
    if (threads[i].function) pdv_error_release(join_thread(i));
}
