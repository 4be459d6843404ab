#include <cblas.h>
#include <dirent.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "ir/ops/shared/blas.h"
#include "ir/support/clock.h"
#include "ir/support/error.h"
#include "ir/support/stop.h"
#include "tests/unit/kernel_check.h"

static void openblas_starts_no_thread(void **state)
{
    (void)state;
    DIR *threads = opendir("/proc/self/task");
    assert_non_null(threads);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(threads));)
        count += entry->d_name[0] != '.';
    closedir(threads);
    assert_int_equal(count, 1);
    assert_int_equal(openblas_get_num_threads(), 1);
}

/* The serial variant gives wrong results to concurrent callers. */
static void openblas_is_the_threaded_variant(void **state)
{
    (void)state;
    assert_int_not_equal(openblas_get_parallel(), OPENBLAS_SEQUENTIAL);
}

static void openblas_takes_the_kernels_named(void **state)
{
    (void)state;
    const char *named = getenv("OPENBLAS_CORETYPE");
    assert_true(named || !kernel_isa_supported(KERNEL_ISA_AVX2));
    if (named)
        assert_int_equal(strcasecmp(openblas_get_corename(), named), 0);
}

void *blas_memory_alloc(int purpose);
void blas_memory_free(void *buffer);

enum { SIDE = 128 }; /* too large for the kernels that need no buffer */

static void multiply(void *context)
{
    static double a[SIDE * SIDE] = {3}, c[SIDE * SIDE];
    blas_multiply(DT_F64, SIDE, SIDE, SIDE, (BlasMatrix){a, SIDE}, (BlasMatrix){a, SIDE}, 0,
                  (BlasMatrix){c, SIDE});
    *(double *)context = c[0];
}

static void *free_later(void *buffer)
{
    usleep(20000);
    blas_memory_free(buffer);
    return NULL;
}

static void a_caller_too_many_waits_for_a_buffer_or_its_deadline(void **state)
{
    (void)state;
    void *held[BLAS_MOST_CALLERS];
    for (int i = 0; i < BLAS_MOST_CALLERS; i++)
        held[i] = blas_memory_alloc(0);
    double product = 0;
    Error err;
    Stop stop = {clock_ns() + 20000000};
    stop_watch(&stop);
    assert_false(attempt(multiply, &product, &err));
    assert_int_equal(err.kind, ERR_DEADLINE);
    stop_watch(NULL);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, free_later, held[0]), 0);
    assert_true(attempt(multiply, &product, &err) && product == 9);
    pthread_join(thread, NULL);
    for (int i = 1; i < BLAS_MOST_CALLERS; i++)
        blas_memory_free(held[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(openblas_starts_no_thread),
        cmocka_unit_test(openblas_is_the_threaded_variant),
        cmocka_unit_test(openblas_takes_the_kernels_named),
        cmocka_unit_test(a_caller_too_many_waits_for_a_buffer_or_its_deadline)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
