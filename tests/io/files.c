#include "io/files.h"

#include <unistd.h>

static const char *write_parts(const void *start, size_t start_bytes, const char *header,
                               const void *data, size_t bytes) {
  const char *path = path_of("file");
  FILE *out = fopen(path, "wb");
  assert_non_null(out);
  fwrite(start, 1, start_bytes, out);
  fputs(header, out);
  if (data) fwrite(data, 1, bytes, out);
  assert_int_equal(fclose(out), 0);
  assert_int_equal(truncate(path, (off_t)(start_bytes + strlen(header) + bytes)), 0);
  return path;
}

const char *write_bytes(const void *bytes, size_t count) {
  return write_parts(bytes, count, "", NULL, 0);
}

const char *write_safetensors(const char *json, const void *data, size_t bytes) {
  char *header = (char *)text_from("%s", json);
  uint64_t length = strlen(header);
  for (size_t i = 0; i < length; i++)
    if (header[i] == '\'') header[i] = '"';
  return write_parts(&length, sizeof length, header, data, bytes);
}

const char *write_npy(const char *dict, const void *data, size_t bytes) {
  char start[12] = "\x93NUMPY\2";
  uint32_t length = (uint32_t)strlen(dict);
  memcpy(start + 8, &length, sizeof length);
  return write_parts(start, sizeof start, dict, data, bytes);
}

static pdv_file *opened;
static bool will_close;

static void close_opened(UNUSED void *arg) {
  pdv_file_close(opened);
  opened = NULL;
  will_close = false;
}

pdv_file *open_file(const char *path) {
  if (!will_close) after_teardown(close_opened, NULL);
  will_close = true;
  pdv_file_close(opened);
  EXPECT_OK(pdv_file_open(path, &opened));
  return opened;
}

bool has_bytes(pdv_tensor *tensor, const void *wanted, size_t bytes) {
  void *got = malloc(bytes + 1);
  pdv_error *error = pdv_tensor_read(tensor, got, bytes);
  bool is_same = !error && memcmp(got, wanted, bytes) == 0;
  pdv_error_release(error);
  free(got);
  return is_same;
}
