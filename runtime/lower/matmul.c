/* MatMul in float32. A constant B is packed once for the model, and any other as it is used. */
#include <limits.h>
#include <string.h>

#include "ir/ops/shared/blas.h"
#include "ir/overlay/overlay.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/lower/epilogue.h"
#include "runtime/lower/matrices.h"
#include "runtime/lower/move.h"
#include "runtime/lower/panels.h"

enum {
    SMALLEST_GEMV = 2048, /* elements of its matrix */
    SHORTEST_COLUMN = 64, /* that is worth a call of OpenBLAS for each row */
    THINNEST_PACKED = 65, /* a low-rank factor is read where it lies, and takes no more memory */
};

static const double TURNED_SHARE = 0.25; /* of L2, for an A that each task turns for itself */

typedef struct {
    size_t matrices;
    Gemm each; /* but for its addresses, unless B is constant */
    Tiling batch;
    Matrices a, b;
    bool rows_apart; /* OpenBLAS sums a row in a way that depends on its place among others */
    const Upcoming *upcoming;
    Tail *tail;
    int result, scratch;
    const size_t *scratch_stride; /* NULL if there is no scratch */
    Factors own;                  /* of a B whose packed form an overlay may keep; or no parts */
    int overlay;
} FloatProduct;

typedef struct {
    const FloatProduct *product;
    void *const *operands;
    atomic_bool failed;
    Error *failure; /* the first, for the request's thread to raise */
} Work;

static Gemm product_at(const FloatProduct *p, void *const *operands, size_t matrix,
                       BoundTail *bound)
{
    Gemm g = p->each;
    g.a = matrix_at(&p->a, &p->batch, operands, matrix).data;
    g.b.cells = g.b.cells ? (const float *)g.b.cells + matrix_offset(&p->b, &p->batch, matrix)
                          : matrix_at(&p->b, &p->batch, operands, matrix).data;
    g.c = (float *)operands[p->result] + matrix * g.m * g.n;
    g.epilogue = tail_bind(p->tail, operands, matrix, bound);
    if (p->scratch_stride) {
        g.scratch = operands[p->scratch];
        g.scratch_stride = *p->scratch_stride;
    }
    if (p->matrices == 1) {
        g.upcoming = p->upcoming->data;
        g.upcoming_bytes = p->upcoming->bytes;
    }
    if (g.cached && matrix + 1 < p->matrices) {
        g.next_a = matrix_at(&p->a, &p->batch, operands, matrix + 1).data;
        g.next_b = matrix_at(&p->b, &p->batch, operands, matrix + 1).data;
    }
    return g;
}

static void multiply_matrix(void *context, size_t matrix, GemmTask *task)
{
    const Work *work = context;
    BoundTail bound;
    Gemm g = product_at(work->product, work->operands, matrix, &bound);
    gemm_task(&g, task);
}

static void run_products(const void *params, void *const *operands)
{
    FloatProduct p = *(const FloatProduct *)params;
    if (p.own.parts) {
        Packing packing = factors_packing(&p.own);
        const void *cells = overlay_packed(operands[p.overlay], operands[p.b.slot], &packing);
        p.each.b = cells ? (Panels){cells} : p.each.b;
        p.each.cached = !cells;
    }
    gemm_batch(&p.each, p.matrices, multiply_matrix, &(Work){&p, operands});
}

typedef struct {
    const Work *work;
    size_t matrix;
} VectorTask;

/* For a result of one row or one column, packing would cost as much as the product. OpenBLAS
 * reads the matrix where it lies. */
