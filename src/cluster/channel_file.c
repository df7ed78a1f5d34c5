#include "cluster/channel_file.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

/* The two binary interfaces. Intel MPI, MVAPICH and Cray's have that of MPICH. */
typedef struct family {
  const char *word;
  const char *name;
} family;

static const family open_mpi = {"openmpi", "Open MPI"};
static const family mpich = {"mpich", "MPICH"};

typedef struct launcher {
  const char *size_variable;
  const char *name;
  const family *family; /* the likelier */
} launcher;

/* Slurm is last, since its variables also reach what an mpirun starts within an allocation. */
static const launcher launchers[] = {
    {"OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun", &open_mpi},
    {"PMI_SIZE", "a launcher for MPICH", &mpich},
    {"SLURM_STEP_NUM_TASKS", "srun", &open_mpi},
};

static const char *variable(const char *name) {
  const char *value = secure_getenv(name);
  return value && *value ? value : NULL;
}

static const launcher *find_launcher(void) {
  for (int i = 0; i < PDVI_COUNT_OF(launchers); i++)
    if (variable(launchers[i].size_variable)) return &launchers[i];
  return NULL;
}

pdv_error *pdvi_channel_check_launcher(const pdv_channel_table *table,
                                       const pdv_channel_facts *facts) {
  const launcher *by = find_launcher();
  const char *size = by ? variable(by->size_variable) : NULL;
  long launched = size ? strtol(size, NULL, 10) : 1;
  if (facts->job_size > 1 || launched <= 1) return NULL;
  return pdv_error_new(
      PDV_FAILED_PRECONDITION,
      "the launcher does not match the MPI library: %s started %ld processes (%s), "
      "but %s sees this one alone",
      by->name, launched, by->size_variable, table->name);
}

/* The MPI that the process has already. Its functions would take the place of any other's. */
static const family *resident_family(void) {
  if (!dlsym(RTLD_DEFAULT, "PMPI_Init")) return NULL;
  return dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") ? &open_mpi : &mpich;
}

/* That of libpardev.so, or of the program if it was linked statically; "" if it is unknown. */
static void find_own_folder(char folder[PATH_MAX]) {
  Dl_info unused;
  struct link_map *map = NULL;
  bool is_library = dladdr1(launchers, &unused, (void **)&map, RTLD_DL_LINKMAP) && *map->l_name;
  char *slash =
      realpath(is_library ? map->l_name : "/proc/self/exe", folder) ? strrchr(folder, '/') : NULL;
  *(slash ? slash : folder) = '\0';
}

/* As it is installed, and as it is built. */
static bool find_in(const char *folder, const family *wanted, char path[PATH_MAX]) {
  static const char *const places[] = {"pardev/", ""};
  for (int i = 0; *folder && i < PDVI_COUNT_OF(places); i++)
    if (snprintf(path, PATH_MAX, "%s/%spardev-%s.so", folder, places[i], wanted->word) < PATH_MAX &&
        !access(path, F_OK))
      return true;
  return false;
}

/* `required` may be NULL. */
static pdv_error *find_channel(const family *required, char path[PATH_MAX]) {
  const launcher *by = find_launcher();
  const family *first = required ? required : by ? by->family : &open_mpi;
  const family *second = first == &mpich ? &open_mpi : &mpich;
  char folder[PATH_MAX];
  find_own_folder(folder);
  if (find_in(folder, first, path) || (!required && find_in(folder, second, path))) return NULL;
  return pdv_error_new(
      PDV_UNAVAILABLE,
      "there is no channel for %s: pardev-%s.so is not in %s or its folder pardev. "
      "Build it with mpicc, or name it in PARDEV_CHANNEL; see docs/clusters.md",
      required ? required->name : "MPI", first->word, pdvi_quote(folder).text);
}

static pdv_error *check_table(const pdv_channel_table *table, const char *path,
                              const family *resident) {
  if (!table || table->version != PDV_CHANNEL_VERSION || table->size < sizeof *table)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "the channel %s was built for another version of pardev; build it again",
                         pdvi_quote(path).text);
  if (resident && (resident == &open_mpi) != (strcmp(table->name, open_mpi.name) == 0))
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "the channel %s is for %s, but the program has %s", pdvi_quote(path).text,
                         table->name, resident->name);
  return NULL;
}

static pdv_error *load(const char *path, const family *resident,
                       const pdv_channel_table **out_table) {
  /* Open MPI's own plugins expect to find its symbols. */
  void *library = dlopen(path, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
  if (!library) /* NOLINTNEXTLINE(concurrency-mt-unsafe): the text is the thread's own */
    return pdv_error_new(PDV_UNAVAILABLE, "the MPI channel cannot be loaded: %s", dlerror());
  void *symbol = dlsym(library, "pdv_channel_entry");
  if (!symbol)
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s is not a channel: it has no pdv_channel_entry",
                         pdvi_quote(path).text);
  __typeof__(pdv_channel_entry) *entry;
  memcpy(&entry, &symbol, sizeof entry);
  *out_table = entry();
  return check_table(*out_table, path, resident);
}

pdv_error *pdvi_channel_load(const char *choice, const pdv_channel_table **out_table) {
  if (!choice) choice = variable("PARDEV_CHANNEL");
  const family *resident = resident_family();
  const family *required = !choice                              ? resident
                           : strcmp(choice, open_mpi.word) == 0 ? &open_mpi
                           : strcmp(choice, mpich.word) == 0    ? &mpich
                                                                : NULL;
  char path[PATH_MAX];
  pdv_error *error = NULL;
  if (required || !choice) error = find_channel(required, path);
  /* Without a slash, dlopen would search. */
  else if (snprintf(path, sizeof path, "%s%s", strchr(choice, '/') ? "" : "./", choice) >= PATH_MAX)
    error = pdv_error_new(PDV_INVALID_ARGUMENT, "the channel's path is too long");
  return error ? error : load(path, resident, out_table);
}
