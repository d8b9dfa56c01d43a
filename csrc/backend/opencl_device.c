/* Finding OpenCL devices, and asking about them. */
#include "backend/opencl.h"
#include "backend/opencl_driver.h"

#include <stdlib.h>
#include <string.h>

#define ADVICE                                                                                     \
    "no OpenCL device was found: install your GPU's OpenCL driver, or PoCL (on Debian and "        \
    "Ubuntu, pocl-opencl-icd)"

at_opencl_functions at_cl;

static const char *const symbols[] = {AT_OPENCL_FUNCTIONS(AT_FUNCTION_NAME) NULL};

at_library at_opencl_library = {
    .symbols = symbols,
    .functions = &at_cl,
    .failure = AT_DEVICE_ERROR,
    .advice = ADVICE,
    .mutex = PTHREAD_MUTEX_INITIALIZER,
};

static bool start(at_error *error) {
    return at_library_load(&at_opencl_library, "libOpenCL.so.1", error) &&
           at_library_start(&at_opencl_library, "OpenCL", error);
}

/* Khronos' loader cuts its list of drivers at the first colon, in the environment itself. A process
 * started later, such as an executor's worker, would then find only the first driver. */
static cl_uint list_platforms(cl_platform_id platforms[], cl_uint room) {
    char *drivers = getenv("OCL_ICD_FILENAMES");
    size_t length = drivers ? strlen(drivers) : 0;
    cl_uint count = 0;
    if (at_cl.clGetPlatformIDs(room, platforms, &count) != 0)
        count = 0;
    for (size_t at = 0; at < length; at++)
        if (drivers[at] == '\0')
            drivers[at] = ':';
    return count < room ? count : room;
}

static bool list_devices(cl_device_id devices[], int *count, at_error *error) {
    enum { MAX_PLATFORMS = 16 };
    cl_platform_id platforms[MAX_PLATFORMS];
    if (!start(error))
        return false;
    cl_uint platform_count = list_platforms(platforms, MAX_PLATFORMS);
    const cl_ulong types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU};
    *count = 0;
    for (size_t type = 0; type < sizeof types / sizeof *types; type++) {
        for (cl_uint at = 0; at < platform_count; at++) {
            cl_uint room = (cl_uint)(AT_MAX_OPENCL_DEVICES - *count);
            cl_uint found = 0;
            /* A platform whose driver is broken must not hide the others. */
            if (at_cl.clGetDeviceIDs(platforms[at], types[type], room, devices + *count, &found) ==
                0)
                *count += (int)(found < room ? found : room);
        }
    }
    return *count > 0 || at_fail(error, AT_DEVICE_ERROR, ADVICE);
}

bool at_opencl_count(int *count, at_error *error) {
    cl_device_id devices[AT_MAX_OPENCL_DEVICES];
    return list_devices(devices, count, error);
}

static bool read_uuid(at_device *device, at_error *error) {
    unsigned char bytes[AT_UUID_BYTES];
    if (!CL(clGetDeviceInfo, device->handle, CL_DEVICE_UUID_KHR, sizeof bytes, bytes, NULL))
        return false;
    at_device_set_uuid(device, bytes);
    return true;
}

static bool read_extensions(at_device *device, at_error *error) {
    size_t size = 0;
    if (!CL(clGetDeviceInfo, device->handle, CL_DEVICE_EXTENSIONS, 0, NULL, &size))
        return false;
    char *names = calloc(size + 1, 1);
    if (!names)
        return at_out_of_memory(error);
    bool done = CL(clGetDeviceInfo, device->handle, CL_DEVICE_EXTENSIONS, size, names, NULL);
    device->has_float64 = strstr(names, "cl_khr_fp64") != NULL;
    device->has_atomics64 = strstr(names, "cl_khr_int64_base_atomics") != NULL;
    bool has_uuid = strstr(names, "cl_khr_device_uuid") != NULL;
    free(names);
    return done && (!has_uuid || read_uuid(device, error));
}

static bool describe(at_device *device, at_error *error) {
    cl_ulong type = 0;
    cl_ulong float_abilities = 0;
    cl_uint cores = 0;
    size_t block[16] = {0};
    at_limits *limits = &device->limits;
#define ASK(what, value) CL(clGetDeviceInfo, device->handle, what, sizeof(value), &(value), NULL)
    if (!ASK(CL_DEVICE_NAME, device->name) || !ASK(CL_DRIVER_VERSION, device->driver) ||
        !ASK(CL_DEVICE_TYPE, type) || !ASK(CL_DEVICE_SINGLE_FP_CONFIG, float_abilities) ||
        !ASK(CL_DEVICE_MAX_COMPUTE_UNITS, cores) || !ASK(CL_DEVICE_MAX_WORK_ITEM_SIZES, block) ||
        !ASK(CL_DEVICE_MAX_WORK_GROUP_SIZE, limits->threads) ||
        !ASK(CL_DEVICE_LOCAL_MEM_SIZE, limits->shared) ||
        !ASK(CL_DEVICE_GLOBAL_MEM_SIZE, device->memory_bytes) ||
        !ASK(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, device->cache_bytes))
        return false;
#undef ASK
    for (int axis = 0; axis < 3; axis++) {
        limits->block[axis] = (int64_t)block[axis];
        limits->grid[axis] = INT32_MAX;
    }
    device->cores = cores;
    device->is_cpu = type & CL_DEVICE_TYPE_CPU;
    device->has_exact_divide = float_abilities & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    return read_extensions(device, error);
}

bool at_opencl_adopt(at_device *device, int index, void *context, void *handle, at_error *error) {
    *device = (at_device){.backend = &at_opencl_backend,
                          .place = {AT_OPENCL, index},
                          .context = context,
                          .handle = handle};
    if (!start(error) || !describe(device, error) || !CL(clRetainContext, context))
        return false;
    if (CL_CREATE(device->stream, clCreateCommandQueue, context, handle, CL_QUEUE_PROFILING_ENABLE))
        return true;
    (void)at_cl.clReleaseContext(context);
    return false;
}

bool at_opencl_open(at_device *device, int index, at_error *error) {
    cl_device_id devices[AT_MAX_OPENCL_DEVICES];
    cl_context context = NULL;
    int count = 0;
    if (!list_devices(devices, &count, error))
        return false;
    if (index < 0 || index >= count)
        return at_fail(error, AT_DEVICE_ERROR, "there is no OpenCL device %d", index);
    if (!CL_CREATE(context, clCreateContext, NULL, 1, &devices[index], NULL, NULL))
        return false;
    bool done = at_opencl_adopt(device, index, context, devices[index], error);
    (void)at_cl.clReleaseContext(context);
    return done;
}
