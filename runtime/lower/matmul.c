/* MatMul in float32. A constant B is packed once for the model, and any other as it is used. */
#include <limits.h>
#include <string.h>

#include "ir/ops/shared/blas.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/lower/epilogue.h"
#include "runtime/lower/matrices.h"
#include "runtime/lower/move.h"

enum {
    SLAB_FLOATS = 64 * 1024, /* of B, packed by a worker at one time */
    SMALLEST_GEMV = 2048,    /* elements of its matrix */
    TASKS_PER_WORKER = 4,
    MIN_TASK_ROWS = 16 * GEMM_ROWS,
    TURN_MULTIPLIES = 1 << 18,
};

/* B as it is stored: `count` dense matrices, each [K,N] or [N,K]. */
typedef struct {
    size_t count, k, n, k_stride, n_stride;
} Factor;

typedef struct {
    size_t matrices, m;
    Factor factor;
    Tiling batch;
    Matrices a, b;
    const float *packed; /* NULL unless B is constant */
    bool a_is_turned;    /* stored as [K,M] */
    const Upcoming *upcoming;
    Tail *tail;
    int result, scratch;
    /* A task is a rectangle of one matrix, and a worker takes a few at a turn. */
    size_t height, width, down, across, tasks_per_turn;
} FloatProduct;

typedef struct {
    const FloatProduct *product;
    void *const *operands;
    atomic_bool failed;
    Error *failure; /* the first, for the request's thread to raise */
} Work;

static void pack_factor(const void *params, const Tensor *original, void *packed)
{
    const Factor *f = params;
    for (size_t i = 0; i < f->count; i++)
        gemm_pack((float *)packed + i * gemm_packed_count(f->k, f->n),
                  (const float *)original->data + i * f->k * f->n, f->k_stride, f->n_stride, f->k,
                  f->n);
}

static void unpack_factor(const void *params, const void *packed, Tensor *original)
{
    const Factor *f = params;
    for (size_t i = 0; i < f->count; i++)
        gemm_unpack((float *)original->data + i * f->k * f->n,
                    (const float *)packed + i * gemm_packed_count(f->k, f->n), f->k_stride,
                    f->n_stride, f->k, f->n);
}

/* One product of the batch. Its B is left out unless it is packed already. */
static Gemm product_at(const FloatProduct *p, void *const *operands, size_t matrix,
                       BoundTail *bound)
{
    size_t k = p->factor.k, n = p->factor.n;
    return (Gemm){p->m,
                  n,
                  k,
                  matrix_at(&p->a, &p->batch, operands, matrix).data,
                  k,
                  p->packed ? p->packed + matrix_offset(&p->b, &p->batch, matrix) : NULL,
                  (float *)operands[p->result] + matrix * p->m * n,
                  n,
                  tail_bind(p->tail, operands, matrix, bound)};
}

static void run_single(const void *params, void *const *operands)
{
    BoundTail bound;
    const FloatProduct *p = params;
    Gemm g = product_at(p, operands, 0, &bound);
    g.upcoming = p->upcoming->data;
    g.upcoming_bytes = p->upcoming->bytes;
    gemm(&g);
}

