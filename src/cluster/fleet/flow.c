#include "cluster/fleet/flow.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/text.h"
#include "collective/layout.h"
#include "collective/span.h"
#include "runtime/context.h"
#include "runtime/executor.h"

/* Lower tags are left to other users of the post. */
enum { FIRST_TAG = 1000, LANES = 2 };
_Static_assert(FIRST_TAG + LANES * PDVI_MOST_FLOWS <= PDVI_TRANSFER_TAGS, "each flow needs tags");

/* A deadline or a cancellation ends a flow only after this much silence: it costs the cluster. */
#define LEAST_SILENCE_NANOSECONDS PDVI_SECOND

static const pdvi_member *first_member(const pdvi_flow *flow) {
  return &flow->call->requests[flow->parties[flow->self].ranks[0]].member;
}

void *pdvi_flow_allocate(pdvi_flow *flow, size_t count, size_t size) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) return NULL;
  pdvi_post_lock(flow->cluster);
  pdvi_block *block = pdvi_record_new(pdvi_hub_of(flow->call)->records, PDVI_CACHE_LINE + bytes);
  pdvi_post_unlock(flow->cluster);
  if (!block) return NULL;
  block->next = flow->block.next;
  flow->block.next = block;
  return (char *)block + PDVI_CACHE_LINE;
}

void pdvi_flow_spread(const pdvi_flow *flow, int item, size_t offset, const void *from,
                      size_t bytes) {
  const pdvi_party *self = &flow->parties[flow->self];
  for (int i = 0; bytes && i < self->count; i++) {
    char *to = (char *)pdvi_flow_item(flow, self->ranks[i], item)->out.host + offset;
    if (to != from) memcpy(to, from, bytes);
  }
}

void pdvi_flow_deliver(const pdvi_flow *flow, int item, const void *result) {
  const pdvi_party *self = &flow->parties[flow->self];
  bool is_scattered = flow->call->plan.leader->kind == PDV_REDUCESCATTER;
  for (int i = 0; i < self->count; i++) {
    const pdvi_item *own = pdvi_flow_item(flow, self->ranks[i], item);
    size_t size = pdv_dtype_size(own->dtype);
    pdvi_range part = is_scattered
                          ? pdvi_scattered_elements(own, self->ranks[i], flow->call->roll.size)
                          : (pdvi_range){0, own->count};
    if (part.count)
      memcpy(own->out.host, (const char *)result + (size_t)part.first * size,
             (size_t)part.count * size);
  }
}

void pdvi_flow_put(pdvi_flow *flow, int party, int lane, const void *data, size_t bytes,
                   pdvi_haul *out_haul) {
  const pdvi_party *to = &flow->parties[out_haul->party = party];
  pdvi_post_put(flow->cluster, to->process, to->tag + lane, data, bytes, &out_haul->transfer);
  flow->has_moved = true;
}

void pdvi_flow_get(pdvi_flow *flow, int party, int lane, void *data, size_t bytes,
                   pdvi_haul *out_haul) {
  pdvi_post_get(flow->cluster, flow->parties[out_haul->party = party].process,
                flow->parties[flow->self].tag + lane, data, bytes, &out_haul->transfer);
  flow->has_moved = true;
}

bool pdvi_flow_test(pdvi_flow *flow, pdvi_haul *hauls, int count) {
  for (pdvi_haul *haul = hauls; haul < hauls + count; haul++) {
    if (!haul->transfer.is_open) continue;
    if (!pdvi_post_test(flow->cluster, &haul->transfer)) {
      flow->awaited = haul->party;
      return false;
    }
    flow->has_moved = true;
  }
  return true;
}

static void list_parties(pdvi_flow *flow, int16_t *ranks) {
  const pdvi_bond *bond = pdvi_bond_of(flow->call);
  for (int index = 0; index < bond->voter_count; index++) {
    const pdvi_voter *voter = &bond->voters[index];
    pdvi_party party = {.process = voter->process, .voter = index, .ranks = ranks};
    for (int i = 0; i < voter->count; i++)
      if (!pdvi_entry_is_joined(pdvi_roll_at(&flow->call->roll, voter->ranks[i])))
        party.ranks[party.count++] = voter->ranks[i];
    for (int i = 0; i < party.count; i++)
      flow->party_of[party.ranks[i]] = (int16_t)flow->party_count;
    if (index == bond->self) flow->self = flow->party_count;
    if (party.count) flow->parties[flow->party_count++] = party;
    ranks += party.count;
  }
}

