/* The micro-kernel of every matrix product, and the packing that feeds it. */
#include "runtime/kernels/product/gemm.h"

#include "runtime/kernels/isa/epilogue.h"
#include "runtime/kernels/rows/move.h"

/* Six rows by this many vectors of sums fill three quarters of the registers. */
#define VECTORS (VEC_REGISTERS / 8)
#define PANEL ((size_t)VECTORS * VEC_LANES)

/* Values of k in one turn of the inner loop. */
#if defined(ISA_portable)
#define UNROLLED_K 1
#else
#define UNROLLED_K 4
#endif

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

VEC_INLINE void add_products(vf sum[GEMM_ROWS][VECTORS], const float *const a[GEMM_ROWS], size_t k,
                             const float *b, size_t rows, size_t vectors)
{
    vf weights[VECTORS];
    UNROLL
    for (size_t v = 0; v < vectors; v++)
        weights[v] = vf_load(b + v * VEC_LANES);
    UNROLL
    for (size_t r = 0; r < rows; r++) {
        vf x = vf_set(a[r][k]);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            sum[r][v] = add_product(sum[r][v], x, weights[v]);
    }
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
    prefetch_rows(out->data, out->stride, rows, vectors);
    if (e && e->residual)
        prefetch_rows(e->residual + out->row * e->residual_stride + out->column, e->residual_stride,
                      rows, vectors);
    for (size_t i = 0; e && e->program && i < e->program->count; i++) {
        const Instruction *instruction = &e->program->instructions[i];
        const Operand *x =
            instruction->opcode == OPCODE_LOAD ? &e->operands[instruction->in[0]] : NULL;
        if (x && x->row_stride && x->column_stride == 1)
            prefetch_rows((const float *)x->data + out->row * x->row_stride + out->column,
                          x->row_stride, rows, vectors);
    }
}

VEC_INLINE void tile_of(const GemmTile *t, size_t rows, size_t vectors)
{
    size_t last = t->out.columns - (vectors - 1) * VEC_LANES;
    vf sum[GEMM_ROWS][VECTORS];
    EACH_SUM(r, v)
    sum[r][v] = vf_zero();
    if (t->accumulate) {
        EACH_SUM(r, v)
        sum[r][v] = load_columns(t->out.data + r * t->out.stride, v, vectors, last);
    }

    if (t->depth >= PREFETCH_DEPTH && t->prefetch_pitch)
        prefetch_ends(t, rows, vectors);

    const float *b = t->b;
    uintptr_t prefetch = t->prefetch;
    const size_t depth = t->depth, b_stride = t->b_stride, span = t->prefetch_pitch * UNROLLED_K;
    for (size_t tap = 0; tap < t->taps; tap++) {
        const float *a[GEMM_ROWS];
        UNROLL
        for (size_t r = 0; r < rows; r++)
            a[r] = t->a[tap * GEMM_ROWS + r];
        size_t k = 0;
        for (; k + UNROLLED_K <= depth; k += UNROLLED_K, prefetch += span) {
            prefetch_span(prefetch, span);
            UNROLL
            for (size_t i = 0; i < UNROLLED_K; i++, b += b_stride)
                add_products(sum, a, k + i, b, rows, vectors);
        }
        for (; k < depth; k++, b += b_stride, prefetch += span / UNROLLED_K) {
            prefetch_span(prefetch, span / UNROLLED_K);
            add_products(sum, a, k, b, rows, vectors);
        }
    }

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

#define EACH_HEIGHT(X, vectors) \
    X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if VECTORS == 4
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2) EACH_HEIGHT(X, 3) EACH_HEIGHT(X, 4)
#else
#define EACH_SHAPE(X) EACH_HEIGHT(X, 1) EACH_HEIGHT(X, 2)
#endif
#define DEFINE_TILE(rows, vectors)                         \
    static void tile_##rows##x##vectors(const GemmTile *t) \
    {                                                      \
        tile_of(t, rows, vectors);                         \
    }
#define NAME_TILE(rows, vectors) tile_##rows##x##vectors,

