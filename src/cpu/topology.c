#include "cpu/topology.h"

#include <errno.h>
#include <hwloc/linux.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"

/* The mask is the main thread's, which is what taskset and mpirun set: the caller may be a thread
 * that has been pinned to one core. */
static int restrict_to_process(hwloc_topology_t topology) {
  if (!hwloc_topology_is_thissystem(topology)) return 0;
  hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
  if (!allowed) return -1;
  int status = 0;
  if (hwloc_linux_get_tid_cpubind(topology, getpid(), allowed) == 0)
    status = hwloc_topology_restrict(topology, allowed, 0);
  hwloc_bitmap_free(allowed);
  return status;
}

static pdv_error *load_failure(int number) {
  if (number == ENOMEM) return pdvi_out_of_memory();
  return pdv_error_new(PDV_UNAVAILABLE, "hwloc cannot read this machine's topology (errno %d)",
                       number);
}

static pdv_error *load(hwloc_topology_t *out_topology) {
  hwloc_topology_t topology;
  if (hwloc_topology_init(&topology) != 0) return load_failure(errno);
  /* Left alone, hwloc visits every CPU with the calling thread. Caches and dies are where
   * firmware contradicts itself, which hwloc would print, and nothing here needs them. */
  if (hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) != 0 ||
      hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE) != 0 ||
      hwloc_topology_set_type_filter(topology, HWLOC_OBJ_DIE, HWLOC_TYPE_FILTER_KEEP_NONE) != 0 ||
      hwloc_topology_load(topology) != 0 || restrict_to_process(topology) != 0) {
    pdv_error *error = load_failure(errno);
    hwloc_topology_destroy(topology);
    return error;
  }
  *out_topology = topology;
  return NULL;
}

/* Loading reads dozens of files for each CPU, and is most of the cost of a context, so the last
 * topology is kept. Its user takes it out of here, which needs no lock that a fork could orphan. */
static _Atomic(hwloc_topology_t) spare;

/* With one of its variables, hwloc may describe any machine, or read a file that has changed. */
static bool is_hwloc_steered(void) {
  for (char **entry = environ; entry && *entry; entry++)
    if (strncmp(*entry, "HWLOC_", strlen("HWLOC_")) == 0) return true;
  return false;
}

/* A change of cgroup, or a CPU that goes offline, shows in the mask too. */
static bool matches_process(hwloc_topology_t topology) {
  hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
  bool matches = allowed && hwloc_linux_get_tid_cpubind(topology, getpid(), allowed) == 0 &&
                 hwloc_bitmap_isequal(allowed, hwloc_topology_get_topology_cpuset(topology));
  hwloc_bitmap_free(allowed);
  return matches;
}

pdv_error *pdvi_topology_acquire(hwloc_topology_t *out_topology) {
  hwloc_topology_t kept = is_hwloc_steered() ? NULL : atomic_exchange(&spare, NULL);
  if (kept && matches_process(kept)) {
    *out_topology = kept;
    return NULL;
  }
  if (kept) hwloc_topology_destroy(kept);
  return load(out_topology);
}

void pdvi_topology_release(hwloc_topology_t topology) {
  if (!is_hwloc_steered()) topology = atomic_exchange(&spare, topology);
  if (topology) hwloc_topology_destroy(topology);
}

/* A node of memory alone has no CPUs, or those of the ordinary node before it. */
static bool has_cpus_of_its_own(hwloc_obj_t place) {
  for (hwloc_obj_t earlier = place->prev_cousin; earlier; earlier = earlier->prev_cousin)
    if (hwloc_bitmap_intersects(earlier->cpuset, place->cpuset)) return false;
  return !hwloc_bitmap_iszero(place->cpuset);
}

hwloc_obj_t pdvi_topology_next(hwloc_topology_t topology, pdv_cpu_layout layout,
                               hwloc_obj_t previous) {
  if (layout != PDV_CPU_PER_NUMA_NODE)
    return hwloc_get_next_obj_by_depth(
        topology, hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE), previous);
  hwloc_obj_t node = previous;
  do {
    node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node);
  } while (node && !has_cpus_of_its_own(node));
  /* A cgroup can grant CPUs and withhold their nodes. */
  return node || previous ? node : hwloc_get_root_obj(topology);
}

static void add_list(pdvi_text *text, const char *noun, hwloc_const_bitmap_t set) {
  char list[128];
  int length = hwloc_bitmap_list_snprintf(list, sizeof list, set);
  pdvi_text_add(text, "%s%s %s%s", noun, hwloc_bitmap_weight(set) == 1 ? "" : "s", list,
                length < (int)sizeof list ? "" : "...");
}

/* Too large a number saturates, and is then a CPU that does not exist. */
static bool take_number(const char **cursor, long *out_number) {
  if (**cursor < '0' || **cursor > '9') return false;
  char *end;
  *out_number = strtol(*cursor, &end, 10);
  *cursor = end;
  return true;
}

static bool take_range(const char **cursor, long *out_first, long *out_last) {
  if (!take_number(cursor, out_first)) return false;
  *out_last = *out_first;
  if (**cursor != '-') return true;
  ++*cursor;
  return take_number(cursor, out_last) && *out_last >= *out_first;
}

static pdv_error *unusable_cpu(const char *list, long cpu, hwloc_const_bitmap_t usable) {
  char buffer[160];
  pdvi_text text = pdvi_text_in(buffer, sizeof buffer);
  add_list(&text, "CPU", usable);
  return pdv_error_new(PDV_INVALID_ARGUMENT,
                       "cpus \"%s\" names CPU %ld, but this process may use only %s", list, cpu,
                       buffer);
}

/* hwloc's own parser lets too much through: trailing text, and ranges without an end. */
pdv_error *pdvi_topology_parse(hwloc_topology_t topology, const char *list, hwloc_bitmap_t cpus) {
  hwloc_const_bitmap_t usable = hwloc_topology_get_topology_cpuset(topology);
  for (const char *cursor = list;; cursor++) {
    long first;
    long last;
    if (!take_range(&cursor, &first, &last) || (*cursor != ',' && *cursor != '\0'))
      return pdv_error_new(PDV_INVALID_ARGUMENT, "cpus \"%s\" is not a list such as \"0-3,8\"",
                           list);
    for (long cpu = first; cpu <= last; cpu++) {
      if (cpu > hwloc_bitmap_last(usable) || !hwloc_bitmap_isset(usable, (unsigned)cpu))
        return unusable_cpu(list, cpu, usable);
      if (hwloc_bitmap_set(cpus, (unsigned)cpu) != 0) return pdvi_out_of_memory();
    }
    if (*cursor == '\0') return NULL;
  }
}

void pdvi_topology_describe(hwloc_topology_t topology, hwloc_const_bitmap_t cpus, pdvi_text *text) {
  add_list(text, "CPU", cpus);
  hwloc_bitmap_t nodes = hwloc_bitmap_alloc();
  if (nodes && hwloc_cpuset_to_nodeset(topology, cpus, nodes) == 0 && !hwloc_bitmap_iszero(nodes))
    add_list(text, ", NUMA node", nodes);
  hwloc_bitmap_free(nodes);
  hwloc_obj_t first = hwloc_get_pu_obj_by_os_index(topology, hwloc_bitmap_first(cpus));
  for (hwloc_obj_t part = first; part; part = part->parent) {
    const char *model = hwloc_obj_get_info_by_name(part, "CPUModel");
    if (!model) continue;
    pdvi_text_add(text, ", %s", model);
    return;
  }
}
