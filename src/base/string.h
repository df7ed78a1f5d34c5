/* Text that grows as it is added to. It starts as all zeros. After a failed allocation it takes no
 * more, so only the end needs a check. */
#ifndef PDVI_BASE_STRING_H
#define PDVI_BASE_STRING_H

#include <stdbool.h>
#include <stddef.h>

#include <pardev/error.h>

typedef struct pdvi_string {
  char *data; /* ends in NUL, once there is any */
  size_t length;
  size_t capacity;
  bool failed;
} pdvi_string;

void pdvi_string_add(pdvi_string *string, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void pdvi_string_add_bytes(pdvi_string *string, const char *bytes, size_t count);

/* Adds an output format's spelling of one ASCII character. */
typedef void pdvi_escape_fn(pdvi_string *string, char character);
pdvi_escape_fn pdvi_escape_json;

/* Adds a user's text as valid UTF-8: each ASCII character goes through `escape`, and each byte that
 * is part of no character becomes U+FFFD. */
void pdvi_string_add_escaped(pdvi_string *string, const char *text, pdvi_escape_fn *escape);

/* Hands over the text, for pdv_text_free, or fails if any of it was lost. Either way the string is
 * left as it started. */
pdv_error *pdvi_string_finish(pdvi_string *string, char **out_text);

void pdvi_string_discard(pdvi_string *string);

#endif
