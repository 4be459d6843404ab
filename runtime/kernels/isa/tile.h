/* What the micro-kernels of products share: the shape of a tile, and its way into C. */
#pragma once

#include "runtime/kernels/isa/vec.h"
#include "runtime/kernels/product/gemm.h"

/* Six rows by this many vectors of sums fill three quarters of the registers. */
#if VEC_REGISTERS == 32
#define VECTORS 4
#else
#define VECTORS 2
#endif
#define PANEL ((size_t)VECTORS * VEC_LANES)

enum { PREFETCH_DEPTH = 64 };

#define EACH_SUM(r, v)                   \
    UNROLL                               \
    for (size_t v = 0; v < vectors; v++) \
        UNROLL                           \
    for (size_t r = 0; r < rows; r++)

/* Only a tile's last vector can be partial. */
VEC_INLINE vf load_columns(const float *p, size_t v, size_t vectors, size_t last)
{
    return v + 1 < vectors ? vf_load(p + v * VEC_LANES) : vf_load_n(p + v * VEC_LANES, last);
}

VEC_INLINE void finish_sums(const GemmTile *t, vf sum[][VECTORS], size_t rows, size_t vectors,
                            size_t last)
{
    const Epilogue *e = t->epilogue;
    if (e->scale) {
        if (e->offset) {
            EACH_SUM(r, v)
            sum[r][v] += load_columns(e->offset + t->out.column, v, vectors, last);
        }
        EACH_SUM(r, v)
        sum[r][v] =
            vf_rounded_product(sum[r][v], load_columns(e->scale + t->out.column, v, vectors, last));
    }
    if (e->bias) {
        EACH_SUM(r, v)
        sum[r][v] += load_columns(e->bias + t->out.column, v, vectors, last);
    }
    if (e->residual) {
        const float *residual = e->residual + t->out.row * e->residual_stride + t->out.column;
        EACH_SUM(r, v)
        sum[r][v] += load_columns(residual + r * e->residual_stride, v, vectors, last);
    }
    if (e->clamps) {
        EACH_SUM(r, v)
        sum[r][v] = vf_clamp(sum[r][v], vf_set(e->low), vf_set(e->high));
    }
    if (e->gate) {
        const float *gate = e->gate + t->out.row * e->gate_stride + t->out.column;
        EACH_SUM(r, v)
        sum[r][v] *= load_columns(gate + r * e->gate_stride, v, vectors, last);
    }
}

VEC_INLINE void store_sums(const GemmTile *t, vf sum[][VECTORS], size_t rows, size_t vectors)
{
    size_t last = t->out.columns - (vectors - 1) * VEC_LANES;
    if (t->epilogue)
        finish_sums(t, sum, rows, vectors, last);
    float *c = t->out.data;
    const size_t c_stride = t->out.stride;
    if (last == VEC_LANES) {
        EACH_SUM(r, v)
        vf_store(c + r * c_stride + v * VEC_LANES, sum[r][v]);
    } else {
        EACH_SUM(r, v)
        vf_store_n(c + r * c_stride + v * VEC_LANES, sum[r][v], v + 1 < vectors ? VEC_LANES : last);
    }
}

/* For a tile across whole panels. Each row of sums is for one row of A and one panel. */
VEC_INLINE void load_wide_sums(const GemmTile *t, vf sum[][VECTORS], size_t rows, size_t panels)
{
    EACH(p, panels) EACH(r, rows) EACH(v, (size_t)VECTORS)
    {
        const float *c = t->out.data + r * t->out.stride + p * PANEL + v * VEC_LANES;
        sum[p * rows + r][v] = t->accumulate ? vf_load(c) : vf_zero();
    }
}

VEC_INLINE void store_wide_sums(const GemmTile *t, vf sum[][VECTORS], size_t rows, size_t panels)
{
    GemmTile part = *t;
    part.out.columns = PANEL;
    EACH(p, panels)
    {
        store_sums(&part, sum + p * rows, rows, VECTORS);
        part.out.data += PANEL;
        part.out.column += PANEL;
    }
}

VEC_INLINE vf add_product(vf sum, vf a, vf b)
{
#if defined(ISA_avx2) || defined(ISA_avx512)
    /* Given the choice of forms, GCC moves the sums from register to register, and spills. */
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return vf_fma(a, b, sum);
#endif
}

VEC_INLINE void prefetch_rows(const float *first, size_t stride, size_t rows, size_t vectors)
{
    for (size_t r = 0; r < rows; r++)
        prefetch_span((uintptr_t)(first + r * stride), vectors * sizeof(vf));
}

/* The rows of the output and of what the epilogue reads are far apart in memory, where no hardware
 * prefetcher looks. */
VEC_INLINE void prefetch_ends(const GemmTile *t, size_t rows, size_t vectors)
{
    const Epilogue *e = t->epilogue;
    const Block *out = &t->out;
    if (t->depth < PREFETCH_DEPTH || !t->prefetch_pitch)
        return;
    prefetch_rows(out->data, out->stride, rows, vectors);
    if (e && e->residual)
        prefetch_rows(e->residual + out->row * e->residual_stride + out->column, e->residual_stride,
                      rows, vectors);
    if (e && e->gate_stride)
        prefetch_rows(e->gate + out->row * e->gate_stride + out->column, e->gate_stride, rows,
                      vectors);
    for (size_t i = 0; e && e->program && i < e->program->count; i++) {
        const Instruction *instruction = &e->program->instructions[i];
        const Operand *x =
            instruction->opcode == OPCODE_LOAD ? &e->operands[instruction->in[0]] : NULL;
        if (x && x->row_stride && x->column_stride == 1)
            prefetch_rows((const float *)x->data + out->row * x->row_stride + out->column,
                          x->row_stride, rows, vectors);
    }
}

#define EACH_HEIGHT(X, vectors, ...) \
    X(1, vectors, __VA_ARGS__)       \
    X(2, vectors, __VA_ARGS__)       \
    X(3, vectors, __VA_ARGS__)       \
    X(4, vectors, __VA_ARGS__) X(5, vectors, __VA_ARGS__) X(6, vectors, __VA_ARGS__)
#if VECTORS == 4
#define EACH_SHAPE(X, ...)         \
    EACH_HEIGHT(X, 1, __VA_ARGS__) \
    EACH_HEIGHT(X, 2, __VA_ARGS__) EACH_HEIGHT(X, 3, __VA_ARGS__) EACH_HEIGHT(X, 4, __VA_ARGS__)
#else
#define EACH_SHAPE(X, ...) EACH_HEIGHT(X, 1, __VA_ARGS__) EACH_HEIGHT(X, 2, __VA_ARGS__)
#endif
#define DEFINE_SHAPE(rows, vectors, name, body)              \
    static void name##_##rows##x##vectors(const GemmTile *t) \
    {                                                        \
        body(t, rows, vectors);                              \
    }
#define NAME_SHAPE(rows, vectors, name) name##_##rows##x##vectors,

/* Defines name(tile), which runs body(tile, rows, vectors) with those two as constants. */
#define DEFINE_TILE(name, body)                                                           \
    EACH_SHAPE(DEFINE_SHAPE, name, body)                                                  \
    static void name(const GemmTile *t)                                                   \
    {                                                                                     \
        static void (*const shapes[])(const GemmTile *) = {EACH_SHAPE(NAME_SHAPE, name)}; \
        shapes[(t->out.columns - 1) / VEC_LANES * GEMM_ROWS + t->out.rows - 1](t);        \
    }
