#include <stdio.h>
#include <stdlib.h>

#include "backend/opencl_driver.h"
#include "compile/build.h"

static bool fetch_log(const at_device *device, cl_program program, at_build *build,
                      at_error *error) {
    size_t size = 0;
    if (!CL(clGetProgramBuildInfo, program, device->handle, CL_PROGRAM_BUILD_LOG, 0, NULL, &size))
        return false;
    build->log = calloc(size + 1, 1);
    if (!build->log)
        return at_out_of_memory(error);
    return CL(clGetProgramBuildInfo, program, device->handle, CL_PROGRAM_BUILD_LOG, size + 1,
              build->log, NULL);
}

/* A program has a binary for each device of its context. */
static bool fetch_code(const at_device *device, cl_program program, at_build *build,
                       at_error *error) {
    cl_device_id devices[AT_MAX_OPENCL_DEVICES] = {NULL};
    size_t sizes[AT_MAX_OPENCL_DEVICES] = {0};
    char *binaries[AT_MAX_OPENCL_DEVICES] = {NULL};
    if (!CL(clGetProgramInfo, program, CL_PROGRAM_DEVICES, sizeof devices, devices, NULL) ||
        !CL(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL))
        return false;
    int ours = 0;
    while (ours < AT_MAX_OPENCL_DEVICES - 1 && devices[ours] != device->handle)
        ours++;
    build->code_size = sizes[ours];
    build->code = binaries[ours] = malloc(sizes[ours] + 1);
    if (!build->code)
        return at_out_of_memory(error);
    return CL(clGetProgramInfo, program, CL_PROGRAM_BINARIES, sizeof binaries, binaries, NULL);
}

static bool note_parameter(cl_kernel kernel, cl_uint at, at_build *build, at_error *error) {
    cl_uint space = 0;
    cl_ulong qualifiers = 0;
    char type[256] = "";
    char name[256] = "";
#define ASK(what, value) CL(clGetKernelArgInfo, kernel, at, what, sizeof(value), &(value), NULL)
    if (!ASK(CL_KERNEL_ARG_ADDRESS_QUALIFIER, space) || !ASK(CL_KERNEL_ARG_TYPE_NAME, type) ||
        !ASK(CL_KERNEL_ARG_TYPE_QUALIFIER, qualifiers) || !ASK(CL_KERNEL_ARG_NAME, name))
        return false;
#undef ASK
    const char *space_name = space == CL_KERNEL_ARG_ADDRESS_GLOBAL     ? "global"
                             : space == CL_KERNEL_ARG_ADDRESS_LOCAL    ? "local"
                             : space == CL_KERNEL_ARG_ADDRESS_CONSTANT ? "constant"
                                                                       : "private";
    return at_build_note(build, error, "%s\t%s\t%s\t%s", space_name,
                         qualifiers & CL_KERNEL_ARG_TYPE_CONST ? "const" : "", type, name);
}

static bool note_parameters(cl_program program, const char *entry, at_build *build,
                            at_error *error) {
    cl_int status = 0;
    cl_kernel kernel = at_cl.clCreateKernel(program, entry, &status);
    if (status == CL_INVALID_KERNEL_NAME)
        return at_fail(error, AT_COMPILE_ERROR, "the source has no kernel named '%s'", entry);
    if (!at_opencl_check(status, "clCreateKernel", error))
        return false;
    cl_uint count = 0;
    bool done = CL(clGetKernelInfo, kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    for (cl_uint at = 0; done && at < count; at++)
        done = note_parameter(kernel, at, build, error);
    (void)at_cl.clReleaseKernel(kernel);
    return done;
}

static bool compile(const at_device *device, const at_source *source, at_build *build,
                    at_error *error) {
    cl_program program = NULL;
    const char *text = source->text;
    if (!CL_CREATE(program, clCreateProgramWithSource, device->context, 1, &text, NULL))
        return false;
    const char *options = source->option_count ? source->options[0] : "";
    cl_int status = at_cl.clBuildProgram(program, 1, &device->handle, options, NULL, NULL);
    bool done = fetch_log(device, program, build, error);
    if (done && status != 0)
        done = *build->log || at_fail(error, AT_COMPILE_ERROR,
                                      "OpenCL error %d with the options '%s'", status, options);
    for (int at = 0; done && status == 0 && at < source->name_count; at++)
        done = note_parameters(program, source->names[at], build, error);
    done = done && (status != 0 || fetch_code(device, program, build, error));
    (void)at_cl.clReleaseProgram(program);
    return done;
}

bool at_opencl_compile(const at_device *device, const at_source *source, at_build *build,
                       at_error *error) {
    return AT_ON_DEVICE(device, error, compile(device, source, build, error));
}
