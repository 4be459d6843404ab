/* Operators that make a tensor from a description of it. */
#include <math.h>

#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"
#include "ir/value/convert.h"

static void constant_of_shape_infer(const Infer *call)
{
    const Tensor *value = attr_tensor(call->attrs, "value");
    require(!value || tensor_count(value) == 1, "'value' must be one element, but has the shape %s",
            SHAPE_TEXT(&value->shape));
    call->results[0] = tensor_type(value ? value->dtype : DT_F32, infer_listed_shape(call, 0));
}

static void constant_of_shape_eval(const Eval *call)
{
    const Tensor *value = attr_tensor(call->attrs, "value"), *y = &call->results[0];
    fill_elements(y->data, value ? value->data : NULL, dtype_size(y->dtype), tensor_count(y));
}

DEFINE_OP(ConstantOfShape, .args = ARGS({"input", INT64_ONLY}),
          .attrs = ATTR_SPECS({"value", ATTR_TENSOR}), .shape_args = ARG_BIT(0),
          .precision = EVAL_NATIVE, .infer = constant_of_shape_infer,
          .eval = constant_of_shape_eval, .cost = COST_BY_SHAPES);

static int64_t integer_range_length(int64_t start, int64_t limit, int64_t delta)
{
    if (delta > 0 ? limit <= start : limit >= start)
        return 0;
    uint64_t distance = (uint64_t)MAX(start, limit) - (uint64_t)MIN(start, limit);
    uint64_t length = (distance - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
    require(length <= MAX_ELEMENTS, "a range of %" PRIu64 " elements is too large", length);
    return (int64_t)length;
}

static void range_infer(const Infer *call)
{
    for (int i = 0; i < 3; i++)
        infer_require_single(call, i);
    call->results[0].shape = shape_of_rank(1);
    if (!infer_shape_args_known(call))
        return;
    const Tensor *start = call->args[0]->value, *limit = call->args[1]->value;
    const Tensor *delta = call->args[2]->value;
    require(tensor_double(delta, 0) != 0, "'delta' is 0");
    if (dtype_in(start->dtype, INTEGER_TYPES)) {
        call->results[0].shape.dims[0] =
            integer_range_length(tensor_int(start, 0), tensor_int(limit, 0), tensor_int(delta, 0));
        return;
    }
    double length =
        ceil((tensor_double(limit, 0) - tensor_double(start, 0)) / tensor_double(delta, 0));
    require(length <= (double)MAX_ELEMENTS, "cannot make a range of %g elements", length);
    call->results[0].shape.dims[0] = length > 0 ? (int64_t)length : 0;
}

static void range_eval(const Eval *call)
{
    enum { BATCH = 256 };
    const Tensor *start = call->args[0], *delta = call->args[2], *y = &call->results[0];
    int64_t length = y->shape.dims[0];
    for (int64_t done = 0; done < length; done += BATCH) {
        int64_t count = MIN(BATCH, length - done);
        stop_check(count);
        if (dtype_in(y->dtype, INTEGER_TYPES)) {
            /* Unsigned, as a product can overflow on the way to a sum that does not. */
            uint64_t first = (uint64_t)tensor_int(start, 0),
                     increment = (uint64_t)tensor_int(delta, 0);
            uint64_t values[BATCH];
            for (int64_t i = 0; i < count; i++)
                values[i] = first + (uint64_t)(done + i) * increment;
            convert_elements(y->dtype, element_at(y, done), DT_I64, values, count);
        } else {
            double first = tensor_double(start, 0), increment = tensor_double(delta, 0),
                   values[BATCH];
            for (int64_t i = 0; i < count; i++)
                values[i] = first + (double)(done + i) * increment;
            convert_elements(y->dtype, element_at(y, done), DT_F64, values, count);
        }
    }
}

/* Element i is start + i * delta. */
static void range_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *dy = call->dy[0];
    Expr *positions = ir_cast(b, ir_positions(b, &dy->type.shape), dy->type.dtype);
    Expr *multiples = ir_plus(b, positions, -1);
    Expr *terms[] = {dy, NULL, CALL(b, Mul, dy, multiples)};
    for (int i = 0; i < 3; i++)
        if (call->wanted[i] && terms[i])
            call->dx[i] =
                ir_reshape(b, ir_sum_to(b, terms[i], &SCALAR_SHAPE), &call->args[i]->type.shape);
}

