/* Five reductions fold with the loops of an element-wise operator, in 64 bits. The other five are
 * made of those. */
#include "ir/ops/math/reduce.h"

#include <math.h>

#include "ir/ops/shared/elementwise.h"
#include "ir/value/convert.h"
#include "ir/value/strided.h"

typedef union {
    double real;
    int64_t integer;
    uint64_t natural;
} Accumulator;

unsigned reduced_axes(const Attrs *attrs, const Tensor *axes, int rank)
{
    int64_t count = axes ? tensor_count(axes) : 0;
    if (count == 0)
        return attr_int(attrs, "noop_with_empty_axes", 0) ? 0 : axis_range(0, rank);
    unsigned mask = 0;
    for (int64_t i = 0; i < count; i++)
        mask |= 1U << axis_in(tensor_int(axes, i), rank);
    return mask;
}

Shape reduced_shape(const Shape *shape, unsigned axes, bool keep_dims)
{
    Shape result = SCALAR_SHAPE;
    for (int i = 0; i < shape->rank; i++) {
        if (keep_dims || !(axes >> i & 1))
            shape_append(&result, axes >> i & 1 ? 1 : shape->dims[i]);
    }
    return result;
}

static void reduce_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    const Type *axes = call->args[1];
    bool keep_dims = attr_int(call->attrs, "keepdims", 1);
    require(!axes || axes->shape.rank <= 1, "the axes must be a vector, not of shape %s",
            SHAPE_TEXT(&axes->shape));
    if (x->rank == UNKNOWN_RANK)
        return;
    if (!axes || axes->value || (axes->shape.rank == 1 && axes->shape.dims[0] == 0)) {
        unsigned mask = reduced_axes(call->attrs, axes ? axes->value : NULL, x->rank);
        call->results[0].shape = reduced_shape(x, mask, keep_dims);
    } else if (keep_dims) {
        call->results[0].shape = shape_of_rank(x->rank);
    }
}

static const Op *folding_operator(const Op *op)
{
    return op == OP(ReduceMax)    ? OP(Max)
           : op == OP(ReduceMin)  ? OP(Min)
           : op == OP(ReduceProd) ? OP(Mul)
                                  : OP(Add);
}

static Accumulator identity_of(const Op *fold, DType dtype)
{
    bool real = dtype_in(dtype, FLOAT_TYPES);
    if (fold == OP(Add) || fold == OP(Mul))
        return real ? (Accumulator){.real = fold == OP(Mul)}
                    : (Accumulator){.integer = fold == OP(Mul)};
    if (real)
        return (Accumulator){.real = fold == OP(Max) ? -INFINITY : INFINITY};
    bool is_signed = dtype_in(dtype, SIGNED_TYPES);
    uint64_t largest = dtype == DT_BOOL ? 1 : UINT64_MAX >> (64 - dtype_bits(dtype) + is_signed);
    return (Accumulator){.natural = fold == OP(Min) ? largest : is_signed ? ~largest : 0};
}

static void combine(ElementLoop *loop, Accumulator *into, const Accumulator *from, int64_t count)
{
    static const float no_parameters[ELEMENTWISE_MAX_PARAMETERS];
    loop(into, (const void *[]){into, from, from}, count, no_parameters);
}

static void accumulate(ElementLoop *loop, DType wide, const Tensor *x, const Shape *kept,
                       Accumulator *totals)
{
    Accumulator block[ELEMENTWISE_BLOCK];
    const char *from = x->data;
    int64_t size = (int64_t)dtype_size(x->dtype);
    Strided it = strided_over(&x->shape);
    strided_add_broadcast(&it, kept);
    while (strided_next(&it)) {
        for (int64_t done = 0; done < it.length; done += ELEMENTWISE_BLOCK) {
            int64_t count = MIN(ELEMENTWISE_BLOCK, it.length - done);
            stop_check(count);
            convert_elements(wide, block, x->dtype, from, count);
            from += count * size;
            /* Folding half onto half needs no loop but the element-wise one, and vectorises. */
            for (; it.pitch[0] == 0 && count > 1; count -= count / 2)
                combine(loop, block, block + count - count / 2, count / 2);
            combine(loop, totals + it.offset[0] + done * it.pitch[0], block, count);
        }
    }
}

