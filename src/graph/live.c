#include "graph/live.h"

#include "base/error.h"
#include "base/text.h"

enum { LISTED = 8, LIST_BYTES = 2048 };

typedef struct live_tensor {
  const pdvi_step *step;
  int output;
  const pdv_device *device;
  size_t bytes;
} live_tensor;

typedef struct census {
  live_tensor largest[LISTED + 1]; /* the last is only room to push one out */
  int count;
  size_t bytes;
} census;

size_t pdvi_whole_tensor_bytes(const pdv_tensor *tensor) {
  pdv_tensor *const *parts = pdvi_tensor_parts(tensor);
  size_t bytes = parts ? 0 : pdvi_tensor_bytes(tensor);
  for (int i = 0; parts && i < tensor->device->component_count; i++)
    bytes += pdvi_whole_tensor_bytes(parts[i]);
  return bytes;
}

static void count_in(census *live, live_tensor tensor) {
  int at = live->count < LISTED ? live->count : LISTED;
  for (; at && live->largest[at - 1].bytes < tensor.bytes; at--)
    live->largest[at] = live->largest[at - 1];
  live->largest[at] = tensor;
  live->count++;
  live->bytes += tensor.bytes;
}

static void describe(const census *live, pdvi_text *text) {
  pdvi_text_add(text, "Live tensors: %d, of %zu bytes", live->count, live->bytes);
  for (int i = 0; i < live->count && i < LISTED; i++) {
    const live_tensor *tensor = &live->largest[i];
    const char *name = tensor->step->node ? tensor->step->node->name : NULL;
    if (name)
      pdvi_text_add(text, "; \"%.100s:%d\"", name, tensor->output);
    else
      pdvi_text_add(text, "; a %s", pdvi_step_op_name(tensor->step));
    pdvi_text_add(text, " has %zu on %s", tensor->bytes, tensor->device->short_name.text);
  }
  if (live->count > LISTED) pdvi_text_add(text, "; and %d more", live->count - LISTED);
}

pdv_error *pdvi_list_live_tensors(pdv_error *error, const pdvi_plan *plan, pdv_tensor *const *slots,
                                  pdvi_step *const *steps, int count) {
  if (pdv_error_code(error) != PDV_RESOURCE_EXHAUSTED) return error;
  bool *is_counted = pdvi_allocate_zeroed((size_t)plan->slot_count * sizeof *is_counted);
  if (!is_counted) return error;
  census live = {0};
  while (count--) {
    const pdvi_step *step = steps[count];
    for (int i = 0; i < step->output_count; i++) {
      int slot = step->outputs[i];
      if (slot == PDVI_NONE || !slots[slot] || is_counted[slot]) continue;
      is_counted[slot] = true;
      count_in(&live,
               (live_tensor){step, i, slots[slot]->device, pdvi_whole_tensor_bytes(slots[slot])});
    }
  }
  pdvi_free(is_counted);
  char list[LIST_BYTES];
  pdvi_text text = pdvi_text_in(list, sizeof list);
  describe(&live, &text);
  pdv_error *listed = pdvi_error_located(PDV_RESOURCE_EXHAUSTED, pdv_error_replica(error), "%s. %s",
                                         pdv_error_message(error), list);
  return listed == pdvi_out_of_memory() ? error : pdvi_error_first(listed, error);
}
