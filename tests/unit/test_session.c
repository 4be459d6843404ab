/* A transaction that runs out of memory, at any allocation, leaves the session as it was. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail /* ours takes an Error */

#include "runtime/session/store.h"

typedef struct {
    SessionStore *store;
    Arena holder;
    Session *session;
    TransactionBody body;
} Fixture;

static float numbers[3 * 4096] = {1};
static const Tensor rows = {DT_F32, {2, {3, 4096}}, numbers};
static const Ints indices = {(const int64_t[]){0, 7, 40}, 3};

static void set_up(Transaction *t, void *context)
{
    (void)context;
    TensorArraySpec spec = {DT_F32, 0, UNKNOWN_SHAPE, .dynamic_size = true,
                            .clear_after_read = true};
    tensor_array_write(&t->journal, session_create_array(t, "a", &spec), 1, &rows);
}

static void use_everything(Transaction *t, void *context)
{
    (void)context;
    Journal *journal = &t->journal;
    TensorArray *a = session_array(t, "a");
    Tensor value = tensor_array_read(journal, a, 1);
    tensor_array_scatter(journal, a, indices, &value);
    TensorArray *gradient = session_gradient(t, a, "g", &SCALAR_SHAPE);
    for (int i = 0; i < 2; i++)
        tensor_array_scatter(journal, gradient, indices, &value);
    assert_true(((float *)tensor_array_gather(journal, gradient, indices).data)[0] == 2);
    session_claim_source(t, "g");
    session_delete_source(t, "g");
    session_close_array(t, "a");
}

static void apply(void *context)
{
    Fixture *f = context;
    if (!f->session)
        f->session = session_create(f->store, &f->holder, NULL, 60);
    Arena *arena = arena_child(&f->holder);
    session_apply(f->session, arena, f->body, NULL);
    arena_free(arena);
}

static void failed_transactions_change_nothing(void **state)
{
    (void)state;
    Error err;
    SessionLimits limits = {4, 4, 100, 4, 1 << 20, 1 << 20};
    Fixture f = {session_store_try_new(&limits, &err), .body = set_up};
    assert_true(attempt(apply, &f, &err));
    size_t bytes = session_store_stats(f.store).bytes;

    f.body = use_everything;
    long failures = 0;
    for (;; failures++) {
        mem_fail_after(failures);
        bool succeeded = attempt(apply, &f, &err);
        mem_fail_after(-1);
        if (succeeded)
            break;
        assert_int_equal(err.kind, ERR_NO_MEMORY);
        assert_int_equal(session_store_stats(f.store).bytes, bytes);
        const TensorArray *a = f.session->arrays->array;
        assert_true(a->spec.size == 2 && a->spec.dynamic_size && a->flow == 1 && !a->closed);
        assert_true(!f.session->arrays->next && !f.session->sources);
    }
    assert_true(failures > 10);
    arena_free(&f.holder);
    assert_int_equal(session_store_stats(f.store).bytes, 0);
    session_store_free(f.store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(failed_transactions_change_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
