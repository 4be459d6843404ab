#include "ir/graph/walk.h"

typedef struct {
    Expr *e;
    int *arg_places;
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

/* Places are stored one up, since the map has 0 for "absent". */
static void list(Walker *w, const void *key, Expr *e, const int *arg_places)
{
    vec_push(w->arena, &w->walk.order, e);
    vec_push(w->arena, &w->walk.arg_places, arg_places);
    vec_push(w->arena, &w->walk.uses, 0);
    map_put_int(w->arena, &w->walk.places, key, w->walk.order.count);
}

/* Notes that the expression on top of the stack has its next argument at this place. */
static void take_arg(Walker *w, int place)
{
    Frame *top = &w->stack.items[w->stack.count - 1];
    /* Declaring a parameter does not use it. */
    if (place >= 0 && (top->e->kind != EXPR_FUNCTION || top->next_arg == top->e->arg_count - 1))
        w->walk.uses.items[place]++;
    top->arg_places[top->next_arg++] = place;
}

static void finish(Walker *w, Expr *e, const int *arg_places)
{
    list(w, e, e, arg_places);
    if (w->stack.count)
        take_arg(w, w->walk.order.count - 1);
}

static void enter(Walker *w, Expr *e)
{
    bool nested = e->kind == EXPR_FUNCTION && w->stack.count && !(w->flags & WALK_FUNCTIONS);
    if (nested || (w->is_leaf && w->is_leaf(e, w->context))) {
        finish(w, e, NULL);
        return;
    }
    if (w->flags & WALK_OPS && e->kind == EXPR_CALL && !map_get(&w->walk.places, e->op)) {
        Expr *op = ARENA_NEW(w->arena, Expr, 1);
        *op = (Expr){.kind = EXPR_OP, .op = e->op};
        list(w, e->op, op, NULL);
    }
    vec_push(w->arena, &w->stack,
             (Frame){e, e->arg_count ? ARENA_NEW(w->arena, int, e->arg_count) : NULL});
}

static Walk run(Walker *w, Expr *root)
{
    enter(w, root);
    while (w->stack.count) {
        Frame top = w->stack.items[w->stack.count - 1];
        if (top.next_arg == top.e->arg_count) {
            w->stack.count--;
            finish(w, top.e, top.arg_places);
            continue;
        }
        Expr *arg = top.e->args[top.next_arg];
        int place = arg ? map_get_int(&w->walk.places, arg) - 1 : -1;
        if (arg && place < 0)
            enter(w, arg);
        else
            take_arg(w, place);
    }
    w->walk.arena = w->arena;
    return w->walk;
}

Walk ir_walk(Arena *arena, Expr *root, unsigned flags)
{
    return run(&(Walker){.arena = arena, .flags = flags}, root);
}

Walk ir_walk_until(Arena *arena, Expr *root, unsigned flags,
                   bool (*is_leaf)(const Expr *e, void *context), void *context)
{
    return run(&(Walker){.arena = arena, .flags = flags, .is_leaf = is_leaf, .context = context},
               root);
}

void walk_move_to(Walk *walk, Expr *root)
{
    if (walk->order.items[walk->order.count - 1] == root)
        return;
    arena_reset(walk->arena);
    *walk = ir_walk(walk->arena, root, 0);
}

int walk_place(const Walk *walk, const Expr *e)
{
    return map_get_int(&walk->places, e->kind == EXPR_OP ? (const void *)e->op : e) - 1;
}
