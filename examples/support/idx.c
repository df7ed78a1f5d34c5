#include "idx.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <zlib.h>

enum { IDX_TYPE_UINT8 = 8, GZIP_BEST_RATIO = 1032 };

/* Far beyond any real set, and small enough that a damaged header cannot overflow a size. */
#define MAX_BYTES (INT64_C(1) << 31)

static pdv_error *open_file(const char *folder, const char *name, idx_file *file, gzFile *out_in) {
  static const char *const suffixes[] = {"", ".gz"};
  for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; i++) {
    int length = snprintf(file->path, sizeof file->path, "%s/%s%s", folder, name, suffixes[i]);
    if (length >= IDX_PATH_BYTES) return pdv_error_new(PDV_NOT_FOUND, "%s: too long", folder);
    *out_in = gzopen(file->path, "rb");
    if (*out_in) return NULL;
    if (errno != ENOENT) {
      return pdv_error_new(PDV_UNAVAILABLE, "%s: %s", file->path, strerror(errno));
    }
  }
  return pdv_error_new(PDV_NOT_FOUND, "%s/%s: no such file, with or without .gz", folder, name);
}

static pdv_error *read_error(gzFile in, const idx_file *file) {
  int code = Z_OK;
  const char *message = gzerror(in, &code); /* starts with the path */
  if (code != Z_OK && code != Z_BUF_ERROR) return pdv_error_new(PDV_DATA_LOSS, "%s", message);
  return pdv_error_new(PDV_DATA_LOSS, "%s: the file is cut short", file->path);
}

static pdv_error *read_header(gzFile in, int rank, idx_file *file, size_t *out_bytes) {
  uint8_t word[4];
  if (gzfread(word, sizeof word, 1, in) != 1) return read_error(in, file);
  if (word[0] != 0 || word[1] != 0 || word[2] != IDX_TYPE_UINT8 || word[3] != rank) {
    return pdv_error_new(PDV_DATA_LOSS, "%s: not an IDX file of bytes with rank %d", file->path,
                         rank);
  }
  int64_t bytes = 1;
  for (int axis = 0; axis < rank; axis++) {
    if (gzfread(word, sizeof word, 1, in) != 1) return read_error(in, file);
    file->dims[axis] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
    bytes *= file->dims[axis];
    if (bytes == 0 || bytes > MAX_BYTES) {
      return pdv_error_new(PDV_DATA_LOSS, "%s: its header promises %s", file->path,
                           bytes == 0 ? "no data" : "more than 2 GiB");
    }
  }
  *out_bytes = (size_t)bytes;
  return NULL;
}

static pdv_error *read_data(gzFile in, size_t bytes, idx_file *file) {
  /* A damaged header must not cost the memory that it claims. */
  struct stat status;
  if (stat(file->path, &status) == 0 && S_ISREG(status.st_mode) &&
      bytes / (gzdirect(in) ? 1 : GZIP_BEST_RATIO) > (size_t)status.st_size) {
    return read_error(in, file);
  }
  /* Asking for a byte too many makes zlib read on to the end, and verify the checksum there. */
  file->data = malloc(bytes + 1);
  if (!file->data) return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "%s: no memory", file->path);
  size_t got = gzfread(file->data, 1, bytes + 1, in);
  if (got > bytes)
    return pdv_error_new(PDV_DATA_LOSS, "%s: longer than its header says", file->path);
  int code = Z_OK;
  gzerror(in, &code);
  return got == bytes && code == Z_OK ? NULL : read_error(in, file);
}

pdv_error *idx_read(const char *folder, const char *name, int rank, idx_file *out_file) {
  out_file->data = NULL;
  gzFile in = NULL;
  pdv_error *error = open_file(folder, name, out_file, &in);
  if (error) return error;

  size_t bytes = 0;
  error = read_header(in, rank, out_file, &bytes);
  if (!error) error = read_data(in, bytes, out_file);
  gzclose(in);
  if (error) {
    free(out_file->data);
    out_file->data = NULL;
  }
  return error;
}
