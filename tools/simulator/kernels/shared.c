#include "kernels/shared.h"

#include <sys/mman.h>

#include "kernels/fiber.h"
#include "kernels/grid.h"

/* From layout.ld. The static arrays of all the library's kernels come first. */
extern __attribute__((visibility("hidden"))) char sim_shared_first[], sim_shared_end[];

typedef struct visit {
  uint64_t time : 54;
  uint64_t thread : 10;
} visit;

typedef struct byte_history {
  uint64_t filled;
  visit write;
  visit reads[2];   /* by different threads, so that a writer's own read cannot hide another's */
  visit atomics[2]; /* likewise */
} byte_history;

static byte_history *histories;
static size_t usable_bytes;
static bool has_reported;

/* Time passes at each barrier and never goes back, so histories need no clearing. */
static uint64_t now;
static uint64_t block_began;
static uint64_t block_ordered;
static uint64_t warp_ordered[SIM_MAX_THREADS / SIM_WARP_SIZE];

static size_t total_bytes(void) { return (uintptr_t)sim_shared_end - (uintptr_t)sim_shared_first; }

CUresult sim_shared_begin_launch(size_t dynamic_bytes) {
  usable_bytes = (uintptr_t)sim_dynamic_shared - (uintptr_t)sim_shared_first + dynamic_bytes;
  has_reported = false;
  if (usable_bytes > total_bytes()) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  if (histories) return CUDA_SUCCESS;
  void *mapping = mmap(NULL, total_bytes() * sizeof *histories, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  histories = mapping;
  return CUDA_SUCCESS;
}

void sim_shared_begin_block(void) { block_began = block_ordered = ++now; }
void sim_shared_order_block(void) { block_ordered = ++now; }
void sim_shared_order_warp(unsigned warp) { warp_ordered[warp] = ++now; }

static bool is_ordered(visit earlier) {
  if (earlier.time < block_ordered || earlier.thread == sim_now.thread) return true;
  unsigned warp = sim_now.thread / SIM_WARP_SIZE;
  return (unsigned)earlier.thread / SIM_WARP_SIZE == warp && earlier.time < warp_ordered[warp];
}

static void check_order(visit earlier, const char *does, const char *did) {
  if (is_ordered(earlier) || has_reported) return;
  has_reported = true;
  sim_report("race", "%s shared memory that thread %u %s, with no barrier between", does,
             (unsigned)earlier.thread, did);
}

static void record(byte_history *history, sim_access access) {
  static const char *const verbs[] = {"reads", "writes", "atomically uses"};
  const char *does = verbs[access];
  check_order(history->write, does, "wrote");
  for (int i = 0; i < 2; i++) {
    if (access != SIM_READ) check_order(history->reads[i], does, "read");
    if (access != SIM_ATOMIC) check_order(history->atomics[i], does, "used atomically");
  }
  visit self = {.time = now & ((UINT64_C(1) << 54) - 1), .thread = sim_now.thread & 1023};
  visit *pair = access == SIM_READ ? history->reads : history->atomics;
  *(access == SIM_WRITE ? &history->write : &pair[!is_ordered(pair[0])]) = self;
}

bool sim_shared_access(uintptr_t address, size_t bytes, sim_access access) {
  size_t first = address - (uintptr_t)sim_shared_first;
  if (first >= total_bytes()) return false;
  if (first >= usable_bytes || bytes > usable_bytes - first) {
    sim_report("bounds", "goes past the end of the block's shared memory");
    sim_stop(CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  for (size_t i = first; i < first + bytes; i++) {
    if (histories[i].filled != block_began) sim_shared_first[i] = (char)(SIM_JUNK >> i % 8 * 8);
    histories[i].filled = block_began;
    record(&histories[i], access);
  }
  return true;
}
