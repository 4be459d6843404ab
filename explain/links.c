#include "explain/links.h"

#include <math.h>

#include "ir/graph/evaluate.h"
#include "ir/ops/math/reduce.h"
#include "ir/ops/shared/algebra.h"
#include "ir/value/strided.h"

typedef struct {
    const RowGraph *graph;
    const Expr *e;
    Arena *scratch;
    LinkVisitor visit;
    void *context;
} Linking;

static void add_link(const Linking *l, int arg, int64_t from, int64_t to, double slope)
{
    stop_check(4);
    l->visit(l->context, (Link){arg, from, to, slope});
}

static bool varies(const Linking *l, int arg)
{
    return call_arg(l->e, arg) && row_value(l->graph, l->e->args[arg])->varies;
}

/* NULL if it is omitted. */
static const Tensor *constant(const Linking *l, int arg)
{
    return call_arg(l->e, arg) ? row_graph_constant(l->graph, l->e->args[arg]) : NULL;
}

static bool link_copy(const Linking *l, int64_t first)
{
    for (int64_t i = 0, count = element_count(l->e); i < count; i++)
        add_link(l, 0, first + i, i, 1);
    return true;
}

static bool link_result(const Linking *l)
{
    int64_t first = 0;
    for (int i = 0; i < l->e->index; i++)
        first += shape_count(&result_type(l->e->args[0], i)->shape);
    return link_copy(l, first);
}

/* One element of the argument makes each stretch of `length`, and so on around. */
static bool link_lookup(const Linking *l, int arg, int64_t length)
{
    int64_t keys = element_count(l->e->args[arg]);
    for (int64_t i = 0, count = element_count(l->e); i < count; i++)
        add_link(l, arg, i / length % keys, i, NAN);
    return true;
}

static bool is_moved(const Expr *call, int arg)
{
    return arg == 0 || call->op == OP(Concat) || (call->op == OP(Pad) && arg == 2);
}

/* The operator itself shows where it moves things: it is run on the elements' numbers, which
 * count from 1 and then go through the arguments. */
static bool link_move(const Linking *l)
{
    const Expr *e = l->e;
    const Tensor **args =
        ARENA_NEW(l->scratch, const Tensor *, op_padded_arg_count(e->op, e->arg_count));
    for (int i = 0; i < e->arg_count; i++) {
        if (!e->args[i] || !is_moved(e, i)) {
            if (varies(l, i))
                return false;
            args[i] = constant(l, i);
            continue;
        }
        Tensor numbers = tensor_new(l->scratch, DT_I64, &e->args[i]->type.shape);
        checked_mul(tensor_count(&numbers) + 1, e->arg_count);
        for (int64_t k = 0, count = tensor_count(&numbers); k < count; k++)
            ((int64_t *)numbers.data)[k] = 1 + k * e->arg_count + i;
        args[i] = arena_copy(l->scratch, &numbers, 1, sizeof numbers);
    }
    Tensor *results = ARENA_NEW(l->scratch, Tensor, result_count(e));
    for (int i = 0; i < result_count(e); i++)
        results[i] = tensor_new(l->scratch, DT_I64, &result_type(e, i)->shape);
    stop_check(STOP_PERIOD); /* an evaluation starts the count of work again */
    EvalHost host = reference_host(l->scratch, l->scratch);
    op_evaluate(
        &(Eval){e->op, e->attrs, e->arg_count, args, result_count(e), results, l->scratch, &host});
    for (int64_t i = 0, to = 0; i < result_count(e); i++)
        for (int64_t k = 0, count = tensor_count(&results[i]); k < count; k++, to++) {
            int64_t number = ((const int64_t *)results[i].data)[k] - 1;
            if (number >= 0)
                add_link(l, (int)(number % e->arg_count), number / e->arg_count, to, 1);
        }
    return true;
}

/* The argument that is a constant factor or divisor, or -1. */
static int factor_of(const Linking *l)
{
    const Op *op = l->e->op;
    if (!dtype_in(l->e->type.dtype, FLOAT_TYPES) || !IS_ONE_OF(op, OP(Mul), OP(Div)))
        return -1;
    return !varies(l, 1) ? 1 : op == OP(Mul) && !varies(l, 0) ? 0 : -1;
}

static double slope_of(const Expr *e, int arg)
{
    if (!dtype_in(e->type.dtype, FLOAT_TYPES) || e->args[arg]->type.dtype == DT_STRING)
        return NAN;
    if (e->op == OP(Neg) || (e->op == OP(Sub) && arg == 1))
        return -1;
    return IS_ONE_OF(e->op, OP(Add), OP(BiasAdd), OP(Sub), OP(Cast)) ? 1 : NAN;
}

