/* The worker's side. A *tenant* is one client context's own context here, and a *clerk* is the
 * thread that runs the batches of one of its devices.
 *
 * The cluster's lock may be held while a clerk's is taken, and never the other way. */
#ifndef PDVI_CLUSTER_REMOTE_WORKER_H
#define PDVI_CLUSTER_REMOTE_WORKER_H

#include <pardev/remote.h>

#include "cluster/remote/orders.h"
#include "cluster/remote/station.h"

typedef struct pdvi_tenant pdvi_tenant;

/* A message that waits its turn. */
typedef struct pdvi_mail {
  struct pdvi_mail *next;
  pdvi_tenant *tenant;
  pdvi_envelope envelope;
  pdvi_cancellation cancellation; /* set under both the cluster's lock and its clerk's */
  struct pdvi_shift *shift;       /* if a watch has taken it */
  pdvi_reader body;
  char bytes[];
} pdvi_mail;

typedef struct pdvi_mailbag {
  pdvi_mail *first, *last;
} pdvi_mailbag;

static inline void pdvi_mailbag_add(pdvi_mailbag *bag, pdvi_mail *mail) {
  mail->next = NULL;
  *(bag->first ? &bag->last->next : &bag->first) = mail;
  bag->last = mail;
}

static inline pdvi_mail *pdvi_mailbag_take(pdvi_mailbag *bag) {
  pdvi_mail *mail = bag->first;
  if (mail) bag->first = mail->next;
  return mail;
}

typedef struct pdvi_clerk {
  pdvi_tenant *tenant;
  pdv_device *device;
  pthread_t thread;
  atomic_int waiting; /* mail in the inbox, and one more once it is to end */
  atomic_int_fast64_t batches;

  pthread_mutex_t lock; /* guards these */
  pdvi_mailbag inbox;
  pdvi_mail *current;
  pdv_scope *running; /* the scope of the current batch's order that is answered, or NULL */

  /* The thread's own. */
  pdvi_bench bench;
  pdv_tensor **tensors; /* room for any order's */
  pdvi_writer answer;
} pdvi_clerk;

struct pdvi_tenant {
  pdv_cluster *cluster;
  int client;
  uint64_t context_id;
  int64_t joined;
  pdv_context *context;
  pdvi_clerk *clerks;
  int clerks_started;

  /* Under the cluster's lock. */
  pdvi_tenant *next;
  int64_t view_id;
  int clerk_count; /* 0 until all have started */
  double keep_alive_seconds;
  int64_t heard_at;
  bool was_heard; /* since then */
  struct pdvi_watch *watches;
};

/* tenant.c. The serving thread calls these. */

pdv_error *pdvi_tenant_open(pdvi_tenant *tenant, const pdv_worker_options *options,
                            pdvi_writer *answer);
void pdvi_tenant_describe(pdvi_tenant *tenant, int64_t view_id, pdvi_writer *answer);

/* Stops its work and frees it, with all that it has. */
void pdvi_tenant_close(pdvi_tenant *tenant);

/* Any thread may call these two. The first opens a message that `about` has led to. */
void pdvi_reply_open(pdvi_writer *reply, pdvi_message_kind kind, pdvi_envelope about);
void pdvi_tenant_send(const pdvi_tenant *tenant, const pdvi_writer *message);

/* Breaks the cluster, for a message that turns out to be malformed after it was received. */
void pdvi_tenant_protest(const pdvi_tenant *tenant);

/* clerk.c */

pdv_error *pdvi_clerk_start(pdvi_clerk *clerk, pdvi_tenant *tenant, pdv_device *device);

/* The first cancels its work, and the second waits for its thread to end. The third frees the
 * mail that no watch has. */
void pdvi_clerk_interrupt(pdvi_clerk *clerk);
void pdvi_clerk_join(pdvi_clerk *clerk);
void pdvi_clerk_empty_inbox(pdvi_clerk *clerk);
void pdvi_clerk_destroy(pdvi_clerk *clerk);

/* Takes `mail`. */
void pdvi_clerk_deliver(pdvi_clerk *clerk, pdvi_mail *mail);

/* Under the cluster's lock. */
void pdvi_clerk_cancel(pdvi_clerk *clerk, uint64_t ticket, pdvi_cancellation how);

#endif
