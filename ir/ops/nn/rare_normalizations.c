/* The rarer normalisations, which are made of other operators. */
#include "ir/ops/math/reduce.h"
#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/arguments.h"

static void lp_infer(const Infer *call)
{
    int64_t p = attr_int(call->attrs, "p", 2);
    require(p == 1 || p == 2, "attribute 'p' is %" PRId64 ", not 1 or 2", p);
    if (infer_ranks_known(call))
        axis_in(attr_int(call->attrs, "axis", -1), call->args[0]->shape.rank);
    infer_like_first(call);
}

static void lp_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = ir_widen(b, call->args[0]);
    unsigned axes = 1U << axis_in(attr_int(call->attrs, "axis", -1), x->type.shape.rank);
    bool euclidean = attr_int(call->attrs, "p", 2) == 2;
    Expr *total =
        ir_reduce(b, OP(ReduceSum), euclidean ? ir_square(b, x) : CALL(b, Abs, x), axes, true);
    total = ir_fill_where(b, ir_equals(b, total, 0), 1, total);
    call->results[0] = ir_cast(b, ir_div(b, x, euclidean ? CALL(b, Sqrt, total) : total),
                               call->args[0]->type.dtype);
}

DEFINE_OP(LpNormalization, .args = ARGS({"input", FLOAT_TYPES}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"p", ATTR_INT}), .infer = lp_infer,
          .expand = lp_expand);

static unsigned standardized_axes(const Attrs *attrs, int rank)
{
    IntList axes =
        attr_find(attrs, "axes") ? int_list_attr(attrs, "axes") : (IntList){3, {0, 2, 3}};
    return axes.count ? resolve_axes(&axes, rank) : axis_range(0, rank);
}

static void standardize_infer(const Infer *call)
{
    if (infer_ranks_known(call))
        standardized_axes(call->attrs, call->args[0]->shape.rank);
    infer_like_first(call);
}

static void standardize_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = ir_widen(b, call->args[0]);
    unsigned axes = standardized_axes(call->attrs, x->type.shape.rank);
    Expr *centred = ir_minus_mean(b, x, axes);
    Expr *deviation =
        ir_norm_of_squares(b, ir_reduce(b, OP(ReduceMean), ir_square(b, centred), axes, true));
    call->results[0] =
        ir_cast(b, ir_div(b, centred, ir_plus(b, deviation, 1e-9)), call->args[0]->type.dtype);
}

DEFINE_OP(MeanVarianceNormalization, .args = ARGS({"X", FLOAT_TYPES}),
          .attrs = ATTR_SPECS({"axes", ATTR_INTS}), .infer = standardize_infer,
          .expand = standardize_expand);

static void lrn_infer(const Infer *call)
{
    require(attr_int(call->attrs, "size", 0) > 0, "attribute 'size' must be positive");
    infer_require_min_rank(call, 0, 2);
    infer_like_first(call);
}

/* The sum over neighbouring channels is a pool, once the channels are seen as the rows of an image
 * and the pixels as its channels. The layout pass cancels the two transpositions. */
static Expr *mean_of_neighbours(Builder *b, Expr *x, int64_t size)
{
    const Shape *shape = &x->type.shape;
    int64_t channels = shape->dims[1];
    int64_t before = MIN((size - 1) / 2, channels - 1), after = MIN(size / 2, channels - 1);
    int64_t kernel[] = {before + 1 + after, 1}, pads[] = {before, 0, after, 0};
    const Attrs *window = ATTRS(b, INTS_ATTR("kernel_shape", kernel, 2), INTS_ATTR("pads", pads, 4),
                                INT_ATTR("count_include_pad", 1));
    Expr *image = IR_RESHAPE(b, x, shape->dims[0], channels, 1, shape_span(shape, 2, shape->rank));
    image = CALL_WITH(b, AveragePool, window, IR_TRANSPOSE(b, image, 0, 3, 1, 2));
    image = IR_TRANSPOSE(b, image, 0, 2, 3, 1);
    return ir_times(b, ir_reshape(b, image, shape), (double)kernel[0] / (double)size);
}

static void lrn_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = ir_widen(b, call->args[0]);
    if (shape_count(&x->type.shape) != 0) {
        Expr *base = mean_of_neighbours(b, ir_square(b, x), attr_int(call->attrs, "size", 0));
        base = ir_plus(b, ir_times(b, base, attr_float(call->attrs, "alpha", 1e-4F)),
                       attr_float(call->attrs, "bias", 1));
        double beta = attr_float(call->attrs, "beta", 0.75F);
        /* Nearly every model has the default power, which two square roots give far faster. */
        Expr *root = CALL(b, Sqrt, base);
        x = ir_div(b, x,
                   beta == 0.75 ? ir_mul(b, root, CALL(b, Sqrt, root))
                                : CALL(b, Pow, base, ir_scalar_like(b, x, beta)));
    }
    call->results[0] = ir_cast(b, x, call->args[0]->type.dtype);
}

DEFINE_OP(LRN, .args = ARGS({"X", FLOAT_TYPES}),
          .attrs = ATTR_SPECS({"size", ATTR_INT, true}, {"alpha", ATTR_FLOAT}, {"beta", ATTR_FLOAT},
                              {"bias", ATTR_FLOAT}),
          .infer = lrn_infer, .expand = lrn_expand);