static void run_task(const FloatProduct *p, void *const *operands, size_t task, size_t worker)
{
    const Factor *f = &p->factor;
    size_t row = task % p->down * p->height, column = task / p->down % p->across * p->width;
    size_t rows = size_min(p->height, p->m - row), columns = size_min(p->width, f->n - column);
    size_t matrix = task / p->down / p->across;
    BoundTail bound;
    Gemm g = product_at(p, operands, matrix, &bound);
    if (p->packed) {
        gemm_part(&g, row, rows, column, columns);
        return;
    }
    float *slab = (float *)operands[p->scratch] + worker * gemm_packed_count(f->k, p->width);
    const float *b = matrix_at(&p->b, &p->batch, operands, matrix).data;
    gemm_pack(slab, b + column * f->n_stride, f->k_stride, f->n_stride, f->k, columns);
    g.packed = slab;
    g.cached = f->k * columns <= SLAB_FLOATS;
    g.n = columns;
    g.c += column;
    g.epilogue_column = column;
    gemm_part(&g, row, rows, 0, columns);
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
    const float *b = matrix_at(&p->b, &p->batch, work->operands, matrix).data;
    int64_t k = (int64_t)g.k, outputs = (int64_t)(g.m * g.n);
    bool by_rows = g.n == 1 ? !p->a_is_turned : p->factor.k_stride == 1;
    EACH_STRETCH(begin, end, g.m * g.n)
        memset(g.c + begin, 0, (end - begin) * sizeof(float));
    blas_add_product(outputs, k,
                     (BlasMatrix){(void *)(g.n == 1 ? g.a : b), by_rows ? k : outputs, !by_rows},
                     g.n == 1 ? b : g.a, g.c);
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

static size_t task_count(const FloatProduct *p)
{
    return p->matrices * p->down * p->across;
}

static void product_turn(void *context, size_t turn, size_t worker)
{
    const Work *work = context;
    const FloatProduct *p = work->product;
    size_t end = size_min((turn + 1) * p->tasks_per_turn, task_count(p));
    for (size_t task = turn * p->tasks_per_turn; task < end; task++)
        run_task(p, work->operands, task, worker);
}

static void run_tasks(const void *params, void *const *operands)
{
    const FloatProduct *p = params;
    parallel_for(divide_up(task_count(p), p->tasks_per_turn), product_turn, &(Work){p, operands});
}

/* Columns are cut before rows, since each cut of the rows packs B again. */
static void divide_work(FloatProduct *p)
{
    size_t k = p->factor.k, n = p->factor.n, panel = gemm_kernels()->panel;
    size_t wanted = pool_size() > 1 ? divide_up(pool_size() * TASKS_PER_WORKER, p->matrices) : 1;
    size_t panels = size_max(size_min(SLAB_FLOATS / k, round_up(n, panel) / wanted) / panel, 1);
    p->width = size_min(panels * panel, n);
    p->across = divide_up(n, p->width);
    p->height = even_block(
        p->m, size_max(divide_up(p->m, divide_up(wanted, p->across)), MIN_TASK_ROWS), GEMM_ROWS);
    p->down = divide_up(p->m, p->height);
    size_t task_area = size_max(p->height * size_max(p->width, panel), 1);
    p->tasks_per_turn = size_max(TURN_MULTIPLIES / task_area / k, 1);
}

/* The micro-kernel reads A by rows, so a transposed one is turned first. */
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

/* A constant that is one column would be packed with a whole vector's width of zeros. */
static bool is_gemv(const FloatProduct *p, const Expr *b)
{
    if (p->factor.n > 1 && (p->m > 1 || is_constant(b)))
        return false;
    size_t elements = p->m * p->factor.n * p->factor.k;
    return elements >= SMALLEST_GEMV && elements <= INT_MAX;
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
    Factor factor = {(size_t)shape_count(&b->type.shape) / (k * n), k, n, turns_b ? 1 : n,
                     turns_b ? k : 1};
    if (factor.count == 1)
        row_axis = 0; /* The whole batch is rows of one product. */

    FloatProduct *p = ARENA_NEW(lower_arena(l), FloatProduct, 1);
    p->tail = tail_compile(l, group, row_axis, column_axis);
    if (!p->tail)
        return false;
    p->factor = factor;
    p->matrices = (size_t)shape_span(shape, 0, row_axis);
    p->m = (size_t)shape_span(shape, row_axis, column_axis);
    p->batch = (Tiling){*shape, row_axis, row_axis};
    p->batch.shape.rank = row_axis;
    size_t packed_floats = gemm_packed_count(k, n);
    /* The rows of a batch of turned matrices have no one stride. */
    bool vector = is_gemv(p, b) && (!turns_a || p->m == m);
    if (is_constant(b) && !vector)
        p->packed = lower_packed(l, b,
                                 &(Packing){pack_factor, unpack_factor, &factor, sizeof factor,
                                            factor.count * packed_floats * sizeof(float)});
    p->upcoming = lower_upcoming(l);
    p->a = batch_of(p, a, m * k);
    p->b = batch_of(p, b, p->packed ? packed_floats : k * n);
    divide_work(p);

    p->a_is_turned = turns_a && m > 1 && k > 1;
    Buffer *rows = p->a_is_turned && !vector ? transposed_rows(l, a, m, k) : lower_input(l, a);
    Buffer *result = lower_result(l, 0);
    double flops = 2.0 * (double)shape_count(shape) * (double)k;
    if (p->packed)
        lower_step(l, "gemm", p->matrices == 1 ? run_single : run_tasks, p, flops);
    else
        lower_step(l, vector ? "openblas-gemv" : "gemm-dynamic", vector ? run_vectors : run_tasks,
                   p, flops);
    p->a.slot = step_reads(l, rows);
    p->result = step_writes(l, result);
    if (!p->packed)
        p->b.slot = step_reads(l, lower_input(l, b));
    if (!p->packed && !vector)
        p->scratch = step_scratch(l, size_min(pool_size(), task_count(p)) *
                                         gemm_packed_count(k, p->width) * sizeof(float));
    tail_attach(l, p->tail, result);
    return true;
}

DEFINE_LOWERING(MatMul, .lower = lower_matmul, .can_fuse = is_float_product);
