#define PDVI_DEFINES_ERRORS
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/refs.h"

struct pdv_error {
  pdvi_refs refs;
  pdv_code code;
  int replica;
  bool is_static;
  bool located;
  const char *message;
};

pdv_error pdvi_memory_error = {
    .code = PDV_RESOURCE_EXHAUSTED, .replica = -1, .is_static = true, .message = "out of memory"};

pdv_error pdvi_null_scope_error = {.code = PDV_INVALID_ARGUMENT,
                                   .replica = -1,
                                   .is_static = true,
                                   .message = "the scope is NULL, or was opened on NULL"};

const char *pdv_code_name(pdv_code code) {
  static const char *const names[] = {
      [PDV_OK] = "OK",
      [PDV_CANCELLED] = "CANCELLED",
      [PDV_UNKNOWN] = "UNKNOWN",
      [PDV_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
      [PDV_DEADLINE_EXCEEDED] = "DEADLINE_EXCEEDED",
      [PDV_NOT_FOUND] = "NOT_FOUND",
      [PDV_ALREADY_EXISTS] = "ALREADY_EXISTS",
      [PDV_PERMISSION_DENIED] = "PERMISSION_DENIED",
      [PDV_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
      [PDV_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
      [PDV_ABORTED] = "ABORTED",
      [PDV_OUT_OF_RANGE] = "OUT_OF_RANGE",
      [PDV_UNIMPLEMENTED] = "UNIMPLEMENTED",
      [PDV_INTERNAL] = "INTERNAL",
      [PDV_UNAVAILABLE] = "UNAVAILABLE",
      [PDV_DATA_LOSS] = "DATA_LOSS",
      [PDV_UNAUTHENTICATED] = "UNAUTHENTICATED",
  };
  return names[(unsigned)code <= PDV_UNAUTHENTICATED ? code : PDV_UNKNOWN];
}

__attribute__((format(printf, 4, 0))) static pdv_error *
format_error(pdv_code code, int replica, bool located, const char *format, va_list args) {
  va_list again;
  va_copy(again, args);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  pdv_error *error = length < 0 ? NULL : pdvi_allocate(sizeof *error + (size_t)length + 1);
  if (!error) return &pdvi_memory_error;
  char *message = (char *)(error + 1);
  (void)vsnprintf(message, (size_t)length + 1, format, args);
  bool is_failure = code != PDV_OK && (unsigned)code <= PDV_UNAUTHENTICATED;
  *error = (pdv_error){.refs = 1,
                       .code = is_failure ? code : PDV_UNKNOWN,
                       .replica = replica,
                       .located = located,
                       .message = message};
  return error;
}

pdv_error *pdv_error_new(pdv_code code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  pdv_error *error = format_error(code, -1, false, format ? format : "no message", args);
  va_end(args);
  return error;
}

pdv_error *pdvi_error_located(pdv_code code, int replica, const char *format, ...) {
  va_list args;
  va_start(args, format);
  pdv_error *error = format_error(code, replica, true, format, args);
  va_end(args);
  return error;
}

pdv_code pdv_error_code(const pdv_error *error) { return error ? error->code : PDV_OK; }

const char *pdv_error_message(const pdv_error *error) { return error ? error->message : ""; }

int pdv_error_replica(const pdv_error *error) { return error ? error->replica : -1; }

pdv_error *pdv_error_retain(pdv_error *error) {
  if (error && !error->is_static) pdvi_ref(&error->refs);
  return error;
}

void pdv_error_release(pdv_error *error) {
  if (error && !error->is_static && pdvi_unref(&error->refs)) pdvi_free(error);
}

pdv_error *pdvi_out_of_memory(void) { return &pdvi_memory_error; }

pdv_error *pdvi_null_argument(const char *function, const char *argument) {
  return pdv_error_new(PDV_INVALID_ARGUMENT, "%s: %s is NULL", function, argument);
}

pdv_code pdvi_code_of_errno(int failure) {
  if (failure == ENOENT) return PDV_NOT_FOUND;
  if (failure == EACCES || failure == EPERM) return PDV_PERMISSION_DENIED;
  bool is_full = failure == ENOSPC || failure == EDQUOT || failure == EFBIG || failure == ENOMEM;
  return is_full ? PDV_RESOURCE_EXHAUSTED : PDV_FAILED_PRECONDITION;
}

pdv_error *pdvi_error_locate(pdv_error *error, const char *op, const char *device, int replica) {
  if (error->located && (error->replica >= 0 || replica < 0)) return error;
  char blame[32] = "";
  if (replica >= 0) (void)snprintf(blame, sizeof blame, "replica %d: ", replica);
  pdv_error *located =
      error->located
          ? pdvi_error_located(error->code, replica, "%s%s", blame, error->message)
          : pdvi_error_located(error->code, replica, "%s%s%s%s: %s", blame, op,
                               device ? " on " : "", device ? device : "", error->message);
  if (located->is_static) return error;
  pdv_error_release(error);
  return located;
}

pdv_error *pdvi_error_prefix(pdv_error *error, const char *format, ...) {
  va_list args;
  va_start(args, format);
  pdv_error *prefix = format_error(error->code, -1, false, format, args);
  va_end(args);
  if (prefix->is_static) return error;
  pdv_error *longer =
      pdvi_error_located(error->code, error->replica, "%s: %s", prefix->message, error->message);
  pdv_error_release(prefix);
  if (longer->is_static) return error;
  pdv_error_release(error);
  return longer;
}

pdv_error *pdvi_error_prefer(pdv_error *held, pdv_error *other) {
  if (!held || !other) return held ? held : other;
  bool held_is_real = held->code != PDV_CANCELLED;
  bool other_is_real = other->code != PDV_CANCELLED;
  bool other_wins = held_is_real == other_is_real ? other->replica < held->replica : other_is_real;
  pdv_error_release(other_wins ? held : other);
  return other_wins ? other : held;
}

pdv_error *pdvi_read_sized(const char *function, const void *given, void *out, size_t out_size) {
  memset(out, 0, out_size);
  if (!given) return NULL;
  size_t size = *(const size_t *)given;
  if (size < sizeof size)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s: a struct's `size` is %zu; set it with sizeof",
                         function, size);
  memcpy(out, given, size < out_size ? size : out_size);
  memcpy(out, &out_size, sizeof out_size);
  return NULL;
}
