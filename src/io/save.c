/* Saving: a header, and then each tensor's bytes through one buffer. */
#include <errno.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/output.h"
#include "base/text.h"
#include "io/npy.h"
#include "io/safetensors.h"
#include "io/values.h"
#include "runtime/host_data.h"

enum { BUFFER_BYTES = 1 << 20 };

typedef struct stream {
  pdv_scope *limit;
  pdv_error *interruption; /* the limit's, once it has been seen */
  unsigned char *buffer;
  size_t used;
  pdvi_output file;
} stream;

static pdv_error *write_error(int failure) {
  return failure ? pdvi_system_error("write", failure) : NULL;
}

static bool is_interrupted(void *arg) {
  stream *out = arg;
  out->interruption = out->limit ? pdv_scope_poll(out->limit) : NULL;
  return out->interruption;
}

static pdv_error *write_bytes(stream *out, const void *bytes, size_t count) {
  int failure = is_interrupted(out) ? ECANCELED : pdvi_output_write(&out->file, bytes, count);
  return out->interruption ? out->interruption : write_error(failure);
}

static pdv_error *flush(stream *out) {
  pdv_error *error = write_bytes(out, out->buffer, out->used);
  out->used = 0;
  return error;
}

static pdv_error *write_tensor(stream *out, const pdvi_saved *saved) {
  pdv_tensor *plain = NULL;
  pdv_error *error = pdvi_tensor_plain(saved->tensor, &plain);
  if (!error && pdvi_tensor_bytes(plain) != saved->bytes)
    error = pdv_error_new(PDV_INTERNAL, "a device's two copies of a tensor differ in size");
  for (size_t done = 0; !error && done < saved->bytes;) {
    size_t room = BUFFER_BYTES - out->used;
    size_t bytes = saved->bytes - done < room ? saved->bytes - done : room;
    error = pdvi_tensor_read_range(plain, done, out->buffer + out->used, bytes);
    if (!error && saved->dtype == PDV_BOOL) pdvi_normalize_bools(out->buffer + out->used, bytes);
    out->used += bytes;
    done += bytes;
    if (!error && out->used == BUFFER_BYTES) error = flush(out);
  }
  pdv_tensor_release(plain);
  return error;
}

static pdv_error *write_file(const char *path, const pdvi_string *header, const pdvi_saved *tensors,
                             int count, pdv_scope *limit) {
  stream out = {.limit = limit};
  pdv_error *error = write_error(pdvi_output_open(&out.file, path));
  if (error) return error;
  out.file.gives_up = is_interrupted;
  out.file.arg = &out;
  out.buffer = pdvi_allocate(BUFFER_BYTES);
  error = out.buffer ? write_bytes(&out, header->data, header->length) : pdvi_out_of_memory();
  for (int i = 0; !error && i < count; i++) error = write_tensor(&out, &tensors[i]);
  if (!error) error = flush(&out);
  pdvi_free(out.buffer);
  int failure = pdvi_output_close(&out.file, error ? ECANCELED : 0);
  return error ? error : write_error(failure);
}

/* The plain value is not kept: off a custom device it is a copy, and all might not fit at once. */
static pdv_error *describe(const char *name, pdv_tensor *tensor, pdv_scope *limit,
                           pdvi_saved *out_saved) {
  *out_saved = (pdvi_saved){.name = name, .tensor = tensor};
  pdv_tensor *plain = NULL;
  pdv_error *error = pdvi_value_await(limit, tensor);
  if (!error) error = pdvi_tensor_plain(tensor, &plain);
  if (!error) {
    out_saved->dtype = plain->array.dtype;
    out_saved->bytes = pdvi_tensor_bytes(plain);
    error = pdv_tensor_shape(plain, &out_saved->rank, out_saved->dims);
    pdv_tensor_release(plain);
  }
  return error && *name ? pdvi_error_prefix(error, "tensor %s", pdvi_quote(name).text) : error;
}

static pdv_error *check_lists(const char *const *names, pdv_tensor *const *tensors, int count,
                              const pdv_save_options *options) {
  if (count < 0 || options->key_count < 0)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "count or key_count is negative");
  if (count > PDVI_MOST_ENTRIES || options->key_count > PDVI_MOST_KEYS)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "a file holds at most %d tensors and %d keys",
                         PDVI_MOST_ENTRIES, PDVI_MOST_KEYS);
  for (int i = 0; i < count; i++)
    if (!names || !tensors || !names[i] || !tensors[i])
      return pdv_error_new(PDV_INVALID_ARGUMENT, "names[%d] or tensors[%d] is NULL", i, i);
  for (int i = 0; i < options->key_count; i++)
    if (!options->keys || !options->values || !options->keys[i] || !options->values[i])
      return pdv_error_new(PDV_INVALID_ARGUMENT, "keys[%d] or values[%d] is NULL", i, i);
  return NULL;
}

static pdv_error *save_safetensors(const char *path, const char *const *names,
                                   pdv_tensor *const *tensors, int count,
                                   const pdv_save_options *options) {
  pdv_error *error = check_lists(names, tensors, count, options);
  if (error) return error;
  pdvi_saved *saved = pdvi_allocate(count * sizeof *saved);
  if (!saved) return pdvi_out_of_memory();
  for (int i = 0; !error && i < count; i++)
    error = describe(names[i], tensors[i], options->limit, &saved[i]);
  pdvi_string header = {0};
  if (!error) error = pdvi_safetensors_write(saved, count, options, &header);
  if (!error) error = write_file(path, &header, saved, count, options->limit);
  pdvi_string_discard(&header);
  pdvi_free(saved);
  return error;
}

static pdv_error *save_npy(const char *path, pdv_tensor *tensor, const pdv_save_options *options) {
  if (options->key_count)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "a .npy file cannot hold metadata");
  pdvi_saved saved;
  pdvi_string header = {0};
  pdv_error *error = describe("", tensor, options->limit, &saved);
  if (!error) error = pdvi_npy_write(&saved, &header);
  if (!error) error = write_file(path, &header, &saved, 1, options->limit);
  pdvi_string_discard(&header);
  return error;
}

pdv_error *pdv_save_safetensors(const char *path, const char *const *names,
                                pdv_tensor *const *tensors, int count,
                                const pdv_save_options *options) {
  if (!path) return pdvi_null_argument(__func__, "path");
  pdv_save_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (!error) error = save_safetensors(path, names, tensors, count, &chosen);
  return pdvi_about(path, error);
}

pdv_error *pdv_save_npy(const char *path, pdv_tensor *tensor, const pdv_save_options *options) {
  if (!path || !tensor) return pdvi_null_argument(__func__, "path or tensor");
  pdv_save_options chosen;
  pdv_error *error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (!error) error = save_npy(path, tensor, &chosen);
  return pdvi_about(path, error);
}

pdv_error *pdv_file_check_writable(const char *path) {
  if (!path) return pdvi_null_argument(__func__, "path");
  return pdvi_about(path, write_error(pdvi_output_try(path)));
}
