/* The default domain's operators of attention and its substitutes. */
#include "ir/ops/attention/attention.h"
#include "ir/ops/shared/arguments.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };

static void attention_infer(const Infer *call)
{
    int rank = call->args[QUERY]->shape.rank;
    int64_t mode = attr_int(call->attrs, "qk_matmul_output_mode", 0);
    require(mode >= 0 && mode < SCORE_FORMS, "qk_matmul_output_mode is %" PRId64 ", not 0 to 3",
            mode);
    require(dtype_in(attr_int(call->attrs, "softmax_precision", DT_F32), FLOAT_TYPES),
            "softmax_precision is not a float type");
    require(MIN(attr_int(call->attrs, "left_window_size", -1),
                attr_int(call->attrs, "right_window_size", -1)) >= -1,
            "a window size must be -1 or more");
    require(rank == UNKNOWN_RANK || rank == 3 || rank == 4, "Q has rank %d, not 3 or 4", rank);
    if (rank == 3) {
        head_size(call->args[QUERY]->shape.dims[2], attr_heads(call->attrs, "q_num_heads"));
        attr_heads(call->attrs, "kv_num_heads");
    }
    for (int i = KEY; i <= VALUE && rank != UNKNOWN_RANK; i++)
        infer_require_rank(call, i, rank);
    infer_require_together(call, PAST_KEY, PAST_VALUE);
    infer_require_rank(call, PAST_KEY, 4);
    infer_require_rank(call, PAST_VALUE, 4);
    infer_require_rank(call, KEY_COUNTS, 1);

    for (int i = 1; i < call->result_count; i++)
        call->results[i] = tensor_type(call->args[i == 2 ? VALUE : QUERY]->dtype, shape_of_rank(4));
    if (rank != UNKNOWN_RANK) {
        call->results[0].shape = call->args[QUERY]->shape;
        call->results[0].shape.dims[rank - 1] = UNKNOWN_DIM;
    }
}

/* A mask that is too short hides the keys past its end, unless it is one that broadcasts. */
static void apply_mask(Builder *b, Attending *a, Expr *mask, bool may_broadcast)
{
    bool is_bool = mask->type.dtype == DT_BOOL;
    Shape missing = mask->type.shape;
    int last = missing.rank - 1;
    if (last >= 0 && missing.dims[last] < dim_of(a->key, POSITION_AXIS) &&
        !(may_broadcast && missing.dims[last] == 1)) {
        missing.dims[last] = dim_of(a->key, POSITION_AXIS) - missing.dims[last];
        mask = is_bool ? mask : ir_cast(b, mask, a->query->type.dtype);
        Expr *hidden = ir_full(b, mask->type.dtype, &missing, is_bool ? 0 : -INFINITY);
        mask = ir_concat(b, EXPRS(mask, hidden), last);
    }
    if (is_bool)
        attending_allow(b, a, mask, -INFINITY);
    else
        attending_add_bias(b, a, mask);
}

/* Queries come after the past. In a padded cache they are the last positions that count. */
static Expr *first_query_position(Builder *b, Expr *const *args, const Expr *query)
{
    if (args[PAST_KEY] || !args[KEY_COUNTS])
        return IR_INTS(b, args[PAST_KEY] ? dim_of(args[PAST_KEY], POSITION_AXIS) : 0);
    return ir_plus(b, ir_per_batch(b, args[KEY_COUNTS]), (double)-dim_of(query, POSITION_AXIS));
}

