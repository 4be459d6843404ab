#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/cpu/pool.h"
#include "tests/unit/kernel_check.h"

enum { THREADS = 3, MOST_TASKS = 50 };

typedef struct {
    int visits[MOST_TASKS];
    atomic_int inside[THREADS], faults;
} Tally;

static void visit(void *context, size_t index, size_t worker)
{
    Tally *tally = context;
    tally->faults += worker >= THREADS || tally->inside[worker]++ != 0;
    tally->visits[index]++;
    tally->inside[worker]--;
}

static void *run_loops(void *faults)
{
    for (size_t round = 0; round < 2000; round++) {
        Tally tally = {0};
        pool_enter();
        parallel_for(round % MOST_TASKS, visit, &tally);
        pool_leave();
        for (size_t i = 0; i < MOST_TASKS; i++)
            *(int *)faults += tally.faults + (tally.visits[i] != (i < round % MOST_TASKS));
    }
    return NULL;
}

static void each_task_runs_once_among_rival_callers(void **state)
{
    (void)state;
    int faults[2] = {0};
    pthread_t rival;
    assert_int_equal(pthread_create(&rival, NULL, run_loops, &faults[1]), 0);
    run_loops(&faults[0]);
    pthread_join(rival, NULL);
    assert_int_equal(faults[0] + faults[1], 0);
}

typedef struct {
    atomic_int arrived;
    bool flushes[THREADS], blocks_signals[THREADS];
} Meeting;

static bool flushes(void)
{
    volatile float tiny = 1e-40F;
    return tiny * 2 == 0;
}

static void meet(void *context, size_t index, size_t worker)
{
    (void)index;
    Meeting *meeting = context;
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    meeting->blocks_signals[worker] = sigismember(&blocked, SIGTERM);
    meeting->flushes[worker] = flushes();
    for (meeting->arrived++; meeting->arrived < THREADS;)
        sched_yield();
}

static void sleeping_helpers_wake_with_the_callers_mode(void **state)
{
    (void)state;
    Meeting flushed = {0}, exact = {0};
    usleep(5000);
    parallel_for(THREADS, meet, &flushed);
    assert_false(flushes());
    parallel_for_exact(THREADS, meet, &exact);
    for (size_t worker = 0; worker < THREADS; worker++) {
        assert_true(flushed.flushes[worker] && !exact.flushes[worker]);
        assert_int_equal(flushed.blocks_signals[worker], worker > 0);
    }
}

static void each_run_takes_a_core(void **state)
{
    (void)state;
    const size_t widths[] = {3, 2, 1, 1};
    for (size_t runs = 0; runs < 4; runs++) {
        pool_enter();
        assert_int_equal(pool_available(), widths[runs]);
    }
    for (size_t runs = 0; runs < 4; runs++)
        pool_leave();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_among_rival_callers),
        cmocka_unit_test(sleeping_helpers_wake_with_the_callers_mode),
        cmocka_unit_test(each_run_takes_a_core)};
    pool_start(THREADS);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    pool_stop();
    return failures;
}
