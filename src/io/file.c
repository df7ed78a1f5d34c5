#include "io/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

pdv_error *pdvi_system_error(const char *verb, int failure) {
  char reason[128];
  return pdv_error_new(pdvi_code_of_errno(failure), "cannot %s: %s", verb,
                       strerror_r(failure, reason, sizeof reason));
}

pdv_error *pdvi_about(const char *name, pdv_error *error) {
  return error ? pdvi_error_prefix(error, "%s", pdvi_quote(name).text) : NULL;
}

pdv_error *pdvi_about_file(const pdv_file *file, pdv_error *error) {
  return error ? pdvi_error_prefix(error, "%s", file->quoted_path) : NULL;
}

static pdv_error *changed(void) {
  return pdv_error_new(PDV_DATA_LOSS, "the file has been written since it was opened");
}

pdv_error *pdvi_file_read(const pdv_file *file, int64_t offset, size_t bytes, void *out_data) {
  for (size_t done = 0; done < bytes;) {
    ssize_t got =
        pread(file->descriptor, (char *)out_data + done, bytes - done, offset + (int64_t)done);
    if (!got) return changed();
    if (got < 0 && errno != EINTR) return pdvi_system_error("read", errno);
    if (got > 0) done += (size_t)got;
  }
  return NULL;
}

pdv_error *pdvi_file_check_unchanged(const pdv_file *file) {
  struct stat now;
  if (fstat(file->descriptor, &now)) return pdvi_system_error("read", errno);
  bool is_same = now.st_size == file->opened.st_size &&
                 now.st_mtim.tv_sec == file->opened.st_mtim.tv_sec &&
                 now.st_mtim.tv_nsec == file->opened.st_mtim.tv_nsec;
  return is_same ? NULL : changed();
}

pdv_error *pdvi_file_read_header(pdv_file *file, int64_t offset, uint64_t bytes, uint64_t limit) {
  int64_t left = file->opened.st_size - offset;
  if (left < 0 || bytes > (uint64_t)left)
    return pdv_error_new(PDV_DATA_LOSS,
                         "the file is cut short: it has %" PRId64
                         " bytes, and its header alone claims %" PRIu64,
                         (int64_t)file->opened.st_size, bytes);
  if (bytes > limit)
    return pdv_error_new(PDV_UNIMPLEMENTED,
                         "the header has %" PRIu64 " bytes, over the limit of %" PRIu64, bytes,
                         limit);
  file->header = pdvi_allocate(bytes + 1);
  if (!file->header) return pdvi_out_of_memory();
  file->header[bytes] = '\0';
  return pdvi_file_read(file, offset, bytes, file->header);
}

static pdv_error *append(pdvi_string *array, const void *items, size_t bytes) {
  if (bytes) pdvi_string_add_bytes(array, items, bytes);
  return array->failed ? pdvi_out_of_memory() : NULL;
}

static pdv_error *too_many(int limit, const char *what) {
  return pdv_error_new(PDV_UNIMPLEMENTED, "the header lists more than the limit of %d %s", limit,
                       what);
}

pdv_error *pdvi_file_add_entry(pdv_file *file, const pdvi_stored *entry) {
  enum { MOST_AXES = PDVI_MOST_ENTRIES * PDV_MAX_RANK };
  if (pdv_file_entry_count(file) == PDVI_MOST_ENTRIES)
    return too_many(PDVI_MOST_ENTRIES, "tensors");
  if (file->dims.length / sizeof(int64_t) + entry->listed.rank > MOST_AXES)
    return too_many(MOST_AXES, "axes in all");
  pdv_error *error = append(&file->dims, entry->listed.dims, entry->listed.rank * sizeof(int64_t));
  return error ? error : append(&file->entries, entry, sizeof *entry);
}

pdv_error *pdvi_file_add_metadatum(pdv_file *file, pdvi_metadatum metadatum) {
  if (pdv_file_key_count(file) == PDVI_MOST_KEYS) return too_many(PDVI_MOST_KEYS, "keys");
  return append(&file->metadata, &metadatum, sizeof metadatum);
}

void pdvi_file_link_dims(pdv_file *file) {
  static const int64_t none[1];
  const int64_t *next = file->dims.data ? (const void *)file->dims.data : none;
  for (int i = 0; i < pdv_file_entry_count(file); i++) {
    pdv_file_entry *entry = &pdvi_file_entries(file)[i].listed;
    entry->dims = next;
    next += entry->rank;
  }
}

bool pdvi_array_bytes(int rank, const int64_t *dims, size_t element_bytes, int64_t *out_bytes) {
  *out_bytes = (int64_t)element_bytes;
  for (int axis = 0; axis < rank; axis++)
    if (__builtin_mul_overflow(*out_bytes, dims[axis], out_bytes)) return false;
  return true;
}

static int compare_names(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

const char *pdvi_sort_by_name(void *records, int count, size_t record_bytes) {
  if (count) qsort(records, (size_t)count, record_bytes, compare_names);
  for (int i = 1; i < count; i++) {
    const void *record = (const char *)records + i * record_bytes;
    if (!compare_names((const char *)record - record_bytes, record))
      return *(const char *const *)record;
  }
  return NULL;
}

static const void *find(const pdvi_string *array, size_t record_bytes, const char *name) {
  if (!name || !array->length) return NULL;
  return bsearch(&name, array->data, array->length / record_bytes, record_bytes, compare_names);
}

const char *pdv_file_format(const pdv_file *file) { return file ? file->format : NULL; }

int pdv_file_entry_count(const pdv_file *file) {
  return file ? (int)(file->entries.length / sizeof(pdvi_stored)) : 0;
}

const pdv_file_entry *pdv_file_entry_at(const pdv_file *file, int index) {
  if (index < 0 || index >= pdv_file_entry_count(file)) return NULL;
  return &pdvi_file_entries(file)[index].listed;
}

const pdv_file_entry *pdv_file_find(const pdv_file *file, const char *name) {
  return file ? find(&file->entries, sizeof(pdvi_stored), name) : NULL;
}

int pdv_file_key_count(const pdv_file *file) {
  return file ? (int)(file->metadata.length / sizeof(pdvi_metadatum)) : 0;
}

const char *pdv_file_key_at(const pdv_file *file, int index) {
  if (index < 0 || index >= pdv_file_key_count(file)) return NULL;
  return ((const pdvi_metadatum *)(const void *)file->metadata.data)[index].key;
}

const char *pdv_file_metadata(const pdv_file *file, const char *key) {
  const pdvi_metadatum *found = file ? find(&file->metadata, sizeof *found, key) : NULL;
  return found ? found->value : NULL;
}