static const pdvi_course *choose_course(const pdvi_flow *flow) {
  const pdvi_entry *leader = flow->call->plan.leader;
  if (!pdvi_kind_reduces(leader->kind)) return &pdvi_copy_course;
  if (leader->reduction == PDV_ADASUM) return &pdvi_adasum_course;
  return pdvi_flow_may_sum(flow) ? &pdvi_sum_course : &pdvi_reduce_course;
}

static pdvi_flow *new_flow(pdvi_named_call *call) {
  pdvi_hub *hub = pdvi_hub_of(call);
  size_t party_bytes = (size_t)pdvi_bond_of(call)->voter_count * sizeof(pdvi_party);
  pdvi_flow *flow = pdvi_record_new(
      hub->records, sizeof *flow + party_bytes + 2 * (size_t)call->roll.size * sizeof(int16_t));
  if (!flow) return NULL;
  *flow = (pdvi_flow){.block = flow->block,
                      .call = call,
                      .cluster = hub->cluster,
                      .mover = {.roll = &call->roll, .plan = &call->plan, .shares = 1},
                      .chunk_bytes = pdvi_bond_of(call)->sitting->squad->chunk_bytes,
                      .tag_index = -1};
  flow->block.next = NULL;
  flow->party_of = (int16_t *)((char *)flow->parties + party_bytes);
  list_parties(flow, flow->party_of + call->roll.size);
  flow->course = choose_course(flow);
  return flow;
}

static pdv_error *take_tag(pdvi_flow *flow) {
  pdvi_hub *hub = pdvi_hub_of(flow->call);
  for (int tries = 0; tries < PDVI_MOST_FLOWS; tries++) {
    hub->last_tag = (hub->last_tag + 1) % PDVI_MOST_FLOWS;
    if (hub->tags_in_use[hub->last_tag]) continue;
    hub->tags_in_use[flow->tag_index = hub->last_tag] = true;
    return NULL;
  }
  return pdv_error_new(PDV_RESOURCE_EXHAUSTED, "at most %d calls move data at once",
                       PDVI_MOST_FLOWS);
}

/* `may_be_in_use`: by a transfer that will never be known to have ended. */
static void free_flow(pdvi_flow *flow, bool may_be_in_use) {
  pdvi_hub *hub = pdvi_hub_of(flow->call);
  if (flow->tag_index >= 0) hub->tags_in_use[flow->tag_index] = false;
  flow->call->ballot->flow = NULL;
  for (pdvi_block *block = &flow->block, *next; block; block = next) {
    next = block->next;
    if (may_be_in_use)
      pdvi_post_forsake(block);
    else
      pdvi_record_free_to(hub->records, block);
  }
}

static bool is_on_device(pdvi_span span) {
  return span.tensor && !pdvi_device_has_host_memory(span.tensor->device);
}

/* Gives a span that is on a device a stand-in on the host. */
static pdv_error *shadow(pdvi_flow *flow, pdvi_span *span, bool is_read, pdv_executor *executor) {
  if (pdvi_span_on_host(*span)) return NULL;
  size_t bytes = pdvi_tensor_bytes(span->tensor);
  void *copy = pdvi_flow_allocate(flow, bytes, 1);
  if (!copy) return pdvi_out_of_memory();
  pdv_error *error = is_read ? pdvi_span_read(executor, copy, *span, 0, bytes) : NULL;
  span->host = copy;
  return error;
}

static pdv_error *prepare_member(pdvi_flow *flow, int rank, pdv_executor *executor) {
  const pdvi_roll *roll = &flow->call->roll;
  const pdvi_entry *entry = pdvi_roll_at(roll, rank);
  pdv_error *error =
      pdvi_kind_gathers(entry->kind) ? pdvi_shape_gathered(roll, rank, executor) : NULL;
  bool is_read = entry->kind != PDV_BROADCAST || entry->root == rank;
  for (int i = 0; !error && !entry->on_host && i < entry->item_count; i++) {
    pdvi_item *item = pdvi_entry_item(entry, i);
    if (is_read) error = shadow(flow, &item->in, true, executor);
    if (!error) error = shadow(flow, &item->out, false, executor);
  }
  return error;
}

