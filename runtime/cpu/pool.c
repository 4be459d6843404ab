#include "runtime/cpu/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ir/support/clock.h"
#include "runtime/cpu/controls.h"
#include "runtime/cpu/sizes.h"

enum {
    SPIN_NANOSECONDS = 300000,
    SPINS_PER_CHECK = 64,
    RANGE_FLOATS = 8192,
    RANGES_PER_WORKER = 4
};

/* The owner of a loop invites a helper, which accepts by moving on to WORKING. An invitation that
 * is still open when the work runs out is withdrawn, so nobody waits for a thread to wake. */
enum { IDLE, ASLEEP, INVITED, WORKING, STOPPING };

typedef struct Helper {
    _Alignas(64) atomic_uint state;
    pthread_t thread;
    _Alignas(64) atomic_size_t next;
    size_t end;
} Helper;

typedef struct Loop {
    ParallelTask task;
    void *context;
    size_t width;
    bool flush;
} Loop;

static Helper workers[POOL_MAX_THREADS];
static atomic_size_t budget = 1;
static _Alignas(64) Loop loop;
static _Alignas(64) atomic_bool taken;
static _Alignas(64) atomic_size_t running;
static _Alignas(64) atomic_int owner_cpu = -1;

static void work(size_t self)
{
    FloatMode saved = cpu_set_flush(loop.flush);
    for (size_t i = 0; i < loop.width; i++) {
        Helper *share = &workers[(self + i) % loop.width];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            size_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
            if (index < share->end)
                loop.task(loop.context, index, self);
        }
    }
    cpu_restore(saved);
}

static size_t free_width(void)
{
    size_t runs = size_max(atomic_load_explicit(&running, memory_order_relaxed), 1);
    return runs < budget ? budget - runs + 1 : 1;
}

static void await_invitation(size_t self)
{
    atomic_uint *state = &workers[self].state;
    while (atomic_load(state) == ASLEEP)
        syscall(SYS_futex, state, FUTEX_WAIT_PRIVATE, ASLEEP, NULL, NULL, 0);
    int64_t deadline = clock_ns() + SPIN_NANOSECONDS;
    do {
        for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
            if (atomic_load_explicit(state, memory_order_relaxed) != IDLE)
                return;
            cpu_relax();
        }
        /* A busy host may put a helper on its owner's CPU, where spinning takes the owner's time.
         */
        if (sched_getcpu() == atomic_load_explicit(&owner_cpu, memory_order_relaxed))
            sched_yield();
    } while (self < free_width() && clock_ns() < deadline);
    atomic_compare_exchange_strong(state, &(unsigned){IDLE}, ASLEEP);
}

static void *helper_main(void *argument)
{
    Helper *worker = argument;
    size_t self = (size_t)(worker - workers);
    for (;;) {
        unsigned seen = INVITED;
        if (atomic_compare_exchange_strong(&worker->state, &seen, WORKING)) {
            work(self);
            atomic_store_explicit(&worker->state, IDLE, memory_order_release);
        } else if (seen == STOPPING) {
            return NULL;
        }
        await_invitation(self);
    }
}

static void signal_helper(Helper *worker, unsigned state)
{
    if (atomic_exchange(&worker->state, state) == ASLEEP)
        syscall(SYS_futex, &worker->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void dismiss_helper(Helper *worker)
{
    if (atomic_load(&worker->state) == INVITED &&
        atomic_compare_exchange_strong(&worker->state, &(unsigned){INVITED}, IDLE))
        return;
    for (unsigned spin = 0; atomic_load(&worker->state) == WORKING; spin++) {
        if (spin < 64 * SPINS_PER_CHECK)
            cpu_relax();
        else
            sched_yield();
    }
}

void pool_start(size_t threads)
{
    pool_stop();
    threads = size_min(threads ? threads : pool_default_size(), POOL_MAX_THREADS);
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    size_t started = 1;
    for (; started < threads; started++) {
        Helper *worker = &workers[started];
        atomic_store(&worker->state, ASLEEP);
        if (pthread_create(&worker->thread, NULL, helper_main, worker) != 0)
            break;
        pthread_setname_np(worker->thread, "inferd-compute");
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    budget = started;
}

void pool_stop(void)
{
    for (size_t i = 1; i < budget; i++) {
        signal_helper(&workers[i], STOPPING);
        pthread_join(workers[i].thread, NULL);
    }
    budget = 1;
}

size_t pool_size(void)
{
    return budget;
}

void pool_enter(void)
{
    atomic_fetch_add_explicit(&running, 1, memory_order_relaxed);
}

void pool_leave(void)
{
    atomic_fetch_sub_explicit(&running, 1, memory_order_relaxed);
}

size_t pool_available(void)
{
    return atomic_load_explicit(&taken, memory_order_relaxed) ? 1 : free_width();
}

static void run_loop(size_t count, ParallelTask task, void *context, bool flush)
{
    size_t width = size_min(count, pool_available());
    if (width <= 1 || atomic_exchange_explicit(&taken, true, memory_order_acquire)) {
        FloatMode saved = cpu_set_flush(flush);
        for (size_t index = 0; index < count; index++)
            task(context, index, 0);
        cpu_restore(saved);
        return;
    }
    loop = (Loop){task, context, width, flush};
    int cpu = sched_getcpu();
    if (cpu != atomic_load_explicit(&owner_cpu, memory_order_relaxed))
        atomic_store_explicit(&owner_cpu, cpu, memory_order_relaxed);
    for (size_t i = 0, begin = 0; i < width; i++) {
        atomic_store_explicit(&workers[i].next, begin, memory_order_relaxed);
        begin = divide_up((i + 1) * count, width);
        workers[i].end = begin;
    }
    for (size_t i = 1; i < width; i++)
        signal_helper(&workers[i], INVITED);
    work(0);
    for (size_t i = 1; i < width; i++)
        dismiss_helper(&workers[i]);
    atomic_store_explicit(&taken, false, memory_order_release);
}

void parallel_for(size_t count, ParallelTask task, void *context)
{
    run_loop(count, task, context, true);
}

void parallel_for_exact(size_t count, ParallelTask task, void *context)
{
    run_loop(count, task, context, false);
}

typedef struct Ranges {
    RangeTask task;
    void *context;
    size_t count, length;
} Ranges;

static void run_range(void *context, size_t index, size_t worker)
{
    (void)worker;
    const Ranges *ranges = context;
    size_t begin = index * ranges->length;
    ranges->task(ranges->context, begin, size_min(begin + ranges->length, ranges->count));
}

void parallel_ranges(size_t count, size_t item_floats, RangeTask task, void *context)
{
    size_t worthwhile = count / divide_up(RANGE_FLOATS, size_max(item_floats, 1));
    size_t width = worthwhile < 2 ? 1 : size_min(pool_available(), worthwhile);
    if (width == 1) {
        if (count > 0)
            task(context, 0, count);
        return;
    }
    size_t pieces = size_min(worthwhile / width, RANGES_PER_WORKER) * width;
    Ranges ranges = {task, context, count, divide_up(count, pieces)};
    parallel_for_exact(divide_up(count, ranges.length), run_range, &ranges);
}
