/* Jobs, their children and their queues, with no transport. */
#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* ours takes an Error */

#include "ir/support/clock.h"
#include "server/core/scheduler.h"

typedef struct {
    Job job; /* first, so that a Job is its Trial */
    sem_t ended, started;
    atomic_int leaves, cleanups;
    int leaves_when_joined, cleanups_when_joined;
    int failing_leaf;
} Trial;

static void note_end(Job *job)
{
    sem_post(&((Trial *)job)->ended);
}

static const Sink sink = {.end = note_end};

static Trial *new_trial(void)
{
    Trial *trial = mem_zeroed(1, sizeof *trial);
    assert_non_null(trial);
    sem_init(&trial->ended, 0, 0);
    sem_init(&trial->started, 0, 0);
    trial->job.sink = &sink;
    trial->job.received_ns = clock_ns();
    trial->failing_leaf = -1;
    return trial;
}

static Trial *start(Trial *trial, Queue *queue, Continuation first)
{
    job_continue(&trial->job, queue, first, trial);
    scheduler_submit(&trial->job);
    return trial;
}

enum { SUCCEEDED = -1 };

/* Waits for its end, and gives the kind of its error. */
static int outcome(Trial *trial)
{
    sem_wait(&trial->ended);
    return trial->job.failed ? (int)trial->job.error.kind : SUCCEEDED;
}

static void discard(Trial *trial)
{
    arena_free(&trial->job.arena);
    mem_free(trial);
}

static void do_nothing(void *context)
{
    (void)context;
}

static void count_cleanup(void *context)
{
    ((Trial *)context)->cleanups++;
}

enum { FAN = 4, DEPTH = 3, LEAVES = FAN * FAN * FAN, NODES = FAN + FAN * FAN + LEAVES };

typedef struct {
    Trial *trial;
    Job *job;
    int depth, number;
    Continuation leaf;
} Node;

static void count_leaf(void *context)
{
    ((Node *)context)->trial->leaves++;
}

/* Only the end of its parent can end it. */
static void park_or_fail(void *context)
{
    const Node *node = context;
    if (node->number == node->trial->failing_leaf)
        raise_error(ERR_CONFLICT, "leaf %d", node->number);
    sem_post(&node->trial->started);
    job_park(node->job, INT64_MAX, &general_queue, count_leaf, context);
}

static void branch(void *context)
{
    const Node *node = context;
    for (int i = 0; i < FAN; i++) {
        Node *child = ARENA_NEW(&node->job->arena, Node, 1);
        *child = (Node){node->trial, job_spawn(node->job, &node->job->arena), node->depth + 1,
                        node->number * FAN + i, node->leaf};
        arena_defer(&child->job->arena, count_cleanup, node->trial);
        job_continue(child->job, &general_queue, child->depth == DEPTH ? node->leaf : branch,
                     child);
    }
}

static void join_tree(void *context)
{
    Trial *trial = context;
    trial->leaves_when_joined = trial->leaves;
    trial->cleanups_when_joined = trial->cleanups;
}

static void grow_tree(Trial *trial, Continuation leaf)
{
    branch(&(Node){trial, &trial->job, .leaf = leaf});
    job_continue(&trial->job, &general_queue, join_tree, trial);
}

static void grow_counting_tree(void *trial)
{
    grow_tree(trial, count_leaf);
}

static void grow_parking_tree(void *trial)
{
    grow_tree(trial, park_or_fail);
}

static void a_parent_goes_on_when_all_below_it_have_ended(void **state)
{
    (void)state;
    Trial *trials[20];
    for (size_t i = 0; i < COUNT_OF(trials); i++)
        trials[i] = start(new_trial(), &general_queue, grow_counting_tree);
    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        assert_int_equal(outcome(trials[i]), SUCCEEDED);
        assert_int_equal(trials[i]->leaves_when_joined, LEAVES);
        assert_int_equal(trials[i]->cleanups_when_joined, NODES);
        discard(trials[i]);
    }
}

static void a_child_that_fails_ends_the_whole_tree_with_its_error(void **state)
{
    (void)state;
    for (int leaf = 0; leaf < LEAVES; leaf += 7) {
        Trial *trial = new_trial();
        trial->failing_leaf = leaf;
        assert_int_equal(outcome(start(trial, &general_queue, grow_parking_tree)), ERR_CONFLICT);
        assert_int_equal(trial->leaves + trial->cleanups_when_joined, 0);
        assert_int_equal(scheduler_load().parked, 0);
        discard(trial);
    }
}

