/* Reads the common arguments without running Python: numbers, NumPy and CuPy arrays, PyTorch
 * tensors. Anything else, and anything amiss, goes to autotune.runtime.arrays, which words the
 * errors. */
#include "python/objects.h"
#include "python/reading.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#define NAMES(X) X(data) X(ptr) X(device_id) X(shape) X(strides) X(dtype)
#define DECLARE(name) PyObject *name;
static struct { NAMES(DECLARE) } names;

/* Found by autotune.runtime.arrays when it first meets a CuPy array. */
static PyObject *_Atomic cupy_type, *_Atomic cupy_current_stream;

/* The number of each structured dtype that autotune.runtime.views has met. It only ever grows. */
static PyObject *record_numbers;

static at_dtype dtype_of(PyArray_Descr *descriptor) {
    bool plain = PyTypeNum_ISNUMBER(descriptor->type_num) && PyArray_ISNBO(descriptor->byteorder);
    return plain ? at_dtype_of(descriptor->kind, PyDataType_ELSIZE(descriptor)) : AT_NO_DTYPE;
}

/* 0 if the dtype is new, or if the records are not a whole number of them apart. */
static int record_of(PyArrayObject *array) {
    PyObject *number = PyDict_GetItemWithError(record_numbers, (PyObject *)PyArray_DESCR(array));
    if (!number || PyArray_NDIM(array) >= AT_MAX_AXES)
        return 0;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (PyArray_STRIDE(array, axis) % PyArray_ITEMSIZE(array))
            return 0;
    return (int)PyLong_AsLong(number);
}

static bool read_numpy(PyArrayObject *array, at_view *view) {
    int record = PyArray_TYPE(array) == NPY_VOID ? record_of(array) : 0;
    view->dtype = record > 0 ? AT_UINT8 : dtype_of(PyArray_DESCR(array));
    view->ndim = PyArray_NDIM(array);
    if (view->dtype == AT_NO_DTYPE || view->ndim > AT_MAX_AXES)
        return false;
    view->data = at_host_pointer(PyArray_DATA(array));
    view->place = (at_place){AT_CPU, 0};
    view->readonly = !PyArray_ISWRITEABLE(array);
    view->has_stream = view->hides_stream = false;
    for (int axis = 0; axis < view->ndim; axis++) {
        view->shape[axis] = PyArray_DIM(array, axis);
        view->strides[axis] = PyArray_STRIDE(array, axis);
    }
    if (record) {
        view->shape[view->ndim] = PyArray_ITEMSIZE(array);
        view->strides[view->ndim++] = 1;
    }
    bool is_aligned = at_view_settle(view);
    view->record = record;
    return is_aligned;
}

/* A library has one current stream a device, and asking costs as much as reading an array. */
static bool share_stream(const at_view *sibling, at_view *view) {
    bool shares = sibling && sibling->has_stream && sibling->place.index == view->place.index;
    if (shares)
        view->stream = sibling->stream;
    return shares;
}

static bool read_torch(PyObject *tensor, const at_view *sibling, at_view *view) {
    return at_read_tensor(tensor, view) && (!view->has_stream || share_stream(sibling, view) ||
                                            at_read_torch_stream(view->place.index, &view->stream));
}

static bool get_int(PyObject *object, PyObject *name, int64_t *value) {
    PyObject *number = object ? PyObject_GetAttr(object, name) : NULL;
    *value = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return *value >= 0;
}

static int get_ints(PyObject *object, PyObject *name, int64_t values[]) {
    PyObject *sequence = PyObject_GetAttr(object, name);
    int count = sequence ? at_read_ints(sequence, values, AT_MAX_AXES) : -1;
    Py_XDECREF(sequence);
    return count;
}

