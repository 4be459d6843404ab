#include "ir/graph/rewrite.h"

#include "ir/graph/origins.h"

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

int rewrite_uses(const Rewriter *r, const Expr *e)
{
    int place = walk_place(r->walk, e);
    int uses = map_get_int(&r->gained_uses, e) + (place < 0 ? 0 : r->walk->uses.items[place]);
    return MAX(uses, 1);
}

static void add_uses(Rewriter *r, const Expr *e, int count)
{
    map_put_int(r->scratch, &r->gained_uses, e, map_get_int(&r->gained_uses, e) + count);
}

static Expr *apply_rule(Rewriter *r, RewriteRule rule, Expr *e, int uses, Replacements *made)
{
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
        vec_push(r->scratch, made, (Replacement){e, replacement, first_new, ir_next_serial()});
    for (int k = 0; k < e->arg_count; k++)
        uses -= e->args[k] == replacement;
    add_uses(r, replacement, MAX(uses, 0));
    return replacement;
}

static Expr *rebuild(Rewriter *r, const Map *replacements, RewriteRule rule, Replacements *made)
{
    Builder *b = r->b;
    const Walk *walk = r->walk;
    uint64_t first_new = ir_next_serial();
    Expr **rebuilt = ARENA_NEW(r->scratch, Expr *, walk->order.count);
    ExprList args = {0};
    for (int i = 0; i < walk->order.count; i++) {
        Expr *old = walk->order.items[i], *e = old;
        const int *places = walk->arg_places.items[i];
        if (!places && replacements && (rebuilt[i] = map_get(replacements, old)))
            continue;
        bool changed = b->expands && old->kind == EXPR_CALL && old->op->expand;
        args.count = 0;
        for (int k = 0; places && k < old->arg_count; k++) {
            vec_push(r->scratch, &args, places[k] < 0 ? NULL : rebuilt[places[k]]);
            changed |= args.items[k] != old->args[k];
        }
        if (changed)
            e = ir_with_args(b, old, args.items);
        if (rule && changed)
            add_uses(r, e, walk->uses.items[i]);
        if (rule)
            e = apply_rule(r, rule, e, walk->uses.items[i], made);
        /* Older expressions may be shared with other threads, and keep their names. */
        if (e != old && !e->name && e->serial >= first_new)
            e->name = old->name;
        rebuilt[i] = e;
    }
    return rebuilt[walk->order.count - 1];
}

Expr *ir_rewrite(Builder *b, Walk *walk, RewriteRule rule, void *context)
{
    Arena *scratch = arena_child(b->arena);
    Replacements made = {0};
    Expr *result = rebuild(&(Rewriter){b, scratch, context, walk}, NULL, rule, &made);
    walk_move_to(walk, result);
    origins_inherit(b->arena, scratch, walk, made);
    arena_free(scratch);
    return result;
}

static bool is_replaced(const Expr *e, void *replacements)
{
    return map_get(replacements, e);
}

Expr *ir_substitute(Builder *b, Expr *root, const Map *replacements)
{
    Arena *scratch = arena_child(b->arena);
    Walk walk = ir_walk_until(scratch, root, 0, is_replaced, (void *)replacements);
    Expr *result = rebuild(&(Rewriter){b, scratch, NULL, &walk}, replacements, NULL, NULL);
    arena_free(scratch);
    return result;
}

static bool is_older(const Expr *e, void *first_serial)
{
    return e->serial < *(uint64_t *)first_serial;
}

Expr *ir_copy_since(Builder *b, Expr *root, uint64_t first_serial)
{
    Arena *scratch = arena_child(b->arena);
    Walk walk = ir_walk_until(scratch, root, WALK_FUNCTIONS, is_older, &first_serial);
    Expr **copies = walk.order.items;
    for (int i = 0; i < walk.order.count; i++) {
        if (is_older(copies[i], &first_serial))
            continue;
        Expr *copy = copies[i] = arena_copy(b->arena, copies[i], 1, sizeof(Expr));
        copy->args = ARENA_NEW(b->arena, Expr *, copy->arg_count);
        for (int k = 0; k < copy->arg_count; k++) {
            int place = walk.arg_places.items[i][k];
            copy->args[k] = place < 0 ? NULL : copies[place];
        }
        if (copy->kind == EXPR_FUNCTION)
            copy->type.function = copy;
    }
    root = copies[walk.order.count - 1];
    arena_free(scratch);
    return root;
}

Expr *ir_inline(Builder *b, Expr *function, Expr *const *args)
{
    Map replacements = {0};
    for (int i = 0; i < function_param_count(function); i++)
        map_put(b->expr_arena, &replacements, function->args[i], args[i]);
    return ir_substitute(b, function_body(function), &replacements);
}
