#include "collective/siblings.h"

#include <pardev/combine.h>

#include "base/error.h"
#include "collective/tree.h"
#include "runtime/transfer.h"

pdv_error *pdvi_siblings_offer(pdvi_entry *entry, pdv_executor *executor) {
  pdv_device *device = pdvi_entry_sibling(entry);
  if (!device) return NULL;
  pdvi_queue *queue = NULL;
  pdvi_fence *earlier = entry->handover.ready;
  pdv_error *error = pdvi_queue_for(executor, device, &queue);
  if (!error) error = pdvi_fence_wait(queue, earlier, true);
  if (error) return error;
  error = pdvi_fence_record(queue, &entry->handover.ready);
  pdvi_fence_release(earlier);
  return error;
}

/* A member's part in a call. Those that have joined have no queue in it, and so no share. */
typedef struct share {
  const pdvi_mover *mover;
  pdvi_queue *queue;
  int index; /* among the members that have not joined */
  int count;
} share;

static pdv_location location_of(const pdv_tensor *tensor, int64_t element) {
  return (pdv_location){tensor->device->state, tensor->array.data,
                        (size_t)element * pdv_dtype_size(tensor->array.dtype)};
}

/* The elements of an item's result that a member gets. */
static pdvi_range elements_for(const pdvi_roll *roll, int rank, int index) {
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  const pdvi_item *item = pdvi_entry_item(entry, index);
  return entry->kind == PDV_ALLREDUCE ? (pdvi_range){0, item->count}
                                      : pdvi_scattered_elements(item, rank, roll->size);
}

/* Reduces those elements of an item into every output that gets some of them. */
static pdv_error *combine(const share *own, int index, pdvi_range elements) {
  const pdvi_roll *roll = own->mover->roll;
  const pdvi_entry *leader = own->mover->plan->leader;
  pdv_dtype dtype = pdvi_entry_item(leader, index)->dtype;
  pdv_operand operands[PDV_MAX_OPERANDS];
  pdv_destination destinations[PDV_MAX_OPERANDS];
  pdv_combination combination = {.size = sizeof combination,
                                 .dtype = dtype,
                                 .reduction = leader->reduction,
                                 .any_order = leader->any_order,
                                 .count = elements.count,
                                 .postscale = leader->postscale,
                                 .divisor = pdvi_divisor(roll, own->mover->plan, dtype),
                                 .operands = operands,
                                 .operand_count = roll->size,
                                 .destinations = destinations};
  for (int rank = 0; rank < roll->size; rank++) {
    const pdvi_entry *entry = pdvi_roll_at(roll, rank);
    operands[rank] = (pdv_operand){.scale = entry->weight * entry->prescale};
    if (pdvi_entry_is_joined(entry)) continue;
    const pdvi_item *item = pdvi_entry_item(entry, index);
    if (entry->weight != 0) operands[rank].at = location_of(item->in.tensor, elements.first);
    pdvi_range wanted = elements_for(roll, rank, index);
    pdvi_range given = pdvi_overlap_of(wanted, elements);
    if (given.count > 0)
      destinations[combination.destination_count++] =
          (pdv_destination){location_of(item->out.tensor, given.first - wanted.first),
                            given.first - elements.first, given.count};
  }
  if (!combination.destination_count) return NULL;
  pdv_device *device = own->queue->device;
  return device->table.combine(device->state, own->queue->handle, &combination);
}

/* Adasum needs sums over a whole item, so the shares take items in turn. With `any_order` the back
 * end divides the work as it likes, so the first share hands over all of it. */
static pdv_error *reduce(const share *own) {
  const pdvi_mover *mover = own->mover;
  const pdvi_entry *leader = mover->plan->leader;
  pdvi_slice slice = pdvi_slice_of(leader, own->index, own->count);
  pdv_error *error = NULL;
  for (int i = 0; !error && i < leader->item_count; i++) {
    const pdvi_item *item = pdvi_entry_item(leader, i);
    pdvi_range elements;
    if (leader->any_order)
      elements = (pdvi_range){0, own->index == 0 ? item->count : 0};
    else if (leader->reduction == PDV_ADASUM)
      elements = (pdvi_range){0, i % own->count == own->index ? item->count : 0};
    else if (leader->kind == PDV_ALLREDUCE)
      elements = pdvi_slice_next(&slice, item);
    else
      elements = elements_for(mover->roll, mover->share, i);
    if (elements.count > 0) error = combine(own, i, elements);
  }
  return error;
}

