/* The client's side. A *link* is one worker's spell as a member, and an *outlet* is one of its
 * devices. Both last as long as the context's memory, so a tensor of a past view can still say what
 * it was.
 *
 * An outlet's or a link's lock may be held while the cluster's is taken, and never the other way.
 */
#ifndef PDVI_CLUSTER_REMOTE_CLIENT_H
#define PDVI_CLUSTER_REMOTE_CLIENT_H

#include "cluster/remote/filter.h"
#include "cluster/remote/station.h"
#include "runtime/context.h"
#include "runtime/job.h"

typedef struct pdvi_client pdvi_client;
typedef struct pdvi_link pdvi_link;

/* A remote device's kind of address. Its id changes only while no tensor has its contents. */
typedef struct pdvi_far_block {
  uint64_t id;
  size_t capacity;
  bool is_filled; /* the worker has something under the id */
} pdvi_far_block;

typedef struct pdvi_outlet {
  pdvi_link *link;
  int index; /* among the worker's devices */
  pdvi_name name;
  char *description;
  pdv_device *device; /* a reference until the close; NULL if the client's filter hides it */

  /* Counts of batches. */
  atomic_uint_fast64_t sent;
  atomic_uint_fast64_t done;
  atomic_bool has_debts;

  pthread_mutex_t lock; /* guards these */
  pdvi_writer batch;
  struct pdvi_debt *oldest, *newest;
  uint64_t debts_made;

  struct pdvi_failure *failures; /* under the cluster's lock */
} pdvi_outlet;

struct pdvi_link {
  pdvi_link *older;
  pdvi_client *client;
  int task;
  int process;
  int64_t joined;             /* the view */
  _Atomic(pdv_error *) error; /* set once, under the cluster's lock; it is then no member */
  pdvi_outlet *outlets;
  atomic_int outlet_count; /* publishes them */

  /* Under the cluster's lock. */
  int64_t view_id;
  int64_t heard_at;
  bool was_heard;  /* since `heard_at` */
  bool is_leaving; /* it has been told to close, and is sent nothing more */
  struct pdvi_question *questions;

  pthread_mutex_t lock; /* guards the list */
  struct pdvi_export *exports;
};

enum { PDVI_OWN_OPS = 18 };

struct pdvi_client {
  pdvi_extension base;
  pdvi_party party;
  pdv_context *context;
  pdv_cluster *cluster; /* a reference */
  double keep_alive_seconds;
  int task_count;
  pdvi_filter *filters; /* by task, and then the client's own */
  const pdvi_op *own_ops[PDVI_OWN_OPS];
  _Atomic(pdvi_link *) links;   /* the newest */
  atomic_uint_fast64_t last_id; /* of blocks, tickets and crews */

  pthread_mutex_t crew_lock; /* guards the list */
  struct pdvi_crew *crews;

  pthread_t keeper;
  atomic_int outlets_in_debt;
  atomic_bool is_closing;

  /* These belong to whoever has set `is_updating`. */
  atomic_bool is_updating;
  int64_t view_id;
  pdv_device **wrappers; /* references to those that went with a member's devices */
  int wrapper_count, wrapper_capacity;
};

static inline uint64_t pdvi_client_new_ids(pdvi_client *client, int count) {
  return atomic_fetch_add_explicit(&client->last_id, (uint64_t)count, memory_order_relaxed) + 1;
}

static inline pdvi_outlet *pdvi_outlet_of_device(const pdv_device *device) { return device->state; }

/* link.c: messages to one worker, and its answers. */

/* What may cut a wait short. Either or both may be NULL. */
typedef struct pdvi_limit {
  const pdv_call *call;
  pdv_scope *scope;
} pdvi_limit;

/* Its cancellation or deadline, or NULL; `waiting` is as in pdvi_scope_cancellation. */
pdv_error *pdvi_limit_check(pdvi_limit limit, bool waiting);

/* The start of an asker's own type. */
typedef struct pdvi_question pdvi_question;
struct pdvi_question {
  /* Optional. Under the cluster's lock: reads what follows the error, which it is lent. */
  void (*read)(pdvi_question *self, pdvi_reader *answer, const pdv_error *error);
  pdvi_envelope envelope;
  pdvi_question *next;
  pdv_error *error;
  atomic_bool is_answered;
};

void pdvi_client_receive(pdvi_party *party, int from, const pdvi_envelope *envelope,
                         pdvi_reader *message);
void pdvi_client_notice_loss(pdvi_party *party);

/* Opens a message, with room for the envelope that sending fills in. */
void pdvi_message_open(pdvi_writer *message);

/* `question` may be NULL. If not, it must then be awaited. The first needs the cluster's lock. */
void pdvi_link_post(pdvi_link *link, pdvi_envelope envelope, pdvi_writer *message,
                    pdvi_question *question);
void pdvi_link_send(pdvi_link *link, pdvi_envelope envelope, pdvi_writer *message,
                    pdvi_question *question);

/* Under the cluster's lock: a message that is only an envelope. */
void pdvi_link_tell(pdvi_link *link, pdvi_message_kind kind, pdvi_question *question);

/* Past the limit it has the order cancelled. It then waits only briefly for the worker's word on
 * that, unless `stays`. */
