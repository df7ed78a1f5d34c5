/* Bulk data, straight between the callers' memory. */
#include "base/error.h"
#include "cluster/state.h"

void pdvi_channel_fail(pdv_cluster *cluster, const char *reason) {
  pdvi_post_break(cluster, pdv_error_new(PDV_UNAVAILABLE, "%s failed in process %d: %s",
                                         cluster->table->name, cluster->facts.rank, reason));
}

/* Only the lock's holder writes, and so needs no locked instruction. */
static void count_open_bytes(pdv_cluster *cluster, int64_t change) {
  int64_t bytes = atomic_load_explicit(&cluster->open_bytes, memory_order_relaxed);
  atomic_store_explicit(&cluster->open_bytes, bytes + change, memory_order_relaxed);
  atomic_store_explicit(&cluster->transfers_changed_at, 0, memory_order_relaxed);
}

/* False if the channel may not be called, which leaves the transfer open for good. */
static bool begin(pdv_cluster *cluster, size_t bytes, bool is_receive, pdvi_transfer *transfer) {
  *transfer = (pdvi_transfer){.bytes = bytes, .is_open = true, .is_receive = is_receive};
  if (cluster->channel) count_open_bytes(cluster, (int64_t)bytes);
  return cluster->channel;
}

void pdvi_transfer_send(pdv_cluster *cluster, int to, int tag, const void *data, size_t bytes,
                        pdvi_transfer *out_transfer) {
  if (!begin(cluster, bytes, false, out_transfer)) return;
  pdvi_channel_did(cluster, cluster->table->send(cluster->channel, to, tag, data, bytes,
                                                 &out_transfer->request));
}

void pdvi_transfer_receive(pdv_cluster *cluster, int from, int tag, void *data, size_t bytes,
                           pdvi_transfer *out_transfer) {
  if (!begin(cluster, bytes, true, out_transfer)) return;
  pdvi_channel_did(cluster, cluster->table->receive(cluster->channel, from, tag, data, bytes,
                                                    &out_transfer->request));
}

void pdvi_post_put(pdv_cluster *cluster, int to, int tag, const void *data, size_t bytes,
                   pdvi_transfer *out_transfer) {
  pdvi_transfer_send(cluster, to, PDVI_FIRST_TRANSFER_TAG + tag, data, bytes, out_transfer);
}

void pdvi_post_get(pdv_cluster *cluster, int from, int tag, void *data, size_t bytes,
                   pdvi_transfer *out_transfer) {
  pdvi_transfer_receive(cluster, from, PDVI_FIRST_TRANSFER_TAG + tag, data, bytes, out_transfer);
}

void pdvi_post_sum(pdv_cluster *cluster, void *data, size_t bytes, pdv_dtype dtype,
                   pdvi_transfer *out_transfer) {
  if (!begin(cluster, bytes, false, out_transfer)) return;
  pdvi_channel_did(
      cluster, cluster->table->sum(cluster->channel, data, bytes, dtype, &out_transfer->request));
}

bool pdvi_post_test(pdv_cluster *cluster, pdvi_transfer *transfer) {
  if (!transfer->is_open) return true;
  if (!cluster->channel) return false;
  bool is_done = false;
  pdv_channel_arrival arrival = {.bytes = transfer->bytes};
  const char *failure = cluster->table->test(cluster->channel, transfer->request, &is_done,
                                             transfer->is_receive ? &arrival : NULL);
  if (!pdvi_channel_did(cluster, failure) || !is_done) return false;
  if (arrival.bytes != transfer->bytes) {
    pdvi_post_break(
        cluster, pdv_error_new(PDV_DATA_LOSS,
                               "data from process %d to process %d was cut: %zu bytes of %zu came",
                               arrival.from, cluster->facts.rank, arrival.bytes, transfer->bytes));
    return false;
  }
  transfer->is_open = false;
  count_open_bytes(cluster, -(int64_t)transfer->bytes);
  return true;
}

pdv_error *pdv_cluster_channel_sum(pdv_cluster *cluster, const void *from, void *to, size_t bytes,
                                   pdv_dtype dtype, int64_t times) {
  if (!cluster || !from || !to) return pdvi_null_argument(__func__, "cluster, from or to");
  if ((dtype != PDV_FLOAT32 && dtype != PDV_FLOAT64) || bytes > PDVI_LARGEST_MESSAGE ||
      bytes % pdv_dtype_size(dtype))
    return pdv_error_new(PDV_INVALID_ARGUMENT, "%s takes up to 1 GiB of float32 or float64",
                         __func__);
  pdvi_post_lock(cluster);
  for (int64_t i = 0; i < times && !cluster->ended; i++)
    pdvi_channel_did(cluster,
                     cluster->table->sum_and_wait(cluster->channel, from, to, bytes, dtype));
  pdv_error *error = pdv_error_retain(cluster->ended);
  pdvi_post_unlock(cluster);
  return error;
}

/* There if the program has LeakSanitizer, however this library was built. */
void __lsan_ignore_object(const void *memory) /* NOLINT(bugprone-reserved-identifier,cert-*) */
    __attribute__((weak, visibility("default")));

void pdvi_post_forsake(void *memory) {
  if (memory && __lsan_ignore_object) __lsan_ignore_object(memory);
}