static bool read_cupy_stream(int64_t index, at_view *view) {
    int64_t handle = 0;
    PyObject *device = PyLong_FromLongLong(index);
    PyObject *stream = device ? PyObject_CallOneArg(cupy_current_stream, device) : NULL;
    bool done = get_int(stream, names.ptr, &handle);
    Py_XDECREF(stream);
    Py_XDECREF(device);
    view->stream = handle == 1 ? NULL : (void *)(intptr_t)handle; /* both name the default one */
    return done;
}

static bool read_cupy(PyObject *array, const at_view *sibling, at_view *view) {
    int64_t index = 0;
    PyObject *memory = PyObject_GetAttr(array, names.data);
    bool done =
        get_int(memory, names.ptr, &view->data.offset) && get_int(memory, names.device_id, &index);
    Py_XDECREF(memory);
    PyObject *dtype = done ? PyObject_GetAttr(array, names.dtype) : NULL;
    view->dtype =
        dtype && PyArray_DescrCheck(dtype) ? dtype_of((PyArray_Descr *)dtype) : AT_NO_DTYPE;
    Py_XDECREF(dtype);
    if (view->dtype == AT_NO_DTYPE)
        return false;
    view->data.handle = NULL;
    view->place = (at_place){AT_CUDA, (int)index};
    view->readonly = view->hides_stream = false;
    view->has_stream = true;
    view->ndim = get_ints(array, names.shape, view->shape);
    return view->ndim >= 0 && get_ints(array, names.strides, view->strides) == view->ndim &&
           at_view_settle(view) && (share_stream(sibling, view) || read_cupy_stream(index, view));
}

static bool read_array(PyObject *object, const at_view *sibling, at_view *view) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    if (PyArray_CheckExact(object))
        return read_numpy((PyArrayObject *)object, view);
    if (at_is_tensor(object))
        return read_torch(object, sibling, view);
    if (type == cupy_type)
        return read_cupy(object, sibling, view);
    if (type == (PyObject *)&at_view_type)
        *view = ((at_view_object *)object)->view;
    return type == (PyObject *)&at_view_type;
}

static bool read_integer(PyObject *object, at_scalar *scalar) {
    int overflow = 0;
    scalar->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow > 0) {
        PyObject *whole = PyNumber_Index(object); /* the next call takes no NumPy integer */
        scalar->dtype = AT_UINT64;
        scalar->integer = whole ? (int64_t)PyLong_AsUnsignedLongLong(whole) : -1;
        Py_XDECREF(whole);
    }
    return overflow >= 0 && (scalar->integer != -1 || !PyErr_Occurred());
}

/* A member of an IntEnum too, unless its class converts it in a way of its own. */
static bool is_python_int(PyObject *object) {
    return PyLong_Check(object) &&
           Py_TYPE(object)->tp_as_number->nb_int == PyLong_Type.tp_as_number->nb_int;
}

static bool read_scalar(PyObject *object, at_scalar *scalar) {
    if (PyFloat_CheckExact(object)) {
        *scalar = (at_scalar){AT_FLOAT64, true, .parts = {PyFloat_AS_DOUBLE(object), 0}};
        return true;
    }
    *scalar = (at_scalar){.dtype = AT_NO_DTYPE, .weak = true};
    if (PyBool_Check(object)) {
        scalar->dtype = AT_BOOL;
    } else if (is_python_int(object)) {
        scalar->dtype = AT_INT64;
    } else if (PyComplex_CheckExact(object)) {
        scalar->dtype = AT_COMPLEX128;
    } else if (PyArray_IsScalar(object, Generic)) {
        PyArray_Descr *descriptor = PyArray_DescrFromScalar(object);
        *scalar = (at_scalar){.dtype = descriptor ? dtype_of(descriptor) : AT_NO_DTYPE};
        Py_XDECREF(descriptor);
    }
    if (scalar->dtype == AT_NO_DTYPE)
        return false;
    if (scalar->dtype == AT_BOOL)
        return (scalar->integer = PyObject_IsTrue(object)) >= 0;
    if (scalar->dtype <= AT_UINT64)
        return read_integer(object, scalar);
    Py_complex value = PyComplex_AsCComplex(object);
    scalar->parts[0] = value.real;
    scalar->parts[1] = value.imag;
    return !PyErr_Occurred();
}

