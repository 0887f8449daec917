// What _executor.pyx cannot say in Cython.
#pragma once

#include "ir/python_error.h"
#include "sim/error.h"
#include "sim/launch.h"

namespace pysuper::sim {

// Raises the C++ exception in flight as `pysuper.sim._executor.Failure(message, kind, line)`.
inline void raise_failure() {
  try {
    throw;
  } catch (const Error& error) {
    if (PyErr_Occurred()) return;  // Ctrl-C
    PyObject* module = PyImport_ImportModule("pysuper.sim._executor");
    PyObject* type = module ? PyObject_GetAttrString(module, "Failure") : nullptr;
    const std::string kind(name_of(error.defect));
    PyObject* details = type ? Py_BuildValue("ysI", error.what(), kind.c_str(), error.line) : nullptr;
    if (details) PyErr_SetObject(type, details);
    for (PyObject* each : {module, type, details}) Py_XDECREF(each);
  } catch (...) {
    raise_python_error();
  }
}

inline Outcome launch_until_interrupted(const Kernel& kernel, Request& request) {
  request.interrupted = [] {
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool raised = PyErr_CheckSignals() != 0;
    PyGILState_Release(state);
    return raised;
  };
  return launch(kernel, request);
}

}  // namespace pysuper::sim
