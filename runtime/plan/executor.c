#include "runtime/plan/executor.h"

#include "ir/graph/evaluate.h"
#include "ir/support/clock.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/rota.h"

#if CHECKS_ADDRESSES
#include <sanitizer/asan_interface.h>
#endif

enum {
    QUICK_RUN_NS = 40000, /* about what it costs to hand a request to another thread and back */
    QUICK_OVERRUN_NS = 2000000, /* when a quick run gives up, as denormals or a wait can make it */
};

typedef struct {
    Engine *engine;
    Run *run;
    const StepInfo *step; /* the one running, for errors */
} Execution;

/* One call of a routine. */
typedef struct {
    EvalHost host;
    Execution *execution;
    Arena *memory;        /* until it returns */
    Arena *callee_memory; /* the same one for every call, however long a loop runs */
} Frame;

static void call_routine(Frame *caller, const Routine *routine, const Tensor *args, Tensor *results,
                         Arena *into);

static void call_from_host(EvalHost *host, const Tensor *function, const Tensor *args,
                           Tensor *results, Arena *into)
{
    call_routine((Frame *)host, function->data, args, results, into);
}

static void *address_of(const StepOperand *operand, const uintptr_t *bases)
{
    return (void *)(bases[operand->base] + operand->offset); // NOLINT(performance-no-int-to-ptr)
}

static Tensor tensor_at(const Type *type, void *data)
{
    return (Tensor){type->dtype, type->shape, data};
}

static const Tensor **reference_args(Arena *arena, const Expr *call, void *const *operands)
{
    const Tensor **args =
        ARENA_NEW(arena, const Tensor *, op_padded_arg_count(call->op, call->arg_count));
    Tensor *tensors = arena_buffer(arena, (size_t)call->arg_count, sizeof(Tensor));
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i]) {
            tensors[i] = tensor_at(&call->args[i]->type, operands[i]);
            args[i] = &tensors[i];
        }
    return args;
}

static void run_reference(Frame *frame, const Expr *call, void *const *operands)
{
    Arena *scratch = frame->host.scratch;
    int count = result_count(call);
    const Tensor **args = reference_args(scratch, call, operands);
    Tensor *results = arena_buffer(scratch, (size_t)count, sizeof(Tensor));
    for (int i = 0; i < count; i++)
        results[i] = tensor_at(result_type(call, i), operands[call->arg_count + i]);
    op_evaluate(
        &(Eval){call->op, call->attrs, call->arg_count, args, count, results, NULL, &frame->host});
    arena_reset(scratch);
}

static void report_step(Frame *frame, const Step *step, const uintptr_t *bases,
                        void *const *operands, int64_t start_ns)
{
    int64_t end_ns = clock_ns();
    int count = step->results ? result_count(step->call) : 0;
    Tensor *results = ARENA_NEW(frame->host.scratch, Tensor, count);
    for (int i = 0; i < count; i++)
        results[i] = tensor_at(result_type(step->call, i), address_of(&step->results[i], bases));
    Run *run = frame->execution->run;
    const Tensor **args =
        step->function ? NULL : reference_args(frame->host.scratch, step->call, operands);
    run->observe(run,
                 &(StepReport){&step->info, step->call, args, results, count, start_ns, end_ns});
    arena_reset(frame->host.scratch);
}

/* Under AddressSanitizer a step may touch only its own operands, or the shared block would hide
 * every overrun. */
static void set_accessible(const StepOperand *operands, int count, const uintptr_t *bases,
                           bool open)
{
#if CHECKS_ADDRESSES
    for (int i = 0; operands && i < count; i++)
        if (operands[i].base == BASE_ACTIVATIONS)
            (open ? __asan_unpoison_memory_region : __asan_poison_memory_region)(
                address_of(&operands[i], bases), operands[i].bytes);
#else
    (void)operands, (void)count, (void)bases, (void)open;
#endif
}

