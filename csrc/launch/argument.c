#include "launch/argument.h"

#include <math.h>
#include <string.h>

static bool is_integer(at_dtype dtype) {
    return dtype <= AT_UINT64;
}

static double real_part(const at_scalar *scalar) {
    if (scalar->dtype == AT_UINT64)
        return (double)(uint64_t)scalar->integer;
    return is_integer(scalar->dtype) ? (double)scalar->integer : scalar->parts[0];
}

static bool fits(const at_scalar *scalar, at_dtype dtype) {
    int64_t value = scalar->integer;
    int bits = dtype == AT_BOOL ? 1 : 8 * at_dtypes[dtype].size;
    if (scalar->dtype == AT_UINT64 && value < 0)
        return dtype == AT_UINT64;
    if (at_dtypes[dtype].kind == 'i')
        return value >> (bits - 1) == 0 || value >> (bits - 1) == -1;
    return value >= 0 && (bits == 64 || value >> bits == 0);
}

static bool narrow(const double parts[], int count, float narrowed[]) {
    bool in_range = true;
    for (int at = 0; at < count; at++) {
        narrowed[at] = (float)parts[at];
        in_range = in_range && (isfinite(narrowed[at]) || !isfinite(parts[at]));
    }
    return in_range;
}

bool at_scalar_convert(const at_scalar *scalar, at_dtype dtype, void *converted, const char *label,
                       at_error *error) {
    size_t size = (size_t)at_dtypes[dtype].size;
    double parts[2] = {real_part(scalar), is_integer(scalar->dtype) ? 0 : scalar->parts[1]};
    bool in_range = true;
    if (is_integer(dtype)) {
        in_range = is_integer(scalar->dtype) && fits(scalar, dtype);
        memcpy(converted, &scalar->integer, size); /* the low bytes come first */
    } else if (dtype == AT_FLOAT64 || dtype == AT_COMPLEX128) {
        memcpy(converted, parts, size);
    } else {
        in_range = narrow(parts, dtype == AT_COMPLEX64 ? 2 : 1, converted);
    }
    return in_range || at_fail(error, AT_OVERFLOW_ERROR, "%s: %.17g does not fit in %s", label,
                               parts[0], at_dtypes[dtype].name);
}
