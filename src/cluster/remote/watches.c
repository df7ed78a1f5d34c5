#include "cluster/remote/watches.h"

#include "base/error.h"
#include "base/string.h"
#include "base/thread.h"
#include "cluster/fleet.h"

/* One replica's order. */
typedef struct pdvi_shift {
  pdvi_clerk *clerk;
  int replica;
  pdvi_mail *mail; /* from its arrival until its answer; set under the cluster's lock */
  bool is_due;     /* from its arrival until its round is over; under that lock */
  pdvi_order order;
  pdv_error *error;
  bool has_run;
  pdv_attr attrs[PDV_MAX_ATTRS];
  pdv_tensor *tensors[PDV_MAX_INPUTS + PDV_MAX_OUTPUTS];
} shift;

typedef struct pdvi_watch {
  pdvi_tenant *tenant;
  uint64_t id;
  pdv_device *device;
  pthread_t thread;
  atomic_int arrived;
  atomic_bool is_ending;

  /* Under the cluster's lock. */
  struct pdvi_watch *next;
  pdv_scope *limit; /* of the run in progress, or NULL */
  bool is_cancelled;

  int count;
  shift shifts[];
} watch;

static void run_shift(pdv_scope *scope, void *arg) {
  shift *own = &((watch *)arg)->shifts[pdv_scope_local_replica(scope)];
  if (!own->error) own->error = pdvi_order_execute(&own->order, scope, own->tensors);
  own->has_run = true;
  pdv_scope_fail(scope, pdv_error_retain(own->error));
}

static void set_limit(watch *self, pdv_scope *limit) {
  pdvi_post_lock(self->tenant->cluster);
  self->limit = limit;
  if (self->is_cancelled || atomic_load(&self->is_ending)) pdv_scope_cancel(limit);
  if (!limit) {
    self->is_cancelled = false;
    for (int i = 0; i < self->count; i++) self->shifts[i].is_due = false;
    atomic_store(&self->arrived, 0);
  }
  pdvi_post_unlock(self->tenant->cluster);
}

static void run_round(watch *self) {
  pdv_scope *limit = pdv_scope_open(self->device);
  set_limit(self, limit);
  pdv_error *error = pdv_parallel_run(self->device, run_shift, self,
                                      &(pdv_run_options){sizeof(pdv_run_options), .limit = limit});
  set_limit(self, NULL);
  pdv_error_release(pdv_scope_close(limit));
  for (shift *at = self->shifts; at < self->shifts + self->count; at++) {
    if (!at->has_run) at->error = pdvi_error_first(at->error, pdv_error_retain(error));
    pdvi_clerk_deliver(at->clerk, at->mail);
  }
  pdv_error_release(error);
}

static void *keep_watch(void *arg) {
  watch *self = arg;
  pthread_setname_np(pthread_self(), "pardev-crew");
  pdvi_waiter waiter = pdvi_waiter_at(&self->arrived, true);
  while (!atomic_load(&self->is_ending)) {
    if (atomic_load(&self->arrived) < self->count) {
      pdvi_waiter_pause(&waiter, PDVI_NEVER);
      continue;
    }
    run_round(self);
    waiter = pdvi_waiter_at(&self->arrived, true);
  }
  return NULL;
}

/* Under the cluster's lock, or on the serving thread, which alone changes the list. */
static watch **link_to(pdvi_tenant *tenant, uint64_t id) {
  watch **link = &tenant->watches;
  while (*link && (*link)->id != id) link = &(*link)->next;
  return link;
}

static shift *find_free_shift(watch *self, const pdvi_clerk *clerk, int replica) {
  for (int i = 0; self && i < self->count; i++) {
    shift *at = &self->shifts[i];
    if (at->replica == replica) return at->clerk == clerk && !at->mail ? at : NULL;
  }
  return NULL;
}

bool pdvi_watch_take(pdvi_clerk *clerk, pdvi_mail *mail, const pdvi_order *order) {
  pdv_cluster *cluster = clerk->tenant->cluster;
  pdvi_post_lock(cluster);
  watch *self = *link_to(clerk->tenant, order->crew);
  shift *own = find_free_shift(self, clerk, order->replica);
  if (own) {
    own->mail = mail;
    own->is_due = true;
    self->is_cancelled |= mail->cancellation != PDVI_CANCEL_NOTHING;
  }
  pdvi_post_unlock(cluster);
  if (!own) return false;
  mail->shift = own;
  own->order = *order;
  own->order.attrs =
      memcpy(own->attrs, order->attrs, (size_t)order->attr_count * sizeof *own->attrs);
  own->has_run = false;
  own->error = pdvi_bench_fetch(&clerk->bench, order, own->tensors);
  if (atomic_fetch_add(&self->arrived, 1) + 1 == self->count) pdvi_wake(&self->arrived);
  return true;
}

