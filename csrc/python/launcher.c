/* The base of every kernel. A warm call stays here, and allocates nothing; a miss calls the
 * subclass's _prepare. */
#include "python/objects.h"

#include "backend/cuda.h"
#include "python/dynamo.h"
#include "python/memory.h"
#include "python/reading.h"
#include "python/script.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *names;    /* of the parameters */
    PyObject *defaults; /* a dict, by name */
    PyObject *guards;   /* on the function's own code and defaults */
    Py_ssize_t positional_only, positional;
    int ignores_keywords; /* those that name no parameter */
    int takes_structures;
    at_forms forms;
    at_deciding deciding;
    volatile uint32_t *_Atomic fault_word; /* of the last asynchronous launch that checked bounds */
    at_table table;
} launcher;

/* What at.configure has set: equal tokens stand for equal options. */
static _Atomic int64_t process_options;
static _Thread_local int64_t thread_options;
static _Atomic uint64_t process_changes;

static _Atomic int64_t plans;
static int64_t launches; /* an atomic sum would cost every call more than the GIL, which it has */
static pthread_mutex_t launches_mutex = PTHREAD_MUTEX_INITIALIZER;

static int64_t add_launches(int64_t count) {
    at_lock(&launches_mutex);
    int64_t total = launches += count;
    at_unlock(&launches_mutex);
    return total;
}

static PyObject *find_keyword(PyObject *name, PyObject *const values[], PyObject *keywords) {
    for (Py_ssize_t at = 0; keywords && at < PyTuple_GET_SIZE(keywords); at++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, at);
        if (keyword == name || PyUnicode_Compare(keyword, name) == 0)
            return values[at];
    }
    return NULL;
}

/* False if the arguments do not suit the parameters. */
static bool bind(const launcher *self, PyObject *const args[], Py_ssize_t given, PyObject *keywords,
                 PyObject *bound[]) {
    Py_ssize_t unused = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(self->names); at++) {
        PyObject *name = PyTuple_GET_ITEM(self->names, at);
        bound[at] = at < given ? args[at] : NULL;
        if (bound[at] && self->ignores_keywords && find_keyword(name, args + given, keywords))
            return false;
        if (!bound[at] && at >= self->positional_only) {
            bound[at] = find_keyword(name, args + given, keywords);
            unused -= bound[at] != NULL;
        }
        if (!bound[at])
            bound[at] = PyDict_GetItem(self->defaults, name);
        if (!bound[at])
            return false;
    }
    return given <= self->positional && (unused == 0 || self->ignores_keywords);
}

