/* Matches the ranks' calls by their order, compares them, and carries them out. */
#include <stdlib.h>
#include <string.h>

#include "stand_in.h"

typedef struct sim_party {
  struct meeting *meeting;
  sim_request call; /* without its communicator, which may go first */
  int rank;
  uint64_t arrival; /* 0 until it has called */
  sim_position position;
  bool is_taken;   /* its input has been read */
  bool is_dropped; /* its GPU failed first */
  char *input;
} sim_party;

/* A collective has a party a rank, and -1 for both ranks here. A message has its sender first. */
typedef struct meeting_key {
  sim_clique *clique;
  int sender, receiver;
  uint64_t number;
} meeting_key;

typedef struct meeting {
  struct meeting *next;
  meeting_key key;
  int party_count;
  int unfinished; /* queued work that refers to it, and parties that have yet to call */
  bool is_stuck, is_mismatched;
  const char *total;
  sim_party parties[];
} meeting;

static meeting *meetings;
static uint64_t meetings_made, arrivals;

static void *pointer_to(uintptr_t address) {
  return (void *)address; // NOLINT(performance-no-int-to-ptr): the driver translates integers
}

static bool is_message(const meeting *m) { return m->key.sender >= 0; }

static meeting_key next_key(const sim_request *call) {
  ncclComm_t comm = call->comm;
  switch (call->verb) {
  case SIM_SEND:
    return (meeting_key){comm->clique, comm->rank, call->peer, comm->sends[call->peer]++};
  case SIM_RECEIVE:
    return (meeting_key){comm->clique, call->peer, comm->rank, comm->receives[call->peer]++};
  default: return (meeting_key){comm->clique, -1, -1, comm->collectives++};
  }
}

static meeting *meeting_for(meeting_key key) {
  for (meeting *m = meetings; m; m = m->next) {
    if (m->key.clique == key.clique && m->key.sender == key.sender &&
        m->key.receiver == key.receiver && m->key.number == key.number) {
      return m;
    }
  }
  int count = key.sender < 0 ? key.clique->size : 2;
  meeting *m = sim_nccl_new(sizeof *m + count * sizeof *m->parties);
  m->next = meetings;
  m->key = key;
  m->party_count = m->unfinished = count;
  m->is_stuck = ++meetings_made == sim_stuck_nccl_call() || (count > 1 && sim_has_broken_links());
  for (int i = 0; i < count; i++) {
    m->parties[i].meeting = m;
    m->parties[i].rank = key.sender < 0 ? i : i == 0 ? key.sender : key.receiver;
  }
  key.clique->refs++;
  return meetings = m;
}

static void release_meeting(meeting *m) {
  if (--m->unfinished > 0) return;
  meeting **link = &meetings;
  while (*link != m) link = &(*link)->next;
  *link = m->next;
  for (int i = 0; i < m->party_count; i++) free(m->parties[i].input);
  sim_clique_release(m->key.clique);
  free(m);
}

static void compare(const sim_party *party, const sim_party *other) {
  const sim_request *a = &party->call, *b = &other->call;
  meeting *m = party->meeting;
  const char *what = NULL;
  if (!is_message(m) && a->peer != b->peer) what = "root";
  if (a->reduction != b->reduction) what = "reduction";
  if (a->type != b->type) what = "type";
  if (a->count != b->count) what = "count";
  if (!is_message(m) && a->verb != b->verb) what = "function";
  if (!what || m->is_mismatched) return;
  m->is_mismatched = true;
  m->key.clique->error =
      sim_nccl_misuse(ncclInvalidUsage, a->function,
                      "rank %d (count %zu) and rank %d's %s (count %zu) differ in their %s",
                      party->rank, a->count, other->rank, b->function, b->count, what);
}

/* The earlier call may block until this one is made, as it does while it makes its connections. */
static void compare_groups(const sim_party *party, const sim_party *other) {
  if (party->call.thread != other->call.thread || party->call.group == other->call.group) return;
  sim_nccl_misuse(ncclInvalidUsage, party->call.function,
                  "one thread calls for ranks %d and %d, and not within one group", other->rank,
                  party->rank);
}

/* Within a process, a rank's kernel uses the others' buffers. NCCL enables peer access for that,
 * but grants no pool. */
static void check_grants(const sim_party *party) {
  const meeting *m = party->meeting;
  for (const sim_party *each = m->parties; each < m->parties + m->party_count; each++) {
    int gpu = m->key.clique->gpus[each->rank];
    if (!sim_lacks_grant(party->call.input, gpu) && !sim_lacks_grant(party->call.output, gpu))
      continue;
    sim_finding("peer", "%s: GPU %d uses a buffer of rank %d without cuMemPoolSetAccess",
                party->call.function, gpu, party->rank);
    return;
  }
}

static const sim_party *party_on(const meeting *m, int gpu) {
  for (int i = 0; i < m->party_count; i++) {
    if (m->key.clique->gpus[m->parties[i].rank] == gpu) return &m->parties[i];
  }
  return NULL;
}