void pdvi_watch_answer(pdvi_clerk *clerk, pdvi_mail *mail) {
  shift *own = mail->shift;
  pdvi_reply_open(&clerk->answer, PDVI_SAY_ANSWER, mail->envelope);
  pdv_error_release(
      pdvi_bench_finish(&clerk->bench, &own->order, own->tensors, own->error, &clerk->answer));
  pdvi_post_lock(clerk->tenant->cluster);
  own->mail = NULL;
  pdvi_post_unlock(clerk->tenant->cluster);
  pdvi_tenant_send(clerk->tenant, &clerk->answer);
}

void pdvi_watches_cancel(pdvi_tenant *tenant, uint64_t ticket) {
  for (watch *self = tenant->watches; self; self = self->next) {
    for (int i = 0; i < self->count; i++)
      self->is_cancelled |=
          self->shifts[i].is_due && self->shifts[i].mail->envelope.ticket == ticket;
    if (self->is_cancelled) pdv_scope_cancel(self->limit);
  }
}

static pdv_error *make_device(watch *self, const pdvi_fleet_def *def) {
  pdvi_string spec = {0};
  for (int i = 0; i < self->count; i++)
    pdvi_string_add(&spec, "%s%s", i ? "," : "", self->shifts[i].clerk->device->full_name.text);
  pdv_error *error =
      spec.failed ? pdvi_out_of_memory()
                  : pdv_parallel_create(self->tenant->context, spec.data, NULL, &self->device);
  pdvi_string_discard(&spec);
  if (error || self->count == def->count) return error;
  return pdvi_fleet_enrol(self->tenant->cluster, def, self->device);
}

static void destroy(watch *self) {
  for (shift *at = self->shifts; at < self->shifts + self->count; at++) {
    if (!at->mail) continue;
    pdvi_tensors_release(at->tensors, at->order.input_count + at->order.output_count);
    pdv_error_release(at->error);
    pdvi_free(at->mail);
  }
  if (self->device) pdv_error_release(pdv_device_remove(self->device));
  pdvi_free(self);
}

pdv_error *pdvi_watch_add(pdvi_tenant *tenant, pdvi_reader *message) {
  int process_of[PDV_MAX_REPLICAS];
  int device_of[PDV_MAX_REPLICAS];
  int rank = pdv_cluster_rank(tenant->cluster);
  pdvi_fleet_def def = {.id = pdvi_get_u64(message), .process_of = process_of};
  def.chunk_bytes = (size_t)pdvi_get_between(message, 0, PDVI_LARGEST_MESSAGE);
  def.count = pdvi_get_between(message, 1, PDV_MAX_REPLICAS);
  int count = 0;
  for (int i = 0; i < def.count; i++) {
    process_of[i] = pdvi_get_between(message, 0, pdv_cluster_size(tenant->cluster) - 1);
    device_of[i] = pdvi_get_between(message, 0,
                                    process_of[i] == rank ? tenant->clerks_started - 1 : INT32_MAX);
    count += process_of[i] == rank;
  }
  pdvi_reader_expect(message, count && def.id && !(def.id & PDVI_FLEET_OF_ALL));
  if (!pdvi_reader_end(message) || *link_to(tenant, def.id)) return NULL;

  watch *self = pdvi_allocate(sizeof *self + (size_t)count * sizeof(shift));
  if (!self) return pdvi_out_of_memory();
  *self = (watch){.tenant = tenant, .id = def.id};
  for (int replica = 0; replica < def.count; replica++) {
    if (process_of[replica] != rank) continue;
    shift *added = &self->shifts[self->count++];
    added->clerk = &tenant->clerks[device_of[replica]];
    added->replica = replica;
    added->mail = NULL;
    added->is_due = false;
  }
  pdv_error *error = make_device(self, &def);
  if (!error) error = pdvi_thread_start(keep_watch, self, 0, &self->thread);
  if (error) {
    destroy(self);
    return error;
  }
  pdvi_post_lock(tenant->cluster);
  self->next = tenant->watches;
  tenant->watches = self;
  pdvi_post_unlock(tenant->cluster);
  return NULL;
}

static void stop(watch *self) {
  pdvi_post_lock(self->tenant->cluster);
  atomic_store(&self->is_ending, true);
  pdv_scope_cancel(self->limit);
  pdvi_post_unlock(self->tenant->cluster);
  pdvi_wake(&self->arrived);
  pdvi_thread_join(self->thread);
}

/* One that is still at work, for a client that has given up on this worker, goes with its tenant.
 */
void pdvi_watch_remove(pdvi_tenant *tenant, pdvi_reader *message) {
  pdvi_post_lock(tenant->cluster);
  watch **link = link_to(tenant, pdvi_get_u64(message));
  watch *idle = *link;
  for (int i = 0; idle && i < idle->count; i++)
    if (idle->shifts[i].mail) idle = NULL;
  if (idle) *link = idle->next;
  pdvi_post_unlock(tenant->cluster);
  if (!idle) return;
  stop(idle);
  destroy(idle);
}

void pdvi_watches_stop(pdvi_tenant *tenant) {
  for (watch *self = tenant->watches; self; self = self->next) stop(self);
}

void pdvi_watches_destroy(pdvi_tenant *tenant) {
  for (watch *self; (self = tenant->watches); destroy(self)) tenant->watches = self->next;
}
