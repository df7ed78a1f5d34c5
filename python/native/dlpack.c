/* DLPack's capsules: tensors in and out, and collectives in place on other libraries' memory. */
#include "native.h"

#include <pardev/dlpack.h>

/* As much of DLPack's layout as it takes to stand in for a deleter. */
typedef struct DLTensor {
  void *data;
  int32_t device_rank_and_dtype[4];
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
} DLTensor;

struct DLManagedTensor {
  DLTensor tensor;
  void *manager;
  void (*deleter)(struct DLManagedTensor *self);
};

struct DLManagedTensorVersioned {
  uint32_t major;
  uint32_t minor;
  void *manager;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor tensor;
};

static const char versioned_name[] = "dltensor_versioned";
static const char legacy_name[] = "dltensor";

/* Both are NULL unless it is a capsule that nobody has consumed. */
static pdv_dlpack content_of(PyObject *capsule) {
  pdv_dlpack managed = {0};
  if (PyCapsule_IsValid(capsule, versioned_name))
    managed.versioned = PyCapsule_GetPointer(capsule, versioned_name);
  else if (PyCapsule_IsValid(capsule, legacy_name))
    managed.legacy = PyCapsule_GetPointer(capsule, legacy_name);
  return managed;
}

static int to_content(PyObject *capsule, void *out_managed) {
  pdv_dlpack managed = *(pdv_dlpack *)out_managed = content_of(capsule);
  if (managed.versioned || managed.legacy) return 1;
  PyErr_SetString(PyExc_TypeError, "expected a DLPack capsule that has not been used");
  return 0;
}

/* A producer's deleter takes the interpreter lock, and the last use of its memory may end on any of
 * the library's threads. So the library is given this instead, whose deleter only defers. */
typedef struct stand_in {
  deferred base;
  pdv_dlpack original;
  struct DLManagedTensorVersioned versioned;
  struct DLManagedTensor legacy;
} stand_in;

static void delete_original(deferred *base) {
  stand_in *self = (stand_in *)base;
  pdv_dlpack_delete(self->original);
  PyMem_Free(self);
}

static void defer_versioned(struct DLManagedTensorVersioned *self) { defer(self->manager); }

static void defer_legacy(struct DLManagedTensor *self) { defer(self->manager); }

/* Consumes the capsule. */
static pdv_dlpack stand_in_for(PyObject *capsule, pdv_dlpack content, stand_in *self) {
  self->base.release = delete_original;
  self->original = content;
  PyCapsule_SetName(capsule, self->original.legacy ? "used_dltensor" : "used_dltensor_versioned");
  if (self->original.legacy) {
    self->legacy = (struct DLManagedTensor){self->original.legacy->tensor, self, defer_legacy};
    return (pdv_dlpack){.legacy = &self->legacy};
  }
  /* Of another major version, nothing beyond the deleter may be read. */
  self->versioned.major = self->original.versioned->major;
  if (self->versioned.major == 1) self->versioned = *self->original.versioned;
  self->versioned.manager = self;
  self->versioned.deleter = defer_versioned;
  return (pdv_dlpack){.versioned = &self->versioned};
}

/* Takes `capsule`, which is NULL after an exception, and ends the call. */
static PyObject *import_capsule(call *c, PyObject *capsule, const pdv_dlpack_options *options) {
  pdv_dlpack managed;
  stand_in *self = NULL;
  if (capsule && to_content(capsule, &managed) && !(self = PyMem_Calloc(1, sizeof *self)))
    PyErr_NoMemory();
  if (self) managed = stand_in_for(capsule, managed, self);
  Py_XDECREF(capsule);
  if (!self) return call_abandon(c);
  call_unlock(c);
  return call_end_with(c, pdv_from_dlpack(c->scope, managed, options));
}

