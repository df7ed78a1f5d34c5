/* A job is one submitted op. It is carried out by a tree of calls: the root on the device that the
 * op was placed on, and under a wrapping device one child for each component.
 *
 * A call ends when its last hold goes. Its runner has one, as does each unfinished child and each
 * deferral. Children borrow everything from the job, so a fan-out changes no reference count. */
#ifndef PDVI_RUNTIME_JOB_H
#define PDVI_RUNTIME_JOB_H

#include "base/wait.h"
#include "runtime/fleet.h"
#include "runtime/placement.h"
#include "runtime/proxy.h"
#include "runtime/registry.h"
#include "runtime/scope.h"
#include "runtime/tensor.h"

/* Where the collectives of one job meet. The collective layer fills it in. */
typedef struct pdvi_meeting pdvi_meeting;
struct pdvi_request;
typedef struct pdvi_meeting_table {
  /* A collective in a replica's scope failed before it could enter. */
  void (*skip)(pdvi_meeting *meeting, pdv_scope *scope, const struct pdvi_request *request,
               pdv_error *error);
  /* A replica will make no more calls; `error` may be NULL. */
  void (*leave)(pdvi_meeting *meeting, int replica, pdv_error *error);
  /* `own` is as in pdvi_record_free_to. */
  void (*destroy)(pdvi_meeting *meeting, pdvi_recycler *own);
} pdvi_meeting_table;
struct pdvi_meeting {
  const pdvi_meeting_table *table;
};

/* What is asked of pdvi_execute. */
typedef struct pdvi_request {
  const pdvi_op *op; /* NULL if the registry lacks `name` */
  const char *name;
  pdv_tensor *const *inputs;
  int input_count;
  const pdv_attr *attrs;
  int attr_count;
  pdv_tensor **outputs;
  int output_count;
  struct pdvi_callback *callback;
  bool has_captures; /* the inputs end with those of the functions that it names */
  uint8_t donated;   /* bit i: the caller is about to release input i, whose memory may be reused */
  uint64_t captures_key; /* which tensors those functions had captured; 0 if that is not known */
} pdvi_request;

/* What a job that runs a per-replica callback carries in place of inputs. */
typedef struct pdvi_callback {
  void (*run)(pdv_scope *scope, void *arg);
  void *arg;
  pdv_release_fn *release; /* the job clears it in the request when it takes over */
} pdvi_callback;

struct pdvi_job {
  /* Every replica reads these two lines. */
  pdvi_block block;
  const pdvi_op *op;
  pdv_scope *scope;
  pdv_executor *reporter; /* the async executor that it was submitted to, or NULL */
  int64_t deadline;
  int16_t input_count;
  int16_t output_count;
  int16_t replica_count; /* 0 until a team runs it */
  int8_t attr_count;
  uint8_t copy_policy;

  const pdv_attr *attrs;
  pdv_tensor **inputs; /* as given; a call may swap its own for copies */
  pdvi_meeting *meeting;
  const char *name;
  uint64_t sequence;  /* in its family of scopes */
  uint64_t ticket;    /* at its reporter */
  uint64_t clock;     /* the context's update_clock, if it may write a variable */
  atomic_bool failed; /* on some replica, which cancels the others' waits */
  atomic_bool wrote;  /* a variable, on some replica */
  bool owns_meeting;
  bool met; /* it entered its meeting */
  bool holds_inputs;
  bool holds_device;
  bool abandoned; /* by its sync caller */
  uint8_t donated;

  pdvi_callback callback;
  pdvi_fleet *fleet;                 /* whose replicas run it, or NULL */
  struct pdvi_request_text *request; /* NULL if its device was asked for by name */
  pdv_call *fanned_out;              /* the call that a sync caller's own thread gave to a team */
  atomic_int *stuck;                 /* that team's count of abandoned jobs */
  atomic_int *bound_for;             /* the count of inbound jobs that this one is in, or NULL */
  bool shares_core;                  /* one of that team's threads needs the caller's core */
};

typedef struct pdvi_request_text {
  pdvi_block block;
  pdvi_name_text name;
} pdvi_request_text;

typedef struct pdvi_children {
  pdvi_block block;
  int count;
  size_t stride;
  _Alignas(PDVI_CACHE_LINE) char calls[];
} pdvi_children;

enum { PDVI_QUEUED, PDVI_STARTED, PDVI_DONE };

