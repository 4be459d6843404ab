/* Long runs that outnumber their places. Nothing is timed: each test waits for a state. */
#include <pthread.h>
#include <unistd.h>

#include "runtime/cpu/rota.h"
#include "tests/unit/kernel_check.h"

enum { PLACES = 2, RUNS = 8, STEADY_SAMPLES = 50, MOST_SAMPLES = 60000 };

typedef struct {
    pthread_t thread;
    atomic_bool cancelled, blocks;
    atomic_int rounds;
} Runner;

static Runner runners[RUNS];
static atomic_int awake;

static void *run_until_cancelled(void *context)
{
    Runner *r = context;
    Stop stop = {0, &r->cancelled, rota_give_way};
    stop_watch(&stop);
    rota_enter();
    while (!stop_due(STOP_PERIOD)) {
        awake++;
        do
            usleep(500);
        while (r->blocks && !r->cancelled);
        awake--;
        r->rounds++;
    }
    rota_leave();
    stop_watch(NULL);
    return NULL;
}

static int start_all(void **state)
{
    (void)state;
    for (Runner *r = runners; r < runners + RUNS; r++) {
        r->cancelled = r->blocks = false;
        assert_int_equal(pthread_create(&r->thread, NULL, run_until_cancelled, r), 0);
    }
    int steady = 0;
    for (int i = 0; i < MOST_SAMPLES && steady < STEADY_SAMPLES; i++, usleep(1000))
        steady = awake > 0 && awake <= PLACES ? steady + 1 : 0;
    assert_int_equal(steady, STEADY_SAMPLES);
    return 0;
}

static int cancel_all(void **state)
{
    (void)state;
    for (Runner *r = runners; r < runners + RUNS; r++) {
        r->cancelled = true;
        pthread_join(r->thread, NULL);
    }
    return 0;
}

static void expect_progress(const Runner *r)
{
    int goal = r->rounds + 40; /* more than one turn holds */
    for (int i = 0; i < MOST_SAMPLES && r->rounds < goal; i++)
        usleep(1000);
    assert_true(r->rounds >= goal);
}

static void few_are_awake_and_all_get_turns(void **state)
{
    (void)state;
    for (Runner *r = runners; r < runners + RUNS; r++)
        expect_progress(r);
}

static void runs_that_wait_for_a_sleeper_do_not_keep_it_asleep(void **state)
{
    (void)state;
    for (Runner *r = runners + 1; r < runners + RUNS; r++)
        r->blocks = true;
    for (int i = 0; i < MOST_SAMPLES && awake < RUNS - 1; i++)
        usleep(1000);
    expect_progress(runners);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(few_are_awake_and_all_get_turns, start_all, cancel_all),
        cmocka_unit_test_setup_teardown(runs_that_wait_for_a_sleeper_do_not_keep_it_asleep,
                                        start_all, cancel_all)};
    rota_start(PLACES);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
