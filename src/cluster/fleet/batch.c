/* Transfers of any size: cut into chunks, of which a few are open to or from each party at a time.
 */
#include "cluster/fleet/flow.h"

enum { WINDOW = 8 };

typedef struct span {
  struct span *next;
  char *data;
  size_t bytes;
} span;

typedef struct stream {
  span *first;
  span *last;
  unsigned started;
  unsigned finished;
  pdvi_haul hauls[WINDOW];
} stream;

struct pdvi_batch {
  pdvi_flow *flow;
  span *spans;
  size_t span_count;
  stream streams[]; /* for each party, from it and then to it */
};

pdvi_batch *pdvi_batch_new(pdvi_flow *flow, size_t capacity) {
  size_t bytes = sizeof(pdvi_batch) + 2 * (size_t)flow->party_count * sizeof(stream);
  pdvi_batch *batch = pdvi_flow_allocate(flow, bytes, 1);
  if (!batch) return NULL;
  memset(batch, 0, bytes);
  batch->flow = flow;
  batch->spans = pdvi_flow_allocate(flow, capacity, sizeof(span));
  return batch->spans ? batch : NULL;
}

static void add(pdvi_batch *batch, stream *to, void *data, size_t bytes) {
  if (!bytes) return;
  span *added = &batch->spans[batch->span_count++];
  *added = (span){NULL, data, bytes};
  *(to->first ? &to->last->next : &to->first) = added;
  to->last = added;
}

void pdvi_batch_get(pdvi_batch *batch, int party, void *data, size_t bytes) {
  add(batch, &batch->streams[2 * party], data, bytes);
}

void pdvi_batch_put(pdvi_batch *batch, int party, const void *data, size_t bytes) {
  add(batch, &batch->streams[2 * party + 1], (void *)data, bytes);
}

static bool advance_stream(pdvi_flow *flow, stream *self, int party, bool is_put) {
  size_t most = flow->chunk_bytes ? flow->chunk_bytes : PDVI_LARGEST_MESSAGE;
  while (self->first && self->started - self->finished < WINDOW) {
    span *next = self->first;
    size_t bytes = next->bytes < most ? next->bytes : most;
    pdvi_haul *haul = &self->hauls[self->started++ % WINDOW];
    if (is_put)
      pdvi_flow_put(flow, party, 0, next->data, bytes, haul);
    else
      pdvi_flow_get(flow, party, 0, next->data, bytes, haul);
    next->data += bytes;
    if (!(next->bytes -= bytes)) self->first = next->next;
  }
  while (self->finished != self->started &&
         pdvi_flow_test(flow, &self->hauls[self->finished % WINDOW], 1))
    self->finished++;
  return !self->first && self->finished == self->started;
}

bool pdvi_batch_advance(pdvi_batch *batch) {
  pdvi_flow *flow = batch->flow;
  bool is_done = true;
  pdvi_post_lock(flow->cluster);
  /* Each starts with its neighbour, so that not all turn to one party at once. */
  for (int step = 1; step < flow->party_count; step++) {
    int party = (flow->self + step) % flow->party_count;
    is_done &= advance_stream(flow, &batch->streams[2 * party + 1], party, true);
    is_done &= advance_stream(flow, &batch->streams[2 * party], party, false);
  }
  pdvi_post_unlock(flow->cluster);
  if (is_done) batch->span_count = 0;
  return is_done;
}
