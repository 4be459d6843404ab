/* For kernels that hold one vector of channels for each of a few adjacent pixels. */
#pragma once

#include "runtime/kernels/isa/vec.h"
#include "runtime/kernels/product/epilogue.h"

#define EACH_PIXEL(r) \
    UNROLL            \
    for (size_t r = 0; r < pixels; r++)

/* Finishes and stores n channels of the first out->rows pixels, all but the program. */
VEC_INLINE void epilogue_store_pixels(const Epilogue *e, const Block *out, vf *sum, size_t pixels,
                                      size_t channel, size_t n)
{
    size_t column = out->column + channel;
    if (e->scale) {
        if (e->offset) {
            vf offset = vf_load_n(e->offset + column, n);
            EACH_PIXEL(r)
            sum[r] += offset;
        }
        vf scale = vf_load_n(e->scale + column, n);
        EACH_PIXEL(r)
        sum[r] = vf_rounded_product(sum[r], scale);
    }
    if (e->bias) {
        vf bias = vf_load_n(e->bias + column, n);
        EACH_PIXEL(r)
        sum[r] += bias;
    }
    if (e->residual) {
        EACH_PIXEL(r)
        if (r < out->rows)
            sum[r] += vf_load_n(e->residual + (out->row + r) * e->residual_stride + column, n);
    }
    if (e->clamps) {
        EACH_PIXEL(r)
        sum[r] = vf_clamp(sum[r], vf_set(e->low), vf_set(e->high));
    }
    if (e->gate) {
        EACH_PIXEL(r)
        if (r < out->rows)
            sum[r] *= vf_load_n(e->gate + (out->row + r) * e->gate_stride + column, n);
    }
    float *to = out->data + channel;
    EACH_PIXEL(r)
    if (r < out->rows)
        vf_store_n(to + r * out->stride, sum[r], n);
}
