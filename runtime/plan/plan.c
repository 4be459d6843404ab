#include "runtime/plan/plan.h"

#include "runtime/cpu/pool.h"
#include <string.h>

enum { LARGEST_FIXED_ARGUMENT = 8 << 10 };

static bool is_fixed(const Routine *routine, int index)
{
    return index < 32 && routine->fixed & ARG_BIT(index);
}

static size_t fixed_words(const Routine *routine, const Tensor *args, int index)
{
    size_t bytes = is_fixed(routine, index) ? tensor_bytes(&args[index]) : 0;
    require(bytes <= LARGEST_FIXED_ARGUMENT,
            "a tensor of shape %s is too large to describe a shape",
            SHAPE_TEXT(&args[index].shape));
    return (bytes + sizeof(int64_t) - 1) / sizeof(int64_t);
}

/* One plan serves a sequence at every length, or a loop that grows one would compile each trip. */
static int64_t planned_dim(const Tensor *arg, int axis)
{
    return arg->dtype == DT_SEQUENCE ? UNKNOWN_DIM : arg->shape.dims[axis];
}

static CacheKey plan_key(const Routine *routine, const Tensor *args, Arena *arena)
{
    int count = function_param_count(routine->function);
    size_t length = 1;
    for (int i = 0; i < count; i++)
        length += 1 + (size_t)args[i].shape.rank + fixed_words(routine, args, i);
    int64_t *words = ARENA_NEW(arena, int64_t, length), *next = words;
    /* An entry keeps its parent alive, so the address cannot come to mean another routine. */
    *next++ = (int64_t)(intptr_t)routine;
    for (int i = 0; i < count; i++) {
        *next++ = args[i].shape.rank;
        for (int axis = 0; axis < args[i].shape.rank; axis++)
            *next++ = planned_dim(&args[i], axis);
        if (is_fixed(routine, i))
            memcpy(next, args[i].data, tensor_bytes(&args[i]));
        next += fixed_words(routine, args, i);
    }
    return (CacheKey){words, length};
}

Plan *plan_find(Engine *engine, const Routine *routine, const Tensor *args, Arena *holder)
{
    const CacheEntry *entry = cache_find(&engine->cache, plan_key(routine, args, holder), holder);
    if (entry)
        atomic_fetch_add_explicit(&engine->plan_hits, 1, memory_order_relaxed);
    return entry ? entry->payload : NULL;
}

Plan *plan_optimize(CacheEntry *entry, const Routine *routine, const Type *param_types,
                    PassContext *context)
{
    Plan *plan = ARENA_NEW(&entry->arena, Plan, 1);
    context->b = &entry->b;
    context->options = *routine->options;
    context->target =
        arena_copy(&entry->arena, &(Target){lower_can_fuse, (int)pool_size()}, 1, sizeof(Target));
    /* Most expressions are superseded by the next pass, and the cache should not keep those. */
    Builder *b = &entry->b;
    uint64_t first_serial = ir_next_serial();
    Arena *drafts = b->expr_arena = arena_child(b->arena);
    Expr *function = bind_shapes(context, routine->function, param_types);
    bool is_split = needs_split(drafts, function);
    if (!is_split)
        function = passes_run(context, PHASE_SHAPE, function);
    b->expr_arena = b->arena;
    plan->function = ir_copy_since(b, function, first_serial);
    arena_free(drafts);
    if (is_split)
        plan->split = split_function(entry, routine->options, plan->function);
    return plan;
}

void plan_lower(CacheEntry *entry, const Routine *routine, Plan *plan)
{
    if (!plan->split)
        plan->schedule = lower_function(&entry->b, routine->options, plan->function);
}

typedef struct {
    Engine *engine;
    const Routine *routine;
    const Tensor *args;
} Miss;

static void compile_for_args(CacheEntry *entry, void *context)
{
    const Miss *miss = context;
    atomic_fetch_add_explicit(&miss->engine->plan_misses, 1, memory_order_relaxed);
    const Expr *function = miss->routine->function;
    Type *types = ARENA_NEW(&entry->arena, Type, function_param_count(function));
    for (int i = 0; i < function_param_count(function); i++) {
        types[i] = function->args[i]->type;
        types[i].shape = miss->args[i].shape;
        types[i].shape.dims[0] = planned_dim(&miss->args[i], 0);
        types[i].value = is_fixed(miss->routine, i) ? &miss->args[i] : NULL;
    }
    entry->payload = plan_optimize(entry, miss->routine, types, &(PassContext){0});
    plan_lower(entry, miss->routine, entry->payload);
}

Plan *plan_get(Engine *engine, const Routine *routine, const Tensor *args, Arena *holder)
{
    Plan *plan = plan_find(engine, routine, args, holder);
    if (plan)
        return plan;
    CacheFiller filler = {compile_for_args, &(Miss){engine, routine, args}, routine->owner};
    return cache_fill(&engine->cache, plan_key(routine, args, holder), &filler, holder)->payload;
}

Plan *plan_ahead(Engine *engine, const Piece *piece, Arena *holder)
{
    if (piece->call || piece->segment.fixed)
        return NULL;
    Tensor *args = ARENA_NEW(holder, Tensor, piece->arg_count);
    for (int i = 0; i < piece->arg_count; i++) {
        const Type *type = &piece->segment.function->args[i]->type;
        if (!type_is_static(type))
            return NULL;
        args[i] = (Tensor){type->dtype, type->shape};
    }
    return plan_get(engine, &piece->segment, args, holder);
}
