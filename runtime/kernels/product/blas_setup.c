/* Configures OpenBLAS, which reads its environment in a constructor of its own. Ours runs first
 * because it has a priority and the library is linked statically. */
#include <stdlib.h>

#include "runtime/cpu/dispatch.h"

__attribute__((constructor(101))) static void configure_openblas(void)
{
    /* Its threads would block no signals, ignore the cgroup quota and serialise callers. */
    setenv("OPENBLAS_NUM_THREADS", "1", 1);

    /* It knows Intel CPUs by model number, and gives those newer than itself SSE3 kernels. */
    if (kernel_isa_supported(KERNEL_ISA_AVX512))
        setenv("OPENBLAS_CORETYPE", "SkylakeX", 0);
    else if (kernel_isa_supported(KERNEL_ISA_AVX2))
        setenv("OPENBLAS_CORETYPE", "Haswell", 0);
}