static pdv_error *finish_member(pdvi_flow *flow, int rank, pdv_executor *executor) {
  const pdvi_entry *entry = pdvi_roll_at(&flow->call->roll, rank);
  int64_t *out_rows = flow->call->requests[rank].out_rows;
  if (out_rows) pdvi_list_received(&flow->call->roll, rank, out_rows);
  pdv_error *error = NULL;
  for (int i = 0; !error && !entry->on_host && i < entry->item_count; i++) {
    pdvi_span out = pdvi_entry_item(entry, i)->out;
    if (is_on_device(out))
      error = pdvi_span_write(executor, (pdvi_span){.tensor = out.tensor}, 0, out.host,
                              pdvi_tensor_bytes(out.tensor));
  }
  return error;
}

/* Takes `error`. */
static pdv_error *locate(const pdvi_named_call *call, pdv_error *error, int rank) {
  pdvi_label label = pdvi_named_label(call, pdvi_kind_name(call->plan.leader->kind));
  return pdvi_error_locate(error, pdvi_format_label(&label).text, NULL,
                           pdvi_roll_replica(&call->roll, rank));
}

typedef pdv_error *member_fn(pdvi_flow *flow, int rank, pdv_executor *executor);

/* The members' own executors are theirs alone, and this may be any thread. */
static pdv_error *for_each_member(pdvi_flow *flow, member_fn *function) {
  const pdvi_party *self = &flow->parties[flow->self];
  pdv_executor *executor = NULL;
  pdv_error *error = NULL;
  for (int i = 0; !error && i < self->count; i++) {
    const pdvi_entry *entry = pdvi_roll_at(&flow->call->roll, self->ranks[i]);
    bool needs_one = !entry->on_host || (pdvi_kind_gathers(entry->kind) && !entry->has_buffers);
    if (needs_one && !executor) executor = pdvi_executor_borrow(first_member(flow)->context);
    error =
        needs_one && !executor ? pdvi_out_of_memory() : function(flow, self->ranks[i], executor);
    if (error) error = locate(flow->call, error, self->ranks[i]);
  }
  if (executor) pdvi_executor_return(executor);
  return error;
}

static pdv_error *prepare(pdvi_flow *flow) {
  pdvi_named_call *call = flow->call;
  const pdvi_entry *leader = call->plan.leader;
  pdvi_label label = pdvi_named_label(call, pdvi_kind_name(leader->kind));
  pdv_error *error = take_tag(flow);
  if (!error && call->plan.any_buffers)
    error =
        pdvi_check_buffers(&call->roll, leader->item_count, &label, call->circle->link->records);
  pdvi_post_unlock(flow->cluster);
  if (!error) error = for_each_member(flow, prepare_member);
  call->plan.all_on_host = true;
  call->plan.among_siblings = false;
  pdvi_float_mode mode = pdvi_float_mode_enter();
  if (!error) error = flow->course->prepare(flow);
  pdvi_float_mode_leave(mode);
  pdvi_post_lock(flow->cluster);
  return error;
}

/* Takes the flow as far as READY, or tells the others why not. */
static pdv_error *set_out(pdvi_named_call *call) {
  pdvi_flow *flow = call->ballot->flow = new_flow(call);
  pdv_error *error = flow ? prepare(flow) : pdvi_out_of_memory();
  pdvi_writer message;
  pdvi_ballot_begin(call, error ? PDVI_NEWS_FAILURE : PDVI_NEWS_READY, &message);
  if (error) {
    const pdvi_bond *bond = pdvi_bond_of(call);
    if (pdv_error_replica(error) < 0)
      error = locate(call, error, bond->voters[bond->self].ranks[0]);
    pdvi_put_error(&message, error);
  } else {
    struct pdvi_vote *own = &call->ballot->votes[pdvi_bond_of(call)->self];
    own->is_ready = flow->has_moved = true;
    pdvi_put_i32(&message, own->tag = flow->tag_index);
  }
  pdvi_ballot_broadcast(call, &message);
  return error;
}

