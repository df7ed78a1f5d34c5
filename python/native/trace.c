/* Traces. */
#include "native.h"

static void destroy_trace(handle *self) { pdv_trace_free(self->pointer); }

static const handle_kind trace_kind = {"trace", destroy_trace};

static PyObject *trace_start(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  const char *path = NULL;
  if (!PyArg_ParseTuple(args, "O&|y", to_context, &context, &path)) return NULL;
  pdv_trace *trace = NULL;
  pdv_error *error = path ? pdv_file_check_writable(path) : NULL;
  if (!error) error = pdv_trace_start(context->pointer, NULL, &trace);
  return error ? raise_error(error) : handle_new(&trace_kind, trace, NULL);
}

static PyObject *trace_stop(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &trace_kind);
  if (!self) return NULL;
  pdv_trace_stop(self->pointer);
  return Py_NewRef(Py_None);
}

static PyObject *trace_write(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *object;
  const char *path;
  handle *self =
      PyArg_ParseTuple(args, "Oy", &object, &path) ? handle_of(object, &trace_kind) : NULL;
  if (!self) return NULL;
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_trace_write(self->pointer, path);
  PyEval_RestoreThread(unlocked);
  return none_or_raise(error);
}

static PyObject *trace_summary(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &trace_kind);
  if (!self) return NULL;
  char *text = NULL;
  pdv_error *error = pdv_trace_summary(self->pointer, &text);
  return text_or_raise(error, text);
}

static PyObject *trace_gather(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *cluster;
  PyObject *object;
  handle *self = PyArg_ParseTuple(args, "O&O", to_cluster, &cluster, &object)
                     ? handle_of(object, &trace_kind)
                     : NULL;
  if (!self) return NULL;
  pdv_trace *whole = NULL;
  cluster->runs++;
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_cluster_gather_trace(cluster->pointer, self->pointer, &whole);
  PyEval_RestoreThread(unlocked);
  cluster->runs--;
  return whole ? handle_new(&trace_kind, whole, NULL) : none_or_raise(error);
}

PyMethodDef trace_functions[] = {{"trace_start", trace_start, METH_VARARGS, NULL},
                                 {"trace_stop", trace_stop, METH_O, NULL},
                                 {"trace_write", trace_write, METH_VARARGS, NULL},
                                 {"trace_summary", trace_summary, METH_O, NULL},
                                 {"trace_gather", trace_gather, METH_VARARGS, NULL},
                                 {0}};
