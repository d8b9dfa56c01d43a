#include "compile/build.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void at_build_free(at_build *build) {
    free(build->log);
    free(build->code);
    free(build->assembly);
    free(build->facts);
    *build = (at_build){0};
}

bool at_build_note(at_build *build, at_error *error, const char *format, ...) {
    char *line = NULL;
    char *facts = NULL;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&line, format, values);
    va_end(values);
    if (length < 0)
        return at_out_of_memory(error);
    length = asprintf(&facts, "%s%s\n", build->facts ? build->facts : "", line);
    free(line);
    if (length < 0)
        return at_out_of_memory(error);
    free(build->facts);
    build->facts = facts;
    return true;
}
