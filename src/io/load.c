/* Loading: some rows of an entry become a plain tensor, which is then placed like a constant. */
#include "io/load.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/file.h"
#include "io/strided.h"
#include "parallel_device/spread.h"
#include "runtime/buffer.h"
#include "runtime/host_data.h"
#include "runtime/recorder.h"
#include "runtime/transfer.h"

/* A read takes at most a piece, so that a cancellation is seen. A smaller gap is read through. */
enum { PIECE_BYTES = 1 << 20, LEAST_SKIPPED_BYTES = 4096 };

typedef struct loader {
  pdv_scope *scope;
  const pdv_file *file;
  const pdvi_stored *entry;
  int64_t first_row;
  pdv_tensor *tensor; /* has the shape of the rows that are wanted */
} loader;

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static size_t element_bytes(const loader *load) {
  return pdv_dtype_size(load->tensor->array.dtype);
}

static bool is_transposed(const pdvi_stored *entry) {
  return entry->is_column_major && entry->listed.rank > 1;
}

static void swap_bytes(unsigned char *data, size_t bytes, size_t size) {
  for (unsigned char *element = data; element < data + bytes; element += size) {
    for (size_t low = 0, high = size - 1; low < high; low++, high--) {
      unsigned char held = element[low];
      element[low] = element[high];
      element[high] = held;
    }
  }
}

/* Reads whole elements, and leaves them as this machine has them. */
static pdv_error *read_elements(const loader *load, int64_t offset, size_t bytes,
                                unsigned char *out_data) {
  for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
    size_t piece = least(bytes - done, PIECE_BYTES);
    pdv_error *error = pdv_scope_poll(load->scope);
    if (!error) error = pdvi_file_read(load->file, offset + (int64_t)done, piece, out_data + done);
    if (error) return error;
    if (load->entry->is_big_endian) swap_bytes(out_data + done, piece, element_bytes(load));
    if (load->tensor->array.dtype == PDV_BOOL) pdvi_normalize_bools(out_data + done, piece);
  }
  return NULL;
}

/* Where the wanted rows start, in a row-major entry. */
static int64_t rows_offset(const loader *load) {
  const pdv_file_entry *listed = &load->entry->listed;
  int64_t skipped = load->first_row ? listed->bytes / listed->dims[0] * load->first_row : 0;
  return load->entry->offset + skipped;
}

static pdv_error *read_row_major(const loader *load) {
  size_t bytes = pdvi_tensor_bytes(load->tensor);
  int64_t offset = rows_offset(load);
  if (pdvi_tensor_on_host(load->tensor))
    return read_elements(load, offset, bytes, load->tensor->array.data);
  unsigned char *staging = pdvi_allocate(least(bytes, PIECE_BYTES));
  pdv_error *error = staging ? NULL : pdvi_out_of_memory();
  for (size_t done = 0; !error && done < bytes; done += PIECE_BYTES) {
    size_t piece = least(bytes - done, PIECE_BYTES);
    error = read_elements(load, offset + (int64_t)done, piece, staging);
    if (!error) error = pdvi_upload(load->scope->runner, load->tensor, done, staging, piece);
  }
  pdvi_free(staging);
  return error;
}

/* Packs the wanted part of each column of a column-major entry. */
static pdv_error *read_columns(const loader *load, unsigned char *out_data) {
  size_t stored = (size_t)load->entry->listed.dims[0] * element_bytes(load);
  size_t wanted = (size_t)load->tensor->array.dims[0] * element_bytes(load);
  size_t columns = pdvi_tensor_bytes(load->tensor) / wanted;
  int64_t offset = load->entry->offset + load->first_row * (int64_t)element_bytes(load);
  if (wanted == stored) return read_elements(load, offset, columns * stored, out_data);

  size_t at_once = stored - wanted < LEAST_SKIPPED_BYTES ? PIECE_BYTES / stored + 1 : 1;
  unsigned char *staging = pdvi_allocate((least(at_once, columns) - 1) * stored + wanted);
  pdv_error *error = staging ? NULL : pdvi_out_of_memory();
  for (size_t done = 0; !error && done < columns; done += at_once) {
    size_t count = least(columns - done, at_once);
    error = read_elements(load, offset + (int64_t)(done * stored), (count - 1) * stored + wanted,
                          staging);
    for (size_t i = 0; !error && i < count; i++)
      memcpy(out_data + (done + i) * wanted, staging + i * stored, wanted);
  }
  pdvi_free(staging);
  return error;
}

