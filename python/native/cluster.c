/* Clusters. */
#include "native.h"

/* Closing waits for the other processes, which a finaliser must not. */
static void leave_open(handle *Py_UNUSED(self)) {}

static const handle_kind cluster_kind = {"cluster", leave_open};

int to_cluster(PyObject *object, void *out_handle) {
  return (*(handle **)out_handle = handle_of(object, &cluster_kind)) != NULL;
}

static PyObject *cluster_open(PyObject *Py_UNUSED(module), PyObject *args) {
  pdv_cluster_options options = {.size = sizeof options};
  if (!PyArg_ParseTuple(args, "d|y", &options.seconds, &options.channel)) return NULL;
  pdv_cluster *cluster = NULL;
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_cluster_open(&options, &cluster);
  PyEval_RestoreThread(unlocked);
  if (error) return raise_error(error);
  return Py_BuildValue("Niiii", handle_new(&cluster_kind, cluster, NULL), pdv_cluster_rank(cluster),
                       pdv_cluster_size(cluster), pdv_cluster_local_rank(cluster),
                       pdv_cluster_local_size(cluster));
}

/* Closing twice, or in a forked child, does nothing. */
static PyObject *cluster_close(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &cluster_kind);
  if (!self) {
    PyErr_Clear();
    return Py_NewRef(Py_None);
  }
  if (self->runs)
    return raise_error(
        pdv_error_new(PDV_FAILED_PRECONDITION, "another thread is in a call on the cluster"));
  pdv_cluster *cluster = self->pointer;
  self->pointer = NULL;
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_cluster_close(cluster);
  PyEval_RestoreThread(unlocked);
  return none_or_raise(error);
}

static PyObject *cluster_parallel_create(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *self;
  handle *context;
  const char *spec;
  pdv_parallel_options options = {.size = sizeof options};
  if (!PyArg_ParseTuple(args, "O&O&sz", to_cluster, &self, to_context, &context, &spec,
                        &options.name))
    return NULL;
  pdv_device *device = NULL;
  self->runs++;
  context->runs++;
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error =
      pdv_cluster_parallel_create(self->pointer, context->pointer, spec, &options, &device);
  PyEval_RestoreThread(unlocked);
  context->runs--;
  self->runs--;
  return error ? raise_error(error) : device_new(device, context);
}

PyMethodDef cluster_functions[] = {
    {"cluster_open", cluster_open, METH_VARARGS, NULL},
    {"cluster_close", cluster_close, METH_O, NULL},
    {"cluster_parallel_create", cluster_parallel_create, METH_VARARGS, NULL},
    {0}};
