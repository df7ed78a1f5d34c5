#include "custom_device/plugin_file.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

static pdv_error *system_error(int number) {
  char text[128];
  pdv_code code = number == ENOENT || number == ENOTDIR ? PDV_NOT_FOUND
                  : number == EACCES                    ? PDV_PERMISSION_DENIED
                                                        : PDV_INVALID_ARGUMENT;
  return pdv_error_new(code, "%s", strerror_r(number, text, sizeof text));
}

static bool read_at(int file, uint64_t offset, void *out, size_t bytes) {
  return pread(file, out, bytes, (off_t)offset) == (ssize_t)bytes;
}

/* The loader maps segments unchecked, and dies of SIGBUS on one that passes the file's end. */
static bool has_whole_segments(int file, uint64_t file_bytes) {
  ElfW(Ehdr) header;
  if (!read_at(file, 0, &header, sizeof header)) return false;
  if (header.e_phentsize != sizeof(ElfW(Phdr))) return true; /* another machine's: dlopen says so */
  for (int i = 0; i < header.e_phnum; i++) {
    ElfW(Phdr) segment;
    if (!read_at(file, header.e_phoff + i * sizeof segment, &segment, sizeof segment) ||
        segment.p_filesz > file_bytes || segment.p_offset > file_bytes - segment.p_filesz)
      return false;
  }
  return true;
}

static const char *bad_contents(int file) {
  struct stat status;
  char magic[SELFMAG];
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return "it is not a regular file";
  if (status.st_size == 0) return "it is empty";
  if (!read_at(file, 0, magic, sizeof magic) || memcmp(magic, ELFMAG, sizeof magic) != 0)
    return "it is not a shared library";
  return has_whole_segments(file, (uint64_t)status.st_size) ? NULL : "it has been cut short";
}

static pdv_error *check_file(const char *path) {
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* or a pipe would block */
  if (file < 0) return system_error(errno);
  const char *problem = bad_contents(file);
  close(file);
  return problem ? pdv_error_new(PDV_INVALID_ARGUMENT, "%s", problem) : NULL;
}

/* Two copies would each have their own sleepers, thread-local state and static errors. */
static pdv_error *check_one_copy(void *library) {
  static const char anchor = 0;
  void *function = dlsym(library, "pdv_error_new"); /* looks in it and in what it links */
  Dl_info theirs;
  Dl_info ours;
  if (!function || !dladdr(function, &theirs) ||
      (dladdr(&anchor, &ours) && ours.dli_fbase == theirs.dli_fbase))
    return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "it brings a second copy of pardev, in %s; link both it and the program to "
                       "libpardev.so, or link it to no pardev and export the program's",
                       theirs.dli_fname);
}

pdv_error *pdvi_plugin_find_entry(const char *path, pdvi_plugin_entry_fn **out_entry) {
  char full_path[PATH_MAX]; /* dlopen would search for a name that has no slash */
  if (!realpath(path, full_path)) return system_error(errno);
  pdv_error *error = check_file(full_path);
  if (error) return error;

  void *library = dlopen(full_path, RTLD_NOW | RTLD_LOCAL);
  if (!library) return pdv_error_new(PDV_INVALID_ARGUMENT, "it cannot be loaded: %s", dlerror());
  void *entry = dlsym(library, "pdv_plugin_entry");
  error = entry ? check_one_copy(library)
                : pdv_error_new(PDV_INVALID_ARGUMENT,
                                "it has no entry point: it must export pdv_plugin_entry");
  if (error) dlclose(library); /* nothing of it has been called */
  if (!error) memcpy(out_entry, &entry, sizeof entry);
  return error;
}
