/* The part of the CUDA driver API that we call. A test holds it against the toolkit's cuda.h. */
#ifndef AT_BACKEND_CUDA_API_H
#define AT_BACKEND_CUDA_API_H

#include <stddef.h>

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUdevice_attribute, CUfunction_attribute, CUpointer_attribute;
typedef int CUstreamCaptureMode, CUstreamCaptureStatus;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream, *CUevent, *CUgraph, *CUgraphExec;
typedef struct {
    char bytes[16];
} CUuuid;
#endif

#define AT_CUDA_CONSTANTS(X)                                                                       \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                                                               \
    X(CUDA_ERROR_NOT_FOUND, 500)                                                                   \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                                                \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 2)                                                      \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)                                                       \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                                                \
    X(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 36)                                                   \
    X(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 37)                                             \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                                                       \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)                                            \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)                                            \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)                                   \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                                  \
    X(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, 1)                                                      \
    X(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 3)                                                       \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4)                                                               \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)                                          \
    X(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 9)                                       \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                 \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)

#define AT_CUDA_FUNCTIONS(X)                                                                       \
    X(CUresult, cuInit, (unsigned))                                                                \
    X(CUresult, cuDriverGetVersion, (int *))                                                       \
    X(CUresult, cuGetErrorName, (CUresult, const char **))                                         \
    X(CUresult, cuGetErrorString, (CUresult, const char **))                                       \
    X(CUresult, cuDeviceGetCount, (int *))                                                         \
    X(CUresult, cuDeviceGet, (CUdevice *, int))                                                    \
    X(CUresult, cuDeviceGetName, (char *, int, CUdevice))                                          \
    X(CUresult, cuDeviceGetUuid_v2, (CUuuid *, CUdevice))                                          \
    X(CUresult, cuDeviceGetAttribute, (int *, CUdevice_attribute, CUdevice))                       \
    X(CUresult, cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice))                                 \
    X(CUresult, cuDevicePrimaryCtxRelease_v2, (CUdevice))                                          \
    X(CUresult, cuCtxGetCurrent, (CUcontext *))                                                    \
    X(CUresult, cuCtxPushCurrent_v2, (CUcontext))                                                  \
    X(CUresult, cuCtxPopCurrent_v2, (CUcontext *))                                                 \
    X(CUresult, cuCtxSynchronize, (void))                                                          \
    X(CUresult, cuPointerGetAttribute, (void *, CUpointer_attribute, CUdeviceptr))                 \
    X(CUresult, cuMemAlloc_v2, (CUdeviceptr *, size_t))                                            \
    X(CUresult, cuMemFree_v2, (CUdeviceptr))                                                       \
    X(CUresult, cuMemHostAlloc, (void **, size_t, unsigned))                                       \
    X(CUresult, cuMemcpyHtoDAsync_v2, (CUdeviceptr, const void *, size_t, CUstream))               \
    X(CUresult, cuMemcpyDtoHAsync_v2, (void *, CUdeviceptr, size_t, CUstream))                     \
    X(CUresult, cuMemcpyDtoDAsync_v2, (CUdeviceptr, CUdeviceptr, size_t, CUstream))                \
    X(CUresult, cuModuleLoadData, (CUmodule *, const void *))                                      \
    X(CUresult, cuModuleUnload, (CUmodule))                                                        \
    X(CUresult, cuModuleGetFunction, (CUfunction *, CUmodule, const char *))                       \
    X(CUresult, cuModuleGetGlobal_v2, (CUdeviceptr *, size_t *, CUmodule, const char *))           \
    X(CUresult, cuFuncGetAttribute, (int *, CUfunction_attribute, CUfunction))                     \
    X(CUresult, cuFuncSetAttribute, (CUfunction, CUfunction_attribute, int))                       \
    X(CUresult, cuLaunchKernel,                                                                    \
      (CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream, \
       void **, void **))                                                                          \
    X(CUresult, cuStreamCreate, (CUstream *, unsigned))                                            \
    X(CUresult, cuStreamDestroy_v2, (CUstream))                                                    \
    X(CUresult, cuStreamSynchronize, (CUstream))                                                   \
    X(CUresult, cuStreamWaitEvent, (CUstream, CUevent, unsigned))                                  \
    X(CUresult, cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus *))                          \
    X(CUresult, cuStreamBeginCapture_v2, (CUstream, CUstreamCaptureMode))                          \
    X(CUresult, cuStreamEndCapture, (CUstream, CUgraph *))                                         \
    X(CUresult, cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *))                        \
    X(CUresult, cuGraphInstantiateWithFlags, (CUgraphExec *, CUgraph, unsigned long long))         \
    X(CUresult, cuGraphLaunch, (CUgraphExec, CUstream))                                            \
    X(CUresult, cuGraphExecDestroy, (CUgraphExec))                                                 \
    X(CUresult, cuGraphDestroy, (CUgraph))                                                         \
    X(CUresult, cuEventCreate, (CUevent *, unsigned))                                              \
    X(CUresult, cuEventDestroy_v2, (CUevent))                                                      \
    X(CUresult, cuEventRecord, (CUevent, CUstream))                                                \
    X(CUresult, cuEventQuery, (CUevent))                                                           \
    X(CUresult, cuEventElapsedTime, (float *, CUevent, CUevent))

#endif
