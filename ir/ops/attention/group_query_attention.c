/* GroupQueryAttention of com.microsoft: a decoder's attention, with its rotation and its cache. */
#include <math.h>
#include <string.h>

#include "ir/ops/attention/microsoft_transformer.h"
#include "ir/ops/shared/arguments.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS
};

static void group_query_infer(const Infer *call)
{
    refuse_flag(call, "qk_output");
    require(call->result_count < 4, "the fourth output needs qk_output");
    refuse_flag(call, "sliding_window_cache");
    refuse_flag(call, "kv_cache_bit_width");
    ATTR_CHOICE(call->attrs, "k_quant_type", "NONE");
    ATTR_CHOICE(call->attrs, "v_quant_type", "NONE");
    attr_heads(call->attrs, "kv_num_heads");
    infer_require_together(call, KEY, VALUE);
    infer_require_together(call, PAST_KEY, PAST_VALUE);
    infer_require_together(call, COSINES, SINES);
    require(call->args[COSINES] || !attr_int(call->attrs, "do_rotary", 0),
            "do_rotary needs cos_cache and sin_cache");
    for (int i = QUERY; i <= VALUE; i++)
        infer_require_rank(call, i, 3);
    infer_require_rank(call, PAST_KEY, 4);
    infer_require_rank(call, PAST_VALUE, 4);
    infer_require_single(call, TOTAL_LENGTH);
    infer_sequence_and_caches(call, 4);
}

/* The cache, grown to `total` positions if it is shorter, with `recent` written from `first` on. */
static Expr *write_cache(Builder *b, Expr *past, Expr *recent, Expr *first, int64_t total)
{
    Shape room = recent->type.shape;
    room.dims[POSITION_AXIS] = MAX(total - (past ? dim_of(past, POSITION_AXIS) : 0), 0);
    Expr *cache = ir_after_past(b, past, ir_full(b, recent->type.dtype, &room, 0));
    return CALL(b, TensorScatter, cache, recent, first);
}

/* A first prompt counts up from the first of all the position_ids, and ignores the others. */
static Expr *rotary_positions(const Expansion *call, Expr *first, bool is_prompt)
{
    Builder *b = call->b;
    Expr *given = call->args[POSITIONS];
    if (given && !is_prompt)
        return given;
    if (given)
        first = ir_slice(b, IR_RESHAPE(b, given, shape_count(&given->type.shape)), 0, 0, 1);
    return ir_add(b, ir_along(b, first, 0, 2),
                  ir_count_along(b, dim_of(call->args[QUERY], 1), 1, 2));
}

static void group_query_heads(const Expansion *call, Expr *first, bool is_prompt, Expr *parts[3])
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    int64_t heads = attr_heads(call->attrs, "num_heads"),
            groups = attr_heads(call->attrs, "kv_num_heads");
    memcpy(parts, args, 3 * sizeof(Expr *));
    if (!args[KEY]) {
        int64_t size = head_size(dim_of(args[QUERY], 2), heads + 2 * groups);
        split_projection(b, args[QUERY], (int64_t[]){heads * size, groups * size, groups * size},
                         parts);
    }
    for (int i = QUERY; i <= VALUE; i++)
        parts[i] = ir_split_heads(b, parts[i], i == QUERY ? heads : groups);
    int64_t keys = dim_of(parts[KEY], POSITION_AXIS);
    require(keys == 0 || keys == dim_of(args[QUERY], 1),
            "there must be a key for each query, or none");
    if (!attr_int(call->attrs, "do_rotary", 0))
        return;

    Expr *positions = rotary_positions(call, first, is_prompt);
    Expr *cosines = CALL(b, Gather, args[COSINES], positions),
         *sines = CALL(b, Gather, args[SINES], positions);
    /* A layer that only reads another's cache has no keys of its own. */
    for (int i = QUERY; i <= KEY && dim_of(parts[i], POSITION_AXIS) > 0; i++)
        parts[i] = ir_rotate(b, parts[i], POSITION_AXIS, cosines, sines,
                             attr_int(call->attrs, "rotary_interleaved", 0));
}

/* The same positions, by a Gather that refuses any past the keys that were given. */
static Expr *checked_positions(const Expansion *call, Expr *positions, int64_t total)
{
    const Expr *past = call->args[PAST_KEY], *key = call->args[call->args[KEY] ? KEY : QUERY];
    int64_t given = (past ? dim_of(past, POSITION_AXIS) : 0) + dim_of(key, 1);
    if (given == total)
        return positions; /* writing the cache checks them */
    Expr *found =
        CALL(call->b, Gather, ir_count_along(call->b, MIN(given, total), 0, 1), positions);
    return CALL(call->b, Min, found, positions); /* a negative one must not count from the end */
}

