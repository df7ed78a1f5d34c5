#include "access.h"

#include <string.h>

#include "schedule.h"

/* Beyond this the oldest use is forgotten, which can hide a race but never invents one. */
enum { MOST_USES = 128, USES_STEP = 8 };

typedef struct sim_use {
  size_t first, end;
  sim_access access;
  sim_position position;
  int gpu;
  char name[44]; /* a copy, as the op's own dies with it */
} sim_use;

static const char *const verbs[] = {"reads", "writes", "updates"};
static const char *const nouns[] = {"read", "write", "update"};
static sim_block *decoys;
static uint64_t last_racing_op;

bool sim_reaches(const sim_gpu *gpu, const sim_block *block) {
  if (block->memory == SIM_PINNED_MEMORY || block->gpu == gpu) return true;
  return block->pool ? block->pool->grants & sim_bit(gpu) : gpu->peers & sim_bit(block->gpu);
}

bool sim_lacks_grant(uintptr_t address, int gpu) {
  const sim_block *block = sim_block_of(address);
  return sim_options.has_peer_access && block && block->pool && !sim_reaches(&sim_gpus[gpu], block);
}

static sim_block *decoy_of(sim_block *origin) {
  for (sim_block *decoy = decoys; decoy; decoy = decoy->next) {
    if (decoy->origin == origin) return decoy;
  }
  sim_block *decoy = sim_block_new(SIM_DECOY_MEMORY, origin->gpu, NULL, origin->bytes);
  if (!decoy) return origin;
  decoy->origin = origin;
  decoy->next = decoys;
  return decoys = decoy;
}

void sim_drop_decoys(void) {
  while (decoys) {
    sim_block *decoy = decoys;
    decoys = decoy->next;
    sim_block_forget(decoy);
  }
}

uintptr_t sim_translate(uintptr_t address) {
  if (!sim_is_tagged(address)) return address;
  sim_lock();
  uintptr_t translated = sim_is_device_address(address) ? address - SIM_TAG : address;
  sim_block *block = sim_options.has_broken_peers && sim_running ? sim_block_of(address) : NULL;
  if (block && block->gpu != sim_running->gpu) translated += decoy_of(block)->first - block->first;
  sim_unlock();
  return translated;
}

bool sim_bounds(uintptr_t translated, uintptr_t *out_first, uintptr_t *out_end) {
  sim_lock();
  const sim_block *block = sim_block_around(translated);
  bool is_found = block && sim_block_holds(block, translated, 1);
  if (is_found) {
    *out_first = block->first;
    *out_end = block->first + block->bytes;
  }
  sim_unlock();
  return is_found;
}

static bool refuse(const char *check, const sim_block *block, const sim_use *use, const char *why) {
  sim_finding(check, "%s on stream %u of GPU %d %s [%td, %td) of %s%s", sim_running->work.name,
              use->position.lane, use->gpu, verbs[use->access], (ptrdiff_t)use->first,
              (ptrdiff_t)use->end, sim_block_label(block).text, why);
  return false;
}

static void report_race(const sim_block *block, const sim_use *use, const sim_use *earlier) {
  if (last_racing_op == sim_running->serial) return;
  last_racing_op = sim_running->serial;
  sim_finding("race",
              "%s on stream %u of GPU %d %s [%zu, %zu) of %s, with nothing to order it and the %s "
              "of [%zu, %zu) by %s on stream %u of GPU %d",
              sim_running->work.name, use->position.lane, use->gpu, verbs[use->access], use->first,
              use->end, sim_block_label(block).text, nouns[earlier->access], earlier->first,
              earlier->end, earlier->name, earlier->position.lane, earlier->gpu);
}

static bool conflict(const sim_use *a, const sim_use *b) {
  return a->first < b->end && b->first < a->end &&
         (a->access == SIM_WRITE || a->access != b->access);
}

/* Whatever would race with an earlier use that is hidden would race with the later one too. */
static bool hides(const sim_use *later, const sim_use *earlier) {
  return later->first <= earlier->first && earlier->end <= later->end &&
         (later->access == SIM_WRITE || later->access == earlier->access);
}

