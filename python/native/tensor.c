/* Making tensors from bytes, and looking at them. */
#include "native.h"

#include <pardev/drift.h>

enum { SUMMARY_BYTES = 4096 };

static void destroy_tensor(handle *self) { pdv_tensor_release(self->pointer); }

const handle_kind tensor_kind = {"tensor", destroy_tensor};

pdv_tensor **tensors_of(PyObject *tuple, int *out_count) {
  Py_ssize_t count = PyTuple_Size(tuple);
  if (count < 0) return NULL;
  pdv_tensor **tensors = count < INT_MAX ? PyMem_Calloc((size_t)count, sizeof *tensors) : NULL;
  if (!tensors) PyErr_NoMemory();
  for (Py_ssize_t i = 0; tensors && i < count; i++) {
    handle *tensor = handle_of(PyTuple_GetItem(tuple, i), &tensor_kind);
    if (!tensor) {
      PyMem_Free(tensors);
      return NULL;
    }
    tensors[i] = tensor->pointer;
  }
  *out_count = (int)count;
  return tensors;
}

PyObject *tensor_list_new(pdv_tensor **tensors, int count, handle *context) {
  PyObject *list = PyList_New(count);
  for (int i = 0; i < count; i++) {
    if (!list) {
      pdv_tensor_release(tensors[i]);
      continue;
    }
    PyObject *tensor = handle_new(&tensor_kind, tensors[i], context);
    if (!tensor || PyList_SetItem(list, i, tensor)) Py_CLEAR(list);
  }
  return list;
}

static PyObject *constant(PyObject *Py_UNUSED(module), PyObject *args) {
  int dtype;
  PyObject *shape;
  const char *data;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "iOy#", &dtype, &shape, &data, &bytes)) return NULL;
  int64_t dims[PDV_MAX_RANK];
  int rank = read_integers(shape, "the shape", dims);
  if (rank < 0) return NULL;
  double wanted = (double)pdv_dtype_size(dtype);
  for (int axis = 0; axis < rank; axis++) wanted *= (double)dims[axis];
  if (wanted != (double)bytes) return PyErr_Format(PyExc_ValueError, "the data has another size");
  call c;
  if (!call_begin(&c, NULL)) return NULL;
  call_unlock(&c);
  return call_end_with(&c, pdv_constant(c.scope, dtype, rank, dims, data));
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *x;
  handle *device;
  call c;
  if (!PyArg_ParseTuple(args, "O&O&", to_tensor, &x, to_device, &device) || !call_begin(&c, x))
    return NULL;
  call_unlock(&c);
  return call_end_with(&c, pdv_copy(c.scope, x->pointer, device->pointer));
}

/* Not run by name, since this is what registers the op. */
static PyObject *assert_mirrored(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *tuple;
  int group;
  int count;
  pdv_tensor **tensors =
      PyArg_ParseTuple(args, "Oi", &tuple, &group) ? tensors_of(tuple, &count) : NULL;
  call c;
  bool succeeded = tensors && call_begin_op(&c, count ? (handle *)PyTuple_GetItem(tuple, 0) : NULL);
  if (succeeded) {
    call_unlock(&c);
    pdv_scope_set_group(c.scope, group);
    pdv_assert_mirrored(c.scope, tensors, count);
    pdv_scope_set_group(c.scope, 0);
    succeeded = call_end(&c, NULL);
  }
  PyMem_Free(tensors);
  return succeeded ? Py_NewRef(Py_None) : NULL;
}

static PyObject *dtype_of(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *x = handle_of(object, &tensor_kind);
  return x ? PyLong_FromLong(pdv_tensor_dtype(x->pointer)) : NULL;
}

static PyObject *device_of(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *x = handle_of(object, &tensor_kind);
  return x ? device_new(pdv_tensor_device(x->pointer), x->context) : NULL;
}

static PyObject *is_done(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *x = handle_of(object, &tensor_kind);
  return x ? PyBool_FromLong(pdv_tensor_is_done(x->pointer)) : NULL;
}

/* The library's readers wait with no limit, so each comes after this. */
static handle *awaited(PyObject *object) {
  handle *x = handle_of(object, &tensor_kind);
  if (!x || pdv_tensor_is_done(x->pointer)) return x;
  call c;
  if (!call_begin_wait(&c, x->context)) return NULL;
  call_unlock(&c);
  return call_end(&c, pdv_tensor_wait(x->pointer, c.scope)) ? x : NULL;
}

static PyObject *wait_for(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *x = awaited(object);
  return x ? none_or_raise(pdv_tensor_wait(x->pointer, NULL)) : NULL;
}

static PyObject *shape_of(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *x = awaited(object);
  if (!x) return NULL;
  int rank;
  int64_t dims[PDV_MAX_RANK];
  pdv_error *error = pdv_tensor_shape(x->pointer, &rank, dims);
  return error ? raise_error(error) : new_shape(rank, dims);
}

/* For reading: no tape or recording sees it, and it works after the context has closed. */
static PyObject *part_of(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *x;
  int index;
  call c;
  if (!PyArg_ParseTuple(args, "O&i", to_tensor, &x, &index) || !call_begin_wait(&c, x->context))
    return NULL;
  call_unlock(&c);
  return call_end_with(&c, pdv_unpack(c.scope, x->pointer, index));
}

static PyObject *read_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *object;
  Py_ssize_t size;
  handle *x = PyArg_ParseTuple(args, "On", &object, &size) ? awaited(object) : NULL;
  PyObject *bytes = x ? PyByteArray_FromStringAndSize(NULL, size) : NULL;
  if (!bytes) return NULL;
  char *data = PyByteArray_AsString(bytes);
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_tensor_read(x->pointer, data, (size_t)size);
  PyEval_RestoreThread(unlocked);
  if (!error) return bytes;
  Py_DECREF(bytes);
  return raise_error(error);
}

static PyObject *summary(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *x = awaited(object);
  if (!x) return NULL;
  char text[SUMMARY_BYTES];
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_tensor_summary(x->pointer, text, sizeof text);
  PyEval_RestoreThread(unlocked);
  return new_text(text);
}

PyMethodDef tensor_functions[] = {{"constant", constant, METH_VARARGS, NULL},
                                  {"copy", copy, METH_VARARGS, NULL},
                                  {"assert_mirrored", assert_mirrored, METH_VARARGS, NULL},
                                  {"tensor_dtype", dtype_of, METH_O, NULL},
                                  {"tensor_device", device_of, METH_O, NULL},
                                  {"tensor_is_done", is_done, METH_O, NULL},
                                  {"tensor_wait", wait_for, METH_O, NULL},
                                  {"tensor_shape", shape_of, METH_O, NULL},
                                  {"tensor_part", part_of, METH_VARARGS, NULL},
                                  {"tensor_read", read_bytes, METH_VARARGS, NULL},
                                  {"tensor_summary", summary, METH_O, NULL},
                                  {0}};
