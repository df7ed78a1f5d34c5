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