static PyObject *call_method(PyObject *self, const char *name, PyObject *const args[],
                             Py_ssize_t given, PyObject *keywords) {
    PyObject *method = PyObject_GetAttrString(self, name);
    PyObject *result = method ? PyObject_Vectorcall(method, args, (size_t)given, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}

/* Has the subclass say what is wrong. */
static PyObject *refuse(PyObject *self, PyObject *const args[], Py_ssize_t given,
                        PyObject *keywords) {
    PyObject *bound = call_method(self, "_bind", args, given, keywords);
    if (bound)
        PyErr_SetString(PyExc_TypeError, "the arguments do not suit the kernel's parameters");
    Py_XDECREF(bound);
    return NULL;
}

/* Each form has its own, since a position means another value in each. */
static at_deciding *deciding_for(launcher *self, const at_reading *read) {
    return read->form ? &read->form->deciding : &self->deciding;
}

static bool prepare(launcher *self, const at_reading *read, at_lookup *lookup) {
    PyObject *values = at_tuple_of_objects(read->values, read->count);
    if (!values)
        return false;
    uint64_t changes = process_changes;
    plans++;
    /* The shorter format leaves the form out. */
    PyObject *answer = PyObject_CallMethod(
        (PyObject *)self, "_prepare", read->form ? "(NNO)" : "(NN)", values,
        PyBool_FromLong(lookup->wants_generic), read->form ? read->form->description : NULL);
    PyObject *recipe = NULL;
    at_mask deciding = AT_NO_MASK;
    bool done = answer && PyArg_ParseTuple(answer, "O!O&", &at_recipe_type, &recipe,
                                           at_convert_mask, &deciding);
    /* If another thread has set options meanwhile, nobody knows which the recipe was made with. */
    bool is_kept = changes == process_changes && lookup->options[0] == process_options;
    if (done && is_kept) {
        at_deciding_add(deciding_for(self, read), deciding);
        at_deciding_copy(deciding_for(self, read), &lookup->deciding);
    }
    done =
        done && at_lookup_adopt(lookup, is_kept ? &self->table : NULL, (at_recipe_object *)recipe);
    Py_XDECREF(answer);
    return done;
}

static PyObject *raise_fault(uint32_t code, bool earlier) {
    PyObject *error_of = at_import("autotune.runtime.faults", "error_of");
    PyObject *error = error_of ? PyObject_CallFunction(error_of, "Ii", code, earlier) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(error_of);
    return NULL;
}

static uint32_t take_earlier_fault(launcher *self, const at_recipe *recipe) {
    volatile uint32_t *word = self->fault_word;
    if ((word || recipe->fault_word) && at_cuda_is_inherited())
        self->fault_word = word = NULL; /* its page stayed with the parent */
    else if (recipe->fault_word && recipe->fault_word != word && !(word && *word))
        self->fault_word = word = recipe->fault_word;
    return word && *word ? __atomic_exchange_n(word, 0, __ATOMIC_RELAXED) : 0;
}

static bool run_script(const at_recipe *recipe, at_call *call) {
    at_error error;
    call->queue.launches = 0;
    bool done = AT_WITHOUT_GIL(at_recipe_run(recipe, call, &error));
    (void)add_launches(call->queue.launches);
    /* A fault comes before whatever the script has made of the values that it spoilt. */
    if (!call->fault || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
        return done || at_raise(&error);
    PyErr_Clear();
    return raise_fault(call->fault, false);
}

static PyObject *run(launcher *self, at_recipe_object *found, at_reading *read,
                     at_register registers[]) {
    const at_recipe *recipe = &found->recipe;
    at_call call; /* its queue is too large to clear */
    call.frame = (at_frame){read->arguments, registers};
    call.count = read->count;
    call.fresh = AT_NO_MASK;
    call.missing_bytes = call.fault = 0;
    uint32_t fault = take_earlier_fault(self, recipe);
    if (fault)
        return raise_fault(fault, true);
    if (found->lends_bytes && at_recipe_is_captured(recipe, read->arguments, read->count)) {
        Py_INCREF(found->sources); /* for good: a graph may be replayed at any time */
        found->lends_bytes = false;
    }
    at_error error;
    if (recipe->script.raises_early &&
        !AT_WITHOUT_GIL(at_script_rehearse(&recipe->script, call.frame, &error)))
        return at_raise(&error);
    if (found->output_count == 0 && found->arena < 0)
        return run_script(recipe, &call) ? at_build_value(found->result, registers, NULL) : NULL;
    at_memory memory;
    bool done = at_memory_allocate(&memory, found, read->values, &call) &&
                run_script(recipe, &call) && at_memory_finish(&memory, found);
    PyObject *result = done ? at_build_value(found->result, registers, memory.arrays) : NULL;
    at_memory_release(&memory);
    return result;
}

static PyObject *launch(launcher *self, at_reading *read) {
    at_lookup lookup;
    lookup.options[0] = process_options;
    lookup.options[1] = thread_options;
    lookup.options[2] = at_environment_hash();
    lookup.form = read->form ? read->form->number : 0;
    lookup.arguments = read->arguments;
    lookup.count = read->count;
    at_deciding_copy(deciding_for(self, read), &lookup.deciding);
    PyObject *result = NULL;
    if (at_lookup_find(&lookup, &self->table) ||
        (!PyErr_Occurred() && prepare(self, read, &lookup))) {
        result = run(self, lookup.recipe, read, lookup.registers.values);
        if (read->tracked.has_any)
            result = at_after_launch(&read->tracked, read->values, &lookup.recipe->recipe.writes,
                                     result);
    }
    at_lookup_release(&lookup);
    return result;
}

static PyObject *ask_and_launch(launcher *self, at_reading *read) {
    PyObject *given = at_tuple_of_objects(read->values, read->count);
    PyObject *values = given ? at_before_launch((PyObject *)self, read->names, given) : NULL;
    PyObject *result = NULL;
    if (values && (values == given || at_read_again(read, &PyTuple_GET_ITEM(values, 0))))
        result = launch(self, read);
    Py_XDECREF(values);
    Py_XDECREF(given);
    return result;
}

/* A framework may take the call, to record or to trace it. If it declines, the call goes on. */
static PyObject *hand_over(launcher *self, at_reading *read) {
    static PyObject *_Atomic kept;
    PyObject *offer = at_import_once(&kept, "autotune.interop", "hand_over");
    PyObject *leaves = offer ? at_tuple_of_objects(read->values, read->count) : NULL;
    PyObject *form = read->form ? read->form->description : Py_None;
    PyObject *result =
        leaves ? PyObject_CallFunctionObjArgs(offer, self, form, leaves, NULL) : NULL;
    Py_XDECREF(leaves);
    if (result != Py_NotImplemented)
        return result;
    Py_DECREF(result);
    if (!at_read_again(read, read->values))
        return NULL;
    return at_needs_asking(&read->tracked) ? ask_and_launch(self, read) : launch(self, read);
}

static inline PyObject *launch_or_hand_over(launcher *self, at_reading *read) {
    if (!read->has_deferred && !at_needs_asking(&read->tracked))
        return launch(self, read);
    bool is_observed = at_mask_any(read->tracked.tensors) && at_torch_is_observed();
    return read->has_deferred || is_observed ? hand_over(self, read) : ask_and_launch(self, read);
}

static PyObject *bind_and_launch(launcher *self, PyObject *const args[], Py_ssize_t given,
                                 PyObject *keywords) {
    if (!at_guards_hold(self->guards)) /* the function has other code or defaults now */
        return PyErr_Occurred()
                   ? NULL
                   : call_method((PyObject *)self, "_call_edited", args, given, keywords);
    PyObject *bound[AT_MAX_ARGUMENTS];
    if (!bind(self, args, given, keywords, bound))
        return refuse((PyObject *)self, args, given, keywords);
    at_reading read;
    PyObject *result = NULL;
    at_forms *forms = self->takes_structures ? &self->forms : NULL;
    if (at_read_call(&read, (PyObject *)self, forms, self->names, bound))
        result = launch_or_hand_over(self, &read);
    at_reading_release(&read);
    return result;
}

static PyObject *call(PyObject *object, PyObject *const args[], size_t flags, PyObject *keywords) {
    launcher *self = (launcher *)object;
    if (!self->names)
        return PyErr_Format(PyExc_TypeError, "the kernel is not initialised");
    at_dynamo dynamo;
    if (!at_dynamo_suspend(&dynamo))
        return NULL;
    return at_dynamo_resume(&dynamo,
                            bind_and_launch(self, args, PyVectorcall_NARGS(flags), keywords));
}

/* Dynamo can trace only a __call__ that is written in Python. A subclass whose __call__ is there
 * for that alone is still called in C. */
static bool keep_calls_in_c(PyTypeObject *type) {
    PyObject *method = PyObject_GetAttrString((PyObject *)type, "__call__");
    if (!method)
        return false;
    if (PyObject_HasAttrString(method, "is_only_traced"))
        type->tp_call = PyVectorcall_Call;
    Py_DECREF(method);
    if (type->tp_call == PyVectorcall_Call) /* else its arguments are packed */
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    return true;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)args, (void)keywords;
    if (!keep_calls_in_c(type))
        return NULL;
    launcher *self = (launcher *)type->tp_alloc(type, 0);
    if (self) {
        self->call = call;
        self->forms = AT_NO_FORMS;
        self->table = AT_EMPTY_TABLE;
    }
    return (PyObject *)self;
}

static int initialise(PyObject *object, PyObject *args, PyObject *keywords) {
    static char *parameters[] = {"names",  "defaults",         "positional_only",  "positional",
                                 "guards", "ignores_keywords", "takes_structures", NULL};
    launcher *self = (launcher *)object;
    PyObject *names = NULL;
    PyObject *defaults = NULL;
    PyObject *guards = NULL;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O!nn|O!pp", parameters, &PyTuple_Type,
                                     &names, &PyDict_Type, &defaults, &self->positional_only,
                                     &self->positional, &PyTuple_Type, &guards,
                                     &self->ignores_keywords, &self->takes_structures))
        return -1;
    if (PyTuple_GET_SIZE(names) > AT_MAX_ARGUMENTS) {
        PyErr_Format(PyExc_ValueError, "a kernel takes at most %d arguments, but this one has %zd",
                     AT_MAX_ARGUMENTS, PyTuple_GET_SIZE(names));
        return -1;
    }
    PyObject *prepared = at_guards_prepare(guards);
    if (!prepared)
        return -1;
    Py_XSETREF(self->guards, prepared);
    Py_XSETREF(self->defaults, Py_NewRef(defaults));
    Py_XSETREF(self->names, Py_NewRef(names));
    return 0;
}

