#include "collective/meeting.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "collective/link.h"
#include "collective/mailbox.h"
#include "collective/messages.h"
#include "collective/named.h"
#include "runtime/attrs.h"
#include "runtime/executor.h"
#include "runtime/scope.h"

static pdvi_assembly *assembly_in(pdvi_meeting *base) {
  return (pdvi_assembly *)((char *)base - offsetof(pdvi_assembly, base));
}

pdvi_assembly *pdvi_assembly_of(const pdv_call *call) {
  return call && call->in_team && call->job->meeting ? assembly_in(call->job->meeting) : NULL;
}

void pdvi_assembly_lock(pdvi_assembly *assembly) {
  if (assembly->fleet)
    assembly->fleet->linker->lock(assembly->fleet);
  else
    pthread_mutex_lock(&assembly->lock);
  if (!atomic_load(&assembly->has_more)) atomic_store(&assembly->has_more, true);
}

void pdvi_assembly_unlock(pdvi_assembly *assembly) {
  if (assembly->fleet)
    assembly->fleet->linker->unlock(assembly->fleet);
  else
    pthread_mutex_unlock(&assembly->lock);
}

/* A removed group's id may be in use again at once. A replica that is behind in the old group must
 * first take its turns there, or its calls would meet its peers' later ones. */
static pdvi_circle *find_circle(pdvi_assembly *assembly, int64_t group, int replica) {
  pdvi_circle *oldest = NULL;
  for (pdvi_circle *circle = atomic_load(&assembly->circles); circle; circle = circle->next) {
    int rank = circle->group->id == group ? pdvi_circle_rank(circle, replica) : -1;
    if (rank >= 0 &&
        (!atomic_load(&circle->group->removed) || pdvi_circle_is_ahead_of(circle, rank)))
      oldest = circle;
  }
  return oldest;
}

static pdvi_place_in_group place_in(const pdvi_group *group, int replica) {
  return (pdvi_place_in_group){group, replica, group->of[replica].rank, group->of[replica].size};
}

static pdvi_circle *add_circle(pdvi_assembly *assembly, const pdvi_place_in_group *place,
                               pdvi_recycler *records) {
  pdvi_circle *circle = pdvi_circle_create(place, assembly->everyone->crowded, records);
  if (!circle) return NULL;
  for (int rank = 0; rank < circle->size; rank++) {
    const struct pdvi_departure *departure = &assembly->departures[circle->replicas[rank]];
    if (atomic_load(&departure->has_left))
      pdvi_circle_close(circle, circle->replicas[rank], departure->error);
  }
  if (assembly->fleet && !assembly->fleet->linker->link(assembly, circle)) {
    pdvi_circle_destroy(circle, NULL);
    return NULL;
  }
  circle->next = atomic_load(&assembly->circles);
  atomic_store(&assembly->circles, circle);
  return circle;
}

static pdv_error *enter_group(pdvi_assembly *assembly, int64_t id, pdvi_member *member) {
  int replica = member->place.replica;
  member->circle = assembly ? find_circle(assembly, id, replica) : NULL;
  if (!member->circle) {
    pdvi_group *group = assembly ? pdvi_group_find(assembly->device, id) : NULL;
    if (!group) return pdv_error_new(PDV_INVALID_ARGUMENT, "there is no group %" PRId64, id);
    pdvi_place_in_group place = place_in(group, replica);
    if (place.size) {
      pdvi_assembly_lock(assembly);
      member->circle = find_circle(assembly, id, replica);
      if (!member->circle) member->circle = add_circle(assembly, &place, member->executor->records);
      pdvi_assembly_unlock(assembly);
    }
    pdvi_group_release(group);
    if (!place.size)
      return pdv_error_new(PDV_INVALID_ARGUMENT, "this replica is not in group %" PRId64, id);
    if (!member->circle) {
      pdvi_assembly_depart(assembly, replica, pdvi_out_of_memory());
      return pdvi_out_of_memory();
    }
  }
  member->place = place_in(member->circle->group, replica);
  if (member->circle->link) member->circle = member->circle->link->circle;
  return NULL;
}