EACH_SHAPE(DEFINE_TILE)

static void tile(const GemmTile *t)
{
    static void (*const shapes[])(const GemmTile *) = {EACH_SHAPE(NAME_TILE)};
    shapes[(t->out.columns - 1) / VEC_LANES * GEMM_ROWS + t->out.rows - 1](t);
}

VEC_INLINE void wide_row_of(const GemmTile *t, size_t rows)
{
    const size_t vectors = VECTORS, depth = t->depth; /* each row of sums is for one panel */
    vf sum[GEMM_ROWS][VECTORS];
    EACH_SUM(r, v)
    sum[r][v] = t->accumulate ? vf_load(t->out.data + r * PANEL + v * VEC_LANES) : vf_zero();
    const float *a = t->a[0], *b = t->b;
    for (size_t k = 0; k < depth; k++, b += PANEL) {
        vf x = vf_set(a[k]);
        UNROLL
        for (size_t r = 0; r < rows; r++)
            UNROLL
        for (size_t v = 0; v < vectors; v++)
            sum[r][v] = add_product(sum[r][v], x, vf_load(b + r * depth * PANEL + v * VEC_LANES));
    }
    GemmTile part = *t;
    UNROLL
    for (size_t r = 0; r < rows; r++, part.out.column += PANEL) {
        if (part.epilogue)
            finish_sums(&part, sum + r, 1, vectors, VEC_LANES);
        UNROLL
        for (size_t v = 0; v < vectors; v++)
            vf_store(part.out.data + r * PANEL + v * VEC_LANES, sum[r][v]);
    }
}

static void wide_row(const GemmTile *t)
{
    UNROLL
    for (size_t panels = 2; panels <= GEMM_ROWS; panels++)
        if (t->out.columns == panels * PANEL)
            wide_row_of(t, panels);
}

static void finish(const Epilogue *epilogue, const Block *block)
{
    const Epilogue e = *epilogue;
    const Block b = *block;
    for (size_t r = 0; r < b.rows; r++) {
        for (size_t j = 0; j < b.columns; j += VEC_LANES) {
            size_t n = size_min(VEC_LANES, b.columns - j);
            float *p = b.data + r * b.stride + j;
            vf_store_n(p, epilogue_vector(&e, vf_load_n(p, n), b.row + r, b.column + j, n), n);
        }
    }
}

static void pack_panel(float *panel, const float *b, size_t k_stride, size_t n_stride, size_t k,
                       size_t columns)
{
    size_t width = round_up(columns, VEC_LANES);
    if (n_stride == 1) {
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j < columns; j += VEC_LANES)
                vf_store(panel + i * width + j,
                         vf_load_n(b + i * k_stride + j, size_min(VEC_LANES, columns - j)));
    } else if (k_stride == 1) {
        for (size_t i = 0; i < k && columns < width; i++)
            vf_store(panel + (i + 1) * width - VEC_LANES, vf_zero());
        move_kernels()->transpose(panel, width, b, n_stride, columns, k);
    } else {
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j < width; j++)
                panel[i * width + j] = j < columns ? b[i * k_stride + j * n_stride] : 0;
    }
}

static double burn(size_t rounds)
{
    enum { SUMS = GEMM_ROWS * VECTORS };
    volatile float opaque = 0.5F;
    vf sum[SUMS], factor = vf_set(opaque);
    UNROLL
    for (size_t i = 0; i < SUMS; i++)
        sum[i] = vf_set(opaque);
    for (size_t round = 0; round < rounds; round++) {
        UNROLL
        for (size_t i = 0; i < SUMS; i++)
            sum[i] = vf_fma(sum[i], factor, factor);
    }
    UNROLL
    for (size_t i = 0; i < SUMS; i++)
        factor += sum[i];
    opaque = vf_sum(factor);
    return 2.0 * VEC_LANES * SUMS * (double)rounds;
}

const GemmKernels ISA_NAME(gemm_kernels) = {VEC_LANES, PANEL,      tile, wide_row,
                                            finish,    pack_panel, burn};
