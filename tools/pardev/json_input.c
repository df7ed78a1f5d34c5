#include "json_input.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "support/check.h"

static bool is_integer_text(const char *text, size_t length) {
  size_t sign = *text == '-';
  return length > sign && strspn(text + sign, "0123456789") == length - sign;
}

static bool is_big_integer(const char *text, size_t length) {
  if (!is_integer_text(text, length)) return false;
  errno = 0;
  (void)strtoll(text, NULL, 10);
  return errno == ERANGE;
}

/* The length of the string or number that starts `text`; 1 for anything else. */
static size_t token_length(const char *text, size_t limit) {
  if (*text != '"') {
    size_t length = strspn(text, "+-.0123456789Ee");
    return length > 0 ? length : 1;
  }
  size_t end = 1;
  while (end < limit && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return end < limit ? end + 1 : limit;
}

static size_t quote_big_integers(const char *text, size_t length, char *out_text) {
  char *to = out_text;
  for (const char *end = text + length; text < end;) {
    size_t token = token_length(text, (size_t)(end - text));
    bool quote = is_big_integer(text, token);
    if (quote) *to++ = '"';
    to = mempcpy(to, text, token);
    if (quote) *to++ = '"';
    text += token;
  }
  return (size_t)(to - out_text);
}

pdv_error *parse_json(const char *text, size_t length, json_t **out_value) {
  char *quoted = allocate_or_exit(length, 2);
  size_t quoted_length = quote_big_integers(text, length, quoted);
  json_error_t problem;
  *out_value = json_loadb(quoted, quoted_length, JSON_REJECT_DUPLICATES, &problem);
  free(quoted);
  if (*out_value) return NULL;
  /* As Python's json module writes them by default. */
  bool has_bare_float = strstr(problem.text, "invalid token") &&
                        (memmem(text, length, "NaN", 3) || memmem(text, length, "Infinity", 8));
  return pdv_error_new(PDV_INVALID_ARGUMENT, "not JSON: %s%s", problem.text,
                       has_bare_float ? "; write the strings \"nan\", \"inf\" and \"-inf\"" : "");
}

bool json_to_double(const json_t *value, double *out_number) {
  *out_number = json_number_value(value);
  const char *text = json_string_value(value);
  if (!text) return json_is_number(value);
  *out_number = strtod(text, NULL);
  return strcmp(text, "nan") == 0 || strcmp(text, "inf") == 0 || strcmp(text, "-inf") == 0 ||
         is_big_integer(text, strlen(text));
}

bool json_to_integer(const json_t *value, integer *out_number) {
  if (json_is_integer(value)) {
    json_int_t number = json_integer_value(value);
    *out_number = (integer){number < 0, number < 0 ? -(uint64_t)number : (uint64_t)number};
    return true;
  }
  if (json_is_real(value)) {
    double number = json_real_value(value);
    if (number != trunc(number) || fabs(number) >= 0x1p53) return false;
    *out_number = (integer){number < 0, (uint64_t)fabs(number)};
    return true;
  }
  const char *text = json_string_value(value);
  if (!text || *text == '-' || !is_big_integer(text, strlen(text))) return false;
  errno = 0;
  *out_number = (integer){false, strtoull(text, NULL, 10)};
  return errno == 0;
}
