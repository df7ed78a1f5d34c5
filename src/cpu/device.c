#include "cpu/device.h"
#include "base/scheduler.h"

#include <sched.h>
#include <sys/mman.h>

#include <pardev/cpu.h>
#include <pardev/device.h>

#include "base/error.h"
#include "base/memory.h"
#include "cpu/topology.h"

/* A plain mask, so that no topology has to outlive the registration. */
typedef struct cpu_device {
  size_t mask_bytes; /* 0 for an imaginary machine, whose CPUs cannot be bound to */
  cpu_set_t mask[];
} cpu_device;

static void destroy(void *state) { pdvi_free(state); }

/* An unpinned device binds too, or its thread would keep the mask of the one that started it. A
 * refusal costs only speed. The explorer keeps its threads on one core. */
static void bind_thread(void *state) {
  const cpu_device *device = state;
  if (device->mask_bytes > 0 && !pdvi_is_scheduled())
    sched_setaffinity(0, device->mask_bytes, device->mask);
}

enum {
  /* From this size on, blocks are mapped: fresh pages for the device's thread to touch first, of
   * which at least one can be a huge one. */
  MAPPED_BYTES = 4 << 20,
  /* BLIS 0.9 may read a whole vector at the last elements of a result. */
  SLACK_BYTES = 64
};

static void *map_block(size_t bytes) {
  if (bytes > PTRDIFF_MAX) return NULL;
  void *block =
      mmap(NULL, bytes + SLACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return NULL;
  madvise(block, bytes + SLACK_BYTES, MADV_HUGEPAGE);
  return block;
}

static pdv_error *allocate_block(void *state, void *queue, size_t bytes, void **out_data) {
  (void)state;
  (void)queue;
  *out_data = bytes < MAPPED_BYTES ? pdvi_allocate(bytes + SLACK_BYTES) : map_block(bytes);
  return *out_data ? NULL
                   : pdv_error_new(PDV_RESOURCE_EXHAUSTED, "cannot allocate %zu bytes", bytes);
}

static void free_block(void *state, void *data, size_t bytes) {
  (void)state;
  if (bytes < MAPPED_BYTES)
    pdvi_free(data);
  else
    munmap(data, bytes + SLACK_BYTES);
}

static const pdv_device_table table = {.size = sizeof table,
                                       .flags = PDV_DEVICE_HOST_MEMORY,
                                       .destroy = destroy,
                                       .bind_thread = bind_thread,
                                       .allocate = allocate_block,
                                       .free = free_block};

/* NULL `cpus` leaves the device unpinned. */
static pdv_error *add_device(pdv_context *context, hwloc_topology_t topology, const char *name,
                             hwloc_const_bitmap_t cpus, pdv_device **out_device) {
  char description[256];
  pdvi_text text = pdvi_text_in(description, sizeof description);
  pdvi_text_add(&text, "%s", cpus ? "pinned to " : "unpinned on ");
  if (!cpus) cpus = hwloc_topology_get_topology_cpuset(topology);
  pdvi_topology_describe(topology, cpus, &text);

  size_t mask_bytes = CPU_ALLOC_SIZE(hwloc_bitmap_last(cpus) + 1);
  cpu_device *device = pdvi_allocate_zeroed(sizeof *device + mask_bytes);
  if (!device) return pdvi_out_of_memory();
  for (int cpu = hwloc_bitmap_first(cpus); cpu >= 0; cpu = hwloc_bitmap_next(cpus, cpu))
    CPU_SET_S(cpu, mask_bytes, device->mask);
  if (hwloc_topology_is_thissystem(topology)) device->mask_bytes = mask_bytes;
  pdv_device_def def = {.size = sizeof def,
                        .name = name ? name : "CPU",
                        .description = description,
                        .table = &table,
                        .state = device};
  return pdv_device_register(context, &def, out_device);
}

pdv_error *pdvi_cpu_add_devices(pdv_context *context, pdv_cpu_layout layout, int count) {
  hwloc_topology_t topology;
  pdv_error *error = pdvi_topology_acquire(&topology);
  if (error) return error;
  hwloc_obj_t place = NULL;
  for (int i = 0; !error && (count == 0 || i < count); i++) {
    place = pdvi_topology_next(topology, layout, place);
    if (!place && count == 0) break;
    if (!place) place = pdvi_topology_next(topology, layout, NULL);
    error = add_device(context, topology, NULL, layout == PDV_CPU_UNPINNED ? NULL : place->cpuset,
                       NULL);
  }
  pdvi_topology_release(topology);
  return error;
}

pdv_error *pdv_cpu_device_add(pdv_context *context, const char *name, const char *cpus,
                              pdv_device **out_device) {
  if (out_device) *out_device = NULL;
  if (!context) return pdvi_null_argument(__func__, "context");
  hwloc_topology_t topology;
  pdv_error *error = pdvi_topology_acquire(&topology);
  if (error) return error;
  hwloc_bitmap_t set = NULL;
  if (cpus) {
    set = hwloc_bitmap_alloc();
    error = set ? pdvi_topology_parse(topology, cpus, set) : pdvi_out_of_memory();
  }
  if (!error) error = add_device(context, topology, name, set, out_device);
  hwloc_bitmap_free(set);
  pdvi_topology_release(topology);
  return error;
}