static void run_schedule(Frame *frame, const Plan *plan, const Tensor *args, Tensor *results,
                         Arena *into)
{
    Execution *execution = frame->execution;
    const Schedule *schedule = plan->schedule;
    int param_count = function_param_count(plan->function);
    int count = function_result_count(plan->function);
    uintptr_t *bases =
        ARENA_NEW(frame->memory, uintptr_t, BASE_FIRST_ARGUMENT + param_count + count);
    void **operands = ARENA_NEW(frame->memory, void *, schedule->most_operands);
    bases[BASE_ACTIVATIONS] = (uintptr_t)arena_buffer(frame->memory, schedule->activation_bytes, 1);
    bases[BASE_OVERLAY] = (uintptr_t)execution->run->overlay;
    set_accessible(&(StepOperand){NULL, BASE_ACTIVATIONS, 0, schedule->activation_bytes}, 1, bases,
                   false);
    for (int i = 0; i < param_count; i++)
        bases[BASE_FIRST_ARGUMENT + i] = (uintptr_t)args[i].data;
    for (int i = 0; i < count; i++) {
        const Type *type = &function_result(plan->function, i)->type;
        results[i] = tensor_new(into, type->dtype, &type->shape);
        bases[BASE_FIRST_ARGUMENT + param_count + i] = (uintptr_t)results[i].data;
    }

    Run *run = execution->run;
    for (int i = 0; i < schedule->steps.count; i++) {
        const Step *step = schedule->steps.items[i];
        stop_check(STOP_PERIOD);
        execution->step = &step->info;
        for (int k = 0; k < step->operands.count; k++)
            operands[k] = address_of(&step->operands.items[k], bases);
        set_accessible(step->operands.items, step->operands.count, bases, true);
        int64_t start_ns = run->observe ? clock_ns() : 0;
        if (step->function)
            step->function(step->params, operands);
        else
            run_reference(frame, step->call, operands);
        stop_check_found();
        if (run->observe) {
            set_accessible(step->results, result_count(step->call), bases, true);
            report_step(frame, step, bases, operands, start_ns);
        }
        set_accessible(step->operands.items, step->operands.count, bases, false);
    }
}

static void run_dynamic_call(Frame *frame, const Piece *piece, Tensor *slots, Arena *into)
{
    const Expr *call = piece->call;
    Run *run = frame->execution->run;
    const Tensor **args = ARENA_NEW(frame->host.scratch, const Tensor *,
                                    op_padded_arg_count(call->op, call->arg_count));
    bool calls_functions = false;
    for (int i = 0; i < call->arg_count; i++) {
        args[i] = call->args[i] ? &slots[piece->arg_slots[i]] : NULL;
        calls_functions |= call->args[i] && call->args[i]->kind == EXPR_FUNCTION;
    }
    Tensor *results = slots + piece->first_result_slot;
    frame->execution->step = &piece->info;
    int64_t start_ns = run->observe ? clock_ns() : 0;
    op_apply(&(Eval){call->op, call->attrs, call->arg_count, args, piece->result_count, results,
                     into, &frame->host},
             call);
    if (!run->observe)
        return;
    StepInfo info = piece->info;
    info.shape = results[0].shape;
    int64_t end_ns = clock_ns();
    /* The steps of its Functions have reported the time already. */
    run->observe(run, &(StepReport){&info, call, args, results, piece->result_count,
                                    calls_functions ? end_ns : start_ns, end_ns});
}

static void run_segment(Frame *frame, const Piece *piece, Tensor *slots, Arena *into)
{
    Tensor *args = ARENA_NEW(frame->host.scratch, Tensor, piece->arg_count);
    for (int i = 0; i < piece->arg_count; i++)
        args[i] = slots[piece->arg_slots[i]];
    call_routine(frame, &piece->segment, args, slots + piece->first_result_slot, into);
}

static void run_pieces(Frame *frame, const Plan *plan, const Tensor *args, Tensor *results,
                       Arena *into)
{
    const Split *split = plan->split;
    int piece_count = split->pieces.count;
    Tensor *slots =
        arena_copy(frame->memory, split->slots.items, (size_t)split->slots.count, sizeof(Tensor));
    Arena **memories = ARENA_NEW(frame->memory, Arena *, piece_count);
    for (int i = 0; i < function_param_count(plan->function); i++)
        slots[i] = args[i];
    for (int i = 0; i < piece_count; i++) {
        const Piece *piece = &split->pieces.items[i];
        stop_check(STOP_PERIOD);
        memories[i] = piece->last_reader == piece_count ? into : arena_child(frame->memory);
        (piece->call ? run_dynamic_call : run_segment)(frame, piece, slots, memories[i]);
        frame->execution->step = NULL;
        arena_reset(frame->host.scratch);
        for (int k = 0; k < piece->frees.count; k++)
            arena_free(memories[piece->frees.items[k]]);
    }
    for (int i = 0; i < function_result_count(plan->function); i++) {
        const Tensor *result = &slots[split->results[i].slot];
        results[i] = split->results[i].is_computed ? *result : tensor_copy(into, result);
    }
}

