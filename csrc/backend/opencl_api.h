/* The part of OpenCL 1.2 that we call. A test holds it against Khronos' cl.h. */
#ifndef AT_BACKEND_OPENCL_API_H
#define AT_BACKEND_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

#ifndef CL_SUCCESS
typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef void *cl_platform_id, *cl_device_id, *cl_context, *cl_command_queue, *cl_mem;
typedef void *cl_program, *cl_kernel, *cl_event;
#endif

typedef void (*at_cl_context_callback)(const char *, const void *, size_t, void *);
typedef void (*at_cl_build_callback)(cl_program, void *);

#define AT_OPENCL_CONSTANTS(X)                                                                     \
    X(CL_DEVICE_NOT_FOUND, -1)                                                                     \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                        \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                   \
    X(CL_INVALID_KERNEL_NAME, -46)                                                                 \
    X(CL_INVALID_BUFFER_SIZE, -61)                                                                 \
    X(CL_DEVICE_TYPE_CPU, 2)                                                                       \
    X(CL_DEVICE_TYPE_GPU, 4)                                                                       \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8)                                                               \
    X(CL_DEVICE_TYPE, 0x1000)                                                                      \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)                                                         \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)                                                       \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)                                                       \
    X(CL_DEVICE_SINGLE_FP_CONFIG, 0x101B)                                                          \
    X(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, 0x101E)                                                     \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)                                                           \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)                                                            \
    X(CL_DEVICE_NAME, 0x102B)                                                                      \
    X(CL_DRIVER_VERSION, 0x102D)                                                                   \
    X(CL_DEVICE_EXTENSIONS, 0x1030)                                                                \
    X(CL_DEVICE_UUID_KHR, 0x106A)                                                                  \
    X(CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 0x80)                                                   \
    X(CL_QUEUE_PROFILING_ENABLE, 2)                                                                \
    X(CL_MEM_READ_WRITE, 1)                                                                        \
    X(CL_BUFFER_CREATE_TYPE_REGION, 0x1220)                                                        \
    X(CL_PROGRAM_DEVICES, 0x1163)                                                                  \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)                                                             \
    X(CL_PROGRAM_BINARIES, 0x1166)                                                                 \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                                                                \
    X(CL_KERNEL_NUM_ARGS, 0x1191)                                                                  \
    X(CL_KERNEL_ARG_ADDRESS_QUALIFIER, 0x1196)                                                     \
    X(CL_KERNEL_ARG_TYPE_NAME, 0x1198)                                                             \
    X(CL_KERNEL_ARG_TYPE_QUALIFIER, 0x1199)                                                        \
    X(CL_KERNEL_ARG_NAME, 0x119A)                                                                  \
    X(CL_KERNEL_ARG_ADDRESS_GLOBAL, 0x119B)                                                        \
    X(CL_KERNEL_ARG_ADDRESS_LOCAL, 0x119C)                                                         \
    X(CL_KERNEL_ARG_ADDRESS_CONSTANT, 0x119D)                                                      \
    X(CL_KERNEL_ARG_TYPE_CONST, 1)                                                                 \
    X(CL_KERNEL_WORK_GROUP_SIZE, 0x11B0)                                                           \
    X(CL_KERNEL_COMPILE_WORK_GROUP_SIZE, 0x11B1)                                                   \
    X(CL_KERNEL_LOCAL_MEM_SIZE, 0x11B2)                                                            \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)                                                   \
    X(CL_COMPLETE, 0)                                                                              \
    X(CL_PROFILING_COMMAND_START, 0x1282)                                                          \
    X(CL_PROFILING_COMMAND_END, 0x1283)

