/* A call's values, and what has been read of them. */
#ifndef AT_PYTHON_READING_H
#define AT_PYTHON_READING_H

#include "python/form.h"
#include "python/tracking.h"

typedef struct {
    at_form *form;           /* NULL if each argument is an array or a number */
    PyObject *names;         /* of the values; not owned */
    PyObject *const *values; /* the arguments, or their leaves */
    int count;
    int kept_count;
    bool may_defer;    /* only until the values are read again */
    bool has_deferred; /* then the arguments must be read again before any launch */
    at_tracked tracked;
    at_argument arguments[AT_MAX_ARGUMENTS]; /* the call's new memory follows them */
    PyObject *kept[AT_MAX_ARGUMENTS];        /* what at_read_argument wants kept */
    at_leaves leaves;
} at_reading;

/* Like at_read_argument. But unless `is_deferred` is NULL, it leaves unread what belongs to a
 * framework and would need Python, such as a tracer, and sets that flag. */
bool at_read_or_defer(PyObject *object, PyObject *name, const at_view *sibling, at_argument *,
                      PyObject **keep, bool *is_deferred);

/* Reads a kernel's arguments. `forms` is NULL unless it takes structures; then its method
 * `_form_of` describes any new one. Even if it fails, the reading must be released. */
bool at_read_call(at_reading *, PyObject *kernel, at_forms *forms, PyObject *names,
                  PyObject *const arguments[]);

/* Reads other values in place of those that it has read, and defers none. They must outlive it. */
bool at_read_again(at_reading *, PyObject *const values[]);

void at_reading_release(at_reading *);

#endif
