/* Opening a file of tensors, and telling its format. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/npy.h"
#include "io/safetensors.h"

enum { START_BYTES = 32, LENGTH_BYTES = 8 };

static bool starts_with(const char *start, const char *magic) {
  return strncmp(start, magic, strlen(magic)) == 0;
}

/* What people mistake for these formats. */
static pdv_error *foreign_format(const char *start) {
  static const char pickle[] = "a Python pickle; convert it to safetensors";
  static const struct {
    const char *magic, *advice;
  } formats[] = {
      {"PK\3\4", "a zip archive, such as .npz or a PyTorch file; extract or convert its tensors"},
      {"PK\5\6", "an empty zip archive"},
      {"\x80\2", pickle},
      {"\x80\3", pickle},
      {"\x80\4", pickle},
      {"\x80\5", pickle},
      {"\x1F\x8B", "compressed with gzip; decompress it"},
      {"GGUF", "a GGUF file; convert it to safetensors"},
      {"version https://git-lfs", "a Git LFS pointer; fetch the file with git lfs pull"},
  };
  for (int i = 0; i < PDVI_COUNT_OF(formats); i++)
    if (starts_with(start, formats[i].magic))
      return pdv_error_new(PDV_INVALID_ARGUMENT, "it is %s", formats[i].advice);
  return pdv_error_new(PDV_INVALID_ARGUMENT, "it is neither a safetensors nor a .npy file");
}

static pdv_error *read_by_content(pdv_file *file) {
  char start[START_BYTES + 1] = "";
  int64_t size = file->opened.st_size;
  if (size <= LENGTH_BYTES)
    return pdv_error_new(PDV_DATA_LOSS, "the file is cut short: it has %d bytes", (int)size);
  pdv_error *error = pdvi_file_read(file, 0, size < START_BYTES ? size : START_BYTES, start);
  if (error) return error;
  if (starts_with(start, PDVI_NPY_MAGIC)) return pdvi_npy_read(file, (unsigned char *)start);

  /* safetensors has no magic: a length, and then JSON. */
  uint64_t length = 0;
  memcpy(&length, start, sizeof length);
  const char *json = start + LENGTH_BYTES;
  bool is_safetensors = length <= UINT32_MAX ? strspn(json, "{ \t\r\n") : starts_with(json, "{\"");
  return is_safetensors ? pdvi_safetensors_read(file, length) : foreign_format(start);
}

static pdv_error *open_into(pdv_file *file, const char *path) {
  /* Opening a pipe that nobody writes would otherwise never end. */
  file->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
  if (file->descriptor < 0 || fstat(file->descriptor, &file->opened))
    return pdvi_system_error("open", errno);
  if (!S_ISREG(file->opened.st_mode))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "it is %s, not a regular file",
                         S_ISDIR(file->opened.st_mode) ? "a folder" : "a pipe or a device");
  return read_by_content(file);
}

pdv_error *pdv_file_open(const char *path, pdv_file **out_file) {
  if (out_file) *out_file = NULL;
  if (!path || !out_file) return pdvi_null_argument(__func__, "path or out_file");
  pdv_file *file = pdvi_allocate(sizeof *file);
  if (!file) return pdvi_about(path, pdvi_out_of_memory());
  *file = (pdv_file){.descriptor = -1, .quoted_path = pdvi_copy_string(pdvi_quote(path).text)};
  pdv_error *error = file->quoted_path ? open_into(file, path) : pdvi_out_of_memory();
  if (error) {
    pdv_file_close(file);
    return pdvi_about(path, error);
  }
  *out_file = file;
  return NULL;
}

void pdv_file_close(pdv_file *file) {
  if (!file) return;
  if (file->descriptor >= 0) close(file->descriptor);
  pdvi_string_discard(&file->entries);
  pdvi_string_discard(&file->metadata);
  pdvi_string_discard(&file->dims);
  pdvi_free(file->header);
  pdvi_free(file->quoted_path);
  pdvi_free(file);
}