static int traverse(PyObject *object, visitproc visit, void *arg) {
    launcher *self = (launcher *)object;
    Py_VISIT(self->defaults);
    Py_VISIT(self->guards);
    Py_VISIT(self->forms.newest_first);
    return at_table_traverse(&self->table, visit, arg);
}

static int clear(PyObject *object) {
    launcher *self = (launcher *)object;
    Py_CLEAR(self->names);
    Py_CLEAR(self->defaults);
    Py_CLEAR(self->guards);
    Py_CLEAR(self->forms.newest_first);
    at_table_clear(&self->table);
    return 0;
}

static void destroy(PyObject *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *forget(PyObject *self, PyObject *unused) {
    (void)unused;
    at_table_clear(&((launcher *)self)->table);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"_forget", forget, METH_NOARGS, NULL}, {0}};

static PyTypeObject launcher_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "autotune._core.Launcher",
    .tp_basicsize = sizeof(launcher),
    .tp_flags =
        Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(launcher, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = create,
    .tp_init = initialise,
    .tp_traverse = traverse,
    .tp_clear = clear,
    .tp_dealloc = destroy,
    .tp_methods = methods,
};

static PyObject *set_options_token(PyObject *module, PyObject *args) {
    (void)module;
    long long token = 0;
    int for_thread = 0;
    if (!PyArg_ParseTuple(args, "Lp", &token, &for_thread))
        return NULL;
    if (for_thread)
        thread_options = token;
    else
        process_options = token;
    process_changes += !for_thread;
    Py_RETURN_NONE;
}

static PyObject *options_key(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return at_tuple_of((int64_t[]){process_options, thread_options, at_environment_hash()}, 3);
}

static PyObject *guards_hold(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *guards = NULL;
    PyObject *prepared =
        PyArg_ParseTuple(args, "O!", &PyTuple_Type, &guards) ? at_guards_prepare(guards) : NULL;
    bool hold = prepared && at_guards_hold(prepared);
    Py_XDECREF(prepared);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(hold);
}

static PyObject *count_plans(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLongLong(plans);
}

static PyObject *count_launches(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromLongLong(add_launches(0));
}

static PyMethodDef functions[] = {
    {"count_plans", count_plans, METH_NOARGS, NULL},
    {"count_launches", count_launches, METH_NOARGS, NULL},
    {"guards_hold", guards_hold, METH_VARARGS, NULL},
    {"options_key", options_key, METH_NOARGS, NULL},
    {"set_options_token", set_options_token, METH_VARARGS, NULL},
    {0},
};

int at_add_launcher(PyObject *module) {
    bool done = PyModule_AddType(module, &launcher_type) == 0 && at_add_dynamo(module) == 0 &&
                at_memory_open() && at_forms_open();
    return done ? PyModule_AddFunctions(module, functions) : -1;
}
