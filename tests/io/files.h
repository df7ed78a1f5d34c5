/* Writing files of tensors byte by byte, and opening them. For the main thread. */
#ifndef TESTS_IO_FILES_H
#define TESTS_IO_FILES_H

#include "support/harness.h"
#include "support/scratch.h"

/* Each writes "file" in the test's folder, in place, and returns its path. NULL data is a hole. In
 * the JSON, single quotes stand for double ones. Neither header is padded. */
const char *write_bytes(const void *bytes, size_t count);
const char *write_safetensors(const char *json, const void *data, size_t bytes);
const char *write_npy(const char *dict, const void *data, size_t bytes);

/* It stays open until the next call, or the teardown. */
pdv_file *open_file(const char *path);

/* After the name come the fields of pdv_load_options. */
#define LOAD_WITH(s, file, name, ...) \
  pdv_load(s, file, name, &(pdv_load_options){.size = sizeof(pdv_load_options), __VA_ARGS__})

/* Whether the tensor has just these bytes. Any thread may ask. */
bool has_bytes(pdv_tensor *tensor, const void *wanted, size_t bytes);

#endif
