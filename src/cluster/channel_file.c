#include "cluster/channel_file.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

pdv_error *pdvi_channel_load(const char *path, const pdv_channel_table **out_table) {
  if (!path) path = secure_getenv("PARDEV_CHANNEL");
  if (!path) return pdv_error_new(PDV_UNAVAILABLE, "no MPI channel was named");
  /* Open MPI's own plugins expect to find its symbols. */
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
  void *symbol = library ? dlsym(library, "pdv_channel_entry") : NULL;
  if (!symbol) /* NOLINTNEXTLINE(concurrency-mt-unsafe): the text is the thread's own */
    return pdv_error_new(PDV_UNAVAILABLE, "cannot load the MPI channel: %s", dlerror());
  __typeof__(pdv_channel_entry) *entry;
  memcpy(&entry, &symbol, sizeof entry);
  *out_table = entry();
  return NULL;
}
