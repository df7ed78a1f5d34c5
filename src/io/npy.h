/* The header of a .npy file: the magic, a version, a length, and then a Python dict. */
#ifndef PDVI_IO_NPY_H
#define PDVI_IO_NPY_H

#include "io/file.h"
#include "io/saved.h"

#define PDVI_NPY_MAGIC "\x93NUMPY"

/* `start` has the file's first 12 bytes, with zeros for those that it lacks. */
pdv_error *pdvi_npy_read(pdv_file *file, const unsigned char *start);

pdv_error *pdvi_npy_write(const pdvi_saved *tensor, pdvi_string *header);

#endif
