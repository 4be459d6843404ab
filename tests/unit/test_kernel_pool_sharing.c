/* The pool of compute threads, shared by several runs. Nothing here is timed: tasks are held until
 * the test lets them go, and it counts the threads that are inside. */
#include <pthread.h>
#include <unistd.h>

#include "ir/support/clock.h"
#include "runtime/cpu/pool.h"
#include "tests/unit/kernel_check.h"

enum { THREADS = 16, MOST_TASKS = 60, RIVALS = 5 };

static const size_t endless = (size_t)1 << 40;

/* A run of one loop, which only a cancellation ends. */
typedef struct {
    pthread_t thread;
    size_t count;
    atomic_bool cancelled, held, serial;
    atomic_int inside, seated[THREADS], faults;
} Runner;

static void dwell(void *context, size_t index, size_t worker)
{
    (void)index;
    Runner *r = context;
    r->faults += worker >= THREADS || worker >= r->count || r->seated[worker]++ != 0;
    r->inside++;
    do
        usleep(1000);
    while (r->held);
    r->inside--;
    r->seated[worker]--;
}

static void *run_until_cancelled(void *context)
{
    Runner *r = context;
    Stop stop = {.cancelled = &r->cancelled};
    stop_watch(&stop);
    pool_enter();
    parallel_for(r->count, dwell, r);
    while (r->serial)
        usleep(1000);
    pool_leave();
    stop_watch(NULL);
    return NULL;
}

static void start(Runner *r, size_t count)
{
    r->count = count;
    assert_int_equal(pthread_create(&r->thread, NULL, run_until_cancelled, r), 0);
}

static void finish(Runner *r)
{
    r->cancelled = true;
    r->held = r->serial = false;
    pthread_join(r->thread, NULL);
    assert_int_equal(r->faults, 0);
}

/* Waits for the runs to have that many threads at one moment. */
static void expect_threads(Runner *runners, const int *counts, size_t runs)
{
    for (int tries = 0; tries < 5000; tries++) {
        bool reached = true;
        for (size_t i = 0; i < runs; i++)
            runners[i].held = true;
        usleep(10000);
        for (size_t i = 0; i < runs; i++)
            reached &= runners[i].inside == counts[i];
        for (size_t i = 0; i < runs; i++)
            runners[i].held = false;
        if (reached)
            return;
        usleep(3000);
    }
    fail_msg("the first run has %d threads, expected %d", (int)runners->inside, counts[0]);
}

static void a_long_loop_shares_its_threads_and_gets_them_back(void **state)
{
    (void)state;
    static Runner r[3];
    start(&r[0], endless);
    expect_threads(r, (int[]){16}, 1);
    start(&r[1], endless);
    expect_threads(r, (int[]){8, 8}, 2);
    start(&r[2], endless);
    expect_threads(r, (int[]){6, 5, 5}, 3);
    finish(&r[0]);
    expect_threads(r + 1, (int[]){8, 8}, 2);
    finish(&r[1]);
    expect_threads(r + 2, (int[]){16}, 1);
    finish(&r[2]);
}

static void a_run_in_serial_work_keeps_only_its_own_thread(void **state)
{
    (void)state;
    static Runner r[2] = {[1] = {.serial = true}};
    start(&r[0], endless);
    start(&r[1], endless);
    expect_threads(r, (int[]){8, 8}, 2);
    r[1].cancelled = true;
    expect_threads(r, (int[]){15, 0}, 2);
    finish(&r[1]);
    expect_threads(r, (int[]){16}, 1);
    finish(&r[0]);
}

static void with_a_run_on_every_core_nobody_is_helped(void **state)
{
    (void)state;
    static Runner r;
    for (int i = 1; i < THREADS; i++)
        pool_enter();
    start(&r, endless);
    expect_threads(&r, (int[]){1}, 1);
    for (int i = 1; i < THREADS; i++)
        pool_leave();
    expect_threads(&r, (int[]){16}, 1);
    finish(&r);
}

typedef struct {
    atomic_int arrived;
    size_t first[THREADS];
    pthread_t threads[THREADS];
} Start;

