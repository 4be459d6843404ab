/* From an optimised Function with static shapes to a schedule: offers each Call to the rules, and
 * falls back on views and references. */
#include <assert.h>
#include <string.h>

#include "ir/ops/nn/channels_last.h"
#include "runtime/cpu/pool.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/lower/memory_plan.h"
#include "runtime/lower/stepless.h"

extern const LoweringRule *const first_lowering[] __asm__("__start_inferd_lowerings");
extern const LoweringRule *const past_last_lowering[] __asm__("__stop_inferd_lowerings");

struct Lowering {
    Builder *b;
    const PassOptions *options;
    Expr *function;
    Arena *scratch; /* until the schedule is done */
    Arena *peeked;  /* until the rule returns */
    Schedule *schedule;
    Upcoming *upcoming;
    Buffer *workspace;
    size_t *workspace_stride;
    Map buffers;         /* from an expression to an array with one for each result */
    const Expr *current; /* whose results are being made */
    Buffer **results;    /* of `current`; NULL until asked for */
};

bool lower_can_fuse(const Expr *call)
{
    const Op *wanted = call->op->fusion == FUSE_ELEMENTWISE ? NULL : call->op;
    for (const LoweringRule *const *rule = first_lowering; rule < past_last_lowering; rule++)
        if ((*rule)->op == wanted && (*rule)->can_fuse && (*rule)->can_fuse(call))
            return true;
    return false;
}

Arena *lower_arena(Lowering *l)
{
    return l->b->arena;
}

int lower_opt_level(const Lowering *l)
{
    return l->options->level;
}

bool lower_may_round(const Lowering *l)
{
    return l->options->rounds_products && !l->options->is_exact;
}

bool lower_folds(const Lowering *l, size_t depth)
{
    return l->options->folds_sums && depth > FOLD_DEPTH;
}

bool lower_may_quantize(const Lowering *l)
{
    return pass_is_chosen(l->options, PASS(quantized_products)) && !l->options->is_exact;
}

Expr *lower_whole_function(const Lowering *l)
{
    return l->function;
}

static size_t bytes_of(const Type *type)
{
    return (size_t)shape_count(&type->shape) * dtype_size(type->dtype);
}

static Buffer *new_buffer(Lowering *l, size_t bytes, int base, uintptr_t offset)
{
    return arena_copy(l->scratch, &(Buffer){bytes, NULL, base, offset}, 1, sizeof(Buffer));
}

static void set_buffer(Lowering *l, const Expr *e, Buffer *buffer)
{
    map_put(l->scratch, &l->buffers, e, arena_copy(l->scratch, &buffer, 1, sizeof(Buffer *)));
}

Buffer *lower_temporary(Lowering *l, size_t bytes)
{
    const Budget *budget = l->b->arena->budget;
    if (bytes > budget->limit)
        raise_error(budget->kind, "needs %zu bytes, but the memory limit for %s is %zu bytes",
                    bytes, budget->what, budget->limit);
    return new_buffer(l, bytes, BASE_ACTIVATIONS, 0);
}

Buffer *lower_input(Lowering *l, const Expr *arg)
{
    if (!arg)
        return NULL;
    Buffer **known = map_get(&l->buffers, arg);
    if (known)
        return *known;
    assert(is_constant(arg));
    const Tensor *tensor = weight_hold(arg->weight, l->b->arena);
    Buffer *buffer = new_buffer(l, tensor_bytes(tensor), BASE_ABSOLUTE, (uintptr_t)tensor->data);
    set_buffer(l, arg, buffer);
    return buffer;
}

Buffer *lower_result(Lowering *l, int index)
{
    if (!l->results[index])
        l->results[index] = lower_temporary(l, bytes_of(result_type(l->current, index)));
    return l->results[index];
}

const void *lower_packed(Lowering *l, Weight *weight, const Packing *packing)
{
    const void *packed = weight_packed(weight, packing, l->b->arena);
    if (l->upcoming)
        *l->upcoming = (Upcoming){packed, packing->bytes};
    l->upcoming = NULL;
    return packed;
}

Buffer *lower_overlay(Lowering *l)
{
    return new_buffer(l, 0, BASE_OVERLAY, 0);
}

