#include "cluster/remote/client.h"
#include "runtime/scope.h"

/* A worker that is told to stop gets this long to say whether the op took effect. */
#define GRACE_NANOSECONDS (PDVI_SECOND / 20)

pdv_error *pdvi_link_blame(const pdvi_link *link, pdv_error *error) {
  return pdvi_error_prefix(error, "worker %d (process %d)", link->task, link->process);
}

pdv_error *pdvi_link_check(const pdvi_link *link) {
  pdv_error *error = pdvi_context_check_process(link->client->context);
  return error ? error : pdv_error_retain(atomic_load(&link->error));
}

static void answer(pdvi_question *question, pdv_error *error) {
  question->error = error;
  atomic_store(&question->is_answered, true);
  pdvi_wake(&question->is_answered);
}

void pdvi_link_fail(pdvi_link *link, pdv_error *error) {
  if (atomic_load(&link->error)) {
    pdv_error_release(error);
    return;
  }
  error = pdvi_link_blame(link, error);
  atomic_store(&link->error, error);
  for (pdvi_question *question; (question = link->questions);) {
    link->questions = question->next;
    answer(question, pdv_error_retain(error));
  }
  pdvi_wake_all();
}

void pdvi_message_open(pdvi_writer *message) {
  pdvi_writer_open(message);
  pdvi_put_room(message, PDVI_ENVELOPE_BYTES);
}

void pdvi_link_post(pdvi_link *link, pdvi_envelope envelope, pdvi_writer *message,
                    pdvi_question *question) {
  pdvi_client *client = link->client;
  /* Only this link is lost with the message, whereas a failed send would break the cluster. */
  if (message->failed) pdvi_link_fail(link, pdvi_out_of_memory());
  pdv_error *error = atomic_load(&link->error);
  envelope.context_id = client->party.context_id;
  envelope.view_id = link->view_id;
  if (question) {
    envelope.ticket = pdvi_client_new_ids(client, 1);
    question->envelope = envelope;
    question->next = link->questions;
    atomic_init(&question->is_answered, false);
    if (error)
      answer(question, pdv_error_retain(error));
    else
      link->questions = question;
  }
  if (error || link->is_leaving) return;
  size_t size = message->size;
  message->size = 0;
  pdvi_put_envelope(message, &envelope);
  message->size = size;
  pdvi_post_send(client->cluster, link->process, PDVI_TOPIC_REMOTE, message);
}

void pdvi_link_send(pdvi_link *link, pdvi_envelope envelope, pdvi_writer *message,
                    pdvi_question *question) {
  pdvi_post_lock(link->client->cluster);
  pdvi_link_post(link, envelope, message, question);
  pdvi_post_unlock(link->client->cluster);
}

void pdvi_link_tell(pdvi_link *link, pdvi_message_kind kind, pdvi_question *question) {
  pdvi_writer message;
  pdvi_message_open(&message);
  pdvi_link_post(link, (pdvi_envelope){.kind = kind}, &message, question);
}

/* NULL if its asker has left. */
static pdvi_question *take_question(pdvi_link *link, uint64_t ticket) {
  pdvi_question **at = &link->questions;
  while (*at && (*at)->envelope.ticket != ticket) at = &(*at)->next;
  pdvi_question *question = *at;
  if (question) *at = question->next;
  return question;
}

pdv_error *pdvi_limit_check(pdvi_limit limit, bool waiting) {
  const pdvi_job *job = limit.call ? limit.call->job : NULL;
  if (!job && !limit.scope) return NULL;
  pdv_error *error =
      job ? pdvi_job_cancellation(job, waiting) : pdvi_scope_cancellation(limit.scope, waiting);
  bool is_late = pdvi_is_past(job ? job->deadline : limit.scope->deadline);
  return !error && is_late ? pdvi_deadline_error() : error;
}

/* Most answers come before anybody could tell that the wait should have been cut short. */
static pdv_error *interruption(const pdvi_link *link, pdvi_limit limit, const pdvi_waiter *waiter) {
  pdv_error *error = waiter->stage == PDVI_SLEEPING ? pdvi_limit_check(limit, false) : NULL;
  if (!error) return NULL;
  pdv_error *named = pdvi_error_located(pdv_error_code(error), -1,
                                        "gave up waiting for worker %d (process %d): %s",
                                        link->task, link->process, pdv_error_message(error));
  pdv_error_release(error);
  return named;
}

static bool has_failed_elsewhere(pdvi_limit limit, const pdvi_waiter *waiter) {
  pdv_error *error = waiter->stage == PDVI_SLEEPING ? pdvi_limit_check(limit, true) : NULL;
  pdv_error_release(error);
  return error;
}

pdv_error *pdvi_link_pause(pdvi_link *link, pdvi_limit limit, pdvi_waiter *waiter) {
  pdv_error *error = pdvi_link_check(link);
  if (!error) error = interruption(link, limit, waiter);
  if (!error) pdvi_post_pause(link->client->cluster, waiter, PDVI_NEVER);
  return error;
}

