#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_LINKS = 40, STALL_MILLISECONDS = 20 };

/* Opening a pipe that nobody reads would otherwise never end. */
static int open_in_place(pdvi_output *file, const char *path) {
  file->descriptor = open(path, O_WRONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  return file->descriptor < 0 ? errno : 0;
}

static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash + 1 - path) : 0;
}

/* A link stays a link, even if what it names does not exist yet. */
static int follow_links(pdvi_output *file, const char *path) {
  (void)snprintf(file->target, PATH_MAX, "%s", path); /* stat has refused a longer one */
  for (int links = 0; links < MOST_LINKS; links++) {
    char next[PATH_MAX];
    ssize_t length = readlink(file->target, next, sizeof next);
    if (length < 0) return errno == EINVAL || errno == ENOENT ? 0 : errno;
    int kept = next[0] == '/' ? 0 : folder_length(file->target);
    if (kept + length >= PATH_MAX) return ENAMETOOLONG;
    memcpy(file->target + kept, next, (size_t)length);
    file->target[kept + length] = '\0';
  }
  return ELOOP;
}

static int open_folder(const pdvi_output *file, int flags, mode_t mode) {
  char folder[PATH_MAX + 1];
  (void)snprintf(folder, sizeof folder, "%.*s.", folder_length(file->target), file->target);
  return open(folder, flags | O_CLOEXEC, mode);
}

typedef struct descriptor_path {
  char text[32];
} descriptor_path;

static descriptor_path path_of(int descriptor) {
  descriptor_path path;
  (void)snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
  return path;
}

/* Beside the target, since a rename cannot cross file systems. Makes the file if none is open. */
static int name_draft(pdvi_output *file, mode_t mode) {
  static atomic_uint drafts;
  int failure = EEXIST;
  while (failure == EEXIST) {
    if (snprintf(file->draft, PATH_MAX, "%.*s.pardev-%d-%u", folder_length(file->target),
                 file->target, getpid(), atomic_fetch_add(&drafts, 1)) >= PATH_MAX) {
      failure = ENAMETOOLONG;
    } else if (file->descriptor >= 0) {
      int status = linkat(AT_FDCWD, path_of(file->descriptor).text, AT_FDCWD, file->draft,
                          AT_SYMLINK_FOLLOW);
      failure = status ? errno : 0;
    } else {
      file->descriptor = open(file->draft, O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
      failure = file->descriptor < 0 ? errno : 0;
    }
  }
  if (failure) file->draft[0] = '\0';
  return failure;
}

/* Where the system allows, it has no name until it is whole, so a killed process leaves nothing. */
static int open_draft(pdvi_output *file, mode_t mode) {
  file->is_draft = true;
  file->descriptor = open_folder(file, O_WRONLY | O_TMPFILE, mode);
  if (file->descriptor >= 0) {
    if (!access(path_of(file->descriptor).text, F_OK)) return 0;
    close(file->descriptor);
    file->descriptor = -1;
  }
  return name_draft(file, mode);
}

/* As far as this user and this file system can. Another group must not gain the old one's rights.
 */
static void inherit_rights(const pdvi_output *file, const struct stat *old) {
  bool has_group = !fchown(file->descriptor, old->st_uid, old->st_gid) ||
                   !fchown(file->descriptor, (uid_t)-1, old->st_gid);
  (void)fchmod(file->descriptor, old->st_mode & (has_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
}

int pdvi_output_open(pdvi_output *file, const char *path) {
  *file = (pdvi_output){.descriptor = -1};
  struct stat old;
  bool exists = !stat(path, &old);
  if (!exists && (errno != ENOENT || !path[0])) return errno;
  if (exists && !S_ISREG(old.st_mode)) return open_in_place(file, path);
  int failure = follow_links(file, path);
  /* A rename would replace even a read-only file. */
  if (!failure && exists && access(file->target, W_OK)) failure = errno;
  if (!failure) failure = open_draft(file, exists ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  if (!failure && exists) inherit_rights(file, &old);
  return failure;
}

static int await_room(const pdvi_output *file) {
  if (file->gives_up && file->gives_up(file->arg)) return ECANCELED;
  struct pollfd room = {.fd = file->descriptor, .events = POLLOUT};
  return poll(&room, 1, file->gives_up ? STALL_MILLISECONDS : -1) < 0 ? errno : 0;
}

static int write_all(const pdvi_output *file, const char *bytes, size_t count) {
  for (size_t done = 0; done < count;) {
    ssize_t written = write(file->descriptor, bytes + done, count - done);
    int failure = written < 0 ? errno : 0;
    if (failure == EAGAIN) failure = await_room(file);
    if (failure && failure != EINTR) return failure;
    if (written > 0) done += (size_t)written;
  }
  return 0;
}

/* A pipe whose reader has gone, or a limit on the size of files, must give an error, and not a
 * signal that ends the process. */
int pdvi_output_write(pdvi_output *file, const char *bytes, size_t count) {
  sigset_t fatal;
  sigset_t before;
  sigemptyset(&fatal);
  sigaddset(&fatal, SIGPIPE);
  sigaddset(&fatal, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  int failure = write_all(file, bytes, count);
  if (failure == EPIPE || failure == EFBIG) sigtimedwait(&fatal, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return failure;
}

/* Makes the rename last. Not every folder may be read, and not every file system syncs one. */
static int sync_folder(const pdvi_output *file) {
  int folder = open_folder(file, O_RDONLY | O_DIRECTORY, 0);
  if (folder < 0) return 0;
  int failure = fsync(folder) && errno != EINVAL && errno != ENOTSUP ? errno : 0;
  close(folder);
  return failure;
}

int pdvi_output_close(pdvi_output *file, int failure) {
  if (!failure && file->is_draft && fsync(file->descriptor)) failure = errno;
  if (!failure && file->is_draft && !file->draft[0]) failure = name_draft(file, 0);
  if (close(file->descriptor) && !failure) failure = errno;
  if (!file->draft[0]) return failure;
  if (!failure && rename(file->draft, file->target)) failure = errno;
  if (failure) unlink(file->draft);
  return failure ? failure : sync_folder(file);
}

int pdvi_output_try(const char *path) {
  /* Its reader would take the close for the end. */
  struct stat status;
  if (!stat(path, &status) && S_ISFIFO(status.st_mode)) return 0;
  pdvi_output file;
  int failure = pdvi_output_open(&file, path);
  if (failure) return failure;
  if (write(file.descriptor, "", 0) < 0) failure = errno;
  pdvi_output_close(&file, ECANCELED);
  return failure;
}
