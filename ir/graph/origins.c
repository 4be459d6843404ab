#include "ir/graph/origins.h"

#include <stdlib.h>

#include "ir/graph/op.h"

/* Names are compared by address: each node's is stored once. */
typedef struct {
    Arena *arena, *scratch;
    Replacements replacements;
    Walk kept;
    bool *survives; /* by replacement: some of its work is in the graph */
    Map held;       /* the names of the Calls that will run */
    Map visited;
    Map heir_of; /* from a name to the last replacement that took it */
    ExprList dropped;
} Estate;

static int by_serial_range(const void *serial, const void *item)
{
    const Replacement *replacement = item;
    return (*(const uint64_t *)serial >= replacement->end_serial) -
           (*(const uint64_t *)serial < replacement->first_serial);
}

/* The place of the replacement that e is a part of, or -1. */
static int maker_of(const Estate *s, const Expr *e)
{
    const Replacement *found =
        bsearch(&e->serial, s->replacements.items, (size_t)s->replacements.count,
                sizeof(Replacement), by_serial_range);
    return found ? (int)(found - s->replacements.items) : -1;
}

/* What depends on no input is about to be folded, and would take its names with it. */
static void find_survivors(Estate *s)
{
    bool *varies = ARENA_NEW(s->scratch, bool, s->kept.order.count);
    for (int i = 0; i < s->kept.order.count; i++) {
        const Expr *e = s->kept.order.items[i];
        const int *places = s->kept.arg_places.items[i];
        varies[i] = e->kind == EXPR_VAR;
        for (int k = 0; places && !e->type.value && k < e->arg_count; k++)
            varies[i] |= places[k] >= 0 && varies[places[k]];
        int maker = maker_of(s, e);
        if (maker >= 0)
            s->survives[maker] |= varies[i] || e == s->replacements.items[maker].root;
        for (int k = 0; varies[i] && k < e->origin.count; k++)
            map_put_int(s->scratch, &s->held, e->origin.items[k], true);
    }
}

static void visit(Estate *s, Expr *e)
{
    bool computed = e && (e->kind == EXPR_CALL || e->kind == EXPR_TUPLE_GET_ITEM);
    if (!computed || e->type.value || walk_place(&s->kept, e) >= 0 || map_get(&s->visited, e))
        return;
    map_put(s->scratch, &s->visited, e, e);
    vec_push(s->scratch, &s->dropped, e);
}

/* Lists what went with `replaced`, from it backwards. Each is listed for one replacement only. */
static void find_dropped(Estate *s, Expr *replaced)
{
    s->dropped.count = 0;
    visit(s, replaced);
    for (int i = 0; i < s->dropped.count; i++) {
        const Expr *e = s->dropped.items[i];
        int maker = maker_of(s, e);
        if (maker >= 0 && !s->survives[maker])
            visit(s, s->replacements.items[maker].replaced);
        for (int k = 0; k < e->arg_count; k++)
            visit(s, e->args[k]);
    }
}

/* Passes put such Calls around a node's work, under its name, for the next node to cancel. */
static bool is_adapter(const Expr *e)
{
    return e->kind == EXPR_TUPLE_GET_ITEM || e->op->fusion == FUSE_VIEW || e->op == OP(Transpose) ||
           e->op == OP(Cast) || e->op == OP(Expand);
}

static Names inherited_by(Estate *s, Replacement *heir)
{
    Names own = heir->replaced->origin;
    for (int k = 0; k < own.count; k++)
        map_put(s->scratch, &s->heir_of, own.items[k], heir);
    find_dropped(s, heir->replaced);
    VEC(const char *) names = {0};
    for (int i = s->dropped.count - 1; i > 0; i--) {
        const Expr *e = s->dropped.items[i];
        for (int k = 0; k < e->origin.count; k++) {
            const char *name = e->origin.items[k];
            if (map_get(&s->heir_of, name) == heir || (is_adapter(e) && map_get(&s->held, name)))
                continue;
            map_put(s->scratch, &s->heir_of, name, heir);
            vec_push(s->scratch, &names, name);
        }
    }
    if (!names.count)
        return own;
    for (int k = 0; k < own.count; k++)
        vec_push(s->scratch, &names, own.items[k]);
    return (Names){arena_copy(s->arena, names.items, (size_t)names.count, sizeof(char *)),
                   names.count};
}

void origins_inherit(Arena *arena, Arena *scratch, const Walk *kept, Replacements replacements)
{
    if (!replacements.count)
        return;
    Estate s = {arena, scratch, replacements, *kept, ARENA_NEW(scratch, bool, replacements.count)};
    find_survivors(&s);
    Names *origins = ARENA_NEW(scratch, Names, replacements.count);
    for (int i = 0; i < replacements.count; i++)
        origins[i] = s.survives[i] ? inherited_by(&s, &replacements.items[i])
                                   : replacements.items[i].replaced->origin;
    for (int i = 0; i < s.kept.order.count; i++) {
        Expr *e = s.kept.order.items[i];
        int maker = maker_of(&s, e);
        if (maker >= 0 && e->origin.items == replacements.items[maker].replaced->origin.items)
            e->origin = origins[maker];
    }
}
