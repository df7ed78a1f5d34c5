/* A program, unlike a library, may answer an error by ending. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include <pardev/pardev.h>

static inline void check(pdv_error *error) {
  if (error) errx(EXIT_FAILURE, "%s", pdv_error_message(error));
}

static inline void *allocate_or_exit(size_t count, size_t size) {
  void *memory = calloc(count > 0 ? count : 1, size);
  if (!memory) errx(EXIT_FAILURE, "no memory for %zu items of %zu bytes", count, size);
  return memory;
}

/* Output that went nowhere, as to a full disk, must not look like success. */
static inline void check_output(void) {
  if (fflush(stdout) != 0 || ferror(stdout)) errx(EXIT_FAILURE, "cannot write standard output");
}

#endif
