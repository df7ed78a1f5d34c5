/* An async op ends here as soon as its order is written, and leaves a *debt*: its executor counts
 * as busy until the worker has done the batch. Orders gather for as long as the worker has other
 * work, so a batch is as large as the round trip is long. */
#include "cluster/remote/client.h"
#include "runtime/async.h"
#include "runtime/scope.h"

/* These two bound the memory that work on its way takes, on both sides. */
enum { FULL_BATCH_BYTES = 32 << 10, MOST_BATCHES_ON_THEIR_WAY = 8 };

/* For a run of one scope's orders in one batch. */
typedef struct pdvi_debt {
  struct pdvi_debt *next;
  uint64_t batch;
  pdv_scope *scope; /* a reference */
  pdv_executor *executor;
  pdvi_origin origin; /* of its first order, or of the one that failed */
  pdv_error *error;
} debt;

typedef struct pdvi_failure {
  struct pdvi_failure *next;
  pdvi_origin origin;
  pdv_error *error;
} failure;

void pdvi_outlet_init(pdvi_outlet *outlet, pdvi_link *link, int index) {
  *outlet = (pdvi_outlet){.link = link, .index = index};
  pthread_mutex_init(&outlet->lock, NULL);
  pdvi_message_open(&outlet->batch);
}

static void free_failures(failure *list) {
  for (failure *next; list; list = next) {
    next = list->next;
    pdv_error_release(list->error);
    pdvi_free(list);
  }
}

void pdvi_outlet_destroy(pdvi_outlet *outlet) {
  free_failures(outlet->failures);
  pdvi_writer_close(&outlet->batch);
  pthread_mutex_destroy(&outlet->lock);
  pdvi_free(outlet->description);
}

static uint64_t on_their_way(const pdvi_outlet *outlet) {
  uint64_t done = atomic_load(&outlet->done);
  return atomic_load(&outlet->sent) - done;
}

static bool has_orders(const pdvi_outlet *outlet) {
  return outlet->batch.size > PDVI_ENVELOPE_BYTES;
}

static void send_batch(pdvi_outlet *outlet, pdvi_question *question) {
  atomic_fetch_add(&outlet->sent, 1);
  pdvi_link_send(outlet->link, (pdvi_envelope){.kind = PDVI_SAY_BATCH, .device = outlet->index},
                 &outlet->batch, question);
  outlet->batch.size = PDVI_ENVELOPE_BYTES;
}

static bool is_full(const pdvi_outlet *outlet) {
  return on_their_way(outlet) >= MOST_BATCHES_ON_THEIR_WAY;
}

bool pdvi_outlet_has_room(pdvi_outlet *outlet) {
  pdvi_waiter waiter = pdvi_waiter_at(&outlet->done, true);
  while (is_full(outlet) && waiter.stage != PDVI_SLEEPING)
    pdvi_post_pause(outlet->link->client->cluster, &waiter, PDVI_NEVER);
  return !is_full(outlet);
}

pdv_error *pdvi_outlet_begin(pdvi_outlet *outlet, pdvi_limit limit) {
  pdv_error *error = pdvi_link_check(outlet->link);
  pdvi_waiter waiter = pdvi_waiter_at(&outlet->done, true);
  while (!error && is_full(outlet)) error = pdvi_link_pause(outlet->link, limit, &waiter);
  if (!error) pthread_mutex_lock(&outlet->lock);
  return error;
}

void pdvi_outlet_end(pdvi_outlet *outlet) {
  if (outlet->batch.size >= FULL_BATCH_BYTES) send_batch(outlet, NULL);
  pthread_mutex_unlock(&outlet->lock);
}

void pdvi_outlet_end_asking(pdvi_outlet *outlet, pdvi_question *question) {
  send_batch(outlet, question);
  pthread_mutex_unlock(&outlet->lock);
}

void pdvi_outlet_end_promptly(pdvi_outlet *outlet) {
  if (!on_their_way(outlet)) send_batch(outlet, NULL);
  pdvi_outlet_end(outlet);
}

void pdvi_outlet_free(pdvi_outlet *outlet, uint64_t id) {
  pdv_error *error = pdvi_link_check(outlet->link);
  pdv_error_release(error);
  if (error) return;
  pdvi_order order;
  order.kind = PDVI_ORDER_FREE;
  order.to.id = id;
  pthread_mutex_lock(&outlet->lock);
  pdvi_put_order(&outlet->batch, &order);
  pdvi_outlet_end(outlet);
}

