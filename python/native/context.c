/* Contexts, and what they own: devices, groups, executors and plugins. */
#include "native.h"

static void destroy_context(handle *self) {
  /* Its threads may be waiting for one that the interpreter has ended. */
  if (is_exiting()) return;
  if (self->spare) pdv_error_release(pdv_scope_close(self->spare));
  if (self->pointer) drop_context(self->pointer, self->host);
  pdv_device_release(self->host);
}

static void destroy_device(handle *self) { pdv_device_release(self->pointer); }

static void drop_spare(handle *executor) {
  if (executor->spare) pdv_error_release(pdv_scope_close(executor->spare));
  executor->spare = NULL;
}

static void destroy_executor(handle *self) {
  if (is_exiting()) return;
  drop_spare(self);
  drop_executor(self->pointer, self->context->host);
}

const handle_kind context_kind = {"context", destroy_context};
const handle_kind device_kind = {"device", destroy_device};
const handle_kind executor_kind = {"executor", destroy_executor};

PyObject *device_new(pdv_device *device, handle *context) {
  return handle_new(&device_kind, pdv_device_retain(device), context);
}

static PyObject *context_create(PyObject *Py_UNUSED(module), PyObject *args) {
  pdv_context_options options = {.size = sizeof options};
  int layout;
  int policy;
  int tf32;
  if (!PyArg_ParseTuple(args, "iiiidp", &options.cpu_count, &options.gpu_count, &layout, &policy,
                        &options.collective_seconds, &tf32))
    return NULL;
  options.cpu_layout = layout;
  options.copy_policy = policy;
  options.gpu_tf32 = tf32;
  pdv_context *context = NULL;
  pdv_device *host = NULL;
  pdv_error *error = pdv_context_create(&options, &context);
  if (!error) error = pdv_context_find_device(context, "CPU:0", &host);
  if (error) {
    pdv_error_release(pdv_context_close(context));
    return raise_error(error);
  }
  handle *self = (handle *)handle_new(&context_kind, context, NULL);
  if (self) self->host = pdv_device_retain(host);
  return (PyObject *)self;
}

static pdv_context *take_context(handle *self) {
  pdv_context *context = self->pointer;
  self->pointer = NULL;
  return context;
}

/* Closing twice, or in a forked child, does nothing. */
static bool is_open(PyObject *context) {
  if (handle_of(context, &context_kind)) return true;
  PyErr_Clear();
  return false;
}

static PyObject *context_close(PyObject *Py_UNUSED(module), PyObject *object) {
  if (!is_open(object)) return Py_NewRef(Py_None);
  handle *self = (handle *)object;
  call c;
  if (!call_begin_wait(&c, self)) return NULL;
  /* Callbacks need the context until they have returned. */
  pdv_error *error = NULL;
  while (self->runs && !error) {
    call_unlock(&c);
    sleep_briefly();
    error = pdv_scope_poll(c.scope);
    call_lock(&c);
    release_deferred();
  }
  if (!error) {
    pdv_context *context = take_context(self);
    call_unlock(&c);
    error = close_context(context, c.scope);
  }
  return call_end(&c, error) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *context_drop(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = (handle *)object;
  if (is_open(object) && !self->runs) drop_context(take_context(self), self->host);
  return Py_NewRef(Py_None);
}

static PyObject *devices(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  const char *spec;
  if (!PyArg_ParseTuple(args, "O&z", to_context, &context, &spec)) return NULL;
  pdv_device *selected[PDV_MAX_REPLICAS];
  int count = spec ? 0 : pdv_context_device_count(context->pointer);
  pdv_error *error =
      spec ? pdv_context_select_devices(context->pointer, spec, selected, PDV_MAX_REPLICAS, &count)
           : NULL;
  PyObject *list = error ? raise_error(error) : PyList_New(count);
  for (int i = 0; list && i < count; i++) {
    PyObject *item =
        device_new(spec ? selected[i] : pdv_context_device(context->pointer, i), context);
    if (!item || PyList_SetItem(list, i, item)) Py_CLEAR(list);
  }
  return list;
}

static PyObject *parallel_create(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  const char *spec;
  pdv_parallel_options options = {.size = sizeof options};
  if (!PyArg_ParseTuple(args, "O&sz", to_context, &context, &spec, &options.name)) return NULL;
  pdv_device *device = NULL;
  pdv_error *error = pdv_parallel_create(context->pointer, spec, &options, &device);
  return error ? raise_error(error) : device_new(device, context);
}

static PyObject *plugin_load(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  const char *path;
  if (!PyArg_ParseTuple(args, "O&y", to_context, &context, &path)) return NULL;
  pdv_context *pointer = context->pointer;
  PyThreadState *unlocked = PyEval_SaveThread();
  pdv_error *error = pdv_plugin_load(pointer, path);
  PyEval_RestoreThread(unlocked);
  return none_or_raise(error);
}

static PyObject *device_describe(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &device_kind);
  if (!self) return NULL;
  pdv_device *device = self->pointer;
  return Py_BuildValue("OssNiii", self->context, pdv_device_name(device), pdv_device_type(device),
                       new_text(pdv_device_description(device)), pdv_device_replica_count(device),
                       pdv_device_first_replica(device), pdv_device_component_count(device));
}

