/* Preloaded, it breaks the Nth of the system calls that save a file: with KILL_AT=N the process is
 * killed just before it, and with FULL_AT=N it finds the disk full. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool is_chosen(const char *variable, long number) {
  const char *chosen = getenv(variable); // NOLINT(concurrency-mt-unsafe): nothing sets one
  return chosen && strtol(chosen, NULL, 10) == number;
}

static bool breaks(void) {
  static long calls;
  if (is_chosen("KILL_AT", ++calls)) kill(getpid(), SIGKILL);
  if (!is_chosen("FULL_AT", calls)) return false;
  errno = ENOSPC;
  return true;
}

/* Short writes, so that a save can stop in the middle of a tensor. */
ssize_t write(int fd, const void *buf, size_t n) {
  enum { MOST_BYTES = 1 << 19 };
  if (fd > STDERR_FILENO && n && breaks()) return -1;
  return syscall(SYS_write, fd, buf, n < MOST_BYTES ? n : MOST_BYTES);
}

int fsync(int fd) { return breaks() ? -1 : (int)syscall(SYS_fsync, fd); }

int linkat(int fromfd, const char *from, int tofd, const char *to, int flags) {
  return breaks() ? -1 : (int)syscall(SYS_linkat, fromfd, from, tofd, to, flags);
}

int rename(const char *old, const char *new) {
  return breaks() ? -1 : (int)syscall(SYS_renameat2, AT_FDCWD, old, AT_FDCWD, new, 0);
}
