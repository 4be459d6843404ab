#include "ir/ops/attention/bare_attention.h"

#include "ir/ops/attention/microsoft_transformer.h"

/* Of a past, which has it last. */
static int64_t known_head_size(const Expr *past)
{
    const Shape *shape = past ? &past->type.shape : &UNKNOWN_SHAPE;
    require(shape->rank >= 4 && shape->dims[shape->rank - 1] > 0, "the size of a head is unknown");
    return shape->dims[shape->rank - 1];
}

static void split_last_axis(Builder *b, Expr *packed, const int64_t widths[3], Expr *parts[3])
{
    for (int64_t i = 0, begin = 0; i < 3; begin += widths[i++])
        parts[i] = ir_slice(b, packed, -1, begin, checked_add(begin, widths[i]));
}

static Expr **padded_args(Builder *b, const Expr *call)
{
    Expr **args = ARENA_NEW(b->arena, Expr *, GROUP_SINKS + 1 + call->arg_count);
    for (int i = 0; i < call->arg_count; i++)
        args[i] = call->args[i];
    return args;
}

static Expr *bare_group_query(Builder *b, Expr *call, Expr *positions)
{
    Expr **args = padded_args(b, call);
    int64_t groups = attr_heads(call->attrs, "kv_num_heads");
    int64_t heads[] = {attr_heads(call->attrs, "num_heads"), groups, groups}, widths[3];
    if (!args[KEY]) {
        for (int i = QUERY; i <= VALUE; i++)
            widths[i] = checked_mul(heads[i], known_head_size(args[GROUP_PAST_KEY]));
        split_last_axis(b, args[QUERY], widths, args);
    }
    for (int i = QUERY; i <= KEY && attr_int(call->attrs, "do_rotary", 0); i++) {
        int64_t pairs = shape_dim(&args[GROUP_COSINES]->type.shape, 1);
        require(pairs > 0, "the width of cos_cache is unknown");
        const Attrs *attrs =
            ATTRS(b, INT_ATTR("num_heads", heads[i]), INT_ATTR("rotary_embedding_dim", 2 * pairs),
                  INT_ATTR("interleaved", attr_int(call->attrs, "rotary_interleaved", 0)));
        args[i] =
            CALL_WITH(b, RotaryEmbedding, attrs, args[i], args[GROUP_COSINES], args[GROUP_SINES],
                      args[GROUP_POSITIONS] ? args[GROUP_POSITIONS] : positions);
    }
    args[GROUP_COSINES] = args[GROUP_SINES] = args[GROUP_POSITIONS] = NULL;
    const Attrs *attrs =
        ATTRS_WITH(b, call->attrs, INT_ATTR("do_rotary", 0), INT_ATTR("sliding_window_cache", 0));
    return ir_call(b, call->op, attrs, args, MAX(call->arg_count, GROUP_SINKS + 1),
                   result_count(call));
}

static Expr *bare_multi_head(Builder *b, Expr *call)
{
    Expr **args = padded_args(b, call), *biases[3];
    if (!args[MULTI_BIAS] || !args[MULTI_PAST_KEY])
        return call;
    int64_t heads = attr_heads(call->attrs, "num_heads"), widths[3];
    for (int i = QUERY; i <= VALUE; i++)
        widths[i] = checked_mul(heads, known_head_size(args[MULTI_PAST_KEY + (i == VALUE)]));
    split_last_axis(b, args[MULTI_BIAS], widths, biases);
    for (int i = QUERY; i <= VALUE; i++)
        args[i] = ir_add(b, args[i], biases[i]);
    args[MULTI_BIAS] = NULL;
    return ir_with_args(b, call, args);
}

static Expr *bare_self_attention(Builder *b, Expr *call)
{
    Expr **args = padded_args(b, call), *packed = args[SELF_INPUT], *past = args[SELF_PAST];
    if (!past)
        return call;
    if (args[SELF_WEIGHTS])
        packed = CALL(b, MatMul, packed, args[SELF_WEIGHTS]);
    int64_t heads = attr_heads(call->attrs, "num_heads");
    int64_t width = checked_mul(heads, known_head_size(past));
    Expr *parts[MULTI_PAST_KEY + 2] = {
        [MULTI_MASK] = args[SELF_MASK], [MULTI_SCORE_BIAS] = args[SELF_SCORE_BIAS]};
    split_last_axis(b, ir_add_optional(b, packed, args[SELF_BIAS]),
                    (int64_t[]){width, width, width}, parts);
    for (int half = 0; half < 2; half++)
        parts[MULTI_PAST_KEY + half] = CALL(b, Gather, past, ir_scalar(b, DT_I64, half));
    const Attrs *attrs = ATTRS(
        b, INT_ATTR("num_heads", heads), FLOAT_ATTR("scale", attr_float(call->attrs, "scale", 0)),
        INT_ATTR("unidirectional", attr_int(call->attrs, "unidirectional", 0)),
        FLOAT_ATTR("mask_filter_value", attr_float(call->attrs, "mask_filter_value", -10000)));
    Expr *bare = ir_call(b, OP(MultiHeadAttention), attrs, parts, COUNT_OF(parts), 3), *halves[2];
    for (int half = 0; half < 2; half++)
        halves[half] = CALL(b, Unsqueeze, ir_result(b, bare, 1 + half), IR_INTS(b, 0));
    Expr *mixed = ir_result(b, bare, 0);
    return result_count(call) == 1 ? mixed : ir_tuple(b, EXPRS(mixed, ir_concat(b, halves, 2, 0)));
}

Expr *attention_bared(Builder *b, Expr *call, Expr *positions)
{
    if (call->op == OP(GroupQueryAttention))
        return bare_group_query(b, call, positions);
    if (call->op == OP(MultiHeadAttention))
        return bare_multi_head(b, call);
    bool projects = call->op == OP(MicrosoftAttention) || call->op == OP(ProjectedAttention);
    return projects ? bare_self_attention(b, call) : call;
}
