#include "runtime/model/separable.h"

#include "ir/analysis/batch_rows.h"
#include "runtime/model/variant.h"

enum { KEY_TAG = -1 }; /* a variant's key starts with a level, and a plan's with an address */

/* Should some other size in the model be a multiple of the first, the second tells them apart. */
static const int64_t trial_rows[] = {1009, 1013};

typedef struct {
    Model *model;
    const Query *query; /* for its inputs */
    ExprList outputs;
    Arena *scratch;
    int64_t rows; /* 0 for the query's own */
    const char *reason;
} RowTrial;

static CacheKey verdict_key(const RowTrial *trial, Arena *arena)
{
    const Model *model = trial->model;
    const Query *query = trial->query;
    VEC(int64_t) words = {0};
    vec_push(arena, &words, KEY_TAG);
    vec_push(arena, &words, query->input_count);
    for (int i = 0; i < query->input_count; i++) {
        const Shape *shape = &query->inputs[i].tensor.shape;
        vec_push(arena, &words, (int64_t)model_input(model, query->inputs[i].name)->value->serial);
        for (int axis = 0; axis < shape->rank; axis++)
            vec_push(arena, &words, axis == 0 ? shape->rank : shape->dims[axis]);
    }
    for (int i = 0; i < trial->outputs.count; i++)
        vec_push(arena, &words, (int64_t)trial->outputs.items[i]->serial);
    return (CacheKey){words.items, (size_t)words.count};
}

static Map bind_inputs(const RowTrial *trial, Builder *b)
{
    Map bound = {0};
    for (int i = 0; i < trial->query->input_count; i++) {
        const NamedTensor *input = &trial->query->inputs[i];
        const Port *port = model_input(trial->model, input->name);
        Type type = tensor_type(port->type.dtype, input->tensor.shape);
        require(dtype_in(type.dtype, TENSOR_TYPES) &&
                    shape_compatible(&type.shape, &port->type.shape),
                "input '%s' does not fit", port->name);
        type.shape.dims[0] = trial->rows ? trial->rows : type.shape.dims[0];
        require(shape_fits(&type.shape), "input '%s' is too large", port->name);
        map_put(b->arena, &bound, port->value, ir_var(b, port->name, &type));
    }
    return bound;
}

/* The wanted outputs, typed for the trial's number of rows. */
static Unrolled bind_outputs(const RowTrial *trial, Builder *b)
{
    Expr *outputs = ir_tuple(b, trial->outputs.items, trial->outputs.count);
    Map bound = bind_inputs(trial, b);
    Walk needed = ir_walk(b->arena, outputs, 0);
    for (int i = 0; i < needed.order.count; i++) {
        const Expr *e = needed.order.items[i];
        if (e->kind != EXPR_VAR || map_get(&bound, e))
            continue;
        require(e->type.dtype == DT_OPTIONAL, "input '%s' is missing", e->name);
        Type empty = container_type(b->arena, DT_OPTIONAL, 0, e->type.fields);
        map_put(b->arena, &bound, e, ir_var(b, e->name, &empty));
    }
    b->expands = true;
    return ir_unroll(b, outputs, &bound);
}

static void try_rows(void *context)
{
    RowTrial *trial = context;
    Builder b = builder_in(trial->scratch);
    Unrolled graph = bind_outputs(trial, &b);
    RowsFault fault = trial->rows ? rows_find_fault(&b, graph, trial->rows) : (RowsFault){0};
    trial->reason = fault.reason;
    const char *name =
        fault.reason && fault.output >= 0 ? trial->outputs.items[fault.output]->name : NULL;
    if (name)
        trial->reason = arena_printf(trial->scratch, "output '%.200s' cannot be split by rows: %s",
                                     name, fault.reason);
}

/* Why the query is not separable at that many rows, or NULL. */
static const char *fault_at(const RowTrial *asked, int64_t rows, Arena *arena)
{
    RowTrial trial = {asked->model, asked->query, asked->outputs, arena_child(arena), rows};
    Error err;
    const char *reason = NULL;
    if (!attempt(try_rows, &trial, &err)) {
        if (err.kind == ERR_NO_MEMORY || err.kind == ERR_UNAVAILABLE)
            raise_again(&err);
        reason =
            arena_printf(arena, "the model does not take every size of batch: %s", err.message);
    } else if (trial.reason) {
        reason = arena_printf(arena, "%s", trial.reason);
    }
    arena_free(trial.scratch);
    return reason;
}

static Separability examine(const RowTrial *asked, Arena *arena)
{
    const char *reason = NULL;
    for (size_t i = 0; i < COUNT_OF(trial_rows); i++)
        if (!(reason = fault_at(asked, trial_rows[i], arena)))
            return (Separability){.is_known = true, .is_separable = true};
    return (Separability){.is_known = true, .reason = fault_at(asked, 0, arena) ? NULL : reason};
}

static void find_verdict(CacheEntry *entry, void *context)
{
    Separability found = examine(context, &entry->arena);
    entry->payload = arena_copy(&entry->arena, &found, 1, sizeof found);
}

Separability values_separability(Model *model, const Query *query, ExprList values,
                                 bool may_compile, Arena *arena)
{
    RowTrial asked = {model, query, values};
    Arena *holder = arena_child(arena);
    CacheKey key = verdict_key(&asked, arena);
    CacheEntry *entry = cache_find(&model->engine.cache, key, holder);
    CacheFiller filler = {find_verdict, &asked};
    if (!entry && may_compile)
        entry = cache_fill(&model->engine.cache, key, &filler, holder);
    Separability verdict = entry ? *(Separability *)entry->payload : (Separability){0};
    if (verdict.reason)
        verdict.reason = arena_printf(arena, "%s", verdict.reason);
    arena_free(holder);
    return verdict;
}

Separability model_separability(Model *model, const Query *query, bool may_compile, Arena *arena)
{
    const Module *module = model->module;
    ExprList values = {0};
    for (int i = 0; i < (query->outputs.items ? query->outputs.count : module->outputs.count); i++)
        vec_push(arena, &values,
                 query->outputs.items ? module_value(module, query->outputs.items[i])
                                      : module->outputs.items[i].value);
    return values_separability(model, query, values, may_compile, arena);
}
