/* Element-wise work on bytes that have one scale for the whole tensor. */
#include "ir/ops/quantized/quantize.h"

#include "runtime/cpu/pool.h"
#include "runtime/lower/quantized_operands.h"

enum { RANGE_PARTS = 16 };

typedef struct {
    size_t count;
    RangeTask task;
    int x, other, y;
    CodeSlots x_code, other_code, y_code;
    /* The other operand of a binary step: `run` elements, each run used `repeats` times. */
    size_t run, repeats;
    bool multiplies, other_is_single;
} Sweep;

typedef struct {
    const Sweep *s;
    void *const *operands;
    float low[RANGE_PARTS], high[RANGE_PARTS];
} SweepJob;

static void run_sweep(const void *params, void *const *operands)
{
    const Sweep *s = params;
    parallel_ranges(s->count, 1, s->task, &(SweepJob){s, operands});
}

static Sweep *add_sweep(Lowering *l, const Expr *call, const char *kernel, StepFunction function,
                        RangeTask task)
{
    Sweep *s = ARENA_NEW(lower_arena(l), Sweep, 1);
    *s = (Sweep){(size_t)shape_count(&result_type(call, 0)->shape), task};
    lower_step(l, kernel, function, s, (double)s->count);
    s->x = step_reads(l, lower_input(l, call->args[0]));
    s->y = step_writes(l, lower_result(l, 0));
    return s;
}

static void quantize_range(void *context, size_t begin, size_t end)
{
    const SweepJob *job = context;
    const Sweep *s = job->s;
    int8_kernels()->quantize((uint8_t *)job->operands[s->y] + begin,
                             (const float *)job->operands[s->x] + begin, end - begin,
                             code_at(&s->y_code, job->operands));
}

static bool lower_quantize(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!is_plain_quantize(call))
        return false;
    Sweep *s = add_sweep(l, call, "quantize", run_sweep, quantize_range);
    s->y_code = step_reads_code(l, call, call->args[1], call_arg(call, 2));
    return true;
}
DEFINE_LOWERING(QuantizeLinear, .lower = lower_quantize);

static void dequantize_range(void *context, size_t begin, size_t end)
{
    const SweepJob *job = context;
    const Sweep *s = job->s;
    int8_kernels()->dequantize((float *)job->operands[s->y] + begin,
                               (const uint8_t *)job->operands[s->x] + begin, end - begin,
                               code_at(&s->x_code, job->operands));
}

static bool lower_dequantize(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    if (!is_plain_dequantize(call))
        return false;
    Sweep *s = add_sweep(l, call, "dequantize", run_sweep, dequantize_range);
    s->x_code = step_reads_code(l, call->args[0], call->args[1], call_arg(call, 2));
    return true;
}
DEFINE_LOWERING(DequantizeLinear, .lower = lower_dequantize);

static void measure_parts(void *context, size_t begin, size_t end)
{
    SweepJob *job = context;
    size_t count = job->s->count, part = round_up(divide_up(count, RANGE_PARTS), TENSOR_ALIGNMENT);
    size_t first = size_min(begin * part, count), last = size_min(end * part, count);
    int8_kernels()->range((const float *)job->operands[job->s->x] + first, last - first,
                          &job->low[begin], &job->high[begin]);
}

static void run_dynamic(const void *params, void *const *operands)
{
    const Sweep *s = params;
    SweepJob job = {s, operands};
    parallel_ranges(RANGE_PARTS, s->count / RANGE_PARTS + 1, measure_parts, &job);
    float low = 0, high = 0;
    for (int part = 0; part < RANGE_PARTS; part++) {
        low = MIN(low, job.low[part]);
        high = MAX(high, job.high[part]);
    }
    Quantization chosen = quantization_of_range(low, high);
    *(float *)operands[s->y_code.scale] = chosen.scale;
    *(uint8_t *)operands[s->y_code.zero_point] = (uint8_t)chosen.zero_point;
    run_sweep(params, operands);
}

static bool lower_dynamic(Lowering *l, const Group *group)
{
    if (result_count(group->call) < 3)
        return false;
    Sweep *s = add_sweep(l, group->call, "quantize-dynamic", run_dynamic, quantize_range);
    s->y_code.scale = step_writes(l, lower_result(l, 1));
    s->y_code.zero_point = step_writes(l, lower_result(l, 2));
    return true;
}
DEFINE_LOWERING(DynamicQuantizeLinear, .lower = lower_dynamic);

static void look_up_range(void *context, size_t begin, size_t end)
{
    const SweepJob *job = context;
    const Sweep *s = job->s;
    int8_kernels()->look_up((uint8_t *)job->operands[s->y] + begin,
                            (const uint8_t *)job->operands[s->x] + begin, end - begin,
                            job->operands[s->other]);
}

static bool lower_look_up(Lowering *l, const Group *group)
{
    Sweep *s = add_sweep(l, group->call, "int8-table", run_sweep, look_up_range);
    s->other = step_reads(l, lower_input(l, group->call->args[1]));
    return true;
}
DEFINE_LOWERING(ByteTable, .lower = lower_look_up);

static void binary_range(void *context, size_t begin, size_t end)
{
    const SweepJob *job = context;
    const Sweep *s = job->s;
    void *const *operands = job->operands;
    Int8Binary op = {s->multiplies, s->other_is_single, code_at(&s->x_code, operands),
                     code_at(&s->other_code, operands), code_at(&s->y_code, operands)};
    for (size_t row = begin / s->run, within = begin % s->run; begin < end; row++, within = 0) {
        size_t count = size_min(end - begin, s->run - within);
        size_t other = s->other_is_single ? row : row / s->repeats * s->run + within;
        int8_kernels()->binary(&op, (uint8_t *)operands[s->y] + begin,
                               (const uint8_t *)operands[s->x] + begin,
                               (const uint8_t *)operands[s->other] + other, count);
        begin += count;
    }
}

static bool lower_binary(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    Expr *const *args = call->args;
    ByteBroadcast broadcast;
    if (!byte_broadcast(&call->type.shape, &args[3]->type.shape, &broadcast))
        return false;
    Sweep *s = add_sweep(l, call, "int8-binary", run_sweep, binary_range);
    s->multiplies = attr_int(call->attrs, "multiplies", 0);
    s->other_is_single = broadcast.run == 1;
    s->repeats = (size_t)broadcast.repeats;
    s->run = s->other_is_single ? s->repeats : (size_t)broadcast.run;
    s->other = step_reads(l, lower_input(l, args[3]));
    s->x_code = step_reads_code(l, args[0], args[1], args[2]);
    s->other_code = step_reads_code(l, args[3], args[4], args[5]);
    s->y_code = step_reads_code(l, call, args[6], args[7]);
    step_may_overwrite(l, lower_input(l, args[0]), lower_result(l, 0));
    return true;
}
DEFINE_LOWERING(ByteBinary, .lower = lower_binary);
