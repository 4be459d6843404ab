/* A run with parallel work borrows a Loop, and opens it for each of its loops. Which Loop a helper
 * serves follows from its number and from who wants helpers, so nobody deals them out, and no lock
 * is taken. A helper that finds its Loop open takes a seat, whose number is its `worker`. */
#include "runtime/cpu/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ir/support/clock.h"
#include "runtime/cpu/controls.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/sizes.h"

enum {
    MOST_LOOPS = 64, /* the bits of a LoopSet; any more run on their owners alone */
    SPIN_NANOSECONDS = 300000,
    SPINS_PER_CHECK = 64,
    TASK_WORK = STOP_PERIOD / 16, /* on top of what a task counts itself */
    LONGEST_SHARE = 1 << 29,      /* in multiplications of vectors: about 0.1 s */
    MOST_SHARES = 1 << 14,
    LONGEST_RANGE_FLOATS = STOP_PERIOD,
    RANGES_PER_WORKER = 4,
};

typedef struct Seat {
    _Alignas(64) atomic_bool taken;
    atomic_size_t next; /* of the share of tasks that has its number */
    size_t end;
} Seat;

/* A helper takes its seat and then reads `width`; the owner clears `width` and then reads the
 * seats. So the owner waits for all who are inside, and never for a thread to wake. */
typedef struct Loop {
    _Alignas(64) atomic_size_t width; /* the seats, or 0 while it is closed */
    size_t shares;
    ParallelTask task;
    void *context;
    Stop *stop;
    bool flush;
    atomic_int owner_cpu;
    Seat seats[POOL_MAX_THREADS];
} Loop;

typedef uint64_t LoopSet;

typedef struct Helper {
    _Alignas(64) atomic_uint asleep;
    pthread_t thread;
} Helper;

/* Where a helper belongs. It has no loop if no run wants it, or every core has a run. */
typedef struct Post {
    Loop *loop;
    size_t seat;
} Post;

static Loop loops[MOST_LOOPS];
static Helper helpers[POOL_MAX_THREADS]; /* from 1 */
static atomic_size_t thread_count = 1;
static atomic_bool stopping;
static _Alignas(64) struct {
    atomic_size_t running;
    _Atomic LoopSet borrowed;
    _Atomic LoopSet wanting; /* open, or lately so */
} demand;

static _Thread_local struct {
    size_t entries;
    Loop *loop; /* borrowed until it leaves */
    bool in_task;
} caller;

static LoopSet set_of(const Loop *loop)
{
    return (LoopSet)1 << (loop - loops);
}

static LoopSet wanting_loops(void)
{
    return demand.wanting & demand.borrowed;
}

/* The helpers that have a core, once every run has one. */
static size_t spare_helpers(void)
{
    size_t runs = size_max(demand.running, 1), threads = thread_count;
    return runs < threads ? threads - runs : 0;
}

/* Helpers are dealt to the loops in turn. A lone loop seats each at its own number. */
static Post post_of(size_t helper)
{
    LoopSet rivals = wanting_loops();
    if (!rivals || helper > spare_helpers())
        return (Post){0};
    size_t seat = helper;
    if (rivals & (rivals - 1)) {
        size_t count = (size_t)__builtin_popcountll(rivals);
        seat = 1 + (helper - 1) / count;
        for (size_t skipped = (helper - 1) % count; skipped > 0; skipped--)
            rivals &= rivals - 1;
    }
    return (Post){&loops[__builtin_ctzll(rivals)], seat};
}

/* Its post if there is room there now. Its own seat may be held by a helper from an earlier deal.
 */
static Post vacancy_for(size_t helper)
{
    Post post = post_of(helper);
    size_t width = post.loop ? post.loop->width : 0;
    for (size_t tried = 1; post.seat < width && tried < width; tried++) {
        const Seat *seat = &post.loop->seats[post.seat];
        cpu_prefetch_for_write((const float *)seat); /* or taking it fetches the line again */
        if (!seat->taken)
            return post;
        post.seat = post.seat + 1 < width ? post.seat + 1 : 1;
    }
    return (Post){0};
}

