/* What the files of the extension module share. */
#ifndef AT_PYTHON_MODULE_H
#define AT_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "error.h"

/* Sets the Python exception that matches `error`, and returns NULL. */
PyObject *at_raise(const at_error *error);

/* Each adds one file's types and functions to the module; -1 on failure. */
int at_add_search(PyObject *module);

#endif
