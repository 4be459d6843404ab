#include "ir/decoder/probe.h"

#include <inttypes.h>

#include "ir/graph/evaluate.h"

enum { LEAST_CONTEXT = 8 };

static Source source_of(const Probes *p, int place)
{
    const Expr *e = p->walk.order.items[place];
    const DecoderInput *input = map_get(&p->inputs, e);
    if (input)
        return input->role == INPUT_IDS || input->role == INPUT_PAST ? FROM_TOKENS : FROM_LENGTHS;
    Source source = FROM_WEIGHTS;
    const int *args = p->walk.arg_places.items[place];
    for (int k = 0; args && k < e->arg_count; k++)
        if (args[k] >= 0)
            source = MAX(source, p->sources[args[k]]);
    bool reads_shape = e->kind == EXPR_CALL && e->op->flags & OP_SHAPE_ONLY;
    return reads_shape ? MIN(source, FROM_LENGTHS) : source;
}

static Expr *typed_input(Probes *p, Probe *probe, int place)
{
    const Expr *var = p->walk.order.items[place];
    const DecoderInput *input = map_get(&p->inputs, var);
    Type type = tensor_type(var->type.dtype, decoder_input_shape(input, probe->past, probe->rows));
    Expr *typed = ir_var(&p->b, var->name, &type);
    if (p->sources[place] == FROM_LENGTHS) {
        Tensor value = decoder_input_value(p->b.arena, input, probe->past, probe->rows);
        map_put(p->b.arena, &probe->values, typed, arena_copy(p->b.arena, &value, 1, sizeof value));
    }
    return typed;
}

static void type_probe(Probes *p, Probe *probe)
{
    const Walk *walk = &p->walk;
    Expr **typed = probe->typed = ARENA_NEW(p->b.arena, Expr *, walk->order.count);
    ExprList args = {0};
    for (int i = 0; i < walk->order.count; i++) {
        Expr *e = walk->order.items[i];
        const int *places = walk->arg_places.items[i];
        args.count = 0;
        for (int k = 0; places && k < e->arg_count; k++)
            vec_push(p->b.arena, &args, places[k] < 0 ? NULL : typed[places[k]]);
        typed[i] = e->kind == EXPR_VAR && !e->type.is_own_weight ? typed_input(p, probe, i)
                   : places ? ir_with_args(&p->b, e, args.items)
                            : e;
        require(p->sources[i] != FROM_TOKENS || type_is_static(&typed[i]->type),
                "the shape of %s depends on data", probed_name(p, i));
    }
}

Probes *probes_new(Arena *arena, Expr *outputs, Map inputs, int64_t context)
{
    require(context >= LEAST_CONTEXT, "its context is only %" PRId64 " tokens", context);
    Probes *p = ARENA_NEW(arena, Probes, 1);
    *p = (Probes){builder_in(arena), ir_walk(arena, outputs, 0), .inputs = inputs,
                  .at = {{1, 2}, {context - 2, 2}, {3, 5}, {4, 1}}};
    p->logits = walk_place(&p->walk, outputs->args[0]);
    p->b.expands = true;
    p->sources = ARENA_NEW(arena, Source, p->walk.order.count);
    for (int i = 0; i < p->walk.order.count; i++)
        p->sources[i] = source_of(p, i);
    for (ProbeKind kind = 0; kind < PROBE_COUNT; kind++)
        type_probe(p, &p->at[kind]);
    return p;
}

bool grows_with_past(const Probes *p, int place)
{
    const Expr *near = p->at[PROBE_NEAR].typed[place], *far = p->at[PROBE_FAR].typed[place];
    for (int i = 0; i < result_count(near); i++)
        if (!shape_equal(&result_type(near, i)->shape, &result_type(far, i)->shape))
            return true;
    return false;
}

int row_axis(const Probes *p, int place)
{
    const Shape *longer = probed_shape(p, PROBE_LONG, place);
    for (int axis = 0; axis < longer->rank; axis++) {
        bool holds_rows = true;
        for (ProbeKind kind = 0; kind < PROBE_COUNT; kind++) {
            Shape expected = *longer;
            expected.dims[axis] = p->at[kind].rows;
            holds_rows &= shape_equal(probed_shape(p, kind, place), &expected);
        }
        if (holds_rows)
            return axis;
    }
    return -1;
}

typedef struct {
    const Map *given, *known;
} Leaves;

static const Tensor *leaf_value(const Expr *e, const Leaves *leaves)
{
    const Tensor *value = leaves->given ? map_get(leaves->given, e) : NULL;
    return value ? value : e->type.value ? e->type.value : map_get(leaves->known, e);
}

static bool is_leaf(const Expr *e, void *leaves)
{
    return leaf_value(e, leaves);
}

static const Tensor *evaluate_one(Arena *arena, const Walk *walk, int place,
                                  const Tensor *const *values)
{
    const Expr *e = walk->order.items[place];
    const int *places = walk->arg_places.items[place];
    if (is_constant(e))
        return weight_hold(e->weight, arena);
    if (e->kind == EXPR_TUPLE_GET_ITEM)
        return &values[places[0]][e->index];
    require(e->kind == EXPR_CALL && e->op->eval && !(e->op->flags & OP_RANDOM),
            "its masks or positions come from a subgraph, from chance or from the tokens");
    const Tensor **args =
        ARENA_NEW(arena, const Tensor *, op_padded_arg_count(e->op, e->arg_count));
    for (int k = 0; k < e->arg_count; k++)
        args[k] = places[k] < 0 ? NULL : values[places[k]];
    Tensor *results = ARENA_NEW(arena, Tensor, result_count(e));
    EvalHost host = reference_host(arena, arena);
    op_apply(&(Eval){e->op, e->attrs, e->arg_count, args, result_count(e), results, arena, &host},
             e);
    return results;
}

const Tensor *probe_evaluate(Arena *arena, const Probe *probe, Expr *typed, const Map *given)
{
    Leaves leaves = {given, &probe->values};
    Walk walk = ir_walk_until(arena, typed, 0, is_leaf, &leaves);
    const Tensor **values = ARENA_NEW(arena, const Tensor *, walk.order.count);
    for (int i = 0; i < walk.order.count; i++) {
        values[i] = leaf_value(walk.order.items[i], &leaves);
        values[i] = values[i] ? values[i] : evaluate_one(arena, &walk, i, values);
    }
    return values[walk.order.count - 1];
}

const Tensor *probed_value(Probes *p, ProbeKind kind, int place)
{
    Probe *probe = &p->at[kind];
    Expr *typed = probe->typed[place];
    const Tensor *known = leaf_value(typed, &(Leaves){NULL, &probe->values});
    if (known)
        return known;
    Arena *arena = p->b.arena, *scratch = arena_child(arena);
    Tensor *value = ARENA_NEW(arena, Tensor, 1);
    *value = tensor_clone(arena, probe_evaluate(scratch, probe, typed, NULL));
    arena_free(scratch);
    map_put(arena, &probe->values, typed, value);
    return value;
}

const char *probed_name(Probes *p, int place)
{
    const Expr *e = p->walk.order.items[place];
    if (e->origin.count)
        return arena_printf(p->b.arena, "node '%s'", e->origin.items[e->origin.count - 1]);
    return e->name ? arena_printf(p->b.arena, "'%s'", e->name) : "a value";
}
