#include "runtime/census.h"

#include "base/text.h"
#include "runtime/context.h"

enum { LISTED = 5 };

void pdvi_census_add(pdvi_buffer *buffer) {
  pdv_device *device = buffer->device;
  pthread_mutex_lock(&device->buffer_lock);
  buffer->next = device->buffers;
  buffer->link = &device->buffers;
  if (buffer->next) buffer->next->link = &buffer->next;
  device->buffers = buffer;
  pthread_mutex_unlock(&device->buffer_lock);
}

void pdvi_census_remove(pdvi_buffer *buffer) {
  pthread_mutex_lock(&buffer->device->buffer_lock);
  *buffer->link = buffer->next;
  if (buffer->next) buffer->next->link = buffer->link;
  pthread_mutex_unlock(&buffer->device->buffer_lock);
}

typedef struct census {
  size_t count;
  size_t total_bytes;
  struct entry {
    size_t bytes;
    const char *op;
    const char *device;
  } largest[LISTED + 1]; /* the last is where one drops out */
} census;

static void count_buffers(census *live, pdv_device *device) {
  pthread_mutex_lock(&device->buffer_lock);
  for (const pdvi_buffer *buffer = device->buffers; buffer; buffer = buffer->next) {
    size_t bytes = atomic_load_explicit(&buffer->bytes, memory_order_relaxed);
    if (!bytes) continue;
    live->count++;
    live->total_bytes += bytes;
    int at = LISTED;
    for (; at && live->largest[at - 1].bytes < bytes; at--)
      live->largest[at] = live->largest[at - 1];
    live->largest[at] = (struct entry){
        bytes, atomic_load_explicit(&buffer->op, memory_order_relaxed), device->short_name.text};
  }
  pthread_mutex_unlock(&device->buffer_lock);
}

pdv_error *pdvi_census_explain(pdv_device *device, pdv_error *error) {
  pdv_context *context = device->context;
  census live = {0};
  char list[640];
  pdvi_text text = pdvi_text_in(list, sizeof list);
  count_buffers(&live, device);
  /* Devices of one type may share their memory, as CPUs do and a GPU's logical devices. */
  pthread_mutex_lock(&context->lock);
  for (int i = 0; i < context->device_count; i++)
    if (context->devices[i] != device && context->devices[i]->type_id == device->type_id)
      count_buffers(&live, context->devices[i]);
  for (int i = 0; i < LISTED && live.largest[i].bytes; i++) {
    const struct entry *entry = &live.largest[i];
    pdvi_text_add(&text, "%s%zu bytes from %s on %s", i ? ", " : "; the largest are ", entry->bytes,
                  entry->op ? entry->op : "a constant or copy", entry->device);
  }
  pthread_mutex_unlock(&context->lock);
  pdv_error *explained = pdv_error_new(
      pdv_error_code(error), "%s; %s devices have %zu bytes in %zu live buffers%s",
      pdv_error_message(error), device->name.type, live.total_bytes, live.count, list);
  pdv_error_release(error);
  return explained;
}
