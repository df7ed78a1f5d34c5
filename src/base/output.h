/* Writing a file that takes its name only once it is whole. A device or a pipe is written as it is.
 * Each function returns an errno, or 0. */
#ifndef PDVI_BASE_OUTPUT_H
#define PDVI_BASE_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct pdvi_output {
  int descriptor;
  bool is_draft; /* and not a device or a pipe */
  char target[PATH_MAX];
  char draft[PATH_MAX]; /* "" while it has no name */
  /* May be set once it is open. While a pipe takes no bytes, true ends the write with ECANCELED. */
  bool (*gives_up)(void *arg);
  void *arg;
} pdvi_output;

int pdvi_output_open(pdvi_output *file, const char *path);
int pdvi_output_write(pdvi_output *file, const char *bytes, size_t count);

/* Ends a file that opened. With a `failure`, which it returns, the path is left as it was. So it is
 * after any failure of its own but the last possible, that of syncing the folder. */
int pdvi_output_close(pdvi_output *file, int failure);

/* Whether a file could be opened there and would take bytes. */
int pdvi_output_try(const char *path);

#endif