DEFINE_OP(Range,
          .args = ARGS({"start", FLOAT_TYPES | SIGNED_TYPES}, {"limit", LIKE_ARG(0)},
                       {"delta", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS({"stash_type", ATTR_INT}),
          .shape_args = ARG_BIT(0) | ARG_BIT(1) | ARG_BIT(2), .precision = EVAL_NATIVE,
          .infer = range_infer, .eval = range_eval, .vjp = range_vjp, .cost = COST_BY_SHAPES);

#define EYE_TYPES (NUMBER_TYPES | DT_SET(DT_BOOL))

static void eye_like_infer(const Infer *call)
{
    int64_t dtype = attr_int(call->attrs, "dtype", call->args[0]->dtype);
    require(dtype_in(dtype, EYE_TYPES), "'dtype' is %" PRId64 ", which is no numeric type", dtype);
    call->results[0] = tensor_type((DType)dtype, infer_shape_of_rank(call, 0, 2));
}

static void eye_like_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    int64_t rows = y->shape.dims[0], columns = y->shape.dims[1];
    int64_t k = MIN(MAX(attr_int(call->attrs, "k", 0), -rows), columns);
    clear_tensor(y);
    for (int64_t row = MAX(-k, 0); row < rows && row + k < columns; row++)
        convert_elements(y->dtype, element_at(y, row * columns + row + k), DT_I32, &(int32_t){1},
                         1);
}

DEFINE_OP(EyeLike, .args = ARGS({"input", EYE_TYPES}),
          .attrs = ATTR_SPECS({"dtype", ATTR_INT}, {"k", ATTR_INT}), .precision = EVAL_NATIVE,
          .infer = eye_like_infer, .eval = eye_like_eval, .vjp = vjp_zero, .cost = COST_BY_SHAPES);

static int one_hot_axis(const Attrs *attrs, const Shape *indices)
{
    return axis_in(attr_int(attrs, "axis", -1), indices->rank + 1);
}

static void one_hot_infer(const Infer *call)
{
    const Shape *indices = &call->args[0]->shape;
    infer_require_single(call, 1);
    int64_t listed = infer_list_length(call, 2), depth = UNKNOWN_DIM;
    require(listed < 0 || listed == 2, "'values' must be [off, on], but has %" PRId64 " elements",
            listed);
    if (call->args[1]->value) {
        depth = tensor_int(call->args[1]->value, 0);
        require(depth >= 0, "'depth' is %" PRId64, depth);
    }
    call->results[0].dtype = call->args[2]->dtype;
    if (indices->rank == UNKNOWN_RANK)
        return;
    Shape y = shape_of_rank(indices->rank + 1);
    int axis = one_hot_axis(call->attrs, indices);
    for (int i = 0; i < y.rank; i++)
        y.dims[i] = i == axis ? depth : indices->dims[i - (i > axis)];
    call->results[0].shape = y;
}

static void one_hot_eval(const Eval *call)
{
    const Tensor *values = call->args[2], *y = &call->results[0];
    const int64_t *indices = eval_indices(call, 0);
    AxisSplit around = split_at_axis(&y->shape, one_hot_axis(call->attrs, &call->args[0]->shape));
    size_t size = dtype_size(y->dtype);
    fill_elements(y->data, values->data, size, tensor_count(y));
    for (int64_t outer = 0; outer < around.outer; outer++)
        for (int64_t inner = 0; inner < around.inner; inner++) {
            stop_check(1);
            int64_t index = *indices++;
            if (index < 0)
                index += around.length;
            if (index >= 0 && index < around.length)
                copy_item(y->data, (outer * around.length + index) * around.inner + inner,
                          values->data, 1, size);
        }
}

/* The result is piecewise constant in the indices and the depth. */
static void one_hot_vjp(const Backward *call)
{
    if (!call->wanted[2])
        return;
    Builder *b = call->b;
    Expr *places =
        CALL_WITH(b, OneHot, call->attrs, call->args[0], call->args[1], IR_INTS(b, 1, 2));
    call->dx[2] = ir_sum_by_position(b, call->dy[0], places, &SHAPE(2));
}

DEFINE_OP(OneHot,
          .args = ARGS({"indices", NUMBER_TYPES}, {"depth", NUMBER_TYPES},
                       {"values", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}), .shape_args = ARG_BIT(1),
          .precision = EVAL_NATIVE, .infer = one_hot_infer, .eval = one_hot_eval,
          .vjp = one_hot_vjp, .cost = COST_BY_SHAPES);
