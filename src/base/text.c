#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

pdvi_text pdvi_text_in(char *buffer, size_t capacity) {
  buffer[0] = '\0';
  return (pdvi_text){.data = buffer, .capacity = capacity};
}

void pdvi_text_add(pdvi_text *text, const char *format, ...) {
  if (text->cut) return;
  size_t room = text->capacity - text->length;
  va_list args;
  va_start(args, format);
  int wanted = vsnprintf(text->data + text->length, room, format, args);
  va_end(args);
  if (wanted >= 0 && (size_t)wanted < room) {
    text->length += (size_t)wanted;
    return;
  }
  text->cut = true;
  text->length = text->capacity - 1;
  size_t dots = text->length < 3 ? text->length : 3;
  memset(text->data + text->length - dots, '.', dots);
  text->data[text->length] = '\0';
}

pdvi_shape_text pdvi_format_shape(int rank, const int64_t *dims) {
  pdvi_shape_text shape;
  pdvi_text text = pdvi_text_in(shape.text, sizeof shape.text);
  pdvi_text_add(&text, "[");
  for (int axis = 0; axis < rank; axis++)
    pdvi_text_add(&text, "%s%" PRId64, axis ? ", " : "", dims[axis]);
  pdvi_text_add(&text, "]");
  return shape;
}

size_t pdvi_decode_character(const char *text, uint32_t *out_code) {
  static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  const unsigned char *bytes = (const unsigned char *)text;
  *out_code = bytes[0];
  if (bytes[0] < 0x80) return 1;
  if (bytes[0] < 0xC0 || bytes[0] >= 0xF8) return 0;
  size_t length = 2U + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
  uint32_t code = bytes[0] & 0x7FU >> length;
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3FU);
  }
  *out_code = code;
  bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= least[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

bool pdvi_is_utf8(const char *text) {
  size_t length = 1;
  for (; length && *text; text += length) length = pdvi_decode_character(text, &(uint32_t){0});
  return length;
}

/* Control characters, and those that break a line or turn its direction. */
static bool steers_terminal(uint32_t code) {
  return code < ' ' || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

pdvi_quoted_text pdvi_quote(const char *text) {
  pdvi_quoted_text quoted;
  pdvi_text out = pdvi_text_in(quoted.text, sizeof quoted.text);
  pdvi_text_add(&out, "\"");
  while (*text && out.length + sizeof "\\u0000\"..." < out.capacity) {
    uint32_t code = 0;
    size_t length = pdvi_decode_character(text, &code);
    if (!length)
      pdvi_text_add(&out, "\\x%02x", (unsigned char)*text);
    else if (steers_terminal(code))
      pdvi_text_add(&out, "\\u%04" PRIx32, code);
    else
      pdvi_text_add(&out, "%s%.*s", code == '"' || code == '\\' ? "\\" : "", (int)length, text);
    text += length ? length : 1;
  }
  pdvi_text_add(&out, "\"%s", *text ? "..." : "");
  return quoted;
}

char *pdvi_trim(char *text) {
  text += strspn(text, " \t");
  for (char *end = text + strlen(text); end > text && strchr(" \t", end[-1]);) *--end = '\0';
  return text;
}