static bool link_elementwise(const Linking *l)
{
    const Expr *e = l->e;
    const Shape *shape = &e->type.shape;
    int factor = factor_of(l);
    const Tensor *factors = factor < 0 ? NULL : constant(l, factor);
    for (int arg = 0; arg < e->arg_count; arg++) {
        if (!e->args[arg] || arg == factor)
            continue;
        Shape own = e->args[arg]->type.shape;
        if (e->op == OP(BiasAdd) && arg == 1)
            own = shape_along(own.dims[0], 1, shape->rank);
        double slope = slope_of(e, arg);
        Strided it = strided_over(shape);
        strided_add_broadcast(&it, shape);
        strided_add_broadcast(&it, &own);
        strided_add_broadcast(&it, factors ? &factors->shape : shape);
        while (strided_next(&it))
            for (int64_t i = 0; i < it.length; i++) {
                if (factors)
                    slope = tensor_double(factors, it.offset[2] + i * it.pitch[2]);
                add_link(l, arg, it.offset[1] + i * it.pitch[1], it.offset[0] + i * it.pitch[0],
                         factors && e->op == OP(Div) ? 1 / slope : slope);
            }
    }
    return true;
}

static bool link_reduction(const Linking *l, unsigned axes)
{
    const Expr *e = l->e;
    const Shape *shape = &e->args[0]->type.shape;
    Shape kept = reduced_shape(shape, axes, true);
    double slope = !dtype_in(e->type.dtype, FLOAT_TYPES) ? NAN
                   : e->op == OP(ReduceSum)              ? 1
                   : e->op == OP(ReduceMean)
                       ? (double)shape_count(&kept) / (double)shape_count(shape)
                       : NAN;
    Strided it = strided_over(shape);
    strided_add_broadcast(&it, shape);
    strided_add_broadcast(&it, &kept);
    while (strided_next(&it))
        for (int64_t i = 0; i < it.length; i++)
            add_link(l, 0, it.offset[0] + i * it.pitch[0], it.offset[1] + i * it.pitch[1], slope);
    return true;
}

/* Rows times a constant matrix or vector. A zero in it is a link too, since it passes a NaN on. */
static bool link_product(const Linking *l)
{
    const Expr *e = l->e;
    const Tensor *weights = varies(l, 1) ? NULL : constant(l, 1);
    const Shape *x = &e->args[0]->type.shape;
    int64_t depth = x->dims[x->rank - 1];
    if (!weights || weights->shape.rank > 2 || attr_int(e->attrs, "transA", 0) || depth == 0 ||
        !dtype_in(e->type.dtype, FLOAT_TYPES))
        return false;
    int64_t width = tensor_count(weights) / depth;
    bool is_turned = attr_int(e->attrs, "transB", 0);
    for (int64_t to = 0, count = element_count(e); to < count; to++)
        for (int64_t k = 0, row = to / width, column = to % width; k < depth; k++)
            add_link(l, 0, row * depth + k, to,
                     tensor_double(weights, is_turned ? column * depth + k : k * width + column));
    return true;
}

static bool link_call(const Linking *l)
{
    const Expr *e = l->e;
    const Op *op = e->op;
    const Shape *x = &e->args[0]->type.shape;
    if (op->fusion == FUSE_VIEW)
        return link_copy(l, 0);
    if (op->fusion == FUSE_ELEMENTWISE || IS_ONE_OF(op, OP(BiasAdd), OP(LabelEncoder)))
        return link_elementwise(l);
    if (op == OP(OneHotEncoder))
        return link_lookup(l, 0, e->type.shape.dims[x->rank]);
    if (op == OP(Gather) && !varies(l, 0))
        return link_lookup(
            l, 1, shape_span(x, axis_in(attr_int(e->attrs, "axis", 0), x->rank) + 1, x->rank));
    if (IS_ONE_OF(op, OP(Concat), OP(Split), OP(Slice), OP(Gather), OP(GatherElements),
                  OP(GatherND), OP(Transpose), OP(Expand), OP(Tile), OP(Pad)))
        return link_move(l);
    if (IS_ONE_OF(op, OP(ArgMax), OP(ArgMin)))
        return link_reduction(l, 1U << axis_in(attr_int(e->attrs, "axis", 0), x->rank));
    if (IS_ONE_OF(op, OP(ReduceSum), OP(ReduceMean), OP(ReduceProd), OP(ReduceMax), OP(ReduceMin)))
        return !varies(l, 1) && link_reduction(l, reduced_axes(e->attrs, constant(l, 1), x->rank));
    return op == OP(MatMul) && link_product(l);
}

bool links_visit(const RowGraph *graph, const Expr *e, LinkVisitor visit, void *context)
{
    if (element_count(e) < 0 || e->arg_count == 0 || !e->args[0])
        return false;
    for (int i = 0; i < e->arg_count; i++)
        if (e->args[i] && element_count(e->args[i]) < 0)
            return false;
    Linking l = {graph, e, arena_child(graph->arena), visit, context};
    bool is_known =
        e->kind == EXPR_CALL ? link_call(&l) : e->kind == EXPR_TUPLE_GET_ITEM && link_result(&l);
    arena_free(l.scratch);
    return is_known;
}
