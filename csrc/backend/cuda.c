/* Memory, modules and launches on CUDA. */
#include "backend/cuda_driver.h"

static bool enter(const at_device *device, bool *switched, at_error *error) {
    CUcontext current = NULL;
    if (!at_library_check_process(&at_cuda_library, "CUDA", error) ||
        !CU(cuCtxGetCurrent, &current))
        return false;
    *switched = current != device->context;
    return !*switched || CU(cuCtxPushCurrent_v2, device->context);
}

static void leave(bool switched) {
    CUcontext ours = NULL;
    if (switched)
        (void)at_cu.cuCtxPopCurrent_v2(&ours);
}

static bool allocate(const at_device *device, int64_t size, at_pointer *pointer, at_error *error) {
    (void)device;
    CUdeviceptr address = 0;
    bool done = AT_BESIDE_CAPTURE(CU(cuMemAlloc_v2, &address, (size_t)size));
    *pointer = (at_pointer){.offset = (int64_t)address};
    return done;
}

static void release(const at_device *device, at_pointer pointer) {
    (void)device;
    (void)AT_BESIDE_CAPTURE(at_cu.cuMemFree_v2((CUdeviceptr)pointer.offset));
}

static bool wait(void *stream, at_error *error) {
    return AT_BESIDE_CAPTURE(CU(cuStreamSynchronize, stream));
}

static bool copy(void *stream, at_direction direction, at_pointer to, at_pointer from, int64_t size,
                 at_error *error) {
    CUdeviceptr target = (CUdeviceptr)to.offset;
    CUdeviceptr source = (CUdeviceptr)from.offset;
    if (direction == AT_WITHIN_DEVICE)
        return CU(cuMemcpyDtoDAsync_v2, target, source, (size_t)size, stream);
    if (direction == AT_TO_HOST)
        return CU(cuMemcpyDtoHAsync_v2, at_address(to), source, (size_t)size, stream) &&
               wait(stream, error);
    /* Pageable memory has been read when the call returns. Callers with memory that may be pinned
     * wait for the stream before they give it back. */
    return CU(cuMemcpyHtoDAsync_v2, target, at_address(from), (size_t)size, stream);
}

static bool inspect(at_program *program, at_error *error) {
    int threads = 0;
    int shared = 0;
    CUfunction function = program->function;
    if (!CU(cuFuncGetAttribute, &threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function) ||
        !CU(cuFuncGetAttribute, &shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function) ||
        !CU(cuFuncGetAttribute, &program->local_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
            function) ||
        !CU(cuFuncGetAttribute, &program->registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function))
        return false;
    program->limits.threads = threads;
    program->limits.shared -= shared;
    if (program->carveout &&
        !CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
            program->carveout))
        return false;
    return CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              (int)program->limits.shared);
}

static bool load(at_program *program, const void *code, size_t size, const char *entry,
                 at_error *error) {
    (void)size;
    return AT_BESIDE_CAPTURE(CU(cuModuleLoadData, &program->module, code) &&
                             CU(cuModuleGetFunction, &program->function, program->module, entry) &&
                             inspect(program, error));
}

static void unload(at_program *program) {
    if (program->module)
        (void)AT_BESIDE_CAPTURE(at_cu.cuModuleUnload(program->module));
}

static bool launch(at_program *program, void *stream, const at_launch *launch, at_error *error) {
    const int64_t *grid = launch->geometry->grid;
    const int64_t *block = launch->geometry->block;
    return CU(cuLaunchKernel, program->function, (unsigned)grid[0], (unsigned)grid[1],
              (unsigned)grid[2], (unsigned)block[0], (unsigned)block[1], (unsigned)block[2],
              (unsigned)launch->geometry->shared, stream, launch->values, NULL);
}

static bool find_symbol(const at_program *program, const char *name, at_pointer *pointer,
                        int64_t *size, at_error *error) {
    CUdeviceptr address = 0;
    size_t bytes = 0;
    CUresult status = at_cu.cuModuleGetGlobal_v2(&address, &bytes, program->module, name);
    if (status == CUDA_ERROR_NOT_FOUND)
        return at_fail(error, AT_VALUE_ERROR, "the source has no __constant__ named '%s'", name);
    *pointer = (at_pointer){.offset = (int64_t)address};
    *size = (int64_t)bytes;
    return at_cuda_check(status, "cuModuleGetGlobal", error);
}

static bool order(void *first, void *then, at_error *error) {
    CUevent event = NULL;
    if (!CU(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING))
        return false;
    bool done = CU(cuEventRecord, event, first) && CU(cuStreamWaitEvent, then, event, 0);
    (void)at_cu.cuEventDestroy_v2(event);
    return done;
}

static bool is_capturing(void *stream) {
    /* The default stream never is, and asking about it fails while a blocking stream is. */
    CUstreamCaptureStatus status = 0;
    return stream && at_cu.cuStreamIsCapturing(stream, &status) == 0 && status != 0;
}

static bool mark(void *stream, void **marker, at_error *error) {
    return CU(cuEventCreate, marker, CU_EVENT_DISABLE_TIMING) && CU(cuEventRecord, *marker, stream);
}

static bool poll_marker(void *marker, bool *is_reached, at_error *error) {
    CUresult status = AT_BESIDE_CAPTURE(at_cu.cuEventQuery(marker));
    *is_reached = status == 0;
    return status == CUDA_ERROR_NOT_READY || at_cuda_check(status, "cuEventQuery", error);
}

static void drop_marker(void *marker) {
    (void)at_cu.cuEventDestroy_v2(marker);
}

static bool make_graph(const at_work *work, void **graph, at_error *error) {
    return AT_BESIDE_CAPTURE(at_cuda_capture(work, graph, error));
}

static bool launch_graph(void *graph, void *stream, at_error *error) {
    return AT_BESIDE_CAPTURE(CU(cuGraphLaunch, graph, stream));
}

static void drop_graph(void *graph) {
    (void)AT_BESIDE_CAPTURE(at_cu.cuGraphExecDestroy(graph));
}

static bool time_work(const at_device *device, const at_work *work, int count, double samples[],
                      at_error *error) {
    return AT_BESIDE_CAPTURE(at_cuda_time(device, work, count, samples, error));
}

const at_backend at_cuda_backend = {
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .load = load,
    .unload = unload,
    .launch = launch,
    .find_symbol = find_symbol,
    .order = order,
    .wait = wait,
    .is_capturing = is_capturing,
    .mark = mark,
    .poll_marker = poll_marker,
    .drop_marker = drop_marker,
    .make_graph = make_graph,
    .launch_graph = launch_graph,
    .drop_graph = drop_graph,
    .time = time_work,
};