static pdv_error *await_ready(pdvi_flow *flow) {
  const pdvi_ballot *ballot = flow->call->ballot;
  flow->awaited = -1;
  for (int i = 0; i < flow->party_count; i++) {
    pdvi_party *party = &flow->parties[i];
    party->tag = FIRST_TAG + LANES * ballot->votes[party->voter].tag;
    if (ballot->votes[party->voter].is_ready) continue;
    pdv_error *loss =
        ballot->setback ? ballot->setback : pdvi_post_check(flow->cluster, party->process);
    if (loss) return pdv_error_retain(loss);
    flow->awaited = i;
  }
  flow->is_under_way = flow->awaited < 0;
  return NULL;
}

/* With what code a member here would give up the wait by now; or PDV_OK. */
static pdv_code impatience(const pdvi_flow *flow, int64_t now) {
  const pdvi_party *self = &flow->parties[flow->self];
  int64_t deadline = pdvi_after(flow->silent_since, pdvi_cluster_options(flow->cluster)->seconds);
  for (int i = 0; i < self->count; i++) {
    const pdvi_member *member = &flow->call->requests[self->ranks[i]].member;
    pdv_error *cancellation = pdvi_member_cancellation(member, false);
    pdv_code code = pdv_error_code(cancellation);
    pdv_error_release(cancellation);
    if (code != PDV_OK) return code;
    double seconds = member->context->options.collective_seconds;
    deadline = pdvi_sooner(deadline, member->deadline != PDVI_NEVER
                                         ? member->deadline
                                         : pdvi_after(flow->silent_since, seconds));
  }
  return now < deadline ? PDV_OK : PDV_DEADLINE_EXCEEDED;
}

/* The others may be half way, and so there is no giving up but for good. */
static void watch_silence(pdvi_flow *flow) {
  if (flow->has_moved) flow->silent_since = 0;
  if (flow->has_moved) return;
  int64_t now = pdvi_now();
  if (!flow->silent_since) flow->silent_since = now;
  if (now - flow->silent_since < LEAST_SILENCE_NANOSECONDS) return;
  pdv_code code = impatience(flow, now);
  if (code == PDV_OK) return;
  const pdvi_named_call *call = flow->call;
  pdvi_label label = pdvi_named_label(call, pdvi_kind_name(call->plan.leader->kind));
  char who[32] = "another process";
  int replica = -1;
  if (flow->awaited >= 0) {
    pdvi_text text = pdvi_text_in(who, sizeof who);
    pdvi_text_add(&text, "process %d", flow->parties[flow->awaited].process);
    replica = pdvi_roll_replica(&call->roll, flow->parties[flow->awaited].ranks[0]);
  }
  pdvi_post_break(flow->cluster,
                  pdvi_error_located(code, replica,
                                     "%s: no data has moved for %.1f s; process %d waits for %s",
                                     pdvi_format_label(&label).text,
                                     (double)(now - flow->silent_since) / PDVI_SECOND,
                                     flow->parties[flow->self].process, who));
}

static bool move_data(pdvi_flow *flow, pdv_error **out_error) {
  pdvi_post_unlock(flow->cluster);
  pdvi_float_mode mode = pdvi_float_mode_enter();
  bool is_done = flow->course->advance(flow);
  pdvi_float_mode_leave(mode);
  if (is_done) *out_error = for_each_member(flow, finish_member);
  pdvi_post_lock(flow->cluster);
  return is_done;
}

bool pdvi_flow_advance(pdvi_named_call *call, bool *out_moved, pdv_error **out_error) {
  pdv_error *error = call->ballot->flow ? NULL : set_out(call);
  pdvi_flow *flow = call->ballot->flow;
  if (!error && !flow->is_under_way) error = await_ready(flow);
  bool is_over = error || (flow->is_under_way && move_data(flow, &error));
  pdv_error *breakage = NULL;
  if (!is_over) {
    watch_silence(flow);
    *out_moved |= flow->has_moved;
    flow->has_moved = false;
    breakage = pdvi_post_check(flow->cluster, flow->parties[flow->self].process);
    if (!breakage) return false;
    error = pdv_error_retain(breakage);
  }
  /* MPI's own sum may have begun before all were known here to be ready. */
  if (flow)
    free_flow(flow, breakage || (error && flow->course == &pdvi_sum_course &&
                                 pdvi_post_check(flow->cluster, call->assembly->fleet->process)));
  *out_error = error;
  return true;
}