/* With two inputs and an output, two cache lines. */
struct pdv_call {
  pdv_call *next; /* in an inbox */
  pdvi_job *job;
  pdv_call *parent;
  pdv_device *device;
  pdv_executor *executor;
  const pdvi_kernel *kernel;
  pdv_error *error; /* the best so far of its own and those beneath it; under the failure lock */
  atomic_int holds;
  int16_t replica; /* the first one beneath it */
  int16_t index;   /* among its parent's children */

  pdvi_children *children;
  pdv_tensor *temporaries; /* linked by block.next */
  struct pdvi_queue *queue;
  union {
    struct pdvi_kernel_state *kernel_state;
    struct pdvi_tally *tallies; /* of a callback */
  };
  int16_t poster_cpu;
  int16_t
      first_output; /* among `tensors`, or -1: known here so that it can be fetched with the job */
  bool in_team;     /* it runs as a replica, or beneath one */
  bool claimed;     /* its updated variables */
  _Atomic uint8_t progress; /* for a caller that asks whom it is waiting for */
  pdv_tensor *tensors[];    /* inputs, then outputs */
};

static inline bool pdvi_scope_is_in_team(const pdv_scope *scope) {
  return scope->within && scope->within->in_team;
}

static inline size_t pdvi_round_to_line(size_t bytes) {
  return (bytes + PDVI_CACHE_LINE - 1) & ~(size_t)(PDVI_CACHE_LINE - 1);
}

static inline pdv_call *pdvi_job_call(const pdvi_job *job) {
  return (pdv_call *)((char *)job + pdvi_round_to_line(sizeof *job));
}

static inline size_t pdvi_call_bytes(int tensor_count) {
  return pdvi_round_to_line(sizeof(pdv_call) + (size_t)tensor_count * sizeof(pdv_tensor *));
}

static inline pdv_tensor **pdvi_call_outputs(const pdv_call *call) {
  return (pdv_tensor **)call->tensors + call->job->input_count;
}

/* Field by field: compilers clear a struct of this size with a string instruction, which is slow to
 * start. */
static inline void pdvi_call_init(pdv_call *call, pdvi_job *job, pdv_call *parent, int replica,
                                  bool in_team) {
  call->job = job;
  call->parent = parent;
  call->device = NULL;
  call->kernel = NULL;
  call->error = NULL;
  atomic_init(&call->holds, 1);
  call->replica = (int16_t)replica;
  call->children = NULL;
  call->temporaries = NULL;
  call->queue = NULL;
  call->kernel_state = NULL;
  call->first_output = (int16_t)(job->output_count ? job->input_count : -1);
  call->in_team = in_team;
  call->claimed = false;
  atomic_init(&call->progress, PDVI_QUEUED);
}

static inline pdv_call *pdvi_call_child(const pdv_call *call, int index) {
  return (pdv_call *)(call->children->calls + (size_t)index * call->children->stride);
}

/* The dtype that chooses the kernel. */
static inline pdv_dtype pdvi_call_dtype(const pdv_call *call) {
  const pdvi_job *job = call->job;
  return job->input_count + job->output_count ? call->tensors[0]->array.dtype : PDV_NO_DTYPE;
}

/* NULL if the device has none for it. */
static inline const pdvi_kernel *pdvi_call_kernel_on(const pdv_call *call,
                                                     const pdv_device *device) {
  if (device->proxy) return device->proxy->find_kernel(device, call->job->op);
  return pdvi_op_kernel(call->job->op, device->type_id, pdvi_call_dtype(call));
}

static inline bool pdvi_has_bit(uint32_t bits, int index) {
  return index < 32 && bits >> index & 1U;
}

/* The job has taken its place among its replica's collectives. One that owns the meeting runs on
 * every replica at once, and has no place to keep. */
static inline void pdvi_job_note_met(pdvi_job *job) {
  if (!job->owns_meeting) job->met = true;
}

/* The outermost team's device numbers a job's replicas. `call` is the one on that device. */
static inline void pdvi_call_number_replicas(pdv_call *call) {
  pdvi_fleet *fleet = call->job->fleet = pdvi_fleet_of(call->device);
  call->job->replica_count = (int16_t)(fleet ? fleet->count : call->device->replica_count);
  if (fleet) call->replica = fleet->here[0];
}

/* job.c: from a request to its results. */

/* The second leaves out the scope's recorder, and the op's own way of being performed. */
pdv_error *pdvi_execute(pdv_scope *scope, const pdvi_request *request);
pdv_error *pdvi_execute_job(pdv_scope *scope, const pdvi_request *request);