static void hide_keys(const Expansion *call, Attending *a, Expr *first, Expr *last)
{
    Builder *b = call->b;
    Expr *keys = ir_count_along(b, dim_of(a->key, POSITION_AXIS), 3, 4);
    Expr *seen = CALL(b, LessOrEqual, keys, last);
    if (attr_int(call->attrs, "causal", 1))
        seen = CALL(b, And, seen, attending_within(b, a, first, 0));
    attending_allow(b, a, seen, -INFINITY);
    int64_t window = attr_int(call->attrs, "local_window_size", -1);
    a->zeroes_hidden_rows = window >= 0 || call->args[SCORE_BIAS];
    /* The padding after a prompt has the window of its last token. */
    if (window >= 0)
        attending_hide(b, a,
                       CALL(b, And, attending_within(b, a, first, -window),
                            CALL(b, LessOrEqual, keys, ir_sub(b, last, IR_INTS(b, window)))));
}

static void group_query_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    int64_t batch = dim_of(args[QUERY], 0), length = dim_of(args[QUERY], 1);
    int64_t total = known_length(call, TOTAL_LENGTH);
    require(total >= length, "total_sequence_length is less than the number of queries");

    /* A first prompt starts at 0 however it is padded. Later tokens end at each last position. */
    Expr *last = IR_RESHAPE(b, ir_cast(b, args[LAST_POSITIONS], DT_I64), batch);
    last =
        total == length ? CALL(b, Max, last, IR_INTS(b, 0)) : checked_positions(call, last, total);
    Expr *first = total == length ? ir_full(b, DT_I64, &SHAPE(batch), 0)
                                  : ir_plus(b, last, (double)(1 - length));
    Expr *parts[3];
    group_query_heads(call, first, total == length, parts);
    Expr *keys = write_cache(b, args[PAST_KEY], parts[KEY], first, total);
    Expr *values = write_cache(b, args[PAST_VALUE], parts[VALUE], first, total);

    Attending a = {
        parts[QUERY], ir_slice(b, keys, POSITION_AXIS, 0, total),
        ir_slice(b, values, POSITION_AXIS, 0, total),
        attention_scale(attr_float(call->attrs, "scale", 0), dim_of(parts[QUERY], SIZE_AXIS)),
        attr_float(call->attrs, "softcap", 0)};
    attending_add_bias(b, &a, args[SCORE_BIAS]);
    hide_keys(call, &a, ir_per_batch(b, first), ir_per_batch(b, last));
    a.sinks = args[SINKS];
    if (!a.sinks && attr_int(call->attrs, "smooth_softmax", 0) == 1)
        a.sinks = ir_scalar(b, DT_F32, 0);
    expansion_give(call, EXPRS(ir_merge_heads(b, ir_attend(b, &a)), keys, values));
}

DEFINE_OP(GroupQueryAttention, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"query", FLOAT_TYPES}, OPTIONAL_FLOAT("key"), OPTIONAL_FLOAT("value"),
                       OPTIONAL_FLOAT("past_key"), OPTIONAL_FLOAT("past_value"),
                       {"seqlens_k", INT32_ONLY}, {"total_sequence_length", INT32_ONLY},
                       OPTIONAL_FLOAT("cos_cache"), OPTIONAL_FLOAT("sin_cache"),
                       {"position_ids", INT64_ONLY, ARG_OPTIONAL}, OPTIONAL_FLOAT("attention_bias"),
                       OPTIONAL_FLOAT("head_sink"), {"k_scale", 0, ARG_OPTIONAL},
                       {"v_scale", 0, ARG_OPTIONAL}, {"q_norm_weight", 0, ARG_OPTIONAL},
                       {"k_norm_weight", 0, ARG_OPTIONAL}, {"query_seqlens", 0, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"num_heads", ATTR_INT, true}, {"kv_num_heads", ATTR_INT, true},
                              {"scale", ATTR_FLOAT}, {"softcap", ATTR_FLOAT},
                              {"local_window_size", ATTR_INT}, {"do_rotary", ATTR_INT},
                              {"rotary_interleaved", ATTR_INT}, {"smooth_softmax", ATTR_INT},
                              {"qk_output", ATTR_INT}, {"causal", ATTR_INT},
                              {"sliding_window_cache", ATTR_INT}, {"k_quant_type", ATTR_STRING},
                              {"v_quant_type", ATTR_STRING}, {"kv_cache_bit_width", ATTR_INT},
                              {"qk_norm_epsilon", ATTR_FLOAT}, {"q_norm_epsilon", ATTR_FLOAT},
                              {"k_norm_epsilon", ATTR_FLOAT}),
          .max_results = 4, .shape_args = ARG_BIT(TOTAL_LENGTH), .infer = group_query_infer,
          .expand = group_query_expand);
