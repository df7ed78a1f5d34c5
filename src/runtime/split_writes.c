#include "runtime/split_writes.h"

#include "base/error.h"
#include "runtime/executor.h"
#include "runtime/variable.h"

/* A ring, and the call points at the entry used last. Training updates its variables in a cycle, so
 * the one wanted is nearly always the next. */
typedef struct pdvi_tally {
  pdvi_block block;
  struct pdvi_tally *next;
  pdv_tensor *variable;
  uint64_t writes;
  bool has_missed; /* an update that other processes may have made */
} pdvi_tally;

static pdvi_tally *find(pdv_call *call, const pdv_tensor *variable) {
  for (pdvi_tally *at = call->tallies; at;) {
    at = at->next;
    if (at->variable == variable) return call->tallies = at;
    if (at == call->tallies) break;
  }
  return NULL;
}

/* NULL without memory. */
static pdvi_tally *find_or_add(pdv_call *call, pdv_tensor *variable) {
  pdvi_tally *tally = find(call, variable);
  if (tally) return tally;
  tally = pdvi_record_new(call->executor->records, sizeof *tally);
  if (!tally) {
    /* A write that cannot be counted must not pass for one that was matched. */
    pdvi_call_fail(call, pdvi_out_of_memory());
    pdvi_variable_poison(variable, call->job->clock, pdvi_out_of_memory());
    return NULL;
  }
  tally->variable = pdv_tensor_retain(variable);
  tally->writes = 0;
  tally->has_missed = false;
  tally->next = call->tallies ? call->tallies->next : tally;
  if (call->tallies) call->tallies->next = tally;
  return call->tallies = tally;
}

void pdvi_tally_writes(pdv_call *call, pdv_tensor *variable, uint64_t writes) {
  pdvi_tally *tally = variable->device->replica_count > 1 ? find_or_add(call, variable) : NULL;
  if (tally) tally->writes += writes;
}

static bool spans_processes(const pdv_tensor *variable) {
  const pdvi_fleet *fleet = pdvi_fleet_of(variable->device);
  return fleet && fleet->local_count < fleet->count;
}

void pdvi_tally_failed_write(pdv_call *call, pdv_tensor *variable) {
  pdvi_tally *tally = spans_processes(variable) ? find_or_add(call, variable) : NULL;
  if (tally) tally->has_missed = true;
}

void pdvi_tallies_free(pdv_call *call) {
  if (!call->tallies) return;
  pdvi_tally *at = call->tallies->next;
  call->tallies->next = NULL;
  for (pdvi_tally *next; at; at = next) {
    next = at->next;
    pdv_tensor_release(at->variable);
    pdvi_record_free(at);
  }
}

static void poison_where_more(pdv_call *replica, pdv_call *other, pdv_error *cause) {
  for (pdvi_tally *last = replica->tallies, *at = last; at;) {
    at = at->next;
    const pdvi_tally *theirs = find(other, at->variable);
    if (at->has_missed || (theirs ? theirs->writes : 0) < at->writes)
      pdvi_variable_poison(at->variable, replica->job->clock, cause);
    if (at == last) break;
  }
}

static void compare_replicas(pdv_call *call, pdv_call *first, pdv_error *cause) {
  for (int i = 0; call->children && i < call->children->count; i++)
    compare_replicas(pdvi_call_child(call, i), first, cause);
  if (call->children) return;
  poison_where_more(call, first, cause);
  poison_where_more(first, call, cause);
}

/* A job that only took over an earlier failure stands to the other processes as that one did. */
static bool failed_by_itself(const pdvi_job *job) {
  for (int i = 0; i < job->input_count; i++)
    if (pdvi_tensor_poison(job->inputs[i])) return false;
  pdv_error *earlier = job->reporter ? pdvi_call_earlier_failure(pdvi_job_call(job)) : NULL;
  bool is_first = !earlier;
  pdv_error_release(earlier);
  return is_first;
}

void pdvi_poison_split_writes(pdvi_job *job) {
  pdv_call *root = pdvi_job_call(job);
  if (pdvi_op_has_callback(job->op)) {
    pdv_call *first = root;
    while (first->children) first = pdvi_call_child(first, 0);
    compare_replicas(root, first, root->error);
    return;
  }
  bool wrote = atomic_load_explicit(&job->wrote, memory_order_relaxed);
  for (uint32_t bits = job->op->def.updated_inputs; bits; bits &= bits - 1) {
    pdv_tensor *variable = job->inputs[__builtin_ctz(bits)];
    if (wrote || (!root->in_team && spans_processes(variable) && failed_by_itself(job)))
      pdvi_variable_poison(variable, job->clock, root->error);
  }
}
