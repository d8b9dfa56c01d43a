#include "error.h"

#include <stdarg.h>
#include <stdio.h>

void at_describe_error(at_error *error, at_error_kind kind, const char *format, ...) {
    if (!error)
        return;
    va_list values;
    va_start(values, format);
    error->kind = kind;
    (void)vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
}