/* The first checks the attributes, and the second the counts too. */
pdv_error *pdvi_request_check_attrs(const pdvi_request *request);
pdv_error *pdvi_request_check_form(const pdvi_request *request);

/* Makes every check that comes before placement, and gives outputs that have only a dtype. */
pdv_error *pdvi_request_outline(pdv_scope *scope, const pdvi_request *request);

/* As pdv_apply, for any number of outputs. */
void pdvi_apply_many(pdv_scope *scope, const char *op, pdv_tensor *const *inputs, int input_count,
                     const pdv_attr *attrs, int attr_count, pdv_tensor **outputs, int output_count);

/* A job of no inputs on the scope's device, which nobody waits for. The caller has its root call's
 * hold, and sees to it that the call is carried out. */
pdv_error *pdvi_job_make_unattended(pdv_scope *scope, const pdvi_op *op, pdvi_job **out_job);

/* An op in a function's body, or one that a device runs in place of another, is part of that job.
 */
pdvi_job *pdvi_job_outermost(pdvi_job *job);

void pdvi_job_hold_inputs(pdvi_job *job);

/* Takes `input`. */
void pdvi_job_replace_input(pdvi_job *job, int index, pdv_tensor *input);

/* What has cancelled the job, or NULL; `waiting` is as in pdvi_scope_cancellation. */
pdv_error *pdvi_job_cancellation(const pdvi_job *job, bool waiting);

/* Whether it is stateful or takes a variable. */
bool pdvi_job_depends_on_order(const pdvi_job *job);

void pdvi_job_destroy(pdvi_job *job);

/* submit.c: starting a job and waiting for it. */

/* Takes the job, has the context place it, and runs or queues it. `out_met` says whether a sync job
 * entered its meeting. */
pdv_error *pdvi_job_run(pdvi_job *job, pdv_tensor **out_tensors, bool *out_met);

/* The root call of a job that has no sync caller has ended. */
void pdvi_job_finish(pdvi_job *job);

/* dispatch.c: the course of one call. */

/* Checks what can be checked without running it, and finds its kernel. */
pdv_error *pdvi_call_prepare(pdv_call *call);

/* Runs it on this thread, unless it is to be skipped. What its device or kernel returns is left for
 * the caller to record. */
pdv_error *pdvi_call_start(pdv_call *call);

/* Runs it and drops the runner's hold. `serve` is for an executor's thread: it waits for a stateful
 * call to end, since the next must not overtake it. */
void pdvi_call_run(pdv_call *call);
void pdvi_call_serve(pdv_call *call);

/* Each takes `error`. The first says in it where it happened. */
pdv_error *pdvi_call_locate(const pdv_call *call, pdv_error *error) __attribute__((cold));
void pdvi_call_record_failure(pdv_call *call, pdv_error *error) __attribute__((cold));

static inline void pdvi_call_fail(pdv_call *call, pdv_error *error) {
  if (error) pdvi_call_record_failure(call, pdvi_call_locate(call, error));
}

/* The earlier async failure that stops the call's job if that depends on order, or NULL. */
pdv_error *pdvi_call_earlier_failure(const pdv_call *call);

void pdvi_call_drop_hold(pdv_call *call);

/* Lets go of what the call took while it ran. Its end does so too. */
void pdvi_call_release_resources(pdv_call *call);

/* One turn of a wait by the call: its cancellation or deadline, or else a pause. */
pdv_error *pdvi_call_pause(const pdv_call *call, pdvi_waiter *waiter);

/* kernel.c: the stock `execute`, for devices that have memory and kernels. */

pdv_error *pdvi_kernel_run(pdv_call *call);
void pdvi_kernel_finish(pdv_call *call);

/* Calls a function of the kernel in the way that its device wants. The call's queue is open. */
pdv_error *pdvi_kernel_invoke(pdv_call *call, pdv_call_fn *function);

/* call.c */

pdv_error *pdvi_call_open_queue(pdv_call *call);

/* Input `index` as it was given, before any copy or snapshot. */
pdv_tensor *pdvi_call_given_input(const pdv_call *call, int index);

/* The call takes `tensor`, which nothing else holds yet, until it ends. */
static inline void pdvi_call_keep(pdv_call *call, pdv_tensor *tensor) {
  tensor->block.next = (pdvi_block *)call->temporaries;
  call->temporaries = tensor;
}

#endif