static void attention_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *const *args = call->args;
    bool merged = args[QUERY]->type.shape.rank == 3;
    Expr *heads[3];
    for (int i = QUERY; i <= VALUE; i++)
        heads[i] = merged ? ir_split_heads(b, args[i],
                                           attr_heads(call->attrs,
                                                      i == QUERY ? "q_num_heads" : "kv_num_heads"))
                          : args[i];
    int64_t back = attr_int(call->attrs, "left_window_size", -1);
    int64_t ahead =
        attr_int(call->attrs, "is_causal", 0) ? 0 : attr_int(call->attrs, "right_window_size", -1);
    Attending a = {
        .query = heads[QUERY],
        .key = ir_after_past(b, args[PAST_KEY], heads[KEY]),
        .value = ir_after_past(b, args[PAST_VALUE], heads[VALUE]),
        .scale = attr_scale(call->attrs, heads[QUERY]),
        .softcap = attr_float(call->attrs, "softcap", 0),
        .precision = (DType)attr_int(call->attrs, "softmax_precision", 0),
        .zeroes_hidden_rows = args[MASK] || args[KEY_COUNTS] || back >= 0,
    };
    if (args[MASK])
        apply_mask(b, &a, args[MASK], attr_int(call->attrs, "mask_broadcasts", 0));
    Expr *first = first_query_position(b, args, a.query);
    if (ahead >= 0)
        attending_allow(b, &a, attending_within(b, &a, first, ahead), -INFINITY);
    if (back >= 0)
        attending_hide(b, &a, attending_within(b, &a, first, -back - 1));
    if (args[KEY_COUNTS]) {
        Expr *keys = ir_count_along(b, dim_of(a.key, POSITION_AXIS), 3, 4);
        attending_allow(b, &a, CALL(b, Less, keys, ir_per_batch(b, args[KEY_COUNTS])), -INFINITY);
    }
    Expr *y = ir_attend(b, &a);
    expansion_give(call, EXPRS(merged ? ir_merge_heads(b, y) : y, a.key, a.value,
                               a.scores[attr_int(call->attrs, "qk_matmul_output_mode", 0)]));
}

DEFINE_OP(Attention,
          .args = ARGS({"Q", FLOAT_TYPES}, {"K", LIKE_ARG(QUERY)}, {"V", FLOAT_TYPES},
                       {"attn_mask", NUMBER_TYPES | DT_SET(DT_BOOL), ARG_OPTIONAL},
                       {"past_key", LIKE_ARG(KEY), ARG_OPTIONAL},
                       {"past_value", LIKE_ARG(VALUE), ARG_OPTIONAL},
                       {"nonpad_kv_seqlen", INT64_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"is_causal", ATTR_INT}, {"q_num_heads", ATTR_INT},
                              {"kv_num_heads", ATTR_INT}, {"scale", ATTR_FLOAT},
                              {"softcap", ATTR_FLOAT}, {"softmax_precision", ATTR_INT},
                              {"qk_matmul_output_mode", ATTR_INT}, {"left_window_size", ATTR_INT},
                              {"right_window_size", ATTR_INT}, {"mask_broadcasts", ATTR_INT}),
          .max_results = 4, .infer = attention_infer, .expand = attention_expand);

static void rotary_infer(const Infer *call)
{
    int rank = call->args[0]->shape.rank;
    int64_t width = attr_int(call->attrs, "rotary_embedding_dim", 0);
    require(rank == UNKNOWN_RANK || rank == 3 || rank == 4, "X has rank %d, not 3 or 4", rank);
    require(width >= 0 && width % 2 == 0,
            "rotary_embedding_dim is %" PRId64 ", which is not an even size", width);
    infer_like_first(call);
}

/* `heads` is used only if x has them merged. */
static Expr *rotate_embedding(const Expansion *call, Expr *x, int64_t heads, Expr *angles[2],
                              Expr *positions)
{
    Builder *b = call->b;
    Shape shape = x->type.shape;
    if (shape.rank == 3)
        x = IR_RESHAPE(b, x, shape.dims[0], shape.dims[1], heads, head_size(shape.dims[2], heads));
    int64_t width = attr_int(call->attrs, "rotary_embedding_dim", 0);
    int64_t pairs = (width ? width : dim_of(x, SIZE_AXIS)) / 2;
    for (int i = 0; i < 2; i++) {
        if (positions)
            angles[i] = CALL(b, Gather, angles[i], positions);
        const Shape *given = &angles[i]->type.shape;
        require(given->rank == 3 && given->dims[2] >= pairs,
                "the angles have shape %s, not [batch, positions, %" PRId64 "]", SHAPE_TEXT(given),
                pairs);
        angles[i] = ir_slice(b, angles[i], 2, 0, pairs);
    }
    return ir_reshape(b,
                      ir_rotate(b, x, shape.rank == 3 ? 1 : POSITION_AXIS, angles[0], angles[1],
                                attr_int(call->attrs, "interleaved", 0)),
                      &shape);
}

static void rotary_expand(const Expansion *call)
{
    Expr *x = call->args[0], *angles[] = {call->args[1], call->args[2]};
    int64_t heads = x->type.shape.rank == 3 ? attr_heads(call->attrs, "num_heads") : 0;
    call->results[0] = rotate_embedding(call, x, heads, angles, call->args[3]);
}

#define ROTARY_ATTRS                                    \
    {"interleaved", ATTR_INT}, {"num_heads", ATTR_INT}, \
    {                                                   \
        "rotary_embedding_dim", ATTR_INT                \
    }