/* `party` is the latest call of all. Has `other` taken this meeting before one that it has not? */
static void compare_order(const sim_party *party, const sim_party *other) {
  const sim_clique *clique = party->meeting->key.clique;
  for (const meeting *m = meetings; m; m = m->next) {
    if (m->key.clique == clique || m->key.clique->aborted || is_message(m)) continue;
    const sim_party *mine = party_on(m, clique->gpus[party->rank]);
    const sim_party *theirs = party_on(m, clique->gpus[other->rank]);
    if (!mine || !theirs || !mine->arrival) continue;
    if (theirs->arrival && theirs->arrival < other->arrival) continue;
    sim_nccl_misuse(ncclInvalidUsage, party->call.function,
                    "GPUs %d and %d use two communicators in different orders",
                    clique->gpus[party->rank], clique->gpus[other->rank]);
    return;
  }
}

static CUresult take_input(void *arg) {
  sim_party *party = arg;
  size_t bytes = party->call.input_bytes;
  uintptr_t input = sim_translate(party->call.input);
  if (!sim_touch(input, bytes, SIM_READ)) return CUDA_ERROR_ILLEGAL_ADDRESS;
  party->input = sim_nccl_new(bytes);
  if (bytes > 0) memcpy(party->input, pointer_to(input), bytes);
  party->is_taken = true;
  return CUDA_SUCCESS;
}

static void end_input(void *arg) {
  sim_party *party = arg;
  party->is_dropped = !party->is_taken;
  release_meeting(party->meeting);
}

static bool is_aborted(const sim_party *party) {
  return party->meeting->key.clique->aborted & sim_rank_bit(party->rank);
}

static sim_gate gate(void *arg, sim_position *out_needed) {
  const sim_party *party = arg;
  const meeting *m = party->meeting;
  const sim_party *end = m->parties + m->party_count;
  for (const sim_party *each = m->parties; m->is_stuck && each < end; each++) {
    if (!is_aborted(each)) return SIM_GATE_STUCK;
  }
  if (m->is_mismatched || is_aborted(party)) return SIM_GATE_OPEN;
  for (const sim_party *each = m->parties; each < end; each++) {
    if (!each->arrival) return SIM_GATE_ALONE;
  }
  for (const sim_party *each = m->parties; each < end; each++) {
    if (each->is_dropped) return SIM_GATE_STUCK;
    *out_needed = each->position;
    if (!each->is_taken) return SIM_GATE_BEHIND;
  }
  return SIM_GATE_OPEN;
}

static const char *total_of(meeting *m) {
  if (m->total) return m->total;
  const sim_request *call = &m->parties[0].call;
  void *inputs[SIM_MOST_RANKS];
  for (int i = 0; i < m->party_count; i++) inputs[i] = m->parties[i].input;
  size_t count = call->input_bytes / sim_type_size(call->type);
  return m->total = sim_reduce(inputs, m->party_count, count, call->type, call->reduction);
}

static CUresult give_output(void *arg) {
  const sim_party *party = arg;
  meeting *m = party->meeting;
  size_t bytes = party->call.output_bytes, part = party->call.input_bytes;
  if (bytes == 0 || m->is_mismatched || is_aborted(party)) return CUDA_SUCCESS;
  uintptr_t address = sim_translate(party->call.output);
  if (!sim_touch(address, bytes, SIM_WRITE)) return CUDA_ERROR_ILLEGAL_ADDRESS;
  char *output = pointer_to(address);
  switch (party->call.verb) {
  case SIM_RECEIVE: memcpy(output, m->parties[0].input, bytes); break;
  case SIM_BROADCAST: memcpy(output, m->parties[party->call.peer].input, bytes); break;
  case SIM_REDUCE_SCATTER: memcpy(output, total_of(m) + party->rank * bytes, bytes); break;
  case SIM_ALL_GATHER:
    for (int i = 0; i < m->party_count; i++) memcpy(output + i * part, m->parties[i].input, part);
    break;
  default: memcpy(output, total_of(m), bytes);
  }
  return CUDA_SUCCESS;
}

static void end_output(void *party) { release_meeting(((sim_party *)party)->meeting); }

ncclResult_t sim_meeting_enter(sim_request *request) {
  if (request->count == 0 && request->verb < SIM_SEND) return ncclSuccess;
  meeting *m = meeting_for(next_key(request));
  sim_party *party =
      &m->parties[is_message(m) ? request->verb == SIM_RECEIVE : request->comm->rank];
  party->call = *request;
  party->call.comm = NULL;
  for (const sim_party *other = m->parties; other < m->parties + m->party_count; other++) {
    if (!other->arrival) continue;
    compare(party, other);
    compare_groups(party, other);
    if (!is_message(m)) compare_order(party, other);
  }
  party->arrival = ++arrivals;
  check_grants(party);

  sim_work work = {request->function, take_input, end_input, party};
  if (sim_enqueue_gated(request->stream, &work, NULL, &party->position) != CUDA_SUCCESS) {
    return ncclUnhandledCudaError;
  }
  m->unfinished++;
  request->party = party;
  return ncclSuccess;
}

void sim_meeting_leave(const sim_request *request) {
  sim_position unused;
  sim_work work = {request->function, give_output, end_output, request->party};
  sim_enqueue_gated(request->stream, &work, gate, &unused);
}
