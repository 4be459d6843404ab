/* One sweep forward finds the values that vary with `wrt`. One sweep backward gives a Gradient to
 * each Call among them that a seed reaches. */
#include "ir/autodiff/autodiff.h"

#include "ir/autodiff/gradient.h"
#include "ir/graph/emit.h"
#include "ir/graph/walk.h"

/* Integers this narrow stand for real numbers. Wider ones are indices, counts and shapes, which
 * are constant almost everywhere, as truth values are. */
#define QUANTIZED_TYPES                                                                  \
    (DT_SET(DT_I8) | DT_SET(DT_U8) | DT_SET(DT_I16) | DT_SET(DT_U16) | MINIFLOAT_TYPES | \
     MINIINT_TYPES)

typedef struct {
    bool varies;
    const Expr *quantizer; /* the Call after which this varying value is no longer a float */
    Expr **adjoints;       /* for each result; NULL until a seed reaches one */
} Flow;

typedef struct {
    Builder *b;
    Arena *scratch;
    Walk walk;
    Flow *flows; /* by place */
    Interceptor *interceptor;
} Sweep;

static Flow *flow_of(const Sweep *s, const Expr *e)
{
    int place = e ? walk_place(&s->walk, e) : -1;
    return place < 0 ? NULL : &s->flows[place];
}

static bool varies(const Sweep *s, const Expr *e)
{
    const Flow *flow = flow_of(s, e);
    return flow && flow->varies;
}

static const Expr *quantizer_before(const Sweep *s, const Expr *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (varies(s, call->args[i]) && flow_of(s, call->args[i])->quantizer)
            return flow_of(s, call->args[i])->quantizer;
    return NULL;
}

static bool has_varying_arg(const Sweep *s, const Expr *e)
{
    for (int i = 0; i < e->arg_count; i++)
        if (varies(s, e->args[i]))
            return true;
    return false;
}

static void mark_variation(Sweep *s, const Expr *e, Flow *flow)
{
    const Expr *call = e->kind == EXPR_TUPLE_GET_ITEM ? e->args[0] : e;
    if (flow->varies || call->kind != EXPR_CALL || (call->op->flags & OP_SHAPE_ONLY))
        return;
    if (call == e ? !has_varying_arg(s, e) : !varies(s, call))
        return;
    DType dtype = e->type.dtype;
    flow->quantizer = call == e ? quantizer_before(s, e) : flow_of(s, call)->quantizer;
    if (!flow->quantizer && dtype_in(dtype, QUANTIZED_TYPES))
        flow->quantizer = call;
    flow->varies = dtype_in(dtype, FLOAT_TYPES | CONTAINER_TYPES | DT_SET(DT_TUPLE)) ||
                   (flow->quantizer && dtype != DT_BOOL);
}

static Sweep sweep_forward(Builder *b, Arena *scratch, Expr *root, Expr *const *wrt, int wrt_count)
{
    Sweep s = {b, scratch, ir_walk(scratch, root, 0)};
    s.flows = ARENA_NEW(scratch, Flow, s.walk.order.count);
    for (int i = 0; i < wrt_count; i++)
        if (flow_of(&s, wrt[i]))
            flow_of(&s, wrt[i])->varies = true;
    for (int i = 0; i < s.walk.order.count; i++)
        mark_variation(&s, s.walk.order.items[i], &s.flows[i]);
    return s;
}

static void add_adjoint(Sweep *s, const Expr *e, int result, Expr *term)
{
    if (!varies(s, e))
        return;
    Flow *flow = flow_of(s, e);
    if (!flow->adjoints)
        flow->adjoints = ARENA_NEW(s->scratch, Expr *, result_count(e));
    Expr **sum = &flow->adjoints[result];
    *sum = *sum ? CALL(s->b, Add, *sum, term) : term;
}

static _Noreturn void refuse(Builder *b, const Expr *call, const char *reason)
{
    b->origin = call->origin;
    raise_coded(ERR_INVALID, "no_gradient", "%s %s" BETWEEN_WRT_AND_SEEDS, call->op->name, reason);
}

static void propagate_call(Sweep *s, Expr *call, Expr *const *dy)
{
    const Expr *quantizer = quantizer_before(s, call);
    if (quantizer)
        refuse(s->b, quantizer, "quantizes its input, so it has no gradient");
    if (!call->op->vjp && !call->op->expand)
        refuse(s->b, call, "has no gradient");

    bool *wanted = ARENA_NEW(s->scratch, bool, call->arg_count);
    Expr **dx = ARENA_NEW(s->scratch, Expr *, call->arg_count);
    for (int i = 0; i < call->arg_count; i++) {
        wanted[i] = varies(s, call->args[i]);
        if (wanted[i] && !dtype_in(call->args[i]->type.dtype, FLOAT_TYPES))
            refuse(s->b, call, "has no gradient for a sequence or an optional");
    }
    s->b->origin = call->origin;
    if (!s->interceptor || !s->interceptor->takes(s->interceptor, call, dy, wanted, dx))
        ir_gradient(s->b, call, dy, wanted, dx);
    for (int i = 0; i < call->arg_count; i++)
        if (dx[i])
            add_adjoint(s, call->args[i], 0, dx[i]);
}

