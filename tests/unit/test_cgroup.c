/* Limits and cache sizes read from made-up file systems. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "runtime/cpu/cgroup.h"
#include "runtime/cpu/cpu.h"

typedef struct {
    const char *path, *text; /* a folder if there is no text */
} Entry;

static size_t limit_of(size_t (*read_limit)(const char *, const char *), const Entry *entries,
                       size_t count)
{
    char root[] = "/tmp/inferd-cgroup-XXXXXX", path[256];
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < count; i++) {
        snprintf(path, sizeof path, "%s/%s", root, entries[i].path);
        FILE *file = entries[i].text ? fopen(path, "w") : NULL;
        assert_true(file ? fputs(entries[i].text, file) >= 0 && fclose(file) == 0
                         : mkdir(path, 0700) == 0);
    }
    snprintf(path, sizeof path, "%s/member", root);
    size_t limit = read_limit(path, root);
    for (size_t i = count; i-- > 0; remove(path))
        snprintf(path, sizeof path, "%s/%s", root, entries[i].path);
    remove(root);
    return limit;
}

#define LIMIT(read, ...) \
    limit_of(read, (Entry[]){__VA_ARGS__}, sizeof((Entry[]){__VA_ARGS__}) / sizeof(Entry))
#define CORES(...) LIMIT(cgroup_cpu_limit, __VA_ARGS__)
#define BYTES(...) LIMIT(cgroup_memory_limit, __VA_ARGS__)

static void cpu_quotas(void **state)
{
    (void)state;
    assert_true(CORES({"member", "0::/\n"}, {"cpu.max", "max 100000\n"}) == SIZE_MAX);
    assert_true(CORES({"cpu.max", "100000 100000\n"}) == SIZE_MAX);
    assert_int_equal(CORES({"member", "0::/\n"}, {"cpu.max", "50000 100000\n"}), 1);
    assert_int_equal(CORES({"member", "0::/pod/box\n"}, {"pod"}, {"pod/box"},
                           {"pod/cpu.max", "250000 100000\n"},
                           {"pod/box/cpu.max", "800000 100000\n"}),
                     2);
    assert_int_equal(CORES({"member", "5:memory:/a\n4:cpu,cpuacct:/docker/abc\n"}, {"cpu,cpuacct"},
                           {"cpu,cpuacct/cpu.cfs_quota_us", "300000\n"},
                           {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"}),
                     3);
}

static void memory_limits_of_version_2(void **state)
{
    (void)state;
    assert_true(BYTES({"member", "0::/\n"}, {"memory.max", "max\n"}) == SIZE_MAX);
    assert_int_equal(BYTES({"member", "0::/\n"}, {"memory.max", "536870912\n"}), 512 << 20);
    assert_int_equal(BYTES({"member", "0::/slice/unit\n"}, {"slice"}, {"slice/unit"},
                           {"slice/other"}, {"slice/other/memory.max", "100\n"},
                           {"slice/memory.max", "max\n"}, {"slice/unit/memory.max", "5000\n"}),
                     5000);
    assert_int_equal(BYTES({"member", "0::/pod/box\n"}, {"pod"}, {"pod/box"},
                           {"pod/memory.max", "3000\n"}, {"pod/box/memory.max", "5000\n"}),
                     3000);
    assert_int_equal(
        BYTES({"member", "0::/\n"}, {"memory.max", "5000\n"}, {"memory.high", "4000\n"}), 4000);
}

static void memory_limits_of_version_1(void **state)
{
    (void)state;
    assert_int_equal(BYTES({"member", "5:cpu:/b\n4:memory:/a\n0::/\n"}, {"memory"}, {"memory/a"},
                           {"memory/b"}, {"memory/b/memory.limit_in_bytes", "100\n"},
                           {"memory/memory.limit_in_bytes", "9223372036854771712\n"},
                           {"memory/a/memory.limit_in_bytes", "8589934592\n"}),
                     (size_t)8 << 30);
    assert_int_equal(BYTES({"member", "4:memory:/docker/abc\n"}, {"memory"},
                           {"memory/memory.limit_in_bytes", "5000\n"}),
                     5000);
}

static Cpu described;

static size_t read_caches(const char *membership, const char *root)
{
    (void)membership;
    described = (Cpu){1, 2};
    cpu_read_caches(&described, root);
    return described.l2_bytes;
}

#define CACHE(index, level, size)                          \
    {"index" index}, {"index" index "/level", level "\n"}, \
    {                                                      \
        "index" index "/size", size "\n"                   \
    }

static void cache_sizes(void **state)
{
    (void)state;
    assert_int_equal(LIMIT(read_caches, CACHE("0", "1", "48K"), CACHE("1", "1", "32K"),
                           CACHE("2", "2", "1280K"), CACHE("3", "3", "55296K")),
                     1280 << 10);
    assert_int_equal(described.l1_bytes, 48 << 10);
    assert_int_equal(LIMIT(read_caches, CACHE("0", "1", "1K"), CACHE("2", "2", "16384K")), 2 << 20);
    assert_int_equal(described.l1_bytes, 16 << 10);
    assert_int_equal(LIMIT(read_caches, {"index0"}, CACHE("2", "2", "0K")), 2);
    assert_int_equal(described.l1_bytes, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(cpu_quotas), cmocka_unit_test(cache_sizes),
                                       cmocka_unit_test(memory_limits_of_version_2),
                                       cmocka_unit_test(memory_limits_of_version_1)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
