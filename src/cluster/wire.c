#include "cluster/wire.h"

#include "base/dtype.h"
#include "base/error.h"

bool pdvi_writer_grow(pdvi_writer *writer, size_t bytes) {
  size_t needed = writer->size + bytes;
  size_t capacity = needed < 2 * writer->size ? 2 * writer->size : needed;
  char *data = writer->failed || bytes > PTRDIFF_MAX / 2 ? NULL : pdvi_allocate(capacity);
  if (!data) {
    writer->failed = true;
    return false;
  }
  memcpy(data, writer->data, writer->size);
  pdvi_writer_close(writer);
  writer->data = data;
  writer->capacity = capacity;
  return true;
}

void pdvi_put_text(pdvi_writer *writer, const char *text) {
  pdvi_put_bytes(writer, text, strlen(text) + 1);
}

const char *pdvi_get_text(pdvi_reader *reader, size_t longest) {
  size_t length = reader->left ? strnlen(reader->at, reader->left) : 0;
  pdvi_reader_expect(reader, length <= longest);
  const char *text = pdvi_get_bytes(reader, length + 1);
  return text ? text : "";
}

void pdvi_put_error(pdvi_writer *writer, const pdv_error *error) {
  pdvi_put_u8(writer, (uint8_t)pdv_error_code(error));
  if (!error) return;
  pdvi_put_i32(writer, pdv_error_replica(error));
  pdvi_put_text(writer, pdv_error_message(error));
}

pdv_error *pdvi_get_error(pdvi_reader *reader) {
  uint8_t code = pdvi_get_u8(reader);
  if (code == PDV_OK || !pdvi_reader_expect(reader, code <= PDV_UNAUTHENTICATED)) return NULL;
  int replica = pdvi_get_between(reader, -1, PDV_MAX_REPLICAS - 1);
  const char *message = pdvi_get_text(reader, SIZE_MAX);
  return reader->failed ? NULL : pdvi_error_located((pdv_code)code, replica, "%s", message);
}

void pdvi_put_form(pdvi_writer *writer, pdv_dtype dtype, int rank, const int64_t *dims) {
  pdvi_put_u8(writer, (uint8_t)dtype);
  pdvi_put_u8(writer, (uint8_t)rank);
  for (int axis = 0; axis < rank; axis++) pdvi_put_i64(writer, dims[axis]);
}

int64_t pdvi_get_form(pdvi_reader *reader, pdv_dtype *out_dtype, int *out_rank,
                      int64_t out_dims[PDV_MAX_RANK]) {
  *out_dtype = (pdv_dtype)pdvi_get_u8(reader);
  int rank = pdvi_get_u8(reader);
  *out_rank = pdvi_reader_expect(reader, rank <= PDV_MAX_RANK) ? rank : 0;
  for (int axis = 0; axis < *out_rank; axis++) out_dims[axis] = pdvi_get_i64(reader);
  int64_t count = 0;
  pdv_error *error = pdvi_count_elements(*out_dtype, *out_rank, out_dims, &count);
  bool is_sound = pdvi_reader_expect(reader, !error);
  pdv_error_release(error);
  return is_sound ? count : 0;
}
