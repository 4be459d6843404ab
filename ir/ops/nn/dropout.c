/* Dropout passes its input on, unless a model asks for training mode. */
#include "ir/ops/shared/algebra.h"
#include "ir/support/clock.h"

enum { STATE_WORDS = 624, TWIST_OFFSET = 397 };

/* MT19937, so that a seed gives the mask that ONNX's reference implementation gives. */
typedef struct {
    uint32_t words[STATE_WORDS];
    int next;
} Twister;

static void twister_seed(Twister *t, uint32_t seed)
{
    t->next = 0;
    t->words[0] = seed;
    for (uint32_t i = 1; i < STATE_WORDS; i++)
        t->words[i] = 1812433253U * (t->words[i - 1] ^ t->words[i - 1] >> 30) + i;
}

static uint32_t twister_word(Twister *t)
{
    int at = t->next;
    t->next = (at + 1) % STATE_WORDS;
    uint32_t y = (t->words[at] & 0x80000000U) | (t->words[t->next] & 0x7FFFFFFFU);
    y = t->words[at] =
        t->words[(at + TWIST_OFFSET) % STATE_WORDS] ^ y >> 1 ^ (y & 1 ? 0x9908B0DFU : 0);
    y ^= y >> 11;
    y ^= y << 7 & 0x9D2C5680U;
    y ^= y << 15 & 0xEFC60000U;
    return y ^ y >> 18;
}

static double twister_uniform(Twister *t)
{
    double high = twister_word(t) >> 5, low = twister_word(t) >> 6;
    return (high * 0x1p26 + low) * 0x1p-53;
}

static void mask_infer(const Infer *call)
{
    require_broadcasts_to(&call->args[1]->shape, &SHAPE(1), "the ratio");
    call->results[0] = tensor_type(DT_BOOL, call->args[0]->shape);
}

static void mask_eval(const Eval *call)
{
    double ratio = tensor_double(call->args[1], 0);
    require(ratio >= 0 && ratio < 1, "the ratio is %g, which is not in [0, 1)", ratio);
    Twister twister;
    twister_seed(&twister, (uint32_t)attr_int(call->attrs, "seed", clock_ns()));
    uint8_t *kept = call->results[0].data;
    for (int64_t i = 0, count = tensor_count(call->args[0]); i < count; i++) {
        stop_check(1);
        kept[i] = ratio == 0 || twister_uniform(&twister) >= ratio;
    }
}

DEFINE_OP(DropoutMask, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"like", FLOAT_TYPES}, {"ratio", FLOAT_TYPES}),
          .attrs = ATTR_SPECS({"seed", ATTR_INT}), .flags = OP_RANDOM, .precision = EVAL_NATIVE,
          .infer = mask_infer, .eval = mask_eval);

static void dropout_infer(const Infer *call)
{
    for (int i = 1; i <= 2; i++) {
        if (call->args[i])
            require_broadcasts_to(&call->args[i]->shape, &SHAPE(1), call->op->args[i].name);
    }
    infer_like_first(call);
    if (call->result_count > 1)
        call->results[1] = tensor_type(DT_BOOL, call->args[0]->shape);
}

static void dropout_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *training = call->args[2], *y = x, *mask = NULL;
    double known;
    if (training && !(is_known_scalar(training, &known) && known == 0)) {
        Expr *ratio = call->args[1] ? call->args[1] : ir_scalar(b, DT_F32, 0.5);
        ratio = ir_reshape(b, ir_only_where(b, training, ratio), &SCALAR_SHAPE);
        mask = CALL_WITH(b, DropoutMask, call->attrs, x, ratio);
        y = ir_only_where(b, mask, ir_div(b, x, ir_cast(b, ir_one_minus(b, ratio), x->type.dtype)));
    }
    call->results[0] = y;
    if (call->result_count > 1)
        call->results[1] = mask ? mask : ir_full(b, DT_BOOL, &x->type.shape, 1);
}

DEFINE_OP(Dropout,
          .args = ARGS({"data", FLOAT_TYPES}, {"ratio", FLOAT_TYPES, ARG_OPTIONAL},
                       {"training_mode", DT_SET(DT_BOOL), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"seed", ATTR_INT}), .max_results = 2, .infer = dropout_infer,
          .expand = dropout_expand);