static void cancelling_reaches_every_child(void **state)
{
    (void)state;
    Trial *trial = start(new_trial(), &general_queue, grow_parking_tree);
    for (int i = 0; i < LEAVES; i++)
        sem_wait(&trial->started);
    job_cancel(&trial->job);
    assert_int_equal(outcome(trial), ERR_CANCELLED);
    assert_int_equal(trial->cleanups, NODES);
    assert_int_equal(trial->leaves, 0);
    discard(trial);
}

static void children_have_their_parents_deadline(void **state)
{
    (void)state;
    Trial *trial = new_trial();
    job_limit_time(&trial->job, 0.02);
    assert_int_equal(outcome(start(trial, &general_queue, grow_parking_tree)), ERR_DEADLINE);
    discard(trial);
}

static void spawn_and_raise(void *trial)
{
    grow_counting_tree(trial);
    raise_error(ERR_QUOTA, "after spawning");
}

static void children_of_a_continuation_that_raises_never_run(void **state)
{
    (void)state;
    Trial *trial = start(new_trial(), &general_queue, spawn_and_raise);
    assert_int_equal(outcome(trial), ERR_QUOTA);
    assert_int_equal(trial->cleanups, FAN);
    assert_int_equal(trial->leaves, 0);
    discard(trial);
}

static void wake_and_park(void *context)
{
    Trial *trial = context;
    job_wake(&trial->job);
    job_park(&trial->job, INT64_MAX, &general_queue, do_nothing, NULL);
}

static void park_briefly(void *context)
{
    job_park(&((Trial *)context)->job, clock_ns() + 1000000, &general_queue, do_nothing, NULL);
}

static void a_park_ends_by_an_early_wake_or_by_its_time(void **state)
{
    (void)state;
    const Continuation ways[] = {wake_and_park, park_briefly};
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        Trial *trial = start(new_trial(), &general_queue, ways[i]);
        assert_int_equal(outcome(trial), SUCCEEDED);
        discard(trial);
    }
}

static sem_t release;

static void hold_a_thread(void *context)
{
    sem_post(&((Trial *)context)->started);
    sem_wait(&release);
}

static void a_queue_is_bounded_and_sure_of_a_thread(void **state)
{
    (void)state;
    enum { QUEUES = 150 }; /* more than there are threads to go round */
    static Queue queues[QUEUES];
    Trial *holders[QUEUES];
    for (int i = 0; i < QUEUES; i++) {
        queues[i] = (Queue){"a test", 1, 1, .strict = true};
        holders[i] = start(new_trial(), &queues[i], hold_a_thread);
        sem_wait(&holders[i]->started);
    }
    Trial *waiting = start(new_trial(), &queues[0], do_nothing);
    Trial *extra = start(new_trial(), &queues[0], do_nothing);
    assert_int_equal(outcome(extra), ERR_UNAVAILABLE);
    assert_string_equal(error_code(&extra->job.error), "queue_full");
    assert_int_equal(scheduler_load().queued, 1);
    for (int i = 0; i < QUEUES; i++)
        sem_post(&release);
    assert_int_equal(outcome(waiting), SUCCEEDED);
    for (int i = 0; i < QUEUES; i++) {
        assert_int_equal(outcome(holders[i]), SUCCEEDED);
        discard(holders[i]);
    }
    discard(waiting);
    discard(extra);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_parent_goes_on_when_all_below_it_have_ended),
        cmocka_unit_test(a_child_that_fails_ends_the_whole_tree_with_its_error),
        cmocka_unit_test(cancelling_reaches_every_child),
        cmocka_unit_test(children_have_their_parents_deadline),
        cmocka_unit_test(children_of_a_continuation_that_raises_never_run),
        cmocka_unit_test(a_park_ends_by_an_early_wake_or_by_its_time),
        cmocka_unit_test(a_queue_is_bounded_and_sure_of_a_thread),
    };
    sem_init(&release, 0, 0);
    scheduler_start(2, 4096);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    scheduler_stop();
    return failures;
}
