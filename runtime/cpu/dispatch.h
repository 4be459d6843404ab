/* Run-time choice of instruction set.
 *
 * A family of kernels is a struct of function pointers. Its header says
 *     KERNEL_FAMILY(GemmKernels, gemm_kernels)
 * its file in isa/ defines
 *     const GemmKernels ISA_NAME(gemm_kernels) = {...};
 * and callers write gemm_kernels()->tile(...). */
#pragma once

#include <stdbool.h>

typedef enum KernelIsa {
    KERNEL_ISA_PORTABLE,
    KERNEL_ISA_NEON,
    KERNEL_ISA_AVX2,
    KERNEL_ISA_AVX512,
    KERNEL_ISA_COUNT
} KernelIsa;

/* Set before main: the one that INFERD_ISA names if the CPU has it, else the widest. */
extern KernelIsa kernel_isa;

const char *kernel_isa_name(KernelIsa isa);
bool kernel_isa_supported(KernelIsa isa);

/* Returns false if the CPU lacks `isa`. Weights packed before a switch are useless after it. */
bool kernel_isa_select(KernelIsa isa);

/* The value of INFERD_ISA if it could not be honoured, else NULL. */
const char *kernel_isa_refused(void);

#if defined(__x86_64__)
#define KERNEL_TABLES(name) name##_portable, name##_avx2, name##_avx512
#define KERNEL_CHOICE(name)                           \
    (kernel_isa == KERNEL_ISA_AVX512 ? &name##_avx512 \
     : kernel_isa == KERNEL_ISA_AVX2 ? &name##_avx2   \
                                     : &name##_portable)
#elif defined(__aarch64__)
#define KERNEL_TABLES(name) name##_portable, name##_neon
#define KERNEL_CHOICE(name) (kernel_isa == KERNEL_ISA_NEON ? &name##_neon : &name##_portable)
#else
#define KERNEL_TABLES(name) name##_portable
#define KERNEL_CHOICE(name) (&name##_portable)
#endif

#define KERNEL_FAMILY(Type, name)          \
    extern const Type KERNEL_TABLES(name); \
    static inline const Type *name(void)   \
    {                                      \
        return KERNEL_CHOICE(name);        \
    }

#define ISA_PASTE(name, isa) name##_##isa
#define ISA_EXPAND(name, isa) ISA_PASTE(name, isa)
#define ISA_NAME(name) ISA_EXPAND(name, ISA)
