/* The list of passes, and the driver that runs it. */
#include <string.h>

#include "ir/graph/verify.h"
#include "ir/ops/control/control.h"
#include "ir/passes/pass.h"
#include "ir/support/clock.h"

/* The pass at that place of a phase, or NULL past the end. */
static const Pass *pass_at(PassPhase phase, size_t index)
{
    // clang-format off
    const Pass *const at_load[] = {
        PASS(quantized_products), /* while biases and quantized weights are as in the file */
        PASS(recompose_activations), /* while types tell how coarsely constants were rounded */
        PASS(widen_halves),
        PASS(simplify_inference),
        PASS(lower_bias),
        PASS(transpose_matmul), /* before folding, which would copy a transposed weight */
        PASS(eliminate_common), /* likewise: copies of a large Constant are never merged */
        PASS(fold_constants),
        PASS(eliminate_common),
        PASS(recompose_activations),
        PASS(recompose_norms),
        PASS(eliminate_dead),
    };
    const Pass *const for_shapes[] = {
        PASS(quantized_products), /* those whose depth was not known */
        PASS(widen_halves),
        PASS(simplify_inference),
        PASS(lower_bias),
        PASS(fold_constants),
        PASS(simplify),
        PASS(eliminate_common),
        PASS(recompose_activations),
        PASS(recompose_norms),
        PASS(sink_expand),
        PASS(attention),
        PASS(transpose_matmul),
        PASS(fold_scales),
        PASS(layout),
        PASS(fold_constants),
        PASS(quantized_elementwise),
        PASS(fuse),
        PASS(bands),
    };
    // clang-format on
    if (phase == PHASE_LOAD)
        return index < COUNT_OF(at_load) ? at_load[index] : NULL;
    return index < COUNT_OF(for_shapes) ? for_shapes[index] : NULL;
}

static bool appears_from(PassPhase phase, size_t index, const char *name)
{
    for (const Pass *pass; (pass = pass_at(phase, index)); index++)
        if (strcmp(pass->name, name) == 0)
            return true;
    return false;
}

bool pass_find(const char *name, PassPhase *phase)
{
    *phase = appears_from(PHASE_SHAPE, 0, name) ? PHASE_SHAPE : PHASE_LOAD;
    return appears_from(*phase, 0, name);
}

static bool check_names(Names names, Error *err)
{
    for (int i = 0; i < names.count; i++) {
        PassPhase phase;
        if (pass_find(names.items[i], &phase))
            continue;
        fail(err, ERR_INVALID, "there is no pass named '%.200s'; the passes are", names.items[i]);
        const char *separator = " ";
        for (phase = PHASE_LOAD; phase <= PHASE_SHAPE; phase++) {
            const Pass *pass;
            for (size_t k = 0; (pass = pass_at(phase, k)); k++) {
                if (appears_from(phase, k + 1, pass->name) ||
                    (phase == PHASE_LOAD && appears_from(PHASE_SHAPE, 0, pass->name)))
                    continue;
                fail(err, ERR_INVALID, "%s%s%s", err->message, separator, pass->name);
                separator = ", ";
            }
        }
        return false;
    }
    return true;
}

bool passes_try_names(const PassOptions *options, Error *err)
{
    return check_names(options->disabled, err) && check_names(options->required, err);
}

static bool is_enabled(const PassContext *context, const Pass *pass)
{
    const PassOptions *options = &context->options;
    return names_find(options->disabled, pass->name) < 0 &&
           (pass->level <= options->level || names_find(options->required, pass->name) >= 0 ||
            (pass->is_needed && pass->is_needed(&context->walk)));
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
    PassContext context;
    Builder b;
    Expr *function;
} Nested;

static void run_nested(void *context)
{
    Nested *nested = context;
    nested->function = passes_run(&nested->context, PHASE_LOAD, nested->function);
}

static Expr *optimize_subgraphs(Rewriter *r, Expr *e)
{
    if (!is_control_flow(e))
        return e;
    Expr **args = arena_copy(r->scratch, e->args, (size_t)e->arg_count, sizeof(Expr *));
    for (int i = 0; i < e->arg_count; i++) {
        if (!args[i] || args[i]->kind != EXPR_FUNCTION)
            continue;
        Nested nested = {*(PassContext *)r->context, *r->b, args[i]};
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

Expr *passes_run(PassContext *context, PassPhase phase, Expr *function)
{
    context->phase = phase;
    Arena *scratch = arena_child(context->b->arena);
    context->walk = ir_walk(scratch, function, 0);
    bool stopped = false;
    const Pass *pass;
    for (size_t i = 0; !stopped && (pass = pass_at(phase, i)); i++) {
        function = run_pass(context, pass, function);
        walk_move_to(&context->walk, function);
        stopped = context->stop_after && strcmp(pass->name, context->stop_after) == 0 &&
                  !appears_from(phase, i + 1, pass->name);
    }
    if (phase == PHASE_LOAD)
        function = ir_rewrite(context->b, &context->walk, optimize_subgraphs, context);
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
