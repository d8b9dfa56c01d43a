#include "python/site.h"

#include <unistd.h>

#include "python/exception.h"
#include "python/script.h"

enum { BUCKETS = 1024, NAP_US = 1000 };

static at_site *_Atomic sites[BUCKETS];

static at_site *_Atomic *bucket_of(int64_t number) {
    return &sites[(uint64_t)number % BUCKETS];
}

at_site *at_site_numbered(int64_t number) {
    at_site *site = *bucket_of(number);
    while (site && site->number != number)
        site = site->next;
    return site;
}

void at_plan_key(const at_plan *plan, const at_argument arguments[], int count, at_key *key) {
    static const int64_t options[AT_OPTION_WORDS]; /* a site's never change */
    at_key_build(key, options, 0, arguments, count, &plan->deciding, false);
}

/* Entering Python. XLA's threads outlive the interpreter, which ends any that asks for the GIL too
 * late; so it waits at its exit for those that are inside, and no more come in. */

static atomic_bool is_closed;
static atomic_int inside;

static bool enter(PyGILState_STATE *before) {
    inside++;
    if (is_closed) {
        inside--;
        return false;
    }
    *before = PyGILState_Ensure();
    return true;
}

static void leave(PyGILState_STATE before) {
    PyGILState_Release(before);
    inside--;
}

static PyObject *close_sites(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    is_closed = true;
    while (inside > 0) {
        (void)AT_WITHOUT_GIL(usleep(NAP_US));
        if (PyErr_CheckSignals() < 0)
            return NULL;
    }
    Py_RETURN_NONE;
}

static void forget_other_threads(void) {
    inside = 0;
}

/* Failures. */

static bool enter_or_fail(PyGILState_STATE *before, at_failure *failure) {
    if (enter(before))
        return true;
    failure->message = strdup("the kernel cannot run, since Python is exiting");
    return false;
}

/* XLA carries only text, so that is what becomes of the exception. */
static void take_exception(at_failure *failure) {
    bool is_interrupt = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    failure->lacks_memory = PyErr_ExceptionMatches(PyExc_MemoryError);
    at_exception taken = at_exception_take();
    PyErr_NormalizeException(&taken.type, &taken.value, &taken.traceback);
    PyObject *text =
        taken.value ? PyUnicode_FromFormat("%s: %S", Py_TYPE(taken.value)->tp_name, taken.value)
                    : NULL;
    const char *letters = text ? PyUnicode_AsUTF8(text) : NULL;
    failure->message = letters ? strdup(letters) : NULL;
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(taken.type);
    Py_XDECREF(taken.value);
    Py_XDECREF(taken.traceback);
    if (is_interrupt) /* it comes again once XLA has returned */
        PyErr_SetInterrupt();
}

/* Consumes the exception, which is NULL if making it has raised another. */
static void fail_with(at_failure *failure, PyObject *exception) {
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    take_exception(failure);
}

void at_failure_of_error(at_failure *failure, const at_error *error) {
    PyGILState_STATE before;
    if (!enter_or_fail(&before, failure))
        return;
    (void)at_raise(error);
    take_exception(failure);
    leave(before);
}

void at_failure_of_fault(at_failure *failure, uint32_t code) {
    PyGILState_STATE before;
    if (!enter_or_fail(&before, failure))
        return;
    if (PyErr_Occurred()) { /* a signal's handler has raised */
        take_exception(failure);
    } else {
        PyObject *error_of = at_import("autotune.runtime.faults", "error_of");
        fail_with(failure, error_of ? PyObject_CallFunction(error_of, "Ii", code, 0) : NULL);
        Py_XDECREF(error_of);
    }
    leave(before);
}

void at_failure_of_raise(at_failure *failure, const at_plan *plan, int number,
                         const at_register registers[]) {
    PyGILState_STATE before;
    if (!enter_or_fail(&before, failure))
        return;
    PyObject *pattern = PyTuple_GET_ITEM(plan->recipe->raises, number);
    fail_with(failure, at_build_value(pattern, registers, NULL));
    leave(before);
}

bool at_plan_announce(const at_plan *plan, const int64_t grid[3], const at_geometry *geometry) {
    const at_script *script = &plan->recipe->recipe.script;
    PyGILState_STATE before;
    if (!enter(&before))
        return false;
    bool done = script->announce(script, grid, geometry);
    leave(before);
    return done;
}

/* Plans. */

static PyObject *object_of(const at_argument *argument) {
    const at_scalar *scalar = &argument->scalar;
    if (argument->kind == AT_ARRAY)
        return at_view_wrap(&argument->view, Py_None);
    if (argument->kind == AT_TOKEN)
        Py_RETURN_NONE;
    if (scalar->dtype == AT_UINT64)
        return PyLong_FromUnsignedLongLong((uint64_t)scalar->integer);
    if (scalar->dtype < AT_UINT64)
        return PyLong_FromLongLong(scalar->integer);
    return at_dtypes[scalar->dtype].kind == 'c'
               ? PyComplex_FromDoubles(scalar->parts[0], scalar->parts[1])
               : PyFloat_FromDouble(scalar->parts[0]);
}

static PyObject *ask_planner(const at_site *site, const at_argument arguments[]) {
    PyObject *values = PyTuple_New(site->count);
    for (int at = 0; values && at < site->count; at++) {
        PyObject *value = object_of(&arguments[at]);
        if (value)
            PyTuple_SET_ITEM(values, at, value);
        else
            Py_CLEAR(values);
    }
    PyObject *answer = values ? PyObject_CallOneArg(site->planner, values) : NULL;
    Py_XDECREF(values);
    return answer;
}

static bool read_host_result(PyObject *tuple, at_host_result *number) {
    const char *bytes = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(tuple, "iiy#", &number->place, &number->source, &bytes, &size))
        return false;
    if (bytes)
        memcpy(number->constant, bytes, Py_MIN((size_t)size, sizeof number->constant));
    return true;
}

static bool read_plan(at_plan *plan, PyObject *answer) {
    PyObject *places = NULL;
    PyObject *numbers = NULL;
    if (!PyArg_ParseTuple(answer, "O!O&OO!", &at_recipe_type, &plan->recipe, at_convert_mask,
                          &plan->deciding, &places, &PyTuple_Type, &numbers) ||
        at_read_ints(places, plan->places, AT_MAX_ARGUMENTS) < 0)
        return false;
    plan->number_count = (int)PyTuple_GET_SIZE(numbers);
    plan->numbers = PyMem_Calloc((size_t)plan->number_count, sizeof *plan->numbers);
    bool done = plan->numbers || PyErr_NoMemory();
    for (int at = 0; done && at < plan->number_count; at++)
        done = read_host_result(PyTuple_GET_ITEM(numbers, at), &plan->numbers[at]);
    return done;
}

static bool give_key(at_plan *plan, const at_argument arguments[], int count) {
    at_key key;
    at_plan_key(plan, arguments, count, &key);
    plan->key_length = key.length;
    plan->key = PyMem_Calloc(key.length, sizeof *key.words);
    if (!plan->key)
        return PyErr_NoMemory();
    memcpy(plan->key, key.words, key.length * sizeof *key.words);
    return true;
}

static at_plan *make_plan(const at_site *site, const at_argument arguments[]) {
    at_plan *plan = PyMem_Malloc(sizeof *plan);
    if (!plan)
        return (at_plan *)PyErr_NoMemory();
    *plan = (at_plan){.fault_word_mutex = PTHREAD_MUTEX_INITIALIZER};
    PyObject *answer = ask_planner(site, arguments);
    bool done = answer && read_plan(plan, answer) && give_key(plan, arguments, site->count);
    if (done) {
        Py_INCREF(plan->recipe);
    } else {
        PyMem_Free(plan->numbers);
        PyMem_Free(plan);
    }
    Py_XDECREF(answer);
    return done ? plan : NULL;
}

at_plan *at_site_plan(at_site *site, const at_argument arguments[], at_failure *failure) {
    PyGILState_STATE before;
    if (!enter_or_fail(&before, failure))
        return NULL;
    at_plan *plan = make_plan(site, arguments);
    if (!plan)
        take_exception(failure);
    while (plan && !atomic_compare_exchange_weak(&site->newest, &plan->older, plan))
        continue;
    leave(before);
    return plan;
}

/* Sites. */

static bool read_parameter(PyObject *tuple, at_site *site, at_parameter *parameter) {
    int source = 0;
    int weak = 0;
    const char *dtype = NULL;
    PyObject *shape = NULL;
    if (!PyArg_ParseTuple(tuple, "isOp", &source, &dtype, &shape, &weak))
        return false;
    parameter->source = source;
    parameter->type = (at_scalar){.dtype = at_dtype_named(dtype), .weak = weak};
    parameter->ndim = at_read_ints(shape, parameter->shape, AT_MAX_AXES);
    site->operand_count += source < AT_GIVEN_NUMBER;
    site->given_count += source == AT_GIVEN_NUMBER;
    return parameter->ndim >= 0;
}

static PyObject *add_site(PyObject *module, PyObject *args) {
    (void)module;
    long long number = 0;
    int result_count = 0;
    PyObject *parameters = NULL;
    PyObject *planner = NULL;
    if (!PyArg_ParseTuple(args, "LO!iO", &number, &PyTuple_Type, &parameters, &result_count,
                          &planner))
        return NULL;
    int count = (int)PyTuple_GET_SIZE(parameters);
    at_site *site = PyMem_Calloc(1, sizeof *site + (size_t)count * sizeof *site->parameters);
    if (!site)
        return PyErr_NoMemory();
    site->number = number;
    site->planner = Py_NewRef(planner);
    site->result_count = result_count;
    site->count = count;
    bool done = true;
    for (int at = 0; done && at < count; at++)
        done = read_parameter(PyTuple_GET_ITEM(parameters, at), site, &site->parameters[at]);
    if (!done) {
        Py_DECREF(planner);
        PyMem_Free(site);
        return NULL;
    }
    while (!atomic_compare_exchange_weak(bucket_of(number), &site->next, site))
        continue;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"add_site", add_site, METH_VARARGS, NULL},
    {"close_sites", close_sites, METH_NOARGS, NULL},
    {0},
};

int at_add_sites(PyObject *module) {
    if (pthread_atfork(NULL, NULL, forget_other_threads) != 0) {
        PyErr_NoMemory();
        return -1;
    }
    return PyModule_AddFunctions(module, functions);
}
