#include "backend/pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { MAX_THREADS = 256, SPINS = 400 };

/* Each thread has a run of neighbouring tasks, the same in every launch, so that it finds its data
 * in its own cache. When that is done it helps with the others'. */
typedef struct {
    alignas(64) atomic_int_fast64_t next;
    int64_t stop;
} share;

static struct {
    pthread_mutex_t caller; /* one launch at a time */
    pthread_mutex_t mutex;  /* for sleeping */
    pthread_cond_t posted;
    int threads;       /* the caller included; 0 until they are started */
    atomic_uint round; /* odd while a launch is open */
    atomic_int working;
    at_task task;
    const void *state;
    fenv_t arithmetic; /* the caller's: a library may have it flush tiny numbers to zero */
    share shares[MAX_THREADS];
} pool = {.caller = PTHREAD_MUTEX_INITIALIZER,
          .mutex = PTHREAD_MUTEX_INITIALIZER,
          .posted = PTHREAD_COND_INITIALIZER};

int at_pool_size(void) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return count < MAX_THREADS ? count : MAX_THREADS;
}

static void work(int thread) {
    for (int turn = 0; turn < pool.threads; turn++) {
        share *tasks = &pool.shares[(thread + turn) % pool.threads];
        while (atomic_load(&tasks->next) < tasks->stop) {
            int64_t number = atomic_fetch_add(&tasks->next, 1);
            if (number < tasks->stop)
                pool.task(pool.state, number);
        }
    }
}

static bool is_new(unsigned round, unsigned served) {
    return round % 2 == 1 && round != served;
}

/* Launches come in bursts, so a thread looks for the next for a moment before it sleeps. */
static unsigned await_round(unsigned served) {
    unsigned round = 0;
    for (int spin = 0; spin < SPINS; spin++) {
        if (is_new(round = atomic_load(&pool.round), served))
            return round;
        sched_yield();
    }
    pthread_mutex_lock(&pool.mutex);
    while (!is_new(round = atomic_load(&pool.round), served))
        pthread_cond_wait(&pool.posted, &pool.mutex);
    pthread_mutex_unlock(&pool.mutex);
    return round;
}

static void *serve(void *own_share) {
    int thread = (int)((share *)own_share - pool.shares);
    for (unsigned round = 0;;) {
        round = await_round(round);
        /* The caller closes the round and then waits for `working`, so a thread that still sees
         * it open after signing in may use the launch. */
        atomic_fetch_add(&pool.working, 1);
        if (atomic_load(&pool.round) == round && fesetenv(&pool.arithmetic) == 0)
            work(thread);
        atomic_fetch_sub(&pool.working, 1);
    }
    return NULL;
}

static void forget_threads(void) {
    pthread_mutex_init(&pool.caller, NULL);
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.posted, NULL);
    pool.threads = 0;
    atomic_store(&pool.round, 0);
    atomic_store(&pool.working, 0);
}

static void start_threads(void) {
    static bool watching_forks;
    watching_forks = watching_forks || pthread_atfork(NULL, NULL, forget_threads) == 0;
    int wanted = watching_forks ? at_pool_size() : 1;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are for the interpreter's threads */
    for (pool.threads = 1; pool.threads < wanted; pool.threads++) {
        pthread_t thread = 0;
        if (pthread_create(&thread, NULL, serve, &pool.shares[pool.threads]) != 0)
            break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void at_pool_run(at_task task, const void *state, int64_t count) {
    fenv_t arithmetic;
    if (count == 1 || fegetenv(&arithmetic) != 0) {
        for (int64_t number = 0; number < count; number++)
            task(state, number);
        return;
    }
    pthread_mutex_lock(&pool.caller);
    if (pool.threads == 0)
        start_threads();
    pool.task = task;
    pool.state = state;
    pool.arithmetic = arithmetic;
    for (int thread = 0; thread < pool.threads; thread++) {
        atomic_store(&pool.shares[thread].next, count * thread / pool.threads);
        pool.shares[thread].stop = count * (thread + 1) / pool.threads;
    }
    pthread_mutex_lock(&pool.mutex);
    atomic_fetch_add(&pool.round, 1);
    pthread_cond_broadcast(&pool.posted);
    pthread_mutex_unlock(&pool.mutex);

    work(0);
    atomic_fetch_add(&pool.round, 1);
    while (atomic_load(&pool.working) > 0)
        sched_yield();
    pthread_mutex_unlock(&pool.caller);
}
