/* The Program type: a binary, loaded until the object goes. */
#include "python/objects.h"

/* The GIL keeps a fork out of the dynamic linker. Other devices may wait, and survive no fork. */
#define WHILE_LINKING(device, call)                                                                \
    ((device)->place.platform == AT_CPU ? (call) : AT_WITHOUT_GIL(call))

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"device", "code", "entry", "carveout", NULL};
    at_device_object *device = NULL;
    const char *code = NULL;
    const char *entry = NULL;
    Py_ssize_t size = 0;
    int carveout = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!y#si", names, &at_device_type, &device,
                                     &code, &size, &entry, &carveout))
        return NULL;
    at_program_object *self = (at_program_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->device = Py_NewRef(device);
    at_error error;
    if (WHILE_LINKING(&device->device, at_program_load(&self->program, &device->device, code,
                                                       (size_t)size, entry, carveout, &error)))
        return (PyObject *)self;
    Py_DECREF(self);
    return at_raise(&error);
}

static void destroy(PyObject *object) {
    at_program_object *self = (at_program_object *)object;
    const at_device *device = &((at_device_object *)self->device)->device;
    (void)WHILE_LINKING(device, (at_program_unload(&self->program), true));
    Py_DECREF(self->device);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_registers(PyObject *self, void *closure) {
    (void)closure;
    return PyLong_FromLong(((at_program_object *)self)->program.registers);
}

static PyObject *get_local_bytes(PyObject *self, void *closure) {
    (void)closure;
    return PyLong_FromLong(((at_program_object *)self)->program.local_bytes);
}

static PyObject *get_max_threads(PyObject *self, void *closure) {
    (void)closure;
    return PyLong_FromLongLong(((at_program_object *)self)->program.limits.threads);
}

static PyObject *get_required_block(PyObject *self, void *closure) {
    (void)closure;
    const int64_t *block = ((at_program_object *)self)->program.required_block;
    return block[0] ? at_tuple_of(block, 3) : Py_NewRef(Py_None);
}

static PyGetSetDef fields[] = {
    {"registers", get_registers, NULL, NULL, NULL},
    {"local_bytes", get_local_bytes, NULL, NULL, NULL},
    {"max_threads", get_max_threads, NULL, NULL, NULL},
    {"required_block", get_required_block, NULL, NULL, NULL},
    {0},
};

PyTypeObject at_program_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "autotune._core.Program",
    .tp_basicsize = sizeof(at_program_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_getset = fields,
};

int at_add_program(PyObject *module) {
    return PyModule_AddType(module, &at_program_type);
}
