/* The one type of the extension, which owns an object of the library. */
#include "native.h"

static PyTypeObject *handle_type;

static void deallocate(PyObject *object) {
  handle *self = (handle *)object;
  PyTypeObject *type = Py_TYPE(object);
  /* In a forked child, the parent's threads may have left any lock held. */
  if (self->kind && self->forks == package.forks) self->kind->destroy(self);
  Py_XDECREF((PyObject *)self->context);
  freefunc free_object = __extension__(freefunc) PyType_GetSlot(type, Py_tp_free);
  free_object(object);
  Py_DECREF(type);
  release_deferred();
}

PyObject *handle_type_new(void) {
  PyType_Slot slots[] = {{Py_tp_dealloc, AS_SLOT(deallocate)}, {0}};
  PyType_Spec spec = {.name = "pardev._native.Handle",
                      .basicsize = sizeof(handle),
                      .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE |
                               Py_TPFLAGS_DISALLOW_INSTANTIATION,
                      .slots = slots};
  handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
  return (PyObject *)handle_type;
}

PyObject *handle_new(const handle_kind *kind, void *pointer, handle *context) {
  PyTypeObject *type = kind == &tensor_kind ? (PyTypeObject *)package.tensor_class : handle_type;
  handle *self = (handle *)PyType_GenericAlloc(type, 0);
  if (!self) {
    kind->destroy(&(handle){.pointer = pointer, .context = context});
    return NULL;
  }
  self->kind = kind;
  self->pointer = pointer;
  self->context = (handle *)Py_XNewRef((PyObject *)context);
  self->forks = package.forks;
  return (PyObject *)self;
}

handle *handle_of(PyObject *object, const handle_kind *kind) {
  handle *self = (handle *)object;
  if (!PyObject_TypeCheck(object, handle_type) || self->kind != kind)
    PyErr_Format(PyExc_TypeError, "expected a pardev %s, not %R", kind->name, Py_TYPE(object));
  else if (self->forks != package.forks)
    raise_error(pdv_error_new(PDV_FAILED_PRECONDITION,
                              "the %s was made before a fork, and belongs to the parent process",
                              kind->name));
  else if (!self->pointer)
    raise_error(pdv_error_new(PDV_FAILED_PRECONDITION, "the %s is closed", kind->name));
  else
    return self;
  return NULL;
}

static int convert(PyObject *object, const handle_kind *kind, handle **out_handle) {
  *out_handle = handle_of(object, kind);
  return *out_handle != NULL;
}

int to_context(PyObject *object, void *out_handle) {
  return convert(object, &context_kind, out_handle);
}

int to_device(PyObject *object, void *out_handle) {
  return convert(object, &device_kind, out_handle);
}

int to_tensor(PyObject *object, void *out_handle) {
  return convert(object, &tensor_kind, out_handle);
}
