/* Memory, programs, launches and timing on OpenCL. */
#include "backend/opencl_driver.h"

/* The first and the last kernel of a sample. */
typedef struct {
    cl_event first, last;
} kernel_events;

/* Set while this thread queues a sample: only a kernel's own event has dependable times. */
static _Thread_local kernel_events *recording;

static bool enter(const at_device *device, bool *switched, at_error *error) {
    (void)device;
    *switched = false;
    return at_library_check_process(&at_opencl_library, "OpenCL", error);
}

static void leave(bool switched) {
    (void)switched;
}

static bool allocate(const at_device *device, int64_t size, at_pointer *pointer, at_error *error) {
    /* NVIDIA's driver grants any size, and fails only when the buffer is used. */
    if (size > device->memory_bytes)
        return at_opencl_check(CL_INVALID_BUFFER_SIZE, "clCreateBuffer", error);
    pointer->offset = 0;
    return CL_CREATE(pointer->handle, clCreateBuffer, device->context, CL_MEM_READ_WRITE,
                     (size_t)size, NULL);
}

bool at_opencl_sub_buffer(at_pointer start, int64_t size, at_pointer *part, at_error *error) {
    const size_t region[] = {(size_t)start.offset, (size_t)size};
    part->offset = 0;
    return CL_CREATE(part->handle, clCreateSubBuffer, start.handle, CL_MEM_READ_WRITE,
                     CL_BUFFER_CREATE_TYPE_REGION, region);
}

static void release(const at_device *device, at_pointer pointer) {
    (void)device;
    (void)at_cl.clReleaseMemObject(pointer.handle);
}

static bool copy(void *queue, at_direction direction, at_pointer to, at_pointer from, int64_t size,
                 at_error *error) {
    if (direction == AT_TO_DEVICE)
        return CL(clEnqueueWriteBuffer, queue, to.handle, true, (size_t)to.offset, (size_t)size,
                  at_address(from), 0, NULL, NULL);
    if (direction == AT_TO_HOST)
        return CL(clEnqueueReadBuffer, queue, from.handle, true, (size_t)from.offset, (size_t)size,
                  at_address(to), 0, NULL, NULL);
    return CL(clEnqueueCopyBuffer, queue, from.handle, to.handle, (size_t)from.offset,
              (size_t)to.offset, (size_t)size, 0, NULL, NULL);
}

static bool load(at_program *program, const void *code, size_t size, const char *entry,
                 at_error *error) {
    const at_device *device = program->device;
    const unsigned char *binary = code;
    int64_t local_bytes = 0;
#define ASK(what, value)                                                                           \
    CL(clGetKernelWorkGroupInfo, program->function, device->handle, what, sizeof(value), &(value), \
       NULL)
    bool done = CL_CREATE(program->module, clCreateProgramWithBinary, device->context, 1,
                          &device->handle, &size, &binary, NULL) &&
                CL(clBuildProgram, program->module, 1, &device->handle, "", NULL, NULL) &&
                CL_CREATE(program->function, clCreateKernel, program->module, entry) &&
                ASK(CL_KERNEL_WORK_GROUP_SIZE, program->limits.threads) &&
                ASK(CL_KERNEL_COMPILE_WORK_GROUP_SIZE, program->required_block) &&
                ASK(CL_KERNEL_LOCAL_MEM_SIZE, local_bytes);
#undef ASK
    if (done && local_bytes > program->limits.shared)
        return at_fail(
            error, AT_VALUE_ERROR,
            "the kernel uses %lld bytes of local (shared) memory, but the device has %lld",
            (long long)local_bytes, (long long)program->limits.shared);
    program->limits.shared -= local_bytes;
    return done;
}

static void unload(at_program *program) {
    if (program->function)
        (void)at_cl.clReleaseKernel(program->function);
    if (program->module)
        (void)at_cl.clReleaseProgram(program->module);
}

static void forget(cl_event event) {
    if (event)
        (void)at_cl.clReleaseEvent(event);
}

static void record(cl_event event) {
    if (!recording->first) {
        recording->first = event;
    } else {
        forget(recording->last);
        recording->last = event;
    }
}

static bool launch(at_program *program, void *queue, const at_launch *launch, at_error *error) {
    const at_geometry *geometry = launch->geometry;
    size_t local[3];
    size_t global[3];
    for (int axis = 0; axis < 3; axis++) {
        local[axis] = (size_t)geometry->block[axis];
        global[axis] = local[axis] * (size_t)geometry->grid[axis];
    }
    cl_event event = NULL;
    bool done = true;
    pthread_mutex_lock(&program->mutex);
    for (int at = 0; done && at < launch->count; at++)
        done = CL(clSetKernelArg, program->function, (cl_uint)at, launch->sizes[at],
                  launch->values[at]);
    done = done && CL(clEnqueueNDRangeKernel, queue, program->function, 3, NULL, global,
                      geometry->any_block ? NULL : local, 0, NULL, recording ? &event : NULL);
    pthread_mutex_unlock(&program->mutex);
    if (done && recording)
        record(event);
    return done;
}

static bool mark(void *queue, void **marker, at_error *error) {
    return CL(clEnqueueMarkerWithWaitList, queue, 0, NULL, marker) && CL(clFlush, queue);
}

static bool poll_marker(void *marker, bool *is_reached, at_error *error) {
    cl_int status = 0;
    bool done =
        CL(clGetEventInfo, marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    *is_reached = status == CL_COMPLETE;
    return done && (status >= 0 || at_opencl_check(status, "a launch", error));
}

static bool order(void *first, void *then, at_error *error) {
    cl_event event = NULL;
    bool done =
        mark(first, &event, error) && CL(clEnqueueBarrierWithWaitList, then, 1, &event, NULL);
    forget(event);
    return done;
}

static bool wait(void *queue, at_error *error) {
    return CL(clFinish, queue);
}

static bool elapsed(const kernel_events *events, double *nanoseconds, at_error *error) {
    cl_ulong start = 0;
    cl_ulong end = 0;
    cl_event last = events->last ? events->last : events->first;
    bool done = !last || (CL(clGetEventProfilingInfo, events->first, CL_PROFILING_COMMAND_START,
                             sizeof start, &start, NULL) &&
                          CL(clGetEventProfilingInfo, last, CL_PROFILING_COMMAND_END, sizeof end,
                             &end, NULL));
    *nanoseconds = (double)(end - start);
    return done;
}

static bool time_work(const at_device *device, const at_work *work, int count, double samples[],
                      at_error *error) {
    void *queue = device->stream;
    kernel_events events[AT_MAX_SAMPLES] = {{0}};
    bool done = true;
    for (int at = 0; done && at < count; at++) {
        done = at_work_reset(work, queue, error);
        recording = &events[at];
        done = done && at_work_repeat(work, queue, error);
        recording = NULL;
    }
    done = wait(queue, done ? error : NULL) && done;
    for (int at = 0; at < count; at++) {
        double nanoseconds = 0;
        done = done && elapsed(&events[at], &nanoseconds, error);
        samples[at] = 1e-3 * nanoseconds / work->repeats;
        forget(events[at].first);
        forget(events[at].last);
    }
    return done;
}

const at_backend at_opencl_backend = {
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .load = load,
    .unload = unload,
    .launch = launch,
    .order = order,
    .wait = wait,
    .mark = mark,
    .poll_marker = poll_marker,
    .drop_marker = forget,
    .time = time_work,
};
