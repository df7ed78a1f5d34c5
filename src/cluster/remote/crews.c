#include "cluster/remote/crews.h"

#include <pardev/collective.h>

#include "runtime/scope.h"

typedef struct pdvi_crew {
  struct pdvi_crew *next;
  pdv_device *device; /* a reference */
  uint64_t id;
  int users;                /* this and `next` are under the client's crew lock */
  atomic_bool has_joined[]; /* by replica: its worker has the crew */
} crew;

bool pdvi_crew_suits(const pdv_call *call) {
  if (!call || !call->in_team || !call->job->owns_meeting || call->parent->in_team) return false;
  const pdv_device *device = call->parent->device;
  for (int i = 0; i < device->component_count; i++)
    if (!device->components[i]->proxy) return false;
  return device->component_count == call->job->replica_count;
}

static pdvi_outlet *outlet_of(const crew *self, int replica) {
  return pdvi_outlet_of_device(self->device->components[replica]);
}

/* It is also the fleet's, and so unique in the cluster. */
static uint64_t new_id(const pdv_cluster *cluster) {
  static atomic_uint formed;
  return (uint64_t)pdv_cluster_rank(cluster) << 32 | (atomic_fetch_add(&formed, 1) + 1);
}

/* NULL without memory. */
static crew *use(pdvi_client *client, pdv_device *device) {
  pthread_mutex_lock(&client->crew_lock);
  crew *found = client->crews;
  while (found && found->device != device) found = found->next;
  size_t bytes = sizeof *found + (size_t)device->component_count * sizeof *found->has_joined;
  if (!found && (found = pdvi_allocate_zeroed(bytes))) {
    found->next = client->crews;
    found->device = pdv_device_retain(device);
    found->id = new_id(client->cluster);
    client->crews = found;
  }
  if (found) found->users++;
  pthread_mutex_unlock(&client->crew_lock);
  return found;
}

/* Each replica tells its own worker, which heeds the first. */
static pdv_error *join(crew *self, int replica, pdvi_limit limit) {
  if (atomic_load(&self->has_joined[replica])) return NULL;
  pdvi_link *link = outlet_of(self, replica)->link;
  pdvi_writer message;
  pdvi_message_open(&message);
  pdvi_put_u64(&message, self->id);
  pdvi_put_i32(&message, (int)pdvi_cluster_options(link->client->cluster)->chunk_bytes);
  pdvi_put_i32(&message, self->device->component_count);
  for (int i = 0; i < self->device->component_count; i++) {
    pdvi_put_i32(&message, outlet_of(self, i)->link->process);
    pdvi_put_i32(&message, outlet_of(self, i)->index);
  }
  pdv_error *error = message.failed ? pdvi_out_of_memory() : NULL;
  if (!error) {
    pdvi_question question = {0};
    pdvi_link_send(link, (pdvi_envelope){.kind = PDVI_SAY_ADD_CREW}, &message, &question);
    error = pdvi_link_await(link, &question, limit, false);
  }
  pdvi_writer_close(&message);
  atomic_store(&self->has_joined[replica], !error);
  return error;
}

/* A replica that has failed by now fails the others here, as in any collective. */
static pdv_error *muster(pdv_call *call) {
  pdv_scope *scope = pdvi_scope_open_within(call);
  pdv_barrier(scope);
  return pdv_scope_close(scope);
}

pdv_error *pdvi_crew_run(pdv_call *call, pdvi_errand *errand) {
  pdvi_client *client = errand->outlet->link->client;
  crew *self = use(client, call->parent->device);
  if (!self) return pdvi_out_of_memory();
  errand->order.crew = self->id;
  pdv_error *error = pdvi_outlet_check_sees_all(errand->outlet, self->device);
  if (!error) error = pdvi_link_check(errand->outlet->link);
  if (!error) error = join(self, call->index, errand->limit);
  if (!error) error = muster(call);
  if (!error) error = pdvi_errand_run(errand);
  pthread_mutex_lock(&client->crew_lock);
  self->users--;
  pthread_mutex_unlock(&client->crew_lock);
  /* A sweep passes over a crew that is in use. */
  bool is_closed = atomic_load(&client->context->closed);
  if (is_closed || atomic_load(&call->parent->device->removed)) pdvi_crews_sweep(client, is_closed);
  return error;
}

static void disband(crew *self) {
  for (int i = 0; i < self->device->component_count; i++) {
    pdvi_writer message;
    pdvi_message_open(&message);
    pdvi_put_u64(&message, self->id);
    pdvi_link_send(outlet_of(self, i)->link, (pdvi_envelope){.kind = PDVI_SAY_REMOVE_CREW},
                   &message, NULL);
  }
  pdv_device_release(self->device);
  pdvi_free(self);
}

void pdvi_crews_sweep(pdvi_client *client, bool all) {
  crew *idle = NULL;
  pthread_mutex_lock(&client->crew_lock);
  for (crew **link = &client->crews, *at; (at = *link);) {
    if (at->users || !(all || atomic_load(&at->device->removed))) {
      link = &at->next;
      continue;
    }
    *link = at->next;
    at->next = idle;
    idle = at;
  }
  pthread_mutex_unlock(&client->crew_lock);
  for (crew *next; idle; idle = next) {
    next = idle->next;
    disband(idle);
  }
}