static void divide_totals(DType wide, Accumulator *totals, int64_t count, int64_t terms)
{
    for (int64_t i = 0; i < count; i++) {
        if (wide == DT_F64)
            totals[i].real /= (double)terms;
        else if (wide == DT_U64)
            totals[i].natural /= (uint64_t)MAX(terms, 1);
        else
            totals[i].integer /= MAX(terms, 1);
    }
}

static void reduce_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    const Op *fold = folding_operator(call->op);
    DType wide = dtype_in(x->dtype, FLOAT_TYPES) ? DT_F64 : x->dtype == DT_U64 ? DT_U64 : DT_I64;
    Shape kept =
        reduced_shape(&x->shape, reduced_axes(call->attrs, call->args[1], x->shape.rank), true);

    int64_t count = tensor_count(y);
    Accumulator *totals = arena_buffer(call->host->scratch, (size_t)count, sizeof *totals);
    Accumulator identity = identity_of(fold, x->dtype);
    for (int64_t i = 0; i < count; i++)
        totals[i] = identity;
    accumulate(elementwise_loop(fold, wide), wide, x, &kept, totals);
    if (call->op == OP(ReduceMean))
        divide_totals(wide, totals, count, tensor_count(x) / count);
    convert_elements(y->dtype, y->data, wide, totals, count);
}

/* The same reduction over the same axes of x, which keeps them. */
static Expr *fold_keeping(Builder *b, const Op *op, const Attrs *attrs, Expr *x, Expr *axes)
{
    return ir_call(b, op, ATTRS_WITH(b, attrs, INT_ATTR("keepdims", 1)), EXPRS(x, axes), 1);
}

/* The product of the other elements, also where some are zero. */
static Expr *product_slope(Builder *b, Expr *x, unsigned axes)
{
    Expr *is_zero = ir_equals(b, x, 0), *own_zeros = ir_cast(b, is_zero, x->type.dtype);
    Expr *factors = ir_fill_where(b, is_zero, 1, x);
    Expr *others_nonzero =
        CALL(b, Equal, ir_reduce(b, OP(ReduceSum), own_zeros, axes, true), own_zeros);
    return ir_only_where(b, others_nonzero,
                         ir_div(b, ir_reduce(b, OP(ReduceProd), factors, axes, true), factors));
}

static void reduce_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *given = call->args[1];
    const Shape *shape = &x->type.shape;
    if (shape_count(shape) == 0)
        return;
    if (given && !given->type.value && shape_count(&given->type.shape) != 0)
        raise_error(ERR_UNSUPPORTED, "no gradient, since the axes depend on data");
    unsigned axes = reduced_axes(call->attrs, given ? given->type.value : NULL, shape->rank);
    Shape kept = reduced_shape(shape, axes, true);
    Expr *dy = ir_reshape(b, call->dy[0], &kept);

    if (call->op == OP(ReduceProd)) {
        call->dx[0] = ir_mul(b, dy, product_slope(b, x, axes));
    } else if (call->op == OP(ReduceMax) || call->op == OP(ReduceMin)) {
        /* Elements that tie share the gradient equally. */
        Expr *chosen = CALL(b, Equal, x, ir_reshape(b, call->results[0], &kept));
        Expr *ties = ir_reduce(b, OP(ReduceSum), ir_cast(b, chosen, x->type.dtype), axes, true);
        call->dx[0] = ir_only_where(b, chosen, ir_div(b, dy, ties));
    } else {
        if (call->op == OP(ReduceMean))
            dy = ir_times(b, dy, (double)shape_count(&kept) / (double)shape_count(shape));
        call->dx[0] = ir_broadcast_to(b, dy, shape);
    }
}

