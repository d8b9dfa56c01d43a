/* A stand-in for libcuda.so.1: two GPUs in host memory, whose kernels only leave a line in a log.
 * It refuses what the real driver refuses: a missing or foreign context, a dead handle, and calls
 * that would break a graph capture. The functions named fake_ are for the tests. */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/cuda_api.h"

#define PROTOTYPE(result, name, parameters) result name parameters;
#define ENUMERATOR(name, value) name = (value),
AT_CUDA_FUNCTIONS(PROTOTYPE)
enum { AT_CUDA_CONSTANTS(ENUMERATOR) };
enum { BAD_VALUE = 1, BAD_DEVICE = 101, BAD_IMAGE = 200, BAD_CONTEXT = 201, BAD_HANDLE = 400 };
enum { BREAKS_CAPTURE = 900, CAPTURE_BROKEN = 901, CROSSES_CAPTURE = 905 };

enum { GPUS = 2, MOST_OBJECTS = 4096 };
typedef enum { FREE, MEMORY, HOST_MEMORY, MODULE, STREAM, EVENT, GRAPH, REPLAY, KINDS } kind;

/* The launches that a stream has captured, or that a graph holds. */
struct nodes {
    int count;
    struct {
        uintptr_t subject;
        int threads;
    } each[2048];
};

typedef struct {
    kind kind;
    int gpu;
    char *start;
    size_t size;
    bool captured;   /* a stream that is capturing, or an event that was recorded in one */
    double clock_us; /* a stream's or an event's time, or what a graph takes */
    struct nodes *nodes;
} object;

static object objects[MOST_OBJECTS], default_streams[GPUS];
static int contexts[GPUS] = {0, 1}, global_captures;
static bool capture_broken;
static pid_t starter;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int *stack[16], depth, capture_mode;

int fake_version = 13000, fake_launch_sleep_us, fake_hidden_gpus, fake_is_stalled;
int fake_logs_replays; /* then a graph's launches are logged when they run, not when captured */
long fake_live[KINDS], fake_used[GPUS], fake_peak[GPUS], fake_capacity = 1L << 32;
long fake_carveout;                            /* the last that was asked for */
long fake_calls, fake_countdown, fake_failure; /* the call that counts down to zero fails */
char fake_failing[64], fake_failed[64];        /* the function that counts, if not all do */
char fake_log[1 << 20];
size_t fake_log_size;
const void *fake_replayed_source; /* where a graph will read the last copy that it captured */
static char constants[1 << 16];
double fake_joules[GPUS]; /* which nvml.c reads */
static double watts;      /* of the latest kernel */

#define LOG(...)                                                                                   \
    if (fake_log_size < sizeof fake_log - 256)                                                     \
    fake_log_size += (size_t)sprintf(fake_log + fake_log_size, __VA_ARGS__)

static void unlock(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&mutex);
}

static CUresult injected(const char *function) {
    fake_calls++;
    if ((*fake_failing && strcmp(fake_failing, function) != 0) || --fake_countdown != 0)
        return 0;
    strcpy(fake_failed, function);
    return (CUresult)fake_failure;
}

#define REQUIRE(condition, status)                                                                 \
    if (!(condition))                                                                              \
    return (status)
/* What gives something back is never made to fail: no caller could do anything about it. */
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&mutex)
#define FALLIBLE                                                                                   \
    LOCKED;                                                                                        \
    CUresult failure = injected(__func__);                                                         \
    REQUIRE(!failure, failure)
#define STARTED                                                                                    \
    FALLIBLE;                                                                                      \
    REQUIRE(starter == getpid(), CUDA_ERROR_NOT_INITIALIZED)
#define IN_CONTEXT                                                                                 \
    STARTED;                                                                                       \
    REQUIRE(depth > 0, BAD_CONTEXT)
#define UNSAFE_IN_CAPTURE REQUIRE(!breaks_capture(), BREAKS_CAPTURE)
#define FIND(name, handle, kind)                                                                   \
    object *name = find(handle, kind);                                                             \
    REQUIRE(name, BAD_HANDLE)

int fake_current(void) {
    return depth ? *stack[depth - 1] : -1;
}

