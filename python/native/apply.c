/* Running any op by name, with Python's numbers as operands and keywords as attributes. */
#include "native.h"

enum { FEW = 8 };

static bool copy_text(PyObject *text, const char *what, char *out_text, size_t capacity) {
  Py_ssize_t length = 0;
  const char *bytes = PyUnicode_AsUTF8AndSize(text, &length);
  if (!bytes) return false;
  if ((size_t)length < capacity && strlen(bytes) == (size_t)length)
    return memcpy(out_text, bytes, (size_t)length + 1);
  return raise_error(pdv_error_new(PDV_INVALID_ARGUMENT, "%s may have %zu bytes, none of them NUL",
                                   what, capacity - 1));
}

/* An integer stays exact, and so one beyond int64 is refused unless `may_round`. */
static bool read_number(PyObject *value, bool may_round, pdv_attr *attr) {
  if (PyIndex_Check(value)) {
    attr->type = PDV_ATTR_INT;
    attr->i = PyLong_AsLongLong(value);
    if (attr->i != -1 || !PyErr_Occurred()) return true;
    if (!PyErr_ExceptionMatches(PyExc_OverflowError)) return false;
    PyErr_Clear();
    if (!may_round)
      return PyErr_Format(PyExc_OverflowError, "%R is beyond int64; see pardev.tensor", value);
  }
  attr->type = PDV_ATTR_FLOAT;
  attr->f = PyFloat_AsDouble(value);
  return !PyErr_Occurred();
}

static bool is_tensor(PyObject *object) {
  return PyObject_TypeCheck(object, (PyTypeObject *)package.tensor_class);
}

static bool read_attr(PyObject *name, PyObject *value, pdv_attr *attr) {
  *attr = (pdv_attr){0};
  if (!copy_text(name, "an attribute's name", attr->name, sizeof attr->name)) return false;
  if (PyUnicode_Check(value)) {
    attr->type = PDV_ATTR_TEXT;
    return copy_text(value, attr->name, attr->text, sizeof attr->text);
  }
  if (is_tensor(value))
    return PyErr_Format(PyExc_TypeError, "%U cannot be a Tensor; use its method `item`", name);
  if (PySequence_Check(value)) {
    attr->type = PDV_ATTR_INTS;
    attr->count = read_integers(value, attr->name, attr->ints);
    return attr->count >= 0;
  }
  if (!read_number(value, false, attr)) return false;
  if (PyBool_Check(value)) attr->type = PDV_ATTR_BOOL;
  if ((PyObject *)Py_TYPE(value) == package.dtype_class) attr->type = PDV_ATTR_DTYPE;
  return true;
}

/* Those that are None are left out. Returns how many there are, or -1. */
static int read_attrs(PyObject *names, PyObject *const *values, pdv_attr *out_attrs) {
  int count = 0;
  for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
    if (values[i] == Py_None) continue;
    if (count == PDV_MAX_ATTRS) {
      raise_error(pdv_error_new(PDV_INVALID_ARGUMENT, "an op may have %d attributes", count));
      return -1;
    }
    if (!read_attr(PyTuple_GetItem(names, i), values[i], &out_attrs[count++])) return -1;
  }
  return count;
}

/* An input that is a number, and becomes a tensor where the op runs. */
typedef struct scalar {
  int input;
  pdv_attr attrs[3];
} scalar;

enum { MOST_SCALARS = 4 };

typedef struct operands {
  pdv_tensor **tensors; /* the inputs, and then the outputs */
  int count;
  const handle *like; /* the first input on a device that wraps others, or else the first */
  scalar scalars[MOST_SCALARS];
  int scalar_count;
} operands;

/* A number has the dtype that it is paired with, or else `dtype`. */
static bool read_scalar(PyObject *value, int dtype, scalar *out_scalar) {
  if (PyTuple_Check(value) && PyTuple_Size(value) == 2 &&
      (PyObject *)Py_TYPE(PyTuple_GetItem(value, 1)) == package.dtype_class)
    PyArg_ParseTuple(value, "Oi", &value, &dtype);
  if (!dtype || !PyNumber_Check(value) || PySequence_Check(value))
    return PyErr_Format(PyExc_TypeError, "expected a Tensor, not %R; see pardev.tensor",
                        Py_TYPE(value));
  out_scalar->attrs[0] = (pdv_attr){.name = "value"};
  out_scalar->attrs[1] = (pdv_attr){.name = "dtype", .type = PDV_ATTR_DTYPE, .i = dtype};
  out_scalar->attrs[2] = (pdv_attr){.name = "shape", .type = PDV_ATTR_INTS};
  return read_number(value, PDV_DTYPE_BIT(dtype) & PDV_FLOAT_DTYPES, &out_scalar->attrs[0]);
}

