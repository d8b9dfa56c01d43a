/* The Recipe type, built from the plain data of autotune.runtime.steps. */
#include "python/objects.h"

#include "python/script.h"

/* For the "O&" format: an int, or an autotune.runtime.scripts.Register. */
static int convert_operand(PyObject *object, void *converted) {
    at_operand *operand = converted;
    operand->is_register = PyTuple_Check(object);
    return PyArg_Parse(object, operand->is_register ? "(L)" : "L", &operand->number);
}

static bool read_slot(PyObject *tuple, at_slot *slot) {
    int kind = 0;
    const char *dtype = NULL;
    Py_ssize_t length = 0;
    at_operand size;
    if (!PyArg_ParseTuple(tuple, "iisy#O&O&", &kind, &slot->position, &dtype, &slot->bytes, &length,
                          convert_operand, &size, convert_operand, &slot->source))
        return false;
    slot->kind = kind;
    slot->dtype = at_dtype_named(dtype);
    slot->size = (size_t)size.number;
    slot->words = kind == AT_SLOT_CONSTANT ? 0 : 1 + (slot->dtype == AT_COMPLEX128);
    if (kind == AT_SLOT_LOCAL) {
        slot->bytes = NULL;
        slot->source = size;
    } else if (!slot->source.is_register) {
        slot->source.number = slot->source.number * AT_MAX_ARGUMENTS + slot->position;
    }
    bool valid = kind >= 0 && kind <= AT_SLOT_VALUE && slot->position >= 0 &&
                 slot->position < AT_MAX_ARGUMENTS && size.number >= 0 &&
                 (kind != AT_SLOT_CONSTANT || size.number == length) &&
                 (kind != AT_SLOT_SCALAR || slot->dtype != AT_NO_DTYPE);
    return valid || PyErr_Format(PyExc_ValueError, "%R is no slot", tuple);
}

static bool read_symbol(PyObject *tuple, const at_program *program, at_symbol *symbol) {
    const at_device *device = program->device;
    const char *name = NULL;
    PyObject *slot = NULL;
    int64_t size = 0;
    at_error error;
    if (!PyArg_ParseTuple(tuple, "sO!", &name, &PyTuple_Type, &slot) ||
        !read_slot(slot, &symbol->source))
        return false;
    if (!device->backend->find_symbol)
        return PyErr_Format(PyExc_ValueError, "only CUDA has constants to fill, such as '%s'",
                            name);
    if (!AT_ON_DEVICE(device, &error,
                      device->backend->find_symbol(program, name, &symbol->address, &size, &error)))
        return at_raise(&error);
    return (int64_t)symbol->source.size <= size ||
           PyErr_Format(PyExc_ValueError, "the constant '%s' holds %lld bytes, but got %zu", name,
                        (long long)size, symbol->source.size);
}

/* What a register holds is checked at each launch. */
static int64_t known_part(at_step *step, at_operand size) {
    step->is_sized_late |= size.is_register;
    return size.is_register ? 0 : size.number;
}

static bool read_geometry(PyObject *block, const at_program *program, at_step *step) {
    at_geometry *geometry = &step->geometry;
    geometry->shared = known_part(step, step->shared);
    geometry->any_block = block == Py_None;
    for (int axis = 0; axis < 3; axis++) {
        geometry->block[axis] = 1;
        geometry->grid[axis] = known_part(step, step->grid[axis]);
    }
    if (!geometry->any_block && !at_convert_triple(block, geometry->block))
        return false;
    const int64_t *required = program->required_block;
    if (required[0] && memcmp(required, geometry->block, sizeof geometry->block) != 0)
        return PyErr_Format(PyExc_ValueError,
                            "block: expected (%lld, %lld, %lld), the kernel's "
                            "reqd_work_group_size, got %R",
                            (long long)required[0], (long long)required[1], (long long)required[2],
                            block);
    at_error error;
    return at_check_geometry(geometry, &program->limits, &error) || at_raise(&error);
}

static bool read_step(PyObject *pair, at_step *step, at_mask *writes) {
    at_mask written = AT_NO_MASK;
    at_program_object *program = NULL;
    PyObject *block = NULL;
    PyObject *slots = NULL;
    PyObject *symbols = NULL;
    if (!PyArg_ParseTuple(pair, "O!((O&O&O&)OO!O&pO&O!)", &at_program_type, &program,
                          convert_operand, &step->grid[0], convert_operand, &step->grid[1],
                          convert_operand, &step->grid[2], &block, &PyTuple_Type, &slots,
                          at_convert_mask, &written, &step->is_in_place, convert_operand,
                          &step->shared, &PyTuple_Type, &symbols) ||
        !read_geometry(block, &program->program, step))
        return false;
    if (PyTuple_GET_SIZE(slots) > AT_MAX_SLOTS)
        return PyErr_Format(PyExc_ValueError, "a launch takes at most %d values, but needs %zd",
                            AT_MAX_SLOTS, PyTuple_GET_SIZE(slots));
    *writes = at_mask_or(*writes, written);
    step->program = &program->program;
    step->slot_count = (int)PyTuple_GET_SIZE(slots);
    step->symbol_count = (int)PyTuple_GET_SIZE(symbols);
    step->slots = PyMem_Calloc((size_t)step->slot_count, sizeof *step->slots);
    step->symbols = PyMem_Calloc((size_t)step->symbol_count, sizeof *step->symbols);
    bool done = (step->slots && step->symbols) || PyErr_NoMemory();
    for (int at = 0; done && at < step->slot_count; at++)
        done = read_slot(PyTuple_GET_ITEM(slots, at), &step->slots[at]);
    for (int at = 0; done && at < step->symbol_count; at++)
        done = read_symbol(PyTuple_GET_ITEM(symbols, at), step->program, &step->symbols[at]);
    return done;
}

