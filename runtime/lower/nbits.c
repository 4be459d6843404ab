/* MatMulNBits. The weights stay as narrow as the file has them: a few rows of A read them as they
 * are, and more rows share slabs that are expanded for the float GEMM. */
#include "ir/ops/quantized/nbits.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/kernels/product/nbits.h"
#include "runtime/lower/epilogue.h"

enum { FEW_ROWS = 2 * NBITS_ROWS, SLAB_DEPTH = 512, TASK_ROWS = 42 * GEMM_ROWS, WORD_BYTES = 4 };

typedef struct {
    size_t m, n, k, block, blocks, height;
    unsigned bits;
    const uint32_t *words;
    const float *scales, *zero_points;
    Tail *tail;
    int a, y, scratch;
} NBitsProduct;

typedef struct {
    const NBitsProduct *p;
    void *const *operands;
} Work;

/* Codes and scales are both [n][rows] of four bytes, which the GEMM's packing only moves. */
typedef struct {
    size_t rows, n;
} PackedColumns;

static void pack_columns(const void *params, const Tensor *original, void *packed)
{
    const PackedColumns *c = params;
    gemm_pack(packed, original->data, 1, c->rows, c->rows, c->n);
}

static void unpack_columns(const void *params, const void *packed, Tensor *original)
{
    const PackedColumns *c = params;
    gemm_unpack(original->data, packed, 1, c->rows, c->rows, c->n);
}

static const void *packed_columns(Lowering *l, const Expr *constant, PackedColumns c)
{
    return lower_packed(l, constant,
                        &(Packing){pack_columns, unpack_columns, &c, sizeof c,
                                   gemm_packed_count(c.rows, c.n) * WORD_BYTES});
}

static void pack_zero_points(const void *params, const Tensor *original, void *packed)
{
    const int64_t *given = params;
    const NBitsLayout layout = {.n = given[0], .blocks = given[1], .bits = (int)given[2]};
    size_t n = (size_t)layout.n, blocks = (size_t)layout.blocks, panel = gemm_kernels()->panel;
    for (size_t j = 0; j < n; j++) {
        size_t first = j - j % panel, width = gemm_panel_width(n, first);
        for (size_t block = 0; block < blocks; block++)
            ((float *)packed)[first * blocks + block * width + j % panel] =
                nbits_zero_point(&layout, original, (int64_t)j, (int64_t)block);
    }
}

static size_t word_rows(const NBitsProduct *p)
{
    return p->blocks * p->block * p->bits / 32;
}

static NBitsPanel panel_at(const NBitsProduct *p, size_t column)
{
    return (NBitsPanel){p->words + column * word_rows(p),
                        p->scales + column * p->blocks,
                        p->zero_points ? p->zero_points + column * p->blocks : NULL,
                        gemm_panel_width(p->n, column),
                        p->block,
                        p->bits};
}

static size_t panel_count(const NBitsProduct *p)
{
    return divide_up(p->n, gemm_kernels()->panel);
}

/* A copy of a row of A in whole blocks, and then each block's sum. */
static size_t padded_row(const NBitsProduct *p)
{
    return p->blocks * (p->block + 1);
}

static void few_rows_task(void *context, size_t index, size_t worker)
{
    (void)worker;
    const Work *work = context;
    const NBitsProduct *p = work->p;
    size_t column = index * gemm_kernels()->panel;
    NBitsPanel panel = panel_at(p, column);
    Block out = {(float *)work->operands[p->y] + column, p->n, 0, column, p->m,
                 size_min(panel.width, p->n - column)};
    for (size_t row = 0; row < p->m && !stop_due(p->k); row += NBITS_ROWS) {
        NBitsRows rows = {(const float *)work->operands[p->scratch] + row * padded_row(p),
                          size_min(NBITS_ROWS, p->m - row),
                          p->blocks,
                          out.data + row * p->n,
                          p->n,
                          out.columns};
        nbits_kernels()->multiply(&panel, &rows);
    }
    BoundTail bound;
    epilogue_apply(tail_bind(p->tail, work->operands, 0, &bound), &out);
}

