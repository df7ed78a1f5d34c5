#include "kernels.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "options.h"

static const sim_kernel **lists;
static size_t list_count;
static bool is_loaded;

static void load(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *symbol = library ? dlsym(library, "sim_kernels") : NULL;
  if (!symbol) {
    sim_finding("options", "cannot load kernels: %s", dlerror());
    return;
  }
  sim_kernels_fn *list;
  memcpy(&list, &symbol, sizeof list);
  lists = sim_resize(lists, (list_count + 1) * sizeof *lists);
  lists[list_count++] = list();
}

static void load_users(void) {
  for (const char *rest = sim_variable("PARDEV_SIM_KERNELS"); rest && *rest;) {
    char path[PATH_MAX];
    size_t length = strcspn(rest, ":");
    snprintf(path, sizeof path, "%.*s", (int)length, rest);
    if (length > 0) load(path);
    rest += length + (rest[length] == ':');
  }
}

static void load_built_in(const char *driver_path) {
  char pattern[PATH_MAX];
  const char *slash = strrchr(driver_path, '/');
  if (!slash) return;
  snprintf(pattern, sizeof pattern, "%.*s/kernels/*.so", (int)(slash - driver_path), driver_path);
  glob_t found;
  if (glob(pattern, 0, NULL, &found) != 0) return;
  for (size_t i = 0; i < found.gl_pathc; i++) load(found.gl_pathv[i]);
  globfree(&found);
}

static void load_all(void) {
  Dl_info self;
  if (!dladdr(&is_loaded, &self)) return;
  /* The libraries use this one's symbols, and the program may have opened it privately. */
  dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  load_users();
  load_built_in(self.dli_fname);
}

const sim_kernel *sim_find_kernel(const char *name) {
  if (!is_loaded) load_all();
  is_loaded = true;
  for (size_t i = 0; i < list_count; i++) {
    for (const sim_kernel *kernel = lists[i]; kernel->name; kernel++) {
      if (strcmp(kernel->name, name) == 0) return kernel;
    }
  }
  return NULL;
}
