/* Evaluates what depends on no input. Only values that the rest of the graph uses become
 * Constants; those on the way there are freed as soon as they have been used. A large value
 * that another variant of the model has folded is shared, and not evaluated again. One that only
 * widens a weight of the file is not evaluated at all: it becomes a coded weight. */
#include "ir/graph/evaluate.h"
#include "ir/graph/recipe.h"
#include "ir/passes/coded_weights.h"
#include "ir/passes/pass.h"

enum {
    /* A plan is cached for every shape that clients send, so it may fold only so much. */
    LARGEST_FOLD_IN_PLAN = 256 << 10,
    MOST_FOLDED_IN_PLAN = 4 << 20,
    /* At load a weight may grow as far as from 4 bits to 32, and little may grow from nothing. */
    LARGEST_GROWTH_AT_LOAD = 8,
    MOST_CREATED_AT_LOAD = 64 << 20,
};

typedef struct {
    bool foldable, needed, kept;
    int readers; /* needed values that have yet to read this one */
    Arena *memory;
    const Tensor *results;
    Recipe recipe;  /* at load */
    Weight *shared; /* if it was folded before, or is coded */
} Fold;

typedef struct {
    Builder *b;
    Arena *scratch;
    bool at_load;
    size_t allowance;
    Walk walk;
    Fold *folds;
} Folder;

static Fold *fold_of(const Folder *f, const Expr *e)
{
    return &f->folds[walk_place(&f->walk, e)];
}

static size_t bytes_of(const Expr *e)
{
    size_t bytes = 0;
    for (int i = 0; i < result_count(e); i++) {
        const Type *type = result_type(e, i);
        if (!dtype_in(type->dtype, TENSOR_TYPES) || !shape_is_static(&type->shape) ||
            __builtin_add_overflow(
                bytes, (size_t)shape_count(&type->shape) * dtype_size(type->dtype), &bytes))
            return SIZE_MAX;
    }
    return bytes;
}

static bool can_fold(Folder *f, const Expr *e)
{
    if (is_known_value(e))
        return true;
    if (e->kind == EXPR_TUPLE_GET_ITEM)
        return fold_of(f, e->args[0])->foldable;
    if (e->kind != EXPR_CALL || !e->op->eval || e->op->flags & OP_RANDOM)
        return false;
    size_t read = 0;
    for (int i = 0; i < e->arg_count; i++) {
        if (e->args[i] && !fold_of(f, e->args[i])->foldable)
            return false;
        read += e->args[i] ? bytes_of(e->args[i]) : 0;
    }
    size_t written = bytes_of(e);
    if (f->at_load && coding_of_call(f->b, e, &(Coding){0}))
        return true;
    if (f->at_load && written / LARGEST_GROWTH_AT_LOAD <= read && written <= INT32_MAX)
        return true;
    if (written > (f->at_load ? f->allowance : MIN(f->allowance, LARGEST_FOLD_IN_PLAN)))
        return false;
    f->allowance -= written;
    return true;
}

static Recipe recipe_of(const Folder *f, const Expr *e)
{
    if (is_known_value(e))
        return recipe_of_value(e);
    Recipe recipe = recipe_of_operation(e);
    for (int i = 0; i < e->arg_count; i++)
        recipe_add(&recipe, e->args[i] ? &fold_of(f, e->args[i])->recipe : &(Recipe){0},
                   sizeof recipe);
    return recipe;
}

static bool is_shared(const Folder *f, const Expr *e)
{
    return f->at_load && fold_of(f, e)->kept &&
           weight_is_shareable(f->b->weights, e->type.dtype, &e->type.shape);
}

static bool reads_its_args(const Folder *f, const Expr *e)
{
    return !is_known_value(e) && !fold_of(f, e)->shared;
}

