/* Modules and their functions. Loading is lazy, and waits for the GPU when it happens. */
#ifndef SIMULATOR_MODULES_H
#define SIMULATOR_MODULES_H

#include "handles.h"

typedef struct sim_entry {
  sim_object object;
  struct sim_entry *next;
  struct sim_module *module;
  const sim_kernel *kernel; /* NULL for the one that stands for the whole module */
  bool is_loaded;
} sim_entry;

/* It may block, and so let in a thread that unloads the module. */
void sim_load_entry(sim_entry *entry);

#endif