static bool wraps_others(const handle *tensor) {
  return pdv_device_component_count(pdv_tensor_device(tensor->pointer)) > 0;
}

static bool read_operands(PyObject *const *inputs, operands *all) {
  pdv_dtype last = PDV_NO_DTYPE;
  for (int i = 0; i < all->count; i++) {
    all->tensors[i] = NULL;
    if (!is_tensor(inputs[i])) continue;
    const handle *tensor = handle_of(inputs[i], &tensor_kind);
    if (!tensor) return false;
    if (!all->like || (!wraps_others(all->like) && wraps_others(tensor))) all->like = tensor;
    all->tensors[i] = tensor->pointer;
    last = pdv_tensor_dtype(tensor->pointer);
  }
  for (int i = 0; i < all->count; i++) {
    if (all->tensors[i]) continue;
    if (all->scalar_count == MOST_SCALARS)
      return PyErr_Format(PyExc_TypeError, "at most %d inputs may be numbers", MOST_SCALARS);
    scalar *next = &all->scalars[all->scalar_count++];
    next->input = i;
    if (!read_scalar(inputs[i], last, next)) return false;
  }
  return true;
}

static pdv_error *execute(pdv_scope *scope, const char *op, const operands *all,
                          const pdv_attr *attrs, int attr_count, int output_count) {
  pdv_error *error = NULL;
  for (int i = 0; !error && i < all->scalar_count; i++)
    error = pdv_execute(scope, "full", NULL, 0, all->scalars[i].attrs, 3,
                        &all->tensors[all->scalars[i].input], 1);
  if (!error)
    error = pdv_execute(scope, op, all->tensors, all->count, attrs, attr_count,
                        all->tensors + all->count, output_count);
  for (int i = 0; i < all->scalar_count; i++)
    pdv_tensor_release(all->tensors[all->scalars[i].input]);
  return error;
}

/* `args` are the inputs, and then the values of `names`. With `output_count` -1, the result is the
 * only output, and otherwise a list. */
static PyObject *run_op(const char *op, int output_count, operands *all, PyObject *const *args,
                        PyObject *names) {
  pdv_attr attrs[PDV_MAX_ATTRS];
  int attr_count = read_attrs(names, args + all->count, attrs);
  call c;
  if (attr_count < 0 || !read_operands(args, all) || !call_begin_op(&c, all->like)) return NULL;
  call_unlock(&c);
  pdv_error *error = execute(c.scope, op, all, attrs, attr_count, abs(output_count));
  pdv_tensor **outputs = all->tensors + all->count;
  if (call_end(&c, error))
    return output_count < 0 ? handle_new(&tensor_kind, outputs[0], c.context)
                            : tensor_list_new(outputs, output_count, c.context);
  for (int i = 0; !error && i < abs(output_count); i++) pdv_tensor_release(outputs[i]);
  return NULL;
}

static PyObject *run_named(PyObject *name, int output_count, PyObject *const *args,
                           Py_ssize_t count, PyObject *names) {
  Py_ssize_t length;
  const char *op = PyUnicode_AsUTF8AndSize(name, &length);
  if (!op) return NULL;
  if (strlen(op) != (size_t)length) return PyErr_Format(PyExc_ValueError, "%R has a NUL", name);
  pdv_tensor *few[FEW];
  size_t slots = (size_t)count + (size_t)abs(output_count);
  operands all; /* large, so not zeroed */
  all.tensors = slots <= FEW ? few : PyMem_Calloc(slots, sizeof *few);
  all.count = (int)count;
  all.like = NULL;
  all.scalar_count = 0;
  PyObject *result = all.tensors ? run_op(op, output_count, &all, args, names) : PyErr_NoMemory();
  if (all.tensors != few) PyMem_Free(all.tensors);
  return result;
}

static PyObject *apply(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                       PyObject *names) {
  if (count < 1) return PyErr_Format(PyExc_TypeError, "the op's name is missing");
  return run_named(args[0], -1, args + 1, count - 1, names);
}

static PyObject *apply_many(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count,
                            PyObject *names) {
  if (count < 2) return PyErr_Format(PyExc_TypeError, "the op's name or outputs are missing");
  long output_count = PyLong_AsLong(args[1]);
  if (PyErr_Occurred()) return NULL;
  if (output_count < 0 || output_count > PDV_MAX_OUTPUTS)
    return raise_error(
        pdv_error_new(PDV_INVALID_ARGUMENT, "an op has 0 to %d outputs", PDV_MAX_OUTPUTS));
  return run_named(args[0], (int)output_count, args + 2, count - 2, names);
}

PyMethodDef apply_functions[] = {
    {"apply", AS_METHOD(apply), METH_FASTCALL | METH_KEYWORDS, NULL},
    {"apply_many", AS_METHOD(apply_many), METH_FASTCALL | METH_KEYWORDS, NULL},
    {0}};
