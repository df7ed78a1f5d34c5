/* Allocations. A device address is the host's view of it with a tag in the top bits, so following
 * one on the host faults, and one can be told from a number among a kernel's arguments. */
#ifndef SIMULATOR_BLOCKS_H
#define SIMULATOR_BLOCKS_H

#include "gpu.h"

#define SIM_TAG ((uintptr_t)0x5d1a << 48)

static inline bool sim_is_tagged(uintptr_t address) { return address >> 48 == SIM_TAG >> 48; }

typedef enum sim_memory {
  SIM_DEVICE_MEMORY,
  SIM_PINNED_MEMORY,
  SIM_DECOY_MEMORY, /* the zeros that a kernel sees of a peer's block over a broken link */
} sim_memory;

/* A pool's blocks keep it alive. */
typedef struct sim_pool {
  sim_object object;
  int refs;
  uint64_t grants; /* bit i: GPU i may use its memory */
  bool adds_waits; /* under pressure it waits for frees that are not ordered first */
} sim_pool;

typedef enum sim_block_state { SIM_LIVE, SIM_FREE_QUEUED, SIM_FREED } sim_block_state;

typedef struct sim_block {
  sim_memory memory;
  sim_block_state state;
  uintptr_t first; /* the host's view */
  size_t bytes;
  void *backing;
  sim_gpu *gpu;
  sim_pool *pool;
  uint64_t serial;        /* no op up to this one can know its address */
  sim_position allocated; /* a tick of 0 if it could be used at once */
  sim_position freed;
  struct sim_use *uses;
  int use_count;
  uint64_t writes;
  struct sim_block *origin; /* of a decoy */
  struct sim_block *next;   /* among the freed, or the decoys */
} sim_block;

/* In order of address, with the recently freed. */
extern sim_block **sim_blocks;
extern size_t sim_block_count;

/* Full of junk. NULL if the GPU or the host has no room. */
sim_block *sim_block_new(sim_memory memory, sim_gpu *gpu, sim_pool *pool, size_t bytes);

/* Its record stays for a while, so that a late use can be named for what it is. */
void sim_block_free(sim_block *block);
void sim_block_forget(sim_block *block);

void sim_pool_release(sim_pool *pool);

/* The block whose bytes or red zones hold an address in the host's view; or NULL. */
sim_block *sim_block_around(uintptr_t translated);

/* The same for an address as the program knows it. */
sim_block *sim_block_of(uintptr_t address);
uintptr_t sim_block_address(const sim_block *block);

/* Whether a tagged word is close enough to some block to be an address. */
bool sim_is_device_address(uintptr_t word);

static inline bool sim_block_holds(const sim_block *block, uintptr_t translated, size_t bytes) {
  size_t offset = translated - block->first;
  return offset <= block->bytes && bytes <= block->bytes - offset;
}

/* "400 bytes of GPU 1", for findings. */
typedef struct sim_label {
  char text[64];
} sim_label;
sim_label sim_block_label(const sim_block *block);

#endif
