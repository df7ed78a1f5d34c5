/* Serving. Whichever thread polls answers pings and hands batches to their clerks; all else is done
 * by the thread that serves, in the order that it came. */
#include <inttypes.h>

#include "base/error.h"
#include "cluster/remote/function_wire.h"
#include "cluster/remote/watches.h"

typedef struct server {
  pdvi_party party;
  pdv_cluster *cluster;
  pdv_worker_options options;
  atomic_bool has_news;

  /* Under the cluster's lock. */
  pdvi_tenant *tenants;
  pdvi_tenant *evicted; /* yet to be closed */
  pdvi_mailbag inbox;
} server;

static void announce(server *self) {
  atomic_store(&self->has_news, true);
  pdvi_wake(&self->has_news);
}

/* Takes `error`. */
static void refuse(const server *self, int to, pdvi_envelope envelope, pdv_error *error) {
  envelope.kind = PDVI_SAY_REFUSAL;
  pdvi_station_send(self->cluster, to, envelope, error);
  pdv_error_release(error);
}

/* No more mail reaches it, and it is closed once the mail that has is done with. */
static void evict(server *self, pdvi_tenant **link) {
  pdvi_tenant *tenant = *link;
  *link = tenant->next;
  tenant->next = self->evicted;
  self->evicted = tenant;
  announce(self);
}

static pdvi_tenant **link_to(server *self, uint64_t context_id) {
  pdvi_tenant **link = &self->tenants;
  while (*link && (*link)->context_id != context_id) link = &(*link)->next;
  return link;
}

static void admit(server *self, const pdvi_envelope *envelope, pdvi_reader *message) {
  double seconds = pdvi_get_f64(message);
  if (!pdvi_reader_expect(message, seconds > 0 && !message->left)) return;
  pdvi_tenant **link = link_to(self, envelope->context_id);
  if (*link) evict(self, link);
  pdvi_tenant *tenant = pdvi_allocate(sizeof *tenant);
  if (!tenant) return;
  *tenant = (pdvi_tenant){.cluster = self->cluster,
                          .client = self->options.client,
                          .context_id = envelope->context_id,
                          .joined = envelope->view_id,
                          .next = self->tenants,
                          .view_id = envelope->view_id,
                          .keep_alive_seconds = seconds};
  self->tenants = tenant;
}

static pdv_error *check_is_current(const pdvi_tenant *tenant, const pdvi_envelope *envelope) {
  if (!tenant && envelope->kind == PDVI_SAY_OPEN) return pdvi_out_of_memory();
  if (!tenant)
    return pdv_error_new(PDV_FAILED_PRECONDITION,
                         "it has no context %" PRIx64 ", which was closed, dropped or never opened",
                         envelope->context_id);
  if (envelope->kind == PDVI_SAY_UPDATE ? envelope->view_id > tenant->view_id
                                        : envelope->view_id == tenant->view_id)
    return NULL;
  return pdv_error_new(PDV_FAILED_PRECONDITION,
                       "it refused a stale request of view %" PRId64 ", being in view %" PRId64,
                       envelope->view_id, tenant->view_id);
}

static void forward(server *self, pdvi_tenant *tenant, const pdvi_envelope *envelope,
                    const pdvi_reader *message) {
  pdvi_mail *mail = pdvi_allocate(sizeof *mail + message->left);
  if (!mail) {
    refuse(self, tenant->client, *envelope, pdvi_out_of_memory());
    evict(self, link_to(self, tenant->context_id));
    return;
  }
  *mail = (pdvi_mail){
      .tenant = tenant, .envelope = *envelope, .body = pdvi_reader_of(mail->bytes, message->left)};
  memcpy(mail->bytes, message->at, message->left);
  if (envelope->kind == PDVI_SAY_BATCH) {
    pdvi_clerk_deliver(&tenant->clerks[envelope->device], mail);
    return;
  }
  pdvi_mailbag_add(&self->inbox, mail);
  if (envelope->kind == PDVI_SAY_UPDATE) tenant->view_id = envelope->view_id;
  if (envelope->kind == PDVI_SAY_CLOSE) evict(self, link_to(self, tenant->context_id));
  announce(self);
}