static void cancel(pdvi_link *link, const pdvi_question *question, pdvi_cancellation how) {
  if (question->envelope.kind != PDVI_SAY_BATCH) return;
  pdvi_writer message;
  pdvi_message_open(&message);
  pdvi_put_i32(&message, (int)how);
  pdvi_envelope envelope = question->envelope;
  envelope.kind = PDVI_SAY_CANCEL;
  pdvi_link_send(link, envelope, &message, NULL);
}

static void withdraw(pdvi_link *link, pdvi_question *question, pdv_error *reason) {
  pdvi_post_lock(link->client->cluster);
  if (take_question(link, question->envelope.ticket)) answer(question, pdv_error_retain(reason));
  pdvi_post_unlock(link->client->cluster);
}

/* The keeper ends this wait if the worker falls silent. */
pdv_error *pdvi_link_await(pdvi_link *link, pdvi_question *question, pdvi_limit limit, bool stays) {
  pdvi_waiter waiter = pdvi_waiter_at(&question->is_answered, false);
  pdv_error *reason = NULL;
  pdvi_cancellation sent = PDVI_CANCEL_NOTHING;
  int64_t leave_at = PDVI_NEVER;
  while (!atomic_load(&question->is_answered)) {
    if (!reason && (reason = interruption(link, limit, &waiter))) {
      cancel(link, question, sent = PDVI_CANCEL_ALL);
      if (!stays) leave_at = pdvi_now() + GRACE_NANOSECONDS;
    } else if (!sent && has_failed_elsewhere(limit, &waiter)) {
      cancel(link, question, sent = PDVI_CANCEL_WAITS);
    }
    if (pdvi_is_past(leave_at))
      withdraw(link, question, reason);
    else
      pdvi_post_pause(link->client->cluster, &waiter, leave_at);
  }
  bool was_stopped = pdv_error_code(question->error) == PDV_CANCELLED && reason;
  if (was_stopped) return pdvi_error_first(reason, question->error);
  pdv_error_release(reason);
  return question->error;
}

static void receive_answer(pdvi_link *link, uint64_t ticket, pdvi_reader *message) {
  pdv_error *error = pdvi_get_error(message);
  pdvi_question *question = take_question(link, ticket);
  if (question && question->read && !message->failed) question->read(question, message, error);
  if (question && !pdvi_reader_end(message))
    error = pdvi_error_first(pdv_error_new(PDV_DATA_LOSS, "its answer is cut or malformed"), error);
  if (question)
    answer(question, error ? pdvi_link_blame(link, error) : NULL);
  else
    pdv_error_release(error);
}

static void receive_done(pdvi_outlet *outlet, uint64_t ticket, pdvi_reader *message) {
  if (!pdvi_reader_expect(message, atomic_load(&outlet->done) < atomic_load(&outlet->sent))) return;
  atomic_fetch_add(&outlet->done, 1);
  if (ticket)
    receive_answer(outlet->link, ticket, message);
  else
    pdvi_reader_end(message);
}

static void receive(pdvi_link *link, const pdvi_envelope *envelope, pdvi_reader *message) {
  link->was_heard = true;
  if (envelope->kind == PDVI_SAY_PONG) {
    pdvi_reader_end(message);
  } else if (envelope->kind == PDVI_SAY_REFUSAL) {
    pdv_error *error = pdvi_get_error(message);
    if (error) pdvi_link_fail(link, error);
    pdvi_reader_expect(message, error && !message->left);
  } else if (envelope->kind == PDVI_SAY_ANSWER) {
    receive_answer(link, envelope->ticket, message);
  } else if (pdvi_reader_expect(message, envelope->device < atomic_load(&link->outlet_count))) {
    pdvi_outlet *outlet = &link->outlets[envelope->device];
    if (envelope->kind == PDVI_SAY_DONE)
      receive_done(outlet, envelope->ticket, message);
    else
      pdvi_outlet_receive_failure(outlet, message);
  }
}

static pdvi_link *links_of(pdvi_party *party) {
  return atomic_load(&((pdvi_client *)((char *)party - offsetof(pdvi_client, party)))->links);
}

/* What comes for a worker's earlier spell as a member is dropped. */
void pdvi_client_receive(pdvi_party *party, int from, const pdvi_envelope *envelope,
                         pdvi_reader *message) {
  pdvi_link *link = links_of(party);
  while (link && link->process != from) link = link->older;
  if (link && !atomic_load(&link->error) && envelope->view_id >= link->joined)
    receive(link, envelope, message);
}

void pdvi_client_notice_loss(pdvi_party *party) {
  for (pdvi_link *link = links_of(party); link; link = link->older) {
    pdv_error *loss = pdvi_post_check(link->client->cluster, link->process);
    if (loss) pdvi_link_fail(link, pdv_error_retain(loss));
  }
}
