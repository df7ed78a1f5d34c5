/* The simulator takes a kernel's arguments to have g++'s sizes, and a GPU gives them nvcc's. */
#include <dlfcn.h>
#include <glob.h>

#include "extension.h"
#include "support/harness.h"

static const sim_kernel *find_on_host(const char *name) {
  glob_t libraries;
  assert_int_equal(glob("build/lib/simulator/kernels/*.so", 0, NULL, &libraries), 0);
  const sim_kernel *found = NULL;
  for (size_t i = 0; i < libraries.gl_pathc && !found; i++) {
    void *library = dlopen(libraries.gl_pathv[i], RTLD_NOW);
    if (!library) fail_msg("%s", dlerror());
    void *symbol = dlsym(library, "sim_kernels");
    sim_kernels_fn *list;
    memcpy(&list, &symbol, sizeof list);
    for (const sim_kernel *kernel = list(); kernel->name; kernel++)
      if (strcmp(kernel->name, name) == 0) found = kernel;
  }
  globfree(&libraries);
  if (!found) fail_msg("%s was not compiled for the simulator", name);
  return found;
}

/* Of a line such as ".param .u32 k_param_0," or ".param .align 8 .b8 k_param_1[24]". */
static size_t parameter_size(const char *line) {
  const char *count = strchr(line, '[');
  if (count) return strtoul(count + 1, NULL, 10);
  return strtoul(line + strcspn(line, "0123456789"), NULL, 10) / 8;
}

static void compare_parameters(FILE *ptx, const sim_kernel *kernel) {
  char line[512];
  int count = 0;
  for (; fgets(line, sizeof line, ptx) && strstr(line, ".param"); count++) {
    assert_true(count < kernel->argument_count);
    if (parameter_size(line) != kernel->argument_sizes[count])
      fail_msg("%zu bytes on the host: %s", kernel->argument_sizes[count], line);
  }
  assert_int_equal(count, kernel->argument_count);
}

static void compare_file(const char *path) {
  FILE *ptx = fopen(path, "r");
  assert_non_null(ptx);
  char line[512];
  char name[256];
  int kernels = 0;
  while (fgets(line, sizeof line, ptx)) {
    if (sscanf(line, ".visible .entry %255[^(]", name) != 1) continue;
    compare_parameters(ptx, find_on_host(name));
    kernels++;
  }
  fclose(ptx);
  assert_true(kernels > 0);
}

TEST(every_kernel_has_the_same_arguments_on_the_host_as_in_its_ptx) {
  glob_t files;
  assert_int_equal(glob("build/obj/src/cuda/{*,*/*}.ptx", GLOB_BRACE, NULL, &files), 0);
  for (size_t i = 0; i < files.gl_pathc; i++) compare_file(files.gl_pathv[i]);
  globfree(&files);
}
