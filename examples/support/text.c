#define _POSIX_C_SOURCE 200809L

#include "text.h"

#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include <zlib.h>

#include "check.h"
#include "split_mix.h"

enum { MOST_BYTES = 1 << 30, HELD_OUT_SHARE = 10, MOST_HELD_OUT = 64 << 10 };

static void read_all(const char *path, text *source) {
  gzFile in = gzopen(path, "rb");
  if (!in && strcmp(path, DEFAULT_TEXT) == 0)
    err(EXIT_FAILURE, "give --data, or install the package jargon-text: %s", path);
  if (!in) err(EXIT_FAILURE, "%s", path);
  for (int64_t room = 1 << 20;; room *= 2) {
    if (room > MOST_BYTES) room = MOST_BYTES + 1;
    source->bytes = realloc(source->bytes, (size_t)room);
    if (!source->bytes) errx(EXIT_FAILURE, "%s: no memory for it", path);
    size_t wanted = (size_t)(room - source->count);
    source->count += (int64_t)gzfread(source->bytes + source->count, 1, wanted, in);
    if (source->count > MOST_BYTES) errx(EXIT_FAILURE, "%s: the text is over 1 GiB", path);
    if (source->count < room) break;
  }
  int code = Z_OK;
  const char *message = gzerror(in, &code); /* starts with the path */
  if (code != Z_OK) errx(EXIT_FAILURE, "%s", message);
  gzclose(in);
}

text text_load(const char *path) {
  text source = {0};
  read_all(path, &source);
  return source;
}

void text_split(text *source, int64_t window) {
  int64_t held_out = source->count / HELD_OUT_SHARE;
  if (held_out < window) {
    errx(EXIT_FAILURE, "the text has %" PRId64 " bytes, and this --context needs %" PRId64,
         source->count, HELD_OUT_SHARE * window);
  }
  source->train_count = source->count - (held_out < MOST_HELD_OUT ? held_out : MOST_HELD_OUT);
  source->window = window;
}

void text_free(text *source) { free(source->bytes); }

double text_entropy(const text *source) {
  int64_t counts[UINT8_MAX + 1] = {0};
  for (int64_t i = source->train_count; i < source->count; i++) counts[source->bytes[i]]++;
  double entropy = 0;
  for (int value = 0; value <= UINT8_MAX; value++) {
    double share = (double)counts[value] / (double)(source->count - source->train_count);
    if (share > 0) entropy -= share * log(share);
  }
  return entropy;
}

static uint8_t *new_windows(const text *source, int64_t rows) {
  return allocate_or_exit((size_t)rows, (size_t)source->window);
}

static void copy_window(const text *source, int64_t start, uint8_t *windows, int64_t row) {
  memcpy(windows + row * source->window, source->bytes + start, (size_t)source->window);
}

static pdv_tensor *hand_over(pdv_scope *host, const text *source, int64_t rows, uint8_t *windows) {
  return pdv_borrow(host, PDV_UINT8, 2, (int64_t[]){rows, source->window}, windows, free, windows);
}

pdv_tensor *text_batch(pdv_scope *host, const text *source, int64_t rows, uint64_t seed,
                       int64_t step) {
  uint64_t state = random_stream(seed, step);
  uint64_t start_count = (uint64_t)(source->train_count - source->window + 1);
  uint8_t *windows = new_windows(source, rows);
  for (int64_t row = 0; row < rows; row++)
    copy_window(source, (int64_t)(next_random(&state) % start_count), windows, row);
  return hand_over(host, source, rows, windows);
}

int64_t text_held_out_rows(const text *source) {
  return (source->count - source->train_count - 1) / (source->window - 1);
}

pdv_tensor *text_held_out(pdv_scope *host, const text *source, int64_t rows, int64_t first) {
  if (rows > text_held_out_rows(source) - first) rows = text_held_out_rows(source) - first;
  uint8_t *windows = new_windows(source, rows);
  for (int64_t row = 0; row < rows; row++)
    copy_window(source, source->train_count + (first + row) * (source->window - 1), windows, row);
  return hand_over(host, source, rows, windows);
}

/* A model that has learned little would otherwise send a terminal its control codes. */
void text_print(const uint8_t *bytes, size_t count) {
  locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
  locale_t before = uselocale(utf8);
  for (size_t at = 0, length = 0; at < count; at += length) {
    wchar_t character = 0;
    length = mbrtowc(&character, (const char *)bytes + at, count - at, &(mbstate_t){0});
    bool is_shown = iswprint((wint_t)character) || character == '\n' || character == '\t';
    if (length > count - at || !is_shown) {
      putchar('?');
      length = 1;
    } else {
      fwrite(bytes + at, 1, length, stdout);
    }
  }
  uselocale(before);
  if (utf8) freelocale(utf8);
}
