/* The keyed rendezvous under send and recv: for each key, a queue of either messages or receivers.
 */
#ifndef PDVI_COLLECTIVE_MAILBOX_H
#define PDVI_COLLECTIVE_MAILBOX_H

#include <stdatomic.h>

#include <pardev/scope.h>

#include "base/recycler.h"

typedef struct pdvi_mailbox pdvi_mailbox;

/* Compared whole, field by field. */
typedef struct pdvi_key {
  const pdv_device *device; /* whose replicas they are, or NULL; never followed */
  int from;
  int to;
  char name[sizeof((pdv_attr){0}.text)];
} pdvi_key;

/* A message holds a tensor, or the error that its sender had in place of one. */
typedef struct pdvi_letter {
  pdvi_block block;
  struct pdvi_letter *next;
  pdvi_key key;
  enum { PDVI_MESSAGE, PDVI_RECEIVER, PDVI_SKIPPED_RECEIVER } role;
  atomic_bool is_filled; /* a receiver's; it is woken at this address */
  pdv_tensor *tensor;
  pdv_error *error;
} pdvi_letter;

pdvi_mailbox *pdvi_mailbox_create(void);
pdvi_mailbox *pdvi_mailbox_retain(pdvi_mailbox *mailbox);
void pdvi_mailbox_release(pdvi_mailbox *mailbox);

/* Lends the error that it was aborted with, or NULL. It takes no lock. */
pdv_error *pdvi_mailbox_check(const pdvi_mailbox *mailbox);

/* Never waits. Retains `tensor` and `failure`, one of which is NULL. */
pdv_error *pdvi_mailbox_send(pdvi_mailbox *mailbox, const pdvi_key *key, pdv_tensor *tensor,
                             pdv_error *failure, pdvi_recycler *records);

/* Fills the caller's letter now or later; the caller then owns its tensor or error. */
void pdvi_mailbox_receive(pdvi_mailbox *mailbox, const pdvi_key *key, pdvi_letter *receiver);

/* Takes back a receiver. False if it has been filled after all. */
bool pdvi_mailbox_withdraw(pdvi_mailbox *mailbox, pdvi_letter *receiver);

/* Drops the message that the key's next receiver would have got. */
void pdvi_mailbox_skip(pdvi_mailbox *mailbox, const pdvi_key *key, pdvi_recycler *records);

/* Takes `error`. For good: it fails every receiver, drops every message and refuses what follows.
 */
void pdvi_mailbox_abort(pdvi_mailbox *mailbox, pdv_error *error);

/* A new reference to a mailbox that is made on first use: a step's, or that of a scope's family.
 * Each is aborted when its owner ends. */
pdv_error *pdvi_step_mailbox(pdv_context *context, int64_t step, pdvi_mailbox **out_mailbox);
pdv_error *pdvi_scope_mailbox(const pdv_scope *scope, pdvi_mailbox **out_mailbox);

/* Whose messages the scope's are: an op that a device runs in place of another has that one's. */
const pdv_scope *pdvi_scope_for_messages(const pdv_scope *scope);

#endif
