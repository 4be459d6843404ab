/* The transformer blocks that ONNX Runtime's optimiser writes, taken apart again. */
#include <math.h>
#include <string.h>

#include "ir/ops/arguments.h"
#include "ir/ops/attention.h"

#define INT32_ONLY DT_SET(DT_I32)
#define OPTIONAL_FLOAT(name)            \
    {                                   \
        name, LIKE_ARG(0), ARG_OPTIONAL \
    }
#define MASKED_ATTENTION_ATTRS                                                          \
    {"num_heads", ATTR_INT, true}, {"scale", ATTR_FLOAT}, {"unidirectional", ATTR_INT}, \
    {                                                                                   \
        "mask_filter_value", ATTR_FLOAT                                                 \
    }

static void refuse_args_from(const Infer *call, int first)
{
    for (int i = first; i < call->arg_count; i++) {
        if (call->args[i])
            raise_error(ERR_UNSUPPORTED, "input '%s' is not supported", call->op->args[i].name);
    }
}

static void refuse_flag(const Infer *call, const char *name)
{
    if (attr_int(call->attrs, name, 0) > 0)
        raise_error(ERR_UNSUPPORTED, "attribute '%s' is not supported", name);
}

/* A sequence like the first argument, and then caches of that rank. */
static void infer_sequence_and_caches(const Infer *call, int cache_rank)
{
    const Shape *x = &call->args[0]->shape;
    attr_heads(call->attrs, "num_heads");
    infer_require_min_rank(call, 0, 3);
    call->results[0].shape =
        x->rank == UNKNOWN_RANK ? shape_of_rank(3) : SHAPE(x->dims[0], x->dims[1], UNKNOWN_DIM);
    for (int i = 1; i < call->result_count; i++)
        call->results[i].shape = shape_of_rank(cache_rank);
}

/* A mask has a flag for each key or each pair; a vector has the ends of the valid keys, and
 * perhaps then their starts. */
static Expr *unmasked_keys(Builder *b, const Attending *a, Expr *mask)
{
    const Shape *shape = &mask->type.shape;
    int64_t batch = dim_of(a->query, BATCH_AXIS);
    if (shape->rank == 2 || shape->rank == 3)
        return ir_above(b,
                        IR_RESHAPE(b, mask, shape->dims[0], 1,
                                   shape->rank == 3 ? shape->dims[1] : 1,
                                   shape->dims[shape->rank - 1]),
                        0);
    require(shape->rank == 1 && (shape->dims[0] == batch || shape->dims[0] == 2 * batch),
            "a mask of shape %s is not supported for a batch of %" PRId64, SHAPE_TEXT(shape),
            batch);
    Expr *keys = ir_count_along(b, dim_of(a->key, POSITION_AXIS), 3, 4);
    Expr *allowed = CALL(b, Less, keys, ir_per_batch(b, ir_slice(b, mask, 0, 0, batch)));
    if (shape->dims[0] == batch)
        return allowed;
    Expr *starts = ir_per_batch(b, ir_slice(b, mask, 0, batch, 2 * batch));
    return CALL(b, And, allowed, CALL(b, GreaterOrEqual, keys, starts));
}

static Expr *attend_masked(const Expansion *call, Attending *a, Expr *mask, Expr *bias,
                           int64_t past_length)
{
    Builder *b = call->b;
    a->scale = attention_scale(attr_float(call->attrs, "scale", 0), dim_of(a->query, SIZE_AXIS));
    attending_add_bias(b, a, bias);
    if (mask)
        attending_allow(b, a, unmasked_keys(b, a, mask),
                        attr_float(call->attrs, "mask_filter_value", -10000));
    if (attr_int(call->attrs, "unidirectional", 0) && dim_of(a->query, POSITION_AXIS) > 1)
        attending_limit_reach(b, a, IR_INTS(b, past_length), -1, 0);
    return ir_merge_heads(b, ir_attend(b, a));
}

