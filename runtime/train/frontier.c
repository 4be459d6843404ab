#include "runtime/train/frontier.h"

#include "ir/graph/walk.h"

/* How often a value changes. Shapes count as constants, since plans fold them. */
typedef enum { CHANGES_NEVER, CHANGES_BY_ITEM, CHANGES_BY_STEP } Change;

static bool is_listed(const Expr *e, void *listed)
{
    return map_get(listed, e);
}

static bool reads_only_shapes(const Expr *e)
{
    return e->kind == EXPR_CALL && e->op->flags & OP_SHAPE_ONLY;
}

static bool draws_lots(const Expr *e)
{
    double trains = 1;
    if (is_call(e, OP(Dropout)))
        return call_arg(e, 2) && !(is_known_scalar(e->args[2], &trains) && trains == 0);
    return e->kind == EXPR_CALL && e->op->flags & OP_RANDOM;
}

static Change *find_changes(Arena *arena, const Walk *walk, const Map *fed, const WeightSet *set)
{
    Change *changes = ARENA_NEW(arena, Change, walk->order.count);
    for (int i = 0; i < set->all.count; i++) {
        int place = walk_place(walk, set->all.items[i].weight);
        if (place >= 0)
            changes[place] = CHANGES_BY_STEP;
    }
    for (int i = 0; i < walk->order.count; i++) {
        const Expr *e = walk->order.items[i];
        const int *args = walk->arg_places.items[i];
        if (e->kind == EXPR_VAR || map_get(fed, e))
            changes[i] = CHANGES_BY_ITEM;
        else if (draws_lots(e))
            changes[i] = CHANGES_BY_STEP;
        for (int k = 0; args && k < e->arg_count && !reads_only_shapes(e); k++)
            if (args[k] >= 0)
                changes[i] = MAX(changes[i], changes[args[k]]);
        if (e->kind == EXPR_FUNCTION && changes[i] == CHANGES_BY_ITEM)
            changes[i] = CHANGES_NEVER;
    }
    return changes;
}

ExprList training_frontier(Arena *arena, const Cut *cut)
{
    Arena *scratch = arena_child(arena);
    Map ends = {0};
    for (int i = 0; i < cut->overridden.count; i++)
        map_put(scratch, &ends, cut->overridden.items[i], &ends);
    Walk walk = ir_walk_until(scratch, cut->lost, WALK_FUNCTIONS, is_listed, &ends);
    const Change *changes = find_changes(scratch, &walk, &ends, cut->set);
    int root = walk.order.count - 1;
    require(changes[root] == CHANGES_BY_STEP, "loss: '%s' depends on none of the trained weights",
            cut->lost->name ? cut->lost->name : "");

    bool *is_read = ARENA_NEW(scratch, bool, walk.order.count);
    is_read[root] = true;
    for (int i = root; i >= 0; i--) {
        Expr *e = walk.order.items[i];
        const int *args = walk.arg_places.items[i];
        if (!is_read[i] || e->kind == EXPR_FUNCTION || reads_only_shapes(e))
            continue;
        bool is_end = changes[i] == CHANGES_BY_ITEM && dtype_in(e->type.dtype, TENSOR_TYPES);
        if (is_end)
            map_put(scratch, &ends, e, &ends);
        for (int k = 0; !is_end && args && k < e->arg_count; k++)
            if (args[k] >= 0)
                is_read[args[k]] = true;
    }

    ExprList left = ir_walk_until(scratch, cut->lost, 0, is_listed, &ends).order, frontier = {0};
    for (int i = 0; i < left.count; i++)
        if (left.items[i]->kind == EXPR_VAR || is_listed(left.items[i], &ends))
            vec_push(arena, &frontier, left.items[i]);
    arena_free(scratch);
    cut_normalize(&frontier);
    return frontier;
}
