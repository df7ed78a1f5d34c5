/* Writing a file that takes its name only once it is whole. A device or a pipe is written as it is.
 * Each function returns an errno, or 0. */
#ifndef PDVI_TRACE_FILE_H
#define PDVI_TRACE_FILE_H

#include <limits.h>
#include <stddef.h>

typedef struct pdvi_file {
  int descriptor;
  char target[PATH_MAX];
  char draft[PATH_MAX]; /* "" for a device or a pipe */
} pdvi_file;

int pdvi_file_open(pdvi_file *file, const char *path);
int pdvi_file_write(pdvi_file *file, const char *bytes, size_t count);

/* Ends a file that opened. With a `failure`, which it returns, the path is left as it was. */
int pdvi_file_close(pdvi_file *file, int failure);

/* Whether a file could be opened there and would take bytes. */
int pdvi_file_try(const char *path);

#endif