/* Cuts the last axis into the queries, keys and values, of those widths. */
static void split_projection(Builder *b, Expr *packed, const int64_t widths[3], Expr *parts[3])
{
    int last = packed->type.shape.rank - 1;
    int64_t total = checked_add(checked_add(widths[0], widths[1]), widths[2]), begin = 0;
    require(MIN(MIN(widths[0], widths[1]), widths[2]) >= 0 && total == dim_of(packed, last),
            "a width of %" PRId64 " does not divide into queries, keys and values",
            dim_of(packed, last));
    for (int i = 0; i < 3; begin += widths[i++])
        parts[i] = ir_slice(b, packed, last, begin, begin + widths[i]);
}

enum {
    SELF_INPUT,
    SELF_WEIGHTS,
    SELF_BIAS,
    SELF_MASK,
    SELF_PAST,
    SELF_SCORE_BIAS,
    SELF_UNSUPPORTED
};

static void self_attention_infer(const Infer *call)
{
    refuse_args_from(call, SELF_UNSUPPORTED);
    refuse_flag(call, "do_rotary");
    refuse_flag(call, "past_present_share_buffer");
    Ints widths = attr_ints(call->attrs, "qkv_hidden_sizes");
    require(widths.count == 0 || widths.count == 3, "qkv_hidden_sizes must have three numbers");
    infer_require_rank(call, SELF_INPUT, 3);
    infer_require_rank(call, SELF_WEIGHTS, 2);
    infer_require_rank(call, SELF_BIAS, 1);
    infer_require_rank(call, SELF_PAST, 5);
    infer_sequence_and_caches(call, 5);
}

static Expr *cache_half(Builder *b, Expr *past, int half)
{
    if (!past)
        return NULL;
    require(dim_of(past, 0) == 2, "the past has shape %s, not keys and values",
            SHAPE_TEXT(&past->type.shape));
    return CALL(b, Squeeze, ir_slice(b, past, 0, half, half + 1), IR_INTS(b, 0));
}

static void self_attention_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    Expr *packed = args[SELF_INPUT];
    if (args[SELF_WEIGHTS])
        packed = CALL(b, MatMul, packed, args[SELF_WEIGHTS]);
    packed = ir_add_optional(b, packed, args[SELF_BIAS]);
    Ints given = attr_ints(call->attrs, "qkv_hidden_sizes");
    int64_t third = dim_of(packed, 2) / 3, equal[] = {third, third, third};
    Expr *parts[3], *past = args[SELF_PAST];
    split_projection(b, packed, given.count ? given.items : equal, parts);
    for (int i = 0; i < 3; i++)
        parts[i] = ir_split_heads(b, parts[i], attr_heads(call->attrs, "num_heads"));

    Attending a = {parts[0], ir_after_past(b, cache_half(b, past, 0), parts[1]),
                   ir_after_past(b, cache_half(b, past, 1), parts[2])};
    call->results[0] =
        attend_masked(call, &a, args[SELF_MASK], args[SELF_SCORE_BIAS], past ? dim_of(past, 3) : 0);
    if (call->result_count > 1) {
        Expr *halves[] = {CALL(b, Unsqueeze, a.key, IR_INTS(b, 0)),
                          CALL(b, Unsqueeze, a.value, IR_INTS(b, 0))};
        call->results[1] = ir_concat(b, halves, 2, 0);
    }
}

DEFINE_OP(MicrosoftAttention, .domain = DOMAIN_MICROSOFT, .onnx_name = "Attention",
          .args = ARGS({"input", FLOAT_TYPES}, {"weights", LIKE_ARG(0)}, OPTIONAL_FLOAT("bias"),
                       {"mask_index", INT32_ONLY, ARG_OPTIONAL}, OPTIONAL_FLOAT("past"),
                       OPTIONAL_FLOAT("attention_bias"),
                       {"past_sequence_length", INT32_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS(MASKED_ATTENTION_ATTRS, {"qkv_hidden_sizes", ATTR_INTS},
                              {"do_rotary", ATTR_INT}, {"rotary_embedding_dim", ATTR_INT},
                              {"past_present_share_buffer", ATTR_INT}),
          .max_results = 2, .infer = self_attention_infer, .expand = self_attention_expand);

/* The same after the product with the weights, which QAttention does in integers. */
DEFINE_OP(ProjectedAttention, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"projection", FLOAT_TYPES}, {"weights", 0, ARG_OPTIONAL},
                       OPTIONAL_FLOAT("bias"), {"mask_index", INT32_ONLY, ARG_OPTIONAL},
                       OPTIONAL_FLOAT("past"), OPTIONAL_FLOAT("attention_bias")),
          .attrs = ATTR_SPECS(MASKED_ATTENTION_ATTRS, {"do_rotary", ATTR_INT},
                              {"past_present_share_buffer", ATTR_INT}),
          .max_results = 2, .infer = self_attention_infer, .expand = self_attention_expand);

