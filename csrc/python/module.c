/* The extension module, and the conversions that all its files use. */
#include "python/module.h"

#include <stdatomic.h>

PyObject *at_import(const char *module, const char *name) {
    PyObject *imported = PyImport_ImportModule(module);
    PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
    Py_XDECREF(imported);
    return attribute;
}

PyObject *at_import_once(PyObject *_Atomic *kept, const char *module, const char *name) {
    PyObject *known = *kept;
    PyObject *found = known ? NULL : at_import(module, name);
    if (found && atomic_compare_exchange_strong(kept, &known, found))
        return found;
    Py_XDECREF(found);
    return known;
}

static PyObject *exception_for(at_error_kind kind) {
    switch (kind) {
    case AT_VALUE_ERROR:
        return Py_NewRef(PyExc_ValueError);
    case AT_OVERFLOW_ERROR:
        return Py_NewRef(PyExc_OverflowError);
    case AT_MEMORY_ERROR:
        return Py_NewRef(PyExc_MemoryError);
    case AT_COMPILE_ERROR:
        return at_import("autotune.errors", "CompileError");
    default:
        return at_import("autotune.errors", "DeviceError");
    }
}

PyObject *at_raise(const at_error *error) {
    if (error->kind == AT_RAISED && PyErr_Occurred())
        return NULL;
    PyObject *type = exception_for(error->kind);
    if (type)
        PyErr_Format(type, "%s", error->message);
    Py_XDECREF(type);
    return NULL;
}

PyObject *at_tuple_of(const int64_t values[], int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int at = 0; tuple && at < count; at++) {
        PyObject *value = PyLong_FromLongLong(values[at]);
        if (value)
            PyTuple_SET_ITEM(tuple, at, value);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *at_tuple_of_objects(PyObject *const objects[], int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int at = 0; tuple && at < count; at++)
        PyTuple_SET_ITEM(tuple, at, Py_NewRef(objects[at]));
    return tuple;
}

int at_read_ints(PyObject *sequence, int64_t values[], int room) {
    PyObject *items = PySequence_Tuple(sequence);
    if (!items)
        return -1;
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    if (count > room) {
        PyErr_Format(PyExc_ValueError, "expected at most %d numbers, got %zd", room, count);
        count = -1;
    }
    for (Py_ssize_t at = 0; at < count; at++) {
        values[at] = PyLong_AsLongLong(PyTuple_GET_ITEM(items, at));
        if (values[at] == -1 && PyErr_Occurred())
            count = -1;
    }
    Py_DECREF(items);
    return (int)count;
}

int at_convert_triple(PyObject *sequence, void *triple) {
    int count = at_read_ints(sequence, triple, 3);
    if (count >= 0 && count < 3)
        PyErr_Format(PyExc_ValueError, "expected 3 numbers, got %d", count);
    return count == 3;
}

int at_convert_handle(PyObject *number, void *handle) {
    *(void **)handle = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

int at_convert_mask(PyObject *number, void *mask) {
    PyObject *width = PyLong_FromLong(64);
    PyObject *rest = width ? PyNumber_Index(number) : NULL;
    for (int at = 0; rest && at < AT_MASK_WORDS; at++) {
        ((at_mask *)mask)->words[at] = PyLong_AsUnsignedLongLongMask(rest);
        Py_SETREF(rest, PyNumber_Rshift(rest, width));
    }
    bool done = rest;
    Py_XDECREF(rest);
    Py_XDECREF(width);
    return done;
}

PyObject *at_int_of_mask(const at_mask *mask) {
    /* The low bytes come first. */
    return PyObject_CallMethod((PyObject *)&PyLong_Type, "from_bytes", "y#s", mask->words,
                               (Py_ssize_t)sizeof mask->words, "little");
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "autotune._core",
    .m_doc = "What runs on every call or touches a device, and the timing and the search.",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__core(void) {
    int (*const parts[])(PyObject *) = {
        at_add_arrays,    at_add_torch,   at_add_view,   at_add_layout, at_add_device,
        at_add_compilers, at_add_program, at_add_recipe, at_add_mirror, at_add_launcher,
        at_add_search,    at_add_sites,   at_add_xla,
    };
    PyObject *module = PyModule_Create(&definition);
    for (size_t at = 0; module && at < sizeof parts / sizeof *parts; at++)
        if (parts[at](module) < 0)
            Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}