static void receive(pdvi_party *party, int from, const pdvi_envelope *envelope,
                    pdvi_reader *message) {
  server *self = (server *)party;
  if (from != self->options.client) {
    refuse(self, from, *envelope,
           pdv_error_new(PDV_PERMISSION_DENIED, "it serves process %d, not process %d",
                         self->options.client, from));
    return;
  }
  if (envelope->kind == PDVI_SAY_OPEN) admit(self, envelope, message);
  if (message->failed) return;
  pdvi_tenant *tenant = *link_to(self, envelope->context_id);
  pdv_error *error = check_is_current(tenant, envelope);
  if (error) {
    refuse(self, from, *envelope, error);
    return;
  }
  tenant->was_heard = true;
  bool is_for_clerk = envelope->kind == PDVI_SAY_BATCH || envelope->kind == PDVI_SAY_CANCEL;
  if (!pdvi_reader_expect(message, !is_for_clerk || envelope->device < tenant->clerk_count)) return;
  if (envelope->kind == PDVI_SAY_PING) {
    pdvi_envelope pong = *envelope;
    pong.kind = PDVI_SAY_PONG;
    if (pdvi_reader_end(message)) pdvi_station_send(self->cluster, from, pong, NULL);
  } else if (envelope->kind == PDVI_SAY_CANCEL) {
    int how = pdvi_get_between(message, PDVI_CANCEL_WAITS, PDVI_CANCEL_ALL);
    if (!pdvi_reader_end(message)) return;
    pdvi_clerk_cancel(&tenant->clerks[envelope->device], envelope->ticket, (pdvi_cancellation)how);
    pdvi_watches_cancel(tenant, envelope->ticket);
  } else {
    forward(self, tenant, envelope, message);
  }
}

static void notice_loss(pdvi_party *party) { announce((server *)party); }

static void remove_function(pdv_context *context, const char *name) {
  pdv_error *error = NULL;
  while (!error) error = pdv_function_remove(context, name);
  pdv_error_release(error);
}

/* Appends what a successful answer has after its error. */
static pdv_error *obey(const server *self, pdvi_mail *mail, pdvi_writer *answer) {
  pdvi_tenant *tenant = mail->tenant;
  pdvi_message_kind kind = mail->envelope.kind;
  if (kind == PDVI_SAY_OPEN) return pdvi_tenant_open(tenant, &self->options, answer);
  if (kind == PDVI_SAY_CLOSE) return NULL;
  if (!tenant->context)
    return pdv_error_new(PDV_FAILED_PRECONDITION, "it could not make a context");
  if (kind == PDVI_SAY_ADD_FUNCTION) return pdvi_get_function(&mail->body, tenant->context);
  if (kind == PDVI_SAY_REMOVE_FUNCTION)
    remove_function(tenant->context, pdvi_get_text(&mail->body, PDV_FUNCTION_NAME_BYTES));
  if (kind == PDVI_SAY_ADD_CREW) return pdvi_watch_add(tenant, &mail->body);
  if (kind == PDVI_SAY_REMOVE_CREW) pdvi_watch_remove(tenant, &mail->body);
  if (kind == PDVI_SAY_UPDATE) pdv_context_clear_caches(tenant->context);
  if (kind == PDVI_SAY_DESCRIBE) pdvi_tenant_describe(tenant, mail->envelope.view_id, answer);
  return NULL;
}

/* A close is answered once it is complete. */
static void close_tenant(server *self, pdvi_tenant *tenant) {
  pdvi_post_lock(self->cluster);
  pdvi_tenant **link = &self->evicted;
  while (*link != tenant) link = &(*link)->next;
  *link = tenant->next;
  pdvi_post_unlock(self->cluster);
  pdvi_tenant_close(tenant);
}