static void multiply_vector(void *context)
{
    const VectorTask *task = context;
    const Work *work = task->work;
    size_t matrix = task->matrix;
    const FloatProduct *p = work->product;
    BoundTail bound;
    Gemm g = product_at(p, work->operands, matrix, &bound);
    const float *b = g.b.cells;
    int64_t k = (int64_t)g.k, outputs = (int64_t)(g.m * g.n);
    bool by_rows = g.n == 1 ? !g.a_is_turned : g.b.k_stride == 1;
    EACH_STRETCH(begin, end, g.m * g.n)
        memset(g.c + begin, 0, (end - begin) * sizeof(float));
    BlasMatrix elements = {(void *)(g.n == 1 ? g.a : b), by_rows ? k : outputs, !by_rows};
    for (int64_t done = 0, rows = p->rows_apart ? 1 : outputs; done < outputs; done += rows) {
        blas_add_product(rows, k, elements, g.n == 1 ? b : g.a, g.c + done);
        elements.data = (float *)elements.data + rows * k;
    }
    epilogue_apply(g.epilogue, &(Block){g.c, g.n, 0, 0, g.m, g.n});
}

static void vector_task(void *context, size_t matrix, size_t worker)
{
    (void)worker;
    Work *work = context;
    Error err;
    if (!attempt(multiply_vector, &(VectorTask){work, matrix}, &err) &&
        !atomic_exchange(&work->failed, true))
        *work->failure = err;
}

static void run_vectors(const void *params, void *const *operands)
{
    const FloatProduct *p = params;
    Error err;
    Work work = {p, operands, .failure = &err};
    parallel_for(p->matrices, vector_task, &work);
    if (work.failed)
        raise_again(&err);
}

/* The micro-kernel reads A by rows, so a transposed one that is too large for a cache is turned
 * first. */
static Buffer *transposed_rows(Lowering *l, const Expr *a, size_t m, size_t k)
{
    size_t count = (size_t)shape_count(&a->type.shape);
    ptrdiff_t size = (ptrdiff_t)(m * k);
    Move move = {sizeof(float),
                 3,
                 {{count / (m * k), size, size}, {m, 1, (ptrdiff_t)k}, {k, (ptrdiff_t)m, 1}}};
    Buffer *rows = lower_temporary(l, count * sizeof(float));
    lower_move(l, &move, lower_input(l, a), 0, rows, 0);
    return rows;
}

/* Where each matrix of an operand starts, given the room that one takes. */
static Matrices batch_of(const FloatProduct *p, const Expr *operand, size_t matrix_floats)
{
    Shape leading = operand->type.shape;
    leading.rank = p->batch.row_axis > 0 ? MAX(leading.rank - 2, 0) : 0;
    Matrices matrices = matrices_broadcast(&p->batch.shape, &leading, sizeof(float));
    for (int axis = 0; axis < p->batch.shape.rank; axis++)
        matrices.strides[axis] *= (int64_t)matrix_floats;
    return matrices;
}

static bool is_weight(const Expr *e)
{
    return is_constant(e) || e->type.is_own_weight;
}

/* A weight that is one column would be packed with a whole vector's width of zeros. With a
 * weight, the choice must not depend on the rows, as their bits would. */
static bool is_gemv(const Gemm *g, const Expr *b)
{
    if (is_weight(b))
        return g->n == 1 && g->k >= SHORTEST_COLUMN && g->k <= INT_MAX;
    size_t elements = g->m * g->n * g->k;
    return (g->n == 1 || g->m == 1) && elements >= SMALLEST_GEMV && elements <= INT_MAX;
}

static Panels constant_panels(Lowering *l, const Expr *b, Factors factors)
{
    if (factors.parts == 1)
        return lower_panels(l, b, factors.factor, 1); /* and so alike for any rows */
    factors.factor = factor_of_type(factors.factor, DT_F32);
    return lower_factors(l, b->weight, factors);
}

static bool is_float_product(const Expr *call)
{
    return call->type.dtype == DT_F32 && shape_count(&call->args[0]->type.shape) > 0;
}

