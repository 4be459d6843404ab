#include "ir/overlay/apply.h"

#include "ir/graph/rewrite.h"
#include "ir/ops/control/control.h"
#include "ir/ops/shared/algebra.h"
#include "ir/overlay/products.h"

/* What is added to a stored [rows, columns] matrix is scale * left * right. */
typedef struct {
    Expr *left, *right;
    double scale;
} LowRank;

typedef struct {
    Builder *b;
    Arena *scratch;
    const Map *replacements;
    Map wholes, terms; /* from a weight to its stand-in, and to its LowRank */
    Map outer;
    Map brought; /* the values that have been put in, which a subgraph must capture */
} Applying;

static Expr *stand_in(const Applying *a, Expr *e)
{
    e = captured_value(&a->outer, e);
    Expr *given = map_get(a->replacements, e), *own = map_get(&a->wholes, e);
    return own && (!given || given == e) ? own : given;
}

static bool has_stand_in(const Expr *e, void *applying)
{
    return stand_in(applying, (Expr *)e);
}

static bool is_brought(const Expr *e, void *applying)
{
    return map_get(&((Applying *)applying)->brought, e);
}

static Expr *bring(Applying *a, Expr *e)
{
    map_put(a->scratch, &a->brought, e, e);
    return e;
}

static Expr *with_term(Applying *a, const Expr *call, Expr *y)
{
    WeightProduct product;
    const LowRank *term =
        weight_product_of(call, &a->outer, &product) ? map_get(&a->terms, product.weight) : NULL;
    if (!term)
        return y;
    Builder *b = a->b;
    b->origin = call->origin;
    bool turns = product.is_turned;
    Expr *down = bring(a, ir_cast(b, turns ? term->right : term->left, y->type.dtype));
    Expr *up = bring(a, ir_cast(b, turns ? term->left : term->right, y->type.dtype));
    Expr *thin = ir_matmul(b, y->args[0], attr_int(call->attrs, "transA", 0), down, turns);
    Expr *sum = ir_add(b, y, ir_matmul(b, ir_times(b, thin, term->scale), false, up, turns));
    b->origin = (Names){0};
    sum->name = call->name;
    return sum;
}

static Expr *rebuilt(Applying *a, Expr *root);

/* The Function with that body, and a further parameter for each of `captures`. */
static Expr *closed(Applying *a, const Expr *function, Expr *body, ExprList captures)
{
    ExprList params = {0}, results = {0};
    Map inner = {0};
    for (int i = 0; i < function_param_count(function); i++)
        vec_push(a->scratch, &params, function->args[i]);
    for (int i = 0; i < captures.count; i++) {
        Expr *outer = captures.items[i];
        vec_push(a->scratch, &params, ir_var(a->b, outer->name, &outer->type));
        map_put(a->scratch, &inner, outer, params.items[params.count - 1]);
    }
    body = ir_substitute(a->b, body, &inner);
    for (int i = 0; i < result_count(body); i++)
        vec_push(a->scratch, &results, ir_result(a->b, body, i));
    return ir_function(a->b, params.items, params.count, results.items, results.count);
}

/* Subgraphs nest no deeper than import allows. */
static Expr *rebuilt_control(Applying *a, Expr *call, ExprList args)
{
    note_captures(a->scratch, &a->outer, call);
    Expr **bodies = ARENA_NEW(a->scratch, Expr *, args.count);
    ExprList captures = {0};
    Map captured = {0};
    for (int i = 0; i < args.count; i++) {
        if (!args.items[i] || args.items[i]->kind != EXPR_FUNCTION)
            continue;
        bodies[i] = rebuilt(a, function_body(args.items[i]));
        ExprList used = ir_walk_until(a->scratch, bodies[i], 0, is_brought, a).order;
        for (int k = 0; k < used.count; k++) {
            if (!is_brought(used.items[k], a) || map_get(&captured, used.items[k]))
                continue;
            map_put(a->scratch, &captured, used.items[k], a);
            vec_push(a->scratch, &captures, used.items[k]);
        }
    }
    for (int i = 0; i < args.count && captures.count; i++)
        if (bodies[i])
            args.items[i] = closed(a, args.items[i], bodies[i], captures);
    for (int i = 0; i < captures.count; i++)
        vec_push(a->scratch, &args, captures.items[i]);
    Expr like = *call;
    like.arg_count = args.count;
    like.attrs = ATTRS_WITH(a->b, call->attrs,
                            INT_ATTR("captures", capture_count(call->attrs) + captures.count));
    return ir_with_args(a->b, &like, args.items);
}

