/* The hooks have the names that g++ gives to its sanitizers' entry points. They are hidden, so a
 * real sanitizer in the same process neither replaces them nor is replaced. */
#include "kernels/hooks.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

#include "kernels/fiber.h"
#include "kernels/footprint.h"
#include "kernels/grid.h"
#include "kernels/shared.h"

/* From layout.ld. */
extern __attribute__((visibility("hidden"))) char sim_constants_first[], sim_variables_first[],
    sim_variables_end[];

enum { SITES = 256, MAX_POLLS = 1 << 24, RED_ZONE = 256 };

/* An instruction nearly always uses the allocation that it used last. */
static sim_footprint *recent[SIM_ATOMIC + 1][SITES];

void sim_hooks_reset(void) { memset(recent, 0, sizeof recent); }

static bool lies_in(uintptr_t address, size_t bytes, const char *first, const char *end) {
  return address >= (uintptr_t)first && address < (uintptr_t)end &&
         bytes <= (uintptr_t)end - address;
}

static _Noreturn void refuse(uintptr_t address, size_t bytes, sim_access access) {
  const char *verb = access == SIM_READ ? "reads" : access == SIM_WRITE ? "writes" : "updates";
  uintptr_t first;
  uintptr_t end;
  bool is_near = false;
  for (uintptr_t gap = 0; gap <= RED_ZONE && !is_near; gap++)
    is_near = sim_bounds(address - gap, &first, &end) || sim_bounds(address + gap, &first, &end);

  if (is_near)
    sim_report("bounds", "%s %zu bytes at offset %" PRIdPTR " of an allocation of %zu bytes", verb,
               bytes, (intptr_t)(address - first), (size_t)(end - first));
  else if (sim_translate(address) != address)
    sim_report("unsupported", "%s through a device pointer that was not among its arguments", verb);
  else
    sim_report("bounds",
               "%s %zu bytes at 0x%" PRIxPTR ", which is in no live allocation: it is freed, far "
               "out of bounds, or pageable host memory",
               verb, bytes, address);
  sim_stop(CUDA_ERROR_ILLEGAL_ADDRESS);
}

/* Returns the footprint, if the address is in an allocation. */
static __attribute__((noinline)) sim_footprint *check_fully(uintptr_t address, size_t bytes,
                                                            sim_access access) {
  if (!sim_now.stack || bytes == 0) return NULL;
  if (lies_in(address, bytes, sim_now.stack, sim_now.stack + SIM_STACK_BYTES)) return NULL;
  if (sim_shared_access(address, bytes, access)) return NULL;
  const char *own_first = access == SIM_READ ? sim_constants_first : sim_variables_first;
  if (lies_in(address, bytes, own_first, sim_variables_end)) return NULL;

  sim_footprint *footprint = sim_footprint_find(address, access);
  if (!footprint || bytes > footprint->first + footprint->size - address)
    refuse(address, bytes, access);
  sim_footprint_mark(footprint, address - footprint->first, bytes);
  return footprint;
}

static __attribute__((noinline)) void check_and_remember(uintptr_t address, size_t bytes,
                                                         sim_access access, sim_footprint **slot) {
  sim_footprint *footprint = check_fully(address, bytes, access);
  if (footprint) *slot = footprint;
}

static inline __attribute__((always_inline)) void check(const void *pointer, size_t bytes,
                                                        sim_access access) {
  uintptr_t address = (uintptr_t)pointer;
  if (bytes < 64 && address - (uintptr_t)sim_now.stack <= SIM_STACK_BYTES - bytes) return;
  sim_footprint **slot = &recent[access][(uintptr_t)__builtin_return_address(0) / 8 % SITES];
  sim_footprint *footprint = *slot;
  if (footprint && bytes < 64) {
    size_t offset = address - footprint->first;
    if (offset < footprint->size && bytes <= footprint->size - offset &&
        offset % 64 + bytes <= 64) {
      footprint->bits[offset / 64] |= ((UINT64_C(1) << bytes) - 1) << offset % 64;
      return;
    }
  }
  check_and_remember(address, bytes, access, slot);
}

