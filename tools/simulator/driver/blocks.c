#include "blocks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "schedule.h"

enum {
  ALIGNMENT = 256,
  RED_ZONE = 256,
  PADDING = 2 * RED_ZONE + 2 * ALIGNMENT,
  RED_BYTE = 0xa5,
  JUNK_BYTE = 0xff, /* a NaN in every floating type */
  /* A larger block is mostly never touched, as a staging ring or a workspace is, and filling it
   * would be half of a short program's time. It gets junk only at its ends. */
  MOST_FILLED_BYTES = 2 << 20,
  END_BYTES = 64 << 10,
  MAPPED_BYTES = 16 << 20,
  MOST_FREED_BLOCKS = 256,
  MOST_FREED_BYTES = 64 << 20,
};

sim_block **sim_blocks;
size_t sim_block_count;
static sim_block *newest_freed;

static size_t count_up_to(uintptr_t translated) {
  size_t low = 0, high = sim_block_count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (sim_blocks[middle]->first - RED_ZONE <= translated) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

sim_block *sim_block_around(uintptr_t translated) {
  size_t count = count_up_to(translated);
  sim_block *block = count > 0 ? sim_blocks[count - 1] : NULL;
  return block && translated < block->first + block->bytes + RED_ZONE ? block : NULL;
}

sim_block *sim_block_of(uintptr_t address) {
  bool is_device = sim_is_tagged(address);
  sim_block *block = sim_block_around(is_device ? address - SIM_TAG : address);
  return block && is_device == (block->memory == SIM_DEVICE_MEMORY) ? block : NULL;
}

uintptr_t sim_block_address(const sim_block *block) {
  return block->memory == SIM_DEVICE_MEMORY ? block->first + SIM_TAG : block->first;
}

bool sim_is_device_address(uintptr_t word) {
  const uintptr_t reach = (uintptr_t)1 << 32;
  if (!sim_is_tagged(word)) return false;
  size_t count = count_up_to(word - SIM_TAG + reach);
  const sim_block *block = count > 0 ? sim_blocks[count - 1] : NULL;
  return block && word - SIM_TAG < block->first + block->bytes + reach;
}

sim_label sim_block_label(const sim_block *block) {
  sim_label label;
  if (block->memory == SIM_PINNED_MEMORY) {
    snprintf(label.text, sizeof label.text, "%zu pinned bytes", block->bytes);
  } else {
    snprintf(label.text, sizeof label.text, "%zu bytes of GPU %d", block->bytes,
             block->gpu->ordinal);
  }
  return label;
}

static void fill(const sim_block *block, int byte) {
  bool is_whole = block->bytes <= MOST_FILLED_BYTES;
  memset(sim_pointer(block->first), byte, is_whole ? block->bytes : END_BYTES);
  if (!is_whole) memset(sim_pointer(block->first + block->bytes - END_BYTES), byte, END_BYTES);
}

static void check_red_zones(const sim_block *block) {
  unsigned char red[RED_ZONE];
  memset(red, RED_BYTE, sizeof red);
  if (memcmp(sim_pointer(block->first - RED_ZONE), red, RED_ZONE) != 0 ||
      memcmp(sim_pointer(block->first + block->bytes), red, RED_ZONE) != 0) {
    sim_finding("bounds", "something wrote just outside %s", sim_block_label(block).text);
  }
}

static void *new_backing(size_t bytes) {
  if (bytes < MAPPED_BYTES) return malloc(bytes + PADDING);
  if (bytes > SIZE_MAX - PADDING) return NULL;
  void *backing = mmap(NULL, bytes + PADDING, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return backing == MAP_FAILED ? NULL : backing;
}

static sim_block *fresh_block(size_t bytes) {
  void *backing = new_backing(bytes);
  if (!backing) return NULL;
  sim_block *block = sim_new(sizeof *block);
  block->backing = backing;
  /* An odd multiple of the alignment, so that nothing comes to rely on more. */
  uintptr_t start = (uintptr_t)backing + RED_ZONE;
  block->first = (start + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT | ALIGNMENT;

  size_t index = count_up_to(block->first);
  sim_blocks = sim_resize(sim_blocks, (sim_block_count + 1) * sizeof *sim_blocks);
  memmove(sim_blocks + index + 1, sim_blocks + index,
          (sim_block_count++ - index) * sizeof *sim_blocks);
  return sim_blocks[index] = block;
}

/* Reuse exposes code that trusts an address, and delay lets a late use be named: so do both. */
static sim_block *reused_block(sim_memory memory, const sim_gpu *gpu, size_t bytes) {
  static unsigned turn;
  for (sim_block **link = &newest_freed; *link; link = &(*link)->next) {
    sim_block *block = *link;
    if (block->memory != memory || block->gpu != gpu || block->bytes != bytes) continue;
    if (++turn % 4 == 0) return NULL;
    *link = block->next;
    return block;
  }
  return NULL;
}

sim_block *sim_block_new(sim_memory memory, sim_gpu *gpu, sim_pool *pool, size_t bytes) {
  bool is_device = memory == SIM_DEVICE_MEMORY;
  if (is_device && bytes > sim_options.memory_bytes - gpu->used_bytes) return NULL;
  sim_block *block = reused_block(memory, gpu, bytes);
  if (!block) block = fresh_block(bytes);
  if (!block) return NULL;
  *block = (sim_block){.memory = memory,
                       .first = block->first,
                       .bytes = bytes,
                       .backing = block->backing,
                       .gpu = gpu,
                       .pool = pool,
                       .serial = sim_ops_queued};
  if (is_device) gpu->used_bytes += bytes;
  if (pool) pool->refs++;
  memset(sim_pointer(block->first - RED_ZONE), RED_BYTE, RED_ZONE);
  memset(sim_pointer(block->first + bytes), RED_BYTE, RED_ZONE);
  fill(block, memory == SIM_DECOY_MEMORY ? 0 : JUNK_BYTE);
  return block;
}

void sim_block_forget(sim_block *block) {
  size_t index = count_up_to(block->first) - 1;
  memmove(sim_blocks + index, sim_blocks + index + 1,
          (--sim_block_count - index) * sizeof *sim_blocks);
  if (block->bytes < MAPPED_BYTES) {
    free(block->backing);
  } else {
    munmap(block->backing, block->bytes + PADDING);
  }
  free(block);
}

static void forget_oldest(void) {
  size_t count = 0, bytes = 0;
  sim_block **link = &newest_freed;
  for (; *link && count < MOST_FREED_BLOCKS && bytes < MOST_FREED_BYTES; link = &(*link)->next) {
    count++;
    bytes += (*link)->bytes;
  }
  while (*link) {
    sim_block *block = *link;
    *link = block->next;
    sim_block_forget(block);
  }
}

void sim_pool_release(sim_pool *pool) {
  if (pool && --pool->refs == 0) free(pool);
}

void sim_block_free(sim_block *block) {
  check_red_zones(block);
  fill(block, JUNK_BYTE);
  if (block->memory == SIM_DEVICE_MEMORY) block->gpu->used_bytes -= block->bytes;
  sim_pool_release(block->pool);
  free(block->uses);
  block->pool = NULL;
  block->uses = NULL;
  block->use_count = 0;
  block->state = SIM_FREED;
  block->next = newest_freed;
  newest_freed = block;
  forget_oldest();
}