static Expr *rebuilt(Applying *a, Expr *root)
{
    Walk walk = ir_walk_until(a->scratch, root, 0, has_stand_in, a);
    Expr **made = ARENA_NEW(a->scratch, Expr *, walk.order.count);
    ExprList args = {0};
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        const int *places = walk.arg_places.items[i];
        if ((made[i] = stand_in(a, e))) {
            bring(a, made[i]);
            continue;
        }
        bool has_changed = false;
        args.count = 0;
        for (int k = 0; places && k < e->arg_count; k++) {
            vec_push(a->scratch, &args, places[k] < 0 ? NULL : made[places[k]]);
            has_changed |= args.items[k] != e->args[k];
        }
        if (is_control_flow(e))
            made[i] = rebuilt_control(a, e, args);
        else
            made[i] = with_term(a, e, has_changed ? ir_with_args(a->b, e, args.items) : e);
    }
    return made[walk.order.count - 1];
}

static Expr *add_var(Applying *a, const WeightSet *set, const OwnWeight *own)
{
    Type type = tensor_type(DT_F32, own->tensor.shape);
    type.is_own_weight = true;
    Expr *var = ir_var(a->b, arena_printf(a->b->arena, "%s", own->name), &type);
    if (own->kind == OWN_WHOLE) {
        map_put(a->scratch, &a->wholes, own->weight, ir_cast(a->b, var, own->weight->type.dtype));
        return var;
    }
    LowRank *term = map_get(&a->terms, own->weight);
    if (!term)
        map_put(a->scratch, &a->terms, own->weight, term = ARENA_NEW(a->scratch, LowRank, 1));
    term->scale = set->alpha / (double)own_rank(own);
    *((own->kind == OWN_LORA_A) != own->is_turned ? &term->left : &term->right) = var;
    return var;
}

/* PyTorch writes a weight that equals another as an Identity of it. They only start alike. */
static void keep_twins_apart(Applying *a, const Module *module)
{
    ExprList all = ir_walk(a->scratch, module->main, 0).order;
    Map used_itself = {0};
    for (int i = 0; i < all.count; i++) {
        const Expr *e = all.items[i];
        for (int k = 0; e->kind == EXPR_CALL && e->op != OP(Identity) && k < e->arg_count; k++)
            if (is_constant(e->args[k]) && map_get(&a->wholes, e->args[k]))
                map_put(a->scratch, &used_itself, e->args[k], a);
    }
    for (int i = 0; i < all.count; i++) {
        Expr *e = all.items[i];
        if (is_call(e, OP(Identity)) && map_get(&used_itself, e->args[0]) &&
            !map_get(&a->wholes, e))
            map_put(a->scratch, &a->wholes, e, e);
    }
}

Expr *overlay_apply(Builder *b, const Module *module, Expr *root, const Map *replacements,
                    const WeightSet *set, Expr **vars)
{
    Applying a = {b, arena_child(b->arena), replacements};
    for (int i = 0; set && i < set->all.count; i++)
        vars[i] = add_var(&a, set, &set->all.items[i]);
    keep_twins_apart(&a, module);
    root = rebuilt(&a, root);
    arena_free(a.scratch);
    return root;
}
