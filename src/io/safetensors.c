#include "io/safetensors.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/json.h"

/* The limit is the reference reader's. */
enum { LENGTH_BYTES = 8, MOST_JSON_BYTES = 100000000 };

#define METADATA_KEY "__metadata__"

static const char *const type_names[] = {
    [PDV_BOOL] = "BOOL",   [PDV_INT8] = "I8",     [PDV_INT16] = "I16",     [PDV_INT32] = "I32",
    [PDV_INT64] = "I64",   [PDV_UINT8] = "U8",    [PDV_UINT16] = "U16",    [PDV_UINT32] = "U32",
    [PDV_UINT64] = "U64",  [PDV_FLOAT16] = "F16", [PDV_BFLOAT16] = "BF16", [PDV_FLOAT32] = "F32",
    [PDV_FLOAT64] = "F64",
};

static pdv_dtype dtype_named(const char *name) {
  for (int dtype = PDV_BOOL; dtype < PDVI_COUNT_OF(type_names); dtype++)
    if (strcmp(name, type_names[dtype]) == 0) return (pdv_dtype)dtype;
  return PDV_NO_DTYPE;
}

/* Of an element, whether pardev has the type or not; 0 for one that the format did not have yet. */
static int bits_of(const pdv_file_entry *entry) {
  static const struct {
    const char *name;
    int bits;
  } lacked[] = {{"F4", 4},          {"F6_E2M3", 6},     {"F6_E3M2", 6},
                {"F8_E4M3", 8},     {"F8_E5M2", 8},     {"F8_E8M0", 8},
                {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"C64", 64}};
  if (entry->dtype) return CHAR_BIT * (int)pdv_dtype_size(entry->dtype);
  for (int i = 0; i < PDVI_COUNT_OF(lacked); i++)
    if (strcmp(entry->type_name, lacked[i].name) == 0) return lacked[i].bits;
  return 0;
}

static pdv_error *check_size(const pdv_file_entry *entry) {
  if (entry->bytes < 0)
    return pdv_error_new(PDV_DATA_LOSS, "tensor %s ends before it begins",
                         pdvi_quote(entry->name).text);
  int bits = bits_of(entry);
  if (!bits) return NULL;
  /* Counted in bytes where that is exact, since bits would overflow sooner. */
  int units_per_byte = bits % CHAR_BIT ? CHAR_BIT : 1;
  int64_t units = 0;
  bool fits = pdvi_array_bytes(entry->rank, entry->dims, bits * units_per_byte / CHAR_BIT, &units);
  if (fits && units % units_per_byte == 0 && units / units_per_byte == entry->bytes) return NULL;
  return pdv_error_new(PDV_DATA_LOSS, "tensor %s has %" PRId64 " bytes, %s %s%s",
                       pdvi_quote(entry->name).text, entry->bytes,
                       fits ? "which is not the size of" : "and a 64-bit size overflows for",
                       entry->dtype ? pdv_dtype_name(entry->dtype) : entry->type_name,
                       pdvi_format_shape(entry->rank, entry->dims).text);
}

static void read_offsets(pdvi_scanner *in, pdvi_stored *entry) {
  pdvi_scan_expect(in, "[");
  entry->offset = pdvi_scan_count(in);
  pdvi_scan_expect(in, ",");
  entry->listed.bytes = pdvi_scan_count(in) - entry->offset;
  pdvi_scan_expect(in, "]");
}

static void read_entry(pdvi_scanner *in, pdv_file *file, const char *name) {
  enum { DTYPE, SHAPE, OFFSETS };
  static const char *const keys[] = {"dtype", "shape", "data_offsets", NULL};
  int64_t dims[PDVI_MOST_LISTED_AXES];
  pdvi_stored entry = {.listed = {.name = name, .type_name = "", .dims = dims}};
  unsigned seen = 0;
  const char *key = NULL;
  for (int i = 0; (key = pdvi_json_next_key(in, i)); i++) {
    switch (pdvi_scan_key(in, key, keys, &seen)) {
    case DTYPE: entry.listed.type_name = pdvi_json_string(in); break;
    case SHAPE:
      while (pdvi_json_next_item(in, entry.listed.rank))
        pdvi_scan_axis(in, dims, &entry.listed.rank);
      break;
    case OFFSETS: read_offsets(in, &entry); break;
    default: pdvi_json_skip(in);
    }
  }
  pdvi_scan_require(in, keys, seen);
  entry.listed.dtype = dtype_named(entry.listed.type_name);
  if (!in->error) pdvi_scan_fail(in, check_size(&entry.listed));
  if (!in->error) pdvi_scan_fail(in, pdvi_file_add_entry(file, &entry));
}

