#include "cuda/locality.h"

#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

/* As many as Linux can be built for. */
enum { MOST_CPUS = 8192 };
typedef struct cpu_mask {
  cpu_set_t sets[MOST_CPUS / CPU_SETSIZE];
} cpu_mask;

static bool read_near(const char *devices_folder, const char *bus_id, hwloc_bitmap_t out_cpus) {
  char path[PATH_MAX];
  pdvi_text text = pdvi_text_in(path, sizeof path);
  pdvi_text_add(&text, "%s/", devices_folder);
  for (; *bus_id; bus_id++) pdvi_text_add(&text, "%c", tolower((unsigned char)*bus_id));
  pdvi_text_add(&text, "/local_cpulist");
  FILE *file = fopen(path, "re");
  if (!file) return false;
  char list[4096];
  bool is_read = fgets(list, sizeof list, file);
  (void)fclose(file);
  if (is_read) list[strcspn(list, "\n")] = '\0';
  return is_read && hwloc_bitmap_list_sscanf(out_cpus, list) == 0;
}

hwloc_bitmap_t pdvi_cpus_near(const char *devices_folder, const char *bus_id) {
  hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
  hwloc_bitmap_t near = hwloc_bitmap_alloc();
  cpu_mask allowed;
  /* The main thread's, since the caller may be a replica that is pinned to one core. */
  if (cpus && sched_getaffinity(getpid(), sizeof allowed, allowed.sets) == 0)
    for (unsigned cpu = 0; cpu < MOST_CPUS; cpu++)
      if (CPU_ISSET_S(cpu, sizeof allowed, allowed.sets)) hwloc_bitmap_set(cpus, cpu);
  if (cpus && near && read_near(devices_folder, bus_id, near) &&
      hwloc_bitmap_intersects(cpus, near))
    hwloc_bitmap_and(cpus, cpus, near);
  hwloc_bitmap_free(near);
  return cpus;
}

void pdvi_bind_thread_to(hwloc_const_bitmap_t cpus) {
  cpu_mask mask = {0};
  for (int cpu = hwloc_bitmap_first(cpus); cpu >= 0; cpu = hwloc_bitmap_next(cpus, cpu))
    CPU_SET_S(cpu, sizeof mask, mask.sets);
  sched_setaffinity(0, sizeof mask, mask.sets);
}
