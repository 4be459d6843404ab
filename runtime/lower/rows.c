/* Softmax, normalisations and reductions in float32. */
#include "runtime/kernels/rows/rows.h"

#include "ir/ops/math/reduce.h"
#include "runtime/lower/lower.h"

typedef struct {
    AxisShape shape;
    bool logarithm;
    Reduction reduction;
} AxisStep;

static bool is_plain_float(const Expr *call)
{
    const Type *x = &call->args[0]->type;
    return call->type.dtype == DT_F32 && x->dtype == DT_F32 && shape_count(&x->shape) > 0;
}

static AxisShape around_axes(const Shape *shape, int begin, int end)
{
    return (AxisShape){(size_t)shape_span(shape, 0, begin), (size_t)shape_span(shape, begin, end),
                       (size_t)shape_span(shape, end, shape->rank)};
}

/* A step from an argument, as operand 0, to the result of the same shape, as
 * operand 1. */
static void add_step(Lowering *l, const Expr *arg, const char *kernel, StepFunction function,
                     const void *params, size_t params_size)
{
    int64_t count = shape_count(&arg->type.shape);
    Buffer *x = lower_input(l, arg), *y = lower_result(l, 0);
    lower_step(l, kernel, function, arena_copy(lower_arena(l), params, 1, params_size),
               (double)count);
    step_reads(l, x);
    step_writes(l, y);
    step_may_overwrite(l, x, y);
}

static void run_softmax(const void *params, void *const *operands)
{
    const AxisStep *s = params;
    softmax(operands[1], operands[0], s->shape, s->logarithm);
}

static bool lower_softmax(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!is_plain_float(call))
        return false;
    int axis = axis_in(attr_int(call->attrs, "axis", -1), call->type.shape.rank);
    AxisStep s = {around_axes(&call->type.shape, axis, axis + 1), call->op == OP(LogSoftmax)};
    add_step(l, call->args[0], "softmax", run_softmax, &s, sizeof s);
    return true;
}

DEFINE_LOWERING(Softmax, .lower = lower_softmax);
DEFINE_LOWERING(LogSoftmax, .lower = lower_softmax);

static void run_softmax_gradient(const void *params, void *const *operands)
{
    softmax_gradient(operands[1], operands[2], operands[0], *(const AxisShape *)params);
}

static bool lower_softmax_gradient(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!is_plain_float(call))
        return false;
    const Shape *shape = &call->type.shape;
    AxisShape rows = around_axes(shape, shape->rank - 1, shape->rank);
    add_step(l, call->args[1], "softmax_gradient", run_softmax_gradient, &rows, sizeof rows);
    step_reads(l, lower_input(l, call->args[0]));
    return true;
}

DEFINE_LOWERING(SoftmaxGrad, .lower = lower_softmax_gradient);

static void run_normalization(const void *params, void *const *operands)
{
    Normalization norm = *(const Normalization *)params;
    norm.scale = operands[2];
    norm.bias = operands[3];
    normalize(operands[1], operands[0], &norm);
}

static bool add_normalization(Lowering *l, const Expr *call, Normalization norm)
{
    const Expr *affine[2] = {call_arg(call, 1), call_arg(call, 2)};
    double value;
    if (affine[0] && is_known_scalar(affine[0], &value) && value == 1)
        affine[0] = NULL;
    for (int i = 0; i < 2; i++)
        if (affine[i] &&
            (affine[i]->type.dtype != DT_F32 ||
             (size_t)shape_count(&affine[i]->type.shape) != norm.groups * norm.channels))
            return false;
    norm.centres = call->op != OP(RMSNormalization);
    norm.epsilon = attr_float(call->attrs, "epsilon", 1e-5F);
    add_step(l, call->args[0], "normalize", run_normalization, &norm, sizeof norm);
    for (int i = 0; i < 2; i++)
        step_reads(l, affine[i] ? lower_input(l, affine[i]) : NULL);
    return true;
}

