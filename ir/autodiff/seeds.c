/* Where a backward pass starts, and what it gives where it never arrives. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/autodiff/gradient.h"
#include "ir/graph/emit.h"
#include "ir/value/convert.h"

static void expand_zeros_like(const Expansion *call)
{
    const Type *type = &call->args[0]->type;
    call->results[0] = ir_full(call->b, type->dtype, &type->shape, 0);
}

DEFINE_OP(ZerosLike, .domain = DOMAIN_INTERNAL, .args = ARGS({"value", FLOAT_TYPES}),
          .infer = infer_like_first, .expand = expand_zeros_like);

Expr *ir_zeros_like(Builder *b, Expr *like)
{
    return CALL(b, ZerosLike, like);
}

/* The first argument, once the second has been computed. */
DEFINE_OP(After, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"value", FLOAT_TYPES}, {"other", FLOAT_TYPES}), .precision = EVAL_NATIVE,
          .infer = infer_like_first, .eval = eval_copy_first);

static void infer_seed(const Infer *call)
{
    const Type *value = call->args[0], *seed = call->args[1];
    const char *name = attr_string(call->attrs, "of", "");
    if (seed->dtype != value->dtype)
        raise_coded(ERR_INVALID, "dtype_mismatch", "the seed of '%s' is %s, expected %s", name,
                    dtype_name(seed->dtype), dtype_name(value->dtype));
    if (!shape_compatible(&seed->shape, &value->shape))
        raise_coded(ERR_INVALID, "shape_mismatch", "the seed of '%s' has shape %s, expected %s",
                    name, SHAPE_TEXT(&seed->shape), SHAPE_TEXT(&value->shape));
    infer_like_first(call);
}

static void expand_seed(const Expansion *call)
{
    call->results[0] = call->args[1];
}

DEFINE_OP(Seed, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"value", FLOAT_TYPES}, {"seed", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"of", ATTR_STRING}), .infer = infer_seed, .expand = expand_seed);

/* The first of equals, and a NaN before any number, as NumPy has it. */
static int64_t row_argmax(const Tensor *value, int64_t begin, int64_t length, int64_t stride)
{
    int64_t best = 0;
    double largest = tensor_double(value, begin);
    for (int64_t i = 1; i < length && !isnan(largest); i++) {
        double element = tensor_double(value, begin + i * stride);
        if (!(element <= largest)) {
            largest = element;
            best = i;
        }
    }
    return best;
}

static int64_t checked_index(const char *name, int64_t index, int64_t axis, int64_t length)
{
    if (index < -length || index >= length)
        raise_coded(ERR_INVALID, "out_of_range",
                    "the seed of '%s' has index %" PRId64 ", but %s axis has %" PRId64 " elements",
                    name, index, axis == -1 ? "the last" : "that", length);
    return index < 0 ? index + length : index;
}

static void fill_seed(Tensor *seed, const char *name, const Tensor *value, const Tensor *index,
                      int64_t given_axis)
{
    Shape shape = value->shape.rank ? value->shape : SHAPE(1);
    if (given_axis < -shape.rank || given_axis >= shape.rank)
        raise_coded(ERR_INVALID, "out_of_range",
                    "the seed of '%s' has axis %" PRId64 ", but the shape is %s", name, given_axis,
                    SHAPE_TEXT(&value->shape));
    int axis = axis_in(given_axis, shape.rank);
    int64_t length = shape.dims[axis], stride = shape_span(&shape, axis + 1, shape.rank);
    int64_t rows = shape_span(&shape, 0, axis) * stride;
    bool is_list = index && index->shape.rank > 0;
    if (is_list && tensor_count(index) != rows)
        raise_coded(ERR_INVALID, "shape_mismatch",
                    "the seed of '%s' has %" PRId64 " indices, but the shape %s has %" PRId64
                    " rows along axis %d",
                    name, tensor_count(index), SHAPE_TEXT(&value->shape), rows, axis);
    memset(seed->data, 0, tensor_bytes(seed));
    const float one = 1;
    for (int64_t row = 0; row < rows && (length > 0 || index); row++) {
        int64_t begin = row / stride * stride * length + row % stride;
        int64_t at = index
                         ? checked_index(name, tensor_int(index, is_list * row), given_axis, length)
                         : row_argmax(value, begin, length, stride);
        convert_elements(seed->dtype, element_at(seed, begin + at * stride), DT_F32, &one, 1);
    }
}

Tensor seed_at(Arena *arena, const char *name, const Tensor *value, const Tensor *index,
               int64_t axis)
{
    Tensor seed = tensor_new(arena, value->dtype, &value->shape);
    fill_seed(&seed, name, value, index, axis);
    return seed;
}

static void eval_seed_at(const Eval *call)
{
    fill_seed(&call->results[0], attr_string(call->attrs, "of", ""), call->args[0], call->args[1],
              attr_int(call->attrs, "axis", -1));
}

DEFINE_OP(SeedAt, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"value", FLOAT_TYPES}, {"index", DT_SET(DT_I64), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"of", ATTR_STRING}, {"axis", ATTR_INT}), .precision = EVAL_NATIVE,
          .infer = infer_like_first, .eval = eval_seed_at);

Expr *ir_seed(Builder *b, const SeededValue *seed)
{
    const Attrs *attrs = ATTRS(b, STRING_ATTR("of", seed->value->name ? seed->value->name : ""));
    if (seed->kind == SEED_TENSOR)
        return CALL_WITH(b, Seed, attrs, seed->value, seed->argument);
    attrs = ATTRS_WITH(b, attrs, INT_ATTR("axis", seed_axis_number(seed->axis)));
    return CALL_WITH(b, SeedAt, attrs, seed->value, seed->argument);
}
