#include <cblas.h>
#include <dirent.h>
#include <stdlib.h>
#include <strings.h>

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

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(openblas_starts_no_thread),
                                       cmocka_unit_test(openblas_is_the_threaded_variant),
                                       cmocka_unit_test(openblas_takes_the_kernels_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
