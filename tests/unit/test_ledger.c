/* The ledger, the pool of freed blocks, and the caches that compile each key once. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* ours takes an Error */

#include <sched.h>

#include "ir/support/ledger.h"
#include "ir/support/spares.h"
#include "ir/support/stop.h"
#include "runtime/plan/cache.h"

static const size_t mib = 1 << 20;

static int reset_ledger(void **state)
{
    (void)state;
    ledger.limit = SIZE_MAX;
    ledger_share_with_models(0, 0);
    mem_trim();
    return ledger.used || all_models.used;
}

static void limits_follow_the_models(void **state)
{
    (void)state;
    Error err;
    Budget half = {"half", SIZE_MAX, ERR_QUOTA, &ledger, .share = 0.5};
    ledger_share_with_models(100, 10);
    budget_take(&all_models, 40);
    assert_false(budget_try_take(&half, 31, &err));
    assert_int_equal(err.kind, ERR_QUOTA);
    assert_false(budget_try_take(&ledger, 61, &err));
    assert_int_equal(err.kind, ERR_UNAVAILABLE);
    budget_take(&all_sessions, 30);
    budget_take(&all_models, 200);
    assert_int_equal(budget_limit(&ledger), 30 + 10);
    assert_int_equal(budget_limit(&half), 5);
    budget_return(&all_sessions, 30);
    budget_return(&all_models, 240);
    assert_int_equal(budget_limit(&half), 50);
}

static void freed_blocks_are_split_joined_and_bounded(void **state)
{
    (void)state;
    char *whole = pages_map(8 * mib, 0);
    spares_give(whole, 8 * mib);
    assert_ptr_equal(spares_take(3 * mib), whole);
    assert_ptr_equal(spares_take(mib), whole + 3 * mib);
    spares_give(whole, 3 * mib);
    assert_null(spares_take(5 * mib));
    spares_give(whole + 3 * mib, mib);
    assert_ptr_equal(spares_take(8 * mib), whole);
    spares_give(whole, 8 * mib);

    ledger.limit = 10 * mib;
    budget_take(&ledger, 7 * mib);
    assert_int_equal(ledger_make_room(7 * mib), 0);
    assert_int_equal(spares_bytes(), 3 * mib);
    budget_return(&ledger, 7 * mib);
}

typedef struct {
    Cache *cache;
    int64_t key;
    size_t bytes;
    Budget budget;
    Arena holder;
    Stop stop;
    atomic_bool is_held_up, has_begun;
    CacheEntry *entry;
    Error err;
} Asker;

#define ASKER(in, word, size, limit)        \
    {                                       \
        in, word, size,                     \
        {                                   \
            "one run", limit, ERR_TOO_LARGE \
        }                                   \
    }

static void fill(CacheEntry *entry, void *context)
{
    Asker *asker = context;
    asker->has_begun = true;
    while (asker->is_held_up)
        sched_yield();
    entry->payload = arena_buffer(&entry->arena, asker->bytes, 1);
}

static void ask_or_raise(void *context)
{
    Asker *a = context;
    a->entry = cache_fill(a->cache, (CacheKey){&a->key, 1}, &(CacheFiller){fill, a}, &a->holder);
}

static void *ask(void *context)
{
    Asker *asker = context;
    asker->holder.budget = &asker->budget;
    Stop *outer = stop_watch(&asker->stop);
    attempt(ask_or_raise, asker, &asker->err);
    stop_watch(outer);
    return asker->entry;
}

static void the_oldest_idle_entries_of_any_cache_make_room(void **state)
{
    (void)state;
    Cache caches[2] = {0};
    Asker askers[4];
    ledger.limit = 5 * mib;
    for (int i = 0; i < 4; i++) {
        if (i < 2)
            cache_init(&caches[i], SIZE_MAX);
        askers[i] = (Asker)ASKER(&caches[i % 2], i, mib, SIZE_MAX);
        assert_non_null(ask(&askers[i]));
        if (i > 0)
            arena_free(&askers[i].holder);
    }
    Error err;
    assert_false(budget_try_take(&ledger, 6 * mib, &err));
    assert_int_equal(cache_usage(&caches[0]).count + cache_usage(&caches[1]).count, 4);
    assert_true(budget_try_take(&ledger, mib, &err));
    for (int i = 0; i < 4; i++)
        assert_int_equal(
            !cache_find(&caches[i % 2], (CacheKey){&askers[i].key, 1}, &askers->holder), i == 1);
    budget_return(&ledger, mib);
    arena_free(&askers->holder);
    cache_destroy(&caches[0]);
    cache_destroy(&caches[1]);
}

static void a_waiter_has_its_own_deadline_and_limits(void **state)
{
    (void)state;
    Cache cache = {0};
    cache_init(&cache, SIZE_MAX);
    Asker askers[] = {ASKER(&cache, 7, mib, mib / 2), ASKER(&cache, 7, mib, 2 * mib),
                      ASKER(&cache, 7, mib, 2 * mib), ASKER(&cache, 7, mib, 2 * mib),
                      ASKER(&cache, 7, mib, 2 * mib)};
    Asker *first = &askers[0], *late = &askers[3], *gone = &askers[4];
    pthread_t threads[3];
    first->is_held_up = true;
    for (int i = 0; i < 3; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, ask, &askers[i]), 0);
        while (!first->has_begun)
            sched_yield();
    }
    late->stop.deadline_ns = 1;
    assert_true(!ask(late) && late->err.kind == ERR_DEADLINE);
    gone->stop.cancelled = &first->is_held_up;
    assert_true(!ask(gone) && gone->err.kind == ERR_CANCELLED);

    first->is_held_up = false;
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    assert_true(!first->entry && first->err.kind == ERR_TOO_LARGE);
    assert_true(askers[1].entry && askers[1].entry == askers[2].entry);
    assert_int_equal(askers[1].has_begun + askers[2].has_begun, 1);
    for (size_t i = 0; i < COUNT_OF(askers); i++)
        arena_free(&askers[i].holder);
    cache_destroy(&cache);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(limits_follow_the_models, reset_ledger),
        cmocka_unit_test_teardown(freed_blocks_are_split_joined_and_bounded, reset_ledger),
        cmocka_unit_test_teardown(the_oldest_idle_entries_of_any_cache_make_room, reset_ledger),
        cmocka_unit_test_teardown(a_waiter_has_its_own_deadline_and_limits, reset_ledger)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
