/* Broadcast, allgather and alltoall. Rows go straight from an input to an output; where all outputs
 * are the same, to the first in each process, and the others are copied from that. */
#include "base/error.h"
#include "cluster/fleet/flow.h"
#include "collective/layout.h"

static size_t row_bytes_of(const pdvi_item *item) {
  return (size_t)pdvi_item_row_length(item) * pdv_dtype_size(item->dtype);
}

static pdvi_range rows_sent(const pdvi_flow *flow, int from, int to, int item) {
  const pdvi_entry *leader = flow->call->plan.leader;
  if (leader->kind != PDV_BROADCAST) return pdvi_rows_sent(&flow->call->roll, from, to, item);
  return (pdvi_range){0, from == leader->root ? pdvi_item_rows(pdvi_entry_item(leader, item)) : 0};
}

/* How many of the party's members get rows of their own from other processes. */
static int receivers_in(const pdvi_flow *flow, const pdvi_party *party) {
  return flow->call->plan.leader->kind == PDV_ALLTOALL ? party->count : 1;
}

static void list_puts(pdvi_flow *flow, int index, int item) {
  const pdvi_party *self = &flow->parties[flow->self];
  const pdvi_party *party = &flow->parties[index];
  for (int to = 0; to < receivers_in(flow, party); to++) {
    for (int from = 0; from < self->count; from++) {
      const pdvi_item *source = pdvi_flow_item(flow, self->ranks[from], item);
      pdvi_range rows = rows_sent(flow, self->ranks[from], party->ranks[to], item);
      size_t row_bytes = row_bytes_of(source);
      if (rows.count && row_bytes)
        pdvi_batch_put(flow->state, index, (char *)source->in.host + (size_t)rows.first * row_bytes,
                       (size_t)rows.count * row_bytes);
    }
  }
}

/* Calls `visit` for each run of rows in that member's output. */
typedef void run_fn(pdvi_flow *flow, int item, int from, size_t from_offset, int to, size_t offset,
                    size_t bytes);

static void for_each_run(pdvi_flow *flow, int to, int item, run_fn *visit) {
  size_t row_bytes = row_bytes_of(pdvi_flow_item(flow, to, item));
  size_t offset = 0;
  for (int from = 0; row_bytes && from < flow->call->roll.size; from++) {
    pdvi_range rows = rows_sent(flow, from, to, item);
    size_t bytes = (size_t)rows.count * row_bytes;
    if (bytes) visit(flow, item, from, (size_t)rows.first * row_bytes, to, offset, bytes);
    offset += bytes;
  }
}

static void list_get(pdvi_flow *flow, int item, int from, size_t from_offset, int to, size_t offset,
                     size_t bytes) {
  (void)from_offset;
  if (flow->party_of[from] != flow->self)
    pdvi_batch_get(flow->state, flow->party_of[from],
                   (char *)pdvi_flow_item(flow, to, item)->out.host + offset, bytes);
}

static void copy_here(pdvi_flow *flow, int item, int from, size_t from_offset, int to,
                      size_t offset, size_t bytes) {
  bool is_here = flow->party_of[from] == flow->self;
  if (!is_here && flow->call->plan.leader->kind == PDV_ALLTOALL) return;
  const char *source =
      is_here ? (char *)pdvi_flow_item(flow, from, item)->in.host + from_offset
              : (char *)pdvi_flow_item(flow, flow->parties[flow->self].ranks[0], item)->out.host +
                    offset;
  char *target = (char *)pdvi_flow_item(flow, to, item)->out.host + offset;
  if (target != source) memcpy(target, source, bytes);
}

static pdv_error *prepare(pdvi_flow *flow) {
  const pdvi_party *self = &flow->parties[flow->self];
  int item_count = flow->call->plan.leader->item_count;
  size_t spans = 0;
  for (const pdvi_party *party = flow->parties; party < flow->parties + flow->party_count; party++)
    spans +=
        (size_t)(receivers_in(flow, party) * self->count + receivers_in(flow, self) * party->count);
  flow->state = pdvi_batch_new(flow, spans * (size_t)item_count);
  if (!flow->state) return pdvi_out_of_memory();
  for (int item = 0; item < item_count; item++) {
    for (int index = 0; index < flow->party_count; index++)
      if (index != flow->self) list_puts(flow, index, item);
    for (int to = 0; to < receivers_in(flow, self); to++)
      for_each_run(flow, self->ranks[to], item, list_get);
  }
  return NULL;
}

static bool advance(pdvi_flow *flow) {
  if (!pdvi_batch_advance(flow->state)) return false;
  const pdvi_party *self = &flow->parties[flow->self];
  for (int item = 0; item < flow->call->plan.leader->item_count; item++)
    for (int to = 0; to < self->count; to++) for_each_run(flow, self->ranks[to], item, copy_here);
  return true;
}

const pdvi_course pdvi_copy_course = {prepare, advance};
