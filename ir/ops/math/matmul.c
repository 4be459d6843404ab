/* MatMul, with two attributes of our own: transA and transB swap an operand's last two axes. */
#include <limits.h>
#include <string.h>

#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/blas.h"
#include "ir/value/convert.h"
#include "ir/value/strided.h"

/* An operand as a stack of matrices, after any transposition. */
typedef struct {
    Shape batch;
    int64_t rows, columns;
    bool transposed;
} MatrixStack;

static MatrixStack stack_of(const Shape *shape, const Attrs *attrs, bool is_left)
{
    require(shape->rank >= 1, "%s is a scalar, not a vector or a matrix", is_left ? "A" : "B");
    int64_t last = shape->dims[shape->rank - 1];
    if (shape->rank == 1)
        return (MatrixStack){.rows = is_left ? 1 : last, .columns = is_left ? last : 1};
    MatrixStack stack = {*shape, .transposed = attr_int(attrs, is_left ? "transA" : "transB", 0)};
    stack.batch.rank -= 2;
    stack.rows = stack.transposed ? last : shape->dims[shape->rank - 2];
    stack.columns = stack.transposed ? shape->dims[shape->rank - 2] : last;
    return stack;
}

static void matmul_infer(const Infer *call)
{
    if (!infer_ranks_known(call))
        return;
    const Shape *a = &call->args[0]->shape, *b = &call->args[1]->shape;
    MatrixStack left = stack_of(a, call->attrs, true), right = stack_of(b, call->attrs, false);
    require(left.columns < 0 || right.rows < 0 || left.columns == right.rows,
            "cannot multiply shapes %s%s and %s%s: the inner dimensions differ", SHAPE_TEXT(a),
            left.transposed ? " transposed" : "", SHAPE_TEXT(b),
            right.transposed ? " transposed" : "");
    if (left.rows > INT_MAX || left.columns > INT_MAX || right.columns > INT_MAX)
        raise_error(ERR_UNSUPPORTED, "a matrix has more than %d rows or columns", INT_MAX);
    Shape shape = shape_broadcast(&left.batch, &right.batch);
    if (a->rank > 1)
        shape_append(&shape, left.rows);
    if (b->rank > 1)
        shape_append(&shape, right.columns);
    call->results[0].shape = shape;
}

/* C[m, n] = A[m, k] B[k, n], as BLAS describes it. */
typedef struct {
    DType dtype;
    bool a_transposed, b_transposed;
    int n, k, a_stride, b_stride;
} BlasProduct;

static void multiply_integers(const BlasProduct *p, int64_t m, const uint64_t *a, const uint64_t *b,
                              uint64_t *c)
{
    int64_t a_row = p->a_transposed ? 1 : p->a_stride, a_column = p->a_transposed ? p->a_stride : 1;
    int64_t b_row = p->b_transposed ? 1 : p->b_stride, b_column = p->b_transposed ? p->b_stride : 1;
    for (int64_t i = 0; i < m; i++, c += p->n) {
        memset(c, 0, (size_t)p->n * sizeof *c);
        for (int64_t l = 0; l < p->k; l++) {
            stop_check(p->n);
            uint64_t factor = a[i * a_row + l * a_column];
            for (int64_t j = 0; j < p->n; j++)
                c[j] += factor * b[l * b_row + j * b_column];
        }
    }
}

static void multiply(const BlasProduct *p, int64_t m, const void *a, const void *b, void *c)
{
    if (dtype_in(p->dtype, FLOAT_TYPES))
        blas_multiply(
            p->dtype, m, p->n, p->k, (BlasMatrix){(void *)a, p->a_stride, p->a_transposed},
            (BlasMatrix){(void *)b, p->b_stride, p->b_transposed}, 0, (BlasMatrix){c, p->n});
    else
        multiply_integers(p, m, a, b, c);
}