/* A plan's own constants go with the plan, which may be evicted before the run's strings and
 * sequences are read. */
static void detach_from_plan(Arena *lasting, Tensor *results, int count)
{
    for (int i = 0; i < count; i++) {
        String *strings = results[i].data;
        int64_t length = results[i].dtype == DT_STRING ? tensor_count(&results[i]) : 0;
        for (int64_t k = 0; k < length; k++) {
            stop_check(1 + (int64_t)strings[k].length);
            strings[k].bytes = arena_string(lasting, strings[k].bytes, strings[k].length);
        }
    }
}

static void run_plan(Execution *execution, const Plan *plan, const Tensor *args, Tensor *results,
                     Arena *memory, Arena *lasting, Arena *into)
{
    Frame frame = {{arena_child(memory), lasting, call_from_host}, execution, memory};
    const StepInfo *caller = execution->step;
    (plan->schedule ? run_schedule : run_pieces)(&frame, plan, args, results, into);
    execution->step = caller;
    detach_from_plan(lasting, results, function_result_count(plan->function));
}

static void call_routine(Frame *caller, const Routine *routine, const Tensor *args, Tensor *results,
                         Arena *into)
{
    if (!caller->callee_memory)
        caller->callee_memory = arena_child(caller->memory);
    Arena *memory = caller->callee_memory;
    run_plan(caller->execution, plan_get(caller->execution->engine, routine, args, memory), args,
             results, memory, caller->host.lasting, into);
    arena_reset(memory);
}

typedef struct {
    Execution execution;
    const Routine *routine;
    const Tensor *args;
    Tensor *results;
    Arena *memory;
    Stop stop;
} Root;

static void run_root(void *context)
{
    Root *root = context;
    Run *run = root->execution.run;
    Plan *plan = (run->only_if_quick ? plan_find : plan_get)(root->execution.engine, root->routine,
                                                             root->args, root->memory);
    if (!plan)
        raise_error(ERR_NOT_QUICK, "the run has no plan yet");
    int64_t usual_ns = atomic_load_explicit(&plan->usual_ns, memory_order_relaxed);
    bool is_steady = plan->schedule && !plan->schedule->time_varies;
    if (run->only_if_quick && (!is_steady || !usual_ns || usual_ns > QUICK_RUN_NS))
        raise_error(ERR_NOT_QUICK, "the run is not known to be quick");
    int64_t start_ns = clock_ns();
    if (run->only_if_quick && (!run->deadline_ns || run->deadline_ns > start_ns + QUICK_OVERRUN_NS))
        root->stop.deadline_ns = start_ns + QUICK_OVERRUN_NS;
    run_plan(&root->execution, plan, root->args, root->results, root->memory, run->arena,
             run->arena);
    int64_t took_ns = clock_ns() - start_ns + 1;
    atomic_store_explicit(&plan->usual_ns, usual_ns ? (3 * usual_ns + took_ns) / 4 : took_ns,
                          memory_order_relaxed);
}

void execute(Engine *engine, Run *run, const Routine *routine, const Tensor *args, Tensor *results)
{
    Root root = {{engine, run},
                 routine,
                 args,
                 results,
                 arena_child(run->arena),
                 {run->deadline_ns, run->cancelled, run->only_if_quick ? NULL : rota_give_way}};
    Error err;
    Stop *outer = stop_watch(&root.stop);
    pool_enter();
    rota_enter();
    bool done = attempt(run_root, &root, &err);
    rota_leave();
    pool_leave();
    stop_watch(outer);
    const StepInfo *step = root.execution.step;
    if (!done && step && err.kind == ERR_DEADLINE) {
        fail(&err, ERR_DEADLINE, "%s %s (kernel: %s)", err.message, step->op, step->kernel);
    } else if (!done && step && err.kind != ERR_CANCELLED) {
        fail_within(&err, "%s", step->op);
        if (step->origin.count)
            fail_within(&err, "node '%s'", step->origin.items[step->origin.count - 1]);
    }
    if (!done && err.kind == ERR_DEADLINE && root.stop.deadline_ns != run->deadline_ns)
        fail(&err, ERR_NOT_QUICK, "the run took longer than it usually does");
    arena_free(root.memory);
    if (!done)
        raise_again(&err);
}