static bool read_directly(PyObject *object, const at_view *sibling, at_argument *argument) {
    argument->kind = AT_ARRAY;
    if (read_array(object, sibling, &argument->view))
        return true;
    argument->kind = AT_SCALAR;
    return !PyErr_Occurred() && read_scalar(object, &argument->scalar);
}

/* -1 on failure. */
static int belongs_to_framework(PyObject *object) {
    static PyObject *_Atomic kept;
    PyObject *find = at_import_once(&kept, "autotune.runtime.arrays", "framework_of");
    PyObject *framework = find ? PyObject_CallOneArg(find, object) : NULL;
    int belongs = framework ? framework != Py_None : -1;
    Py_XDECREF(framework);
    return belongs;
}

bool at_read_argument(PyObject *object, PyObject *name, const at_view *sibling,
                      at_argument *argument, PyObject **keep) {
    return at_read_or_defer(object, name, sibling, argument, keep, NULL);
}

bool at_read_or_defer(PyObject *object, PyObject *name, const at_view *sibling,
                      at_argument *argument, PyObject **keep, bool *is_deferred) {
    static PyObject *_Atomic kept;
    if (read_directly(object, sibling, argument))
        return true;
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    int defers = is_deferred ? belongs_to_framework(object) : 0;
    if (defers) {
        argument->kind = AT_SCALAR;
        *is_deferred = true;
        return defers > 0;
    }
    PyObject *describe = at_import_once(&kept, "autotune.runtime.arrays", "describe");
    *keep = describe ? PyObject_CallFunctionObjArgs(describe, object, name, NULL) : NULL;
    if (!*keep)
        return false;
    if (!PyBytes_Check(*keep))
        return read_directly(*keep, NULL, argument);
    argument->kind = AT_TOKEN;
    argument->token = PyObject_Hash(*keep);
    return true;
}

static PyObject *read_object(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *object = NULL;
    PyObject *name = NULL;
    PyObject *keep = NULL;
    PyObject *result = NULL;
    at_argument argument;
    if (PyArg_ParseTuple(args, "OU", &object, &name) &&
        at_read_argument(object, name, NULL, &argument, &keep)) {
        PyObject *reading = keep && argument.kind != AT_TOKEN ? keep : object;
        /* A key holds only an int's value, so a plan must not see more of it. */
        bool is_int = argument.kind == AT_SCALAR && PyLong_Check(reading) && !PyBool_Check(reading);
        if (argument.kind == AT_ARRAY)
            result = at_view_wrap(&argument.view, reading);
        else
            result = is_int ? PyNumber_Long(reading) : Py_NewRef(reading);
    }
    Py_XDECREF(keep);
    return result;
}

static PyObject *know_cupy(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *type = NULL;
    PyObject *current_stream = NULL;
    if (!PyArg_ParseTuple(args, "OO", &type, &current_stream))
        return NULL;
    if (type != cupy_type) { /* earlier ones are kept: another thread may be using them */
        cupy_current_stream = Py_NewRef(current_stream);
        cupy_type = Py_NewRef(type);
    }
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"read", read_object, METH_VARARGS, NULL},
    {"know_cupy", know_cupy, METH_VARARGS, NULL},
    {0},
};

int at_add_arrays(PyObject *module) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name)) &&
    bool ready = NAMES(INTERN) PyArray_ImportNumPyAPI() == 0;
    record_numbers = ready ? PyDict_New() : NULL;
    ready = record_numbers && PyModule_AddObjectRef(module, "record_numbers", record_numbers) == 0;
    return ready ? PyModule_AddFunctions(module, functions) : -1;
}
