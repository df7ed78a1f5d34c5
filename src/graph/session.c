/* The life of a session: made, visited, and closed or collected. */
#include "graph/session.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "graph/session_signature.h"
#include "runtime/executor.h"

enum { DEFAULT_CACHED_SIGNATURES = 64 };

typedef struct session_list {
  pdvi_extension base;
  pthread_mutex_t lock;
  pdvi_roster open;
  uint8_t *collected; /* a bit for each id, so that an error can say what became of it */
  int collected_capacity;
  bool is_closed;
} session_list;

static session_list *list_of(const pdv_context *context) {
  return (session_list *)context->sessions;
}

static void destroy(pdvi_session *session) {
  for (int i = 0; i < session->partial_runs.count; i++)
    pdvi_partial_run_destroy(session->partial_runs.entries[i].object);
  for (int i = 0; i < session->callables.count; i++)
    pdvi_binding_release(session->callables.entries[i].object);
  for (int i = 0; i < session->subgraph_count; i++) pdvi_subgraph_release(session->subgraphs[i]);
  pdvi_free(session->partial_runs.entries);
  pdvi_free(session->callables.entries);
  pdvi_free(session->subgraphs);
  if (session->sketch) pdvi_recorder_release(&session->sketch->recording.base);
  pthread_mutex_destroy(&session->lock);
  pdvi_free(session);
}

static void drop_hold(pdvi_session *session) {
  atomic_int *holds = &session->holds;
  int before = atomic_fetch_sub(holds, 1);
  if (before == 1) destroy(session);
  if (before == 2) pdvi_wake(holds);
}

/* The caller holds the lock. */
static pdv_error *why_not_open(const session_list *list, pdv_session id, pdv_code if_ended) {
  if (!id || !pdvi_roster_has_issued(&list->open, id))
    return pdv_error_new(PDV_ABORTED, "there has never been a session %" PRId64, id);
  bool is_collected = list->collected[id / CHAR_BIT] >> id % CHAR_BIT & 1;
  return pdv_error_new(if_ended, "session %" PRId64 " has been %s", id,
                       is_collected ? "collected, as it was idle" : "closed");
}

static pdv_error *lock(pdv_context *context) {
  if (!context) return PDVI_REFUSE("context is NULL");
  pdv_error *error = pdvi_context_check_process(context);
  if (!error) pthread_mutex_lock(&list_of(context)->lock);
  return error;
}

pdv_error *pdvi_session_enter(pdv_context *context, pdv_session id, pdvi_visit *visit) {
  pdv_error *error = lock(context);
  if (error) return error;
  session_list *list = list_of(context);
  pdvi_session *session = pdvi_roster_find(&list->open, id);
  if (session) {
    atomic_fetch_add(&session->holds, 1);
    visit->session = session;
    visit->thread = pthread_self();
    visit->next = session->visits;
    session->visits = visit;
  } else {
    error = why_not_open(list, id, PDV_FAILED_PRECONDITION);
  }
  pthread_mutex_unlock(&list->lock);
  return error;
}

pdv_error *pdvi_session_leave(pdvi_visit *visit, const char *function, pdv_error *error) {
  pdvi_session *session = visit->session;
  if (session) {
    pthread_mutex_lock(&list_of(session->context)->lock);
    pdvi_visit **link = &session->visits;
    while (*link != visit) link = &(*link)->next;
    *link = visit->next;
    session->last_used = pdvi_now();
    pthread_mutex_unlock(&list_of(session->context)->lock);
  }
  if (visit->scope) pdv_error_release(pdv_scope_close(visit->scope));
  if (session) drop_hold(session);
  return error ? pdvi_error_locate(error, function, NULL, -1) : NULL;
}

/* Sessions that have been taken off the list, and are yet to be freed. */
typedef struct closing {
  pdvi_session *sessions;
  bool is_in_a_step; /* this thread, which then cannot wait for them */
} closing;

/* The caller holds the lock. */
static void begin_close(session_list *list, pdvi_session *session, closing *closed) {
  pdvi_roster_remove(&list->open, session->id);
  atomic_store(&session->is_closed, true);
  for (const pdvi_visit *visit = session->visits; visit; visit = visit->next) {
    pdv_scope_cancel(visit->scope);
    closed->is_in_a_step |= pthread_equal(visit->thread, pthread_self());
  }
  session->next_closed = closed->sessions;
  closed->sessions = session;
}

/* Returns how many there were. */
static int finish_close(closing closed) {
  bool waits = !closed.is_in_a_step && !pdvi_on_library_thread();
  int count = 0;
  for (pdvi_session *session = closed.sessions, *next; session; session = next, count++) {
    next = session->next_closed;
    pdvi_waiter waiter = pdvi_waiter_at(&session->holds, true);
    while (waits && atomic_load(&session->holds) > 1) pdvi_waiter_pause(&waiter, PDVI_NEVER);
    drop_hold(session);
  }
  return count;
}

pdv_error *pdv_session_close(pdv_context *context, pdv_session session) {
  closing closed = {0};
  pdv_error *error = lock(context);
  if (!error) {
    session_list *list = list_of(context);
    pdvi_session *open = pdvi_roster_find(&list->open, session);
    if (open)
      begin_close(list, open, &closed);
    else
      error = why_not_open(list, session, PDV_ABORTED);
    pthread_mutex_unlock(&list->lock);
  }
  finish_close(closed);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}