enum {
    QUERY,
    KEY,
    VALUE,
    MULTI_BIAS,
    MULTI_MASK,
    MULTI_SCORE_BIAS,
    MULTI_PAST_KEY,
    MULTI_PAST_VALUE,
    MULTI_UNSUPPORTED
};

static void multi_head_infer(const Infer *call)
{
    refuse_args_from(call, MULTI_UNSUPPORTED);
    if (!call->args[KEY] || !call->args[VALUE])
        raise_error(ERR_UNSUPPORTED, "packed queries, keys and values are not supported");
    infer_require_rank(call, QUERY, 3);
    infer_require_rank(call, MULTI_BIAS, 1);
    infer_require_together(call, MULTI_PAST_KEY, MULTI_PAST_VALUE);
    infer_sequence_and_caches(call, 4);
}

static int64_t merged_width(const Expr *x)
{
    require(x->type.shape.rank == 3 || x->type.shape.rank == 4,
            "keys and values must have rank 3 or 4, not shape %s", SHAPE_TEXT(&x->type.shape));
    return x->type.shape.rank == 3 ? dim_of(x, 2) : dim_of(x, HEAD_AXIS) * dim_of(x, SIZE_AXIS);
}

static void multi_head_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    int64_t widths[] = {merged_width(args[QUERY]), merged_width(args[KEY]),
                        merged_width(args[VALUE])};
    Expr *biases[3] = {0}, *parts[3], *past = args[MULTI_PAST_KEY];
    if (args[MULTI_BIAS])
        split_projection(b, args[MULTI_BIAS], widths, biases);
    /* Keys and values that come split into heads are from a cache, and have their bias. */
    for (int i = QUERY; i <= VALUE; i++)
        parts[i] = args[i]->type.shape.rank == 4
                       ? args[i]
                       : ir_split_heads(b, ir_add_optional(b, args[i], biases[i]),
                                        attr_heads(call->attrs, "num_heads"));

    Attending a = {parts[QUERY], ir_after_past(b, past, parts[KEY]),
                   ir_after_past(b, args[MULTI_PAST_VALUE], parts[VALUE])};
    Expr *y = attend_masked(call, &a, args[MULTI_MASK], args[MULTI_SCORE_BIAS],
                            past ? dim_of(past, POSITION_AXIS) : 0);
    expansion_give(call, EXPRS(y, a.key, a.value, a.scores[SCORES_BIASED]));
}

DEFINE_OP(MultiHeadAttention, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"query", FLOAT_TYPES}, OPTIONAL_FLOAT("key"), OPTIONAL_FLOAT("value"),
                       OPTIONAL_FLOAT("bias"), {"key_padding_mask", INT32_ONLY, ARG_OPTIONAL},
                       OPTIONAL_FLOAT("attention_bias"), OPTIONAL_FLOAT("past_key"),
                       OPTIONAL_FLOAT("past_value"),
                       {"past_sequence_length", INT32_ONLY, ARG_OPTIONAL},
                       {"cache_indirection", INT32_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS(MASKED_ATTENTION_ATTRS), .max_results = 4, .infer = multi_head_infer,
          .expand = multi_head_expand);

enum {
    GROUP_PAST_KEY = VALUE + 1,
    GROUP_PAST_VALUE,
    GROUP_LAST_POSITIONS,
    GROUP_TOTAL_LENGTH,
    GROUP_COSINES,
    GROUP_SINES,
    GROUP_POSITIONS,
    GROUP_SCORE_BIAS,
    GROUP_UNSUPPORTED
};

