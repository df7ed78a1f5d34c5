#include "base/string.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

/* Makes room for `count` more bytes and a NUL. */
static bool reserve(pdvi_string *string, size_t count) {
  if (string->failed) return false;
  if (count < string->capacity - string->length) return true;
  size_t capacity = 2 * (string->length + count) + PDVI_CACHE_LINE;
  char *data = pdvi_allocate(capacity);
  string->failed = !data;
  if (!data) return false;
  if (string->length) memcpy(data, string->data, string->length);
  data[string->length] = '\0';
  pdvi_free(string->data);
  string->data = data;
  string->capacity = capacity;
  return true;
}

void pdvi_string_add(pdvi_string *string, const char *format, ...) {
  /* A first try that does not fit has measured the text for the second. */
  for (size_t count = 0; reserve(string, count);) {
    size_t room = string->capacity - string->length;
    va_list args;
    va_start(args, format);
    int wanted = vsnprintf(string->data + string->length, room, format, args);
    va_end(args);
    string->failed = wanted < 0;
    count = (size_t)wanted;
    if (count < room) {
      string->length += count;
      return;
    }
  }
}

void pdvi_string_add_bytes(pdvi_string *string, const char *bytes, size_t count) {
  if (!reserve(string, count)) return;
  memcpy(string->data + string->length, bytes, count);
  string->length += count;
  string->data[string->length] = '\0';
}

void pdvi_escape_json(pdvi_string *string, char character) {
  if (character == '"' || character == '\\')
    pdvi_string_add(string, "\\%c", character);
  else if (character < ' ')
    pdvi_string_add(string, "\\u%04x", (unsigned)character);
  else
    pdvi_string_add_bytes(string, &character, 1);
}

void pdvi_string_add_escaped(pdvi_string *string, const char *text, pdvi_escape_fn *escape) {
  static const char replacement[] = "\xEF\xBF\xBD";
  while (*text) {
    size_t length = pdvi_decode_character(text, &(uint32_t){0});
    if (length > 1)
      pdvi_string_add_bytes(string, text, length);
    else if (length)
      escape(string, *text);
    else
      pdvi_string_add_bytes(string, replacement, sizeof replacement - 1);
    text += length ? length : 1;
  }
}

pdv_error *pdvi_string_finish(pdvi_string *string, char **out_text) {
  *out_text = reserve(string, 0) ? string->data : NULL;
  if (*out_text) string->data = NULL;
  pdvi_string_discard(string);
  return *out_text ? NULL : pdvi_out_of_memory();
}

void pdvi_string_discard(pdvi_string *string) {
  pdvi_free(string->data);
  *string = (pdvi_string){0};
}

void pdv_text_free(char *text) { pdvi_free(text); }