DEFINE_OP(RotaryEmbedding,
          .args = ARGS({"X", FLOAT_TYPES}, {"cos_cache", LIKE_ARG(0)}, {"sin_cache", LIKE_ARG(0)},
                       {"position_ids", INT64_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS(ROTARY_ATTRS), .infer = rotary_infer, .expand = rotary_expand);

/* The draft of RotaryEmbedding, which may take only the first position and need not count heads. */
static void draft_rotary_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *positions = call->args[1], *angles[] = {call->args[2], call->args[3]};
    if (attr_int(call->attrs, "is_packed_batching", 0))
        raise_error(ERR_UNSUPPORTED, "packed batching is not supported");
    require(angles[0]->type.shape.rank == 2 && dim_of(angles[0], 1) > 0,
            "cos_cache has shape %s, not [positions, pairs]", SHAPE_TEXT(&angles[0]->type.shape));
    int64_t length = dim_of(x, x->type.shape.rank - 2);
    if (positions->type.shape.rank < 2)
        positions = ir_add(b, IR_RESHAPE(b, positions, 1, 1), ir_count_along(b, length, 1, 2));
    int64_t heads = attr_int(call->attrs, "num_heads", 0)
                        ? attr_heads(call->attrs, "num_heads")
                        : MAX(dim_of(x, 2) / (2 * dim_of(angles[0], 1)), 1);
    /* ONNX Runtime reads a table that is too wide as if its rows were packed. */
    int64_t pairs = attr_int(call->attrs, "rotary_embedding_dim", 0) / 2;
    for (int i = 0; i < 2 && pairs > 0 && pairs < dim_of(call->args[2], 1); i++) {
        int64_t rows = dim_of(call->args[2], 0);
        Expr *flat = IR_RESHAPE(b, angles[i], shape_count(&angles[i]->type.shape));
        angles[i] = IR_RESHAPE(b, ir_slice(b, flat, 0, 0, rows * pairs), rows, pairs);
    }
    call->results[0] = rotate_embedding(call, x, heads, angles, positions);
}

DEFINE_OP(MicrosoftRotaryEmbedding, .domain = DOMAIN_MICROSOFT, .onnx_name = "RotaryEmbedding",
          .args = ARGS({"input", FLOAT_TYPES}, {"position_ids", INT64_ONLY},
                       {"cos_cache", LIKE_ARG(0)}, {"sin_cache", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS(ROTARY_ATTRS, {"scale", ATTR_FLOAT},
                              {"is_packed_batching", ATTR_INT}),
          .infer = rotary_infer, .expand = draft_rotary_expand);

static bool has_activation(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "activation", "none", "silu", "swish") != 0;
}

static void causal_conv_infer(const Infer *call)
{
    has_activation(call->attrs);
    for (int i = 0; i < call->arg_count; i++)
        infer_require_rank(call, i, i == 2 ? 1 : 3);
    infer_like_first(call);
    if (call->result_count > 1)
        call->results[1].shape = shape_of_rank(3);
}

static void causal_conv_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *weight = call->args[1], *bias = call->args[2], *past = call->args[3];
    require(dim_of(weight, 2) > 0, "the kernel is empty");
    int64_t length = dim_of(x, 2), remembered = dim_of(weight, 2) - 1;
    Shape state = SHAPE(dim_of(x, 0), dim_of(x, 1), remembered);
    require(!past || shape_equal(&past->type.shape, &state), "past_state must have shape %s",
            SHAPE_TEXT(&state));

    Expr *padded = ir_after_past(b, past ? past : ir_full(b, x->type.dtype, &state, 0), x);
    Expr *y = CALL_WITH(b, Conv, ATTRS(b, INT_ATTR("group", dim_of(x, 1))), padded, weight);
    if (bias)
        y = CALL(b, BiasAdd, y, bias);
    if (has_activation(call->attrs))
        y = CALL(b, Swish, y);
    expansion_give(call, EXPRS(y, ir_slice(b, padded, 2, length, length + remembered)));
}

DEFINE_OP(CausalConvWithState,
          .args = ARGS({"input", FLOAT_TYPES}, {"weight", LIKE_ARG(0)},
                       {"bias", LIKE_ARG(0), ARG_OPTIONAL},
                       {"past_state", LIKE_ARG(0), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"activation", ATTR_STRING}), .max_results = 2,
          .infer = causal_conv_infer, .expand = causal_conv_expand);
