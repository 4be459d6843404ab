#include "runtime/cpu/cpu.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cpu/cgroup.h"
#include "runtime/cpu/sizes.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

/* A hypervisor may report anything, and a larger L2 than this is shared by several cores. */
enum { LEAST_L1 = 16 << 10, MOST_L1 = 128 << 10, LEAST_L2 = 256 << 10, MOST_L2 = 2 << 20 };

Cpu cpu = {.l1_bytes = 32 << 10, .l2_bytes = 512 << 10, .hand_off = 1 << 14};

void cpu_read_caches(Cpu *description, const char *folder)
{
    enum { MOST_CACHES = 4 };
    /* Backwards, as Linux lists a level's data cache before its instruction cache. */
    for (int index = MOST_CACHES - 1; index >= 0; index--) {
        char cache[PATH_MAX];
        long level[2], kibibytes[2];
        snprintf(cache, sizeof cache, "%s/index%d", folder, index);
        sysfs_numbers(cache, "level", level);
        sysfs_numbers(cache, "size", kibibytes);
        if (kibibytes[0] <= 0)
            continue;
        size_t bytes = size_min((size_t)kibibytes[0], MOST_L2 >> 10) << 10;
        if (level[0] == 1)
            description->l1_bytes = size_min(size_max(bytes, LEAST_L1), MOST_L1);
        else if (level[0] == 2)
            description->l2_bytes = size_max(bytes, LEAST_L2);
    }
}

static void find_dot_products(void)
{
#if defined(__x86_64__)
    enum { AVX_VNNI = 1 << 4 };
    unsigned features, unused;
    __builtin_cpu_init();
    cpu.has_dot[KERNEL_ISA_AVX512] = __builtin_cpu_supports("avx512vnni");
    cpu.has_dot[KERNEL_ISA_AVX2] =
        __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & AVX_VNNI;
#elif defined(__aarch64__)
    cpu.has_dot[KERNEL_ISA_NEON] = getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#endif
}

__attribute__((constructor)) static void describe_cpu(void)
{
    cpu_read_caches(&cpu, "/sys/devices/system/cpu/cpu0/cache");
    const char *dot = getenv("INFERD_INT8_DOT");
    if (!dot || strcmp(dot, "0") != 0)
        find_dot_products();
}
