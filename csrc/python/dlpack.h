/* The parts of the DLPack ABI, major version 1, that we read. */
#ifndef AT_PYTHON_DLPACK_H
#define AT_PYTHON_DLPACK_H

#include "python/module.h"

#include "layout/view.h"

/* Reads what __dlpack__ returns, which stays the owner. NULL, or else what is wrong with it. */
const char *at_dlpack_read_capsule(PyObject *capsule, at_view *);

#endif
