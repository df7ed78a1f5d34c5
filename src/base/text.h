/* Text built in a caller's buffer. It always ends in NUL, and in "..." where it was cut. */
#ifndef PDVI_BASE_TEXT_H
#define PDVI_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct pdvi_text {
  char *data;
  size_t capacity; /* at least 1 */
  size_t length;
  bool cut;
} pdvi_text;

pdvi_text pdvi_text_in(char *buffer, size_t capacity);
void pdvi_text_add(pdvi_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

typedef struct pdvi_shape_text {
  char text[184];
} pdvi_shape_text;

/* "[2, 3]". As a temporary, `pdvi_format_shape(...).text` lasts to the end of its statement. */
pdvi_shape_text pdvi_format_shape(int rank, const int64_t *dims);

/* The bytes of the UTF-8 character that starts `text`, or 0 if none does. */
size_t pdvi_decode_character(const char *text, uint32_t *out_code);

bool pdvi_is_utf8(const char *text);

typedef struct pdvi_quoted_text {
  char text[1024];
} pdvi_quoted_text;

/* A user's text in double quotes, as valid UTF-8 that cannot steer a terminal. */
pdvi_quoted_text pdvi_quote(const char *text);

/* Cuts the blanks off its end, and returns where it starts after any blanks. */
char *pdvi_trim(char *text);

#endif
