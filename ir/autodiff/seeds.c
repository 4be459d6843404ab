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
static int64_t row_argmax(const Tensor *value, int64_t begin, int64_t length)
{
    int64_t best = 0;
    double largest = tensor_double(value, begin);
    for (int64_t i = 1; i < length && !isnan(largest); i++) {
        double element = tensor_double(value, begin + i);
        if (!(element <= largest)) {
            largest = element;
            best = i;
        }
    }
    return best;
}

static void fill_seed(Tensor *seed, const char *name, const Tensor *value, SeedKind kind,
                      int64_t index)
{
    const Shape *shape = &value->shape;
    int64_t length = shape->rank ? shape->dims[shape->rank - 1] : 1;
    if (kind == SEED_INDEX && (index < 0 || index >= length))
        raise_coded(ERR_INVALID, "out_of_range",
                    "the seed of '%s' has index %" PRId64 ", but the last axis has %" PRId64
                    " elements",
                    name, index, length);
    memset(seed->data, 0, tensor_bytes(seed));
    const float one = 1;
    for (int64_t row = 0, count = tensor_count(value); row < count; row += length) {
        int64_t at = row + (kind == SEED_INDEX ? index : row_argmax(value, row, length));
        convert_elements(seed->dtype, element_at(seed, at), DT_F32, &one, 1);
    }
}

Tensor seed_at(Arena *arena, const char *name, const Tensor *value, SeedKind kind, int64_t index)
{
    Tensor seed = tensor_new(arena, value->dtype, &value->shape);
    fill_seed(&seed, name, value, kind, index);
    return seed;
}

static void infer_seed_at(const Infer *call)
{
    infer_require_rank(call, 1, 0);
    infer_like_first(call);
}

static void eval_seed_at(const Eval *call)
{
    const Tensor *index = call->args[1];
    fill_seed(&call->results[0], attr_string(call->attrs, "of", ""), call->args[0],
              index ? SEED_INDEX : SEED_ARGMAX, index ? tensor_int(index, 0) : 0);
}

DEFINE_OP(SeedAt, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"value", FLOAT_TYPES}, {"index", DT_SET(DT_I64), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"of", ATTR_STRING}), .precision = EVAL_NATIVE,
          .infer = infer_seed_at, .eval = eval_seed_at);

Expr *ir_seed(Builder *b, const SeededValue *seed)
{
    const Attrs *attrs = ATTRS(b, STRING_ATTR("of", seed->value->name ? seed->value->name : ""));
    if (seed->kind == SEED_TENSOR)
        return CALL_WITH(b, Seed, attrs, seed->value, seed->argument);
    if (seed->kind == SEED_INDEX)
        return CALL_WITH(b, SeedAt, attrs, seed->value, seed->argument);
    return CALL_WITH(b, SeedAt, attrs, seed->value);
}
