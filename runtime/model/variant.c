#include "runtime/model/variant.h"

#include <stdlib.h>

#include "ir/graph/emit.h"
#include "ir/overlay/apply.h"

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
    vec_push(arena, &words, cut->loss);
    vec_push(arena, &words, cut->loss ? (int64_t)cut->lost->serial : 0);
    vec_push(arena, &words, cut->set ? cut->set->key.count : 0);
    for (int64_t i = 0; cut->set && i < cut->set->key.count; i++)
        vec_push(arena, &words, cut->set->key.items[i]);
    for (int i = 0; cut->set && i < cut->set->all.count; i++)
        vec_push(arena, &words, cut->own_wrt && cut->own_wrt[i]);
    for (int i = 0; i < cut->seeds.count; i++) {
        vec_push(arena, &words, (int64_t)cut->seeds.items[i].value->serial);
        vec_push(arena, &words, cut->seeds.items[i].kind);
        vec_push(arena, &words, seed_axis_number(cut->seeds.items[i].axis));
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

/* A graph that has Vars for what is fed. Its roots are in the order of these. */
typedef struct {
    ExprList fetched, seeded, wrt;
    Expr *lost;
} Roots;

static ExprList take_roots(Arena *arena, Expr *const **next, int count)
{
    *next += count;
    return (ExprList){arena_copy(arena, *next - count, (size_t)count, sizeof(Expr *)), count,
                      count};
}

static Roots cut_graph(Compilation *c)
{
    Builder *b = &c->entry->b;
    const Cut *cut = c->cut;
    const Module *module = c->model->module;
    for (int i = 0; i < function_param_count(module->main); i++)
        add_var(c, module->main->args[i], (ParameterFeed){module->main->args[i]});
    Map fed = {0};
    bool is_deep = cut->set;
    for (int i = 0; i < cut->wrt.count; i++) {
        if (map_get(&module->nested, cut->wrt.items[i])) {
            map_put(c->scratch, &fed, cut->wrt.items[i], cut->wrt.items[i]);
            is_deep = true;
        }
    }
    for (int i = 0; i < cut->overridden.count; i++) {
        const Expr *value = cut->overridden.items[i];
        const Port *port = value->name ? model_input(c->model, value->name) : NULL;
        Expr *var = ir_var(b, value->name ? value->name : "fed", port ? &port->type : &value->type);
        map_put(c->scratch, &fed, value, add_var(c, var, (ParameterFeed){value}));
        is_deep |= map_get(&module->nested, value) != NULL;
    }
    ExprList all = {0};
    for (int i = 0; i < cut->fetched.count; i++)
        vec_push(c->scratch, &all, cut->fetched.items[i]);
    for (int i = 0; i < cut->seeds.count; i++)
        vec_push(c->scratch, &all, cut->seeds.items[i].value);
    for (int i = 0; i < cut->wrt.count; i++)
        vec_push(c->scratch, &all, cut->wrt.items[i]);
    if (cut->loss)
        vec_push(c->scratch, &all, cut->lost);

    int own_count = cut->set ? cut->set->all.count : 0;
    Expr **own = ARENA_NEW(c->scratch, Expr *, own_count);
    Expr *root = ir_tuple(b, all.items, all.count);
    root = is_deep     ? overlay_apply(b, module, root, &fed, cut->set, own)
           : fed.count ? ir_substitute(b, root, &fed)
                       : root;
    Expr *const *next = root->args;
    Roots roots = {.lost = cut->loss ? root->args[all.count - 1] : NULL};
    roots.fetched = take_roots(c->scratch, &next, cut->fetched.count);
    roots.seeded = take_roots(c->scratch, &next, cut->seeds.count);
    roots.wrt = take_roots(c->scratch, &next, cut->wrt.count);
    for (int i = 0; i < own_count; i++) {
        add_var(c, own[i], (ParameterFeed){0});
        if (cut->own_wrt && cut->own_wrt[i])
            vec_push(c->scratch, &roots.wrt, own[i]);
    }
    return roots;
}

static PassOptions options_of(const Compilation *c)
{
    PassOptions options = c->model->options.passes;
    options.level = c->cut->level;
    options.is_exact = c->cut->is_exact;
    /* AdamW magnifies the error of a gradient that is near zero by lr / eps. */
    options.folds_sums = c->cut->loss && c->cut->is_exact;
    return options;
}

static void simplify_before_autodiff(Compilation *c, Roots *roots)
{
    for (int i = 0; i < roots->wrt.count; i++)
        if (!survives_passes_before_autodiff(roots->wrt.items[i]))
            return;
    VEC(Expr **) places = {0};
    for (int i = 0; i < roots->fetched.count; i++)
        vec_push(c->scratch, &places, &roots->fetched.items[i]);
    for (int i = 0; i < roots->seeded.count; i++)
        vec_push(c->scratch, &places, &roots->seeded.items[i]);
    if (roots->lost)
        vec_push(c->scratch, &places, &roots->lost);
    Expr **values = ARENA_NEW(c->scratch, Expr *, places.count);
    for (int i = 0; i < places.count; i++)
        values[i] = *places.items[i];
    Builder *b = &c->entry->b;
    Expr *function = passes_run_before_autodiff(
        &(PassContext){b, options_of(c)},
        ir_function(b, c->vars.items, c->vars.count, values, places.count));
    for (int i = 0; i < places.count; i++)
        *places.items[i] = function_result(function, i);
}

static Expr *argument_var(Compilation *c, const char *name, DType dtype, int seed)
{
    Type type = tensor_type(dtype, UNKNOWN_SHAPE);
    return add_var(c, ir_var(&c->entry->b, name, &type), (ParameterFeed){NULL, seed});
}

static void add_gradients(Compilation *c, const Roots *roots, ExprList *results)
{
    Builder *b = &c->entry->b;
    const Cut *cut = c->cut;
    VEC(SeededValue) seeds = {0};
    for (int i = 0; i < cut->seeds.count; i++) {
        SeededValue seed = cut->seeds.items[i];
        seed.value = roots->seeded.items[i];
        if (seed.kind != SEED_ARGMAX)
            seed.argument = argument_var(
                c, "seed", seed.kind == SEED_INDEX ? DT_I64 : seed.value->type.dtype, i);
        vec_push(c->scratch, &seeds, seed);
    }
    Objective objective = {0};
    if (cut->loss) {
        const char *name = cut->loss == LOSS_CROSS_ENTROPY ? "labels" : "targets";
        objective = ir_objective(b, cut->loss, roots->lost,
                                 argument_var(c, name, loss_target_type(cut->loss), FEED_OF_LOSS));
        vec_push(c->scratch, &seeds,
                 (SeededValue){objective.mean, SEED_TENSOR, ir_scalar_like(b, objective.mean, 1)});
    }
    Expr **gradients = ARENA_NEW(c->scratch, Expr *, roots->wrt.count);
    autodiff(b, seeds.items, seeds.count, roots->wrt.items, roots->wrt.count, gradients);
    for (int i = 0; i < roots->wrt.count; i++)
        vec_push(c->scratch, results, gradients[i]);
    if (cut->loss) {
        vec_push(c->scratch, results, objective.mean);
        vec_push(c->scratch, results, objective.terms);
    }
}

static void compile(CacheEntry *entry, void *context)
{
    Compilation *c = context;
    c->entry = entry;
    Builder *b = &entry->b;
    weight_store_share(b->weights, c->model->module->weights);
    const Cut *cut = c->cut;
    c->scratch = arena_child(b->arena);
    Roots roots = cut_graph(c);
    if (roots.wrt.count)
        simplify_before_autodiff(c, &roots);
    ExprList results = roots.fetched;
    if (roots.wrt.count || cut->loss)
        add_gradients(c, &roots, &results);

    Variant *variant = c->entry->payload = ARENA_NEW(b->arena, Variant, 1);
    Walk needed = ir_walk(c->scratch, ir_tuple(b, results.items, results.count), 0);
    ExprList params = {0};
    for (int i = 0; i < c->vars.count; i++) {
        if (walk_place(&needed, c->vars.items[i]) < 0)
            continue;
        vec_push(c->scratch, &params, c->vars.items[i]);
        vec_push(b->arena, &variant->feeds,
                 *(ParameterFeed *)map_get(&c->feed_of, c->vars.items[i]));
    }
    Expr *function = ir_function(b, params.items, params.count, results.items, results.count);
    arena_free(c->scratch);

    variant->options = options_of(c);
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