const Upcoming *lower_upcoming(Lowering *l)
{
    if (!l->upcoming)
        l->upcoming = ARENA_NEW(l->b->arena, Upcoming, 1);
    return l->upcoming;
}

const Tensor *lower_peek(Lowering *l, const Expr *constant)
{
    return weight_hold(constant->weight, l->peeked);
}

void lower_result_is_view(Lowering *l, int index, Buffer *whole, size_t offset)
{
    l->results[index] = new_buffer(l, bytes_of(result_type(l->current, index)), 0, offset);
    l->results[index]->within = whole;
}

/* The buffer's root, if the buffer is all of it and it could still be put anywhere. */
static Buffer *movable_root(Buffer *buffer)
{
    Buffer *root = buffer_root(buffer);
    return root->base == BASE_ACTIVATIONS && root->bytes == buffer->bytes ? root : NULL;
}

bool lower_place_within(Buffer *part, Buffer *whole, size_t offset)
{
    Buffer *root = movable_root(part);
    if (!root || root == buffer_root(whole))
        return false;
    root->within = whole;
    root->offset = offset;
    return true;
}

Step *lower_step(Lowering *l, const char *kernel, StepFunction function, const void *params,
                 double flops)
{
    Step *step = ARENA_NEW(l->b->arena, Step, 1);
    *step = (Step){function, params, l->current, .info = describe_call(l->current, kernel)};
    step->info.flops = flops;
    step->info.dtype = DT_UNDEFINED;
    vec_push(l->b->arena, &l->schedule->steps, step);
    return step;
}

static Step *newest_step(const Lowering *l)
{
    return l->schedule->steps.items[l->schedule->steps.count - 1];
}

int step_reads(Lowering *l, Buffer *buffer)
{
    Step *step = newest_step(l);
    vec_push(l->b->arena, &step->operands, (StepOperand){buffer});
    return step->operands.count - 1;
}

/* A buffer lives from the first step that touches it to the last, whichever way they do. */
int step_writes(Lowering *l, Buffer *buffer)
{
    return step_reads(l, buffer);
}

int step_scratch(Lowering *l, size_t bytes)
{
    return step_writes(l, lower_temporary(l, bytes));
}

int step_workspace(Lowering *l, size_t bytes, const size_t **stride)
{
    enum { PAGE = 4096 }; /* which hardware prefetchers stay within */
    if (!l->workspace) {
        l->workspace = lower_temporary(l, 0);
        l->workspace_stride = ARENA_NEW(l->b->arena, size_t, 1);
    }
    *l->workspace_stride = MAX(*l->workspace_stride, align_up(bytes, PAGE));
    l->workspace->bytes = *l->workspace_stride * pool_size();
    *stride = l->workspace_stride;
    return step_writes(l, l->workspace);
}

void step_may_overwrite(Lowering *l, Buffer *input, Buffer *result)
{
    newest_step(l)->overwritable = input;
    newest_step(l)->overwriter = result;
}

StepInfo describe_call(const Expr *call, const char *kernel)
{
    const char *op = call->kind == EXPR_CALL ? call->op->name : "Identity";
    const char *name = call->name ? call->name : call->origin.count ? call->origin.items[0] : op;
    const Type *type = result_type(call, 0);
    return (StepInfo){name, op, kernel, call->origin, 0, type->dtype, type->shape};
}

static void begin_call(Lowering *l, const Expr *call)
{
    l->current = call;
    l->results = ARENA_NEW(l->scratch, Buffer *, result_count(call));
    l->b->origin = call->origin;
}

static void finish_call(Lowering *l, int first_step)
{
    const Expr *call = l->current;
    for (int i = 0; i < result_count(call); i++)
        lower_result(l, i);
    map_put(l->scratch, &l->buffers, call, l->results);
    arena_reset(l->peeked);
    if (l->schedule->steps.count == first_step)
        return;
    Step *last = newest_step(l);
    last->info.dtype = result_type(call, 0)->dtype;
    last->results = ARENA_NEW(l->b->arena, StepOperand, result_count(call));
    for (int i = 0; i < result_count(call); i++)
        last->results[i].buffer = l->results[i];
}

