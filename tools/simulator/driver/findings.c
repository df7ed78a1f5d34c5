#include "findings.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "options.h"

/* One mistake in a loop would otherwise bury its first report. */
enum { MOST_FINDINGS = 20 };

static bool write_text(int file, const char *text) {
  size_t bytes = strlen(text);
  return write(file, text, bytes) == (ssize_t)bytes;
}

bool sim_append(const char *path, const char *text) {
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  if (file < 0) return false;
  bool is_written = write_text(file, text);
  return close(file) == 0 && is_written;
}

void sim_write_finding(const char *line) {
  write_text(STDERR_FILENO, line);
  const char *path = sim_variable("PARDEV_SIM_FINDINGS");
  if (path && !sim_append(path, line)) {
    write_text(STDERR_FILENO, "simulator: cannot write to the file in PARDEV_SIM_FINDINGS\n");
  }
}

void sim_finding(const char *check, const char *format, ...) {
  static atomic_uint_fast64_t count;
  uint64_t earlier = atomic_fetch_add(&count, 1);
  if (earlier == MOST_FINDINGS) write_text(STDERR_FILENO, "simulator: more findings follow\n");
  if (earlier >= MOST_FINDINGS) return;

  char message[768], line[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  snprintf(line, sizeof line, "simulator: %.32s: %s\n", check, message);
  sim_write_finding(line);
}
