/* What the files of the extension module share. */
#ifndef AT_PYTHON_MODULE_H
#define AT_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <pthread.h>
#include <stdint.h>

#include "error.h"
#include "launch/mask.h"

/* Sets the Python exception that matches `error`, and returns NULL. */
PyObject *at_raise(const at_error *error);

/* A new reference to an attribute of a module, which is imported if need be. */
PyObject *at_import(const char *module, const char *name);

/* The same, borrowed from `*kept`, where it stays for good. */
PyObject *at_import_once(PyObject *_Atomic *kept, const char *module, const char *name);

PyObject *at_tuple_of(const int64_t values[], int count);
PyObject *at_tuple_of_objects(PyObject *const objects[], int count);

/* Reads a sequence of at most `room` ints; gives their number, or -1. */
int at_read_ints(PyObject *sequence, int64_t values[], int room);

/* For the "O&" format: exactly three ints. */
int at_convert_triple(PyObject *sequence, void *triple);

/* For the "O&" format: an int, as a handle or a stream. */
int at_convert_handle(PyObject *number, void *handle);

/* For the "O&" format: an int with a bit for each position, as an at_mask. */
int at_convert_mask(PyObject *number, void *mask);

PyObject *at_int_of_mask(const at_mask *);

/* Evaluates a call into the core with the GIL released. */
#define AT_WITHOUT_GIL(call)                                                                       \
    __extension__({                                                                                \
        PyThreadState *thread_ = PyEval_SaveThread();                                              \
        bool result_ = (call);                                                                     \
        PyEval_RestoreThread(thread_);                                                             \
        result_;                                                                                   \
    })

/* Stand in for the GIL in a Python that has none. No Python may run between the two: then the
 * holder never waits for the interpreter, and no fork finds the mutex held. */
#ifdef Py_GIL_DISABLED
#define at_lock(mutex) (void)pthread_mutex_lock(mutex)
#define at_unlock(mutex) (void)pthread_mutex_unlock(mutex)
#else
#define at_lock(mutex) (void)(mutex)
#define at_unlock(mutex) (void)(mutex)
#endif

/* Each adds one file's types and functions to the module; -1 on failure. */
int at_add_arrays(PyObject *module);
int at_add_torch(PyObject *module);
int at_add_view(PyObject *module);
int at_add_layout(PyObject *module);
int at_add_device(PyObject *module);
int at_add_compilers(PyObject *module);
int at_add_program(PyObject *module);
int at_add_recipe(PyObject *module);
int at_add_mirror(PyObject *module);
int at_add_launcher(PyObject *module);
int at_add_search(PyObject *module);
int at_add_sites(PyObject *module);
int at_add_xla(PyObject *module);

#endif