static bool offer(Lowering *l, const Op *op, const Group *group)
{
    for (const LoweringRule *const *rule = first_lowering; rule < past_last_lowering; rule++)
        if ((*rule)->op == op && (*rule)->lower(l, group))
            return true;
    return false;
}

static bool has_elements(const Expr *call)
{
    for (int i = 0; i < result_count(call); i++)
        if (shape_count(&result_type(call, i)->shape) > 0)
            return true;
    return false;
}

static bool lower_fast(Lowering *l, Expr *call)
{
    if (offer(l, call->op, &(Group){call}))
        return true;
    if (call->op->fusion == FUSE_VIEW) {
        lower_result_is_view(l, 0, lower_input(l, call->args[0]), 0);
        return true;
    }
    return call->op->fusion == FUSE_ELEMENTWISE && lower_can_fuse(call) &&
           offer(l, NULL, &(Group){NULL, &call, 1});
}

/* Counted only for the operators that do most of a model's arithmetic. */
static double reference_flops(const Expr *call)
{
    if (call->op != OP(Conv) && call->op != OP(MatMul))
        return 0;
    const Shape *x = &call->args[0]->type.shape, *w = &call->args[1]->type.shape;
    int inner_axis = x->rank - 1 - (x->rank > 1 && attr_int(call->attrs, "transA", 0));
    int64_t depth = call->op == OP(Conv) ? shape_count(w) / w->dims[0] : x->dims[inner_axis];
    return 2.0 * (double)shape_count(&call->type.shape) * (double)depth;
}

static void lower_reference(Lowering *l, const Expr *call)
{
    lower_step(l, "reference", NULL, NULL, reference_flops(call));
    for (int i = 0; i < call->arg_count; i++)
        step_reads(l, lower_input(l, call->args[i]));
    for (int i = 0; i < result_count(call); i++)
        step_writes(l, lower_result(l, i));
}

/* Whether the time of a Call follows from its shapes, give or take less than a millisecond. */
static bool is_steady(const Lowering *l, const Expr *call)
{
    enum { FEW_ELEMENTS = 1024 };
    int64_t largest = shape_count(&result_type(call, 0)->shape);
    for (int i = 0; i < call->arg_count; i++) {
        const Expr *arg = call->args[i];
        if (!arg || is_constant(arg))
            continue;
        if (!dtype_in(arg->type.dtype, TENSOR_TYPES & ~DT_SET(DT_STRING)))
            return false;
        largest = MAX(largest, shape_count(&arg->type.shape));
    }
    const ChannelsLastOp *pair = channels_last_op(call->op);
    CostClass cost = op_cost(pair ? pair->original : call->op);
    if (dtype_in(result_type(call, 0)->dtype, DT_SET(DT_STRING)) && largest > FEW_ELEMENTS)
        return false;
    if (cost != COST_BY_VALUES)
        return cost == COST_BY_SHAPES || largest <= FEW_ELEMENTS;
    for (const LoweringRule *const *rule = first_lowering; rule < past_last_lowering; rule++)
        if ((*rule)->op == call->op && (*rule)->is_steady)
            return l->options->level > 0 && (*rule)->is_steady(call);
    return false;
}

static void lower_call(Lowering *l, Expr *call)
{
    l->schedule->time_varies |= !is_steady(l, call);
    int first_step = l->schedule->steps.count;
    begin_call(l, call);
    if (has_elements(call) && !(l->options->level > 0 && lower_fast(l, call)))
        lower_reference(l, call);
    finish_call(l, first_step);
}

/* Its body is a tree of at most a few Calls, so recursion and a linear search do. */
static void list_calls(Lowering *l, Expr *e, ExprList *calls)
{
    if (!e || e->kind != EXPR_CALL)
        return;
    for (int i = 0; i < calls->count; i++)
        if (calls->items[i] == e)
            return;
    for (int i = 0; i < e->arg_count; i++)
        list_calls(l, e->args[i], calls);
    vec_push(l->scratch, calls, e);
}

