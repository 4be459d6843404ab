/* The pooling operators and their gradients, in either layout. */
#include "runtime/kernels/conv/pooling.h"

#include "runtime/cpu/pool.h"
#include "runtime/lower/images.h"

static PoolingKind kind_of(const Op *op, const Attrs *attrs)
{
    if (op == OP(MaxPool) || op == OP(MaxPoolGrad))
        return POOLING_MAX;
    if (op == OP(SumPool) || attr_int(attrs, "sum", 0))
        return POOLING_SUM;
    return attr_int(attrs, "count_include_pad", 0) ? POOLING_PADDED_MEAN : POOLING_MEAN;
}

Pooling pooling_of_call(const Expr *call)
{
    Window window = window_in_any_layout(call);
    Pooling pooling = {kind_of(channels_last_op(call->op)->original, call->attrs),
                       (size_t)window.batch, (size_t)window.in_channels};
    window_slides(&window, pooling.axes);
    for (int i = 0; i < window.rank; i++)
        pooling.pad_end[SLIDE_AXES - window.rank + i] = window.axes[i].pad_end;
    return pooling;
}

static void pooling_step(const void *params, void *const *operands)
{
    pooling_run(params, operands[0], operands[2], pool_size());
}

static void gradient_step(const void *params, void *const *operands)
{
    pooling_gradient(params, operands[0], operands[1], operands[2]);
}

static bool lower_pooling(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!suits_window_kernels(call))
        return false;
    const Op *op = channels_last_op(call->op)->original;
    bool is_gradient = op == OP(MaxPoolGrad) || op == OP(AveragePoolGrad);
    Pooling *pooling = ARENA_NEW(lower_arena(l), Pooling, 1);
    *pooling = pooling_of_call(call);
    Buffer *x = op == OP(AveragePoolGrad) ? NULL : image_input(l, call, 0);
    Buffer *dy = is_gradient ? image_input(l, call, call->arg_count - 1) : NULL;
    Buffer *result = image_output(l, call);
    lower_step(l, is_gradient ? "pooling_gradient" : "pooling",
               is_gradient ? gradient_step : pooling_step, pooling, 0);
    step_reads(l, x);
    step_reads(l, dy);
    step_writes(l, result);
    image_finish(l, call, result, NULL);
    return true;
}

#define DEFINE_POOLING(id)                       \
    DEFINE_LOWERING(id, .lower = lower_pooling); \
    DEFINE_LOWERING(id##ChannelsLast, .lower = lower_pooling)

DEFINE_POOLING(MaxPool);
DEFINE_POOLING(AveragePool);
DEFINE_POOLING(SumPool);
DEFINE_POOLING(MaxPoolGrad);
DEFINE_POOLING(AveragePoolGrad);
