#include "trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Opening a pipe that nobody reads would otherwise never end. */
static int open_in_place(pdvi_file *file, const char *path) {
  file->descriptor = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (file->descriptor < 0) return errno;
  return fcntl(file->descriptor, F_SETFL, 0) ? pdvi_file_close(file, errno) : 0;
}

/* Beside the target, since a rename cannot cross file systems. */
static int open_draft(pdvi_file *file, mode_t mode) {
  static atomic_uint drafts;
  const char *slash = strrchr(file->target, '/');
  int folder_length = slash ? (int)(slash + 1 - file->target) : 0;
  do {
    if (snprintf(file->draft, PATH_MAX, "%.*s.pardev-%d-%u", folder_length, file->target, getpid(),
                 atomic_fetch_add(&drafts, 1)) >= PATH_MAX)
      return ENAMETOOLONG;
    file->descriptor = open(file->draft, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
  } while (file->descriptor < 0 && errno == EEXIST);
  return file->descriptor < 0 ? errno : 0;
}

int pdvi_file_open(pdvi_file *file, const char *path) {
  *file = (pdvi_file){.descriptor = -1};
  struct stat old;
  if (stat(path, &old)) {
    if (errno != ENOENT || !path[0]) return errno;
    (void)snprintf(file->target, PATH_MAX, "%s", path); /* stat refuses a longer one */
    return open_draft(file, DEFFILEMODE);
  }
  if (!S_ISREG(old.st_mode)) return open_in_place(file, path);
  /* A link stays a link, and a private or read-only file stays so. */
  if (access(path, W_OK) || !realpath(path, file->target)) return errno;
  return open_draft(file, old.st_mode & DEFFILEMODE);
}

static int write_all(const pdvi_file *file, const char *bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    ssize_t written = write(file->descriptor, bytes + done, count - done);
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) done += (size_t)written;
  }
  return 0;
}

/* A pipe whose reader has gone must give an error, and not a signal that ends the process. */
int pdvi_file_write(pdvi_file *file, const char *bytes, size_t count) {
  sigset_t pipe_signal;
  sigset_t before;
  sigemptyset(&pipe_signal);
  sigaddset(&pipe_signal, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
  int failure = write_all(file, bytes, count);
  if (failure == EPIPE) sigtimedwait(&pipe_signal, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failure;
}

int pdvi_file_close(pdvi_file *file, int failure) {
  bool is_draft = file->draft[0];
  if (!failure && is_draft && fsync(file->descriptor)) failure = errno;
  if (close(file->descriptor) && !failure) failure = errno;
  if (!failure && is_draft && rename(file->draft, file->target)) failure = errno;
  if (failure && is_draft) unlink(file->draft);
  return failure;
}

int pdvi_file_try(const char *path) {
  /* Its reader would take the close for the end. */
  struct stat status;
  if (!stat(path, &status) && S_ISFIFO(status.st_mode)) return 0;
  pdvi_file file;
  int failure = pdvi_file_open(&file, path);
  if (failure) return failure;
  if (write(file.descriptor, "", 0) < 0) failure = errno;
  pdvi_file_close(&file, ECANCELED);
  return failure;
}
