#include "ir/passes/driver.h"

#include <string.h>

#include "ir/graph/verify.h"
#include "ir/ops/control/control.h"
#include "ir/support/clock.h"

bool pipeline_has(Pipeline *pipeline, PassPhase phase, size_t index, const char *name)
{
    for (const Pass *pass; (pass = pipeline(phase, index)); index++)
        if (strcmp(pass->name, name) == 0)
            return true;
    return false;
}

static bool is_disabled(const PassOptions *options, const Pass *pass)
{
    return names_find(options->disabled, pass->name) >= 0;
}

bool pass_is_chosen(const PassOptions *options, const Pass *pass)
{
    return !is_disabled(options, pass) &&
           (pass->level <= options->level || names_find(options->required, pass->name) >= 0);
}

static bool is_enabled(const PassContext *context, const Pass *pass)
{
    const PassOptions *options = &context->options;
    return pass_is_chosen(options, pass) ||
           (pass->is_needed && !is_disabled(options, pass) && pass->is_needed(&context->walk));
}

static int node_count(Builder *b, Expr *function)
{
    Arena *scratch = arena_child(b->arena);
    int count = ir_walk(scratch, function, WALK_OPS | WALK_FUNCTIONS).order.count;
    arena_free(scratch);
    return count;
}

static void verify_after(PassContext *context, const char *name, Expr *before, Expr *after)
{
    if (!context->options.verify || after == before)
        return;
    Arena *scratch = arena_child(context->b->arena);
    ir_verify(scratch, after);
    arena_free(scratch);
    for (int i = 0; i < function_result_count(before); i++) {
        const Type *was = &function_result(before, i)->type, *is = &function_result(after, i)->type;
        if (was->dtype != is->dtype || !shape_compatible(&was->shape, &is->shape))
            raise_error(ERR_INTERNAL, "%s changed the type of result %d", name, i);
    }
}

static Expr *run_pass(PassContext *context, const Pass *pass, Expr *function)
{
    Builder *b = context->b;
    PassRecord record = {pass->name, context->phase, pass->level, is_enabled(context, pass)};
    Expr *result = function;
    if (record.ran) {
        int64_t start = clock_ns();
        result = pass->run ? pass->run(context, function)
                           : ir_rewrite(b, &context->walk, pass->rewrite, context);
        record.ms = (double)(clock_ns() - start) / 1e6;
        record.changed = result != function;
        verify_after(context, pass->name, function, result);
    }
    if (context->records) {
        record.nodes_before = node_count(b, function);
        record.nodes_after = node_count(b, result);
        vec_push(b->arena, context->records, record);
    }
    return result;
}

typedef struct {
    Pipeline *pipeline;
    PassContext context;
    Builder b;
    Expr *function;
} Nested;

static void run_nested(void *context)
{
    Nested *nested = context;
    nested->function =
        pipeline_run(nested->pipeline, &nested->context, PHASE_LOAD, nested->function);
}

static Expr *optimize_subgraphs(Rewriter *r, Expr *e)
{
    if (!is_control_flow(e))
        return e;
    Expr **args = arena_copy(r->scratch, e->args, (size_t)e->arg_count, sizeof(Expr *));
    for (int i = 0; i < e->arg_count; i++) {
        if (!args[i] || args[i]->kind != EXPR_FUNCTION)
            continue;
        Nested nested = *(const Nested *)r->context;
        nested.function = args[i];
        nested.b = *r->b;
        nested.context.b = &nested.b;
        nested.context.records = NULL;
        Error err;
        /* What cannot be folded in a subgraph is no fault until that subgraph runs. */
        if (!attempt(run_nested, &nested, &err) && err.kind != ERR_INVALID)
            raise_again(&err);
        args[i] = nested.function;
    }
    return ir_with_args(r->b, e, args);
}

Expr *pipeline_run(Pipeline *pipeline, PassContext *context, PassPhase phase, Expr *function)
{
    context->phase = phase;
    Arena *scratch = arena_child(context->b->arena);
    context->walk = ir_walk(scratch, function, 0);
    bool stopped = false;
    const Pass *pass;
    for (size_t i = 0; !stopped && (pass = pipeline(phase, i)); i++) {
        function = run_pass(context, pass, function);
        walk_move_to(&context->walk, function);
        stopped = context->stop_after && strcmp(pass->name, context->stop_after) == 0 &&
                  !pipeline_has(pipeline, phase, i + 1, pass->name);
    }
    if (phase == PHASE_LOAD)
        function = ir_rewrite(context->b, &context->walk, optimize_subgraphs,
                              &(Nested){pipeline, *context});
    arena_free(scratch);
    return function;
}

Expr *bind_shapes(PassContext *context, Expr *function, const Type *param_types)
{
    Builder *b = context->b;
    int count = function_param_count(function);
    Expr **parts = ARENA_NEW(b->arena, Expr *, count + 1),
         **args = ARENA_NEW(b->arena, Expr *, count);
    for (int i = 0; i < count; i++) {
        parts[i] = ir_var(b, function->args[i]->name, &param_types[i]);
        args[i] = param_types[i].value ? ir_constant(b, param_types[i].value) : parts[i];
    }
    b->expands = true;
    parts[count] = ir_inline(b, function, args);
    b->expands = false;
    Expr *bound = ir_with_args(b, function, parts);
    verify_after(context, "binding shapes", function, bound);
    return bound;
}