pdv_error *pdvi_link_await(pdvi_link *link, pdvi_question *question, pdvi_limit limit, bool stays);

/* One turn of a wait for the worker: why to stop, or else a pause. */
pdv_error *pdvi_link_pause(pdvi_link *link, pdvi_limit limit, pdvi_waiter *waiter);

/* A new reference to why the worker is no member, or NULL. */
pdv_error *pdvi_link_check(const pdvi_link *link);

/* Under the cluster's lock. Takes `error`, and fails whatever waits for the worker, now or later.
 */
void pdvi_link_fail(pdvi_link *link, pdv_error *error);

/* Takes `error`, and returns one that names the worker and its process. */
pdv_error *pdvi_link_blame(const pdvi_link *link, pdv_error *error);

/* outlet.c: batches for one device. */

void pdvi_outlet_init(pdvi_outlet *outlet, pdvi_link *link, int index);
void pdvi_outlet_destroy(pdvi_outlet *outlet);

/* Whether the worker is not too far behind, or has caught up after a moment. */
bool pdvi_outlet_has_room(pdvi_outlet *outlet);

/* Waits until it is not, and locks the outlet so that an order can be put in
 * its batch. One of the next three then unlocks it. */
pdv_error *pdvi_outlet_begin(pdvi_outlet *outlet, pdvi_limit limit);

/* The order goes when the batch is full, with a later one, or on the keeper's next round. */
void pdvi_outlet_end(pdvi_outlet *outlet);

/* It goes now, and `question` must be awaited. */
void pdvi_outlet_end_asking(pdvi_outlet *outlet, pdvi_question *question);

/* It goes as soon as the worker has nothing else to do. */
void pdvi_outlet_end_promptly(pdvi_outlet *outlet);

/* With the outlet locked: keeps the async job's executor busy until the batch is done, and has it
 * and the job's scope hear of a failure. False without memory. */
bool pdvi_outlet_owe(pdvi_outlet *outlet, const pdvi_job *job, pdvi_origin *out_origin);

/* Never waits. */
void pdvi_outlet_free(pdvi_outlet *outlet, uint64_t id);
void pdvi_outlet_flush(pdvi_outlet *outlet);

/* Pays the debts of the batches that are done, and sends the next if the worker is idle. True if it
 * did either. */
bool pdvi_outlet_settle(pdvi_outlet *outlet);

/* Under the cluster's lock. */
void pdvi_outlet_receive_failure(pdvi_outlet *outlet, pdvi_reader *message);

/* device.c */

pdv_error *pdvi_outlet_register(pdvi_outlet *outlet);

/* Lent; NULL if the tensor is empty. */
static inline pdvi_far_block *pdvi_far_block_of(const pdv_tensor *tensor) {
  return tensor->array.count ? tensor->array.data : NULL;
}

/* Blocks until the device has done all that it was given, and has any failures reported. Its error
 * is that of the op that made `tensor`, which may be NULL. */
pdv_error *pdvi_outlet_drain(pdvi_outlet *outlet, const pdv_tensor *tensor, pdvi_limit limit);

/* PERMISSION_DENIED if the worker's filter hides `other`; for the second, or any device beneath. */
pdv_error *pdvi_outlet_check_sees(const pdvi_outlet *outlet, const pdv_device *other);
pdv_error *pdvi_outlet_check_sees_all(const pdvi_outlet *outlet, const pdv_device *other);

/* run.c: one op or function, run by a worker. */

typedef struct pdvi_errand {
  pdvi_outlet *outlet;
  pdv_executor *executor;
  pdvi_limit limit;
  pdvi_order order;
  pdv_tensor *const *inputs; /* ready, on the device, and no variables' handles */
  const bool *is_variable;   /* by input; NULL if `updated_inputs` says */
  uint32_t updated_inputs;
  pdv_tensor *const *outputs; /* any that has no memory gets it, with the worker's shape */
  uint64_t *out_writes;       /* optional: by input */
} pdvi_errand;

/* Gives the order the place of `call`, which may be NULL, among its replicas. */
void pdvi_errand_place(pdvi_errand *errand, const pdv_call *call);

pdv_error *pdvi_errand_run(pdvi_errand *errand);

/* Does not wait for it. Every output has memory, and `job` is async. */
pdv_error *pdvi_errand_queue(pdvi_errand *errand, const pdvi_job *job);

/* Before a stateful op: the async failure that stops it, once the worker has told of any. */
pdv_error *pdvi_outlet_check_earlier(pdvi_outlet *outlet, const pdv_call *call);

/* kernels.c */

void pdvi_client_find_own_ops(pdvi_client *client);
const pdvi_kernel *pdvi_remote_kernel(const pdv_device *device, const pdvi_op *op);
bool pdvi_remote_is_brief(pdv_call *call);

/* calls.c */

bool pdvi_remote_run_body(pdv_scope *scope, const struct pdvi_body *body,
                          const pdvi_request *request, pdv_error **out_error);

/* keeper.c: the client's thread. It pings, watches for silence and pays debts. It releases no
 * function or device, since that can run a user's code, which may block or close the context. */

pdv_error *pdvi_keeper_start(pdvi_client *client);
void pdvi_keeper_stop(pdvi_client *client);

#endif
