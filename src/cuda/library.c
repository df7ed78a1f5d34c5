#include "cuda/library.h"

#include <dlfcn.h>
#include <string.h>

pdv_error *pdvi_library_load(const char *title, const char *soname, const char *names,
                             void *out_pointers) {
  void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library) /* NOLINTNEXTLINE(concurrency-mt-unsafe): the text is the thread's own */
    return pdv_error_new(PDV_UNAVAILABLE, "%s is not installed (%s)", title, dlerror());
  char *next = out_pointers;
  for (; *names; names += strlen(names) + 1, next += sizeof(void *)) {
    void *function = dlsym(library, names);
    if (!function)
      return pdv_error_new(PDV_UNAVAILABLE, "%s is too old: %s lacks %s", title, soname, names);
    memcpy(next, &function, sizeof function);
  }
  return NULL;
}
