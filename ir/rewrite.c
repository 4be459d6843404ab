#include "ir/rewrite.h"

/* Bounds the search for what a replacement swallowed, so that a rule's cost stays constant. */
enum { LARGEST_PATTERN = 96 };

typedef struct {
    Expr *items[LARGEST_PATTERN];
    int count;
} ExprSet;

static bool set_has(const ExprSet *set, const Expr *e)
{
    for (int i = 0; i < set->count; i++)
        if (set->items[i] == e)
            return true;
    return false;
}

static void set_add(ExprSet *set, Expr *e)
{
    bool computed = e && (e->kind == EXPR_CALL || e->kind == EXPR_TUPLE_GET_ITEM);
    if (computed && set->count < LARGEST_PATTERN && !set_has(set, e))
        set->items[set->count++] = e;
}

/* Origins are compared by address: each node's name is stored once. */
static bool origin_has(Names origin, const char *name)
{
    for (int i = 0; i < origin.count; i++)
        if (origin.items[i] == name)
            return true;
    return false;
}

Names origins_join(Arena *arena, Names a, Names b)
{
    if (!a.count || !b.count || a.items == b.items)
        return a.count >= b.count ? a : b;
    const char **items = ARENA_NEW(arena, const char *, a.count + b.count);
    int count = 0;
    for (int i = 0; i < a.count; i++)
        items[count++] = a.items[i];
    for (int i = 0; i < b.count; i++)
        if (!origin_has(a, b.items[i]))
            items[count++] = b.items[i];
    return (Names){items, count};
}

static bool any_origin_has(const ExprSet *set, const char *name)
{
    for (int i = 0; i < set->count; i++)
        if (origin_has(set->items[i]->origin, name))
            return true;
    return false;
}

/* Gives the new parts of a replacement the origins of all that it stands for. */
static void inherit_origins(Builder *b, Expr *replaced, Expr *replacement, uint64_t first_new)
{
    ExprSet made, kept, swallowed;
    made.count = kept.count = swallowed.count = 0;
    if (replacement->kind == EXPR_TUPLE)
        made.items[made.count++] = replacement;
    set_add(&made, replacement);
    for (int i = 0; i < made.count; i++)
        for (int k = 0; k < made.items[i]->arg_count; k++) {
            Expr *arg = made.items[i]->args[k];
            set_add(arg && arg->serial >= first_new ? &made : &kept, arg);
        }
    if (!made.count || set_has(&kept, replaced))
        return;
    set_add(&swallowed, replaced);
    for (int i = 0; i < swallowed.count; i++)
        for (int k = 0; k < swallowed.items[i]->arg_count; k++)
            if (!set_has(&kept, swallowed.items[i]->args[k]))
                set_add(&swallowed, swallowed.items[i]->args[k]);

    const char *names[LARGEST_PATTERN];
    Names inner = {names, 0};
    for (int i = swallowed.count - 1; i > 0; i--) {
        Names origin = swallowed.items[i]->origin;
        for (int k = 0; k < origin.count && inner.count < LARGEST_PATTERN; k++)
            if (!any_origin_has(&kept, origin.items[k]) && !origin_has(inner, origin.items[k]))
                names[inner.count++] = origin.items[k];
    }
    if (!inner.count)
        return;
    inner.items = arena_copy(b->arena, names, (size_t)inner.count, sizeof *names);
    Names joined = origins_join(b->arena, inner, replaced->origin);
    for (int i = 0; i < made.count; i++)
        if (made.items[i]->origin.items == replaced->origin.items)
            made.items[i]->origin = joined;
}

int rewrite_uses(const Rewriter *r, const Expr *e)
{
    int uses = map_get_int(&r->uses, e);
    return uses ? uses : 1;
}

static void add_uses(Rewriter *r, const Expr *e, int count)
{
    map_put_int(r->scratch, &r->uses, e, map_get_int(&r->uses, e) + count);
}

static Expr *apply_rule(Rewriter *r, RewriteRule rule, Expr *e, int uses)
{
    add_uses(r, e, uses);
    if (e->kind == EXPR_VAR || e->kind == EXPR_TUPLE || e->kind == EXPR_FUNCTION)
        return e;
    uint64_t first_new = ir_next_serial();
    Names outer_origin = r->b->origin;
    r->b->origin = e->origin;
    Expr *replacement = rule(r, e);
    r->b->origin = outer_origin;
    if (replacement == e)
        return e;
    if (replacement->serial >= first_new)
        inherit_origins(r->b, e, replacement, first_new);
    for (int k = 0; k < e->arg_count; k++)
        uses -= e->args[k] == replacement;
    add_uses(r, replacement, MAX(uses, 0));
    return replacement;
}

static bool is_replaced(const Expr *e, void *replacements)
{
    return replacements && map_get(replacements, e);
}

static Expr *rebuild(Builder *b, Expr *root, const Map *replacements, RewriteRule rule,
                     void *context)
{
    Rewriter r = {b, arena_child(b->arena), context};
    uint64_t first_new = ir_next_serial();
    Walk walk = ir_walk_until(r.scratch, root, is_replaced, (void *)replacements);
    const int *uses = rule ? walk_use_counts(r.scratch, &walk) : NULL;
    Expr **rebuilt = ARENA_NEW(r.scratch, Expr *, walk.order.count);
    ExprList args = {0};

    for (int i = 0; i < walk.order.count; i++) {
        Expr *old = walk.order.items[i], *e = old;
        if (replacements && (rebuilt[i] = map_get(replacements, old)))
            continue;
        if (old->kind != EXPR_FUNCTION || old == root) {
            bool changed = b->expands && old->kind == EXPR_CALL && old->op->expand;
            args.count = 0;
            for (int k = 0; k < old->arg_count; k++) {
                Expr *arg = old->args[k] ? rebuilt[walk_place(&walk, old->args[k])] : NULL;
                changed |= arg != old->args[k];
                vec_push(r.scratch, &args, arg);
            }
            if (changed)
                e = ir_with_args(b, old, args.items);
        }
        if (rule)
            e = apply_rule(&r, rule, e, uses[i]);
        /* Older expressions may be shared with other threads, and keep their names. */
        if (!e->name && e->serial >= first_new)
            e->name = old->name;
        rebuilt[i] = e;
    }
    Expr *result = rebuilt[walk.order.count - 1];
    arena_free(r.scratch);
    return result;
}

Expr *ir_rewrite(Builder *b, Expr *function, RewriteRule rule, void *context)
{
    return rebuild(b, function, NULL, rule, context);
}

Expr *ir_substitute(Builder *b, Expr *root, const Map *replacements)
{
    return rebuild(b, root, replacements, NULL, NULL);
}

Expr *ir_inline(Builder *b, Expr *function, Expr *const *args)
{
    Map replacements = {0};
    for (int i = 0; i < function_param_count(function); i++)
        map_put(b->arena, &replacements, function->args[i], args[i]);
    return ir_substitute(b, function_body(function), &replacements);
}