static void slab_task(void *context, size_t index, size_t worker)
{
    const Work *work = context;
    const NBitsProduct *p = work->p;
    size_t column = index % panel_count(p) * gemm_kernels()->panel,
           row = index / panel_count(p) * p->height;
    NBitsPanel panel = panel_at(p, column);
    float *slab = (float *)work->operands[p->scratch] + worker * SLAB_DEPTH * gemm_kernels()->panel;
    BoundTail bound;
    const Epilogue *epilogue = tail_bind(p->tail, work->operands, 0, &bound);
    /* A shallow slab stays in L1, and a deep one makes fewer passes over the result. */
    size_t limit = p->m > 4 * (size_t)GEMM_ROWS ? SLAB_DEPTH : SLAB_DEPTH / 4;
    for (size_t first = 0, most = even_block(p->k, limit, 16); first < p->k && !stop_due(most);
         first += most) {
        size_t depth = size_min(most, p->k - first);
        nbits_kernels()->expand(&panel, first, round_up(depth, 16), slab);
        Gemm g = {p->m,
                  size_min(panel.width, p->n - column),
                  depth,
                  (const float *)work->operands[p->a] + first,
                  p->k,
                  slab,
                  (float *)work->operands[p->y] + column,
                  p->n,
                  first + depth == p->k ? epilogue : NULL,
                  .epilogue_column = column,
                  .accumulate = first > 0,
                  .cached = true};
        gemm_part(&g, row, size_min(p->height, p->m - row), 0, g.n);
    }
}

static void run_slabs(const void *params, void *const *operands)
{
    const NBitsProduct *p = params;
    parallel_for(panel_count(p) * divide_up(p->m, p->height), slab_task, &(Work){p, operands});
}

/* The kernel multiplies by bare codes and takes the zero points off afterwards. An A so large that
 * this could overflow goes the other way. */
static void run_few_rows(const void *params, void *const *operands)
{
    const NBitsProduct *p = params;
    const float largest_sum = FLT_MAX / (float)(p->block << p->bits);
    memset(operands[p->scratch], 0, p->m * padded_row(p) * sizeof(float));
    for (size_t row = 0; row < p->m && !stop_due(p->k); row++) {
        float *a = (float *)operands[p->scratch] + row * padded_row(p);
        memcpy(a, (const float *)operands[p->a] + row * p->k, p->k * sizeof *a);
        for (size_t block = 0; block < p->blocks; block++) {
            float sum = 0;
            for (const float *x = a + block * p->block, *end = x + p->block; x < end; x += 4)
                sum += (x[0] + x[1]) + (x[2] + x[3]);
            if (!(fabsf(sum) < largest_sum)) {
                run_slabs(params, operands);
                return;
            }
            a[p->blocks * p->block + block] = sum;
        }
    }
    parallel_for(panel_count(p), few_rows_task, &(Work){p, operands});
}

static bool suits_kernels(const Expr *call)
{
    const Expr *zero_points = call_arg(call, NBITS_ZERO_POINTS);
    return call->type.dtype == DT_F32 && is_constant(call->args[NBITS_CODES]) &&
           is_constant(call->args[NBITS_SCALES]) && (!zero_points || is_constant(zero_points)) &&
           !call_arg(call, NBITS_GROUPS);
}

static bool lower_nbits(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    Tail *tail = suits_kernels(call) ? tail_compile(l, group, 0, call->type.shape.rank - 1) : NULL;
    if (!tail)
        return false;
    NBitsLayout layout = nbits_layout(call->attrs);
    NBitsProduct *p = ARENA_NEW(lower_arena(l), NBitsProduct, 1);
    *p = (NBitsProduct){(size_t)(shape_count(&call->type.shape) / layout.n),
                        (size_t)layout.n,
                        (size_t)layout.k,
                        (size_t)layout.block,
                        (size_t)layout.blocks,
                        .bits = (unsigned)layout.bits,
                        .tail = tail};
    p->height = even_block(p->m, TASK_ROWS, GEMM_ROWS);
    p->words = packed_columns(l, call->args[NBITS_CODES], (PackedColumns){word_rows(p), p->n});
    p->scales = packed_columns(l, call->args[NBITS_SCALES], (PackedColumns){p->blocks, p->n});
    int64_t form[] = {layout.n, layout.blocks, layout.bits};
    if (call_arg(call, NBITS_ZERO_POINTS))
        p->zero_points =
            lower_packed(l, call->args[NBITS_ZERO_POINTS],
                         &(Packing){pack_zero_points, NULL, form, sizeof form,
                                    gemm_packed_count(p->blocks, p->n) * sizeof(float)});
    bool few = p->m <= FEW_ROWS;
    Buffer *result = lower_result(l, 0);
    lower_step(l, "nbits-gemm", few ? run_few_rows : run_slabs, p,
               2.0 * (double)(p->m * p->n) * (double)p->k);
    p->a = step_reads(l, lower_input(l, call->args[NBITS_A]));
    p->y = step_writes(l, result);
    size_t slab_floats = pool_size() * SLAB_DEPTH * gemm_kernels()->panel;
    p->scratch =
        step_scratch(l, sizeof(float) * size_max(few ? p->m * padded_row(p) : 0, slab_floats));
    tail_attach(l, tail, result);
    return true;
}

DEFINE_LOWERING(MatMulNBits, .lower = lower_nbits, .can_fuse = suits_kernels);
