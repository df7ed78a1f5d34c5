#include "base/error.h"
#include "base/thread.h"
#include "cluster/remote/watches.h"
#include "runtime/scope.h"

/* For this long after a batch the clerk polls for the next itself, which saves a thread hop. */
#define POLLING_NANOSECONDS (PDVI_SECOND / 50)

void pdvi_clerk_deliver(pdvi_clerk *clerk, pdvi_mail *mail) {
  pthread_mutex_lock(&clerk->lock);
  pdvi_mailbag_add(&clerk->inbox, mail);
  pthread_mutex_unlock(&clerk->lock);
  atomic_fetch_add(&clerk->waiting, 1);
  pdvi_wake(&clerk->waiting);
}

/* The caller holds the clerk's lock. */
static void pass_on_cancellation(pdvi_clerk *clerk) {
  pdvi_cancellation how =
      clerk->running && clerk->current ? clerk->current->cancellation : PDVI_CANCEL_NOTHING;
  atomic_store_explicit(&clerk->bench.stand_in->failed, how, memory_order_relaxed);
  if (how == PDVI_CANCEL_ALL) pdv_scope_cancel(clerk->running);
  if (how == PDVI_CANCEL_WAITS) pdvi_wake_all();
}

void pdvi_clerk_cancel(pdvi_clerk *clerk, uint64_t ticket, pdvi_cancellation how) {
  pthread_mutex_lock(&clerk->lock);
  pdvi_mail *mail = clerk->current;
  if (!mail || mail->envelope.ticket != ticket) mail = clerk->inbox.first;
  while (mail && mail->envelope.ticket != ticket) mail = mail->next;
  if (mail) mail->cancellation = how;
  pass_on_cancellation(clerk);
  pthread_mutex_unlock(&clerk->lock);
}

static void set_running(pdvi_clerk *clerk, pdv_scope *scope) {
  pthread_mutex_lock(&clerk->lock);
  clerk->running = scope;
  pass_on_cancellation(clerk);
  pthread_mutex_unlock(&clerk->lock);
}

/* `answer` is NULL unless the client is waiting for it. */
static pdv_error *run(pdvi_clerk *clerk, const pdvi_order *order, pdvi_writer *answer) {
  pdv_error *error = pdvi_bench_fetch(&clerk->bench, order, clerk->tensors);
  if (!error && !answer && !order->replica_count) {
    error = pdvi_order_execute(order, clerk->bench.scope, clerk->tensors);
  } else if (!error) {
    pdv_scope *scope = pdvi_bench_open_scope(&clerk->bench, order);
    if (answer) set_running(clerk, scope);
    error = pdvi_order_execute(order, scope, clerk->tensors);
    if (answer) set_running(clerk, NULL);
    pdv_error_release(pdv_scope_close(scope));
  }
  return pdvi_bench_finish(&clerk->bench, order, clerk->tensors, error, answer);
}

static void report(const pdvi_clerk *clerk, const pdvi_mail *mail, const pdvi_origin *origin,
                   const pdv_error *error) {
  pdvi_writer message;
  pdvi_writer_open(&message);
  pdvi_reply_open(&message, PDVI_SAY_FAILURE, mail->envelope);
  pdvi_put_bytes(&message, origin, sizeof *origin);
  pdvi_put_error(&message, error);
  pdvi_tenant_send(clerk->tenant, &message);
  pdvi_writer_close(&message);
}

static bool is_stopping(const pdvi_clerk *clerk) {
  return atomic_load(&clerk->bench.scope->cancelled);
}