static void read_metadata(pdvi_scanner *in, pdv_file *file) {
  if (pdvi_scan_accept(in, "null")) return;
  const char *key = NULL;
  for (int i = 0; (key = pdvi_json_next_key(in, i)); i++)
    pdvi_scan_fail(in, pdvi_file_add_metadatum(file, (pdvi_metadatum){key, pdvi_json_string(in)}));
}

static pdv_error *read_json(pdv_file *file, uint64_t json_bytes) {
  static const char *const reserved[] = {METADATA_KEY, NULL};
  pdvi_scanner in = {file->header, file->header, file->header + json_bytes, LENGTH_BYTES, NULL};
  unsigned seen = 0;
  const char *name = NULL;
  for (int i = 0; (name = pdvi_json_next_key(&in, i)); i++) {
    if (pdvi_scan_key(&in, name, reserved, &seen) < 0)
      read_entry(&in, file, name);
    else
      read_metadata(&in, file);
  }
  return pdvi_scan_finish(&in);
}

/* An empty tensor comes before one that starts at the same place. */
static int compare_places(const void *first, const void *second) {
  const pdvi_stored *a = first;
  const pdvi_stored *b = second;
  if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
  return (a->listed.bytes > b->listed.bytes) - (a->listed.bytes < b->listed.bytes);
}

/* The tensors must cover the data exactly. Their offsets then count from the file's start. */
static pdv_error *place_entries(pdv_file *file, int64_t data_offset) {
  pdvi_stored *entries = pdvi_file_entries(file);
  int count = pdv_file_entry_count(file);
  if (count) qsort(entries, (size_t)count, sizeof *entries, compare_places);
  int64_t data_bytes = file->opened.st_size - data_offset;
  int64_t covered = 0;
  for (int i = 0; i < count; i++) {
    const char *name = entries[i].listed.name;
    if (entries[i].offset < covered)
      return pdv_error_new(PDV_DATA_LOSS, "tensors %s and %s overlap",
                           pdvi_quote(entries[i - 1].listed.name).text, pdvi_quote(name).text);
    if (entries[i].offset > covered)
      return pdv_error_new(PDV_DATA_LOSS, "there is a gap of %" PRId64 " bytes before tensor %s",
                           entries[i].offset - covered, pdvi_quote(name).text);
    covered += entries[i].listed.bytes;
    if (covered > data_bytes)
      return pdv_error_new(PDV_DATA_LOSS,
                           "the file is cut short: tensor %s ends %" PRId64 " bytes past its end",
                           pdvi_quote(name).text, covered - data_bytes);
    entries[i].offset += data_offset;
  }
  if (covered == data_bytes) return NULL;
  return pdv_error_new(PDV_DATA_LOSS, "the last %" PRId64 " bytes belong to no tensor",
                       data_bytes - covered);
}

static pdv_error *sort_unique(void *records, int count, size_t record_bytes, pdv_code code,
                              const char *what) {
  const char *twice = pdvi_sort_by_name(records, count, record_bytes);
  return twice ? pdv_error_new(code, "%s %s comes twice", what, pdvi_quote(twice).text) : NULL;
}

pdv_error *pdvi_safetensors_read(pdv_file *file, uint64_t json_bytes) {
  file->format = "safetensors";
  pdv_error *error = pdvi_file_read_header(file, LENGTH_BYTES, json_bytes, MOST_JSON_BYTES);
  if (!error) error = read_json(file, json_bytes);
  if (error) return error;
  pdvi_file_link_dims(file);
  error = place_entries(file, LENGTH_BYTES + (int64_t)json_bytes);
  if (!error)
    error = sort_unique(file->entries.data, pdv_file_entry_count(file), sizeof(pdvi_stored),
                        PDV_DATA_LOSS, "tensor");
  if (!error)
    error = sort_unique(file->metadata.data, pdv_file_key_count(file), sizeof(pdvi_metadatum),
                        PDV_DATA_LOSS, "the metadata's key");
  return error;
}

