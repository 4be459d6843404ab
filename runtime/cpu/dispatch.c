#include "runtime/cpu/dispatch.h"

#include <stdlib.h>
#include <string.h>

KernelIsa kernel_isa;
static const char *refused;

const char *kernel_isa_name(KernelIsa isa)
{
    static const char *const names[KERNEL_ISA_COUNT] = {"portable", "neon", "avx2", "avx512"};
    return names[isa];
}

bool kernel_isa_supported(KernelIsa isa)
{
#if defined(__x86_64__)
    __builtin_cpu_init();
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == KERNEL_ISA_AVX2)
        return avx2;
    if (isa == KERNEL_ISA_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (isa == KERNEL_ISA_NEON)
        return true;
#endif
    return isa == KERNEL_ISA_PORTABLE;
}

bool kernel_isa_select(KernelIsa isa)
{
    if (!kernel_isa_supported(isa))
        return false;
    kernel_isa = isa;
    return true;
}

const char *kernel_isa_refused(void)
{
    return refused;
}

__attribute__((constructor)) static void choose_isa(void)
{
    const char *wanted = getenv("INFERD_ISA");
    for (KernelIsa isa = 0; isa < KERNEL_ISA_COUNT; isa++)
        if (kernel_isa_select(isa) && wanted && strcmp(wanted, kernel_isa_name(isa)) == 0)
            return;
    if (wanted && *wanted)
        refused = wanted;
}