int fake_capture_mode(void) {
    return capture_mode;
}

static bool breaks_capture(void) {
    bool breaks = global_captures > 0 && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    capture_broken |= breaks;
    return breaks;
}

static CUresult make(void **handle, kind kind) {
    object *made = objects;
    while (made->kind != FREE)
        REQUIRE(++made < objects + MOST_OBJECTS, CUDA_ERROR_OUT_OF_MEMORY);
    *made = (object){.kind = kind, .gpu = fake_current()};
    fake_live[kind]++;
    *handle = made;
    return 0;
}

static object *find(void *handle, kind kind) {
    object *found = handle;
    if (kind == STREAM && (uintptr_t)handle <= 2)
        return &default_streams[fake_current()];
    bool is_ours = found >= objects && found < objects + MOST_OBJECTS;
    return is_ours && found->kind == kind && found->gpu == fake_current() ? found : NULL;
}

static CUresult destroy(void *handle, kind kind) {
    LOCKED;
    FIND(found, handle, kind);
    found->kind = FREE;
    free(found->nodes);
    fake_live[kind]--;
    return 0;
}

static object *holder(CUdeviceptr address, size_t size) {
    for (object *each = objects; each < objects + MOST_OBJECTS; each++)
        if (each->kind == MEMORY && (char *)address >= each->start &&
            (char *)address + size <= each->start + each->size)
            return each;
    return NULL;
}

CUresult cuInit(unsigned flags) {
    FALLIBLE;
    starter = starter ? starter : getpid();
    return flags ? BAD_VALUE : starter == getpid() ? 0 : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int *version) {
    FALLIBLE;
    *version = fake_version;
    return 0;
}

CUresult cuGetErrorName(CUresult status, const char **name) {
    *name = status == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_FAKE";
    return 0;
}

CUresult cuGetErrorString(CUresult status, const char **text) {
    return cuGetErrorName(status, text);
}

CUresult cuDeviceGetCount(int *count) {
    STARTED;
    *count = GPUS;
    return 0;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    STARTED;
    *device = index;
    return index >= 0 && index < GPUS ? 0 : BAD_DEVICE;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    STARTED;
    snprintf(name, (size_t)room, "Fake GPU");
    return device < GPUS ? 0 : BAD_DEVICE;
}

/* The last byte is the GPU's number on its host, where this process may not see the first ones. */
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    STARTED;
    memset(uuid->bytes, 0xfa, sizeof uuid->bytes);
    uuid->bytes[sizeof uuid->bytes - 1] = (char)(fake_hidden_gpus + device);
    return device < GPUS ? 0 : BAD_DEVICE;
}

static int capability(void) {
    const char *text = getenv("FAKE_CAPABILITY");
    return text ? atoi(text) : 90;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    static const int values[128] = {
        [1] = 1024, 1024,       1024,           64,   INT32_MAX, 65535,
        65535,      [16] = 132, [36] = 2619000, 5120, 50 << 20,  [97] = 232448};
    STARTED;
    *value = values[attribute];
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = capability() / 10;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        *value = capability() % 10;
    return device < GPUS ? 0 : BAD_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    STARTED;
    *context = &contexts[device];
    return 0;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return device < GPUS ? 0 : BAD_DEVICE;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    STARTED;
    *context = depth ? stack[depth - 1] : NULL;
    return 0;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    STARTED;
    stack[depth++] = context;
    return 0;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    REQUIRE(depth > 0, BAD_CONTEXT);
    *context = stack[--depth];
    return 0;
}

