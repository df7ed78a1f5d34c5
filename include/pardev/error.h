/* Errors: immutable, reference-counted, and NULL for success. */
#ifndef PARDEV_ERROR_H
#define PARDEV_ERROR_H

#include <pardev/types.h>

PDV_BEGIN_DECLS

typedef enum pdv_code {
  PDV_OK = 0,
  PDV_CANCELLED = 1,
  PDV_UNKNOWN = 2,
  PDV_INVALID_ARGUMENT = 3,
  PDV_DEADLINE_EXCEEDED = 4,
  PDV_NOT_FOUND = 5,
  PDV_ALREADY_EXISTS = 6,
  PDV_PERMISSION_DENIED = 7,
  PDV_RESOURCE_EXHAUSTED = 8,
  PDV_FAILED_PRECONDITION = 9,
  PDV_ABORTED = 10,
  PDV_OUT_OF_RANGE = 11,
  PDV_UNIMPLEMENTED = 12,
  PDV_INTERNAL = 13,
  PDV_UNAVAILABLE = 14,
  PDV_DATA_LOSS = 15,
  PDV_UNAUTHENTICATED = 16
} pdv_code;

/* "INVALID_ARGUMENT" and so on, as a static string. */
PDV_API const char *pdv_code_name(pdv_code code);

/* Formats as printf does. Never NULL: without memory it is a RESOURCE_EXHAUSTED error. */
PDV_API PDV_MUST_USE pdv_error *pdv_error_new(pdv_code code, const char *format, ...)
    __attribute__((format(printf, 2, 3), returns_nonnull, cold));

/* PDV_OK for NULL. */
PDV_API pdv_code pdv_error_code(const pdv_error *error);

/* Lives as long as the error; "" for NULL. */
PDV_API const char *pdv_error_message(const pdv_error *error);

/* The replica at fault, or -1. */
PDV_API int pdv_error_replica(const pdv_error *error);

/* Take and drop a reference, on any thread. Both accept NULL; the first returns its argument. */
PDV_API pdv_error *pdv_error_retain(pdv_error *error);
PDV_API void pdv_error_release(pdv_error *error);

PDV_END_DECLS

#endif