static pdv_error *pull(void *queue, pdvi_span to, size_t to_offset, pdvi_span from,
                       size_t from_offset, size_t bytes) {
  return pdvi_copy_unfenced(queue, to.tensor, to_offset, from.tensor, from_offset, bytes);
}

/* Every share counts as reading every input. So bad data on one replica stops them all, and not
 * only those that it reaches. */
static pdv_error *queue_work(const share *own) {
  const pdvi_mover *mover = own->mover;
  pdv_error *error = NULL;
  for (int rank = 0; !error && rank < mover->roll->size; rank++) {
    const pdvi_entry *entry = pdvi_roll_at(mover->roll, rank);
    if (!pdvi_entry_is_joined(entry))
      error = pdvi_fence_wait(own->queue, entry->handover.ready, true);
  }
  if (error) return error;
  if (pdvi_kind_reduces(mover->plan->leader->kind)) return reduce(own);
  return pdvi_fill_outputs(mover, mover->share, pull, own->queue);
}

pdv_error *pdvi_siblings_move(const pdvi_mover *mover) {
  pdvi_entry *entry = (pdvi_entry *)pdvi_roll_at(mover->roll, mover->share);
  if (pdvi_entry_is_joined(entry)) return NULL;
  share own = {.mover = mover};
  for (int rank = 0; rank < mover->roll->size; rank++) {
    if (rank == mover->share) own.index = own.count;
    own.count += !pdvi_entry_is_joined(pdvi_roll_at(mover->roll, rank));
  }
  pdv_error *error = pdvi_queue_for(mover->executor, entry->handover.device, &own.queue);
  if (error) return error;
  error = queue_work(&own);
  /* A share that failed may have queued work before it did. */
  error = pdvi_error_first(error, pdvi_fence_record(own.queue, &entry->handover.done));
  for (int i = 1; i < own.count; i++) pdvi_fence_retain(entry->handover.done);
  return error;
}

pdv_error *pdvi_siblings_follow(const pdvi_roll *roll, int rank, pdv_executor *executor,
                                bool did_own_share) {
  const pdvi_entry *own = pdvi_roll_at(roll, rank);
  /* With `any_order` a share's own work can go wrong, long after it was queued. */
  bool reads = !did_own_share || own->any_order;
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(executor, own->handover.device, &queue);
  for (int from = 0; from < roll->size; from++) {
    const pdvi_entry *entry = pdvi_roll_at(roll, from);
    if (pdvi_entry_is_joined(entry)) continue;
    if (!error) error = pdvi_fence_wait(queue, entry->handover.done, reads);
    /* The member's buffers must outlast the share, so if its queue cannot wait the host does. */
    if (error) pdvi_fence_await(entry->handover.done);
    pdvi_fence_release(entry->handover.done);
  }
  return error;
}

pdv_error *pdvi_siblings_before(const pdvi_entry *entry, pdv_executor *executor) {
  pdv_device *device = pdvi_entry_sibling(entry);
  if (!device) return NULL;
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_queue_for(executor, device, &queue);
  for (int i = 0; !error && i < entry->item_count; i++)
    error = pdvi_fence_before(queue, pdvi_entry_item(entry, i)->in.tensor, PDVI_READ);
  return error;
}

pdv_error *pdvi_siblings_after(const pdvi_entry *entry, pdv_executor *executor) {
  pdvi_queue *queue = NULL;
  pdvi_fence *fence = NULL;
  pdv_error *error = pdvi_queue_for(executor, entry->handover.device, &queue);
  if (!error) error = pdvi_fence_record(queue, &fence);
  for (int i = 0; fence && i < entry->item_count; i++) {
    pdvi_fence_after(queue, fence, pdvi_entry_item(entry, i)->in.tensor, PDVI_READ);
    pdvi_fence_after(queue, fence, pdvi_entry_item(entry, i)->out.tensor, PDVI_WRITE);
  }
  pdvi_fence_release(fence);
  return error;
}
