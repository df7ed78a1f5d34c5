/* The tokens that JSON and Python's literals share. After its first failure a scanner finds nothing
 * more, so only the end needs a check. */
#ifndef PDVI_IO_SCANNER_H
#define PDVI_IO_SCANNER_H

#include <pardev/error.h>

typedef struct pdvi_scanner {
  char *at;
  const char *start;
  const char *end; /* holds a NUL */
  int64_t offset;  /* of `start`, in the file */
  pdv_error *error;
} pdvi_scanner;

/* Takes `error`, which may be NULL, and keeps the first. */
void pdvi_scan_fail(pdvi_scanner *in, pdv_error *error);

/* Fails with DATA_LOSS, and says where. */
void pdvi_scan_refuse(pdvi_scanner *in, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Each skips white space first. The next character; NUL at the end, or after a failure. */
char pdvi_scan_peek(pdvi_scanner *in);

/* Takes the token if it is next. The second fails if it is not. */
bool pdvi_scan_accept(pdvi_scanner *in, const char *token);
void pdvi_scan_expect(pdvi_scanner *in, const char *token);

/* A whole number from 0 to INT64_MAX. */
int64_t pdvi_scan_count(pdvi_scanner *in);

/* Appends such a number to a shape, which has room for PDVI_MOST_LISTED_AXES. */
void pdvi_scan_axis(pdvi_scanner *in, int64_t *dims, int *rank);

/* Which of the keys `key` is, or -1. It is noted as a bit of `seen`, and may come only once. */
int pdvi_scan_key(pdvi_scanner *in, const char *key, const char *const *keys, unsigned *seen);

/* Fails if one of the keys, which end with NULL, has not been seen. */
void pdvi_scan_require(pdvi_scanner *in, const char *const *keys, unsigned seen);

/* Expects the end, and hands over the error. */
pdv_error *pdvi_scan_finish(pdvi_scanner *in);

#endif
