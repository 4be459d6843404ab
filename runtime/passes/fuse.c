/* Groups element-wise Calls with each other, and with the anchor that feeds them, so that their
 * intermediate values never reach memory. A Call joins a group when all its users are in it and
 * it has the group's shape, so a group has one result and computes nothing twice. */
#include "runtime/passes/pipeline.h"

enum { LARGEST_GROUP = 16, NONE = -1, SEVERAL = -2 };

typedef struct {
    bool is_anchor, is_elementwise;
    int anchor;     /* the place of the one that it would best be the tail of */
    int user_group; /* of all its users */
    int group;      /* the place of its group's result */
    int size;       /* of the group that it is the result of */
    int next;       /* in its group, in post order */
    int first;      /* of the group that it is the result of */
} Member;

typedef struct {
    Builder *b;
    Arena *scratch;
    Walk walk;
    Member *members;
    Expr **rebuilt;
} Fuser;

static bool same_shape(const Expr *a, const Expr *b)
{
    return shape_equal(&a->type.shape, &b->type.shape);
}

/* Where two anchors meet, as at a residual Add, each keeps its own bias and the later one takes
 * the rest, unless others need its value too. */
static int best_anchor(const Fuser *f, const Expr *e, const int *uses)
{
    int best = NONE;
    bool best_is_private = false;
    for (int k = 0; k < e->arg_count; k++) {
        if (!e->args[k] || !same_shape(e->args[k], e))
            continue;
        int place = walk_place(&f->walk, e->args[k]), anchor = f->members[place].anchor;
        bool is_private = uses[place] == 1;
        if (anchor != NONE &&
            (is_private == best_is_private ? anchor > best : is_private || best == NONE)) {
            best = anchor;
            best_is_private = is_private;
        }
    }
    return best;
}

static void classify(Fuser *f, bool (*can_fuse)(const Expr *call))
{
    const int *uses = f->walk.uses.items;
    for (int i = 0; i < f->walk.order.count; i++) {
        const Expr *e = f->walk.order.items[i];
        Member *member = &f->members[i];
        bool eligible = e->kind == EXPR_CALL && result_count(e) == 1 && !e->type.value &&
                        (e->op->fusion == FUSE_ANCHOR || e->op->fusion == FUSE_ELEMENTWISE) &&
                        can_fuse(e);
        member->is_anchor = eligible && e->op->fusion == FUSE_ANCHOR;
        member->is_elementwise = eligible && !member->is_anchor;
        member->anchor = member->is_anchor        ? i
                         : member->is_elementwise ? best_anchor(f, e, uses)
                                                  : NONE;
        member->user_group = member->next = NONE;
    }
}

static bool may_join(const Fuser *f, int place, int group)
{
    const Member *member = &f->members[place], *result = &f->members[group];
    const Expr *e = f->walk.order.items[place];
    /* A mask cannot be a group's result, so it does not wait for an anchor of its own. */
    bool is_free = member->anchor == NONE || (member->is_elementwise && e->type.dtype == DT_BOOL);
    /* The last place is kept for the anchor. */
    return (member->is_anchor || (member->is_elementwise && result->size < LARGEST_GROUP - 1)) &&
           (is_free || member->anchor == result->anchor) &&
           same_shape(e, f->walk.order.items[group]);
}

static void form_groups(Fuser *f)
{
    for (int i = f->walk.order.count - 1; i >= 0; i--) {
        const Expr *e = f->walk.order.items[i];
        Member *member = &f->members[i];
        bool joins = member->user_group >= 0 && may_join(f, i, member->user_group);
        member->group = joins ? member->user_group : i;
        Member *result = &f->members[member->group];
        if (joins)
            member->next = result->first;
        result->first = i;
        result->size++;

        if (e->kind == EXPR_FUNCTION && i + 1 < f->walk.order.count)
            continue;
        int group = member->is_elementwise ? member->group : SEVERAL;
        for (int k = 0; k < e->arg_count; k++) {
            if (!e->args[k])
                continue;
            int *user_group = &f->members[walk_place(&f->walk, e->args[k])].user_group;
            *user_group = *user_group == NONE || *user_group == group ? group : SEVERAL;
        }
    }
}

/* What stands for `outer` inside a group's Function. */
static Expr *inside(Fuser *f, Expr *outer, ExprList *params, ExprList *args)
{
    if (is_constant(outer))
        return outer;
    if (outer->type.value)
        return ir_constant(f->b, outer->type.value);
    for (int i = 0; i < params->count; i++)
        if (args->items[i + 1] == outer)
            return params->items[i];
    vec_push(f->scratch, args, outer);
    vec_push(f->scratch, params, ir_var(f->b, outer->name, &outer->type));
    return params->items[params->count - 1];
}

static Expr *build_group(Fuser *f, int group)
{
    Builder *b = f->b;
    ExprList params = {0}, args = {0};
    Names origin = {0};
    vec_push(f->scratch, &args, NULL); /* for the Function */
    for (int i = f->members[group].first; i != NONE; i = f->members[i].next) {
        const Expr *e = f->walk.order.items[i];
        Expr **inner = ARENA_NEW(f->scratch, Expr *, e->arg_count);
        for (int k = 0; k < e->arg_count; k++) {
            if (!e->args[k])
                continue;
            int place = walk_place(&f->walk, e->args[k]);
            inner[k] = f->members[place].group == group
                           ? f->rebuilt[place]
                           : inside(f, f->rebuilt[place], &params, &args);
        }
        f->rebuilt[i] = ir_with_args(b, e, inner);
        origin = origins_join(b->arena, origin, e->origin);
    }
    args.items[0] = ir_function(b, params.items, params.count, &f->rebuilt[group], 1);
    Expr *fused = ir_call(b, OP(Fused), NULL, args.items, args.count, 1);
    fused->name = f->walk.order.items[group]->name;
    fused->origin = origin;
    return fused;
}

static Expr *rebuild_alone(Fuser *f, Expr *e)
{
    Expr **args = ARENA_NEW(f->scratch, Expr *, e->arg_count);
    bool changed = false;
    for (int k = 0; k < e->arg_count; k++) {
        args[k] = e->args[k] ? f->rebuilt[walk_place(&f->walk, e->args[k])] : NULL;
        changed |= args[k] != e->args[k];
    }
    return changed ? ir_with_args(f->b, e, args) : e;
}

static Expr *fuse(PassContext *context, Expr *function)
{
    Fuser f = {context->b, arena_child(context->b->arena)};
    f.walk = context->walk;
    int count = f.walk.order.count;
    f.members = ARENA_NEW(f.scratch, Member, count);
    f.rebuilt = ARENA_NEW(f.scratch, Expr *, count);
    classify(&f, context->target->can_fuse);
    form_groups(&f);
    for (int i = 0; i < count; i++) {
        Expr *e = f.walk.order.items[i];
        if (e->kind == EXPR_FUNCTION && e != function)
            f.rebuilt[i] = e;
        else if (f.members[i].group == i)
            f.rebuilt[i] = f.members[i].size > 1 ? build_group(&f, i) : rebuild_alone(&f, e);
    }
    function = f.rebuilt[count - 1];
    arena_free(f.scratch);
    return function;
}

const Pass pass_fuse = {"fuse", 1, .run = fuse};