static void transpose(const pdv_array *shape, const void *columns, void *out_rows) {
  pdvi_strided from = {
      .data = columns, .element_bytes = pdv_dtype_size(shape->dtype), .rank = shape->rank};
  for (int axis = 0; axis < shape->rank; axis++) {
    from.dims[axis] = shape->dims[axis];
    from.strides[axis] = axis ? from.strides[axis - 1] * shape->dims[axis - 1] : 1;
  }
  pdvi_strided_gather(&from, out_rows);
}

static pdv_error *read_column_major(const loader *load) {
  size_t bytes = pdvi_tensor_bytes(load->tensor);
  bool on_host = pdvi_tensor_on_host(load->tensor);
  unsigned char *columns = pdvi_allocate(bytes);
  void *rows = on_host ? load->tensor->array.data : pdvi_allocate(bytes);
  pdv_error *error = columns && rows ? read_columns(load, columns) : pdvi_out_of_memory();
  if (!error) transpose(&load->tensor->array, columns, rows);
  if (!error && !on_host) error = pdvi_upload(load->scope->runner, load->tensor, 0, rows, bytes);
  if (!on_host) pdvi_free(rows);
  pdvi_free(columns);
  return error;
}

typedef struct mapping {
  char *start;
  size_t bytes;
} mapping;

static void unmap(void *arg) {
  mapping *map = arg;
  if (map->start != MAP_FAILED) munmap(map->start, map->bytes);
  pdvi_free(map);
}

static bool is_usable_in_place(const loader *load) {
  const pdv_tensor *tensor = load->tensor;
  return tensor->array.count && pdvi_tensor_on_host(tensor) && tensor->array.dtype != PDV_BOOL &&
         !load->entry->is_big_endian && !is_transposed(load->entry) &&
         load->entry->offset % (int64_t)element_bytes(load) == 0;
}

/* Each tensor has a mapping of its own, so it needs nothing of the open file. A file system that
 * cannot map, or a process that has too many mappings, gets a copy. */
static bool map_in_place(const loader *load) {
  mapping *map = is_usable_in_place(load) ? pdvi_allocate(sizeof *map) : NULL;
  if (!map) return false;
  int64_t offset = rows_offset(load);
  int64_t before = offset % sysconf(_SC_PAGESIZE);
  map->bytes = (size_t)before + pdvi_tensor_bytes(load->tensor);
  map->start =
      mmap(NULL, map->bytes, PROT_READ, MAP_PRIVATE, load->file->descriptor, offset - before);
  if (map->start != MAP_FAILED) {
    pdv_error *error = pdvi_tensor_adopt(load->scope->runner, load->tensor, map->start + before,
                                         (pdvi_lender){.release = unmap, .arg = map});
    if (!error) return true;
    pdv_error_release(error);
  }
  unmap(map);
  return false;
}

static pdv_error *fill(const loader *load, bool may_map) {
  pdv_error *error = NULL;
  if (!may_map || !map_in_place(load)) {
    error = pdvi_tensor_allocate(load->scope->runner, load->tensor);
    if (!error && load->tensor->array.count)
      error = is_transposed(load->entry) ? read_column_major(load) : read_row_major(load);
  }
  /* Afterwards, so that a write during the read is noticed too. */
  return error ? error : pdvi_file_check_unchanged(load->file);
}

static pdv_error *find_entry(const pdv_file *file, const char *name,
                             const pdvi_stored **out_entry) {
  int count = pdv_file_entry_count(file);
  if (!name && count != 1)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "no name is given, but the file has %d tensors",
                         count);
  *out_entry = name ? (const pdvi_stored *)pdv_file_find(file, name) : pdvi_file_entries(file);
  if (*out_entry) return NULL;
  return pdv_error_new(PDV_NOT_FOUND, "there is no tensor %s", pdvi_quote(name).text);
}