static void note_first_task(void *context, size_t index, size_t worker)
{
    Start *s = context;
    if (s->arrived >= THREADS)
        return;
    s->first[worker] = index;
    s->threads[worker] = pthread_self();
    for (s->arrived++; s->arrived < THREADS;)
        usleep(100);
}

static void a_lone_runs_threads_keep_their_shares(void **state)
{
    (void)state;
    Start loops[3] = {0};
    pool_start(THREADS); /* with no helper still on its way from another test */
    for (size_t i = 0; i < 3; i++) {
        parallel_for((size_t)3 * THREADS, note_first_task, &loops[i]);
        for (size_t worker = 0; worker < THREADS; worker++) {
            assert_int_equal(loops[i].first[worker], 3 * worker);
            assert_true(pthread_equal(loops[i].threads[worker], loops[0].threads[worker]));
        }
    }
}

static void spin_until_stopped(void *context, size_t index, size_t worker)
{
    (void)context, (void)index, (void)worker;
    while (!stop_due(1000))
        ;
}

static void skip_range(void *context, size_t begin, size_t end)
{
    (void)context, (void)begin, (void)end;
}

static void a_deadline_ends_loops_and_tasks(void **state)
{
    (void)state;
    for (size_t threads = 1; threads <= THREADS; threads *= 4) {
        pool_start(threads);
        for (int ranges = 0; ranges < 2; ranges++) {
            Stop stop = {clock_ns() + 2000000};
            stop_watch(&stop);
            if (ranges)
                parallel_ranges(endless << 20, 1, skip_range, NULL);
            else
                parallel_for(endless, spin_until_stopped, NULL);
            stop_watch(NULL);
            assert_true(stop.found);
        }
    }
}

/* Plain memory, so that ThreadSanitizer sees any task that the pool fails to order. */
typedef struct {
    size_t count;
    int visits[MOST_TASKS], by_worker[THREADS];
    atomic_int faults;
} Tally;

static void visit_inner(void *context, size_t index, size_t worker)
{
    (void)index;
    *(int *)context += worker == 0;
}

static void visit(void *context, size_t index, size_t worker)
{
    Tally *tally = context;
    tally->faults += worker >= tally->count;
    tally->by_worker[worker]++;
    if (tally->count > 1)
        parallel_for(2, visit_inner, &tally->visits[index]);
    else
        tally->visits[index] += 2; /* a lone task's own loops are shared out */
    if ((index + tally->count) % 61 == 0)
        usleep(1);
}

static void *run_loops(void *faults)
{
    for (size_t round = 0; round < 300; round++) {
        pool_enter();
        for (size_t loop = 0; loop < round % 7; loop++) {
            Tally tally = {(round * 7 + loop) % MOST_TASKS};
            parallel_for(tally.count, visit, &tally);
            int total = 0;
            for (size_t worker = 0; worker < THREADS; worker++)
                total += tally.by_worker[worker];
            *(int *)faults += tally.faults + (total != (int)tally.count);
            for (size_t i = 0; i < tally.count; i++)
                *(int *)faults += tally.visits[i] != 2;
        }
        pool_leave();
    }
    return NULL;
}

static void each_task_runs_once_as_runs_come_and_go(void **state)
{
    (void)state;
    static Runner background;
    pthread_t rivals[RIVALS];
    int faults[RIVALS] = {0};
    for (int crowded = 0; crowded < 2; crowded++) {
        if (crowded)
            start(&background, endless);
        for (int i = 0; i < RIVALS; i++)
            assert_int_equal(pthread_create(&rivals[i], NULL, run_loops, &faults[i]), 0);
        for (int i = 0; i < RIVALS; i++) {
            pthread_join(rivals[i], NULL);
            assert_int_equal(faults[i], 0);
        }
    }
    expect_threads(&background, (int[]){16}, 1);
    finish(&background);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_loop_shares_its_threads_and_gets_them_back),
        cmocka_unit_test(a_run_in_serial_work_keeps_only_its_own_thread),
        cmocka_unit_test(with_a_run_on_every_core_nobody_is_helped),
        cmocka_unit_test(a_lone_runs_threads_keep_their_shares),
        cmocka_unit_test(a_deadline_ends_loops_and_tasks),
        cmocka_unit_test(each_task_runs_once_as_runs_come_and_go)};
    pool_start(THREADS);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    pool_stop();
    return failures;
}
