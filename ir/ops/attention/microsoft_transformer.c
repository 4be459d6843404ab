/* The transformer blocks that ONNX Runtime's optimiser writes, taken apart again. */
#include "ir/ops/attention/microsoft_transformer.h"

#include <float.h>

#include "ir/ops/shared/arguments.h"

#define MASKED_ATTENTION_ATTRS                                                          \
    {"num_heads", ATTR_INT, true}, {"scale", ATTR_FLOAT}, {"unidirectional", ATTR_INT}, \
    {                                                                                   \
        "mask_filter_value", ATTR_FLOAT                                                 \
    }

void refuse_flag(const Infer *call, const char *name)
{
    if (attr_int(call->attrs, name, 0) > 0)
        raise_error(ERR_UNSUPPORTED, "attribute '%s' is not supported", name);
}

int64_t known_length(const Expansion *call, int arg)
{
    double known;
    if (!is_known_scalar(call->args[arg], &known))
        raise_error(ERR_UNSUPPORTED, "%s is not known", call->op->args[arg].name);
    return (int64_t)known;
}

void infer_sequence_and_caches(const Infer *call, int cache_rank)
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
 * perhaps then their starts, or offsets that only repeat the ends. */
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
    require(shape->rank == 1 && (shape->dims[0] == batch || shape->dims[0] == 2 * batch ||
                                 shape->dims[0] == 3 * batch + 2),
            "a mask of shape %s is not supported for a batch of %" PRId64, SHAPE_TEXT(shape),
            batch);
    Expr *keys = ir_count_along(b, dim_of(a->key, POSITION_AXIS), 3, 4);
    Expr *allowed = CALL(b, Less, keys, ir_per_batch(b, ir_slice(b, mask, 0, 0, batch)));
    if (shape->dims[0] != 2 * batch)
        return allowed;
    Expr *starts = ir_per_batch(b, ir_slice(b, mask, 0, batch, 2 * batch));
    return CALL(b, And, allowed, CALL(b, GreaterOrEqual, keys, starts));
}

/* The penalty is finite and replaces the mask's. The last query sees all keys, however many. */
static void hide_future(Builder *b, Attending *a, int64_t past_length)
{
    int64_t queries = dim_of(a->query, POSITION_AXIS);
    Expr *seen = attending_within(b, a, IR_INTS(b, past_length), 0);
    if (past_length + queries < dim_of(a->key, POSITION_AXIS))
        seen = CALL(b, Or, seen,
                    ir_equals(b, ir_count_along(b, queries, 2, 4), (double)(queries - 1)));
    Expr *padding = a->bias ? a->bias : ir_widen(b, ir_scalar_like(b, a->query, 0));
    a->bias = CALL(b, Where, seen, padding, ir_scalar_like(b, padding, -FLT_MAX));
}

static Expr *attend_masked(const Expansion *call, Attending *a, Expr *mask, Expr *bias,
                           int64_t past_length)
{
    Builder *b = call->b;
    a->scale = attention_scale(attr_float(call->attrs, "scale", 0), dim_of(a->query, SIZE_AXIS));
    if (mask)
        attending_allow(b, a, unmasked_keys(b, a, mask),
                        attr_float(call->attrs, "mask_filter_value", -10000));
    if (attr_int(call->attrs, "unidirectional", 0) == 1 && dim_of(a->query, POSITION_AXIS) > 1)
        hide_future(b, a, past_length);
    attending_add_bias(b, a, bias);
    return ir_merge_heads(b, ir_attend(b, a));
}

void split_projection(Builder *b, Expr *packed, const int64_t widths[3], Expr *parts[3])
{
    int last = packed->type.shape.rank - 1;
    int64_t total = checked_add(checked_add(widths[0], widths[1]), widths[2]), begin = 0;
    require(MIN(MIN(widths[0], widths[1]), widths[2]) >= 0 && total == dim_of(packed, last),
            "a width of %" PRId64 " does not divide into queries, keys and values",
            dim_of(packed, last));
    for (int i = 0; i < 3; begin += widths[i++])
        parts[i] = ir_slice(b, packed, last, begin, begin + widths[i]);
}

