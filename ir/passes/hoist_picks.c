/* A classifier reads only the first token of its last layer, or the last. This moves such a Gather
 * before the products, norms and element-wise Calls that treat each token alone. Either end may be
 * picked from an axis that is broadcast, so the axis need not have a known length. */
#include "ir/passes/pass.h"

/* What all the users of a value read of it. */
typedef struct {
    int axis; /* counted from the end, so negative; 0 for the whole value */
    bool takes_last, has_users;
} Pick;

static void expand_once_typed(const Expansion *call)
{
    call->results[0] = call->args[0];
}

static void once_typed_vjp(const Backward *call)
{
    call->dx[0] = call->dy[0];
}

/* The first argument. The second keeps Calls that no longer run until their shapes are checked. */
DEFINE_OP(OnceTyped, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"value", FLOAT_TYPES}, {"shape", INDEX_TYPES}), .infer = infer_like_first,
          .expand = expand_once_typed, .vjp = once_typed_vjp);

static Pick pick_of_gather(const Expr *e)
{
    double index;
    if (!is_call(e, OP(Gather)) || !dtype_in(e->type.dtype, FLOAT_TYPES) ||
        e->args[0]->type.shape.rank < 1 || !is_known_scalar(e->args[1], &index) ||
        (index != 0 && index != -1))
        return (Pick){0};
    int rank = e->args[0]->type.shape.rank;
    return (Pick){axis_in(attr_int(e->attrs, "axis", 0), rank) - rank, index == -1};
}

static bool has_axis(const Expr *e, int axis)
{
    const Shape *shape = &e->type.shape;
    return shape->rank + axis >= 0 && shape->dims[shape->rank + axis] != 1;
}

static bool is_product(const Expr *e)
{
    return e->op == OP(MatMulNBits) || (e->op == OP(MatMul) && e->args[1]->type.shape.rank == 2 &&
                                        !attr_int(e->attrs, "transA", 0));
}

/* Whether each place along the axis follows from the same place of the arguments. */
static bool can_narrow(const Expr *e, int axis)
{
    if (!axis || e->kind != EXPR_CALL || result_count(e) != 1 || !has_axis(e, axis))
        return false;
    bool multiplies = is_product(e);
    for (int k = 0; k < e->arg_count; k++)
        if (e->args[k] && e->args[k]->type.shape.rank == UNKNOWN_RANK)
            return false;
    int rank = e->type.shape.rank;
    if (e->op == OP(LayerNormalization) || e->op == OP(RMSNormalization))
        return rank + axis < axis_in(attr_int(e->attrs, "axis", -1), rank);
    return multiplies ? axis < -1 : e->op->fusion == FUSE_ELEMENTWISE;
}

/* What a Call reads of an argument when only `pick` is wanted of it. */
static Pick pick_of_arg(const Expr *e, int k, Pick pick)
{
    bool is_weight = k > 0 && is_product(e);
    return is_weight || !has_axis(e->args[k], pick.axis) ? (Pick){0} : pick;
}

static void add_user(Pick *all, Pick user)
{
    bool agrees = all->axis == user.axis && all->takes_last == user.takes_last;
    *all = (Pick){!all->has_users || agrees ? user.axis : 0, user.takes_last, true};
}

/* Leaves an axis in the Picks of the Calls that can be narrowed. */
static void find_picks(const Walk *walk, Pick *picks)
{
    for (int i = walk->order.count - 1; i >= 0; i--) {
        const Expr *e = walk->order.items[i];
        const int *places = walk->arg_places.items[i];
        if (!can_narrow(e, picks[i].axis))
            picks[i].axis = 0;
        for (int k = 0; places && k < e->arg_count; k++)
            if (places[k] >= 0)
                add_user(&picks[places[k]], picks[i].axis ? pick_of_arg(e, k, picks[i])
                                            : k == 0      ? pick_of_gather(e)
                                                          : (Pick){0});
    }
}

static Expr *sliced(Builder *b, Expr *x, Pick pick)
{
    return ir_slice(b, x, x->type.shape.rank + pick.axis, pick.takes_last ? -1 : 0,
                    pick.takes_last ? INT64_MAX : 1);
}

typedef struct {
    Expr *whole;
    Expr *narrow; /* NULL unless that spares a product some rows */
} Forms;

static Expr *narrowed(Builder *b, const Expr *e, Pick pick, const int *places, const Forms *forms,
                      Expr **args)
{
    bool pays = is_product(e);
    for (int k = 0; k < e->arg_count; k++)
        pays |= places[k] >= 0 && forms[places[k]].narrow;
    for (int k = 0; pays && k < e->arg_count; k++)
        if (args[k] && pick_of_arg(e, k, pick).axis)
            args[k] = forms[places[k]].narrow ? forms[places[k]].narrow : sliced(b, args[k], pick);
    return pays ? ir_with_args(b, e, args) : NULL;
}

static Forms forms_of(PassContext *context, int place, Pick pick, const Forms *forms,
                      Arena *scratch)
{
    Builder *b = context->b;
    Expr *e = context->walk.order.items[place];
    const int *places = context->walk.arg_places.items[place];
    bool changed = false;
    for (int k = 0; places && k < e->arg_count; k++)
        changed |= places[k] >= 0 && forms[places[k]].whole != e->args[k];
    Expr *picked = places && is_call(e, OP(Gather)) ? forms[places[0]].narrow : NULL;
    if (!places || (!changed && !picked && !pick.axis))
        return (Forms){e};

    Expr **args = ARENA_NEW(scratch, Expr *, e->arg_count);
    for (int k = 0; k < e->arg_count; k++)
        args[k] = places[k] < 0 ? NULL : forms[places[k]].whole;
    b->origin = e->origin;
    if (picked)
        args[0] = context->phase == PHASE_LOAD ? CALL(b, OnceTyped, picked, CALL(b, Shape, args[0]))
                                               : picked;
    Expr *whole = changed || picked ? ir_with_args(b, e, args) : e;
    return (Forms){whole, pick.axis ? narrowed(b, e, pick, places, forms, args) : NULL};
}

static Expr *hoist_picks(PassContext *context, Expr *function)
{
    int count = context->walk.order.count;
    Arena *scratch = arena_child(context->b->arena);
    Pick *picks = ARENA_NEW(scratch, Pick, count);
    Forms *forms = ARENA_NEW(scratch, Forms, count);
    find_picks(&context->walk, picks);
    Names outer_origin = context->b->origin;
    for (int i = 0; i < count; i++)
        forms[i] = forms_of(context, i, picks[i], forms, scratch);
    context->b->origin = outer_origin;
    function = forms[count - 1].whole;
    arena_free(scratch);
    return function;
}

const Pass pass_hoist_picks = {"hoist-picks", 2, .run = hoist_picks};
