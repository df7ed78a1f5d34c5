#include "io/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "io/scanner.h"

enum { VERSION_AT = 6, LENGTH_AT = 8, ALIGNMENT = 64, MOST_HEADER_BYTES = 1 << 20 };
enum { MOST_SIZE_DIGITS = 10 };

/* NumPy has no bfloat16. The packages that add it save it as raw bytes. */
static const char *const type_codes[] = {
    [PDV_BOOL] = "b1",    [PDV_INT8] = "i1",    [PDV_INT16] = "i2",    [PDV_INT32] = "i4",
    [PDV_INT64] = "i8",   [PDV_UINT8] = "u1",   [PDV_UINT16] = "u2",   [PDV_UINT32] = "u4",
    [PDV_UINT64] = "u8",  [PDV_FLOAT16] = "f2", [PDV_BFLOAT16] = "V2", [PDV_FLOAT32] = "f4",
    [PDV_FLOAT64] = "f8",
};

static void interpret_type(pdvi_stored *entry) {
  const char *code = entry->listed.type_name;
  entry->is_big_endian = *code == '>';
  if (*code && strchr("<>|=", *code)) code++;
  if (strcmp(code, "?") == 0) code = type_codes[PDV_BOOL];
  /* The second is how some of those packages save 8-bit floats. */
  if ((code[0] == 'V' && strspn(code + 1, "1248") == 1 && !code[2]) || strcmp(code, "f1") == 0) {
    entry->raw_bytes = (uint8_t)(code[1] - '0');
    return;
  }
  for (int dtype = PDV_BOOL; dtype < PDVI_COUNT_OF(type_codes); dtype++)
    if (strcmp(code, type_codes[dtype]) == 0) entry->listed.dtype = (pdv_dtype)dtype;
}

/* Ends it with NUL where it lies. Only the names of fields need escapes, and those are not kept. */
static const char *read_string(pdvi_scanner *in) {
  pdvi_scan_accept(in, "u"); /* Python 2 */
  char quote = pdvi_scan_peek(in);
  if (quote != '\'' && quote != '"') pdvi_scan_refuse(in, "expected a string");
  if (in->error) return "";
  const char *text = ++in->at;
  while (*in->at && *in->at != quote) in->at += in->at[0] == '\\' && in->at[1] ? 2 : 1;
  if (!*in->at) {
    pdvi_scan_refuse(in, "a text has no end");
    return "";
  }
  *in->at++ = '\0';
  return text;
}

/* Counting brackets needs no recursion, however deep they go. */
static void skip_fields(pdvi_scanner *in) {
  int depth = 0;
  do {
    char next = pdvi_scan_peek(in);
    depth += (next == '[' || next == '(') - (next == ']' || next == ')');
    if (!next)
      pdvi_scan_refuse(in, "the list of fields has no end");
    else if (next == '\'' || next == '"')
      read_string(in);
    else
      in->at++;
  } while (depth && !in->error);
}

static const char *read_type(pdvi_scanner *in) {
  if (pdvi_scan_peek(in) == '[' || pdvi_scan_peek(in) == '(') {
    skip_fields(in);
    return "structured";
  }
  const char *code = read_string(in);
  if (!pdvi_is_utf8(code)) pdvi_scan_refuse(in, "a text is not UTF-8");
  return code;
}

static bool read_flag(pdvi_scanner *in) {
  if (pdvi_scan_accept(in, "True")) return true;
  if (!pdvi_scan_accept(in, "False")) pdvi_scan_refuse(in, "expected True or False");
  return false;
}

static void read_shape(pdvi_scanner *in, int64_t *dims, int *rank) {
  pdvi_scan_expect(in, "(");
  while (!in->error && !pdvi_scan_accept(in, ")")) {
    pdvi_scan_axis(in, dims, rank);
    pdvi_scan_accept(in, "L"); /* Python 2 */
    if (*rank == 1 || pdvi_scan_peek(in) != ')') pdvi_scan_expect(in, ",");
  }
}