CUresult cuCtxSynchronize(void) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    return 0;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    STARTED;
    const object *memory = holder(address, 1);
    REQUIRE(memory && attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, BAD_VALUE);
    *(int *)value = memory->gpu;
    return 0;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    int gpu = fake_current();
    object *memory = NULL;
    REQUIRE(size > 0, BAD_VALUE);
    REQUIRE(fake_used[gpu] + (long)size <= fake_capacity && !make((void **)&memory, MEMORY),
            CUDA_ERROR_OUT_OF_MEMORY);
    memory->size = size;
    memory->start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fake_used[gpu] += (long)size;
    fake_peak[gpu] = fake_used[gpu] > fake_peak[gpu] ? fake_used[gpu] : fake_peak[gpu];
    *address = (CUdeviceptr)memory->start;
    return 0;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    LOCKED;
    UNSAFE_IN_CAPTURE;
    object *memory = holder(address, 1);
    REQUIRE(memory && memory->start == (char *)address, BAD_VALUE);
    munmap(memory->start, memory->size);
    fake_used[memory->gpu] -= (long)memory->size;
    memory->kind = FREE;
    fake_live[MEMORY]--;
    return 0;
}

CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    (void)flags;
    *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(*address, size, MADV_DONTFORK); /* a child cannot count on pinned pages */
    fake_live[HOST_MEMORY]++;
    return 0;
}

static CUresult copy(void *to, const void *from, size_t size, CUstream handle, bool is_valid) {
    FIND(stream, handle, STREAM);
    REQUIRE(is_valid, BAD_VALUE);
    if (stream->captured)
        fake_replayed_source = from;
    else
        memcpy(to, from, size);
    LOG("copy %d %lu %lu %zu\n", fake_current(), (uintptr_t)handle, (uintptr_t)to, size);
    return 0;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    IN_CONTEXT;
    return copy((void *)to, from, size, stream, (char *)to == constants || holder(to, size));
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    IN_CONTEXT;
    return copy(to, (void *)from, size, stream, holder(from, size));
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    IN_CONTEXT;
    fake_joules[fake_current()] += 1e-3;
    return copy((void *)to, (void *)from, size, stream, holder(to, size) && holder(from, size));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    return memcmp(image, "\177ELF", 4) == 0 ? make(module, MODULE) : BAD_IMAGE;
}

CUresult cuModuleUnload(CUmodule module) {
    UNSAFE_IN_CAPTURE;
    return destroy(module, MODULE);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    IN_CONTEXT;
    *function = find(module, MODULE);
    return *function && *name ? 0 : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule module,
                              const char *name) {
    IN_CONTEXT;
    *address = (CUdeviceptr)constants;
    *size = sizeof constants;
    return find(module, MODULE) && *name ? 0 : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    static const int values[16] = {
        [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024, [CU_FUNC_ATTRIBUTE_NUM_REGS] = 32};
    IN_CONTEXT;
    *value = values[attribute];
    return find(function, MODULE) ? 0 : BAD_HANDLE;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    IN_CONTEXT;
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        fake_carveout = value;
    return find(function, MODULE) && value <= 232448 ? 0 : BAD_VALUE;
}

/* Blocks of 512 threads are the fastest, and those of 496 take the least energy. The log has the
 * kernel's first parameter. */
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream handle, void **values,
                        void **extra) {
    if (fake_launch_sleep_us)
        usleep((useconds_t)fake_launch_sleep_us);
    IN_CONTEXT;
    FIND(module, function, MODULE);
    FIND(stream, handle, STREAM);
    int threads = (int)(bx * by * bz);
    REQUIRE(gx && gy && gz && gy < 65536 && gz < 65536 && threads && threads <= 1024, BAD_VALUE);
    REQUIRE(bz <= 64 && shared <= 232448 && !extra, BAD_VALUE);
    stream->clock_us += 10 + abs(threads - 512) / 16.0;
    watts = threads == 496 ? 100 : 300;
    if (!stream->captured)
        fake_joules[fake_current()] += 1e-6 * watts * (10 + abs(threads - 512) / 16.0);
    if (stream->nodes) {
        REQUIRE(stream->nodes->count < 2048, BAD_VALUE);
        stream->nodes->each[stream->nodes->count].subject = *(uintptr_t *)values[0];
        stream->nodes->each[stream->nodes->count++].threads = threads;
        return 0;
    }
    LOG("launch %d %lu %lu %d\n", fake_current(), (uintptr_t)handle, *(uintptr_t *)values[0],
        threads);
    return 0;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    return flags <= CU_STREAM_NON_BLOCKING ? make(stream, STREAM) : BAD_VALUE;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    return destroy(stream, STREAM);
}