static void multiply_stacks(const Eval *call, const Tensor *a, const Tensor *b, char *c)
{
    MatrixStack left = stack_of(&a->shape, call->attrs, true),
                right = stack_of(&b->shape, call->attrs, false);
    if (!left.transposed && shape_count(&right.batch) == 1) {
        left.rows *= shape_count(&left.batch);
        left.batch = SCALAR_SHAPE;
    }
    int64_t m = left.rows, k = left.columns, n = right.columns,
            size = (int64_t)dtype_size(a->dtype);
    BlasProduct product = {a->dtype,
                           left.transposed,
                           right.transposed,
                           (int)n,
                           (int)k,
                           (int)(left.transposed ? m : k),
                           (int)(right.transposed ? k : n)};

    Shape batch = shape_broadcast(&left.batch, &right.batch);
    Strided it = strided_over(&batch);
    strided_add_broadcast(&it, &left.batch);
    strided_add_broadcast(&it, &right.batch);
    while (strided_next(&it)) {
        for (int64_t i = 0; i < it.length; i++, c += m * n * size) {
            const char *x = (char *)a->data + (it.offset[0] + i * it.pitch[0]) * m * k * size;
            const char *y = (char *)b->data + (it.offset[1] + i * it.pitch[1]) * k * n * size;
            multiply(&product, m, x, y, c);
        }
    }
}

static void matmul_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    if (tensor_count(call->args[0]) == 0) {
        memset(y->data, 0, tensor_bytes(y));
    } else if (dtype_in(y->dtype, FLOAT_TYPES)) {
        multiply_stacks(call, call->args[0], call->args[1], y->data);
    } else {
        Arena *scratch = call->host->scratch;
        Tensor a = tensor_as(scratch, call->args[0], DT_I64),
               b = tensor_as(scratch, call->args[1], DT_I64);
        Tensor c = tensor_new(scratch, DT_I64, &y->shape);
        multiply_stacks(call, &a, &b, c.data);
        convert_elements(y->dtype, y->data, DT_I64, c.data, tensor_count(y));
    }
}

static Expr *as_matrices(Builder *b, Expr *x, Shape batch, int64_t rows, int64_t columns)
{
    shape_append(&batch, rows);
    shape_append(&batch, columns);
    return ir_reshape(b, x, &batch);
}

/* The transpose of x, times y. A product copies a first operand that is transposed, so where y and
 * the result are together smaller than x, those two are transposed instead. */
static Expr *turned_product(Builder *b, Expr *x, Expr *y, bool turns_y)
{
    const Shape *left = &x->type.shape, *right = &y->type.shape;
    if (left->rank != 2 || right->rank != 2 || turns_y ||
        (double)right->dims[1] * (double)(left->dims[0] + left->dims[1]) >=
            (double)shape_count(left))
        return ir_matmul(b, x, true, y, turns_y);
    return IR_TRANSPOSE(b, ir_matmul(b, y, true, x, false), 1, 0);
}

static void matmul_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *w = call->args[1];
    MatrixStack left = stack_of(&x->type.shape, call->attrs, true),
                right = stack_of(&w->type.shape, call->attrs, false);
    if (x->type.shape.rank == 1)
        x = IR_RESHAPE(b, x, 1, left.columns);
    if (w->type.shape.rank == 1)
        w = IR_RESHAPE(b, w, right.rows, 1);
    Expr *dy = as_matrices(b, call->dy[0], shape_broadcast(&left.batch, &right.batch), left.rows,
                           right.columns);

    if (call->wanted[0]) {
        Expr *dx = left.transposed ? ir_matmul(b, w, right.transposed, dy, true)
                                   : ir_matmul(b, dy, false, w, !right.transposed);
        call->dx[0] = ir_reshape(b, ir_sum_to(b, dx, &x->type.shape), &call->args[0]->type.shape);
    }
    if (call->wanted[1]) {
        if (right.batch.rank == 0 && !left.transposed) {
            /* One product sums over the batch too. */
            int64_t rows = shape_count(&left.batch) * left.rows;
            x = IR_RESHAPE(b, x, rows, left.columns);
            dy = IR_RESHAPE(b, dy, rows, right.columns);
        }
        Expr *dw = right.transposed  ? turned_product(b, dy, x, left.transposed)
                   : left.transposed ? ir_matmul(b, x, false, dy, false)
                                     : turned_product(b, x, dy, false);
        call->dx[1] = ir_reshape(b, ir_sum_to(b, dw, &w->type.shape), &call->args[1]->type.shape);
    }
}

DEFINE_OP(MatMul, .args = ARGS({"A", NUMBER_TYPES}, {"B", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS({"transA", ATTR_INT}, {"transB", ATTR_INT}), .fusion = FUSE_ANCHOR,
          .infer = matmul_infer, .eval = matmul_eval, .vjp = matmul_vjp);