/* From the results back: keep what an unfolded expression uses, and need what that is made of. */
static void mark_needed(Folder *f)
{
    for (int i = f->walk.order.count - 1; i >= 0; i--) {
        const Expr *e = f->walk.order.items[i];
        Fold *fold = &f->folds[i];
        if (is_shared(f, e))
            fold->shared = weight_find_derived(f->b->weights, fold->recipe);
        Coding coding;
        if (is_shared(f, e) && !fold->shared && coding_of_call(f->b, e, &coding))
            fold->shared = weight_add_coded(f->b->weights, fold->recipe, &e->type.shape, &coding);
        bool is_nested = e->kind == EXPR_FUNCTION && i + 1 < f->walk.order.count;
        if (is_nested || (fold->foldable && (!fold->needed || !reads_its_args(f, e))))
            continue;
        for (int k = 0; k < e->arg_count; k++) {
            Fold *arg = e->args[k] ? fold_of(f, e->args[k]) : NULL;
            if (!arg || !arg->foldable || (!fold->foldable && is_constant(e->args[k])))
                continue;
            arg->needed = true;
            arg->kept |= !fold->foldable;
            arg->readers += fold->foldable;
        }
    }
}

static const Tensor *evaluate(Folder *f, const Expr *e, Arena *memory)
{
    if (is_known_value(e))
        return e->type.value ? e->type.value : weight_hold(e->weight, memory);
    const Fold *fold = fold_of(f, e);
    if (fold->shared)
        return fold->readers ? weight_hold(fold->shared, memory) : NULL;
    Tensor *results = ARENA_NEW(memory, Tensor, result_count(e));
    if (e->kind == EXPR_TUPLE_GET_ITEM) {
        *results = tensor_copy(memory, &fold_of(f, e->args[0])->results[e->index]);
        return results;
    }
    Arena *scratch = arena_child(memory);
    const Tensor **args =
        ARENA_NEW(scratch, const Tensor *, op_padded_arg_count(e->op, e->arg_count));
    for (int i = 0; i < e->arg_count; i++)
        args[i] = e->args[i] ? fold_of(f, e->args[i])->results : NULL;
    EvalHost host = reference_host(scratch, f->scratch);
    Names outer_origin = f->b->origin;
    f->b->origin = e->origin;
    op_apply(&(Eval){e->op, e->attrs, e->arg_count, args, result_count(e), results, memory, &host},
             e);
    f->b->origin = outer_origin;
    arena_free(scratch);
    return results;
}

static Expr *constant_for(const Folder *f, const Expr *e)
{
    const Fold *fold = fold_of(f, e);
    if (!is_shared(f, e))
        return ir_constant(f->b, fold->results);
    Weight *weight = fold->shared ? fold->shared
                                  : weight_add_derived(f->b->weights, fold->recipe, fold->results);
    return ir_weight(f->b, weight, e->type.dtype, &e->type.shape);
}

static Expr *fold_constants(PassContext *context, Expr *function)
{
    Builder *b = context->b;
    Folder f = {b, arena_child(b->arena), context->phase == PHASE_LOAD};
    f.allowance = f.at_load ? MOST_CREATED_AT_LOAD : MOST_FOLDED_IN_PLAN;
    f.walk = context->walk;
    f.folds = ARENA_NEW(f.scratch, Fold, f.walk.order.count);
    for (int i = 0; i < f.walk.order.count; i++) {
        f.folds[i].foldable = can_fold(&f, f.walk.order.items[i]);
        if (f.at_load && f.folds[i].foldable)
            f.folds[i].recipe = recipe_of(&f, f.walk.order.items[i]);
    }
    mark_needed(&f);

    Map constants = {0};
    for (int i = 0; i < f.walk.order.count; i++) {
        const Expr *e = f.walk.order.items[i];
        Fold *fold = &f.folds[i];
        if (!fold->needed)
            continue;
        fold->memory = arena_child(f.scratch);
        fold->results = evaluate(&f, e, fold->memory);
        if (fold->kept) {
            Expr *constant = constant_for(&f, e);
            constant->name = e->name;
            map_put(f.scratch, &constants, e, constant);
        }
        if (!fold->readers)
            arena_free(fold->memory);
        for (int k = 0; reads_its_args(&f, e) && k < e->arg_count; k++) {
            Fold *arg = e->args[k] ? fold_of(&f, e->args[k]) : NULL;
            if (arg && --arg->readers == 0)
                arena_free(arg->memory);
        }
    }
    if (constants.count)
        function = ir_substitute(b, function, &constants);
    arena_free(f.scratch);
    return function;
}

const Pass pass_fold_constants = {"fold-constants", 2, .run = fold_constants};
