/* The loaded OpenCL library, for the files that call it. */
#ifndef AT_BACKEND_OPENCL_DRIVER_H
#define AT_BACKEND_OPENCL_DRIVER_H

#include "backend/backend.h"
#include "backend/library.h"
#include "backend/opencl_api.h"

#define AT_OPENCL_ENUMERATOR(name, value) name = (value),
enum { AT_OPENCL_CONSTANTS(AT_OPENCL_ENUMERATOR) };

enum { AT_MAX_OPENCL_DEVICES = 64 };

typedef struct {
    AT_OPENCL_FUNCTIONS(AT_FUNCTION_POINTER)
} at_opencl_functions;

extern at_opencl_functions at_cl;
extern at_library at_opencl_library;
extern const at_backend at_opencl_backend;

static inline bool at_opencl_check(cl_int status, const char *function, at_error *error) {
    if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_OUT_OF_HOST_MEMORY ||
        status == CL_INVALID_BUFFER_SIZE)
        return at_fail(error, AT_MEMORY_ERROR, "%s is out of memory (%d)", function, status);
    return status == 0 ||
           at_fail(error, AT_DEVICE_ERROR, "%s failed with OpenCL error %d", function, status);
}

/* Calls OpenCL; on failure, fills the `error` that is in scope. */
#define CL(function, ...) at_opencl_check(at_cl.function(__VA_ARGS__), #function, error)

/* The same for a function that returns an object, and its status through a last parameter. */
#define CL_CREATE(object, function, ...)                                                           \
    __extension__({                                                                                \
        cl_int status_ = 0;                                                                        \
        (object) = at_cl.function(__VA_ARGS__, &status_);                                          \
        at_opencl_check(status_, #function, error);                                                \
    })

#endif
