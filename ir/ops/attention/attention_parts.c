/* Heads, masks, caches and products, from which the attention operators are put together. */
#include <inttypes.h>
#include <math.h>

#include "ir/ops/attention/attention.h"

int64_t attr_heads(const Attrs *attrs, const char *name)
{
    int64_t heads = attr_int(attrs, name, 0);
    require(heads > 0 && heads <= INT32_MAX, "attribute '%s' must be given, as a positive count",
            name);
    return heads;
}

int64_t head_size(int64_t width, int64_t heads)
{
    if (width < 0)
        return UNKNOWN_DIM;
    require(width % heads == 0, "a width of %" PRId64 " does not divide into %" PRId64 " heads",
            width, heads);
    return width / heads;
}

double attention_scale(double given, int64_t size)
{
    return given != 0 ? given : 1 / sqrt((double)MAX(size, 1));
}

double attr_scale(const Attrs *attrs, const Expr *query)
{
    return attr_find(attrs, "scale") ? attr_float(attrs, "scale", 0)
                                     : attention_scale(0, dim_of(query, SIZE_AXIS));
}

Expr *ir_split_heads(Builder *b, Expr *x, int64_t heads)
{
    require(x->type.shape.rank == 3, "shape %s is not [batch, positions, width]",
            SHAPE_TEXT(&x->type.shape));
    x = IR_RESHAPE(b, x, dim_of(x, 0), dim_of(x, 1), heads, head_size(dim_of(x, 2), heads));
    return IR_TRANSPOSE(b, x, 0, 2, 1, 3);
}

Expr *ir_merge_heads(Builder *b, Expr *x)
{
    x = IR_TRANSPOSE(b, x, 0, 2, 1, 3);
    return IR_RESHAPE(b, x, dim_of(x, 0), dim_of(x, 1), dim_of(x, 2) * dim_of(x, 3));
}

Expr *ir_after_past(Builder *b, Expr *past, Expr *recent)
{
    return past ? ir_concat(b, EXPRS(past, recent), POSITION_AXIS) : recent;
}

static Expr *integer(Builder *b, int64_t value)
{
    return ir_scalar(b, DT_I64, (double)value);
}

Expr *ir_count_along(Builder *b, int64_t count, int axis, int rank)
{
    return ir_along(b, CALL(b, Range, integer(b, 0), integer(b, count), integer(b, 1)), axis, rank);
}

Expr *ir_per_batch(Builder *b, Expr *numbers)
{
    return ir_along(b, ir_cast(b, numbers, DT_I64), BATCH_AXIS, 4);
}

/* x times the matrices of the heads that it shares. With few rows the heads of a group are stacked,
 * so that a cache is read once for all of them; with more they broadcast, which can be fused. */
static Expr *grouped_product(Builder *b, Expr *x, Expr *shared, bool transposed)
{
    enum { MOST_STACKED_ROWS = 32 };
    int64_t batch = dim_of(x, BATCH_AXIS), heads = dim_of(x, HEAD_AXIS),
            rows = dim_of(x, POSITION_AXIS);
    int64_t groups = dim_of(shared, HEAD_AXIS);
    require(groups > 0 && heads % groups == 0,
            "%" PRId64 " query heads cannot share %" PRId64 " heads of keys and values", heads,
            groups);
    dim_unify(batch, dim_of(shared, BATCH_AXIS), "the batch sizes");
    if (rows <= MOST_STACKED_ROWS || heads == groups) {
        x = IR_RESHAPE(b, x, batch, groups, heads / groups * rows, dim_of(x, SIZE_AXIS));
    } else {
        x = IR_RESHAPE(b, x, batch, groups, heads / groups, rows, dim_of(x, SIZE_AXIS));
        shared = CALL(b, Unsqueeze, shared, IR_INTS(b, 2));
    }
    Expr *y = ir_matmul(b, x, false, shared, transposed);
    return IR_RESHAPE(b, y, batch, heads, rows, dim_of(y, y->type.shape.rank - 1));
}

