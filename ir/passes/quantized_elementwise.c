/* Keeps what lies between the products of a quantized model in bytes. Every rewrite here gives the
 * same bytes as the floats would have. */
#include "ir/graph/evaluate.h"
#include "ir/passes/quantized.h"

enum { BYTE_VALUES = 256, LONGEST_CHAIN = 8 };

static bool has_known_code(const Expr *e)
{
    return e->args[1]->type.value && (!call_arg(e, 2) || e->args[2]->type.value);
}

typedef struct {
    Arena *arena;
    EvalHost host;
    Expr *bytes; /* the one tensor that the chain reads */
    int length;
} Chain;

/* A table also covers bytes that no run brings, and on those an integer Div could raise. */
static bool never_fails(const Expr *e)
{
    return e->kind == EXPR_CALL && e->op->fusion == FUSE_ELEMENTWISE &&
           dtype_in(e->type.dtype, FLOAT_TYPES | DT_SET(DT_BOOL));
}

/* The value of e for each possible byte, if it is an element-wise function of them alone. */
static const Tensor *tabulate(Chain *chain, Expr *e)
{
    if (e->type.value && tensor_count(e->type.value) == 1)
        return arena_copy(chain->arena, &(Tensor){e->type.dtype, SCALAR_SHAPE, e->type.value->data},
                          1, sizeof(Tensor));
    bool is_start = is_plain_dequantize(e) && has_known_code(e) &&
                    (!chain->bytes || chain->bytes == e->args[0]);
    bool is_link = never_fails(e) || (!chain->length && is_plain_quantize(e));
    if (!is_start && (!is_link || chain->length++ > LONGEST_CHAIN))
        return NULL;
    const Tensor **args =
        ARENA_NEW(chain->arena, const Tensor *, op_padded_arg_count(e->op, e->arg_count));
    bool varies = is_start;
    if (is_start) {
        Tensor all = tensor_new(chain->arena, e->args[0]->type.dtype, &SHAPE(BYTE_VALUES));
        for (int byte = 0; byte < BYTE_VALUES; byte++)
            ((uint8_t *)all.data)[byte] = (uint8_t)byte;
        chain->bytes = e->args[0];
        args[0] = arena_copy(chain->arena, &all, 1, sizeof all);
    }
    for (int i = is_start; i < e->arg_count; i++) {
        if (e->args[i] && !(args[i] = tabulate(chain, e->args[i])))
            return NULL;
        varies |= args[i] && args[i]->shape.rank > 0;
    }
    Tensor *result = ARENA_NEW(chain->arena, Tensor, 1);
    *result = tensor_new(chain->arena, e->type.dtype, varies ? &SHAPE(BYTE_VALUES) : &SCALAR_SHAPE);
    op_evaluate(
        &(Eval){e->op, e->attrs, e->arg_count, args, 1, result, chain->arena, &chain->host});
    return result;
}

static Expr *as_table(Rewriter *r, Expr *q)
{
    if (!has_known_code(q))
        return NULL;
    Chain chain = {r->scratch, reference_host(arena_child(r->scratch), r->scratch)};
    const Tensor *table = tabulate(&chain, q);
    if (!table || !chain.bytes || !shape_equal(&chain.bytes->type.shape, &q->type.shape))
        return NULL;
    bool changes = table->dtype != chain.bytes->type.dtype;
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        changes |= ((const uint8_t *)table->data)[byte] != byte;
    return changes ? CALL(r->b, ByteTable, chain.bytes, ir_constant(r->b, table)) : chain.bytes;
}

/* Whether the lowest byte stands for zero, so that saturation does a Relu's work. */
static bool saturates_at_zero(const Expr *q)
{
    double zero_point = 0, scale;
    return is_known_scalar(q->args[1], &scale) && scale > 0 &&
           (!call_arg(q, 2) || is_known_scalar(q->args[2], &zero_point)) &&
           zero_point == (q->type.dtype == DT_I8 ? INT8_MIN : 0);
}

static Expr *as_binary(Builder *b, const Expr *q, const Expr *y)
{
    if (is_call(y, OP(Relu)) && saturates_at_zero(q))
        y = y->args[0];
    if ((!is_call(y, OP(Add)) && !is_call(y, OP(Mul))) || !is_plain_dequantize(y->args[0]) ||
        !is_plain_dequantize(y->args[1]))
        return NULL;
    int side = !shape_equal(&y->args[0]->type.shape, &y->type.shape);
    const Expr *x = y->args[side], *other = y->args[!side];
    ByteBroadcast broadcast;
    if (!shape_equal(&x->type.shape, &y->type.shape) ||
        !byte_broadcast(&y->type.shape, &other->type.shape, &broadcast))
        return NULL;
    return CALL_WITH(b, ByteBinary, ATTRS(b, INT_ATTR("multiplies", y->op == OP(Mul))), x->args[0],
                     x->args[1], zero_point_of(b, x), other->args[0], other->args[1],
                     zero_point_of(b, other), q->args[1], zero_point_of(b, q));
}

/* How many of its first arguments a Call only copies from. */
static int moved_args(const Expr *e)
{
    if (e->kind != EXPR_CALL)
        return 0;
    if (e->op == OP(Concat))
        return e->arg_count;
    return e->op == OP(Reshape) || e->op == OP(Flatten) || e->op == OP(Squeeze) ||
           e->op == OP(Unsqueeze) || e->op == OP(Transpose) ||
           (e->op == OP(Slice) && is_plain_dequantize(e->args[0]));
}

static Expr *in_bytes(Rewriter *r, Expr *q, int depth);

/* Quantizes before the data moves, so that a quarter as much does. */
static Expr *before_move(Rewriter *r, const Expr *q, const Expr *y, int depth)
{
    int count = moved_args(y);
    if (!count || rewrite_uses(r, y) > 1 || depth > LONGEST_CHAIN)
        return NULL;
    Expr **args = arena_copy(r->scratch, y->args, (size_t)y->arg_count, sizeof(Expr *));
    for (int i = 0; i < count; i++)
        args[i] = in_bytes(r, coded_like(r->b, q, args[i]), depth + 1);
    return ir_call(r->b, y->op, y->attrs, args, y->arg_count, 1);
}

static Expr *in_bytes(Rewriter *r, Expr *q, int depth)
{
    if (!shape_is_static(&q->type.shape) || shape_count(&q->type.shape) == 0)
        return q;
    Expr *bytes = as_table(r, q);
    if (!bytes)
        bytes = as_binary(r->b, q, q->args[0]);
    if (!bytes)
        bytes = before_move(r, q, q->args[0], depth);
    return bytes ? bytes : q;
}

static Expr *keep_in_bytes(Rewriter *r, Expr *e)
{
    return is_plain_quantize(e) ? in_bytes(r, e, 0) : e;
}

const Pass pass_quantized_elementwise = {"quantized-elementwise", 2, .rewrite = keep_in_bytes};
