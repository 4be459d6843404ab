/* GroupQueryAttention of com.microsoft: a decoder's attention, with its rotation and its cache. */
#include <math.h>
#include <string.h>

#include "ir/ops/attention/microsoft_transformer.h"
#include "ir/ops/shared/arguments.h"

static void group_query_infer(const Infer *call)
{
    refuse_flag(call, "qk_output");
    require(call->result_count < 4, "the fourth output needs qk_output");
    if (attr_int(call->attrs, "sliding_window_cache", 0)) {
        require(attr_int(call->attrs, "local_window_size", -1) > 0 && call->args[GROUP_PAST_KEY],
                "sliding_window_cache needs a local_window_size and a past");
        if (call->args[GROUP_SCORE_BIAS] || !attr_int(call->attrs, "causal", 1))
            raise_error(ERR_UNSUPPORTED, "sliding_window_cache is supported only with causal "
                                         "attention that has no attention_bias");
    }
    refuse_flag(call, "kv_cache_bit_width");
    ATTR_CHOICE(call->attrs, "k_quant_type", "NONE");
    ATTR_CHOICE(call->attrs, "v_quant_type", "NONE");
    attr_heads(call->attrs, "kv_num_heads");
    infer_require_together(call, KEY, VALUE);
    infer_require_together(call, GROUP_PAST_KEY, GROUP_PAST_VALUE);
    infer_require_together(call, GROUP_COSINES, GROUP_SINES);
    require(call->args[GROUP_COSINES] || !attr_int(call->attrs, "do_rotary", 0),
            "do_rotary needs cos_cache and sin_cache");
    for (int i = QUERY; i <= VALUE; i++)
        infer_require_rank(call, i, 3);
    infer_require_rank(call, GROUP_PAST_KEY, 4);
    infer_require_rank(call, GROUP_PAST_VALUE, 4);
    infer_require_single(call, GROUP_TOTAL_LENGTH);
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
    Expr *given = call->args[GROUP_POSITIONS];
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
    Expr *cosines = CALL(b, Gather, args[GROUP_COSINES], positions),
         *sines = CALL(b, Gather, args[GROUP_SINES], positions);
    /* A layer that only reads another's cache has no keys of its own. */
    for (int i = QUERY; i <= KEY && dim_of(parts[i], POSITION_AXIS) > 0; i++)
        parts[i] = ir_rotate(b, parts[i], POSITION_AXIS, cosines, sines,
                             attr_int(call->attrs, "rotary_interleaved", 0));
}

/* The same positions, by a Gather that refuses any past the keys that were given. */
static Expr *checked_positions(const Expansion *call, Expr *positions, int64_t total)
{
    const Expr *past = call->args[GROUP_PAST_KEY], *key = call->args[call->args[KEY] ? KEY : QUERY];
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
    a->zeroes_hidden_rows = window >= 0 || call->args[GROUP_SCORE_BIAS];
    /* The padding after a prompt has the window of its last token. */
    if (window >= 0)
        attending_hide(b, a,
                       CALL(b, And, attending_within(b, a, first, -window),
                            CALL(b, LessOrEqual, keys, ir_sub(b, last, IR_INTS(b, window)))));
}

/* A cache that is shorter than its window grows like any other. */
static bool has_sliding_cache(const Expansion *call)
{
    return attr_int(call->attrs, "sliding_window_cache", 0) &&
           dim_of(call->args[GROUP_PAST_KEY], POSITION_AXIS) >=
               attr_int(call->attrs, "local_window_size", 0);
}

/* The position in a sliding cache's first row, after `seen` tokens. When it is full it drops all
 * that has left the window at once. */
static Expr *oldest_kept(Builder *b, Expr *seen, int64_t capacity, int64_t window)
{
    Expr *stride = IR_INTS(b, capacity - window + 1);
    Expr *over = CALL(b, Max, ir_sub(b, seen, IR_INTS(b, window)), IR_INTS(b, 0));
    return ir_mul(b, ir_div(b, over, stride), stride);
}

