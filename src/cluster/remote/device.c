/* A remote device is a back end like any other, whose memory is named and not addressed. The worker
 * runs all its orders in one sequence, so it needs no queues and no fences. */
#include "cluster/remote/client.h"

static pdv_error *allocate(void *state, void *queue, size_t bytes, void **out_data) {
  (void)queue;
  const pdvi_outlet *outlet = state;
  pdvi_far_block *block = *out_data = pdvi_allocate(sizeof *block);
  if (!block) return pdvi_out_of_memory();
  *block = (pdvi_far_block){pdvi_client_new_ids(outlet->link->client, 1), bytes, false};
  return NULL;
}

static void vacate(void *state, void *data) {
  pdvi_far_block *block = data;
  if (block->is_filled) pdvi_outlet_free(state, block->id);
  block->is_filled = false;
}

static void free_block(void *state, void *data, size_t bytes) {
  (void)state, (void)bytes;
  pdvi_free(data);
}

static pdvi_address address_in(const pdvi_far_block *block, size_t offset) {
  return block ? (pdvi_address){block->id, block->capacity, offset} : (pdvi_address){0};
}

typedef struct reading {
  pdvi_question base;
  void *to;
  size_t bytes;
} reading;

static void take_bytes(pdvi_question *base, pdvi_reader *answer, const pdv_error *error) {
  const reading *self = (reading *)base;
  const void *bytes = error || !self->bytes ? NULL : pdvi_get_bytes(answer, self->bytes);
  if (bytes) memcpy(self->to, bytes, self->bytes);
}

static pdv_error *read_piece(pdvi_outlet *outlet, pdvi_address from, void *to, size_t bytes,
                             pdvi_limit limit) {
  pdv_error *error = pdvi_outlet_begin(outlet, limit);
  if (error) return error;
  reading question = {{.read = take_bytes}, to, bytes};
  pdvi_put_order(&outlet->batch, &(pdvi_order){PDVI_ORDER_READ, .from = from, .bytes = bytes});
  pdvi_outlet_end_asking(outlet, &question.base);
  return pdvi_link_await(outlet->link, &question.base, limit, false);
}

pdv_error *pdvi_outlet_drain(pdvi_outlet *outlet, const pdv_tensor *tensor, pdvi_limit limit) {
  pdvi_address from = address_in(tensor ? pdvi_far_block_of(tensor) : NULL, 0);
  pdv_error *error = read_piece(outlet, from, NULL, 0, limit);
  pdvi_outlet_settle(outlet);
  return error;
}

static pdv_error *fill(pdvi_outlet *outlet, pdvi_far_block *block, const pdvi_order *order) {
  pdv_error *error = pdvi_outlet_begin(outlet, (pdvi_limit){0});
  if (error) return error;
  block->is_filled = true;
  pdvi_put_order(&outlet->batch, order);
  pdvi_outlet_end(outlet);
  return NULL;
}

static pdv_error *copy_piece(pdvi_outlet *outlet, const pdv_transfer *transfer, size_t done,
                             size_t bytes) {
  size_t to = transfer->to_offset + done;
  size_t from = transfer->from_offset + done;
  if (transfer->direction == PDV_DEVICE_TO_HOST)
    return read_piece(outlet, address_in(transfer->from, from), (char *)transfer->to + to, bytes,
                      (pdvi_limit){0});
  pdvi_order order = {PDVI_ORDER_WRITE, .to = address_in(transfer->to, to), .bytes = bytes};
  if (transfer->direction == PDV_HOST_TO_DEVICE) {
    order.data = (const char *)transfer->from + from;
  } else {
    order.kind = PDVI_ORDER_MOVE;
    order.from = address_in(transfer->from, from);
  }
  return fill(outlet, transfer->to, &order);
}

static pdv_error *copy(void *state, void *queue, const pdv_transfer *transfer) {
  (void)queue;
  size_t most = transfer->direction == PDV_WITHIN_DEVICE ? transfer->bytes : PDVI_LARGEST_COPY;
  pdv_error *error = NULL;
  for (size_t done = 0; !error && done < transfer->bytes; done += most) {
    size_t left = transfer->bytes - done;
    error = copy_piece(state, transfer, done, left < most ? left : most);
  }
  return error;
}

pdv_error *pdvi_outlet_check_sees(const pdvi_outlet *outlet, const pdv_device *other) {
  const pdvi_link *link = outlet->link;
  if (!other->proxy || other->name.task == link->task ||
      pdvi_filter_admits(&link->client->filters[link->task], &other->name))
    return NULL;
  return pdv_error_new(PDV_PERMISSION_DENIED, "the filter of worker %d hides %s from it",
                       link->task, other->full_name.text);
}

pdv_error *pdvi_outlet_check_sees_all(const pdvi_outlet *outlet, const pdv_device *other) {
  if (!outlet->link->client->filters[outlet->link->task].count) return NULL;
  pdv_error *error = pdvi_outlet_check_sees(outlet, other);
  for (int i = 0; !error && i < other->component_count; i++)
    error = pdvi_outlet_check_sees_all(outlet, other->components[i]);
  return error;
}

pdv_error *pdvi_outlet_register(pdvi_outlet *outlet) {
  static const pdv_device_table table = {
      .size = sizeof table, .allocate = allocate, .free = free_block, .copy = copy};
  static const pdvi_proxy proxy = {pdvi_remote_kernel, pdvi_remote_is_brief, vacate,
                                   pdvi_remote_run_body};
  pdv_context *context = outlet->link->client->context;
  pdvi_name_text name = pdvi_name_format(&outlet->name);
  pdv_device_def def = {.name = name.text, .description = outlet->description, .state = outlet};
  pdv_device *device = NULL;
  pdv_error *error = pdvi_device_stage(context, &def, &table, &device);
  if (error) return error;
  device->proxy = &proxy;
  device->memory_cache_bytes = 1; /* the worker has a cache of its own */
  pthread_mutex_lock(&context->lock);
  error = pdvi_device_enlist(device);
  if (!error) outlet->device = pdv_device_retain(device);
  pthread_mutex_unlock(&context->lock);
  if (error) pdv_device_release(device);
  return error;
}