static void absorb(sim_use *use, const sim_use *earlier) {
  if (use->position.lane != earlier->position.lane ||
      use->position.tick != earlier->position.tick || use->access != earlier->access ||
      use->first > earlier->end || earlier->first > use->end) {
    return;
  }
  if (earlier->first < use->first) use->first = earlier->first;
  if (earlier->end > use->end) use->end = earlier->end;
}

static void record(sim_block *block, sim_use use) {
  int kept = 0;
  for (int i = 0; i < block->use_count; i++) {
    const sim_use *earlier = &block->uses[i];
    if (sim_clock_covers(&sim_running->clock, earlier->position)) {
      absorb(&use, earlier);
      if (hides(&use, earlier)) continue;
    } else if (conflict(&use, earlier) && !sim_has_failed(earlier->gpu)) {
      report_race(block, &use, earlier);
    }
    if (kept != i) block->uses[kept] = *earlier;
    kept++;
  }
  if (kept == MOST_USES) {
    memmove(block->uses, block->uses + 1, --kept * sizeof use);
  } else if (kept == block->use_count && kept % USES_STEP == 0) {
    block->uses = sim_resize(block->uses, (kept + USES_STEP) * sizeof use);
  }
  strncpy(use.name, sim_running->work.name, sizeof use.name - 1);
  block->uses[kept] = use;
  block->use_count = kept + 1;
  block->writes += use.access != SIM_READ;
}

static bool touch(uintptr_t translated, size_t bytes, sim_access access, bool must_reach) {
  const sim_op *op = sim_running;
  if (bytes == 0) return true;
  sim_block *block = sim_block_around(translated);
  if (!block) {
    sim_finding(
        "bounds", "%s on stream %u of GPU %d %s %p, which is neither device nor pinned memory",
        op->work.name, op->position.lane, op->gpu->ordinal, verbs[access], sim_pointer(translated));
    return false;
  }
  size_t first = translated - block->first;
  sim_use use = {first, first + bytes, access, op->position, op->gpu->ordinal, ""};
  if (!sim_block_holds(block, translated, bytes)) {
    return refuse("bounds", block, &use, ", which is out of bounds");
  }
  if (block->origin) block = block->origin;
  /* A program can order nothing with a GPU that has failed. */
  if (block->gpu->failure) return true;
  if (block->state == SIM_FREED || op->serial <= block->serial) {
    return refuse("lifetime", block, &use, " after they were freed");
  }
  if (!sim_clock_covers(&op->clock, block->allocated)) {
    return refuse("lifetime", block, &use, ", with nothing to order it after their allocation");
  }
  if (must_reach && !sim_reaches(op->gpu, block)) {
    return refuse("peer", block, &use,
                  block->pool ? " without cuMemPoolSetAccess" : " without cuCtxEnablePeerAccess");
  }
  record(block, use);
  return true;
}

bool sim_touch(uintptr_t translated, size_t bytes, sim_access access) {
  return touch(translated, bytes, access, true);
}

bool sim_touch_by_copy(uintptr_t translated, size_t bytes, sim_access access) {
  return touch(translated, bytes, access, false);
}

void sim_check_free(const sim_block *block, const sim_clock *clock, const char *function) {
  if (block->gpu->failure) return;
  if (!sim_clock_covers(clock, block->allocated)) {
    sim_finding("lifetime", "%s frees %s, with nothing to order it after their allocation",
                function, sim_block_label(block).text);
    return;
  }
  for (int i = 0; i < block->use_count; i++) {
    const sim_use *use = &block->uses[i];
    if (sim_clock_covers(clock, use->position) || sim_gpus[use->gpu].failure) continue;
    sim_finding("lifetime",
                "%s frees %s, with nothing to order it after the %s by %s on stream %u of GPU %d",
                function, sim_block_label(block).text, nouns[use->access], use->name,
                use->position.lane, use->gpu);
    return;
  }
}