static const char *joined_names(Arena *arena, const ExprList *calls)
{
    size_t length = 0;
    for (int i = 0; i < calls->count; i++)
        length += strlen(calls->items[i]->op->name) + 1;
    char *names = ARENA_NEW(arena, char, length + 1), *end = names;
    for (int i = 0; i < calls->count; i++)
        end = stpcpy(stpcpy(end, i ? "+" : ""), calls->items[i]->op->name);
    return names;
}

static void lower_fused(Lowering *l, const Expr *fused)
{
    const Expr *function = fused->args[0];
    for (int i = 0; i < function_param_count(function); i++)
        set_buffer(l, function->args[i], lower_input(l, fused->args[i + 1]));
    ExprList calls = {0}, tail = {0};
    list_calls(l, function_body(function), &calls);
    const Expr *anchor = NULL;
    for (int i = 0; i < calls.count; i++)
        if (calls.items[i]->op->fusion == FUSE_ANCHOR && !anchor)
            anchor = calls.items[i];
        else
            vec_push(l->scratch, &tail, calls.items[i]);
    for (int i = 0; i < calls.count; i++)
        l->schedule->time_varies |= !is_steady(l, calls.items[i]);

    int first_step = l->schedule->steps.count;
    begin_call(l, fused);
    if (has_elements(fused) &&
        offer(l, anchor ? anchor->op : NULL, &(Group){anchor, tail.items, tail.count})) {
        const char *names = joined_names(l->b->arena, &calls);
        for (int i = first_step; i < l->schedule->steps.count; i++)
            l->schedule->steps.items[i]->info.op = names;
        finish_call(l, first_step);
        return;
    }
    for (int i = 0; i < calls.count; i++)
        lower_call(l, calls.items[i]);
    set_buffer(l, fused, lower_input(l, function_body(function)));
}

static void copy_bytes(const void *params, void *const *operands)
{
    EACH_STRETCH(begin, end, *(const size_t *)params)
        memcpy((char *)operands[1] + begin, (const char *)operands[0] + begin, end - begin);
}

/* A result is written straight to its place unless it is part of something else. Returns
 * whether it takes a step. */
static bool deliver_result(Lowering *l, const Expr *result, int base)
{
    Buffer *buffer = lower_input(l, result), *root = movable_root(buffer);
    if (root) {
        root->base = base;
        return false;
    }
    l->current = result;
    lower_step(l, "copy", copy_bytes, arena_copy(l->b->arena, &buffer->bytes, 1, sizeof(size_t)),
               0);
    step_reads(l, buffer);
    step_writes(l, new_buffer(l, buffer->bytes, base, 0));
    return true;
}

Schedule *lower_function(Builder *b, const PassOptions *options, Expr *function)
{
    Lowering l = {b, options, function, arena_child(b->arena)};
    l.peeked = arena_child(l.scratch);
    l.schedule = ARENA_NEW(b->arena, Schedule, 1);
    int param_count = function_param_count(function);
    for (int i = 0; i < param_count; i++)
        set_buffer(&l, function->args[i],
                   new_buffer(&l, bytes_of(&function->args[i]->type), BASE_FIRST_ARGUMENT + i, 0));

    Walk walk = ir_walk(l.scratch, function, 0);
    Step **last_steps = ARENA_NEW(l.scratch, Step *, walk.order.count);
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        int first_step = l.schedule->steps.count;
        if (is_call(e, OP(Fused)))
            lower_fused(&l, e);
        else if (e->kind == EXPR_CALL)
            lower_call(&l, e);
        else if (e->kind == EXPR_TUPLE_GET_ITEM)
            set_buffer(&l, e, ((Buffer **)map_get(&l.buffers, e->args[0]))[e->index]);
        last_steps[i] = l.schedule->steps.count > first_step ? newest_step(&l) : NULL;
    }
    b->origin = (Names){0};
    for (int i = 0; i < function_result_count(function); i++) {
        const Expr *result = function_result(function, i);
        Step **last = &last_steps[walk_place(&walk, result)];
        if (deliver_result(&l, result, BASE_FIRST_ARGUMENT + param_count + i) && !*last)
            *last = newest_step(&l);
    }
    credit_stepless_calls(b->arena, l.scratch, l.schedule, &walk, last_steps);
    plan_memory(l.schedule);
    arena_free(l.scratch);
    return l.schedule;
}
