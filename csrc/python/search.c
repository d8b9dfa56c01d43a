/* `_core.Search`: the search of tune/search.h, on points given as buffers of 32-bit levels. */
#include "python/module.h"

#include "tune/search.h"

typedef struct {
    PyObject_HEAD
    at_search *search;
    Py_ssize_t parameters;
    bool is_busy; /* an ask is running without the GIL */
} SearchObject;

static bool check_idle(const SearchObject *self) {
    if (self->is_busy)
        PyErr_SetString(PyExc_RuntimeError, "this search is in use by another thread");
    return !self->is_busy;
}

/* The parameters point into the bytes objects of `values`, each an array of doubles. */
static bool read_parameters(PyObject *values, at_parameter *parameters) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(values); i++) {
        char *bytes;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(values, i), &bytes, &size) < 0)
            return false;
        parameters[i] = (at_parameter){(size_t)size / sizeof(double), (const double *)bytes};
    }
    return true;
}

static PyObject *search_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"values", "seed", NULL};
    PyObject *values;
    unsigned long long seed;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!K", names, &PyTuple_Type, &values, &seed))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(values);
    at_parameter *parameters = PyMem_Calloc((size_t)count, sizeof *parameters);
    if (!parameters)
        return PyErr_NoMemory();
    SearchObject *self = NULL;
    if (read_parameters(values, parameters))
        self = (SearchObject *)type->tp_alloc(type, 0);
    if (self) {
        at_error error;
        self->parameters = count;
        self->search = at_search_new(parameters, (size_t)count, seed, &error);
        if (!self->search) {
            Py_CLEAR(self);
            at_raise(&error);
        }
    }
    PyMem_Free(parameters);
    return (PyObject *)self;
}

static void search_dealloc(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    at_search_free(((SearchObject *)object)->search);
    type->tp_free(object);
    Py_DECREF(type);
}

static Py_ssize_t point_size(const SearchObject *self) {
    return self->parameters * (Py_ssize_t)sizeof(at_level);
}

/* The levels in `bytes`, which must be those of `count` points; NULL with an exception if not. */
static const at_level *read_points(const SearchObject *self, PyObject *bytes, Py_ssize_t count) {
    char *data;
    Py_ssize_t size, expected;
    if (!check_idle(self) || PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
        return NULL;
    if (count < 0 || __builtin_mul_overflow(count, point_size(self), &expected) ||
        size != expected) {
        PyErr_Format(PyExc_ValueError, "expected %zd points of %zd bytes, got %zd bytes", count,
                     point_size(self), size);
        return NULL;
    }
    return (const at_level *)data;
}

static PyObject *search_offer(PyObject *object, PyObject *args) {
    SearchObject *self = (SearchObject *)object;
    PyObject *bytes;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "On", &bytes, &count))
        return NULL;
    const at_level *points = read_points(self, bytes, count);
    if (!points)
        return NULL;
    at_error error;
    if (!at_search_offer(self->search, points, (size_t)count, &error))
        return at_raise(&error);
    Py_RETURN_NONE;
}

static PyObject *search_record(PyObject *object, PyObject *bytes) {
    SearchObject *self = (SearchObject *)object;
    const at_level *point = read_points(self, bytes, 1);
    if (!point)
        return NULL;
    at_error error;
    if (!at_search_record(self->search, point, &error))
        return at_raise(&error);
    Py_RETURN_NONE;
}

static PyObject *search_ask(PyObject *object, PyObject *argument) {
    SearchObject *self = (SearchObject *)object;
    int guided = PyObject_IsTrue(argument);
    if (guided < 0 || !check_idle(self))
        return NULL;
    const at_level *point;
    at_error error;
    /* A random draw is over sooner than the GIL could be won back. */
    self->is_busy = true;
    PyThreadState *thread = guided ? PyEval_SaveThread() : NULL;
    bool succeeded = at_search_ask(self->search, guided, &point, &error);
    if (thread)
        PyEval_RestoreThread(thread);
    self->is_busy = false;
    if (!succeeded)
        return at_raise(&error);
    if (!point)
        Py_RETURN_NONE;
    return PyBytes_FromStringAndSize((const char *)point, point_size(self));
}

static PyObject *search_tell(PyObject *object, PyObject *args) {
    SearchObject *self = (SearchObject *)object;
    Py_ssize_t trial;
    double time;
    if (!PyArg_ParseTuple(args, "nd", &trial, &time) || !check_idle(self))
        return NULL;
    at_error error;
    if (!at_search_tell(self->search, (size_t)trial, time, &error))
        return at_raise(&error);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"offer", search_offer, METH_VARARGS, "Replace the pool by `count` untried points."},
    {"record", search_record, METH_O, "Start the trial of a point that is not in the pool."},
    {"ask", search_ask, METH_O, "Start the trial of a point of the pool; None if it is empty."},
    {"tell", search_tell, METH_VARARGS, "Finish a trial; a time that is not finite is a failure."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "Picks points to try from a pool, and learns from their times."},
    {Py_tp_new, search_new},
    {Py_tp_dealloc, search_dealloc},
    {Py_tp_methods, methods},
    {0},
};

static PyType_Spec spec = {
    .name = "autotune._core.Search",
    .basicsize = sizeof(SearchObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};

int at_add_search(PyObject *module) {
    PyObject *type = PyType_FromModuleAndSpec(module, &spec, NULL);
    if (!type)
        return -1;
    int status = PyModule_AddType(module, (PyTypeObject *)type);
    Py_DECREF(type);
    return status;
}