static void run_batch(pdvi_clerk *clerk, pdvi_mail *mail) {
  pdvi_reader *body = &mail->body;
  pdv_attr attrs[PDV_MAX_ATTRS];
  pdvi_order order;
  uint64_t failed_debt = 0; /* only its first failure is of use */
  pdvi_reply_open(&clerk->answer, PDVI_SAY_DONE, mail->envelope);
  while (body->left && pdvi_get_order(body, attrs, &order)) {
    if (is_stopping(clerk)) return;
    pdvi_writer *answer = mail->envelope.ticket && !body->left ? &clerk->answer : NULL;
    if (order.kind == PDVI_ORDER_RUN && order.crew) {
      pdvi_envelope unanswered = mail->envelope;
      unanswered.ticket = 0;
      pdvi_reply_open(&clerk->answer, PDVI_SAY_DONE, unanswered);
      pdvi_reader_expect(body, answer && pdvi_watch_take(clerk, mail, &order));
    } else if (order.kind == PDVI_ORDER_RUN) {
      pdv_error *error = run(clerk, &order, answer);
      if (error && !answer && order.origin.debt != failed_debt) {
        failed_debt = order.origin.debt;
        report(clerk, mail, &order.origin, error);
      }
      pdv_error_release(error);
    } else if (pdvi_reader_expect(body, (order.kind == PDVI_ORDER_READ) == (answer != NULL))) {
      if (answer)
        pdvi_bench_read(&clerk->bench, &order, answer);
      else
        pdvi_bench_tend(&clerk->bench, &order);
    }
  }
  atomic_fetch_add_explicit(&clerk->batches, 1, memory_order_relaxed);
  if (body->failed)
    pdvi_tenant_protest(clerk->tenant);
  else if (!is_stopping(clerk))
    pdvi_tenant_send(clerk->tenant, &clerk->answer);
}

/* Makes the next mail the current one. NULL once the clerk is to end. */
static pdvi_mail *await_mail(pdvi_clerk *clerk) {
  pdvi_waiter waiter = pdvi_waiter_at(&clerk->waiting, false);
  while (!atomic_load(&clerk->waiting)) {
    if (waiter.stage == PDVI_SLEEPING && pdvi_now() - waiter.started > POLLING_NANOSECONDS)
      pdvi_waiter_pause(&waiter, PDVI_NEVER);
    else
      pdvi_post_pause(clerk->tenant->cluster, &waiter, PDVI_NEVER);
  }
  if (is_stopping(clerk)) return NULL;
  atomic_fetch_sub(&clerk->waiting, 1);
  pthread_mutex_lock(&clerk->lock);
  pdvi_mail *mail = clerk->current = pdvi_mailbag_take(&clerk->inbox);
  pthread_mutex_unlock(&clerk->lock);
  return mail;
}

static void *serve(void *arg) {
  pdvi_clerk *clerk = arg;
  pthread_setname_np(pthread_self(), "pardev-worker");
  if (clerk->device->table.bind_thread) clerk->device->table.bind_thread(clerk->device->state);
  for (pdvi_mail *mail; (mail = await_mail(clerk));) {
    bool is_back = mail->shift;
    if (is_back)
      pdvi_watch_answer(clerk, mail);
    else
      run_batch(clerk, mail);
    pthread_mutex_lock(&clerk->lock);
    clerk->current = NULL;
    pthread_mutex_unlock(&clerk->lock);
    if (is_back || !mail->shift) pdvi_free(mail);
  }
  return NULL;
}

pdv_error *pdvi_clerk_start(pdvi_clerk *clerk, pdvi_tenant *tenant, pdv_device *device) {
  *clerk = (pdvi_clerk){.tenant = tenant, .device = device};
  pthread_mutex_init(&clerk->lock, NULL);
  pdvi_writer_open(&clerk->answer);
  pdv_error *error = pdvi_bench_open(&clerk->bench, device);
  clerk->tensors = pdvi_allocate((PDV_MAX_INPUTS + PDV_MAX_OUTPUTS) * sizeof *clerk->tensors);
  if (!error && !clerk->tensors) error = pdvi_out_of_memory();
  if (!error) error = pdvi_thread_start(serve, clerk, 0, &clerk->thread);
  if (error) pdvi_clerk_destroy(clerk);
  return error;
}

void pdvi_clerk_interrupt(pdvi_clerk *clerk) {
  pdv_scope_cancel(clerk->bench.scope);
  atomic_fetch_add(&clerk->waiting, 1);
  pdvi_wake(&clerk->waiting);
}

void pdvi_clerk_join(pdvi_clerk *clerk) { pdvi_thread_join(clerk->thread); }

void pdvi_clerk_empty_inbox(pdvi_clerk *clerk) {
  for (pdvi_mail *mail; (mail = pdvi_mailbag_take(&clerk->inbox));)
    if (!mail->shift) pdvi_free(mail);
}

void pdvi_clerk_destroy(pdvi_clerk *clerk) {
  pdvi_bench_close(&clerk->bench);
  pdvi_free(clerk->tensors);
  pdvi_writer_close(&clerk->answer);
  pthread_mutex_destroy(&clerk->lock);
}