static void note_slots(at_recipe *recipe, const at_step *step) {
    for (int at = 0; at < step->slot_count; at++) {
        if (step->slots[at].kind == AT_SLOT_POINTER && !step->slots[at].source.is_register)
            at_mask_add(&recipe->pointers, step->slots[at].position);
        recipe->checks_bounds |= step->slots[at].kind == AT_SLOT_FAULT;
    }
}

static bool read_steps(at_recipe_object *self, PyObject *steps) {
    at_recipe *recipe = &self->recipe;
    at_script *script = &recipe->script;
    script->steps = PyMem_Calloc((size_t)PyTuple_GET_SIZE(steps), sizeof(at_step));
    if (!script->steps)
        return PyErr_NoMemory();
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(steps); at++) {
        at_step *step = &script->steps[script->step_count++];
        if (!read_step(PyTuple_GET_ITEM(steps, at), step, &recipe->writes))
            return false;
        note_slots(recipe, step);
        script->has_symbols |= step->symbol_count > 0;
        for (int symbol = 0; symbol < step->symbol_count; symbol++)
            self->lends_bytes |= step->symbols[symbol].source.kind == AT_SLOT_CONSTANT;
    }
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    static char *names[] = {"device", "steps", "script",   "stream",          "fault",
                            "guards", "files", "announce", "while_capturing", NULL};
    at_device_object *device = NULL;
    PyObject *steps = NULL;
    PyObject *script = NULL;
    PyObject *stream = Py_None;
    PyObject *fault = Py_None;
    PyObject *guards = NULL;
    PyObject *files = NULL;
    PyObject *name = Py_None;
    int while_capturing = 0;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O!O!|$OOO!O!Op", names, &at_device_type,
                                     &device, &PyTuple_Type, &steps, &PyTuple_Type, &script,
                                     &stream, &fault, &PyTuple_Type, &guards, &PyTuple_Type, &files,
                                     &name, &while_capturing))
        return NULL;
    at_recipe_object *self = (at_recipe_object *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->recipe = (at_recipe){
        .device = &device->device,
        .has_stream = stream != Py_None,
        .fault_word = PyMemoryView_Check(fault) ? PyMemoryView_GET_BUFFER(fault)->buf : NULL,
    };
    self->while_capturing = while_capturing;
    self->announced_name = Py_NewRef(name);
    self->files = files && PyTuple_GET_SIZE(files) > 0 ? Py_NewRef(files) : NULL;
    self->sources = PyTuple_Pack(3, device, steps, script);
    self->guards = self->sources ? at_guards_prepare(guards) : NULL;
    if (!self->guards || (stream != Py_None && !at_convert_handle(stream, &self->recipe.stream)) ||
        !read_steps(self, steps) || !at_read_script(self, script))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Only guards can lead back to a kernel. The launcher that holds the recipe breaks that cycle. */
static int traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((at_recipe_object *)self)->guards);
    return 0;
}

static void destroy(PyObject *object) {
    at_recipe_object *self = (at_recipe_object *)object;
    PyObject_GC_UnTrack(self);
    at_script *script = &self->recipe.script;
    if (script->graphs)
        at_graphs_close(script->graphs, self->recipe.device);
    for (int at = 0; at < script->step_count; at++) {
        PyMem_Free(script->steps[at].slots);
        PyMem_Free(script->steps[at].symbols);
    }
    PyMem_Free(script->steps);
    PyMem_Free(script->graphs);
    PyMem_Free(self->outputs);
    Py_XDECREF(self->sources);
    Py_XDECREF(self->guards);
    Py_XDECREF(self->files);
    Py_XDECREF(self->announced_name);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *get_writes(PyObject *self, void *closure) {
    (void)closure;
    return at_int_of_mask(&((at_recipe_object *)self)->recipe.writes);
}

static PyObject *get_is_idempotent(PyObject *self, void *closure) {
    (void)closure;
    const at_script *script = &((at_recipe_object *)self)->recipe.script;
    return PyBool_FromLong(script->launch_count == 1 && !script->has_loop &&
                           !script->steps->is_in_place);
}

static PyObject *get_result(PyObject *self, void *closure) {
    (void)closure;
    return Py_NewRef(((at_recipe_object *)self)->result);
}

static PyGetSetDef fields[] = {
    {"result", get_result, NULL, NULL, NULL},
    {"writes", get_writes, NULL, NULL, NULL},
    {"is_idempotent", get_is_idempotent, NULL, NULL, NULL},
    {0},
};

PyTypeObject at_recipe_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "autotune._core.Recipe",
    .tp_basicsize = sizeof(at_recipe_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = create,
    .tp_traverse = traverse,
    .tp_dealloc = destroy,
    .tp_getset = fields,
};

int at_add_recipe(PyObject *module) {
    if (PyModule_AddIntConstant(module, "MAX_SLOTS", AT_MAX_SLOTS) < 0 || at_add_script(module) < 0)
        return -1;
    return PyModule_AddType(module, &at_recipe_type);
}