static void sweep_backward(Sweep *s)
{
    for (int i = s->walk.order.count - 1; i >= 0; i--) {
        Expr *e = s->walk.order.items[i];
        Expr **dy = s->flows[i].adjoints;
        if (!dy || !has_varying_arg(s, e))
            continue;
        if (e->kind == EXPR_TUPLE_GET_ITEM)
            add_adjoint(s, e->args[0], e->index, dy[0]);
        else
            propagate_call(s, e, dy);
    }
}

static void require_float(const Expr *e, const char *role)
{
    if (!dtype_in(e->type.dtype, FLOAT_TYPES))
        raise_error(ERR_INVALID, "%s: '%s' is %s, and only float tensors have gradients", role,
                    e->name ? e->name : "", dtype_name(e->type.dtype));
}

/* Returns the seeds that no gradient depends on. */
static ExprList differentiate(Builder *b, const SeededValue *seeds, int seed_count,
                              Expr *const *wrt, int wrt_count, Expr **gradients,
                              Interceptor *interceptor)
{
    ExprList idle = {0};
    Names origin = b->origin;
    Arena *scratch = arena_child(b->arena);
    Expr **values = ARENA_NEW(scratch, Expr *, seed_count);
    for (int i = 0; i < seed_count; i++) {
        values[i] = seeds[i].value;
        require_float(values[i], "seeds");
    }
    for (int i = 0; i < wrt_count; i++)
        require_float(wrt[i], "wrt");

    Expr root = {.kind = EXPR_TUPLE, .arg_count = seed_count, .args = values};
    Sweep s = sweep_forward(b, scratch, &root, wrt, wrt_count);
    s.interceptor = interceptor;
    for (int i = 0; i < seed_count; i++) {
        Expr *seed = ir_seed(b, &seeds[i]);
        add_adjoint(&s, values[i], 0, seed);
        if (!varies(&s, values[i]))
            vec_push(b->arena, &idle, seed);
    }
    sweep_backward(&s);

    b->origin = origin;
    for (int i = 0; i < wrt_count; i++) {
        const Flow *flow = flow_of(&s, wrt[i]);
        gradients[i] = flow && flow->adjoints ? flow->adjoints[0] : ir_zeros_like(b, wrt[i]);
    }
    arena_free(scratch);
    return idle;
}

void autodiff(Builder *b, const SeededValue *seeds, int seed_count, Expr *const *wrt, int wrt_count,
              Expr **gradients)
{
    /* A bad seed is an error even where it would not have mattered. */
    ExprList idle = differentiate(b, seeds, seed_count, wrt, wrt_count, gradients, NULL);
    for (int i = 0; i < idle.count && wrt_count > 0; i++)
        gradients[0] = CALL(b, After, gradients[0], idle.items[i]);
}

static ExprList wanted_params(Arena *arena, Expr *function, const bool *wanted)
{
    ExprList params = {0};
    for (int i = 0; i < function_param_count(function); i++)
        if (wanted[i])
            vec_push(arena, &params, function->args[i]);
    return params;
}

Expr *autodiff_function(Builder *b, Expr *function, const bool *wanted, const bool *seeded,
                        Interceptor *interceptor)
{
    ExprList params = {0};
    for (int i = 0; i < function_param_count(function); i++)
        vec_push(b->arena, &params, function->args[i]);

    VEC(SeededValue) seeds = {0};
    for (int i = 0; i < function_result_count(function); i++) {
        if (!seeded[i])
            continue;
        Expr *result = function_result(function, i);
        Type type = tensor_type(result->type.dtype, UNKNOWN_SHAPE);
        Expr *dy = ir_var(b, arena_printf(b->arena, "dy%d", i), &type);
        vec_push(b->arena, &params, dy);
        vec_push(b->arena, &seeds, (SeededValue){result, SEED_TENSOR, dy});
    }

    ExprList wrt = wanted_params(b->arena, function, wanted);
    Expr **gradients = ARENA_NEW(b->arena, Expr *, wrt.count);
    differentiate(b, seeds.items, seeds.count, wrt.items, wrt.count, gradients, interceptor);
    return ir_function(b, params.items, params.count, gradients, wrt.count);
}

void autodiff_spread(Arena *arena, Expr *function, bool *wanted, int param, int result, int count)
{
    Arena *scratch = arena_child(arena);
    for (bool grew = true; grew; arena_free(scratch)) {
        ExprList wrt = wanted_params(scratch, function, wanted);
        Sweep s = sweep_forward(NULL, scratch, function_body(function), wrt.items, wrt.count);
        grew = false;
        for (int i = 0; i < count; i++)
            if (!wanted[param + i] && varies(&s, function_result(function, result + i)))
                wanted[param + i] = grew = true;
    }
}
