#include "handles.h"

#include "call.h"

/* A handle is a serial number above an index into the table. */
enum { INDEX_BITS = 24 };

typedef struct slot {
  sim_object *object;
  size_t next_free;
} slot;

static slot *slots;
static size_t slot_count, first_free;

static size_t index_of(const void *handle) { return (uintptr_t)handle % (1U << INDEX_BITS); }

static void grow(void) {
  size_t count = slot_count ? 2 * slot_count : 256;
  slots = sim_resize(slots, count * sizeof *slots);
  for (size_t i = slot_count; i < count; i++) slots[i] = (slot){.next_free = i + 1};
  slot_count = count;
}

void sim_open_handle(sim_object *object, sim_kind kind, sim_gpu *gpu) {
  static uintptr_t serial;
  if (first_free == slot_count) grow();
  size_t index = first_free;
  first_free = slots[index].next_free;
  slots[index].object = object;
  *object = (sim_object){kind, gpu, sim_pointer(++serial << INDEX_BITS | index)};
}

void sim_close_handle(sim_object *object) {
  size_t index = index_of(object->handle);
  slots[index] = (slot){.next_free = first_free};
  first_free = index;
}

sim_object *sim_peek(const void *handle) {
  sim_object *object = index_of(handle) < slot_count ? slots[index_of(handle)].object : NULL;
  return object && object->handle == handle ? object : NULL;
}

void *sim_find(const void *handle, sim_kind kind) {
  static const char *const names[] = {"context", "stream", "event", "pool", "module", "function"};
  sim_object *object = sim_peek(handle);
  if (object && object->kind == kind) return object;
  sim_misuse(CUDA_ERROR_INVALID_HANDLE, "handle", "the %s was destroyed, or never made",
             names[kind]);
  return NULL;
}

void sim_count_belonging(sim_gpu *gpu, const char *kind, int change) {
  gpu->belongings += change;
  sim_count_object(kind, change);
}
