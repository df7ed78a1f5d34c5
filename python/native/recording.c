/* Scopes that see their ops: the tapes of gradients, and the recordings of functions. */
#include "native.h"

static PyObject *scope_close(PyObject *Py_UNUSED(module), PyObject *object) {
  pdv_scope *scope = scope_take(object);
  return scope ? none_or_raise(pdv_scope_close(scope)) : NULL;
}

/* `parent` is the scope that the current block nests its ops in, or None. */
static PyObject *watch(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  PyObject *parent;
  PyObject *tuple;
  if (!PyArg_ParseTuple(args, "O&OO", to_context, &context, &parent, &tuple)) return NULL;
  handle *outer = parent == Py_None ? NULL : handle_of(parent, &scope_kind);
  int count;
  pdv_tensor **xs = outer || parent == Py_None ? tensors_of(tuple, &count) : NULL;
  if (!xs) return NULL;
  pdv_scope *scope = outer ? pdv_scope_nest(outer->pointer) : pdv_scope_open(context->host);
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_watch(scope, xs, count);
  PyEval_RestoreThread(unlocked);
  PyMem_Free(xs);
  PyObject *result = pdv_scope_error(scope) ? NULL : scope_new(scope, context);
  pdv_error *error = result ? NULL : pdv_scope_close(scope);
  return error ? raise_error(error) : result;
}

/* Returns the gradients, and after them the value that they are of. */
static PyObject *differentiate(handle *y, pdv_tensor *const *xs, int count, bool is_mean, int group,
                               pdv_tensor **results) {
  call c;
  if (!call_begin(&c, y)) return NULL;
  call_unlock(&c);
  pdv_scope_set_group(c.scope, group);
  results[count] = y->pointer;
  if (is_mean)
    results[count] = pdv_mean_gradients(c.scope, y->pointer, xs, count, results);
  else
    pdv_gradients(c.scope, y->pointer, xs, count, results);
  for (int i = 0; i <= count; i++) pdv_tensor_retain(results[i]);
  if (call_end(&c, NULL)) return tensor_list_new(results, count + 1, c.context);
  for (int i = 0; i <= count; i++) pdv_tensor_release(results[i]);
  return NULL;
}

static PyObject *gradients(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *y;
  PyObject *tuple;
  int is_mean;
  int group;
  if (!PyArg_ParseTuple(args, "O&Opi", to_tensor, &y, &tuple, &is_mean, &group)) return NULL;
  int count;
  pdv_tensor **xs = tensors_of(tuple, &count);
  if (!xs) return NULL;
  pdv_tensor **results = PyMem_Calloc((size_t)count + 1, sizeof *results);
  PyObject *list =
      results ? differentiate(y, xs, count, is_mean, group, results) : PyErr_NoMemory();
  PyMem_Free(results);
  PyMem_Free(xs);
  return list;
}

static PyObject *function_begin(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  const char *name;
  if (!PyArg_ParseTuple(args, "O&s", to_context, &context, &name)) return NULL;
  pdv_scope *scope = pdv_function_begin(context->pointer, name);
  PyObject *result = scope_new(scope, context);
  if (!result) pdv_error_release(pdv_scope_close(scope));
  return result;
}

static PyObject *parameter(PyObject *Py_UNUSED(module), PyObject *args) {
  int dtype;
  int is_variable;
  call c;
  if (!PyArg_ParseTuple(args, "ip", &dtype, &is_variable) || !call_begin(&c, NULL)) return NULL;
  return call_end_with(&c, (is_variable ? pdv_variable_parameter : pdv_parameter)(c.scope, dtype));
}

static PyObject *function_end(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *object;
  PyObject *tuple;
  int count;
  pdv_tensor **results =
      PyArg_ParseTuple(args, "OO", &object, &tuple) ? tensors_of(tuple, &count) : NULL;
  pdv_scope *scope = results ? scope_take(object) : NULL;
  PyObject *none = scope ? none_or_raise(pdv_function_end(scope, results, count)) : NULL;
  PyMem_Free(results);
  return none;
}

static PyObject *function_remove(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  const char *name;
  if (!PyArg_ParseTuple(args, "O&s", to_context, &context, &name)) return NULL;
  return none_or_raise(pdv_function_remove(context->pointer, name));
}

static PyObject *function_graphviz(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  const char *name;
  int planned;
  if (!PyArg_ParseTuple(args, "O&sp", to_context, &context, &name, &planned)) return NULL;
  char *text = NULL;
  pdv_error *error = pdv_function_graphviz(context->pointer, name, planned, &text);
  return text_or_raise(error, text);
}

PyMethodDef recording_functions[] = {{"scope_close", scope_close, METH_O, NULL},
                                     {"watch", watch, METH_VARARGS, NULL},
                                     {"gradients", gradients, METH_VARARGS, NULL},
                                     {"function_begin", function_begin, METH_VARARGS, NULL},
                                     {"parameter", parameter, METH_VARARGS, NULL},
                                     {"function_end", function_end, METH_VARARGS, NULL},
                                     {"function_remove", function_remove, METH_VARARGS, NULL},
                                     {"function_graphviz", function_graphviz, METH_VARARGS, NULL},
                                     {0}};