static bool is_idle(const pdvi_session *session, int64_t now) {
  return !session->visits && now >= pdvi_after(session->last_used, session->options.idle_seconds);
}

/* The caller holds the lock, and this gives it up. */
static int close_many(session_list *list, bool only_idle) {
  closing closed = {0};
  int64_t now = pdvi_now();
  for (int i = list->open.count; i--;) {
    pdvi_session *session = list->open.entries[i].object;
    if (only_idle && !is_idle(session, now)) continue;
    list->collected[session->id / CHAR_BIT] |= (uint8_t)(only_idle << session->id % CHAR_BIT);
    begin_close(list, session, &closed);
  }
  pthread_mutex_unlock(&list->lock);
  return finish_close(closed);
}

static int lock_and_close(pdv_context *context, bool only_idle) {
  pdv_error *error = lock(context);
  pdv_error_release(error);
  return error ? 0 : close_many(list_of(context), only_idle);
}

int pdv_session_close_all(pdv_context *context) { return lock_and_close(context, false); }

int pdv_session_collect(pdv_context *context) { return lock_and_close(context, true); }

static pdv_error *read_options(const pdv_session_options *given, pdv_session_options *options) {
  pdv_error *error = pdvi_read_sized("options", given, options, sizeof *options);
  if (error) return error;
  if (!(options->timeout_seconds >= 0)) return PDVI_REFUSE("timeout_seconds is negative or NaN");
  if (!(options->idle_seconds >= 0)) return PDVI_REFUSE("idle_seconds is negative or NaN");
  if (options->cached_signatures < 0) return PDVI_REFUSE("cached_signatures is negative");
  if (options->timeout_seconds == 0) options->timeout_seconds = INFINITY;
  if (options->idle_seconds == 0) options->idle_seconds = INFINITY;
  if (!options->cached_signatures) options->cached_signatures = DEFAULT_CACHED_SIGNATURES;
  return NULL;
}

static pdv_error *make_sketch(pdvi_session *session) {
  pdv_scope *scope = pdvi_sketch_open(session->context, NULL, "session");
  session->sketch = pdvi_sketch_of(scope);
  if (session->sketch) pdvi_recorder_retain(&session->sketch->recording.base);
  return pdv_scope_close(scope);
}

/* The caller holds the lock. */
static pdv_error *enlist(session_list *list, pdvi_session *session) {
  if (list->is_closed) return pdvi_context_closed_error();
  int64_t byte = list->open.next_id / CHAR_BIT;
  bool is_new_byte = !list->collected || list->open.next_id % CHAR_BIT == 0;
  uint8_t *collected = byte < INT_MAX
                           ? pdvi_grow(list->collected, &list->collected_capacity, (int)byte + 1, 1)
                           : NULL;
  if (!collected) return pdvi_out_of_memory();
  list->collected = collected;
  if (is_new_byte) collected[byte] = 0;
  if (!pdvi_roster_add(&list->open, session, &session->id)) return pdvi_out_of_memory();
  (void)snprintf(session->name, sizeof session->name, "%" PRId64, session->id);
  session->last_used = pdvi_now();
  return NULL;
}

static pdv_error *create(pdv_context *context, const pdv_session_options *options,
                         pdv_session *out_session) {
  if (!context || !out_session) return PDVI_REFUSE("context or out_session is NULL");
  pdv_error *error = pdvi_context_check_process(context);
  if (error) return error;
  pdv_session_collect(context);
  pdvi_session *session = pdvi_allocate_zeroed(sizeof *session);
  if (!session) return pdvi_out_of_memory();
  atomic_init(&session->holds, 1);
  session->context = context;
  pthread_mutex_init(&session->lock, NULL);
  error = read_options(options, &session->options);
  if (!error) error = make_sketch(session);
  pthread_mutex_lock(&list_of(context)->lock);
  if (!error) error = enlist(list_of(context), session);
  if (!error) *out_session = session->id;
  pthread_mutex_unlock(&list_of(context)->lock);
  if (error) destroy(session);
  return error;
}

pdv_error *pdv_session_create(pdv_context *context, const pdv_session_options *options,
                              pdv_session *out_session) {
  if (out_session) *out_session = 0;
  pdv_error *error = create(context, options, out_session);
  return error ? pdvi_error_locate(error, __func__, NULL, -1) : NULL;
}

static void close_list(pdvi_extension *base) {
  session_list *list = (session_list *)base;
  pthread_mutex_lock(&list->lock);
  list->is_closed = true;
  close_many(list, false);
}

static void destroy_list(pdvi_extension *base) {
  session_list *list = (session_list *)base;
  pthread_mutex_destroy(&list->lock);
  pdvi_free(list->open.entries);
  pdvi_free(list->collected);
  pdvi_free(list);
}

pdv_error *pdvi_sessions_create(pdv_context *context) {
  session_list *list = pdvi_allocate_zeroed(sizeof *list);
  if (!list) return pdvi_out_of_memory();
  list->base = (pdvi_extension){.destroy = destroy_list, .close = close_list};
  pthread_mutex_init(&list->lock, NULL);
  list->open.next_id = 1; /* so that a zeroed variable is no session */
  context->sessions = &list->base;
  return NULL;
}
