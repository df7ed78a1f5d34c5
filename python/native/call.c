/* From the enclosing `with` blocks to a scope, and from its error to an exception. */
#include "native.h"

#include <math.h>
#include <time.h>

/* The fields of pardev._settings.Settings. */
enum { CONTEXT, DEVICE, EXECUTOR, PARENT, DEADLINE, IS_SYMBOLIC };

typedef struct settings {
  handle *context;
  handle *device;
  handle *executor;
  handle *parent;
  bool is_symbolic;
} settings;

static bool read_handle(const call *c, int field, const handle_kind *kind, handle **out_handle) {
  PyObject *item = PyTuple_GetItem(c->settings, field);
  *out_handle = item && item != Py_None ? handle_of(item, kind) : NULL;
  return *out_handle || item == Py_None;
}

static bool read_settings(const call *c, settings *out) {
  if (!read_handle(c, CONTEXT, &context_kind, &out->context) ||
      !read_handle(c, DEVICE, &device_kind, &out->device) ||
      !read_handle(c, EXECUTOR, &executor_kind, &out->executor) ||
      !read_handle(c, PARENT, &scope_kind, &out->parent))
    return false;
  out->is_symbolic = PyTuple_GetItem(c->settings, IS_SYMBOLIC) == Py_True;
  if (!out->parent || out->parent->thread == PyThread_get_thread_ident()) return true;
  raise_error(pdv_error_new(PDV_FAILED_PRECONDITION,
                            "the replica, gradient or recording belongs to another thread"));
  return false;
}

/* Python runs the handlers of signals only on the main thread, and only under its lock. */
static bool handler_has_raised(void *arg) {
  call *c = arg;
  if (!c->unlocked) return false;
  call_lock(c);
  c->has_raised = PyErr_CheckSignals() < 0;
  if (c->has_raised && c->on_interrupt) c->on_interrupt(c->on_interrupt_arg);
  call_unlock(c);
  return c->has_raised;
}

static void set_limits(call *c) {
  bool is_main = PyThread_get_thread_ident() == package.main_thread;
  pdv_scope_set_interrupt(c->scope, is_main ? handler_has_raised : NULL, c);
  PyObject *deadline = PyTuple_GetItem(c->settings, DEADLINE);
  c->has_deadline = deadline != Py_None;
  if (!c->has_deadline) return;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  double left = PyFloat_AsDouble(deadline) - ((double)now.tv_sec + 1e-9 * (double)now.tv_nsec);
  pdv_scope_set_deadline(c->scope, left > 0 ? left : 0);
}

static pdv_device *device_of(const handle *like) {
  return like->kind == &tensor_kind ? pdv_tensor_device(like->pointer) : like->pointer;
}

/* An async failure stops the later updates of its scope, so an executor's ops must share one. For a
 * context, keeping one only saves time. */
static pdv_scope *take_spare(call *c, const settings *given, pdv_device *device) {
  c->lender = given->executor ? given->executor : c->context;
  pdv_scope *scope = c->lender->spare;
  c->lender->spare = NULL;
  return scope ? scope : pdv_scope_open(device);
}

static handle *choose_context(const settings *given, const handle *like) {
  if (given->context) return given->context;
  if (like) return handle_of((PyObject *)like->context, &context_kind);
  PyObject *fallback = PyObject_CallNoArgs(package.default_context);
  handle *context = fallback ? handle_of(fallback, &context_kind) : NULL;
  Py_XDECREF(fallback); /* the package keeps it */
  return context;
}

static bool begin(call *c, const handle *like, bool may_reuse) {
  *c = (call){.settings = PyObject_CallNoArgs(package.get_settings)};
  settings given = {0};
  if (c->settings && read_settings(c, &given)) c->context = choose_context(&given, like);
  if (!c->context) {
    Py_XDECREF(c->settings);
    return false;
  }
  pdv_device *device = given.device                          ? given.device->pointer
                       : like && like->context == c->context ? device_of(like)
                                                             : c->context->host;
  c->scope = given.parent ? pdv_scope_nest(given.parent->pointer)
             : may_reuse  ? take_spare(c, &given, device)
                          : pdv_scope_open(device);
  bool is_placed = given.device || !given.is_symbolic;
  if (is_placed && pdv_scope_device(c->scope) != device) pdv_scope_set_device(c->scope, device);
  if (given.executor) pdv_scope_set_executor(c->scope, given.executor->pointer);
  set_limits(c);
  return true;
}

bool call_begin(call *c, const handle *like) { return begin(c, like, false); }

bool call_begin_op(call *c, const handle *like) { return begin(c, like, true); }

bool call_begin_wait(call *c, handle *context) {
  *c = (call){.settings = PyObject_CallNoArgs(package.get_settings)};
  if (!c->settings) return false;
  c->context = context;
  c->scope = pdv_scope_open(context->host);
  set_limits(c);
  return true;
}

void call_unlock(call *c) { c->unlocked = PyEval_SaveThread(); }

void call_lock(call *c) {
  if (c->unlocked) PyEval_RestoreThread(c->unlocked);
  c->unlocked = NULL;
}

bool call_end(call *c, pdv_error *error) {
  pdv_scope_set_interrupt(c->scope, NULL, NULL); /* queued ops keep the scope longer than `c` */
  bool is_reusable = c->lender && !c->has_raised && !pdv_scope_error(c->scope);
  if (!is_reusable) {
    pdv_error *of_scope = pdv_scope_close(c->scope);
    if (error) pdv_error_release(of_scope);
    if (!error) error = of_scope;
  }
  call_lock(c);
  if (is_reusable && c->lender->spare) {
    pdv_error_release(pdv_scope_close(c->scope));
  } else if (is_reusable) {
    if (c->has_deadline) pdv_scope_set_deadline(c->scope, INFINITY);
    c->lender->spare = c->scope;
  }
  release_deferred();
  /* The interruption, and not the cancellation that it caused. */
  if (c->has_raised)
    pdv_error_release(error);
  else if (error)
    raise_error(error);
  Py_DECREF(c->settings);
  return !error && !c->has_raised;
}

PyObject *call_abandon(call *c) {
  c->has_raised = true;
  call_end(c, NULL);
  return NULL;
}

PyObject *call_end_with(call *c, pdv_tensor *result) {
  pdv_tensor_retain(result);
  if (call_end(c, NULL)) return handle_new(&tensor_kind, result, c->context);
  pdv_tensor_release(result);
  return NULL;
}

void sleep_briefly(void) { nanosleep(&(struct timespec){.tv_nsec = 1000 * 1000}, NULL); }
