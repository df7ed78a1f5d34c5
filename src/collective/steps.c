/* Mailboxes outside a run: one a step id in a context, and one for a family of scopes. */
#include <inttypes.h>
#include <limits.h>

#include <pardev/collective.h>

#include "base/error.h"
#include "collective/link.h"
#include "runtime/context.h"
#include "runtime/frame.h"
#include "runtime/scope.h"

enum { BUCKETS = 64 };

typedef struct step_entry {
  struct step_entry *next;
  int64_t id;
  pdvi_mailbox *mailbox;
} step_entry;

typedef struct step_table {
  pdvi_extension base;
  step_entry *buckets[BUCKETS];
} step_table;

static void end(step_entry *entry) {
  pdvi_mailbox_abort(entry->mailbox,
                     pdv_error_new(PDV_ABORTED, "step %" PRId64 " has ended", entry->id));
  pdvi_mailbox_release(entry->mailbox);
  pdvi_free(entry);
}

static void destroy_table(pdvi_extension *base) {
  step_table *table = (step_table *)base;
  for (int i = 0; i < BUCKETS; i++) {
    for (step_entry *entry = table->buckets[i], *next; entry; entry = next) {
      next = entry->next;
      end(entry);
    }
  }
  pdvi_free(table);
}

/* Where the step is or belongs. The caller holds the context's lock, and there is a table. */
static step_entry **link_to(const pdv_context *context, int64_t step) {
  step_entry **link = &((step_table *)context->steps)->buckets[(uint64_t)step % BUCKETS];
  while (*link && (*link)->id != step) link = &(*link)->next;
  return link;
}

static pdvi_mailbox *find_or_make(pdv_context *context, int64_t step) {
  if (!context->steps) {
    step_table *table = pdvi_allocate_zeroed(sizeof *table);
    if (!table) return NULL;
    table->base.destroy = destroy_table;
    context->steps = &table->base;
  }
  step_entry **link = link_to(context, step);
  if (*link) return (*link)->mailbox;
  pdvi_mailbox *mailbox = pdvi_mailbox_create();
  *link = mailbox ? pdvi_allocate(sizeof(step_entry)) : NULL;
  if (!*link) {
    pdvi_mailbox_release(mailbox);
    return NULL;
  }
  **link = (step_entry){NULL, step, mailbox};
  return mailbox;
}

pdv_error *pdvi_step_mailbox(pdv_context *context, int64_t step, pdvi_mailbox **out_mailbox) {
  pthread_mutex_lock(&context->lock);
  bool is_open = context->host;
  *out_mailbox = is_open ? pdvi_mailbox_retain(find_or_make(context, step)) : NULL;
  pthread_mutex_unlock(&context->lock);
  if (*out_mailbox) return NULL;
  return is_open ? pdvi_out_of_memory() : pdvi_context_closed_error();
}

typedef struct own_messages {
  pdvi_extension base;
  pdvi_mailbox *mailbox;
} own_messages;

static void destroy_own(pdvi_extension *base) {
  pdvi_mailbox *mailbox = ((own_messages *)base)->mailbox;
  if (mailbox) pdvi_mailbox_abort(mailbox, pdv_error_new(PDV_ABORTED, "the scope has ended"));
  pdvi_mailbox_release(mailbox);
  pdvi_free(base);
}

pdv_error *pdvi_scope_mailbox(const pdv_scope *scope, pdvi_mailbox **out_mailbox) {
  pdv_scope *root = scope->root;
  pdvi_frame *frame = pdvi_frame_of(scope);
  pdvi_extension **messages = frame ? &frame->messages : &root->messages;
  pthread_mutex_lock(&root->context->lock);
  own_messages *own = *messages ? (own_messages *)*messages : pdvi_allocate_zeroed(sizeof *own);
  if (own) {
    own->base.destroy = destroy_own;
    *messages = &own->base;
    if (!own->mailbox) own->mailbox = pdvi_mailbox_create();
  }
  *out_mailbox = own ? pdvi_mailbox_retain(own->mailbox) : NULL;
  pthread_mutex_unlock(&root->context->lock);
  return *out_mailbox ? NULL : pdvi_out_of_memory();
}

const pdv_scope *pdvi_scope_for_messages(const pdv_scope *scope) {
  while (!scope->is_replica && scope->within) scope = scope->within->job->scope;
  return scope;
}

void pdv_scope_set_step(pdv_scope *scope, int64_t step) {
  if (scope && scope->context) scope->step = step;
}

pdv_error *pdv_step_abort(pdv_context *context, int64_t step, pdv_error *error) {
  pdvi_mailbox *mailbox = NULL;
  pdv_error *refusal = NULL;
  if (!context || !error)
    refusal = pdvi_null_argument(__func__, "context or error");
  else if (!step)
    refusal =
        pdv_error_new(PDV_INVALID_ARGUMENT, "%s: step 0 is a scope's own; cancel that", __func__);
  else
    refusal = pdvi_step_mailbox(context, step, &mailbox);
  if (refusal) return pdvi_error_first(refusal, error);
  pdvi_mailbox_abort(mailbox, error);
  pdvi_mailbox_release(mailbox);
  return NULL;
}

/* A new reference to the last device with a fleet before `*index`, which moves to it; or NULL.
 * Going backwards, a removal meanwhile may repeat one but skips none. */
static pdv_device *previous_with_fleet(pdv_context *context, int *index) {
  pdv_device *found = NULL;
  pthread_mutex_lock(&context->lock);
  if (*index > context->device_count) *index = context->device_count;
  while (!found && *index > 0)
    if (context->devices[--*index]->fleet) found = pdv_device_retain(context->devices[*index]);
  pthread_mutex_unlock(&context->lock);
  return found;
}

void pdv_step_end(pdv_context *context, int64_t step) {
  if (!context) return;
  pthread_mutex_lock(&context->lock);
  step_entry **link = context->steps ? link_to(context, step) : NULL;
  step_entry *entry = link ? *link : NULL;
  if (entry) *link = entry->next;
  pthread_mutex_unlock(&context->lock);
  if (entry) end(entry);
  int index = INT_MAX;
  for (pdv_device *device; (device = previous_with_fleet(context, &index));) {
    device->fleet->linker->end_step(device->fleet, step);
    pdv_device_release(device);
  }
}
