/* What the library does with errors beyond the public calls. */
#ifndef PDVI_BASE_ERROR_H
#define PDVI_BASE_ERROR_H

#include <pardev/error.h>

/* Static, so reporting a failed allocation needs none. Releasing them does nothing. */
pdv_error *pdvi_out_of_memory(void) __attribute__((returns_nonnull, cold));
extern pdv_error pdvi_memory_error;
extern pdv_error pdvi_null_scope_error;

/* INVALID_ARGUMENT: "`function`: `argument` is NULL". */
pdv_error *pdvi_null_argument(const char *function, const char *argument)
    __attribute__((returns_nonnull, cold));

/* The code for a failed use of a file. */
pdv_code pdvi_code_of_errno(int failure);

/* A new error that already says where it happened, and blames `replica` unless that is -1. */
pdv_error *pdvi_error_located(pdv_code code, int replica, const char *format, ...)
    __attribute__((format(printf, 3, 4), returns_nonnull, cold));

/* Takes `error` and returns one that names its op, device and replica. What it names already is
 * kept, so an error passes through any number of wrapping devices unchanged. `device` may be NULL,
 * and `replica` -1. */
pdv_error *pdvi_error_locate(pdv_error *error, const char *op, const char *device, int replica)
    __attribute__((returns_nonnull, cold));

/* Takes `error`, and returns one with its code and replica whose message starts with this text
 * and ": ". Without memory for that, it returns `error`. */
pdv_error *pdvi_error_prefix(pdv_error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull, cold));

/* Takes both, which may be NULL, and returns the one to report: a real error before a cancellation,
 * then the lower replica's, then `held`. */
pdv_error *pdvi_error_prefer(pdv_error *held, pdv_error *other);

/* Takes both, which may be NULL, and returns `first` if there is one. */
static inline pdv_error *pdvi_error_first(pdv_error *first, pdv_error *second) {
  if (!first) return second;
  pdv_error_release(second);
  return first;
}

/* Copies a caller's struct that starts with its size over `out`, whose other fields become zero.
 * NULL gives all zeros. */
pdv_error *pdvi_read_sized(const char *function, const void *given, void *out, size_t out_size);

/* The analyzer of clang 14 ignores returns_nonnull, and would follow each failure as a success. */
#if defined(__clang_analyzer__) && !defined(PDVI_DEFINES_ERRORS)
#define pdv_error_new(...) __extension__(pdv_error_new(__VA_ARGS__) ?: &pdvi_memory_error)
#define pdvi_out_of_memory() (&pdvi_memory_error)
#endif

#endif