static void handle(server *self, pdvi_mail *mail) {
  pdvi_writer answer;
  pdvi_writer_open(&answer);
  pdvi_reply_open(&answer, PDVI_SAY_ANSWER, mail->envelope);
  pdvi_put_error(&answer, NULL);
  pdv_error *error = obey(self, mail, &answer);
  if (error) {
    pdvi_reply_open(&answer, PDVI_SAY_ANSWER, mail->envelope);
    pdvi_put_error(&answer, error);
  }
  if (error ? mail->body.failed : !pdvi_reader_end(&mail->body)) pdvi_tenant_protest(mail->tenant);
  if (mail->envelope.kind == PDVI_SAY_CLOSE) close_tenant(self, mail->tenant);
  pdvi_post_lock(self->cluster);
  if (mail->envelope.ticket)
    pdvi_post_send(self->cluster, self->options.client, PDVI_TOPIC_REMOTE, &answer);
  pdvi_post_unlock(self->cluster);
  pdv_error_release(error);
  pdvi_writer_close(&answer);
  pdvi_free(mail);
}

/* Does one thing, or returns false. */
static bool do_next(server *self) {
  pdvi_post_lock(self->cluster);
  pdvi_mail *mail = pdvi_mailbag_take(&self->inbox);
  pdvi_tenant *evicted = self->evicted;
  pdvi_post_unlock(self->cluster);
  if (mail)
    handle(self, mail);
  else if (evicted)
    close_tenant(self, evicted);
  return mail || evicted;
}

/* Under the lock. False once the client is gone, as all its tenants then are. */
static bool watch(server *self, int64_t now, int64_t last_watched) {
  bool is_gone = pdvi_post_check(self->cluster, self->options.client);
  for (pdvi_tenant **link = &self->tenants, *tenant; (tenant = *link);) {
    /* If this process was stopped, the silence meanwhile was its own. */
    bool was_away = now > pdvi_after(last_watched, tenant->keep_alive_seconds / 2);
    if (tenant->was_heard || was_away) tenant->heard_at = now;
    tenant->was_heard = false;
    if (!is_gone && now < pdvi_after(tenant->heard_at, tenant->keep_alive_seconds)) {
      link = &tenant->next;
      continue;
    }
    refuse(
        self, tenant->client,
        (pdvi_envelope){.context_id = tenant->context_id, .view_id = tenant->view_id},
        pdv_error_new(PDV_UNAVAILABLE,
                      "it dropped this context's tensors and functions, as process %d was silent "
                      "for %g s",
                      tenant->client, tenant->keep_alive_seconds));
    evict(self, link);
  }
  return !is_gone;
}

static void serve(server *self) {
  const int64_t round = PDVI_SECOND / 200;
  int64_t watched_at = pdvi_now();
  pdvi_waiter waiter = pdvi_waiter_at(&self->has_news, true);
  for (bool goes_on = true; goes_on;) {
    pdvi_post_pause(self->cluster, &waiter, watched_at + round);
    int64_t now = pdvi_now();
    if (now >= watched_at + round) {
      pdvi_post_lock(self->cluster);
      goes_on = watch(self, now, watched_at);
      pdvi_post_unlock(self->cluster);
      watched_at = now;
    }
    if (!atomic_load(&self->has_news)) continue;
    atomic_store(&self->has_news, false);
    while (do_next(self)) continue;
    waiter = pdvi_waiter_at(&self->has_news, true);
  }
}

pdv_error *pdv_worker_serve(pdv_cluster *cluster, const pdv_worker_options *options) {
  if (!cluster) return pdvi_null_argument(__func__, "cluster");
  server self = {.party = {.receive = receive, .notice_loss = notice_loss}, .cluster = cluster};
  pdv_error *error = pdvi_read_sized(__func__, options, &self.options, sizeof self.options);
  if (error) return error;
  int client = self.options.client;
  int rank = pdv_cluster_rank(cluster);
  if (client < 0 || client >= pdv_cluster_size(cluster) || client == rank)
    error =
        pdv_error_new(PDV_INVALID_ARGUMENT,
                      "the client must be another of the %d processes, but is %d and this is %d",
                      pdv_cluster_size(cluster), client, rank);
  pdvi_cluster_retain(cluster); /* another thread may close it */
  if (!error) error = pdvi_station_enter(cluster, &self.party);
  if (!error) {
    serve(&self);
    pdvi_station_leave(cluster, &self.party);
    pdvi_post_lock(cluster);
    error = pdv_error_retain(pdvi_post_check(cluster, rank)); /* it broke, or was closed here */
    pdvi_post_unlock(cluster);
  }
  pdvi_cluster_release(cluster);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}
