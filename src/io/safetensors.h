/* The header of a safetensors file: its length in 8 bytes, and then JSON. */
#ifndef PDVI_IO_SAFETENSORS_H
#define PDVI_IO_SAFETENSORS_H

#include "io/file.h"
#include "io/saved.h"

pdv_error *pdvi_safetensors_read(pdv_file *file, uint64_t json_bytes);

/* Checks the names and the metadata, and puts the tensors in the order that their data must take.
 */
pdv_error *pdvi_safetensors_write(pdvi_saved *tensors, int count, const pdv_save_options *options,
                                  pdvi_string *header);

#endif
