#include "collective/named_call.h"

#include <string.h>

#include "base/error.h"
#include "base/hash.h"
#include "collective/link.h"

static pdvi_named_call **bucket_of(pdvi_named_calls *calls, const pdvi_title *title) {
  if (title->sort != PDVI_NAMED_CALL) return &calls->unnamed;
  if (!calls->bucket_count) memset(calls->buckets, 0, sizeof calls->buckets);
  calls->bucket_count = PDVI_NAME_BUCKETS;
  return &calls->buckets[pdvi_hash_text(title->name) % PDVI_NAME_BUCKETS];
}

pdvi_named_call *pdvi_named_bucket(const pdvi_assembly *assembly, const pdvi_title *title) {
  return assembly->named ? *bucket_of(assembly->named, title) : NULL;
}

static pdvi_named_call *call_after(const pdvi_named_calls *calls, const pdvi_named_call *call) {
  pdvi_named_call *next = call ? call->next : calls->unnamed;
  ptrdiff_t bucket = call && call->bucket != &calls->unnamed ? call->bucket - calls->buckets : -1;
  while (!next && ++bucket < calls->bucket_count) next = calls->buckets[bucket];
  return next;
}

pdvi_named_call *pdvi_named_next(const pdvi_assembly *assembly, const pdvi_named_call *call) {
  return assembly->named ? call_after(assembly->named, call) : NULL;
}

/* Records that are chained to its block, as the annexes of remote entries are, go with it. */
static void free_call(pdvi_named_call *call) {
  if (call->error) pdv_error_release(call->error);
  for (pdvi_block *kept = call->block.next, *next; kept; kept = next) {
    next = kept->next;
    pdvi_record_free(kept);
  }
  pdvi_record_free_to(call->circle->link ? call->circle->link->records : NULL, call);
}

void pdvi_named_destroy(pdvi_named_calls *calls) {
  for (pdvi_named_call *call = calls ? call_after(calls, NULL) : NULL, *next; call; call = next) {
    next = call_after(calls, call);
    free_call(call);
  }
  pdvi_record_free(calls);
}

void pdvi_named_drop_hold(pdvi_named_call *call) {
  if (--call->holds) return;
  pdvi_named_call **link = call->bucket;
  while (*link != call) link = &(*link)->next;
  *link = call->next;
  free_call(call);
}

void pdvi_named_arrive(pdvi_named_call *call, int rank) {
  atomic_store_explicit(&call->requests[rank].has_arrived, true, memory_order_release);
  if (!--call->missing && atomic_load(&call->stage) == PDVI_GATHERING)
    call->latest = pdvi_roll_replica(&call->roll, rank);
}

void pdvi_named_arrive_joined(pdvi_named_call *call, int rank) {
  pdvi_entry_set_joined(&call->requests[rank].entry, 0);
  pdvi_named_arrive(call, rank);
}

bool pdvi_named_stands_in(pdvi_circle *circle, int rank, const pdvi_title *title) {
  if (!circle->link) return pdvi_circle_has_joined(circle, rank);
  /* Another process may be past a join whose end this one has yet to hear of. */
  return title->sort != PDVI_JOIN_CALL && title->joins < circle->seats[rank].joined_from;
}

static pdvi_named_call *new_call(pdvi_assembly *assembly, pdvi_circle *circle,
                                 const pdvi_title *title, pdvi_recycler *records) {
  pdvi_link *link = circle->link;
  size_t bytes = sizeof(pdvi_named_call) + (size_t)circle->size * sizeof(pdv_request);
  pdvi_named_call *call = pdvi_record_new(records, bytes + (link ? link->ballot_bytes : 0));
  if (!call) return NULL;
  call->block.next = NULL;
  call->next = NULL;
  call->assembly = assembly;
  call->circle = circle;
  call->ballot = link ? memset((char *)call + bytes, 0, link->ballot_bytes) : NULL;
  call->missing = circle->size;
  call->latest = -1;
  atomic_init(&call->stage, PDVI_GATHERING);
  atomic_init(&call->shares_taken, 0);
  call->shares = 0;
  call->error = NULL;
  call->roll =
      (pdvi_roll){&call->requests[0].entry, sizeof(pdv_request), circle->size, circle->replicas};
  call->title = (pdvi_title){title->sort, call->name, title->joins};
  call->number = link ? link->blocking_calls : 0;
  if (link && title->sort == PDVI_BLOCKING_CALL) link->blocking_calls++;
  memcpy(call->name, title->name, strlen(title->name) + 1);
  for (int rank = 0; rank < circle->size; rank++) {
    pdv_request *request = &call->requests[rank];
    atomic_init(&request->has_arrived, false);
    request->entry.has_buffers = request->is_open = request->has_callback = false;
    request->out_rows = NULL;
    request->done = NULL;
    if (pdvi_named_stands_in(circle, rank, title)) pdvi_named_arrive_joined(call, rank);
  }
  call->holds = call->missing;
  return call;
}

bool pdvi_named_is(const pdvi_named_call *call, const pdvi_circle *circle,
                   const pdvi_title *title) {
  return call->circle == circle && call->title.sort == title->sort &&
         (title->sort != PDVI_NAMED_CALL || strcmp(call->name, title->name) == 0);
}

pdvi_named_call *pdvi_named_find(pdvi_assembly *assembly, pdvi_circle *circle, int rank,
                                 const pdvi_title *title, pdvi_recycler *records,
                                 bool *out_is_taken) {
  if (!assembly->named) {
    assembly->named = pdvi_record_new(records, sizeof(pdvi_named_calls));
    if (!assembly->named) return NULL;
    assembly->named->unnamed = NULL;
    assembly->named->bucket_count = 0;
  }
  pdvi_named_call **bucket = bucket_of(assembly->named, title);
  pdvi_named_call **link = bucket;
  for (; *link; link = &(*link)->next) {
    if (!pdvi_named_is(*link, circle, title)) continue;
    if (!pdvi_named_has_arrived(*link, rank)) return *link;
    *out_is_taken |= (*link)->requests[rank].is_open;
  }
  *link = new_call(assembly, circle, title, records);
  if (*link) (*link)->bucket = bucket;
  return *link;
}

static bool is_missing(const void *call, int rank) { return !pdvi_named_has_arrived(call, rank); }

pdv_request *pdvi_named_open(pdvi_named_call *call, const pdvi_member *member,
                             const pdvi_entry *entry, int64_t *out_rows) {
  pdv_request *request = &call->requests[member->place.rank];
  memcpy(&request->entry, entry, offsetof(pdvi_entry, handover) + sizeof entry->handover);
  request->call = call;
  request->is_open = true;
  request->member = *member;
  request->patience = (pdvi_patience){
      &request->member, pdvi_named_label(call, pdvi_kind_name(entry->kind)), is_missing, call, 0};
  request->started = 0;
  request->out_rows = out_rows;
  return request;
}

pdv_error *pdvi_named_loss(const pdvi_named_call *call, int replica) {
  pdv_error *cause = call->assembly->departures[replica].error;
  pdvi_label label = pdvi_named_label(call, pdvi_named_op(call));
  return cause ? pdvi_blame(cause, replica) : pdvi_returned_error(&label, replica);
}

const char *pdvi_named_op(const pdvi_named_call *call) {
  for (int rank = 0; call->title.sort != PDVI_NAMED_CALL && rank < call->roll.size; rank++)
    if (call->requests[rank].is_open) return call->requests[rank].patience.label.op;
  return call->title.sort == PDVI_NAMED_CALL ? "the call" : "a collective";
}
