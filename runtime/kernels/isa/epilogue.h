/* The part of an epilogue that runs in registers. */
#pragma once

#include "runtime/kernels/isa/vec.h"
#include "runtime/kernels/product/epilogue.h"

/* Finishes the n <= VEC_LANES outputs from (row, column), all but the program. Pass a local copy
 * of the epilogue, so that the compiler knows that stores do not change it. */
VEC_INLINE vf epilogue_vector(const Epilogue *e, vf x, size_t row, size_t column, size_t n)
{
    if (e->offset)
        x += vf_load_n(e->offset + column, n);
    if (e->scale)
        x = vf_rounded_product(x, vf_load_n(e->scale + column, n));
    if (e->bias)
        x += vf_load_n(e->bias + column, n);
    if (e->residual)
        x += vf_load_n(e->residual + row * e->residual_stride + column, n);
    if (e->clamps)
        x = vf_clamp(x, vf_set(e->low), vf_set(e->high));
    return e->gate ? x * vf_load_n(e->gate + row * e->gate_stride + column, n) : x;
}