/* Attends to the cache's rows and then the new ones, each at its own position. */
static void slide_cache(const Expansion *call, Attending *a, Expr *first, Expr *last,
                        Expr *presents[2])
{
    Builder *b = call->b;
    int64_t capacity = dim_of(call->args[GROUP_PAST_KEY], POSITION_AXIS);
    int64_t window = attr_int(call->attrs, "local_window_size", 0);
    int64_t length = dim_of(a->query, POSITION_AXIS);
    require(dim_of(a->key, POSITION_AXIS) == length, "sliding_window_cache needs new keys");
    Expr *rows = ir_count_along(b, capacity, POSITION_AXIS, 4);
    Expr *oldest = oldest_kept(b, first, capacity, window), *held = ir_add(b, oldest, rows);
    Expr *queries = ir_add(b, first, ir_count_along(b, length, POSITION_AXIS, 4));
    Expr *is_held = CALL(b, Less, held, first);

    Expr *kept = ir_add(b, oldest_kept(b, ir_plus(b, last, 1), capacity, window), rows);
    Expr *places = CALL(b, Where, CALL(b, Less, kept, first), ir_sub(b, kept, oldest),
                        ir_plus(b, ir_sub(b, kept, first), (double)capacity));
    places = CALL(b, Min, places, IR_INTS(b, capacity + length - 1));
    for (int i = 0; i < 2; i++) {
        Expr **all = i ? &a->value : &a->key, *past = call->args[GROUP_PAST_KEY + i];
        *all = ir_after_past(b, ir_only_where(b, is_held, past), *all);
        presents[i] = CALL_WITH(b, GatherElements, ATTRS(b, INT_ATTR("axis", POSITION_AXIS)), *all,
                                ir_broadcast_to(b, places, &past->type.shape));
    }

    Expr *keys = ir_after_past(b, CALL(b, Where, is_held, held, ir_plus(b, last, 1)), queries);
    keys = IR_TRANSPOSE(b, keys, 0, 1, 3, 2);
    Expr *latest = CALL(b, Min, queries, last);
    Expr *in_window = CALL(b, Greater, keys, ir_sub(b, latest, IR_INTS(b, window)));
    attending_allow(b, a, CALL(b, And, CALL(b, LessOrEqual, keys, latest), in_window), -INFINITY);
}

static void group_query_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    int64_t batch = dim_of(args[QUERY], 0), length = dim_of(args[QUERY], 1);
    int64_t total = known_length(call, GROUP_TOTAL_LENGTH);
    require(total >= length, "total_sequence_length is less than the number of queries");

    /* A first prompt starts at 0 however it is padded. Later tokens end at each last position. */
    Expr *last = IR_RESHAPE(b, ir_cast(b, args[GROUP_LAST_POSITIONS], DT_I64), batch);
    bool slides = has_sliding_cache(call), is_prompt = total == length;
    last = is_prompt ? CALL(b, Max, last, IR_INTS(b, 0))
           : slides  ? last
                     : checked_positions(call, last, total);
    Expr *first =
        is_prompt ? ir_full(b, DT_I64, &SHAPE(batch), 0) : ir_plus(b, last, (double)(1 - length));
    Expr *parts[3], *presents[2];
    group_query_heads(call, first, is_prompt, parts);
    Attending a = {
        parts[QUERY], parts[KEY], parts[VALUE],
        attention_scale(attr_float(call->attrs, "scale", 0), dim_of(parts[QUERY], SIZE_AXIS)),
        attr_float(call->attrs, "softcap", 0)};
    if (slides) {
        slide_cache(call, &a, ir_per_batch(b, first), ir_per_batch(b, last), presents);
    } else {
        for (int i = 0; i < 2; i++)
            presents[i] = write_cache(b, args[GROUP_PAST_KEY + i], parts[KEY + i], first, total);
        a.key = ir_slice(b, presents[0], POSITION_AXIS, 0, total);
        a.value = ir_slice(b, presents[1], POSITION_AXIS, 0, total);
        attending_add_bias(b, &a, args[GROUP_SCORE_BIAS]);
        hide_keys(call, &a, ir_per_batch(b, first), ir_per_batch(b, last));
    }
    a.sinks = args[GROUP_SINKS];
    if (!a.sinks && attr_int(call->attrs, "smooth_softmax", 0) == 1)
        a.sinks = ir_scalar(b, DT_F32, 0);
    expansion_give(call, EXPRS(ir_merge_heads(b, ir_attend(b, &a)), presents[0], presents[1]));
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
          .max_results = 4, .shape_args = ARG_BIT(GROUP_TOTAL_LENGTH), .infer = group_query_infer,
          .expand = group_query_expand);