#define REDUCTION(id, types, ...)                                                              \
    DEFINE_OP(id, .args = ARGS({"data", types}, {"axes", DT_SET(DT_I64), ARG_OPTIONAL}),       \
              .attrs = ATTR_SPECS({"keepdims", ATTR_INT}, {"noop_with_empty_axes", ATTR_INT}), \
              .cost = COST_BY_SHAPES, .shape_args = ARG_BIT(1), .infer = reduce_infer,         \
              __VA_ARGS__)
#define FOLDING .precision = EVAL_NATIVE, .eval = reduce_eval, .vjp = reduce_vjp

REDUCTION(ReduceSum, NUMBER_TYPES, FOLDING);
REDUCTION(ReduceMean, NUMBER_TYPES, FOLDING);
REDUCTION(ReduceProd, NUMBER_TYPES, FOLDING);
REDUCTION(ReduceMax, NUMBER_TYPES | DT_SET(DT_BOOL), FOLDING);
REDUCTION(ReduceMin, NUMBER_TYPES | DT_SET(DT_BOOL), FOLDING);

Expr *ir_minus_mean(Builder *b, Expr *x, unsigned axes)
{
    /* The second turn takes off what the first mean lost to rounding. */
    for (int turn = 0; turn < 2; turn++)
        x = ir_sub(b, x, ir_reduce(b, OP(ReduceMean), x, axes, true));
    return x;
}

Expr *ir_norm_of_squares(Builder *b, Expr *squares)
{
    Expr *is_zero = ir_equals(b, squares, 0);
    return ir_fill_where(b, is_zero, 0, CALL(b, Sqrt, ir_fill_where(b, is_zero, 1, squares)));
}

static Expr *sum_of(const Expansion *call, Expr *x)
{
    Expr *axes = call->args[1];
    return ir_call(call->b, OP(ReduceSum), call->attrs, EXPRS(x, axes), 1);
}

/* The largest element is taken out first, unless it is infinite, so that Exp cannot overflow. */
static Expr *log_sum_exp(const Expansion *call, Expr *x)
{
    Builder *b = call->b;
    Expr *peak = fold_keeping(b, OP(ReduceMax), call->attrs, x, call->args[1]);
    peak = ir_fill_where(b, CALL(b, IsInf, peak), 0, peak);
    Expr *total = sum_of(call, CALL(b, Exp, ir_sub(b, x, peak)));
    return ir_add(b, CALL(b, Log, total), sum_of(call, peak));
}

static void reduce_expand(const Expansion *call)
{
    Builder *b = call->b;
    const Op *op = call->op;
    Expr *x = ir_widen(b, call->args[0]), *y;
    if (op != OP(ReduceL1) && op != OP(ReduceSumSquare) && !dtype_in(x->type.dtype, FLOAT_TYPES))
        x = ir_cast(b, x, DT_F64);

    if (op == OP(ReduceL1))
        y = sum_of(call, CALL(b, Abs, x));
    else if (op == OP(ReduceSumSquare))
        y = sum_of(call, ir_square(b, x));
    else if (op == OP(ReduceL2))
        y = ir_norm_of_squares(b, sum_of(call, ir_square(b, x)));
    else if (op == OP(ReduceLogSum))
        y = CALL(b, Log, sum_of(call, x));
    else
        y = log_sum_exp(call, x);
    call->results[0] = ir_cast(b, y, call->args[0]->type.dtype);
}

REDUCTION(ReduceL1, NUMBER_TYPES, .expand = reduce_expand);
REDUCTION(ReduceL2, NUMBER_TYPES, .expand = reduce_expand);
REDUCTION(ReduceSumSquare, NUMBER_TYPES, .expand = reduce_expand);
REDUCTION(ReduceLogSum, NUMBER_TYPES, .expand = reduce_expand);
REDUCTION(ReduceLogSumExp, NUMBER_TYPES, .expand = reduce_expand);
