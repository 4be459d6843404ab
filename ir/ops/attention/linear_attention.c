/* LinearAttention: a recurrence on one matrix for each head of keys and values. */
#include <assert.h>
#include <math.h>

#include "ir/autodiff/gradient.h"
#include "ir/graph/rewrite.h"
#include "ir/ops/attention/attention.h"
#include "ir/ops/shared/elements.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA, ARG_COUNT };
enum { MAX_UNROLLED_STEPS = 4096 };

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
        stop_check(r->value_size);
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
        stop_check(r->value_size);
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
    r.scale = attention_scale(r.scale, r.key_size);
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
            stop_check(1);
            advance(&r, (double *)states.data + i * r.key_size * r.value_size,
                    i / groups * length + t, i % groups);
        }
    }
}

/* Each step of a sequence, as [batch, heads, rows, the rest]. */
static Expr **steps_of(Builder *b, Expr *x, int64_t heads, int64_t rows)
{
    int length = (int)dim_of(x, 1);
    Expr **steps = ARENA_NEW(b->arena, Expr *, length);
    Expr *parts =
        ir_call(b, OP(Split), ATTRS(b, INT_ATTR("axis", 1), INT_ATTR("num_outputs", length)), &x, 1,
                length);
    for (int t = 0; t < length; t++)
        steps[t] = IR_RESHAPE(b, ir_result(b, parts, t), dim_of(x, 0), heads, rows,
                              dim_of(x, 2) / (heads * rows));
    return steps;
}

/* The same recurrence in other operators, step by step. */
static void unroll(Builder *b, const Attrs *attrs, Expr *const *args, Expr *results[2])
{
    int64_t groups = attr_heads(attrs, "kv_num_heads"), batch = dim_of(args[KEY], 0);
    int64_t key_size = dim_of(args[KEY], 2) / groups, value_size = dim_of(args[VALUE], 2) / groups;
    int64_t heads = attr_heads(attrs, "q_num_heads");
    Expr **queries = steps_of(b, args[QUERY], groups, heads / groups);
    Expr **keys = steps_of(b, args[KEY], groups, 1), **values = steps_of(b, args[VALUE], groups, 1);
    Expr **decays = args[DECAY] ? steps_of(b, CALL(b, Exp, args[DECAY]), groups,
                                           dim_of(args[DECAY], 2) / groups)
                                : NULL;
    Expr **betas = args[BETA] ? steps_of(b, args[BETA], dim_of(args[BETA], 2), 1) : NULL;
    Expr *state = args[PAST_STATE] ? args[PAST_STATE]
                                   : ir_full(b, args[KEY]->type.dtype,
                                             &SHAPE(batch, groups, key_size, value_size), 0);

    int length = (int)dim_of(args[KEY], 1);
    Expr **outputs = ARENA_NEW(b->arena, Expr *, length);
    for (int t = 0; t < length; t++) {
        Expr *update = values[t];
        if (decays)
            state = ir_mul(b, state, decays[t]);
        if (betas)
            update = ir_mul(b, betas[t], ir_sub(b, update, CALL(b, MatMul, keys[t], state)));
        state = ir_add(b, state, ir_matmul(b, keys[t], true, update, false));
        outputs[t] =
            IR_RESHAPE(b, CALL(b, MatMul, queries[t], state), batch, 1, heads * value_size);
    }
    results[0] = ir_times(b, ir_concat(b, outputs, length, 1),
                          attention_scale(attr_float(attrs, "scale", 0), key_size));
    results[1] = state;
}

static void linear_attention_vjp(const Backward *call)
{
    Builder *b = call->b;
    if (shape_count(&call->args[KEY]->type.shape) == 0) {
        if (call->args[PAST_STATE] && call->wanted[PAST_STATE] && call->result_count > 1)
            call->dx[PAST_STATE] = call->dy[1];
        return;
    }
    if (dim_of(call->args[KEY], 1) > MAX_UNROLLED_STEPS)
        raise_error(ERR_UNSUPPORTED, "no gradient for more than %d steps", MAX_UNROLLED_STEPS);

    Expr *wide[ARG_COUNT] = {0}, *params[ARG_COUNT], *given[ARG_COUNT + 2], *results[2];
    bool wanted[ARG_COUNT], seeded[2] = {0};
    int count = 0;
    for (int i = 0; i < call->arg_count; i++) {
        if (!call->args[i])
            continue;
        given[count] = call->args[i];
        wanted[count] = call->wanted[i];
        params[count] = ir_var(b, call->op->args[i].name, &call->args[i]->type);
        wide[i] =
            ir_cast(b, params[count++], call->args[KEY]->type.dtype == DT_F64 ? DT_F64 : DT_F32);
    }
    assert(wide[QUERY] && wide[KEY] && wide[VALUE]);
    unroll(b, call->attrs, wide, results);
    Expr *forward = ir_function(b, params, count, results, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        seeded[i] = call->dy[i] != NULL;
        if (seeded[i])
            given[count++] = ir_cast(b, call->dy[i], results[i]->type.dtype);
    }
    Expr *gradients = ir_inline(b, autodiff_function(b, forward, wanted, seeded, NULL), given);
    for (int i = 0, next = 0; i < call->arg_count; i++) {
        if (call->wanted[i])
            call->dx[i] = ir_result(b, gradients, next++);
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
          .eval = linear_attention_eval, .vjp = linear_attention_vjp);
