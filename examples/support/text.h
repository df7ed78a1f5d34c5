/* A text in host memory, as bytes: most to train on, and its end held out. */
#ifndef SUPPORT_TEXT_H
#define SUPPORT_TEXT_H

#include <pardev/pardev.h>

/* The Jargon File, where Debian's jargon-text puts it. */
#define DEFAULT_TEXT "/usr/share/doc/jargon-text/jargon.txt.gz"

typedef struct text {
  uint8_t *bytes;
  int64_t count;
  int64_t train_count; /* the rest is held out: a tenth, but 64 KiB at most */
  int64_t window;      /* the bytes in a row of a batch */
} text;

/* The file may be gzipped. Exits with a message that names it if it cannot be read, or is over
 * 1 GiB. */
text text_load(const char *path);
void text_free(text *source);

/* Comes before the rest, and exits if the text has no whole window to hold out. */
void text_split(text *source, int64_t window);

/* In nats: the least held-out loss of a model that knows only how common each byte is. */
double text_entropy(const text *source);

/* These return uint8 [rows, window], in `host`, a scope on a CPU device. */

/* Windows from anywhere in the training part, which depend on `seed` and `step` alone. */
pdv_tensor *text_batch(pdv_scope *host, const text *source, int64_t rows, uint64_t seed,
                       int64_t step);

/* Held-out windows from number `first` on, or as many as are left. Each starts on the last byte of
 * the one before. */
pdv_tensor *text_held_out(pdv_scope *host, const text *source, int64_t rows, int64_t first);
int64_t text_held_out_rows(const text *source);

/* Prints UTF-8, with '?' for each byte that is not part of a printable character or a space. */
void text_print(const uint8_t *bytes, size_t count);

#endif