#define AT_OPENCL_FUNCTIONS(X)                                                                     \
    X(cl_int, clGetPlatformIDs, (cl_uint, cl_platform_id *, cl_uint *))                            \
    X(cl_int, clGetDeviceIDs, (cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *))      \
    X(cl_int, clGetDeviceInfo, (cl_device_id, cl_uint, size_t, void *, size_t *))                  \
    X(cl_context, clCreateContext,                                                                 \
      (const intptr_t *, cl_uint, const cl_device_id *, at_cl_context_callback, void *, cl_int *)) \
    X(cl_int, clRetainContext, (cl_context))                                                       \
    X(cl_int, clReleaseContext, (cl_context))                                                      \
    X(cl_command_queue, clCreateCommandQueue, (cl_context, cl_device_id, cl_ulong, cl_int *))      \
    X(cl_mem, clCreateBuffer, (cl_context, cl_ulong, size_t, void *, cl_int *))                    \
    X(cl_mem, clCreateSubBuffer, (cl_mem, cl_ulong, cl_uint, const void *, cl_int *))              \
    X(cl_int, clReleaseMemObject, (cl_mem))                                                        \
    X(cl_int, clEnqueueWriteBuffer,                                                                \
      (cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, cl_uint, const cl_event *, \
       cl_event *))                                                                                \
    X(cl_int, clEnqueueReadBuffer,                                                                 \
      (cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, cl_uint, const cl_event *,       \
       cl_event *))                                                                                \
    X(cl_int, clEnqueueCopyBuffer,                                                                 \
      (cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, cl_uint, const cl_event *,        \
       cl_event *))                                                                                \
    X(cl_program, clCreateProgramWithSource,                                                       \
      (cl_context, cl_uint, const char **, const size_t *, cl_int *))                              \
    X(cl_program, clCreateProgramWithBinary,                                                       \
      (cl_context, cl_uint, const cl_device_id *, const size_t *, const unsigned char **,          \
       cl_int *, cl_int *))                                                                        \
    X(cl_int, clBuildProgram,                                                                      \
      (cl_program, cl_uint, const cl_device_id *, const char *, at_cl_build_callback, void *))     \
    X(cl_int, clGetProgramInfo, (cl_program, cl_uint, size_t, void *, size_t *))                   \
    X(cl_int, clGetProgramBuildInfo,                                                               \
      (cl_program, cl_device_id, cl_uint, size_t, void *, size_t *))                               \
    X(cl_int, clReleaseProgram, (cl_program))                                                      \
    X(cl_kernel, clCreateKernel, (cl_program, const char *, cl_int *))                             \
    X(cl_int, clGetKernelInfo, (cl_kernel, cl_uint, size_t, void *, size_t *))                     \
    X(cl_int, clGetKernelArgInfo, (cl_kernel, cl_uint, cl_uint, size_t, void *, size_t *))         \
    X(cl_int, clGetKernelWorkGroupInfo,                                                            \
      (cl_kernel, cl_device_id, cl_uint, size_t, void *, size_t *))                                \
    X(cl_int, clSetKernelArg, (cl_kernel, cl_uint, size_t, const void *))                          \
    X(cl_int, clReleaseKernel, (cl_kernel))                                                        \
    X(cl_int, clEnqueueNDRangeKernel,                                                              \
      (cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, const size_t *,       \
       cl_uint, const cl_event *, cl_event *))                                                     \
    X(cl_int, clEnqueueMarkerWithWaitList,                                                         \
      (cl_command_queue, cl_uint, const cl_event *, cl_event *))                                   \
    X(cl_int, clEnqueueBarrierWithWaitList,                                                        \
      (cl_command_queue, cl_uint, const cl_event *, cl_event *))                                   \
    X(cl_int, clGetEventInfo, (cl_event, cl_uint, size_t, void *, size_t *))                       \
    X(cl_int, clGetEventProfilingInfo, (cl_event, cl_uint, size_t, void *, size_t *))              \
    X(cl_int, clReleaseEvent, (cl_event))                                                          \
    X(cl_int, clFlush, (cl_command_queue))                                                         \
    X(cl_int, clFinish, (cl_command_queue))

#endif
