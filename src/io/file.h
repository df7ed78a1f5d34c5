/* An open file of tensors, as the readers of both formats fill it in. Their errors give a cause,
 * and the public functions add the file's name. */
#ifndef PDVI_IO_FILE_H
#define PDVI_IO_FILE_H

#include <sys/stat.h>

#include <pardev/file.h>

#include "base/string.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are stored as they lie");

/* NumPy's limit. A shape may be listed up to here, though not loaded. */
enum { PDVI_MOST_LISTED_AXES = 64 };

/* These bound the memory and the sorting that a header can ask for. Saves keep to them too. */
enum { PDVI_MOST_ENTRIES = 1 << 18, PDVI_MOST_KEYS = 1 << 16 };

/* An entry, and how its elements lie in the file. */
typedef struct pdvi_stored {
  pdv_file_entry listed;
  int64_t offset;    /* in the file */
  uint8_t raw_bytes; /* of an element, if the file does not say what they hold; else 0 */
  bool is_big_endian;
  bool is_column_major;
} pdvi_stored;

typedef struct pdvi_metadatum {
  const char *key;
  const char *value;
} pdvi_metadatum;

struct pdv_file {
  const char *format;
  char *quoted_path;
  int descriptor;
  struct stat opened;
  char *header; /* all names point into it */
  /* Arrays that grow. The first two end up sorted by name. */
  pdvi_string entries;  /* of pdvi_stored */
  pdvi_string metadata; /* of pdvi_metadatum */
  pdvi_string dims;     /* of int64_t: each entry's, in the header's order */
};

static inline pdvi_stored *pdvi_file_entries(const pdv_file *file) {
  return (pdvi_stored *)(void *)file->entries.data;
}

/* Exactly `bytes`, from `offset` on. */
pdv_error *pdvi_file_read(const pdv_file *file, int64_t offset, size_t bytes, void *out_data);

/* Fills in `header`, and ends it with NUL. */
pdv_error *pdvi_file_read_header(pdv_file *file, int64_t offset, uint64_t bytes, uint64_t limit);

/* Whether the size and time are still those that were opened. */
pdv_error *pdvi_file_check_unchanged(const pdv_file *file);

/* The first copies the entry and its dims, which are valid again after pdvi_file_link_dims. Both
 * refuse to pass the limits. */
pdv_error *pdvi_file_add_entry(pdv_file *file, const pdvi_stored *entry);
pdv_error *pdvi_file_add_metadatum(pdv_file *file, pdvi_metadatum metadatum);

/* Ends the adding. */
void pdvi_file_link_dims(pdv_file *file);

/* The bytes of an array; false if that overflows. */
bool pdvi_array_bytes(int rank, const int64_t *dims, size_t element_bytes, int64_t *out_bytes);

/* Sorts records that each start with a name. Returns a name that comes twice, or NULL. */
const char *pdvi_sort_by_name(void *records, int count, size_t record_bytes);

/* "cannot `verb`: " and the system's reason. */
pdv_error *pdvi_system_error(const char *verb, int failure);

/* Both take `error`, which may be NULL, and put a name or a path in front of it, quoted. */
pdv_error *pdvi_about(const char *name, pdv_error *error);
pdv_error *pdvi_about_file(const pdv_file *file, pdv_error *error);

/* Readers disagree about other values, so a bool that is loaded or saved becomes 0 or 1. */
static inline void pdvi_normalize_bools(unsigned char *bools, size_t count) {
  for (size_t i = 0; i < count; i++) bools[i] = bools[i] != 0;
}

#endif