/* Writes `before` and a JSON string. A text that had to be changed would not be found again. */
static pdv_error *write_text(pdvi_string *json, const char *before, const char *text) {
  if (!pdvi_is_utf8(text))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is not UTF-8", pdvi_quote(text).text);
  pdvi_string_add(json, "%s\"", before);
  pdvi_string_add_escaped(json, text, pdvi_escape_json);
  pdvi_string_add(json, "\"");
  return NULL;
}

static pdv_error *write_metadata(pdvi_string *json, const pdv_save_options *options) {
  int count = options->key_count;
  pdvi_metadatum *pairs = pdvi_allocate(count * sizeof *pairs);
  if (!pairs) return pdvi_out_of_memory();
  for (int i = 0; i < count; i++) pairs[i] = (pdvi_metadatum){options->keys[i], options->values[i]};
  pdv_error *error =
      sort_unique(pairs, count, sizeof *pairs, PDV_INVALID_ARGUMENT, "the metadata's key");
  for (int i = 0; !error && i < count; i++) {
    error = write_text(json, i ? "," : "\"" METADATA_KEY "\":{", pairs[i].key);
    if (!error) error = write_text(json, ":", pairs[i].value);
  }
  pdvi_string_add(json, "}");
  pdvi_free(pairs);
  return error;
}

static pdv_error *write_entry(pdvi_string *json, const char *before, const pdvi_saved *tensor,
                              size_t offset) {
  if (strcmp(tensor->name, METADATA_KEY) == 0)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "no tensor may be named " METADATA_KEY);
  pdv_error *error = write_text(json, before, tensor->name);
  pdvi_string_add(json, ":{\"dtype\":\"%s\",\"shape\":[", type_names[tensor->dtype]);
  for (int axis = 0; axis < tensor->rank; axis++)
    pdvi_string_add(json, "%s%" PRId64, axis ? "," : "", tensor->dims[axis]);
  pdvi_string_add(json, "],\"data_offsets\":[%zu,%zu]}", offset, offset + tensor->bytes);
  return error;
}

/* The format allows no padding, so only the widest coming first leaves every tensor aligned. */
static int compare_widths(const void *first, const void *second) {
  const pdvi_saved *a = first;
  const pdvi_saved *b = second;
  int wider = (int)pdv_dtype_size(b->dtype) - (int)pdv_dtype_size(a->dtype);
  return wider ? wider : strcmp(a->name, b->name);
}

pdv_error *pdvi_safetensors_write(pdvi_saved *tensors, int count, const pdv_save_options *options,
                                  pdvi_string *header) {
  pdv_error *error = sort_unique(tensors, count, sizeof *tensors, PDV_INVALID_ARGUMENT, "tensor");
  qsort(tensors, (size_t)count, sizeof *tensors, compare_widths);
  pdvi_string_add(header, "%*s{", LENGTH_BYTES, "");
  if (!error && options->key_count) error = write_metadata(header, options);
  size_t offset = 0;
  for (int i = 0; !error && i < count; offset += tensors[i++].bytes)
    error = write_entry(header, i || options->key_count ? "," : "", &tensors[i], offset);
  pdvi_string_add(header, "}%*s", (int)(-(header->length + 1) % LENGTH_BYTES), "");
  if (error || header->failed) return error ? error : pdvi_out_of_memory();
  uint64_t json_bytes = header->length - LENGTH_BYTES;
  memcpy(header->data, &json_bytes, LENGTH_BYTES);
  if (json_bytes <= MOST_JSON_BYTES) return NULL;
  return pdv_error_new(PDV_INVALID_ARGUMENT,
                       "the header would have %" PRIu64 " bytes, over the limit of %d", json_bytes,
                       MOST_JSON_BYTES);
}