static void read_dict(pdvi_scanner *in, pdvi_stored *entry, int64_t *dims) {
  enum { TYPE, ORDER, SHAPE };
  static const char *const keys[] = {"descr", "fortran_order", "shape", NULL};
  unsigned seen = 0;
  pdvi_scan_expect(in, "{");
  while (!in->error && !pdvi_scan_accept(in, "}")) {
    int key = pdvi_scan_key(in, read_string(in), keys, &seen);
    pdvi_scan_expect(in, ":");
    switch (key) {
    case TYPE: entry->listed.type_name = read_type(in); break;
    case ORDER: entry->is_column_major = read_flag(in); break;
    case SHAPE: read_shape(in, dims, &entry->listed.rank); break;
    default: pdvi_scan_refuse(in, "an unknown key");
    }
    if (pdvi_scan_peek(in) != '}') pdvi_scan_expect(in, ",");
  }
  pdvi_scan_require(in, keys, seen);
}

/* Most codes give a size, as "<c8" and "<U3" do. 0 for objects and fields. */
static size_t element_bytes_of(const pdv_file_entry *listed) {
  if (listed->dtype) return pdv_dtype_size(listed->dtype);
  const char *code = listed->type_name + strspn(listed->type_name, "<>|=");
  if (!*code || !strchr("cfmMSUV", *code)) return 0;
  size_t digits = strspn(code + 1, "0123456789");
  if (digits < 1 || digits > MOST_SIZE_DIGITS) return 0;
  return strtoul(code + 1, NULL, 10) * (*code == 'U' ? sizeof(uint32_t) : 1);
}

/* Bytes after the array are ignored. One of an unknown size is taken to reach the end. */
static pdv_error *measure(pdvi_stored *entry, int64_t available) {
  pdv_file_entry *listed = &entry->listed;
  size_t element_bytes = element_bytes_of(listed);
  listed->bytes = available;
  if (element_bytes && !pdvi_array_bytes(listed->rank, listed->dims, element_bytes, &listed->bytes))
    return pdv_error_new(PDV_DATA_LOSS, "a 64-bit size overflows for shape %s",
                         pdvi_format_shape(listed->rank, listed->dims).text);
  if (listed->bytes <= available) return NULL;
  return pdv_error_new(PDV_DATA_LOSS,
                       "the file is cut short: the array ends %" PRId64 " bytes past its end",
                       listed->bytes - available);
}

pdv_error *pdvi_npy_read(pdv_file *file, const unsigned char *start) {
  file->format = "npy";
  int major = start[VERSION_AT];
  int minor = start[VERSION_AT + 1];
  if (major < 1 || major > 3 || minor)
    return pdv_error_new(PDV_UNIMPLEMENTED, "it is a .npy file of version %d.%d, not 1.0 to 3.0",
                         major, minor);
  uint32_t length = 0;
  int length_bytes = major == 1 ? 2 : 4;
  memcpy(&length, start + LENGTH_AT, (size_t)length_bytes);
  int64_t offset = LENGTH_AT + length_bytes;
  pdv_error *error = pdvi_file_read_header(file, offset, length, MOST_HEADER_BYTES);
  if (error) return error;

  int64_t dims[PDVI_MOST_LISTED_AXES];
  pdvi_stored entry = {.listed = {.name = "", .type_name = "", .dims = dims},
                       .offset = offset + length};
  pdvi_scanner in = {file->header, file->header, file->header + length, offset, NULL};
  read_dict(&in, &entry, dims);
  interpret_type(&entry);
  error = pdvi_scan_finish(&in);
  if (!error) error = measure(&entry, file->opened.st_size - entry.offset);
  if (!error) error = pdvi_file_add_entry(file, &entry);
  if (!error) pdvi_file_link_dims(file);
  return error;
}

pdv_error *pdvi_npy_write(const pdvi_saved *tensor, pdvi_string *header) {
  static const char start[] = PDVI_NPY_MAGIC "\1\0\0\0"; /* version 1.0, and room for the length */
  pdvi_string_add_bytes(header, start, sizeof start - 1);
  pdvi_string_add(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                  pdv_dtype_size(tensor->dtype) == 1 ? '|' : '<', type_codes[tensor->dtype]);
  for (int axis = 0; axis < tensor->rank; axis++)
    pdvi_string_add(header, "%s%" PRId64, axis ? ", " : "", tensor->dims[axis]);
  pdvi_string_add(header, "%s), }", tensor->rank == 1 ? "," : "");
  pdvi_string_add(header, "%*s\n", (int)(-(header->length + 1) % ALIGNMENT), "");
  if (header->failed) return pdvi_out_of_memory();
  uint16_t length = (uint16_t)(header->length - (sizeof start - 1));
  memcpy(header->data + LENGTH_AT, &length, sizeof length);
  return NULL;
}
