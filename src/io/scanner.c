#include "io/scanner.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "io/file.h"

void pdvi_scan_fail(pdvi_scanner *in, pdv_error *error) {
  in->error = pdvi_error_first(in->error, error);
}

void pdvi_scan_refuse(pdvi_scanner *in, const char *format, ...) {
  if (in->error) return;
  char cause[128];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(cause, sizeof cause, format, args);
  va_end(args);
  in->error = pdv_error_new(PDV_DATA_LOSS, "bad header at byte %" PRId64 ": %s",
                            in->offset + (in->at - in->start), cause);
}

char pdvi_scan_peek(pdvi_scanner *in) {
  if (in->error) return '\0';
  while (*in->at == ' ' || *in->at == '\n' || *in->at == '\r' || *in->at == '\t') in->at++;
  return *in->at;
}

bool pdvi_scan_accept(pdvi_scanner *in, const char *token) {
  if (pdvi_scan_peek(in) != token[0]) return false;
  size_t length = 1;
  for (; token[length]; length++)
    if (in->at[length] != token[length]) return false;
  in->at += length;
  return true;
}

void pdvi_scan_expect(pdvi_scanner *in, const char *token) {
  if (!pdvi_scan_accept(in, token)) pdvi_scan_refuse(in, "expected '%s'", token);
}

static bool is_digit(char character) { return character >= '0' && character <= '9'; }

int64_t pdvi_scan_count(pdvi_scanner *in) {
  bool is_whole = is_digit(pdvi_scan_peek(in)) && !(in->at[0] == '0' && is_digit(in->at[1]));
  int64_t count = 0;
  for (; is_whole && is_digit(*in->at); in->at++)
    is_whole = !__builtin_mul_overflow(count, 10, &count) &&
               !__builtin_add_overflow(count, *in->at - '0', &count);
  if (is_whole && *in->at != '.' && *in->at != 'e' && *in->at != 'E') return count;
  pdvi_scan_refuse(in, "expected a whole number from 0 to 2^63 - 1");
  return 0;
}

void pdvi_scan_axis(pdvi_scanner *in, int64_t *dims, int *rank) {
  if (*rank < PDVI_MOST_LISTED_AXES)
    dims[(*rank)++] = pdvi_scan_count(in);
  else
    pdvi_scan_fail(in, pdv_error_new(PDV_UNIMPLEMENTED, "a shape has more than %d axes", *rank));
}

int pdvi_scan_key(pdvi_scanner *in, const char *key, const char *const *keys, unsigned *seen) {
  for (int i = 0; keys[i]; i++) {
    if (strcmp(key, keys[i]) != 0) continue;
    if (*seen >> i & 1) pdvi_scan_refuse(in, "\"%s\" comes twice", keys[i]);
    *seen |= 1U << i;
    return i;
  }
  return -1;
}

void pdvi_scan_require(pdvi_scanner *in, const char *const *keys, unsigned seen) {
  for (int i = 0; keys[i]; i++)
    if (!(seen >> i & 1)) pdvi_scan_refuse(in, "\"%s\" is missing", keys[i]);
}

pdv_error *pdvi_scan_finish(pdvi_scanner *in) {
  pdvi_scan_peek(in);
  if (in->at != in->end) pdvi_scan_refuse(in, "expected the end of the header");
  return in->error;
}