static void wake(Helper *helper)
{
    if (atomic_exchange(&helper->asleep, false))
        syscall(SYS_futex, &helper->asleep, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* Follows whatever may have made a vacancy. */
static void wake_those_needed(void)
{
    for (size_t i = 1, spare = spare_helpers(); i <= spare; i++)
        if (helpers[i].asleep && vacancy_for(i).loop)
            wake(&helpers[i]);
}

/* Runs tasks until none is left or a stop is due, and then closes the loop. Returns false if the
 * helper (0 for the owner) was posted elsewhere first. */
static bool run_tasks(Loop *loop, size_t seat, size_t helper)
{
    /* Whoever closes the loop takes the line that has `shares`, so it is read once. */
    for (size_t i = 0, shares = loop->shares; i < shares; i++) {
        Seat *share = &loop->seats[(seat + i) % shares];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end &&
               !stop_due(TASK_WORK)) {
            if (helper && post_of(helper).loop != loop)
                return false;
            size_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
            if (index < share->end)
                loop->task(loop->context, index, seat);
        }
    }
    if (loop->width)
        loop->width = 0;
    return true;
}

static void serve(Post post, size_t helper)
{
    Loop *loop = post.loop;
    atomic_bool *taken = &loop->seats[post.seat].taken;
    if (atomic_exchange(taken, true))
        return;
    bool finished = false;
    if (post.seat < loop->width) {
        stop_watch(loop->stop);
        cpu_set_flush(loop->flush);
        finished = run_tasks(loop, post.seat, helper);
    }
    if (finished) {
        atomic_store_explicit(taken, false, memory_order_release);
    } else {
        *taken = false;
        wake_those_needed();
    }
}

/* A run that has gone on to serial work gives up its helpers, until it opens its next loop. */
static void release_idle_claims(void)
{
    LoopSet rivals = wanting_loops();
    if (!(rivals & (rivals - 1)))
        return;
    for (; rivals; rivals &= rivals - 1) {
        Loop *loop = &loops[__builtin_ctzll(rivals)];
        if (loop->width)
            continue;
        demand.wanting &= ~set_of(loop);
        if (loop->width) /* its owner has just come back, and may have seen the claim stand */
            demand.wanting |= set_of(loop);
    }
    wake_those_needed();
}

static Post spin_for_vacancy(size_t helper)
{
    for (int64_t deadline = 0; helper <= spare_helpers();) {
        for (int spin = 0; spin < SPINS_PER_CHECK; spin++) {
            Post post = vacancy_for(helper);
            if (post.loop)
                return post;
            cpu_relax();
        }
        /* A busy host may put a helper on its owner's CPU, where spinning takes the owner's time.
         */
        const Loop *loop = post_of(helper).loop;
        if (sched_getcpu() == (loop ? loop : loops)->owner_cpu)
            sched_yield();
        int64_t now = clock_ns();
        if (!deadline)
            deadline = now + SPIN_NANOSECONDS;
        if (now > deadline) {
            release_idle_claims();
            break;
        }
    }
    return (Post){0};
}

static void *helper_main(void *argument)
{
    Helper *self = argument;
    size_t number = (size_t)(self - helpers);
    pthread_setname_np(pthread_self(), "inferd-compute");
    caller.in_task = true;
    while (!stopping) {
        Post post = spin_for_vacancy(number);
        if (post.loop) {
            serve(post, number);
            continue;
        }
        self->asleep = true;
        if (stopping || vacancy_for(number).loop)
            self->asleep = false;
        while (self->asleep)
            syscall(SYS_futex, &self->asleep, FUTEX_WAIT_PRIVATE, true, NULL, NULL, 0);
    }
    return NULL;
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
        Helper *helper = &helpers[started];
        if (pthread_create(&helper->thread, NULL, helper_main, helper) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    thread_count = started;
}

void pool_stop(void)
{
    stopping = true;
    for (size_t i = 1; i < thread_count; i++) {
        wake(&helpers[i]);
        pthread_join(helpers[i].thread, NULL);
    }
    thread_count = 1;
    stopping = false;
}

size_t pool_size(void)
{
    return thread_count;
}

void pool_enter(void)
{
    caller.entries++;
    demand.running++;
}

void pool_leave(void)
{
    if (--caller.entries == 0 && caller.loop) {
        demand.wanting &= ~set_of(caller.loop);
        demand.borrowed &= ~set_of(caller.loop);
        caller.loop = NULL;
    }
    demand.running--;
    if (wanting_loops())
        wake_those_needed();
}

size_t pool_available(void)
{
    if (caller.in_task)
        return 1;
    LoopSet others = wanting_loops() & ~(caller.loop ? set_of(caller.loop) : 0);
    size_t spare = spare_helpers();
    return 1 + (others ? divide_up(spare, 1 + (size_t)__builtin_popcountll(others)) : spare);
}

size_t pool_shares(double multiplies)
{
    if (caller.in_task || thread_count == 1 || !pays_to_share(multiplies))
        return 1;
    double shares = multiplies / LONGEST_SHARE;
    return size_max(pool_available(), shares < MOST_SHARES ? (size_t)shares : MOST_SHARES);
}

static Loop *borrow_loop(void)
{
    for (LoopSet borrowed = demand.borrowed; !caller.loop && ~borrowed;) {
        Loop *loop = &loops[__builtin_ctzll(~borrowed)];
        if (atomic_compare_exchange_weak(&demand.borrowed, &borrowed, borrowed | set_of(loop)))
            caller.loop = loop;
    }
    return caller.loop;
}

static void await_seat(const Seat *seat)
{
    for (unsigned spin = 0; seat->taken; spin++) {
        if (spin < 64 * SPINS_PER_CHECK)
            cpu_relax();
        else
            sched_yield();
    }
}

/* It has shares for the workers that it can expect, and seats for all that may come later. */
static void share_out(Loop *loop, size_t count, ParallelTask task, void *context, bool flush)
{
    size_t width = size_min(count, thread_count), shares = size_min(count, pool_available());
    for (size_t i = 0, begin = 0; i < shares; i++) {
        atomic_store_explicit(&loop->seats[i].next, begin, memory_order_relaxed);
        begin = divide_up((i + 1) * count, shares);
        loop->seats[i].end = begin;
    }
    Stop *stop = stop_watched();
    atomic_store_explicit(&loop->owner_cpu, sched_getcpu(), memory_order_relaxed);
    loop->shares = shares;
    loop->task = task;
    loop->context = context;
    loop->stop = stop;
    loop->flush = flush;
    loop->width = width;
    if (!(demand.wanting & set_of(loop)))
        demand.wanting |= set_of(loop);
    wake_those_needed();
    caller.in_task = true;
    run_tasks(loop, 0, 0);
    caller.in_task = false;
    for (size_t i = 1; i < width; i++)
        await_seat(&loop->seats[i]);
}

static void run_loop(size_t count, ParallelTask task, void *context, bool flush)
{
    bool can_share = count > 1 && thread_count > 1 && !caller.in_task;
    bool is_own_run = can_share && !caller.entries;
    if (is_own_run)
        pool_enter();
    FloatMode saved = cpu_set_flush(flush);
    if (can_share && borrow_loop())
        share_out(caller.loop, count, task, context, flush);
    else
        for (size_t index = 0; index < count && !stop_due(TASK_WORK); index++)
            task(context, index, 0);
    cpu_restore(saved);
    if (is_own_run)
        pool_leave();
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
    size_t count, length, item_floats;
} Ranges;

static void run_range(void *context, size_t index, size_t worker)
{
    (void)worker;
    const Ranges *ranges = context;
    size_t begin = index * ranges->length, end = size_min(begin + ranges->length, ranges->count);
    if (!stop_due((end - begin) * ranges->item_floats))
        ranges->task(ranges->context, begin, end);
}

void parallel_ranges(size_t count, size_t item_floats, RangeTask task, void *context)
{
    item_floats = size_max(item_floats, 1);
    size_t worthwhile = count / divide_up(cpu.hand_off / 2, item_floats);
    if (worthwhile < 2) {
        if (count > 0 && !stop_due(count * item_floats))
            task(context, 0, count);
        return;
    }
    size_t width = size_min(pool_available(), worthwhile);
    size_t pieces = width > 1 ? size_min(worthwhile / width, RANGES_PER_WORKER) * width : 1;
    pieces =
        size_max(pieces, round_up(count / divide_up(LONGEST_RANGE_FLOATS, item_floats), width));
    Ranges ranges = {task, context, count, divide_up(count, pieces), item_floats};
    parallel_for_exact(divide_up(count, ranges.length), run_range, &ranges);
}
