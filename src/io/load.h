/* Loading for a caller that has found and checked the entry, and names the file itself. */
#ifndef PDVI_IO_LOAD_H
#define PDVI_IO_LOAD_H

#include <pardev/file.h>

/* As pdv_load with no options. The entry has a dtype, and a rank that a tensor can have. */
pdv_tensor *pdvi_load_entry(pdv_scope *scope, const pdv_file *file, const pdv_file_entry *entry);

#endif
