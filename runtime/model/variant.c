#include "runtime/model/variant.h"

#include <stdlib.h>

static int by_serial(const void *a, const void *b)
{
    uint64_t x = (*(Expr *const *)a)->serial, y = (*(Expr *const *)b)->serial;
    return (x > y) - (x < y);
}

void cut_normalize(ExprList *values)
{
    if (values->count < 2)
        return;
    qsort(values->items, (size_t)values->count, sizeof(Expr *), by_serial);
    int count = 1;
    for (int i = 1; i < values->count; i++)
        if (values->items[i] != values->items[count - 1])
            values->items[count++] = values->items[i];
    values->count = count;
}

int cut_place(const ExprList *normalized, const Expr *value)
{
    Expr **found =
        bsearch(&value, normalized->items, (size_t)normalized->count, sizeof(Expr *), by_serial);
    return (int)(found - normalized->items);
}

static CacheKey variant_key(const Cut *cut, Arena *arena)
{
    VEC(int64_t) words = {0};
    vec_push(arena, &words, cut->level); /* a plan's key starts with an address */
    vec_push(arena, &words, cut->is_exact);
    const ExprList *lists[] = {&cut->overridden, &cut->fetched, &cut->wrt};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        vec_push(arena, &words, lists[i]->count);
        for (int k = 0; k < lists[i]->count; k++)
            vec_push(arena, &words, (int64_t)lists[i]->items[k]->serial);
    }
    for (int i = 0; i < cut->seeds.count; i++) {
        vec_push(arena, &words, (int64_t)cut->seeds.items[i].value->serial);
        vec_push(arena, &words, cut->seeds.items[i].kind);
    }
    return (CacheKey){words.items, (size_t)words.count};
}

typedef struct {
    Model *model;
    const Cut *cut;
    CacheEntry *entry;
    Arena *scratch;
    Map feed_of; /* from a Var to its ParameterFeed */
    ExprList vars;
} Compilation;

static Expr *add_var(Compilation *c, Expr *var, ParameterFeed feed)
{
    map_put(c->scratch, &c->feed_of, var, arena_copy(c->scratch, &feed, 1, sizeof feed));
    vec_push(c->scratch, &c->vars, var);
    return var;
}

/* The fetched, seeded and `wrt` values in a graph that has Vars for what is fed. */
static Expr **cut_graph(Compilation *c)
{
    Builder *b = &c->entry->b;
    const Cut *cut = c->cut;
    const Expr *main = c->model->module->main;
    for (int i = 0; i < function_param_count(main); i++)
        add_var(c, main->args[i], (ParameterFeed){main->args[i]});
    Map fed = {0};
    for (int i = 0; i < cut->overridden.count; i++) {
        const Expr *value = cut->overridden.items[i];
        const Port *port = value->name ? model_input(c->model, value->name) : NULL;
        Expr *var = ir_var(b, value->name ? value->name : "fed", port ? &port->type : &value->type);
        map_put(c->scratch, &fed, value, add_var(c, var, (ParameterFeed){value}));
    }
    ExprList roots = {0};
    for (int i = 0; i < cut->fetched.count; i++)
        vec_push(c->scratch, &roots, cut->fetched.items[i]);
    for (int i = 0; i < cut->seeds.count; i++)
        vec_push(c->scratch, &roots, cut->seeds.items[i].value);
    for (int i = 0; i < cut->wrt.count; i++)
        vec_push(c->scratch, &roots, cut->wrt.items[i]);
    return fed.count ? ir_substitute(b, ir_tuple(b, roots.items, roots.count), &fed)->args
                     : roots.items;
}

static void differentiate(Compilation *c, Expr *const *seeded, Expr **gradients)
{
    Builder *b = &c->entry->b;
    int count = c->cut->seeds.count;
    SeededValue *seeds = ARENA_NEW(c->scratch, SeededValue, count);
    for (int i = 0; i < count; i++) {
        seeds[i] = (SeededValue){seeded[i], c->cut->seeds.items[i].kind};
        Type type = seeds[i].kind == SEED_INDEX ? tensor_type(DT_I64, SCALAR_SHAPE)
                                                : tensor_type(seeded[i]->type.dtype, UNKNOWN_SHAPE);
        if (seeds[i].kind != SEED_ARGMAX)
            seeds[i].argument = add_var(c, ir_var(b, "seed", &type), (ParameterFeed){NULL, i});
    }
    autodiff(b, seeds, count, seeded + count, c->cut->wrt.count, gradients);
}

static void compile(CacheEntry *entry, void *context)
{
    Compilation *c = context;
    c->entry = entry;
    Builder *b = &entry->b;
    weight_store_share(b->weights, c->model->module->weights);
    const Cut *cut = c->cut;
    c->scratch = arena_child(b->arena);
    Expr **values = cut_graph(c);
    int count = cut->fetched.count + cut->wrt.count;
    Expr **results = ARENA_NEW(c->scratch, Expr *, count);
    for (int i = 0; i < cut->fetched.count; i++)
        results[i] = values[i];
    if (cut->wrt.count)
        differentiate(c, values + cut->fetched.count, results + cut->fetched.count);

    Variant *variant = c->entry->payload = ARENA_NEW(b->arena, Variant, 1);
    Walk needed = ir_walk(c->scratch, ir_tuple(b, results, count), 0);
    ExprList params = {0};
    for (int i = 0; i < c->vars.count; i++) {
        if (walk_place(&needed, c->vars.items[i]) < 0)
            continue;
        vec_push(c->scratch, &params, c->vars.items[i]);
        vec_push(b->arena, &variant->feeds,
                 *(ParameterFeed *)map_get(&c->feed_of, c->vars.items[i]));
    }
    Expr *function = ir_function(b, params.items, params.count, results, count);
    arena_free(c->scratch);

    variant->options = c->model->options.passes;
    variant->options.level = cut->level;
    variant->options.is_exact = cut->is_exact;
    PassContext passes = {b, variant->options};
    passes.records = c->entry->pinned ? &variant->load_passes : NULL;
    function = passes_run(&passes, PHASE_LOAD, function);
    variant->routine = (Routine){function, &variant->options, c->entry};
}

static Variant *add_variant(Model *model, const Cut *cut, Arena *holder)
{
    CacheFiller filler = {compile, &(Compilation){model, cut}, .pinned = !model->main};
    return cache_fill(&model->engine.cache, variant_key(cut, holder), &filler, holder)->payload;
}

Variant *variant_get(Model *model, const Cut *cut, bool may_compile, Arena *holder)
{
    const CacheEntry *entry = cache_find(&model->engine.cache, variant_key(cut, holder), holder);
    if (entry)
        return entry->payload;
    return may_compile ? add_variant(model, cut, holder) : NULL;
}

void variant_compile_main(Model *model)
{
    Cut cut = {model->options.passes.level};
    for (int i = 0; i < model->module->outputs.count; i++)
        vec_push(&model->arena, &cut.fetched, model->module->outputs.items[i].value);
    cut_normalize(&cut.fetched);
    model->main_outputs = cut.fetched;
    model->main = add_variant(model, &cut, &model->arena);
}