static void self_attention_infer(const Infer *call)
{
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
    /* A mask of one column stands for none, whatever it holds. */
    Expr *mask = args[SELF_MASK];
    if (mask && mask->type.shape.rank == 2 && dim_of(mask, 1) == 1)
        mask = NULL;
    call->results[0] =
        attend_masked(call, &a, mask, args[SELF_SCORE_BIAS], past ? dim_of(past, 3) : 0);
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

/* Where an operator has its other inputs. */
typedef struct {
    int bias, mask, score_bias, past_key, past_value, past_length, beams;
} MultiHeadInputs;

enum { MULTI_PAST_LENGTH = 8, DECODER_PAST_LENGTH = 7 };

static void multi_head_infer(const Infer *call)
{
    const MultiHeadInputs *in = call->op->data;
    if (!call->args[KEY] || !call->args[VALUE])
        raise_error(ERR_UNSUPPORTED, "packed queries, keys and values are not supported");
    infer_require_rank(call, QUERY, 3);
    infer_require_rank(call, in->bias, 1);
    infer_require_together(call, in->past_key, in->past_value);
    infer_require_rank(call, in->past_key, 4);
    infer_require_rank(call, in->past_value, 4);
    infer_require_single(call, in->past_length);
    infer_require_rank(call, in->beams, 3);
    infer_sequence_and_caches(call, 4);
}

static void decoder_infer(const Infer *call)
{
    const MultiHeadInputs *in = call->op->data;
    multi_head_infer(call);
    require(!call->args[in->past_key] || (call->args[in->past_length] &&
                                          attr_int(call->attrs, "past_present_share_buffer", 0)),
            "past_key needs past_sequence_length and past_present_share_buffer");
}

static int64_t merged_width(const Expr *x)
{
    require(x->type.shape.rank == 3 || x->type.shape.rank == 4,
            "keys and values must have rank 3 or 4, not shape %s", SHAPE_TEXT(&x->type.shape));
    return x->type.shape.rank == 3 ? dim_of(x, 2) : dim_of(x, HEAD_AXIS) * dim_of(x, SIZE_AXIS);
}

/* ONNX Runtime follows beams only for one query, with no mask or a flag for each key. */
static Expr *followed_beams(const Expansion *call)
{
    const MultiHeadInputs *in = call->op->data;
    const Expr *mask = call->args[in->mask];
    bool follows = call->args[in->past_key] && call->args[in->past_length] &&
                   dim_of(call->args[QUERY], 1) == 1 && (!mask || mask->type.shape.rank == 2);
    return follows ? call->args[in->beams] : NULL;
}

/* All the beams of the nth search take the nth row of the bias. */
static Expr *bias_by_search(Builder *b, Expr *bias, const Expr *beams)
{
    if (!bias || !beams || bias->type.shape.rank != 4 || dim_of(bias, BATCH_AXIS) <= 1)
        return bias;
    Expr *rows = ir_count_along(b, dim_of(bias, BATCH_AXIS), 0, 1);
    return CALL(b, Gather, bias, ir_div(b, rows, IR_INTS(b, dim_of(beams, 1))));
}

/* The past in a buffer with room to spare. In a beam search, `beams` is [batch, beams, room] and
 * tells which of a search's beams holds each position. */
static Expr *buffered_past(Builder *b, Expr *buffer, int64_t length, Expr *beams)
{
    Expr *past = ir_slice(b, buffer, POSITION_AXIS, 0, length);
    if (!beams)
        return past;
    int64_t searches = dim_of(beams, 0), width = dim_of(beams, 1);
    require(searches * width == dim_of(past, BATCH_AXIS) &&
                dim_of(beams, 2) == dim_of(buffer, POSITION_AXIS),
            "cache_indirection has shape %s, which does not fit a cache of shape %s",
            SHAPE_TEXT(&beams->type.shape), SHAPE_TEXT(&buffer->type.shape));
    Shape by_beam =
        SHAPE(searches, width, dim_of(past, HEAD_AXIS), length, dim_of(past, SIZE_AXIS));
    beams = IR_RESHAPE(b, ir_slice(b, beams, 2, 0, length), searches, width, 1, length, 1);
    Expr *chosen = CALL_WITH(b, GatherElements, ATTRS(b, INT_ATTR("axis", 1)),
                             ir_reshape(b, past, &by_beam), ir_broadcast_to(b, beams, &by_beam));
    return ir_reshape(b, chosen, &past->type.shape);
}

/* Puts the past before the recent keys or values, and returns the cache for the next call. */
static Expr *extend_cache(const Expansion *call, Expr *past, Expr **recent)
{
    Builder *b = call->b;
    const MultiHeadInputs *in = call->op->data;
    if (!past || !call->args[in->past_length])
        return *recent = ir_after_past(b, past, *recent);
    int64_t length = known_length(call, in->past_length), added = dim_of(*recent, POSITION_AXIS);
    require(length >= 0 && length + added <= dim_of(past, POSITION_AXIS),
            "past_sequence_length is %" PRId64
            ", but a cache of shape %s must hold that and %" PRId64 " more",
            length, SHAPE_TEXT(&past->type.shape), added);
    Expr *starts = ir_full(b, DT_I64, &SHAPE(dim_of(past, BATCH_AXIS)), (double)length);
    Expr *present = CALL(b, TensorScatter, past, *recent, starts);
    *recent = ir_after_past(b, buffered_past(b, past, length, followed_beams(call)), *recent);
    return present;
}

static void multi_head_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    const MultiHeadInputs *in = call->op->data;
    int64_t widths[] = {merged_width(args[QUERY]), merged_width(args[KEY]),
                        merged_width(args[VALUE])};
    Expr *biases[3] = {0}, *parts[3];
    if (args[in->bias])
        split_projection(b, args[in->bias], widths, biases);
    /* Keys and values that come split into heads are from a cache, and have their bias. */
    for (int i = QUERY; i <= VALUE; i++)
        parts[i] = args[i]->type.shape.rank == 4
                       ? args[i]
                       : ir_split_heads(b, ir_add_optional(b, args[i], biases[i]),
                                        attr_heads(call->attrs, "num_heads"));

    Attending a = {parts[QUERY], parts[KEY], parts[VALUE]};
    Expr *keys = extend_cache(call, args[in->past_key], &a.key);
    Expr *values = extend_cache(call, args[in->past_value], &a.value);
    Expr *bias = bias_by_search(b, args[in->score_bias], followed_beams(call));
    Expr *y = attend_masked(call, &a, args[in->mask], bias,
                            dim_of(a.key, POSITION_AXIS) - dim_of(parts[KEY], POSITION_AXIS));
    expansion_give(call, EXPRS(y, keys, values, a.scores[SCORES_BIASED]));
}

