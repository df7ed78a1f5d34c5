/* Which cores are near a GPU. hwloc's own helper for this would link the driver. */
#ifndef PDVI_CUDA_LOCALITY_H
#define PDVI_CUDA_LOCALITY_H

#include <hwloc.h>

/* The CPUs that `devices_folder`, in sysfs, lists for that PCI address and that the process may
 * use; or, if there is none, all that it may use. NULL without memory. */
hwloc_bitmap_t pdvi_cpus_near(const char *devices_folder, const char *bus_id);

/* A refusal costs only speed. */
void pdvi_bind_thread_to(hwloc_const_bitmap_t cpus);

#endif
