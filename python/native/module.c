/* The extension module pardev._native. */
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <pardev/pardev.h>

static PyObject *version(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  return PyUnicode_FromString(pdv_version());
}

static PyObject *device_count(PyObject *module, PyObject *unused) {
  (void)module, (void)unused;
  pdv_context *context = NULL;
  pdv_error *error = pdv_context_create(NULL, &context);
  int count = pdv_context_device_count(context);
  if (!error) error = pdv_context_close(context);
  if (!error) return PyLong_FromLong(count);
  PyErr_SetString(PyExc_RuntimeError, pdv_error_message(error));
  pdv_error_release(error);
  return NULL;
}

static PyMethodDef functions[] = {{"version", version, METH_NOARGS, NULL},
                                  {"device_count", device_count, METH_NOARGS, NULL},
                                  {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pardev._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }
