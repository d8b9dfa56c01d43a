#include "python/reading.h"

static void forget_values(at_reading *read) {
    while (read->kept_count > 0) {
        read->kept_count--;
        Py_DECREF(read->kept[read->kept_count]);
    }
}

void at_reading_release(at_reading *read) {
    forget_values(read);
    if (read->form) {
        at_leaves_release(&read->leaves);
        Py_CLEAR(read->form);
    }
}

static inline int start(at_reading *read, PyObject *const values[]) {
    read->values = values;
    read->tracked = (at_tracked){0};
    read->has_deferred = false;
    return read->count = (int)PyTuple_GET_SIZE(read->names);
}

static inline bool read_value(at_reading *read, PyObject *const values[], int at) {
    at_argument *argument = &read->arguments[at];
    PyObject *kept = NULL;
    bool follows =
        at > 0 && argument[-1].kind == AT_ARRAY && Py_IS_TYPE(values[at], Py_TYPE(values[at - 1]));
    bool done = at_read_or_defer(values[at], PyTuple_GET_ITEM(read->names, at),
                                 follows ? &argument[-1].view : NULL, argument, &kept,
                                 read->may_defer ? &read->has_deferred : NULL);
    if (kept)
        read->kept[read->kept_count++] = kept;
    if (kept || at_is_tensor(values[at]))
        at_tracked_add(&read->tracked, at, values[at], kept);
    return done;
}

static int record_of(const at_argument *argument) {
    return argument->kind == AT_ARRAY ? argument->view.record : 0;
}

/* With `only_leaves`, any other value gives false and perhaps no exception. A tuple is then not
 * read: as a constant, it would be spelt out however large it is. */
static inline bool read_values(at_reading *read, PyObject *const values[], bool only_leaves) {
    for (int at = 0, count = start(read, values); at < count; at++) {
        const at_argument *argument = &read->arguments[at];
        if ((only_leaves && PyTuple_Check(values[at]) && !read->form) ||
            !read_value(read, values, at) ||
            (only_leaves && (argument->kind == AT_TOKEN || record_of(argument))))
            return false;
    }
    return true;
}

static bool read_fields(at_reading *read, PyObject *const values[]) {
    at_view records;
    PyObject *whose = NULL; /* the value that those were read from */
    for (int at = 0, count = start(read, values); at < count; at++) {
        at_argument *argument = &read->arguments[at];
        if (whose && values[at] == whose) {
            argument->kind = AT_ARRAY;
            argument->view = records;
        } else if (!read_value(read, values, at)) {
            return false;
        } else if (record_of(argument)) {
            records = argument->view;
            whose = values[at];
        }
        PyObject *field = PyTuple_GET_ITEM(read->form->fields, at);
        if (record_of(argument) != at_record_of_field(field) ||
            (record_of(argument) &&
             !at_narrow_to_field(&argument->view, field, PyTuple_GET_ITEM(read->names, at))))
            return false;
    }
    return true;
}

/* False with no exception if an array has other records than the form says. */
static inline bool read_leaves(at_reading *read, PyObject *const values[]) {
    return read->form->has_fields ? read_fields(read, values) : read_values(read, values, true);
}

/* False with no exception if the arguments have another form. */
static inline bool read_as(at_reading *read, at_form *form, PyObject *const arguments[]) {
    read->form = (at_form *)Py_NewRef(form);
    read->names = form->names;
    read->leaves.count = 0;
    if (at_form_match(form, arguments, &read->leaves) && read_leaves(read, read->leaves.values))
        return true;
    at_reading_release(read);
    return false;
}

static bool read_known(at_reading *read, at_forms *forms, PyObject *const arguments[]) {
    PyObject *known = at_forms_now(forms);
    bool done = false;
    for (Py_ssize_t at = 0; known && at < PyTuple_GET_SIZE(known); at++) {
        done = read_as(read, (at_form *)PyTuple_GET_ITEM(known, at), arguments);
        if (done || PyErr_Occurred())
            break;
    }
    Py_XDECREF(known);
    return done;
}

static bool report_change(void) {
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_RuntimeError, "an argument changed its structure while it was read");
    return false;
}

static bool read_new(at_reading *read, PyObject *kernel, at_forms *forms,
                     PyObject *const arguments[]) {
    int count = (int)PyTuple_GET_SIZE(read->names);
    PyObject *description =
        PyObject_CallMethod(kernel, "_form_of", "(N)", at_tuple_of_objects(arguments, count));
    bool done = false;
    if (description == Py_None) { /* so an array or a number is amiss, and this says how */
        done = read_values(read, arguments, false);
    } else if (description) {
        at_form *form = at_form_new(description, count);
        done = form && (read_as(read, form, arguments) || report_change()) &&
               at_forms_add(forms, form);
        Py_XDECREF(form);
    }
    Py_XDECREF(description);
    return done;
}

bool at_read_call(at_reading *read, PyObject *kernel, at_forms *forms, PyObject *names,
                  PyObject *const arguments[]) {
    read->form = NULL;
    read->kept_count = 0;
    read->may_defer = true;
    if (forms && forms->has_any) {
        if (read_known(read, forms, arguments))
            return true;
        if (PyErr_Occurred())
            return false;
    }
    read->names = names;
    bool done = read_values(read, arguments, forms);
    if (done || !forms)
        return done;
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    forget_values(read);
    return read_new(read, kernel, forms, arguments);
}

bool at_read_again(at_reading *read, PyObject *const values[]) {
    forget_values(read);
    read->may_defer = false;
    return read->form ? read_leaves(read, values) || report_change()
                      : read_values(read, values, false);
}
