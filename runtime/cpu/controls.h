/* The few CPU controls that code outside isa/ needs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t FloatMode;

#if defined(__x86_64__)
enum { FLOAT_MODE_FLUSH = 0x8040 }; /* FTZ and DAZ */

static inline FloatMode cpu_float_mode(void)
{
    return __builtin_ia32_stmxcsr();
}

static inline void cpu_write_float_mode(FloatMode mode)
{
    __builtin_ia32_ldmxcsr((unsigned)mode);
}

static inline void cpu_relax(void)
{
    __builtin_ia32_pause();
}
#elif defined(__aarch64__)
enum { FLOAT_MODE_FLUSH = 1 << 24 }; /* FPCR.FZ */

static inline FloatMode cpu_float_mode(void)
{
    FloatMode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void cpu_write_float_mode(FloatMode mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

static inline void cpu_relax(void)
{
    __asm__ volatile("isb");
}
#else
enum { FLOAT_MODE_FLUSH = 0 };

static inline FloatMode cpu_float_mode(void)
{
    return 0;
}

static inline void cpu_write_float_mode(FloatMode mode)
{
    (void)mode;
}

static inline void cpu_relax(void)
{
}
#endif

/* Chooses whether this thread treats denormals as zero. Returns the choice to restore. */
static inline FloatMode cpu_set_flush(bool flush)
{
    FloatMode saved = cpu_float_mode();
    FloatMode wanted = flush ? saved | FLOAT_MODE_FLUSH : saved & ~(FloatMode)FLOAT_MODE_FLUSH;
    if (wanted != saved)
        cpu_write_float_mode(wanted);
    return saved;
}

static inline void cpu_restore(FloatMode saved)
{
    cpu_set_flush((saved & FLOAT_MODE_FLUSH) != 0);
}

/* Also takes the line from any other core's cache. */
static inline void cpu_prefetch_for_write(const float *address)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(address));
#else
    __builtin_prefetch(address, 1);
#endif
}