CUresult cuStreamSynchronize(CUstream handle) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    FIND(stream, handle, STREAM);
    capture_broken |= stream->captured;
    LOG("finish %d %lu 0 0\n", fake_current(), (uintptr_t)handle);
    return stream->captured ? BREAKS_CAPTURE : 0;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
    IN_CONTEXT;
    FIND(stream, handle, STREAM);
    FIND(event, event_handle, EVENT);
    bool crosses = stream->captured ? !event->captured : event->captured && !handle;
    capture_broken |= crosses;
    REQUIRE(!crosses && !flags, CROSSES_CAPTURE);
    stream->captured = event->captured;
    LOG("wait %d %lu %lu 0\n", fake_current(), (uintptr_t)handle, (uintptr_t)event->start);
    return 0;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    IN_CONTEXT;
    FIND(stream, handle, STREAM);
    *status = stream->captured;
    return 0;
}

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    IN_CONTEXT;
    FIND(stream, handle, STREAM);
    REQUIRE(handle && !stream->captured, BREAKS_CAPTURE);
    *stream = (object){STREAM, stream->gpu, .size = mode == 0, .captured = true};
    stream->nodes = fake_logs_replays ? calloc(1, sizeof *stream->nodes) : NULL;
    global_captures += (int)stream->size;
    return 0;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph) {
    STARTED;
    FIND(stream, handle, STREAM);
    stream->captured = false;
    global_captures -= (int)stream->size;
    REQUIRE(!capture_broken && !make(graph, GRAPH), CAPTURE_BROKEN);
    ((object *)*graph)->clock_us = stream->clock_us;
    ((object *)*graph)->nodes = stream->nodes;
    stream->nodes = NULL;
    return 0;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    int before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *replay, CUgraph handle,
                                     unsigned long long flags) {
    IN_CONTEXT;
    FIND(graph, handle, GRAPH);
    REQUIRE(!flags && !make(replay, REPLAY), BAD_VALUE);
    ((object *)*replay)->clock_us = graph->clock_us;
    ((object *)*replay)->nodes = graph->nodes;
    graph->nodes = NULL;
    return 0;
}

CUresult cuGraphLaunch(CUgraphExec replay_handle, CUstream handle) {
    IN_CONTEXT;
    FIND(replay, replay_handle, REPLAY);
    FIND(stream, handle, STREAM);
    stream->clock_us += replay->clock_us;
    fake_joules[fake_current()] += 1e-6 * watts * replay->clock_us;
    if (!replay->nodes)
        return 0;
    LOG("graph %d %lu 0 %d\n", fake_current(), (uintptr_t)handle, replay->nodes->count);
    for (int at = 0; at < replay->nodes->count; at++)
        LOG("launch %d %lu %lu %d\n", fake_current(), (uintptr_t)handle,
            replay->nodes->each[at].subject, replay->nodes->each[at].threads);
    return 0;
}

CUresult cuGraphExecDestroy(CUgraphExec replay) {
    return destroy(replay, REPLAY);
}

CUresult cuGraphDestroy(CUgraph graph) {
    return destroy(graph, GRAPH);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    return flags <= CU_EVENT_DISABLE_TIMING ? make(event, EVENT) : BAD_VALUE;
}

CUresult cuEventDestroy_v2(CUevent event) {
    return destroy(event, EVENT);
}

CUresult cuEventRecord(CUevent event_handle, CUstream handle) {
    IN_CONTEXT;
    FIND(event, event_handle, EVENT);
    FIND(stream, handle, STREAM);
    *event = (object){EVENT, event->gpu, handle, 0, stream->captured, stream->clock_us, NULL};
    return 0;
}

CUresult cuEventQuery(CUevent event_handle) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    FIND(event, event_handle, EVENT);
    REQUIRE(!event->captured, BREAKS_CAPTURE);
    return fake_is_stalled ? CUDA_ERROR_NOT_READY : 0;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    IN_CONTEXT;
    FIND(start, start_handle, EVENT);
    FIND(end, end_handle, EVENT);
    *milliseconds = (float)((end->clock_us - start->clock_us) / 1000);
    return 0;
}
