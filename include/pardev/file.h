/* Tensors in files: safetensors and NumPy's .npy. See docs/files.md.
 *
 * Names and metadata are UTF-8 without NUL. They may hold control characters, which the messages of
 * errors escape. Errors name the file. */
#ifndef PARDEV_FILE_H
#define PARDEV_FILE_H

#include <pardev/error.h>

PDV_BEGIN_DECLS

/* An open file, whose header has been read and checked. Any threads may use it at once. */
typedef struct pdv_file pdv_file;

/* One tensor of a file. The library makes these, and may add fields. */
typedef struct pdv_file_entry {
  const char *name;      /* "" in a .npy file */
  const char *type_name; /* as the file spells it: "F32", "F8_E4M3", "<f4" */
  pdv_dtype dtype;       /* PDV_NO_DTYPE if pardev lacks the type */
  int rank;              /* may be over PDV_MAX_RANK, and then it cannot be loaded */
  const int64_t *dims;
  int64_t bytes;
} pdv_file_entry;

/* Blocks while it reads the header. The content tells the format. A damaged file is DATA_LOSS, one
 * of another format INVALID_ARGUMENT, and one beyond a limit UNIMPLEMENTED. */
PDV_API PDV_MUST_USE pdv_error *pdv_file_open(const char *path, pdv_file **out_file);

/* Tensors that were loaded from it live on. NULL is allowed. */
PDV_API void pdv_file_close(pdv_file *file);

/* "safetensors" or "npy", as a static string. */
PDV_API const char *pdv_file_format(const pdv_file *file);

/* Entries, in the order of their names' bytes. They are lent until the close; NULL if there is no
 * such entry. */
PDV_API int pdv_file_entry_count(const pdv_file *file);
PDV_API const pdv_file_entry *pdv_file_entry_at(const pdv_file *file, int index);
PDV_API const pdv_file_entry *pdv_file_find(const pdv_file *file, const char *name);

/* The same for the metadata's keys, and for the value of a key. */
PDV_API int pdv_file_key_count(const pdv_file *file);
PDV_API const char *pdv_file_key_at(const pdv_file *file, int index);
PDV_API const char *pdv_file_metadata(const pdv_file *file, const char *key);

typedef struct pdv_load_options {
  size_t size;
  /* The dtype that the entry must have; nothing is converted. It also says how to take the raw
   * elements of a .npy file, such as "V2" for bfloat16. Default: the entry's own. */
  pdv_dtype dtype;
  /* Gives each replica its share of axis 0, as pdv_shard does. A replica's scope reads no more. */
  bool shard;
  /* Maps the file and uses it in place, where the layout and the device allow. While the tensor
   * lives the file may be renamed over or removed, but must not be written: a write changes the
   * tensor, and a truncation ends the process with SIGBUS. */
  bool map;
} pdv_load_options;

/* Reads one entry onto the scope's device, before it returns. A parallel device gets it mirrored. A
 * NULL `name` stands for a file's only entry. An absent one is NOT_FOUND, a type or rank that
 * pardev lacks UNIMPLEMENTED, and a file that was written since it was opened DATA_LOSS. */
PDV_API pdv_tensor *pdv_load(pdv_scope *scope, const pdv_file *file, const char *name,
                             const pdv_load_options *options);

typedef struct pdv_save_options {
  size_t size;
  /* Its deadline and cancellation end the save. If it is async, a variable is saved after the ops
   * that its executor has queued; their errors stay with the executor. */
  pdv_scope *limit;
  /* Metadata, for safetensors alone. */
  const char *const *keys;
  const char *const *values;
  int key_count;
} pdv_save_options;

/* Both block until the file is on the disk, and replace an old one at once or not at all. A tensor
 * may be pending, a variable, or on any device, but must have one value: see pdv_tensor_read. */
PDV_API PDV_MUST_USE pdv_error *pdv_save_safetensors(const char *path, const char *const *names,
                                                     pdv_tensor *const *tensors, int count,
                                                     const pdv_save_options *options);
PDV_API PDV_MUST_USE pdv_error *pdv_save_npy(const char *path, pdv_tensor *tensor,
                                             const pdv_save_options *options);

/* Fails as a save or pdv_trace_write would at its start, and changes no file: for use before a long
 * run. */
PDV_API PDV_MUST_USE pdv_error *pdv_file_check_writable(const char *path);

PDV_END_DECLS

#endif