static void check_volatile(const void *address, size_t bytes) {
  check(address, bytes, SIM_ATOMIC);
  if (++sim_now.polls < MAX_POLLS) return;
  sim_report("unsupported", "seems to spin until another thread runs, which here none will");
  sim_stop(CUDA_ERROR_LAUNCH_TIMEOUT);
}

void sim_check_atomic(const void *address, size_t bytes) {
  if ((uintptr_t)address % bytes != 0) {
    sim_report("alignment", "an atomic of %zu bytes is misaligned", bytes);
    sim_stop(CUDA_ERROR_MISALIGNED_ADDRESS);
  }
  check_volatile(address, bytes);
}

void *sim_checked_copy(void *to, const void *from, size_t bytes) {
  check(from, bytes, SIM_READ);
  check(to, bytes, SIM_WRITE);
  return memmove(to, from, bytes);
}

void *sim_checked_fill(void *to, int byte, size_t bytes) {
  check(to, bytes, SIM_WRITE);
  return memset(to, byte, bytes);
}

/* The host may be polling mapped memory from another thread. */
void sim_fence(void) { atomic_thread_fence(memory_order_seq_cst); }

void sim_trap(void) {
  sim_report("trap", "calls __trap");
  sim_stop(CUDA_ERROR_LAUNCH_FAILED);
}

#define HOOK(symbol, ...)                                    \
  void sim_hook_##symbol(__VA_ARGS__) __asm__("__" #symbol); \
  void sim_hook_##symbol(__VA_ARGS__)

#define HOOKS_OF_SIZE(bytes)                                                               \
  HOOK(tsan_read##bytes, const void *address) { check(address, bytes, SIM_READ); }         \
  HOOK(tsan_write##bytes, const void *address) { check(address, bytes, SIM_WRITE); }       \
  HOOK(tsan_volatile_read##bytes, const void *address) { check_volatile(address, bytes); } \
  HOOK(tsan_volatile_write##bytes, const void *address) { check_volatile(address, bytes); }

HOOKS_OF_SIZE(1)
HOOKS_OF_SIZE(2)
HOOKS_OF_SIZE(4)
HOOKS_OF_SIZE(8)
HOOKS_OF_SIZE(16)
HOOK(tsan_read_range, const void *address, size_t bytes) { check(address, bytes, SIM_READ); }
HOOK(tsan_write_range, const void *address, size_t bytes) { check(address, bytes, SIM_WRITE); }
HOOK(tsan_init, void) {}

/* What g++ records of a checked expression. */
typedef struct checked_site {
  const char *file;
  uint32_t line;
  uint32_t column;
  const struct {
    uint16_t kind;
    uint16_t width;
    char name[];
  } * type;
  uint8_t log_alignment;
} checked_site;

HOOK(ubsan_handle_type_mismatch_v1_abort, const checked_site *site, uintptr_t address) {
  unsigned alignment = 1U << site->log_alignment;
  sim_report("alignment", "%s:%u uses a %s that is misaligned: %u bytes past a multiple of %u",
             site->file, site->line, site->type->name, (unsigned)(address % alignment), alignment);
  sim_stop(CUDA_ERROR_MISALIGNED_ADDRESS);
}

/* A GPU would go on with a meaningless quotient, where the host would end the process. */
HOOK(ubsan_handle_divrem_overflow_abort, const checked_site *site) {
  sim_report("trap", "%s:%u divides an integer by zero", site->file, site->line);
  sim_stop(CUDA_ERROR_LAUNCH_FAILED);
}

HOOK(assert_fail, const char *condition, const char *file, unsigned line) {
  sim_report("trap", "%s:%u fails the assertion %s", file, line, condition);
  sim_stop(CUDA_ERROR_ASSERT);
}