static PyObject *device_component(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *self;
  int index;
  if (!PyArg_ParseTuple(args, "O&i", to_device, &self, &index)) return NULL;
  return device_new(pdv_device_component(self->pointer, index), self->context);
}

static PyObject *device_remove(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &device_kind);
  return self ? none_or_raise(pdv_device_remove(self->pointer)) : NULL;
}

static PyObject *group_create(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *device;
  const char *replicas;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "O&y#", to_device, &device, &replicas, &bytes)) return NULL;
  int members[PDV_MAX_REPLICAS];
  if ((size_t)bytes > sizeof members)
    return raise_error(pdv_error_new(PDV_INVALID_ARGUMENT, "the group has too many members"));
  memcpy(members, replicas, (size_t)bytes);
  int group = 0;
  pdv_error *error =
      pdv_group_create(device->pointer, members, (int)(bytes / sizeof *members), &group);
  return error ? raise_error(error) : PyLong_FromLong(group);
}

static PyObject *executor_create(PyObject *Py_UNUSED(module), PyObject *args) {
  handle *context;
  pdv_executor_options options = {.size = sizeof options};
  if (!PyArg_ParseTuple(args, "O&i", to_context, &context, &options.in_flight_limit)) return NULL;
  pdv_executor *executor = NULL;
  pdv_error *error = pdv_executor_create(context->pointer, &options, &executor);
  return error ? raise_error(error) : handle_new(&executor_kind, executor, context);
}

static PyObject *executor_wait(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &executor_kind);
  call c;
  if (!self || !call_begin_wait(&c, self->context)) return NULL;
  call_unlock(&c);
  if (call_end(&c, pdv_executor_wait(self->pointer, c.scope))) return Py_NewRef(Py_None);
  /* The failure has stopped that scope's updates for good. */
  drop_spare(self);
  return NULL;
}

static PyObject *executor_cancel(PyObject *Py_UNUSED(module), PyObject *object) {
  handle *self = handle_of(object, &executor_kind);
  if (!self) return NULL;
  pdv_executor_cancel(self->pointer);
  return Py_NewRef(Py_None);
}

PyMethodDef context_functions[] = {{"context_create", context_create, METH_VARARGS, NULL},
                                   {"context_close", context_close, METH_O, NULL},
                                   {"context_drop", context_drop, METH_O, NULL},
                                   {"devices", devices, METH_VARARGS, NULL},
                                   {"parallel_create", parallel_create, METH_VARARGS, NULL},
                                   {"plugin_load", plugin_load, METH_VARARGS, NULL},
                                   {"device_describe", device_describe, METH_O, NULL},
                                   {"device_component", device_component, METH_VARARGS, NULL},
                                   {"device_remove", device_remove, METH_O, NULL},
                                   {"group_create", group_create, METH_VARARGS, NULL},
                                   {"executor_create", executor_create, METH_VARARGS, NULL},
                                   {"executor_wait", executor_wait, METH_O, NULL},
                                   {"executor_cancel", executor_cancel, METH_O, NULL},
                                   {0}};
