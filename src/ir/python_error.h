// For Cython's `except +raise_python_error`: turns the C++ exception in flight into a Python one.
#pragma once

#include <Python.h>

#include <exception>
#include <new>

namespace pysuper {

inline void raise_python_error() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    if (PyErr_Occurred()) return;  // a callback raised, as on Ctrl-C
    PyObject* module = PyImport_ImportModule("pysuper.errors");
    PyObject* type = module ? PyObject_GetAttrString(module, "Error") : nullptr;
    if (type) PyErr_SetString(type, error.what());
    Py_XDECREF(type);
    Py_XDECREF(module);
  }
}

}  // namespace pysuper
