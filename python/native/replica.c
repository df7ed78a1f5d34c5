/* Python code as a replica: per-replica callbacks, and attached threads. */
#include "native.h"

#include <stdatomic.h>
#include <unistd.h>

/* How long a run that was interrupted, or is past its deadline, waits for its callbacks. */
enum { GRACE_PAUSES = 300 };

/* Whoever opened a scope ends it, and its handle is then closed. */
static void forget_scope(handle *Py_UNUSED(self)) {}

const handle_kind scope_kind = {"scope", forget_scope};

PyObject *scope_new(pdv_scope *scope, handle *context) {
  handle *self = (handle *)handle_new(&scope_kind, scope, context);
  if (self) self->thread = PyThread_get_thread_ident();
  return (PyObject *)self;
}

pdv_scope *scope_take(PyObject *object) {
  handle *self = handle_of(object, &scope_kind);
  if (!self) return NULL;
  pdv_scope *scope = self->pointer;
  self->pointer = NULL;
  return scope;
}

static PyObject *describe_replica(pdv_scope *scope, handle *context) {
  return Py_BuildValue("NNii", scope_new(scope, context),
                       device_new(pdv_scope_device(scope), context), pdv_scope_replica(scope),
                       pdv_scope_replica_count(scope));
}

/* `failure` is None, or the code and message with which a replica fails. */
static void fail_with(pdv_scope *scope, PyObject *failure) {
  if (failure == Py_None) return;
  int code = PDV_UNKNOWN;
  const char *message = "its Python code raised an exception";
  if (!failure || !PyArg_ParseTuple(failure, "iy", &code, &message)) PyErr_Clear();
  pdv_scope_fail(scope, pdv_error_new(code, "%s", message));
}

/* It outlives the call that started it if a replica is stuck. */
typedef struct run {
  deferred base;
  PyObject *body;
  handle *context;
  bool is_from_main; /* so the interpreter is not being torn down */
  bool is_interrupted;
  atomic_bool has_returned; /* every callback has */
  int refs;                 /* the caller's and the library's, under the interpreter lock */
  int replica_count;
  unsigned long threads[]; /* by replica here, while it is in `body` */
} run;

static void run_release(run *self) {
  if (--self->refs) return;
  Py_DECREF(self->body);
  Py_DECREF(self->context);
  PyMem_Free(self);
}

static void end_run(deferred *base) {
  run *self = (run *)base;
  self->context->runs--;
  run_release(self);
}

static void defer_run(void *arg) {
  run *self = arg;
  atomic_store(&self->has_returned, true);
  defer(&self->base);
}

static void call_body(pdv_scope *scope, void *arg) {
  run *self = arg;
  PyGILState_STATE state;
  if (!enter_interpreter(self->is_from_main, &state)) {
    pdv_scope_fail(scope, pdv_error_new(PDV_CANCELLED, "the interpreter is exiting"));
    return;
  }
  /* The run may have been interrupted while this thread waited for the lock. */
  PyObject *replica = self->is_interrupted ? NULL : describe_replica(scope, self->context);
  unsigned long *thread = &self->threads[pdv_scope_local_replica(scope)];
  *thread = PyThread_get_thread_ident();
  PyObject *failure = replica ? PyObject_CallObject(self->body, replica) : NULL;
  *thread = 0;
  /* The body forked, and this is the child, whose only thread has nobody to return to. */
  if (self->context->forks != package.forks) _exit(failure != Py_None);
  fail_with(scope, failure);
  if (replica) scope_take(PyTuple_GetItem(replica, 0));
  Py_XDECREF(failure);
  Py_XDECREF(replica);
  PyGILState_Release(state);
}

/* Cancelling ends only the library's waits. This reaches Python code, as Ctrl-C would. */
static void interrupt_bodies(void *arg) {
  run *self = arg;
  self->is_interrupted = true;
  for (int i = 0; i < self->replica_count; i++)
    if (self->threads[i]) PyThreadState_SetAsyncExc(self->threads[i], PyExc_KeyboardInterrupt);
}

/* The library leaves a run soon after one replica has failed, and the device is then unavailable
 * until the rest are back. So this waits for them, until Ctrl-C or the deadline, and a little more.
 */
static void await_bodies(pdv_scope *scope, run *self) {
  int grace = GRACE_PAUSES;
  while (!atomic_load(&self->has_returned) && grace) {
    pdv_error *limit = pdv_scope_poll(scope);
    grace -= limit != NULL;
    pdv_error_release(limit);
    sleep_briefly();
  }
}

static PyObject *run_on_replicas(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *device;
  PyObject *body;
  if (!PyArg_ParseTuple(args, "O&O", to_device, &device, &body)) return NULL;
  int count = pdv_device_local_replica_count(device->pointer);
  run *self = PyMem_Calloc(1, sizeof *self + (size_t)count * sizeof *self->threads);
  call c;
  if (!self) return PyErr_NoMemory();
  if (!call_begin_wait(&c, device->context)) {
    PyMem_Free(self);
    return NULL;
  }
  self->base.release = end_run;
  self->body = Py_NewRef(body);
  self->context = (handle *)Py_NewRef((PyObject *)device->context);
  self->is_from_main = PyThread_get_thread_ident() == package.main_thread;
  self->refs = 2;
  self->replica_count = count;
  self->context->runs++;
  c.on_interrupt = interrupt_bodies;
  c.on_interrupt_arg = self;
  call_unlock(&c);
  pdv_run_options options = {.size = sizeof options, .limit = c.scope, .release = defer_run};
  pdv_error *error = pdv_parallel_run(device->pointer, call_body, self, &options);
  await_bodies(c.scope, self);
  bool succeeded = call_end(&c, error);
  run_release(self);
  return succeeded ? Py_NewRef(Py_None) : NULL;
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *device;
  int replica;
  call c;
  if (!PyArg_ParseTuple(args, "O&i", to_device, &device, &replica) ||
      !call_begin_wait(&c, device->context))
    return NULL;
  pdv_scope *scope = NULL;
  call_unlock(&c);
  pdv_error *error = pdv_attach(device->pointer, replica, c.scope, &scope);
  PyObject *result = call_end(&c, error) ? describe_replica(scope, device->context) : NULL;
  if (scope && !result) pdv_error_release(pdv_detach(scope));
  return result;
}

static PyObject *detach(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *object;
  PyObject *failure;
  pdv_scope *scope = PyArg_ParseTuple(args, "OO", &object, &failure) ? scope_take(object) : NULL;
  if (!scope) return NULL;
  fail_with(scope, failure);
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_detach(scope);
  PyEval_RestoreThread(unlocked);
  return none_or_raise(error);
}

/* In a scope that has failed, any collective takes its number and enters as that failure. */
static PyObject *skip_collective(PyObject *Py_UNUSED(module), PyObject *args) {
  int group;
  PyObject *failure;
  call c;
  if (!PyArg_ParseTuple(args, "iO", &group, &failure) || !call_begin(&c, NULL)) return NULL;
  pdv_scope_set_group(c.scope, group);
  fail_with(c.scope, failure);
  call_unlock(&c);
  pdv_barrier(c.scope);
  return call_end(&c, NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *poll_limits(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  call c;
  return call_begin(&c, NULL) && call_end(&c, pdv_scope_poll(c.scope)) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef replica_functions[] = {{"run", run_on_replicas, METH_VARARGS, NULL},
                                   {"attach", attach, METH_VARARGS, NULL},
                                   {"detach", detach, METH_VARARGS, NULL},
                                   {"skip_collective", skip_collective, METH_VARARGS, NULL},
                                   {"poll", poll_limits, METH_NOARGS, NULL},
                                   {0}};
