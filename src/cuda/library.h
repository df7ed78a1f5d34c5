/* Loading NVIDIA's libraries. Each has one list of functions, which is expanded into a struct of
 * pointers and into the names to look up. Both come from the vendor's header, whose macros add
 * suffixes such as _v2, so a name and its type cannot disagree. */
#ifndef PDVI_CUDA_LIBRARY_H
#define PDVI_CUDA_LIBRARY_H

#include <pardev/error.h>

#define PDVI_QUOTE(name) #name
#define PDVI_FUNCTION_POINTER(name) __typeof__(name) *(name);
#define PDVI_FUNCTION_NAME(name) PDVI_QUOTE(name) "\0"

/* Fills `out_pointers` from `names`, a list expanded with PDVI_FUNCTION_NAME. The library is never
 * unloaded. The error is UNAVAILABLE, and calls the library `title`. */
pdv_error *pdvi_library_load(const char *title, const char *soname, const char *names,
                             void *out_pointers);

#endif