static pdv_error *take_place(const pdv_call *call, int64_t group, pdvi_member *member) {
  pdvi_assembly *assembly = pdvi_assembly_of(call);
  int replica = pdv_call_replica(call);
  member->place = (pdvi_place_in_group){NULL, replica, replica, pdv_call_replica_count(call)};
  member->assembly = assembly;
  member->circle = assembly ? assembly->everyone : NULL;
  if (!assembly && member->place.size > 1)
    return pdv_error_new(PDV_FAILED_PRECONDITION, "it runs inside an op that is not a collective");
  return group ? enter_group(assembly, group, member) : NULL;
}

pdv_error *pdvi_member_of_call(pdv_call *call, int64_t group, pdvi_member *out_member) {
  *out_member = (pdvi_member){.job = call->job,
                              .deadline = call->job->deadline,
                              .context = call->device->context,
                              .executor = call->executor};
  return take_place(call, group, out_member);
}

pdv_error *pdvi_member_of_scope(pdv_scope *scope, int64_t group, pdvi_member *out_member) {
  *out_member = (pdvi_member){.place.replica = -1};
  if (!scope || !scope->context || (scope->within && scope->root->is_closed))
    return pdvi_scope_check(scope);
  if (pdv_device_replica_count(scope->device) > 1)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "it needs a replica's scope, from pdv_parallel_run or pdv_attach");
  out_member->scope = scope;
  out_member->deadline = scope->deadline;
  out_member->context = scope->context;
  out_member->executor = scope->runner;
  return take_place(scope->within, group, out_member);
}

void pdv_scope_set_group(pdv_scope *scope, int group) {
  if (scope && scope->context) scope->group = group;
}

static pdvi_place_in_group place_of_scope(pdv_scope *scope) {
  pdvi_member member;
  pdv_error *error = pdvi_member_of_scope(scope, scope ? scope->group : 0, &member);
  pdv_error_release(error);
  return error ? (pdvi_place_in_group){.rank = -1} : member.place;
}

int pdv_scope_rank(pdv_scope *scope) { return place_of_scope(scope).rank; }

int pdv_scope_group_size(pdv_scope *scope) { return place_of_scope(scope).size; }

static void skip(pdvi_meeting *base, pdv_scope *scope, const pdvi_request *request,
                 pdv_error *error) {
  (void)base;
  /* The attributes may be what was wrong, and then say nothing. */
  pdv_error *malformed = request->attrs && (unsigned)request->attr_count <= PDV_MAX_ATTRS
                             ? pdvi_attrs_check(NULL, request->attrs, request->attr_count)
                             : pdvi_out_of_memory();
  int attr_count = malformed ? 0 : request->attr_count;
  pdv_error_release(malformed);
  if (pdvi_op_passes_messages(request->op)) {
    pdvi_messages_skip(scope, request->op->role == PDVI_SENDS, request->attrs, attr_count, error);
    return;
  }
  const pdv_attr *group = pdvi_attrs_find(request->attrs, attr_count, "group");
  pdvi_member member;
  pdv_error *outside = pdvi_member_of_scope(scope, group ? group->i : 0, &member);
  if (!outside && member.circle && member.circle->link && request->op->role == PDVI_JOINS)
    pdvi_linked_skip_join(&member, error);
  else if (!outside)
    pdvi_circle_skip(&member, error);
  pdv_error_release(outside);
}

/* False if it has departed already: each device above a replica leaves in its name too, after it.
 */
static bool mark_departed(pdvi_assembly *assembly, int replica, pdv_error *error) {
  struct pdvi_departure *departure = &assembly->departures[replica];
  if (atomic_load(&departure->has_left)) return false;
  departure->error = pdv_error_retain(error);
  atomic_store(&departure->has_left, true);
  pdvi_circle_close(assembly->everyone, replica, error);
  return true;
}

