#include "collective/span.h"

#include <string.h>

#include "runtime/fence.h"
#include "runtime/transfer.h"

pdvi_span pdvi_span_of(pdv_tensor *tensor) {
  return (pdvi_span){pdvi_tensor_on_host(tensor) ? tensor->array.data : NULL, tensor};
}

/* In place, the two are the same. */
static void copy_on_host(void *to, const void *from, size_t bytes) {
  if (to != from) memcpy(to, from, bytes);
}

pdv_error *pdvi_span_read(pdv_executor *executor, void *to, pdvi_span from, size_t offset,
                          size_t bytes) {
  if (!pdvi_span_on_host(from)) return pdvi_download(executor, to, from.tensor, offset, bytes);
  if (bytes) copy_on_host(to, (const char *)from.host + offset, bytes);
  return NULL;
}

pdv_error *pdvi_span_write(pdv_executor *executor, pdvi_span to, size_t offset, const void *from,
                           size_t bytes) {
  if (pdvi_span_on_host(to)) {
    if (bytes) copy_on_host((char *)to.host + offset, from, bytes);
    return NULL;
  }
  /* Several members write parts of one buffer at once, and it keeps only one write's fence. */
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_upload(executor, to.tensor, offset, from, bytes);
  if (!error) error = pdvi_queue_for(executor, to.tensor->device, &queue);
  return error ? error : pdvi_fence_drain(queue);
}

pdv_error *pdvi_span_copy(pdv_executor *executor, pdvi_span to, size_t to_offset, pdvi_span from,
                          size_t from_offset, size_t bytes) {
  if (!bytes) return NULL;
  if (pdvi_span_on_host(to))
    return pdvi_span_read(executor, (char *)to.host + to_offset, from, from_offset, bytes);
  if (pdvi_span_on_host(from))
    return pdvi_span_write(executor, to, to_offset, (const char *)from.host + from_offset, bytes);
  return pdvi_copy_range(executor, to.tensor, to_offset, from.tensor, from_offset, bytes);
}
