/* Expand and Tile. */
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/value/strided.h"

static void expand_infer(const Infer *call)
{
    Shape asked = infer_listed_shape(call, 1);
    if (asked.rank == UNKNOWN_RANK || call->args[0]->shape.rank == UNKNOWN_RANK)
        return;
    Shape *y = &call->results[0].shape;
    *y = shape_broadcast(&call->args[0]->shape, &asked);
    /* A static result would say that the sizes, which are yet to come, need no check. */
    if (!shape_is_static(&asked) && shape_is_static(y))
        y->dims[y->rank - 1] = UNKNOWN_DIM;
}

static void expand_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    int64_t strides[MAX_RANK];
    broadcast_strides(&y->shape, &x->shape, strides);
    strided_copy(&y->shape, dtype_size(x->dtype), y->data, NULL, x->data, strides);
}

static void expand_vjp(const Backward *call)
{
    call->dx[0] = ir_sum_to(call->b, call->dy[0], &call->args[0]->type.shape);
}

DEFINE_OP(Expand, .args = ARGS({"input", TENSOR_TYPES}, {"shape", INT64_ONLY}),
          .shape_args = ARG_BIT(1), .precision = EVAL_NATIVE, .infer = expand_infer,
          .eval = expand_eval, .vjp = expand_vjp, .cost = COST_BY_SHAPES);

static void tile_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    Shape repeats = infer_listed_shape(call, 1), *y = &call->results[0].shape;
    if (x->rank == UNKNOWN_RANK || repeats.rank == UNKNOWN_RANK) {
        *y = shape_like_rank(x->rank == UNKNOWN_RANK ? &repeats : x);
        return;
    }
    require(repeats.rank == x->rank, "'repeats' has %d entries for the shape %s", repeats.rank,
            SHAPE_TEXT(x));
    *y = *x;
    for (int i = 0; i < x->rank; i++)
        if (repeats.dims[i] != 1)
            y->dims[i] = dim_mul(x->dims[i], repeats.dims[i]);
}

/* Writes the tiling of one block of x from `axis` on, and returns the end of what it wrote. */
static char *tile_block(const Tensor *x, const Shape *y, int axis, const char **from, char *to)
{
    int64_t length = x->shape.dims[axis];
    size_t bytes = (size_t)shape_span(&x->shape, axis, y->rank) * dtype_size(x->dtype);
    char *end = to;
    if (shape_span(&x->shape, axis + 1, y->rank) == shape_span(y, axis + 1, y->rank)) {
        end = mempcpy(to, *from, bytes);
        *from += bytes;
    } else {
        for (int64_t i = 0; i < length; i++)
            end = tile_block(x, y, axis + 1, from, end);
    }
    size_t block = (size_t)(end - to);
    stop_check(y->dims[axis]);
    for (int64_t done = length; done < y->dims[axis]; done += length, end += block)
        copy_item(end, 0, to, 0, block);
    return end;
}

static void tile_eval(const Eval *call)
{
    const char *from = call->args[0]->data;
    if (call->args[0]->shape.rank == 0)
        eval_copy_first(call);
    else
        tile_block(call->args[0], &call->results[0].shape, 0, &from, call->results[0].data);
}

static void tile_vjp(const Backward *call)
{
    Builder *b = call->b;
    const Shape *x = &call->args[0]->type.shape;
    Expr *sum = call->dy[0];
    if (shape_count(&sum->type.shape) == 0)
        return;
    for (int axis = 0; axis < x->rank; axis++) {
        Shape shape = sum->type.shape;
        AxisSplit around = split_at_axis(&shape, axis);
        int64_t repeats = around.length / x->dims[axis];
        if (repeats == 1)
            continue;
        shape.dims[axis] = x->dims[axis];
        sum = ir_reshape(b, sum, &SHAPE(around.outer, repeats, x->dims[axis] * around.inner));
        sum = ir_reshape(b, ir_reduce(b, OP(ReduceSum), sum, 1u << 1, true), &shape);
    }
    call->dx[0] = sum;
}

DEFINE_OP(Tile, .args = ARGS({"input", TENSOR_TYPES}, {"repeats", INT64_ONLY}),
          .shape_args = ARG_BIT(1), .precision = EVAL_NATIVE, .infer = tile_infer,
          .eval = tile_eval, .vjp = tile_vjp, .cost = COST_BY_SHAPES);