static bool lower_layer_norm(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!is_plain_float(call))
        return false;
    const Shape *shape = &call->type.shape;
    int axis = axis_in(attr_int(call->attrs, "axis", -1), shape->rank);
    for (int i = 1; i < call->arg_count; i++) {
        const Shape *affine = call->args[i] ? &call->args[i]->type.shape : &SCALAR_SHAPE;
        if (shape_span(affine, 0, MAX(affine->rank - (shape->rank - axis), 0)) != 1)
            return false;
    }
    AxisShape rows = around_axes(shape, axis, shape->rank);
    return add_normalization(l, call, (Normalization){rows.outer, 1, rows.length, 1});
}

DEFINE_LOWERING(LayerNormalization, .lower = lower_layer_norm);
DEFINE_LOWERING(RMSNormalization, .lower = lower_layer_norm);

static bool lower_group_norm(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!is_plain_float(call) || call->type.shape.rank < 2)
        return false;
    AxisShape x = around_axes(&call->type.shape, 1, 2);
    size_t groups = (size_t)attr_int(call->attrs, "num_groups", (int64_t)x.length);
    return add_normalization(l, call,
                             (Normalization){x.outer * groups, groups, x.length / groups, x.inner});
}

DEFINE_LOWERING(InstanceNormalization, .lower = lower_group_norm);
DEFINE_LOWERING(GroupNormalization, .lower = lower_group_norm);

static void run_normalization_gradient(const void *params, void *const *operands)
{
    normalize_gradient(operands[1], operands[0], operands[2], params);
}

static bool lower_normalization_gradient(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!is_plain_float(call))
        return false;
    AxisShape rows = around_axes(&call->type.shape, 1, 2);
    Normalization norm = {rows.outer,
                          1,
                          rows.length,
                          1,
                          .centres = attr_int(call->attrs, "centred", 0),
                          .epsilon = attr_float(call->attrs, "epsilon", 0)};
    add_step(l, call->args[0], "normalize_gradient", run_normalization_gradient, &norm,
             sizeof norm);
    step_reads(l, lower_input(l, call->args[1]));
    return true;
}

DEFINE_LOWERING(NormalizationGrad, .lower = lower_normalization_gradient);

static void run_reduction(const void *params, void *const *operands)
{
    const AxisStep *s = params;
    reduce_axis(operands[1], operands[0], s->shape, s->reduction);
}

/* Takes the last run of adjacent axes out of `shape` and `axes`. */
static AxisShape take_last_run(Shape *shape, unsigned *axes)
{
    int end = shape->rank;
    while (end > 0 && !(*axes >> (end - 1) & 1))
        end--;
    int begin = end;
    while (begin > 0 && ((*axes >> (begin - 1) & 1) || shape->dims[begin - 1] == 1))
        begin--;
    AxisShape run = around_axes(shape, begin, end);
    for (int axis = begin; axis < end; axis++)
        shape->dims[axis] = 1;
    *axes &= (1U << begin) - 1;
    return run;
}

/* One step for each run of adjacent axes. */
static bool lower_reduction(Lowering *l, const Expr *call, Reduction reduction)
{
    const Expr *listed = call_arg(call, 1);
    if (!is_plain_float(call) || (listed && !listed->type.value))
        return false;
    Shape shape = call->args[0]->type.shape;
    unsigned axes = reduced_axes(call->attrs, listed ? listed->type.value : NULL, shape.rank);
    Buffer *x = lower_input(l, call->args[0]);
    do {
        double flops = (double)shape_count(&shape);
        AxisStep s = {take_last_run(&shape, &axes), .reduction = reduction};
        Buffer *y = axes ? lower_temporary(l, (size_t)shape_count(&shape) * sizeof(float))
                         : lower_result(l, 0);
        lower_step(l, "reduce", run_reduction, arena_copy(lower_arena(l), &s, 1, sizeof s), flops);
        step_reads(l, x);
        step_writes(l, y);
        x = y;
    } while (axes);
    return true;
}

#define DEFINE_REDUCTION(id, reduction)                     \
    static bool lower_##id(Lowering *l, const Group *group) \
    {                                                       \
        return lower_reduction(l, group->call, reduction);  \
    }                                                       \
    DEFINE_LOWERING(id, .lower = lower_##id)

DEFINE_REDUCTION(ReduceSum, REDUCTION_SUM);
DEFINE_REDUCTION(ReduceMean, REDUCTION_MEAN);
DEFINE_REDUCTION(ReduceMax, REDUCTION_MAX);
DEFINE_REDUCTION(ReduceMin, REDUCTION_MIN);
