/* Removes what only training needs, and makes per-channel operators (BatchNormalization, BiasAdd)
 * plain arithmetic. */
#include <math.h>

#include "ir/passes/pass.h"

/* A vector with an entry for each channel, shaped to broadcast along axis 1 of x. */
static Expr *along_channels(Builder *b, Expr *vector, const Expr *x)
{
    Shape shape = SHAPE(-1);
    while (shape.rank < x->type.shape.rank - 1)
        shape_append(&shape, 1);
    return shape.rank == 1 ? vector : CALL(b, Reshape, vector, ir_ints(b, shape.dims, shape.rank));
}

static bool has_channels(const Expr *x, const Expr *vector)
{
    return x->type.shape.rank >= 2 && vector->type.shape.rank == 1 &&
           vector->type.shape.dims[0] > 0 && x->type.shape.dims[1] == vector->type.shape.dims[0];
}

enum { GAMMA, BETA, MEAN, VARIANCE, STATISTICS };

/* Whether the mean can be taken off after scaling, with the shift. The two then cancel, and leave
 * an error that must be small beside a typical result. */
static bool mean_is_small(const Expr *norm, double epsilon)
{
    enum { LARGEST_RATIO = 32 };
    const Tensor *stats[STATISTICS];
    for (int i = 0; i < STATISTICS; i++)
        if (!(stats[i] = norm->args[i + 1]->type.value))
            return false;
    double typical = 0, cancelled = 0;
    int64_t channels = tensor_count(stats[GAMMA]);
    for (int64_t c = 0; c < channels; c++) {
        double gamma = fabs(tensor_double(stats[GAMMA], c));
        double deviation = sqrt(tensor_double(stats[VARIANCE], c) + epsilon);
        typical += (gamma + fabs(tensor_double(stats[BETA], c))) / (double)channels;
        cancelled = fmax(cancelled, gamma * fabs(tensor_double(stats[MEAN], c)) / deviation);
    }
    return cancelled <= LARGEST_RATIO * typical;
}

static Expr *scale_and_shift(Builder *b, const Expr *norm)
{
    DType wide = norm->type.dtype == DT_F64 ? DT_F64 : DT_F32;
    Expr *x = ir_cast(b, norm->args[0], wide), *stats[STATISTICS];
    for (int i = 0; i < STATISTICS; i++)
        stats[i] = ir_cast(b, norm->args[i + 1], wide);
    float epsilon = attr_float(norm->attrs, "epsilon", 1e-5F);
    Expr *deviation = CALL(b, Sqrt, CALL(b, Add, stats[VARIANCE], ir_scalar(b, wide, epsilon)));
    Expr *scale = CALL(b, Div, stats[GAMMA], deviation), *shift = stats[BETA];
    if (mean_is_small(norm, epsilon))
        shift = CALL(b, Sub, shift, CALL(b, Mul, stats[MEAN], scale));
    else
        x = CALL(b, Sub, x, along_channels(b, stats[MEAN], x));
    Expr *scaled = CALL(b, Mul, x, along_channels(b, scale, x));
    return ir_cast(b, CALL(b, Add, scaled, along_channels(b, shift, x)), norm->type.dtype);
}

static bool is_idle_dropout(const Expr *e)
{
    double training;
    return is_call(e, OP(Dropout)) &&
           (!call_arg(e, 2) || (is_known_scalar(e->args[2], &training) && training == 0));
}

static Expr *simplify_inference(Rewriter *r, Expr *e)
{
    if (is_call(e, OP(Identity)) || (is_idle_dropout(e) && result_count(e) == 1))
        return e->args[0];
    if (e->kind == EXPR_TUPLE_GET_ITEM && e->index == 0 && is_idle_dropout(e->args[0]))
        return e->args[0]->args[0];
    if (is_call(e, OP(BatchNormalization)) && has_channels(e->args[0], e->args[1]))
        return scale_and_shift(r->b, e);
    return e;
}

/* From here on a bias is an Add like any other, which fusion and layout know. */
static Expr *lower_bias(Rewriter *r, Expr *e)
{
    if (!is_call(e, OP(BiasAdd)) || !has_channels(e->args[0], e->args[1]))
        return e;
    return CALL(r->b, Add, e->args[0], along_channels(r->b, e->args[1], e->args[0]));
}

const Pass pass_simplify_inference = {"simplify-inference", 2, simplify_inference};
const Pass pass_lower_bias = {"lower-bias", 1, lower_bias};