static void close_groups(pdvi_assembly *assembly, int replica, pdv_error *error) {
  for (pdvi_circle *circle = atomic_load(&assembly->circles); circle; circle = circle->next)
    if (pdvi_circle_rank(circle, replica) >= 0) pdvi_circle_close(circle, replica, error);
}

void pdvi_assembly_lose(pdvi_assembly *assembly, int replica, pdv_error *error) {
  if (mark_departed(assembly, replica, error)) close_groups(assembly, replica, error);
}

void pdvi_assembly_depart(pdvi_assembly *assembly, int replica, pdv_error *error) {
  if (!mark_departed(assembly, replica, error) || !atomic_load(&assembly->has_more)) return;
  pdvi_assembly_lock(assembly);
  close_groups(assembly, replica, error);
  if (assembly->fleet) assembly->fleet->linker->announce_departure(assembly, replica, error);
  bool has_receivers = assembly->mailbox;
  pdvi_assembly_unlock(assembly);
  if (has_receivers) pdvi_wake_all();
  pdvi_named_abort(assembly, replica);
}

static void leave(pdvi_meeting *base, int replica, pdv_error *error) {
  pdvi_assembly *assembly = assembly_in(base);
  pdvi_assembly_depart(assembly, replica, error);
  if (atomic_load(&assembly->has_more)) pdvi_named_drain(assembly, replica);
}

static void destroy(pdvi_meeting *base, pdvi_recycler *own) {
  pdvi_assembly *assembly = assembly_in(base);
  if (assembly->fleet) assembly->fleet->linker->close(assembly);
  pdvi_named_destroy(assembly->named);
  pdvi_mailbox_release(assembly->mailbox);
  for (pdvi_circle *circle = atomic_load(&assembly->circles), *next; circle; circle = next) {
    next = circle->next;
    pdvi_circle_destroy(circle, own);
  }
  for (int i = 0; i < assembly->everyone->size; i++)
    pdv_error_release(assembly->departures[i].error);
  pdvi_circle_destroy(assembly->everyone, own);
  pthread_mutex_destroy(&assembly->lock);
  pdvi_record_free_to(own, assembly);
}

pdv_error *pdvi_meeting_open(pdv_call *call, bool crowded) {
  static const pdvi_meeting_table table = {skip, leave, destroy};
  pdvi_recycler *records = call->executor->records;
  pdvi_job *job = call->job;
  int size = job->replica_count;
  size_t departure_bytes = (size_t)size * sizeof(struct pdvi_departure);
  pdvi_assembly *assembly = pdvi_record_new(records, sizeof *assembly + departure_bytes);
  pdvi_circle *everyone =
      assembly ? pdvi_circle_create(&(pdvi_place_in_group){.size = size}, crowded, records) : NULL;
  if (!everyone) {
    pdvi_record_free(assembly);
    return pdvi_out_of_memory();
  }
  /* Groups and messages belong to the parallel device, and not to one that wraps it. */
  pdv_device *owner = pdvi_device_team_owner(call->device);
  *assembly = (pdvi_assembly){.block = assembly->block,
                              .base = {&table},
                              .device = owner ? owner : call->device,
                              .everyone = everyone,
                              .fleet = job->fleet,
                              .has_more = job->fleet != NULL};
  pthread_mutex_init(&assembly->lock, NULL);
  memset(assembly->departures, 0, departure_bytes);
  job->meeting = &assembly->base;
  job->owns_meeting = true;
  if (!job->fleet) return NULL;
  /* It takes its turn in the fleet, also for the ops of wrapping devices that it runs for. */
  for (const pdv_call *at = call; at; at = at->job->scope->within) at->job->met = true;
  return job->fleet->linker->open(assembly, job);
}