static Expr *scaled_scores(Builder *b, Expr *query, Expr *key, double scale)
{
    return ir_times(b, grouped_product(b, query, key, true), scale);
}

static void head_product_infer(const Infer *call)
{
    infer_require_rank(call, 0, 4);
    infer_require_rank(call, 1, 4);
    call->results[0].shape = shape_of_rank(4);
}

static void scores_expand(const Expansion *call)
{
    call->results[0] = scaled_scores(call->b, call->args[0], call->args[1],
                                     attr_scale(call->attrs, call->args[0]));
}

static void mix_expand(const Expansion *call)
{
    call->results[0] = grouped_product(call->b, call->args[0], call->args[1], false);
}

/* The two products of attention alone, for FlexAttention to put its own operators between. */
DEFINE_OP(AttentionScores, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"Q", FLOAT_TYPES}, {"K", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS({"scale", ATTR_FLOAT}), .infer = head_product_infer,
          .expand = scores_expand);
DEFINE_OP(AttentionMix, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"weights", FLOAT_TYPES}, {"V", LIKE_ARG(0)}), .infer = head_product_infer,
          .expand = mix_expand);

static DType working_type(const Attending *a)
{
    return a->query->type.dtype == DT_F64 ? DT_F64 : DT_F32;
}

void attending_add_bias(Builder *b, Attending *a, Expr *bias)
{
    if (!bias)
        return;
    Shape scores = a->query->type.shape;
    scores.dims[SIZE_AXIS] = dim_of(a->key, POSITION_AXIS);
    require_broadcasts_to(&bias->type.shape, &scores, "a mask or bias of the scores");
    a->bias = ir_add_optional(b, ir_cast(b, bias, working_type(a)), a->bias);
}

void attending_allow(Builder *b, Attending *a, Expr *allowed, double penalty)
{
    attending_add_bias(b, a, ir_fill_where(b, allowed, 0, ir_scalar(b, working_type(a), penalty)));
}

void attending_hide(Builder *b, Attending *a, Expr *hidden)
{
    attending_add_bias(b, a, ir_only_where(b, hidden, ir_scalar(b, working_type(a), -INFINITY)));
}

Expr *attending_within(Builder *b, const Attending *a, Expr *first, int64_t ahead)
{
    Expr *queries = ir_add(b, ir_count_along(b, dim_of(a->query, POSITION_AXIS), 2, 4), first);
    Expr *keys = ir_count_along(b, dim_of(a->key, POSITION_AXIS), 3, 4);
    /* No sequence is this long, and so the sum cannot overflow. */
    double reach = fmax(fmin((double)ahead, 0x1p52), -0x1p52);
    return CALL(b, LessOrEqual, keys, ir_plus(b, queries, reach));
}

static Expr *softmax_with_sinks(Builder *b, Expr *scores, Expr *sinks)
{
    if (!sinks)
        return CALL(b, Softmax, scores);
    Shape column = scores->type.shape;
    column.dims[SIZE_AXIS] = 1;
    sinks = ir_along(b, ir_cast(b, sinks, scores->type.dtype), HEAD_AXIS, 4);
    require_broadcasts_to(&sinks->type.shape, &column, "head_sink");
    Expr *all = ir_concat(b, EXPRS(scores, ir_broadcast_to(b, sinks, &column)), SIZE_AXIS);
    return ir_slice(b, CALL(b, Softmax, all), SIZE_AXIS, 0, dim_of(scores, SIZE_AXIS));
}

static Expr *hidden_rows(Builder *b, Expr *bias)
{
    int rank = bias->type.shape.rank;
    Expr *peaks = rank ? ir_reduce(b, OP(ReduceMax), bias, axis_range(rank - 1, rank), true) : bias;
    return ir_equals(b, peaks, -INFINITY);
}

