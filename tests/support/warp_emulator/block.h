/* Runs the threads of one block as coroutines. Each runs until it must wait for others, and the
 * order changes with every round, so a missing barrier shows as a wrong value. */
#include <sched.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { LANES = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 19, MOST_SPANS = 64 };
enum { DEADLOCK = 1, DIVERGENCE, OUTSIDE_SPAN, OUTSIDE_BUFFER };

/* The test's own, at the address REFEREE. */
typedef struct {
    int64_t fault, count;
    intptr_t spans[MOST_SPANS][2];
    int64_t is_busy;
    char *stacks; /* which all blocks use in turn, since touching new pages is slow */
} referee;
#define JUDGE ((volatile referee *)REFEREE)

typedef struct {
    int arrived, site;
    int64_t generation;
} meeting;

typedef struct copy {
    struct copy *next;
    void *to;
    const void *from;
    size_t size;
} copy;

static _Thread_local struct {
    jmp_buf scheduler, threads[MOST_THREADS]; /* a switch of contexts would be a system call */
    meeting warps[MOST_THREADS / LANES], whole;
    char shuffled[MOST_THREADS][8];
    copy *under_way[MOST_THREADS];
    int count, current, finished[MOST_THREADS];
    int64_t progress;
    void (*kernel)(void);
    void **values;
    const long long *position, *size;
} * block;

static void pass_on(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from))
        _longjmp(to, 1);
}

static void meet(meeting *place, int count, int site) {
    int64_t generation = place->generation;
    if (place->arrived++ && place->site != site)
        JUDGE->fault = DIVERGENCE;
    place->site = site;
    block->progress++;
    if (place->arrived == count) {
        place->arrived = 0;
        place->generation++;
    }
    do
        pass_on(block->threads[block->current], block->scheduler);
    while (place->generation == generation);
    block->progress++;
}

static void meet_block(int site) {
    meet(&block->whole, block->count, site);
}

static void meet_warp(int site) {
    int warp = block->current / LANES, left = block->count - warp * LANES;
    meet(&block->warps[warp], left < LANES ? left : LANES, site);
}

static void shuffle(void *value, size_t size, int lane, int site) {
    memcpy(block->shuffled[block->current], value, size);
    meet_warp(site);
    memcpy(value, block->shuffled[block->current / LANES * LANES + (lane & (LANES - 1))], size);
    meet_warp(site);
}

/* An asynchronous copy spoils its target at once, and lands as late as it may. */
static void start_copy(void *to, const void *from, size_t size) {
    copy *made = malloc(sizeof *made);
    if (!made)
        abort();
    *made = (copy){block->under_way[block->current], memset(to, 0x7b, size), from, size};
    block->under_way[block->current] = made;
}

static void await_copies(void) {
    for (copy *each; (each = block->under_way[block->current]); free(each)) {
        memcpy(each->to, each->from, each->size);
        block->under_way[block->current] = each->next;
    }
}

/* An access that goes astray is noted, and is given harmless memory. */
static void *astray(int fault) {
    static _Alignas(16) char harmless[16];
    JUDGE->fault = fault;
    return harmless;
}

static void *in_buffer(const void *element, const void *buffer, size_t size) {
    return (uintptr_t)element - (uintptr_t)buffer < size ? (void *)element : astray(OUTSIDE_BUFFER);
}

static void *in_span(const void *element, const void *array) {
    int is_argument = 0;
    for (int64_t at = 0; at < JUDGE->count; at++) {
        intptr_t low = JUDGE->spans[at][0], high = JUDGE->spans[at][1];
        if (low <= (intptr_t)array && (intptr_t)array < high) {
            is_argument = 1;
            if (low <= (intptr_t)element && (intptr_t)element < high)
                return (void *)element;
        }
    }
    return is_argument ? astray(OUTSIDE_SPAN) : (void *)element;
}

static void run_thread(void) {
    pass_on(block->threads[block->current], block->scheduler);
    block->kernel();
    block->finished[block->current] = 1;
    block->progress++;
    _longjmp(block->scheduler, 1);
}

static void start_thread(int number, ucontext_t *context, char *stack) {
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = STACK_BYTES;
    makecontext(context, run_thread, 0);
    block->current = number;
    if (!_setjmp(block->scheduler))
        setcontext(context);
}

static void run_rounds(void) {
    for (int64_t round = block->position[0], left = block->count; left; round++) {
        int64_t before = block->progress;
        for (int turn = 0; turn < block->count; turn++) {
            block->current = round % 3 == 1 ? block->count - 1 - turn : turn;
            if (!block->finished[block->current]) {
                pass_on(block->scheduler, block->threads[block->current]);
                left -= block->finished[block->current];
            }
        }
        if (block->progress == before) {
            JUDGE->fault = DEADLOCK;
            return;
        }
    }
}

static void run_together(void) {
    while (__sync_lock_test_and_set(&JUDGE->is_busy, 1))
        sched_yield();
    if (!JUDGE->stacks)
        JUDGE->stacks = malloc((size_t)MOST_THREADS * STACK_BYTES);
    ucontext_t context;
    if (!JUDGE->stacks || getcontext(&context))
        abort();
    for (int at = 0; at < block->count; at++)
        start_thread(at, &context, JUDGE->stacks + (size_t)at * STACK_BYTES);
    run_rounds();
    __sync_lock_release(&JUDGE->is_busy);
}

/* Threads that never meet need no coroutines. */
static void run_block(void (*kernel)(void), int has_meetings, void **values,
                      const long long *position, const long long *size) {
    if (!(block = malloc(sizeof *block)))
        abort();
    memset(&block->warps, 0, (char *)(block + 1) - (char *)&block->warps);
    block->count = (int)(size[0] * size[1] * size[2]);
    block->kernel = kernel, block->values = values;
    block->position = position, block->size = size;
    if (has_meetings)
        run_together();
    else
        for (block->current = 0; block->current < block->count; block->current++)
            kernel();
    free(block);
}

static int thread_index(int axis) {
    int rest = block->current;
    for (int faster = 0; faster < axis; faster++)
        rest /= (int)block->size[faster];
    return rest % (int)block->size[axis];
}
