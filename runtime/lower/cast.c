/* Casts between float16 and float32, which a 16-bit decoder pays for its whole cache each step. */
#include "runtime/kernels/move.h"
#include "runtime/lower/lower.h"
#include "runtime/threads/pool.h"

typedef struct {
    size_t count;
    RangeTask task; /* its context is the step's operands */
} CastStep;

static void widen_range(void *context, size_t begin, size_t end)
{
    void *const *operands = context;
    move_kernels()->widen((float *)operands[1] + begin, (const uint16_t *)operands[0] + begin,
                          end - begin);
}

static void narrow_range(void *context, size_t begin, size_t end)
{
    void *const *operands = context;
    move_kernels()->narrow((uint16_t *)operands[1] + begin, (const float *)operands[0] + begin,
                           end - begin);
}

static void run_cast(const void *params, void *const *operands)
{
    const CastStep *s = params;
    parallel_ranges(s->count, 1, s->task, (void *[]){operands[0], operands[1]});
}

static bool lower_cast(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    DType from = call->args[0]->type.dtype, to = call->type.dtype;
    if ((DT_SET(from) | DT_SET(to)) != (DT_SET(DT_F16) | DT_SET(DT_F32)) || !move_kernels()->widen)
        return false;
    CastStep s = {(size_t)shape_count(&call->type.shape),
                  to == DT_F32 ? widen_range : narrow_range};
    lower_step(l, "cast", run_cast, arena_copy(lower_arena(l), &s, 1, sizeof s), 0);
    step_reads(l, lower_input(l, call->args[0]));
    step_writes(l, lower_result(l, 0));
    return true;
}
DEFINE_LOWERING(Cast, .lower = lower_cast);