static void group_query_infer(const Infer *call)
{
    refuse_args_from(call, GROUP_UNSUPPORTED);
    refuse_flag(call, "smooth_softmax");
    refuse_flag(call, "qk_output");
    attr_heads(call->attrs, "kv_num_heads");
    infer_require_together(call, KEY, VALUE);
    infer_require_together(call, GROUP_PAST_KEY, GROUP_PAST_VALUE);
    infer_require_together(call, GROUP_COSINES, GROUP_SINES);
    require(call->args[GROUP_COSINES] || !attr_int(call->attrs, "do_rotary", 0),
            "do_rotary needs cos_cache and sin_cache");
    infer_require_rank(call, QUERY, 3);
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

static void group_query_heads(const Expansion *call, Expr *first, Expr *parts[3])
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
    if (!attr_int(call->attrs, "do_rotary", 0))
        return;

    Expr *positions = args[GROUP_POSITIONS];
    if (!positions)
        positions =
            ir_add(b, ir_along(b, first, 0, 2), ir_count_along(b, dim_of(args[QUERY], 1), 1, 2));
    Expr *cosines = CALL(b, Gather, args[GROUP_COSINES], positions),
         *sines = CALL(b, Gather, args[GROUP_SINES], positions);
    for (int i = QUERY; i <= KEY; i++)
        parts[i] = ir_rotate(b, parts[i], POSITION_AXIS, cosines, sines,
                             attr_int(call->attrs, "rotary_interleaved", 0));
}

static void group_query_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    int64_t batch = dim_of(args[QUERY], 0), length = dim_of(args[QUERY], 1);
    double known;
    if (!is_known_scalar(args[GROUP_TOTAL_LENGTH], &known))
        raise_error(ERR_UNSUPPORTED, "total_sequence_length is not known");
    int64_t total = (int64_t)known;
    require(total >= length, "total_sequence_length is less than the number of queries");

    /* A first prompt starts at 0 however it is padded. Later tokens end at each last position. */
    Expr *last = IR_RESHAPE(b, ir_cast(b, args[GROUP_LAST_POSITIONS], DT_I64), batch);
    Expr *first = total == length ? ir_full(b, DT_I64, &SHAPE(batch), 0)
                                  : ir_plus(b, last, (double)(1 - length));
    Expr *parts[3];
    group_query_heads(call, first, parts);
    Expr *keys = write_cache(b, args[GROUP_PAST_KEY], parts[KEY], first, total);
    Expr *values = write_cache(b, args[GROUP_PAST_VALUE], parts[VALUE], first, total);

    Attending a = {
        parts[QUERY], ir_slice(b, keys, POSITION_AXIS, 0, total),
        ir_slice(b, values, POSITION_AXIS, 0, total),
        attention_scale(attr_float(call->attrs, "scale", 0), dim_of(parts[QUERY], SIZE_AXIS)),
        attr_float(call->attrs, "softcap", 0)};
    attending_add_bias(b, &a, args[GROUP_SCORE_BIAS]);
    int64_t window = attr_int(call->attrs, "local_window_size", -1);
    attending_limit_reach(b, &a, ir_per_batch(b, first), MAX(window, 0) - 1, 0);
    expansion_give(call, EXPRS(ir_merge_heads(b, ir_attend(b, &a)), keys, values));
}

DEFINE_OP(GroupQueryAttention, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"query", FLOAT_TYPES}, OPTIONAL_FLOAT("key"), OPTIONAL_FLOAT("value"),
                       OPTIONAL_FLOAT("past_key"), OPTIONAL_FLOAT("past_value"),
                       {"seqlens_k", INT32_ONLY}, {"total_sequence_length", INT32_ONLY},
                       OPTIONAL_FLOAT("cos_cache"), OPTIONAL_FLOAT("sin_cache"),
                       {"position_ids", INT64_ONLY, ARG_OPTIONAL}, OPTIONAL_FLOAT("attention_bias"),
                       OPTIONAL_FLOAT("head_sink")),
          .attrs = ATTR_SPECS({"num_heads", ATTR_INT, true}, {"kv_num_heads", ATTR_INT, true},
                              {"scale", ATTR_FLOAT}, {"softcap", ATTR_FLOAT},
                              {"local_window_size", ATTR_INT}, {"do_rotary", ATTR_INT},
                              {"rotary_interleaved", ATTR_INT}, {"smooth_softmax", ATTR_INT},
                              {"qk_output", ATTR_INT}),
          .max_results = 3, .shape_args = ARG_BIT(GROUP_TOTAL_LENGTH), .infer = group_query_infer,
          .expand = group_query_expand);