static pdv_error *check_entry(const pdvi_stored *entry, const pdv_load_options *options) {
  const pdv_file_entry *listed = &entry->listed;
  pdvi_quoted_text name = pdvi_quote(listed->name);
  const char *kind = *listed->name ? "tensor " : "the array";
  const char *which = *listed->name ? name.text : "";
  if (entry->raw_bytes && pdv_dtype_size(options->dtype) != entry->raw_bytes)
    return pdv_error_new(PDV_INVALID_ARGUMENT,
                         "the array has raw elements of %d bytes; ask for a dtype of that size",
                         entry->raw_bytes);
  if (!listed->dtype && !entry->raw_bytes)
    return pdv_error_new(PDV_UNIMPLEMENTED, "%s%s has type %s, which pardev lacks", kind, which,
                         pdvi_quote(listed->type_name).text);
  if (listed->dtype && options->dtype && options->dtype != listed->dtype)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s%s is %s, not %s", kind, which,
                         pdv_dtype_name(listed->dtype), pdv_dtype_name(options->dtype));
  if (listed->rank > PDV_MAX_RANK)
    return pdv_error_new(PDV_UNIMPLEMENTED, "%s%s has %d axes, over the limit of %d", kind, which,
                         listed->rank, PDV_MAX_RANK);
  if (options->shard && !listed->rank)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s%s is a scalar, and has no rows to split", kind,
                         which);
  return NULL;
}

/* A custom device may stand for several replicas, and a recording may be run by any. */
static bool is_one_replica(const pdv_scope *scope) {
  return !pdvi_scope_is_symbolic(scope) && !(scope->device && pdvi_device_is_custom(scope->device));
}

static pdv_error *load_entry(loader *load, const pdv_load_options *options,
                             pdv_tensor **out_placed) {
  pdv_scope *scope = load->scope;
  const pdv_file_entry *listed = &load->entry->listed;
  int64_t dims[PDV_MAX_RANK] = {0};
  memcpy(dims, listed->dims, listed->rank * sizeof *dims);
  bool reads_share = options->shard && is_one_replica(scope);
  if (reads_share) {
    int replica = pdv_scope_replica(scope);
    int replicas = pdv_scope_replica_count(scope);
    load->first_row = pdvi_first_row(dims[0], replica, replicas);
    dims[0] = pdvi_first_row(dims[0], replica + 1, replicas) - load->first_row;
  }
  pdv_dtype dtype = listed->dtype ? listed->dtype : options->dtype;
  pdv_error *error = pdvi_new_plain(scope, dtype, listed->rank, dims, &load->tensor);
  if (!error) error = fill(load, options->map);
  if (error) return error;
  pdvi_tensor_settle(load->tensor, NULL);
  if (options->shard && !reads_share)
    return pdv_execute(scope, "shard", &load->tensor, 1, NULL, 0, out_placed, 1);
  return pdvi_execute_constant(scope, load->tensor, out_placed);
}

pdv_tensor *pdvi_load_entry(pdv_scope *scope, const pdv_file *file, const pdv_file_entry *entry) {
  loader load = {.scope = scope, .file = file, .entry = (const pdvi_stored *)entry};
  pdv_tensor *placed = NULL;
  pdv_error *error = pdvi_scope_check(scope);
  if (!error) error = load_entry(&load, &(pdv_load_options){0}, &placed);
  pdv_tensor_release(load.tensor);
  return pdvi_scope_result(scope, error, placed);
}

pdv_tensor *pdv_load(pdv_scope *scope, const pdv_file *file, const char *name,
                     const pdv_load_options *options) {
  pdv_error *error = pdvi_scope_check(scope);
  if (error || !file)
    return pdv_scope_fail(scope, error ? error : pdvi_null_argument(__func__, "file"));
  pdv_load_options chosen;
  loader load = {.scope = scope, .file = file};
  pdv_tensor *placed = NULL;
  error = pdvi_read_sized(__func__, options, &chosen, sizeof chosen);
  if (!error) error = find_entry(file, name, &load.entry);
  if (!error) error = check_entry(load.entry, &chosen);
  if (!error) error = load_entry(&load, &chosen, &placed);
  pdv_tensor_release(load.tensor);
  return pdvi_scope_result(scope, pdvi_about_file(file, error), placed);
}
