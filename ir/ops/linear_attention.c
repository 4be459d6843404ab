/* LinearAttention: a recurrence on one matrix for each head of keys and values. */
#include <math.h>

#include "ir/ops/attention.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };

static void check_update_rule(const Infer *call)
{
    enum { GATED_DELTA, GATED, DELTA, LINEAR };
    int rule = ATTR_CHOICE(call->attrs, "update_rule", "gated_delta", "gated", "delta", "linear");
    require(!call->args[DECAY] == (rule == DELTA || rule == LINEAR),
            "'decay' must be given for the gated update rules, and only for them");
    require(!call->args[BETA] == (rule == GATED || rule == LINEAR),
            "'beta' must be given for the delta update rules, and only for them");
}

static int64_t width_of(const Type *type)
{
    return type && type->shape.rank == 3 ? type->shape.dims[2] : UNKNOWN_DIM;
}

static void linear_attention_infer(const Infer *call)
{
    check_update_rule(call);
    int64_t heads = attr_heads(call->attrs, "q_num_heads"),
            groups = attr_heads(call->attrs, "kv_num_heads");
    require(heads % groups == 0, "q_num_heads is not a multiple of kv_num_heads");
    int64_t batch = UNKNOWN_DIM, length = UNKNOWN_DIM;
    for (int i = 0; i < call->arg_count; i++) {
        infer_require_rank(call, i, i == PAST_STATE ? 4 : 3);
        if (call->args[i] && call->args[i]->shape.rank == 3) {
            batch = dim_unify(batch, call->args[i]->shape.dims[0], "the batch sizes");
            length = dim_unify(length, call->args[i]->shape.dims[1], "the sequence lengths");
        }
    }
    int64_t key_width = width_of(call->args[KEY]), decay = width_of(call->args[DECAY]),
            beta = width_of(call->args[BETA]);
    int64_t key_size =
        dim_unify(head_size(width_of(call->args[QUERY]), heads), head_size(key_width, groups),
                  "the head sizes of queries and keys");
    int64_t value_size = head_size(width_of(call->args[VALUE]), groups);
    require(decay < 0 || key_width < 0 || decay == groups || decay == key_width,
            "'decay' must have a number for each head, or be as wide as 'key'");
    require(beta < 0 || beta == 1 || beta == groups,
            "'beta' must have one number, or one for each head");

    Shape state = SHAPE(batch, groups, key_size, value_size);
    const Type *past = call->args[PAST_STATE];
    require(!past || shape_compatible(&past->shape, &state), "past_state must have shape %s",
            SHAPE_TEXT(&state));
    call->results[0].shape = SHAPE(batch, length, dim_mul(heads, value_size));
    if (call->result_count > 1)
        call->results[1] = tensor_type((past ? past : call->args[QUERY])->dtype, state);
}

typedef struct {
    const Eval *call;
    int64_t groups, group_size, key_size, value_size;
    double scale;
    double *update; /* value_size numbers */
} Recurrence;

/* The numbers of one head at one step, of an argument with `heads` heads. */
static const double *head_of(const Tensor *tensor, int64_t step, int64_t head, int64_t heads)
{
    int64_t width = tensor->shape.dims[2];
    return (const double *)tensor->data + step * width + head * width / heads;
}

/* out = scale * vector . state */
static void read_state(const Recurrence *r, const double *state, const double *vector, double scale,
                       double *out)
{
    memset(out, 0, (size_t)r->value_size * sizeof *out);
    for (int64_t i = 0; i < r->key_size; i++) {
        for (int64_t j = 0; j < r->value_size; j++)
            out[j] += scale * vector[i] * state[i * r->value_size + j];
    }
}

static void advance(const Recurrence *r, double *state, int64_t step, int64_t group)
{
    const Tensor *const *args = r->call->args;
    const double *key = head_of(args[KEY], step, group, r->groups),
                 *value = head_of(args[VALUE], step, group, r->groups);
    for (int64_t i = 0; args[DECAY] && i < r->key_size; i++) {
        double factor = exp(head_of(args[DECAY], step, group,
                                    r->groups)[args[DECAY]->shape.dims[2] == r->groups ? 0 : i]);
        for (int64_t j = 0; j < r->value_size; j++)
            state[i * r->value_size + j] *= factor;
    }
    if (args[BETA]) {
        double beta = *head_of(args[BETA], step, group, r->groups);
        read_state(r, state, key, 1, r->update);
        for (int64_t j = 0; j < r->value_size; j++)
            r->update[j] = beta * (value[j] - r->update[j]);
        value = r->update;
    }
    for (int64_t i = 0; i < r->key_size; i++) {
        for (int64_t j = 0; j < r->value_size; j++)
            state[i * r->value_size + j] += key[i] * value[j];
    }
    int64_t heads = r->groups * r->group_size;
    for (int64_t head = group * r->group_size; head < (group + 1) * r->group_size; head++) {
        double *out = (double *)r->call->results[0].data + (step * heads + head) * r->value_size;
        read_state(r, state, head_of(args[QUERY], step, head, heads), r->scale, out);
    }
}

static void linear_attention_eval(const Eval *call)
{
    const Shape *keys = &call->args[KEY]->shape;
    int64_t groups = attr_heads(call->attrs, "kv_num_heads"), length = keys->dims[1];
    Recurrence r = {call,
                    groups,
                    attr_heads(call->attrs, "q_num_heads") / groups,
                    keys->dims[2] / groups,
                    call->args[VALUE]->shape.dims[2] / groups,
                    attr_float(call->attrs, "scale", 0)};
    if (r.scale == 0)
        r.scale = 1 / sqrt((double)r.key_size);
    r.update = EVAL_SCRATCH(call, double, r.value_size);

    Tensor states = call->result_count > 1
                        ? call->results[1]
                        : tensor_new(call->host->scratch, DT_F64,
                                     &SHAPE(keys->dims[0], groups, r.key_size, r.value_size));
    if (call->args[PAST_STATE])
        memcpy(states.data, call->args[PAST_STATE]->data, tensor_bytes(&states));
    else
        clear_tensor(&states);
    for (int64_t i = 0; i < keys->dims[0] * groups; i++) {
        for (int64_t t = 0; t < length; t++) {
            eval_poll(call);
            advance(&r, (double *)states.data + i * r.key_size * r.value_size,
                    i / groups * length + t, i % groups);
        }
    }
}

DEFINE_OP(LinearAttention,
          .args = ARGS({"query", FLOAT_TYPES}, {"key", LIKE_ARG(0)}, {"value", LIKE_ARG(0)},
                       {"past_state", FLOAT_TYPES, ARG_OPTIONAL},
                       {"decay", LIKE_ARG(0), ARG_OPTIONAL}, {"beta", LIKE_ARG(0), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"q_num_heads", ATTR_INT, true}, {"kv_num_heads", ATTR_INT, true},
                              {"scale", ATTR_FLOAT}, {"update_rule", ATTR_STRING},
                              {"chunk_size", ATTR_INT}),
          .max_results = 2, .precision = EVAL_DOUBLE, .infer = linear_attention_infer,
          .eval = linear_attention_eval);
