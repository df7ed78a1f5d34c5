/* Writing and reading the messages between processes. Numbers keep the host's byte order, which
 * opening a cluster checks. Failure is sticky on both sides, so only the end needs a check. */
#ifndef PDVI_CLUSTER_WIRE_H
#define PDVI_CLUSTER_WIRE_H

#include <string.h>

#include <pardev/error.h>

#include "base/memory.h"

typedef struct pdvi_writer {
  char *data;
  size_t size;
  size_t capacity;
  bool failed; /* for want of memory */
  char small[512];
} pdvi_writer;

/* A writer must not be moved once it is open. */
static inline void pdvi_writer_open(pdvi_writer *writer) {
  writer->data = writer->small;
  writer->size = 0;
  writer->capacity = sizeof writer->small;
  writer->failed = false;
}

static inline void pdvi_writer_close(pdvi_writer *writer) {
  if (writer->data != writer->small) pdvi_free(writer->data);
}

bool pdvi_writer_grow(pdvi_writer *writer, size_t bytes);

/* Appends `bytes` for the caller to fill in before its next write; NULL without memory. */
static inline void *pdvi_put_room(pdvi_writer *writer, size_t bytes) {
  if (bytes > writer->capacity - writer->size && !pdvi_writer_grow(writer, bytes)) return NULL;
  writer->size += bytes;
  return writer->data + writer->size - bytes;
}

static inline void pdvi_put_bytes(pdvi_writer *writer, const void *from, size_t bytes) {
  void *room = pdvi_put_room(writer, bytes);
  if (room && bytes) memcpy(room, from, bytes);
}

typedef struct pdvi_reader {
  const char *at;
  size_t left;
  bool failed; /* the message is cut or malformed; numbers then read as 0, and texts as "" */
} pdvi_reader;

static inline pdvi_reader pdvi_reader_of(const void *message, size_t bytes) {
  return (pdvi_reader){message, bytes, false};
}

/* Fails the reader unless `holds`, and returns whether it is still sound. */
static inline bool pdvi_reader_expect(pdvi_reader *reader, bool holds) {
  if (!holds) *reader = (pdvi_reader){.at = reader->at, .failed = true};
  return !reader->failed;
}

/* Whether the whole message has been read, and nothing was wrong with it. */
static inline bool pdvi_reader_end(pdvi_reader *reader) {
  return pdvi_reader_expect(reader, !reader->left);
}

/* Lends bytes of the message, at any alignment; NULL if there are too few. */
static inline const void *pdvi_get_bytes(pdvi_reader *reader, size_t bytes) {
  if (!pdvi_reader_expect(reader, bytes <= reader->left)) return NULL;
  reader->at += bytes;
  reader->left -= bytes;
  return reader->at - bytes;
}

#define PDVI_WIRE_NUMBER(name, type)                                    \
  static inline void pdvi_put_##name(pdvi_writer *writer, type value) { \
    pdvi_put_bytes(writer, &value, sizeof value);                       \
  }                                                                     \
  static inline type pdvi_get_##name(pdvi_reader *reader) {             \
    type value = 0;                                                     \
    const void *bytes = pdvi_get_bytes(reader, sizeof value);           \
    if (bytes) memcpy(&value, bytes, sizeof value);                     \
    return value;                                                       \
  }
PDVI_WIRE_NUMBER(u8, uint8_t)
PDVI_WIRE_NUMBER(i32, int32_t)
PDVI_WIRE_NUMBER(i64, int64_t)
PDVI_WIRE_NUMBER(u64, uint64_t)
PDVI_WIRE_NUMBER(f64, double)

/* An i32 from `least` to `most`; `least` if it is not. */
static inline int pdvi_get_between(pdvi_reader *reader, int least, int most) {
  int32_t value = pdvi_get_i32(reader);
  return pdvi_reader_expect(reader, value >= least && value <= most) ? value : least;
}

/* The text that is read is lent from the message, and has at most `longest` bytes. */
void pdvi_put_text(pdvi_writer *writer, const char *text);
const char *pdvi_get_text(pdvi_reader *reader, size_t longest);

/* NULL travels too. What is read is the caller's, with the code, message and replica as written. */
void pdvi_put_error(pdvi_writer *writer, const pdv_error *error);
pdv_error *pdvi_get_error(pdvi_reader *reader);

/* A dtype and a shape. Reading refuses what no tensor could have, and returns the element count. */
void pdvi_put_form(pdvi_writer *writer, pdv_dtype dtype, int rank, const int64_t *dims);
int64_t pdvi_get_form(pdvi_reader *reader, pdv_dtype *out_dtype, int *out_rank,
                      int64_t out_dims[PDV_MAX_RANK]);

#endif
