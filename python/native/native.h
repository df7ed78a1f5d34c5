/* What the files of the extension share. pardev._native is a thin and private layer over the public
 * C API, and the package's Python modules give it its shape.
 *
 * Two rules keep it free of deadlock. Whatever may wait runs without the interpreter lock. And the
 * library's threads take that lock only to run a per-replica callback, never to release something.
 */
#ifndef PARDEV_PYTHON_NATIVE_H
#define PARDEV_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#ifndef Py_LIMITED_API
#define Py_LIMITED_API 0x030B0000
#endif
#include <Python.h>

#include <stdlib.h>
#include <string.h>

#include <pardev/pardev.h>

/* ISO C has no conversion between these, though POSIX and Python's tables need them. */
#define AS_SLOT(function) (__extension__(void *)(function))
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* module.c */

/* What the package gives to bind(), and the state of the process. */
extern struct package {
  PyObject *tensor_class;
  PyObject *dtype_class;
  PyObject *make_error;      /* (code, message, replica) -> Error */
  PyObject *get_settings;    /* () -> Settings */
  PyObject *default_context; /* () -> its handle */
  unsigned long main_thread;
  unsigned forks;
} package;

/* Takes `error` and raises it. Returns NULL. */
PyObject *raise_error(pdv_error *error);

/* None for no error. */
PyObject *none_or_raise(pdv_error *error);

/* For text that may hold a file's name, or have been cut inside a character. */
PyObject *new_text(const char *text);

/* Takes `error` and `text`, which the library made. */
PyObject *text_or_raise(pdv_error *error, char *text);

/* Reads a sequence of up to PDV_MAX_RANK integers; -1 with an exception. */
int read_integers(PyObject *sequence, const char *what, int64_t *out_values);

PyObject *new_shape(int rank, const int64_t *dims);

/* handle.c */

typedef struct handle handle;

typedef struct handle_kind {
  const char *name;
  /* Gives up the pointer. It holds the interpreter lock, and never runs in a forked child. */
  void (*destroy)(handle *self);
} handle_kind;

/* Any object of the library. A Tensor is one too. */
struct handle {
  PyObject ob_base;
  const handle_kind *kind;
  void *pointer;   /* NULL once closed */
  handle *context; /* kept alive; a context, or a file, has NULL */
  unsigned forks;  /* package.forks when it was made */
  /* Contexts and executors: a scope that no call is using, for the next op. */
  pdv_scope *spare;
  pdv_device *host;     /* contexts; retained */
  int runs;             /* contexts and clusters: the calls that may still be using it */
  unsigned long thread; /* scopes: the one that may use it */
};

extern const handle_kind context_kind, device_kind, executor_kind, scope_kind, tensor_kind;

PyObject *handle_type_new(void);

/* Takes `pointer`, on failure too. */
PyObject *handle_new(const handle_kind *kind, void *pointer, handle *context);

/* NULL, with an exception, unless `object` is of that kind, open, and of this process. */
handle *handle_of(PyObject *object, const handle_kind *kind);

/* The same, as converters for PyArg_ParseTuple's "O&". */
int to_cluster(PyObject *object, void *out_handle);
int to_context(PyObject *object, void *out_handle);
int to_device(PyObject *object, void *out_handle);
int to_tensor(PyObject *object, void *out_handle);

/* Retains `device`. */
PyObject *device_new(pdv_device *device, handle *context);

/* tensor.c */

/* The tensors of a tuple, which lends them, for PyMem_Free; NULL with an exception. */
pdv_tensor **tensors_of(PyObject *tuple, int *out_count);

/* Takes the tensors, on failure too. */
PyObject *tensor_list_new(pdv_tensor **tensors, int count, handle *context);

/* call.c */

/* One call of the library under the current settings, with a scope to itself.
 *
 *     if (!call_begin(&c, like)) return NULL;
 *     call_unlock(&c);
 *     pdv_error *error = pdv_...(c.scope);
 *     if (!call_end(&c, error)) return NULL;
 */
typedef struct call {
  pdv_scope *scope;
  handle *context; /* lent, until the function that made the call returns */
  PyObject *settings;
  handle *lender; /* whose spare the scope is, or NULL */
  PyThreadState *unlocked;
  bool has_deadline;
  bool has_raised;                 /* Python code has, such as a signal's handler */
  void (*on_interrupt)(void *arg); /* optional; it holds the interpreter lock */
  void *on_interrupt_arg;
} call;

/* `like`, which may be NULL, gives the context and device where no block names one. It is a tensor
 * or a device. All three return false with an exception. */
bool call_begin(call *c, const handle *like);

/* For calls that leave no handle in their scope, which can then be used again. */
bool call_begin_op(call *c, const handle *like);

/* For waits: a scope of `context`, whatever is current, with only the deadline and Ctrl-C. */
bool call_begin_wait(call *c, handle *context);

/* Give up the interpreter lock, and take it back if need be. */
void call_unlock(call *c);
void call_lock(call *c);

/* Takes `error`, and the interpreter lock if need be. False with an exception. */
bool call_end(call *c, pdv_error *error);

/* Ends a call that has the interpreter lock and an exception, and keeps that. Returns NULL. */
PyObject *call_abandon(call *c);

/* Ends a call whose result is a handle of its scope. */
PyObject *call_end_with(call *c, pdv_tensor *result);

/* For about a millisecond. */
void sleep_briefly(void);

/* closing.c */

/* Without the interpreter lock. It gives up `context`, if any, even when `limit` ends the wait. */
pdv_error *close_context(pdv_context *context, pdv_scope *limit);

/* With the interpreter lock. They wait for no work, and report nothing. */
void drop_context(pdv_context *context, pdv_device *host);
void drop_executor(pdv_executor *executor, pdv_device *host);

/* replica.c */

/* A handle that lends `scope` to this thread, until scope_take has closed it. */
PyObject *scope_new(pdv_scope *scope, handle *context);
pdv_scope *scope_take(PyObject *object);

/* deferred.c */

/* Something that only a holder of the interpreter lock may release. */
typedef struct deferred {
  struct deferred *next;
  void (*release)(struct deferred *self);
} deferred;

/* Any thread may call it, at any time. It never waits for the interpreter. */
void defer(deferred *item);

/* With the interpreter lock. It keeps any exception. */
void release_deferred(void);

/* From then on, a thread that would take the interpreter lock may be ended by it. */
void note_exit(void);
bool is_exiting(void);

/* Takes the interpreter lock, unless the interpreter is exiting. With `even_at_exit` it still does
 * during the functions of atexit. */
bool enter_interpreter(bool even_at_exit, PyGILState_STATE *out_state);

void reset_deferred_in_child(void);

/* Each file's part of the module. */
extern PyMethodDef apply_functions[], cluster_functions[], context_functions[], dlpack_functions[],
    file_functions[], recording_functions[], replica_functions[], tensor_functions[],
    trace_functions[];

#endif
