/* Casts between float16 and float32, which a 16-bit decoder pays for its whole cache each step. */
#include "ir/value/convert.h"
#include "runtime/cpu/pool.h"
#include "runtime/kernels/rows/move.h"
#include "runtime/lower/lower.h"

typedef struct {
    size_t count;
    DType from, to;
} CastStep;

typedef struct {
    const CastStep *step;
    void *const *operands;
} CastJob;

static void cast_range(void *context, size_t begin, size_t end)
{
    const CastJob *job = context;
    const CastStep *s = job->step;
    const MoveKernels *kernels = move_kernels();
    const void *from = (const char *)job->operands[0] + begin * dtype_size(s->from);
    void *to = (char *)job->operands[1] + begin * dtype_size(s->to);
    if (!kernels->widen)
        convert_elements(s->to, to, s->from, from, (int64_t)(end - begin));
    else if (s->to == DT_F32)
        kernels->widen(to, from, end - begin);
    else
        kernels->narrow(to, from, end - begin);
}

static void run_cast(const void *params, void *const *operands)
{
    const CastStep *s = params;
    parallel_ranges(s->count, 1, cast_range, &(CastJob){s, operands});
}

static bool lower_cast(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    DType from = call->args[0]->type.dtype, to = call->type.dtype;
    if ((DT_SET(from) | DT_SET(to)) != (DT_SET(DT_F16) | DT_SET(DT_F32)))
        return false;
    CastStep s = {(size_t)shape_count(&call->type.shape), from, to};
    lower_step(l, "cast", run_cast, arena_copy(lower_arena(l), &s, 1, sizeof s), 0);
    step_reads(l, lower_input(l, call->args[0]));
    step_writes(l, lower_result(l, 0));
    return true;
}

DEFINE_LOWERING(Cast, .lower = lower_cast);
