/* Copies, waits and failures that are no kernel's, under a stop or a budget. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* ours takes an Error */

#include <string.h>

#include "ir/ops/control/picks.h"
#include "ir/ops/text/regex.h"
#include "ir/support/stop.h"
#include "ir/value/weight.h"

enum { MANY = 5 << 20 };

static Arena arena;

static int free_arena(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

static bool is_stopped(void (*work)(void *context), void *context)
{
    Error err;
    Stop *outer = stop_watch(&(Stop){.deadline_ns = 1});
    stop_renew();
    bool done = attempt(work, context, &err);
    stop_watch(outer);
    return !done && err.kind == ERR_DEADLINE;
}

static void clear(void *tensor)
{
    tensor_zeros(&arena, DT_F32, &((Tensor *)tensor)->shape);
}

static void copy(void *tensor)
{
    tensor_copy(&arena, tensor);
}

static void copy_bytes(void *tensor)
{
    arena_copy(&arena, ((Tensor *)tensor)->data, tensor_bytes(tensor), 1);
}

static void clone_all(void *tensor)
{
    tensor_clone(&arena, tensor);
}

static void add_up(void *places)
{
    Tensor terms = tensor_zeros(&arena, DT_F32, &((Tensor *)places)->shape);
    SparseSum sum = sparse_sum_new(&arena, DT_F32, places);
    sparse_sum_add(&sum, &terms, places);
}

static void long_copies_stop(void **state)
{
    (void)state;
    Tensor large = tensor_zeros(&arena, DT_F32, &SHAPE(MANY));
    assert_true(is_stopped(clear, &large));
    assert_true(is_stopped(copy, &large));
    assert_true(is_stopped(copy_bytes, &large));

    Tensor small = tensor_zeros(&arena, DT_F32, &SHAPE(1000));
    Tensor sequence = tensor_new(&arena, DT_SEQUENCE, &SHAPE(1000));
    for (int i = 0; i < 1000; i++)
        tensor_items(&sequence)[i] = &small;
    assert_false(is_stopped(copy, &small));
    assert_true(is_stopped(clone_all, &sequence));

    Tensor places = tensor_new(&arena, DT_I64, &SHAPE(2 * STOP_PERIOD));
    for (int i = 0; i < 2 * STOP_PERIOD; i++)
        ((int64_t *)places.data)[i] = 1;
    assert_true(is_stopped(add_up, &places));
}

static Weight *weight;
static bool waiter_was_stopped;

static void hold(void *holder)
{
    weight_hold(weight, holder);
}

static void *wait_for_weight(void *holder)
{
    waiter_was_stopped = is_stopped(hold, holder);
    return NULL;
}

static void pack_until_the_waiter_goes(const void *params, const Tensor *original, void *packed)
{
    (void)params, (void)original, (void)packed;
    pthread_t waiter;
    if (pthread_create(&waiter, NULL, wait_for_weight, &(Arena){0}) == 0)
        pthread_join(waiter, NULL);
}

static void a_wait_for_packing_stops(void **state)
{
    (void)state;
    void *data;
    weight = weight_new(weight_store_new(&arena), DT_F32, &SHAPE(100000), &data);
    weight_packed(weight, &(Packing){pack_until_the_waiter_goes, .bytes = 1}, &arena);
    assert_true(waiter_was_stopped);
}

static void compile_pattern(void *into)
{
    regex_compile(into, (String){"a|b", 3}, REGEX_SEARCH);
}

static void a_refusal_of_memory_is_no_bad_pattern(void **state)
{
    (void)state;
    int refusals = 0;
    for (size_t filled = 3000; filled < 4000; filled += 16) {
        Budget budget = {"a test", 4096, ERR_UNAVAILABLE};
        Arena tight = {&budget};
        Error err;
        arena_zeroed(&tight, filled, 1);
        if (!attempt(compile_pattern, &tight, &err)) {
            refusals++;
            assert_int_equal(err.kind, ERR_UNAVAILABLE);
            assert_null(strstr(err.message, "bad regular"));
        }
        arena_free(&tight);
    }
    assert_true(refusals > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(long_copies_stop, free_arena),
        cmocka_unit_test_teardown(a_wait_for_packing_stops, free_arena),
        cmocka_unit_test(a_refusal_of_memory_is_no_bad_pattern)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