Expr *ir_attend(Builder *b, Attending *a)
{
    DType working = working_type(a);
    dim_unify(dim_of(a->key, HEAD_AXIS), dim_of(a->value, HEAD_AXIS),
              "the heads of keys and values");
    Expr *x =
        scaled_scores(b, ir_cast(b, a->query, working), ir_cast(b, a->key, working), a->scale);
    a->scores[SCORES_SCALED] = x;
    if (a->softcap > 0)
        x = ir_times(b, CALL(b, Tanh, ir_times(b, x, 1 / a->softcap)), a->softcap);
    a->scores[SCORES_CAPPED] = x;
    a->scores[SCORES_BIASED] = x = ir_add_optional(b, x, a->bias);
    x = softmax_with_sinks(b, a->precision == DT_F64 ? ir_cast(b, x, DT_F64) : x, a->sinks);
    if (a->zeroes_hidden_rows && a->bias)
        x = ir_fill_where(b, hidden_rows(b, a->bias), 0, x);
    a->scores[SCORES_NORMALIZED] = x;

    DType dtype = a->query->type.dtype;
    for (int i = 0; i < SCORE_FORMS; i++)
        a->scores[i] = ir_cast(b, a->scores[i], dtype);
    return ir_cast(
        b, grouped_product(b, ir_cast(b, x, working), ir_cast(b, a->value, working), false), dtype);
}

static Expr *angles_for(Builder *b, const Expr *x, int position_axis, Expr *angles,
                        bool interleaved)
{
    require(angles->type.shape.rank == 3, "the angles have shape %s, not [batch, positions, pairs]",
            SHAPE_TEXT(&angles->type.shape));
    Shape shape = SHAPE(dim_of(angles, 0), 1, 1, 1);
    shape.dims[position_axis] = dim_of(angles, 1);
    require_broadcasts_to(&shape, &x->type.shape, "the table of angles");
    shape.dims[SIZE_AXIS] = dim_of(angles, 2);
    if (interleaved)
        shape_append(&shape, 1);
    return ir_reshape(b, ir_widen(b, angles), &shape);
}

Expr *ir_rotate(Builder *b, Expr *x, int position_axis, Expr *cosines, Expr *sines,
                bool interleaved)
{
    require(shape_equal(&cosines->type.shape, &sines->type.shape),
            "the cosines and the sines differ in shape");
    Expr *c = angles_for(b, x, position_axis, cosines, interleaved);
    Expr *s = angles_for(b, x, position_axis, sines, interleaved);
    int64_t pairs = dim_of(c, SIZE_AXIS), size = dim_of(x, SIZE_AXIS);
    require(2 * pairs <= size, "%" PRId64 " pairs do not fit in a head of size %" PRId64, pairs,
            size);

    Expr *front = ir_widen(b, ir_slice(b, x, SIZE_AXIS, 0, 2 * pairs));
    Shape front_shape = front->type.shape;
    if (interleaved)
        front = IR_RESHAPE(b, front, dim_of(x, 0), dim_of(x, 1), dim_of(x, 2), pairs, 2);
    int last = front->type.shape.rank - 1;
    int64_t half = dim_of(front, last) / 2;
    Expr *re = ir_slice(b, front, last, 0, half), *im = ir_slice(b, front, last, half, 2 * half);
    Expr *parts[] = {ir_sub(b, ir_mul(b, re, c), ir_mul(b, im, s)),
                     ir_add(b, ir_mul(b, re, s), ir_mul(b, im, c))};
    Expr *turned =
        ir_cast(b, ir_reshape(b, ir_concat(b, parts, 2, last), &front_shape), x->type.dtype);
    if (2 * pairs == size)
        return turned;
    Expr *rest = ir_slice(b, x, SIZE_AXIS, 2 * pairs, size);
    return ir_concat(b, EXPRS(turned, rest), SIZE_AXIS);
}

void expansion_give(const Expansion *call, Expr *const *values, int count)
{
    for (int i = 0; i < MIN(count, call->result_count); i++)
        call->results[i] = values[i];
}

void infer_require_together(const Infer *call, int first, int second)
{
    require(!call->args[first] == !call->args[second], "'%s' and '%s' must be given together",
            call->op->args[first].name, call->op->args[second].name);
}