static bool lower_matmul(Lowering *l, const Group *group)
{
    const Expr *call = group->call, *a = call->args[0], *b = call->args[1];
    if (!is_float_product(call))
        return false;
    const Shape *shape = &call->type.shape, *a_shape = &a->type.shape;
    bool a_is_matrix = a_shape->rank > 1, b_is_matrix = b->type.shape.rank > 1;
    bool turns_a = a_is_matrix && attr_int(call->attrs, "transA", 0);
    bool turns_b = b_is_matrix && attr_int(call->attrs, "transB", 0);
    int column_axis = shape->rank - b_is_matrix, row_axis = column_axis - a_is_matrix;
    size_t m = (size_t)shape_span(shape, row_axis, column_axis),
           n = (size_t)shape_span(shape, column_axis, shape->rank);
    size_t k = (size_t)a_shape->dims[a_shape->rank - 1 - turns_a];
    Factors factors = {(size_t)shape_count(&b->type.shape) / (k * n), matrix_factor(k, n, turns_b)};
    if (factors.parts == 1)
        row_axis = 0; /* The whole batch is rows of one product. */

    FloatProduct *p = ARENA_NEW(lower_arena(l), FloatProduct, 1);
    p->tail = tail_compile(l, group, row_axis, column_axis);
    if (!p->tail)
        return false;
    p->matrices = (size_t)shape_span(shape, 0, row_axis);
    p->batch = (Tiling){*shape, row_axis, row_axis};
    p->batch.shape.rank = row_axis;
    Gemm *g = &p->each;
    *g = (Gemm){(size_t)shape_span(shape, row_axis, column_axis), n, k, .a_stride = k,
                .c_stride = n};
    /* The rows of a batch of turned matrices have no one stride. */
    bool vector = is_gemv(g, b) && (is_weight(b) || !turns_a || g->m == m);
    bool is_packed = is_constant(b) && !vector;
    g->b = is_packed ? constant_panels(l, b, factors)
                     : (Panels){NULL, FORMAT_STRIDED, .k_stride = factors.factor.k_stride,
                                .n_stride = factors.factor.n_stride};
    g->cached = !is_packed;
    g->folds = is_weight(b) && lower_folds(l, k);
    p->upcoming = lower_upcoming(l);
    p->a = batch_of(p, a, m * k);
    p->b = batch_of(p, b, is_packed ? gemm_packed_count(k, n) : k * n);

    p->rows_apart = is_weight(b);
    bool is_turned = turns_a && m > 1 && k > 1;
    bool is_small = g->m == m && m * k <= l2_floats(TURNED_SHARE);
    g->a_is_turned = is_turned && (vector ? !p->rows_apart : is_small);
    g->a_stride = g->a_is_turned ? m : k;
    Buffer *rows = is_turned && !g->a_is_turned ? transposed_rows(l, a, m, k) : lower_input(l, a);
    Buffer *result = lower_result(l, 0);
    const char *kernel = vector                          ? "openblas-gemv"
                         : !is_packed                    ? "gemm-dynamic"
                         : g->b.format == FORMAT_ROUNDED ? "gemm-fast"
                                                         : "gemm";
    lower_step(l, kernel, vector ? run_vectors : run_products, p,
               2.0 * (double)shape_count(shape) * (double)k);
    p->a.slot = step_reads(l, rows);
    p->result = step_writes(l, result);
    if (!is_packed)
        p->b.slot = step_reads(l, lower_input(l, b));
    if (b->type.is_own_weight && factors.parts == 1 && MIN(k, n) >= THINNEST_PACKED) {
        p->own = (Factors){1, factor_of_type(factors.factor, DT_F32)};
        p->overlay = step_reads(l, lower_overlay(l));
    }
    if (!vector && gemm_scratch_bytes(g))
        p->scratch = step_workspace(l, gemm_scratch_bytes(g), &p->scratch_stride);
    tail_attach(l, p->tail, result);
    if (!vector && !is_packed && gemm_writes_once(&g->b, k))
        tail_may_overwrite_residual(l, p->tail, result);
    return true;
}

DEFINE_LOWERING(MatMul, .lower = lower_matmul, .can_fuse = is_float_product);
