/* Files of tensors, and checkpoints. */
#include "native.h"

#include <pardev/checkpoint.h>

static void destroy_file(handle *self) { pdv_file_close(self->pointer); }

static const handle_kind file_kind = {"file", destroy_file};

static int to_file(PyObject *object, void *out_handle) {
  return (*(handle **)out_handle = handle_of(object, &file_kind)) != NULL;
}

static PyObject *file_open(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  if (!PyArg_ParseTuple(args, "y", &path)) return NULL;
  pdv_file *file = NULL;
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_file_open(path, &file);
  PyEval_RestoreThread(unlocked);
  return error ? raise_error(error) : handle_new(&file_kind, file, NULL);
}

static PyObject *describe_entry(const pdv_file *file, int index) {
  const pdv_file_entry *entry = pdv_file_entry_at(file, index);
  return Py_BuildValue("siN", entry->name, entry->dtype, new_shape(entry->rank, entry->dims));
}

static PyObject *describe_key(const pdv_file *file, int index) {
  const char *key = pdv_file_key_at(file, index);
  return Py_BuildValue("ss", key, pdv_file_metadata(file, key));
}

static PyObject *list_of(const pdv_file *file, int count,
                         PyObject *(*describe)(const pdv_file *file, int index)) {
  PyObject *list = PyList_New(count);
  for (int i = 0; list && i < count; i++) {
    PyObject *item = describe(file, i);
    if (!item || PyList_SetItem(list, i, item)) Py_CLEAR(list);
  }
  return list;
}

static PyObject *file_describe(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &file_kind);
  if (!self) return NULL;
  const pdv_file *file = self->pointer;
  PyObject *entries = list_of(file, pdv_file_entry_count(file), describe_entry);
  if (!entries) return NULL;
  return Py_BuildValue("NN", entries, list_of(file, pdv_file_key_count(file), describe_key));
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *file;
  const char *name;
  int dtype;
  int shard;
  int map;
  call c;
  if (!PyArg_ParseTuple(args, "O&zipp", to_file, &file, &name, &dtype, &shard, &map) ||
      !call_begin(&c, NULL))
    return NULL;
  pdv_load_options options = {.size = sizeof options, .dtype = dtype, .shard = shard, .map = map};
  call_unlock(&c);
  return call_end_with(&c, pdv_load(c.scope, file->pointer, name, &options));
}

/* The texts of a tuple, which lends them, for PyMem_Free; NULL with an exception. */
static const char **texts_of(PyObject *tuple, int count) {
  const char **texts = PyMem_Calloc((size_t)count, sizeof *texts);
  if (!texts) PyErr_NoMemory();
  for (int i = 0; texts && i < count; i++) {
    PyObject *item = PyTuple_GetItem(tuple, i);
    if (item && PyArg_Parse(item, "s", &texts[i])) continue;
    PyMem_Free(texts);
    return NULL;
  }
  return texts;
}

/* Every save and restore is given its tensors and metadata alike. */
static void free_contents(pdv_checkpoint *contents) {
  PyMem_Free((void *)contents->variables);
  PyMem_Free((void *)contents->names);
  PyMem_Free((void *)contents->keys);
  PyMem_Free((void *)contents->values);
}

/* Reads (names, tensors, is_per_replica, keys, values), and begins a call on their context. */
static bool begin_with(call *c, PyObject *tuple, pdv_checkpoint *out) {
  PyObject *names;
  PyObject *tensors;
  PyObject *keys;
  PyObject *values;
  Py_ssize_t flag_count;
  *out = (pdv_checkpoint){.size = sizeof *out};
  if (!PyArg_ParseTuple(tuple, "OOy#O!O", &names, &tensors, &out->is_per_replica, &flag_count,
                        &PyTuple_Type, &keys, &values))
    return false;
  out->key_count = (int)PyTuple_Size(keys);
  out->variables = tensors_of(tensors, &out->count);
  if (out->variables) out->names = texts_of(names, out->count);
  if (out->names) out->keys = texts_of(keys, out->key_count);
  if (out->keys) out->values = texts_of(values, out->key_count);
  if (flag_count != out->count) out->is_per_replica = NULL;
  if (out->values && call_begin(c, out->count ? (handle *)PyTuple_GetItem(tensors, 0) : NULL)) {
    call_unlock(c);
    return true;
  }
  free_contents(out);
  return false;
}

static PyObject *end_with(call *c, pdv_error *error, pdv_checkpoint *contents) {
  bool succeeded = call_end(c, error);
  free_contents(contents);
  return succeeded ? Py_NewRef(Py_None) : NULL;
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  PyObject *tuple;
  int is_npy;
  call c;
  pdv_checkpoint all;
  if (!PyArg_ParseTuple(args, "yOp", &path, &tuple, &is_npy) || !begin_with(&c, tuple, &all))
    return NULL;
  pdv_save_options options = {sizeof options, c.scope, all.keys, all.values, all.key_count};
  pdv_error *error =
      is_npy ? pdv_save_npy(path, all.count ? all.variables[0] : NULL, &options)
             : pdv_save_safetensors(path, all.names, all.variables, all.count, &options);
  return end_with(&c, error, &all);
}

static PyObject *checkpoint_save(PyObject *Py_UNUSED(module), PyObject *args) {
  const char *path;
  PyObject *tuple;
  call c;
  pdv_checkpoint all;
  if (!PyArg_ParseTuple(args, "yO", &path, &tuple) || !begin_with(&c, tuple, &all)) return NULL;
  return end_with(&c, pdv_checkpoint_save(c.scope, path, &all), &all);
}

static PyObject *checkpoint_restore(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *file;
  PyObject *tuple;
  int allows_others;
  call c;
  pdv_checkpoint all;
  if (!PyArg_ParseTuple(args, "O&Op", to_file, &file, &tuple, &allows_others) ||
      !begin_with(&c, tuple, &all))
    return NULL;
  all.allows_others = allows_others;
  return end_with(&c, pdv_checkpoint_restore(c.scope, file->pointer, &all), &all);
}

PyMethodDef file_functions[] = {{"file_open", file_open, METH_VARARGS, NULL},
                                {"file_describe", file_describe, METH_O, NULL},
                                {"load", load, METH_VARARGS, NULL},
                                {"save", save, METH_VARARGS, NULL},
                                {"checkpoint_save", checkpoint_save, METH_VARARGS, NULL},
                                {"checkpoint_restore", checkpoint_restore, METH_VARARGS, NULL},
                                {0}};