static const MultiHeadInputs multi_head_inputs = {.bias = MULTI_BIAS,
                                                  .mask = MULTI_MASK,
                                                  .score_bias = MULTI_SCORE_BIAS,
                                                  .past_key = MULTI_PAST_KEY,
                                                  .past_value = MULTI_PAST_KEY + 1,
                                                  .past_length = MULTI_PAST_LENGTH,
                                                  .beams = 9};

DEFINE_OP(MultiHeadAttention, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"query", FLOAT_TYPES}, OPTIONAL_FLOAT("key"), OPTIONAL_FLOAT("value"),
                       OPTIONAL_FLOAT("bias"), OPTIONAL_INT32("key_padding_mask"),
                       OPTIONAL_FLOAT("attention_bias"), OPTIONAL_FLOAT("past_key"),
                       OPTIONAL_FLOAT("past_value"), OPTIONAL_INT32("past_sequence_length"),
                       OPTIONAL_INT32("cache_indirection")),
          .attrs = ATTR_SPECS(MASKED_ATTENTION_ATTRS), .max_results = 4,
          .shape_args = ARG_BIT(MULTI_PAST_LENGTH), .data = &multi_head_inputs,
          .infer = multi_head_infer, .expand = multi_head_expand);

/* beam_width only repeats a dimension of cache_indirection. */
static const MultiHeadInputs decoder_inputs = {.mask = 3,
                                               .score_bias = 4,
                                               .past_key = 5,
                                               .past_value = 6,
                                               .past_length = DECODER_PAST_LENGTH,
                                               .beams = 9,
                                               .bias = 10};

DEFINE_OP(DecoderMaskedMultiHeadAttention, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"query", FLOAT_TYPES}, OPTIONAL_FLOAT("key"), OPTIONAL_FLOAT("value"),
                       OPTIONAL_INT32("mask_index"), OPTIONAL_FLOAT("attention_bias"),
                       OPTIONAL_FLOAT("past_key"), OPTIONAL_FLOAT("past_value"),
                       OPTIONAL_INT32("past_sequence_length"), OPTIONAL_INT32("beam_width"),
                       OPTIONAL_INT32("cache_indirection"), OPTIONAL_FLOAT("bias")),
          .attrs = ATTR_SPECS({"num_heads", ATTR_INT, true}, {"scale", ATTR_FLOAT},
                              {"mask_filter_value", ATTR_FLOAT}, {"output_qk", ATTR_INT},
                              {"past_present_share_buffer", ATTR_INT}),
          .max_results = 4, .shape_args = ARG_BIT(DECODER_PAST_LENGTH), .data = &decoder_inputs,
          .infer = decoder_infer, .expand = multi_head_expand);

enum {
    EMBED_WORDS,
    EMBED_SEGMENTS,
    EMBED_WORD_VECTORS, /* import has looked them up, so that they are a value of the graph */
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
        infer_require_rank(call, i,
                           i == EMBED_SCALE || i == EMBED_BIAS ? 1 : 2 + (i == EMBED_WORD_VECTORS));
    const Type *vectors = call->args[EMBED_WORD_VECTORS];
    Shape shape = call->args[EMBED_WORDS]->shape.rank == 2 ? call->args[EMBED_WORDS]->shape
                                                           : shape_of_rank(2);
    shape_append(&shape, shape_dim(&vectors->shape, 2));
    for (int i = 0; i < call->result_count; i++)
        call->results[i] =
            i == 1 ? tensor_type(DT_I32, SHAPE(shape.dims[0])) : tensor_type(vectors->dtype, shape);
}

static void embed_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    Expr *words = args[EMBED_WORDS], *sum = args[EMBED_WORD_VECTORS];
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
                       {"position_embedding", LIKE_ARG(EMBED_WORD_VECTORS)},
                       {"segment_embedding", LIKE_ARG(EMBED_WORD_VECTORS), ARG_OPTIONAL},
                       {"gamma", LIKE_ARG(EMBED_WORD_VECTORS)},
                       {"beta", LIKE_ARG(EMBED_WORD_VECTORS)}, {"mask", INT32_ONLY, ARG_OPTIONAL},
                       {"position_ids", INT32_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"epsilon", ATTR_FLOAT}, {"mask_index_type", ATTR_INT}),
          .max_results = 3, .infer = embed_infer, .expand = embed_expand);
