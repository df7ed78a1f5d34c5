#include "cuda/staging.h"

#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "cuda/event.h"
#include "cuda/memory.h"

/* A copy of a whole slot runs at nearly the bus's speed, and small ones share a slot. */
enum { SLOTS = 4, SLOT_BYTES = 1 << 20, ALIGNMENT = 256 };

typedef struct pdvi_staging {
  char *memory;
  int slot;
  size_t used; /* of that slot */
  pdvi_event
      *freed[SLOTS]; /* after each other slot's last copy; NULL if that is known to be over */
} pdvi_staging;

static pdv_error *open_staging(pdvi_stream *stream) {
  pdvi_staging *staging = pdvi_allocate_zeroed(sizeof *staging);
  if (!staging) return pdvi_out_of_memory();
  void *memory = NULL;
  atomic_fetch_add(&stream->device->allocations, 1);
  pdv_error *error = pdvi_pinned_allocate(stream->gpu, (size_t)SLOTS * SLOT_BYTES, &memory);
  if (error) {
    pdvi_free(staging);
    return error;
  }
  staging->memory = memory;
  stream->staging = staging;
  return NULL;
}

void pdvi_staging_close(pdvi_stream *stream) {
  pdvi_staging *staging = stream->staging;
  if (!staging) return;
  for (int slot = 0; slot < SLOTS; slot++) pdvi_event_release(staging->freed[slot]);
  pdvi_pinned_free(staging->memory);
  pdvi_free(staging);
}

static pdv_error *advance(pdvi_stream *stream) {
  pdvi_staging *staging = stream->staging;
  pdv_error *error = pdvi_event_record(stream->gpu, stream->handle, &staging->freed[staging->slot]);
  if (error) return error;
  staging->slot = (staging->slot + 1) % SLOTS;
  staging->used = 0;
  pdvi_event *freed = staging->freed[staging->slot];
  if (freed && !pdvi_event_await(freed, 0)) {
    atomic_fetch_add(&stream->device->host_waits, 1);
    pdvi_event_await(freed, PDVI_NEVER);
  }
  pdvi_event_release(freed);
  staging->freed[staging->slot] = NULL;
  return NULL;
}

typedef struct piece {
  char *memory;
  size_t bytes;
} piece;

/* Room for as much of `bytes` as a slot holds. */
static pdv_error *take_piece(pdvi_stream *stream, size_t bytes, piece *out_piece) {
  pdv_error *error = stream->staging ? NULL : open_staging(stream);
  if (error) return error;
  pdvi_staging *staging = stream->staging;
  if (bytes > SLOT_BYTES) bytes = SLOT_BYTES;
  if (staging->used + bytes > SLOT_BYTES && (error = advance(stream))) return error;
  *out_piece = (piece){staging->memory + (size_t)staging->slot * SLOT_BYTES + staging->used, bytes};
  staging->used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  return NULL;
}

static pdv_error *send_piece(pdvi_gpu *gpu, CUstream stream, CUdeviceptr to, piece part) {
  return PDVI_CUDA(gpu, cuMemcpyHtoDAsync, to, part.memory, part.bytes, stream);
}

static pdv_error *fetch_piece(pdvi_gpu *gpu, CUstream stream, CUdeviceptr from, piece part) {
  return PDVI_CUDA(gpu, cuMemcpyDtoHAsync, part.memory, from, part.bytes, stream);
}

pdv_error *pdvi_staged_upload(pdvi_stream *stream, void *to, const void *from, size_t bytes) {
  pdv_error *error = NULL;
  piece part = {0};
  for (size_t done = 0; !error && done < bytes; done += part.bytes) {
    if ((error = take_piece(stream, bytes - done, &part))) break;
    memcpy(part.memory, (const char *)from + done, part.bytes);
    error = send_piece(stream->gpu, stream->handle, pdvi_address(to) + done, part);
  }
  return error;
}

/* The GPU fills each piece while the host empties the one before. */
pdv_error *pdvi_staged_download(pdvi_stream *stream, void *to, const void *from, size_t bytes) {
  pdv_error *error = NULL;
  piece earlier = {0};
  pdvi_event *earlier_filled = NULL;
  for (size_t asked = 0; earlier_filled || (!error && asked < bytes); asked += earlier.bytes) {
    piece part = {0};
    pdvi_event *filled = NULL;
    if (!error && asked < bytes) {
      error = take_piece(stream, bytes - asked, &part);
      if (!error)
        error = fetch_piece(stream->gpu, stream->handle, pdvi_address(from) + asked, part);
      if (!error) error = pdvi_event_record(stream->gpu, stream->handle, &filled);
    }
    if (earlier_filled) {
      pdvi_event_await(earlier_filled, PDVI_NEVER);
      pdvi_event_release(earlier_filled);
      memcpy((char *)to + asked - earlier.bytes, earlier.memory, earlier.bytes);
    }
    earlier = part;
    earlier_filled = filled;
  }
  return error;
}

typedef pdv_error *move_fn(pdvi_gpu *gpu, CUstream stream, CUdeviceptr data, piece part);

/* Does one half of a relayed copy on the GPU that holds `data`, in the order of `stream`. */
static pdv_error *move_on(pdvi_gpu *gpu, move_fn *move, pdvi_stream *stream, CUdeviceptr data,
                          piece part) {
  if (gpu == stream->gpu) return move(gpu, stream->handle, data, part);
  pdv_error *error = pdvi_streams_order(gpu, gpu->relay, stream->gpu, stream->handle);
  if (!error) error = pdvi_gpu_enter(gpu);
  if (error) return error;
  error = move(gpu, gpu->relay, data, part);
  pdvi_gpu_leave(gpu);
  return error ? error : pdvi_streams_order(stream->gpu, stream->handle, gpu, gpu->relay);
}

pdv_error *pdvi_staged_relay(pdvi_stream *stream, pdvi_gpu *to_gpu, void *to, pdvi_gpu *from_gpu,
                             const void *from, size_t bytes) {
  pdv_error *error = NULL;
  piece part = {0};
  for (size_t done = 0; !error && done < bytes; done += part.bytes) {
    error = take_piece(stream, bytes - done, &part);
    if (!error) error = move_on(from_gpu, fetch_piece, stream, pdvi_address(from) + done, part);
    if (!error) error = move_on(to_gpu, send_piece, stream, pdvi_address(to) + done, part);
  }
  return error;
}