void pdvi_outlet_flush(pdvi_outlet *outlet) {
  pthread_mutex_lock(&outlet->lock);
  if (has_orders(outlet) && !is_full(outlet)) send_batch(outlet, NULL);
  pthread_mutex_unlock(&outlet->lock);
}

bool pdvi_outlet_owe(pdvi_outlet *outlet, const pdvi_job *job, pdvi_origin *out_origin) {
  debt *last = outlet->newest;
  uint64_t batch = atomic_load_explicit(&outlet->sent, memory_order_relaxed) + 1;
  bool is_covered =
      last && last->batch == batch && last->scope == job->scope && last->executor == job->reporter;
  *out_origin = (pdvi_origin){outlet->debts_made + !is_covered, job->sequence, job->ticket};
  if (is_covered) return true;
  debt *added = pdvi_allocate(sizeof *added);
  if (!added) return false;
  *added = (debt){NULL, batch, job->scope, job->reporter, *out_origin, NULL};
  pdvi_ref(&job->scope->refs);
  pdvi_async_prolong(job->reporter);
  outlet->debts_made++;
  *(last ? &last->next : &outlet->oldest) = added;
  outlet->newest = added;
  if (!last) {
    atomic_store(&outlet->has_debts, true);
    atomic_fetch_add(&outlet->link->client->outlets_in_debt, 1);
    pdvi_wake(&outlet->link->client->outlets_in_debt);
  }
  return true;
}

void pdvi_outlet_receive_failure(pdvi_outlet *outlet, pdvi_reader *message) {
  const void *origin = pdvi_get_bytes(message, sizeof(pdvi_origin));
  pdv_error *error = pdvi_get_error(message);
  bool is_sound = pdvi_reader_expect(message, error && !message->left);
  failure *added = is_sound ? pdvi_allocate(sizeof *added) : NULL;
  if (!added) {
    if (is_sound) pdvi_link_fail(outlet->link, pdvi_out_of_memory());
    pdv_error_release(error);
    return;
  }
  *added = (failure){.next = outlet->failures, .error = pdvi_link_blame(outlet->link, error)};
  memcpy(&added->origin, origin, sizeof added->origin);
  outlet->failures = added;
}

static void fail_debt(const pdvi_outlet *outlet, debt *failed, pdvi_origin origin,
                      pdv_error *error) {
  if (failed->error) return;
  failed->origin = origin;
  failed->error = pdv_error_retain(error);
  pthread_mutex_t *lock = &outlet->link->client->context->failure_lock;
  pthread_mutex_lock(lock);
  pdvi_scope_stop(failed->scope, origin.sequence, error);
  pthread_mutex_unlock(lock);
}

/* Takes off the outlet those that are due. Their scopes have heard by the time that it is unlocked.
 */
static debt *take_due(pdvi_outlet *outlet, uint64_t done, pdv_error *loss) {
  pdvi_post_lock(outlet->link->client->cluster);
  failure *failures = outlet->failures;
  outlet->failures = NULL;
  pdvi_post_unlock(outlet->link->client->cluster);
  for (const failure *at = failures; at; at = at->next)
    for (debt *owed = outlet->oldest; owed; owed = owed->next)
      if (owed->origin.debt == at->origin.debt) fail_debt(outlet, owed, at->origin, at->error);
  free_failures(failures);

  debt *due = outlet->oldest;
  debt **end = &due;
  for (; *end && (loss || (*end)->batch <= done); end = &(*end)->next)
    if ((*end)->batch > done) fail_debt(outlet, *end, (*end)->origin, loss);
  outlet->oldest = *end;
  *end = NULL;
  if (!outlet->oldest) {
    outlet->newest = NULL;
    atomic_store(&outlet->has_debts, false);
    atomic_fetch_sub(&outlet->link->client->outlets_in_debt, 1);
  }
  return due;
}

bool pdvi_outlet_settle(pdvi_outlet *outlet) {
  pthread_mutex_lock(&outlet->lock);
  pdv_error *loss = atomic_load(&outlet->link->error);
  uint64_t done = atomic_load(&outlet->done);
  debt *due = outlet->oldest && (loss || outlet->oldest->batch <= done)
                  ? take_due(outlet, done, loss)
                  : NULL;
  bool sends = outlet->oldest && has_orders(outlet) && !on_their_way(outlet);
  if (sends) send_batch(outlet, NULL);
  pthread_mutex_unlock(&outlet->lock);
  for (debt *at = due, *next; at; at = next) {
    next = at->next;
    pdvi_scope_release(at->scope);
    pdvi_async_retire(at->executor, at->origin.ticket, at->error);
    pdvi_free(at);
  }
  return due || sends;
}
