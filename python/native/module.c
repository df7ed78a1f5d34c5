/* The module, its link to the package, and errors. */
#include "native.h"

#include <pthread.h>

struct package package;

PyObject *new_text(const char *text) {
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *raise_error(pdv_error *error) {
  PyObject *raised =
      PyObject_CallFunction(package.make_error, "iNi", pdv_error_code(error),
                            new_text(pdv_error_message(error)), pdv_error_replica(error));
  pdv_error_release(error);
  if (raised) PyErr_SetObject((PyObject *)Py_TYPE(raised), raised);
  Py_XDECREF(raised);
  return NULL;
}

PyObject *none_or_raise(pdv_error *error) {
  return error ? raise_error(error) : Py_NewRef(Py_None);
}

PyObject *text_or_raise(pdv_error *error, char *text) {
  PyObject *result = error ? raise_error(error) : new_text(text);
  pdv_text_free(text);
  return result;
}

int read_integers(PyObject *sequence, const char *what, int64_t *out_values) {
  Py_ssize_t count = PySequence_Size(sequence);
  if (count > PDV_MAX_RANK)
    raise_error(pdv_error_new(PDV_INVALID_ARGUMENT, "%s has %zd values, but may have %d", what,
                              count, PDV_MAX_RANK));
  for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
    PyObject *item = PySequence_GetItem(sequence, i);
    if (item) out_values[i] = PyLong_AsLongLong(item);
    Py_XDECREF(item);
  }
  return PyErr_Occurred() ? -1 : (int)count;
}

PyObject *new_shape(int rank, const int64_t *dims) {
  PyObject *shape = PyTuple_New(rank);
  for (int axis = 0; shape && axis < rank; axis++) {
    PyObject *length = dims[axis] < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(dims[axis]);
    if (!length || PyTuple_SetItem(shape, axis, length)) Py_CLEAR(shape);
  }
  return shape;
}

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
  struct package given = package;
  if (!PyArg_ParseTuple(args, "OOOOOk", &given.tensor_class, &given.dtype_class, &given.make_error,
                        &given.get_settings, &given.default_context, &given.main_thread))
    return NULL;
  Py_INCREF(args); /* for good */
  package = given;
  return Py_NewRef(Py_None);
}

static PyObject *at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  note_exit();
  return Py_NewRef(Py_None);
}

static void in_child(void) {
  package.forks++;
  package.main_thread = (unsigned long)pthread_self();
  reset_deferred_in_child();
}

static PyMethodDef functions[] = {
    {"bind", bind, METH_VARARGS, NULL}, {"at_exit", at_exit, METH_NOARGS, NULL}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pardev._native", .m_size = -1,
                                 .m_methods = functions};

static bool fill(PyObject *module) {
  PyMethodDef *parts[] = {apply_functions,   cluster_functions, context_functions,
                          dlpack_functions,  file_functions,    recording_functions,
                          replica_functions, tensor_functions,  trace_functions};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
    if (PyModule_AddFunctions(module, parts[i])) return false;
  PyObject *type = handle_type_new();
  return type && !PyModule_AddObjectRef(module, "Handle", type) &&
         !PyModule_AddStringConstant(module, "version", pdv_version());
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
  if (pthread_atfork(NULL, NULL, in_child)) return PyErr_NoMemory();
  PyObject *module = PyModule_Create(&definition);
  if (module && !fill(module)) Py_CLEAR(module);
  return module;
}