enum {
    EMBED_WORDS,
    EMBED_SEGMENTS,
    EMBED_WORD_TABLE,
    EMBED_POSITION_TABLE,
    EMBED_SEGMENT_TABLE,
    EMBED_SCALE,
    EMBED_BIAS,
    EMBED_MASK,
    EMBED_POSITIONS
};

static void embed_infer(const Infer *call)
{
    infer_require_together(call, EMBED_SEGMENTS, EMBED_SEGMENT_TABLE);
    for (int i = 0; i < call->arg_count; i++)
        infer_require_rank(call, i, i == EMBED_SCALE || i == EMBED_BIAS ? 1 : 2);
    const Type *table = call->args[EMBED_WORD_TABLE];
    Shape shape = call->args[EMBED_WORDS]->shape.rank == 2 ? call->args[EMBED_WORDS]->shape
                                                           : shape_of_rank(2);
    shape_append(&shape, table->shape.rank == 2 ? table->shape.dims[1] : UNKNOWN_DIM);
    for (int i = 0; i < call->result_count; i++)
        call->results[i] =
            i == 1 ? tensor_type(DT_I32, SHAPE(shape.dims[0])) : tensor_type(table->dtype, shape);
}

static void embed_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    Expr *words = args[EMBED_WORDS], *sum = CALL(b, Gather, args[EMBED_WORD_TABLE], words);
    Shape shape = sum->type.shape;
    Expr *positions =
        args[EMBED_POSITIONS] ? args[EMBED_POSITIONS] : ir_count_along(b, dim_of(words, 1), 1, 2);
    sum = ir_add(b, sum, CALL(b, Gather, args[EMBED_POSITION_TABLE], positions));
    if (args[EMBED_SEGMENTS])
        sum = ir_add(b, sum, CALL(b, Gather, args[EMBED_SEGMENT_TABLE], args[EMBED_SEGMENTS]));
    require_broadcasts_to(&sum->type.shape, &shape, "the sum of the embeddings");

    Attr epsilon = FLOAT_ATTR("epsilon", attr_float(call->attrs, "epsilon", 1e-12F));
    Expr *y = CALL_WITH(b, LayerNormalization, ATTRS(b, epsilon), sum, args[EMBED_SCALE],
                        args[EMBED_BIAS]);
    Expr *lengths = ir_full(b, DT_I32, &SHAPE(shape.dims[0]), 0);
    if (args[EMBED_MASK]) {
        Expr *counted = ir_cast(b, ir_equals(b, args[EMBED_MASK], 1), DT_I32);
        lengths =
            IR_RESHAPE(b, ir_reduce(b, OP(ReduceSum), counted, 1U << 1, false), shape.dims[0]);
    }
    expansion_give(call, EXPRS(y, lengths, sum));
}

DEFINE_OP(EmbedLayerNormalization, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"input_ids", INT32_ONLY}, {"segment_ids", INT32_ONLY, ARG_OPTIONAL},
                       {"word_embedding", FLOAT_TYPES},
                       {"position_embedding", LIKE_ARG(EMBED_WORD_TABLE)},
                       {"segment_embedding", LIKE_ARG(EMBED_WORD_TABLE), ARG_OPTIONAL},
                       {"gamma", LIKE_ARG(EMBED_WORD_TABLE)}, {"beta", LIKE_ARG(EMBED_WORD_TABLE)},
                       {"mask", INT32_ONLY, ARG_OPTIONAL},
                       {"position_ids", INT32_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"epsilon", ATTR_FLOAT}, {"mask_index_type", ATTR_INT}),
          .max_results = 3, .infer = embed_infer, .expand = embed_expand);
