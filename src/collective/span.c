#include "collective/span.h"

#include <string.h>

#include "runtime/fence.h"
#include "runtime/transfer.h"

pdvi_span pdvi_span_of(pdv_tensor *tensor) {
  return pdvi_tensor_on_host(tensor) ? (pdvi_span){.host = tensor->array.data}
                                     : (pdvi_span){.tensor = tensor};
}

pdv_error *pdvi_span_read(pdv_executor *executor, void *to, pdvi_span from, size_t offset,
                          size_t bytes) {
  if (from.tensor) return pdvi_download(executor, to, from.tensor, offset, bytes);
  if (bytes) memcpy(to, (const char *)from.host + offset, bytes);
  return NULL;
}

pdv_error *pdvi_span_write(pdv_executor *executor, pdvi_span to, size_t offset, const void *from,
                           size_t bytes) {
  if (!to.tensor) {
    if (bytes) memcpy((char *)to.host + offset, from, bytes);
    return NULL;
  }
  /* Several members write parts of one buffer at once, and it keeps only one write's fence. */
  pdvi_queue *queue = NULL;
  pdv_error *error = pdvi_upload(executor, to.tensor, offset, from, bytes);
  if (!error) error = pdvi_queue_for(executor, to.tensor->device, &queue);
  return error ? error : pdvi_fence_drain(queue);
}
