/* Whether the names and files that a recipe has compiled in are still the same. */
#include "python/objects.h"

#include <sys/stat.h>

#include "backend/cpu.h"

/* The bytes of a NumPy table, which can change in place; None for any other value. */
static PyObject *contents_of(PyObject *value) {
    bool is_table = PyObject_CheckBuffer(value) && PyMapping_Check(value) && !PyType_Check(value) &&
                    PyObject_HasAttrString(value, "tobytes");
    return is_table ? PyObject_CallMethod(value, "tobytes", NULL) : Py_NewRef(Py_None);
}

PyObject *at_guards_prepare(PyObject *guards) {
    Py_ssize_t count = guards ? PyTuple_GET_SIZE(guards) : 0;
    PyObject *missing = count ? at_import("autotune.functions", "MISSING") : Py_NewRef(Py_None);
    PyObject *prepared = missing ? PyTuple_New(count) : NULL;
    for (Py_ssize_t at = 0; prepared && at < count; at++) {
        PyObject *holder = NULL;
        PyObject *name = NULL;
        PyObject *value = NULL;
        PyObject *guard = NULL;
        if (PyArg_ParseTuple(PyTuple_GET_ITEM(guards, at), "OOO", &holder, &name, &value))
            guard = Py_BuildValue("OOONO", holder, name, value, contents_of(value), missing);
        if (guard)
            PyTuple_SET_ITEM(prepared, at, guard);
        else
            Py_CLEAR(prepared);
    }
    Py_XDECREF(missing);
    return prepared;
}

static bool is_bound(PyObject *holder, PyObject *name, PyObject *value, PyObject *missing) {
    PyObject *now = NULL;
    if (PyCell_Check(holder)) {
        now = PyCell_GET(holder);
    } else if (PyDict_Check(holder)) {
        now = PyDict_GetItemWithError(holder, name);
    } else {
        now = PyObject_GetAttr(holder, name);
        Py_XDECREF(now); /* only its address is used */
    }
    return (now ? now : missing) == value;
}

static bool has_contents(PyObject *table, PyObject *contents) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(table, &buffer, PyBUF_SIMPLE) == 0) {
        bool same = buffer.len == PyBytes_GET_SIZE(contents) &&
                    memcmp(buffer.buf, PyBytes_AS_STRING(contents), (size_t)buffer.len) == 0;
        PyBuffer_Release(&buffer);
        return same;
    }
    PyErr_Clear(); /* it is not contiguous */
    PyObject *now = contents_of(table);
    bool same = now && PyObject_RichCompareBool(now, contents, Py_EQ) == 1;
    Py_XDECREF(now);
    return same;
}

bool at_guards_hold(PyObject *prepared) {
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(prepared); at++) {
        PyObject **guard = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(prepared, at));
        if (!is_bound(guard[0], guard[1], guard[2], guard[4]) ||
            (guard[3] != Py_None && !has_contents(guard[2], guard[3]))) {
            PyErr_Clear(); /* planning again meets the same error, and words it */
            return false;
        }
    }
    return true;
}

static bool is_unedited(PyObject *file) {
    const char *path = NULL;
    long long changed = 0;
    struct stat status;
    if (!PyArg_ParseTuple(file, "yL", &path, &changed)) {
        PyErr_Clear();
        return false;
    }
    return stat(path, &status) != 0 ||
           status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec == changed;
}

bool at_files_hold(at_recipe_object *recipe) {
    /* A file system can be slower than a launch, so looking gets a fixed share of the time. */
    const double share = 1.0 / 24;
    double start = recipe->files ? at_now_us() : 0;
    if (!recipe->files || start < recipe->files_due_us)
        return true;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(recipe->files); at++)
        if (!is_unedited(PyTuple_GET_ITEM(recipe->files, at)))
            return false;
    recipe->files_due_us = start + (at_now_us() - start) / share;
    return true;
}
