#include "ir/walk.h"

typedef struct {
    Expr *e;
    int next_arg;
} Frame;

typedef struct {
    Arena *arena;
    unsigned flags;
    bool (*is_leaf)(const Expr *e, void *context);
    void *context;
    Walk walk;
    VEC(Frame) stack;
} Walker;

/* Places are stored one up, since the map has NULL for "absent". */
static void list(Walker *w, const void *key, Expr *e)
{
    vec_push(w->arena, &w->walk.order, e);
    map_put_int(w->arena, &w->walk.places, key, w->walk.order.count);
}

static void enter(Walker *w, Expr *e)
{
    bool nested = e->kind == EXPR_FUNCTION && w->stack.count && !(w->flags & WALK_FUNCTIONS);
    if (nested || (w->is_leaf && w->is_leaf(e, w->context))) {
        list(w, e, e);
        return;
    }
    if (w->flags & WALK_OPS && e->kind == EXPR_CALL && !map_get(&w->walk.places, e->op)) {
        Expr *op = ARENA_NEW(w->arena, Expr, 1);
        *op = (Expr){.kind = EXPR_OP, .op = e->op};
        list(w, e->op, op);
    }
    vec_push(w->arena, &w->stack, (Frame){e, 0});
}

static Walk run(Walker *w, Expr *root)
{
    enter(w, root);
    while (w->stack.count) {
        Frame *top = &w->stack.items[w->stack.count - 1];
        if (top->next_arg == top->e->arg_count) {
            w->stack.count--;
            list(w, top->e, top->e);
            continue;
        }
        Expr *arg = top->e->args[top->next_arg++];
        if (arg && !map_get(&w->walk.places, arg))
            enter(w, arg);
    }
    return w->walk;
}

Walk ir_walk(Arena *arena, Expr *root, unsigned flags)
{
    return run(&(Walker){.arena = arena, .flags = flags}, root);
}

Walk ir_walk_until(Arena *arena, Expr *root, bool (*is_leaf)(const Expr *e, void *context),
                   void *context)
{
    return run(&(Walker){.arena = arena, .is_leaf = is_leaf, .context = context}, root);
}

int walk_place(const Walk *walk, const Expr *e)
{
    return map_get_int(&walk->places, e->kind == EXPR_OP ? (const void *)e->op : e) - 1;
}

int *walk_use_counts(Arena *arena, const Walk *walk)
{
    int *counts = ARENA_NEW(arena, int, walk->order.count);
    for (int i = 0; i < walk->order.count; i++) {
        const Expr *e = walk->order.items[i];
        /* Declaring a parameter does not use it. */
        int first = e->kind == EXPR_FUNCTION ? function_param_count(e) : 0;
        if (e->kind == EXPR_FUNCTION && i + 1 < walk->order.count)
            continue;
        for (int k = first; k < e->arg_count; k++) {
            int place = e->args[k] ? walk_place(walk, e->args[k]) : -1;
            if (place >= 0)
                counts[place]++;
        }
    }
    return counts;
}
