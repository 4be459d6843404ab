/* What the tests of kernels share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runtime/kernels/product/gemm.h"

/* Runs the tests once for each instruction set that the CPU has, with a pool of three threads.
 * Returns the failures. */
int run_for_each_isa(const struct CMUnitTest *tests, size_t count);
#define RUN_FOR_EACH_ISA(tests) run_for_each_isa(tests, sizeof(tests) / sizeof((tests)[0]))

/* Seeded. Below `limit`, and in [-1, 1). */
size_t random_below(size_t limit);
float random_float(void);

/* Memory that ends at an unreadable page, so that any access past it faults, even one that the
 * sanitizers cannot see. It lasts until guarded_free_all. */
void *guarded_bytes(size_t bytes);
float *guarded_floats(size_t count); /* random */
void guarded_free_all(void);

/* On the pool, with guarded scratch memory of just the size that it asks for. */
void gemm_with_scratch(Gemm g);

/* A sum after all of an epilogue but its program. */
double plain_epilogue(const Epilogue *e, double sum, size_t row, size_t column);

/* NaN and the infinities must match exactly. */
bool is_close(double got, double wanted, double tolerance);
#define assert_close(got, wanted, tolerance)                                    \
    do {                                                                        \
        if (!is_close(got, wanted, tolerance))                                  \
            fail_msg("got %.9g, wanted %.9g", (double)(got), (double)(wanted)); \
    } while (0)