/* `export` is given the stream to order its work against, or 0 if `ordinal`, a GPU's, is -1. */
static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *export;
  int ordinal;
  int copy;
  call c;
  if (!PyArg_ParseTuple(args, "Oii", &export, &ordinal, &copy) || !call_begin(&c, NULL))
    return NULL;
  pdv_dlpack_options options = {.size = sizeof options, .copy = copy};
  if (ordinal >= 0) {
    call_unlock(&c); /* it may start the driver */
    pdv_error *error = pdv_dlpack_stream(c.scope, ordinal, &options.stream);
    if (error) {
      call_end(&c, error);
      return NULL;
    }
    call_lock(&c);
  }
  return import_capsule(&c, PyObject_CallFunction(export, "N", PyLong_FromVoidPtr(options.stream)),
                        &options);
}

static void delete_unless_used(PyObject *capsule) { pdv_dlpack_delete(content_of(capsule)); }

static PyObject *to_dlpack(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *x;
  int copy;
  int legacy;
  long long stream; /* -1 for none, and 0 for the legacy default stream */
  call c;
  if (!PyArg_ParseTuple(args, "O&ipL", to_tensor, &x, &copy, &legacy, &stream) ||
      !call_begin_wait(&c, x->context))
    return NULL;
  pdv_dlpack_options options = {
      .size = sizeof options, .copy = copy, .legacy = legacy, .no_stream = stream < 0};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python's protocol passes it as a number
  if (stream > 0) options.stream = (struct CUstream_st *)(uintptr_t)stream;
  pdv_dlpack managed = {0};
  call_unlock(&c);
  PyObject *capsule = NULL;
  if (call_end(&c, pdv_to_dlpack(c.scope, x->pointer, &options, &managed)))
    capsule = legacy ? PyCapsule_New(managed.legacy, legacy_name, delete_unless_used)
                     : PyCapsule_New(managed.versioned, versioned_name, delete_unless_used);
  if (!capsule) pdv_dlpack_delete(managed);
  return capsule;
}

static PyObject *dlpack_device(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *device = handle_of(object, &device_kind);
  if (!device) return NULL;
  int32_t type;
  int32_t id;
  pdv_error *error = pdv_dlpack_device(device->pointer, &type, &id);
  return error ? raise_error(error) : Py_BuildValue("ii", type, id);
}

static pdv_error *read_buffers(PyObject *capsules, int count, pdv_buffer *out_buffers) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < count; i++)
    error = pdv_dlpack_buffer(content_of(PyTuple_GetItem(capsules, i)), &out_buffers[i]);
  return error;
}

/* The capsules are not consumed, and keep the memory alive meanwhile. */
static PyObject *collect_in_place(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *capsules;
  int kind;
  int reduction;
  int group;
  int is_weighted;
  pdv_collective how = {.size = sizeof how};
  if (!PyArg_ParseTuple(args, "O!iiipdi", &PyTuple_Type, &capsules, &kind, &reduction, &how.root,
                        &is_weighted, &how.weight, &group))
    return NULL;
  how.kind = kind;
  how.reduction = reduction;
  how.is_weighted = is_weighted;
  int count = (int)PyTuple_Size(capsules);
  pdv_buffer *buffers = PyMem_Calloc((size_t)count, sizeof *buffers);
  if (!buffers) return PyErr_NoMemory();
  call c;
  bool succeeded = call_begin(&c, NULL);
  if (succeeded) {
    pdv_scope_set_group(c.scope, group);
    /* A refused call is still made, so that it fails on the other members too. */
    pdv_scope_fail(c.scope, read_buffers(capsules, count, buffers));
    call_unlock(&c);
    succeeded = call_end(&c, pdv_collect_buffers(c.scope, &how, buffers, count));
  }
  PyMem_Free(buffers);
  return succeeded ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef dlpack_functions[] = {{"from_dlpack", from_dlpack, METH_VARARGS, NULL},
                                  {"to_dlpack", to_dlpack, METH_VARARGS, NULL},
                                  {"dlpack_device", dlpack_device, METH_O, NULL},
                                  {"collect_in_place", collect_in_place, METH_VARARGS, NULL},
                                  {0}};
