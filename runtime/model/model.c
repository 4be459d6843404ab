/* A model's life: loading, warming, counting and freeing. */
#include "ir/graph/verify.h"
#include "ir/graph/walk.h"
#include "ir/onnx/import.h"
#include "ir/ops/quantized/nbits.h"
#include "ir/support/ledger.h"
#include "ir/support/suggest.h"
#include "runtime/model/variant.h"

static void prepare(void *context)
{
    Model *model = context;
    const Module *module = model->module;
    for (int i = 0; i < module->inputs.count; i++)
        dict_put(&model->arena, &model->inputs, module->inputs.items[i].name,
                 &module->inputs.items[i]);
    for (int i = 0; i < module->outputs.count; i++)
        dict_put(&model->arena, &model->outputs, module->outputs.items[i].name,
                 &module->outputs.items[i]);
    Arena *scratch = arena_child(&model->arena);
    if (model->options.passes.verify)
        ir_verify(scratch, module->main);
    ExprList all = ir_walk(scratch, module->main, WALK_FUNCTIONS).order;
    for (int i = 0; i < all.count; i++)
        model->rounds_activations |= nbits_may_round(all.items[i]);
    arena_free(scratch);
    variant_compile_main(model);
}

Model *model_try_from_module(Module *module, const ModelOptions *options, Error *err)
{
    Model *model = mem_zeroed(1, sizeof *model);
    if (!model) {
        module_free(module);
        fail(err, ERR_NO_MEMORY, "out of memory");
        return NULL;
    }
    model->module = module;
    model->options = *options;
    model->arena.budget = &all_models;
    cache_init(&model->engine.cache, options->plan_cache_bytes);
    model_retain(model);
    if (passes_try_names(&options->passes, err) && attempt(prepare, model, err))
        return model;
    model_release(model);
    return NULL;
}

Model *model_try_load(const char *path, const ModelOptions *options, Error *err)
{
    Module *module = onnx_try_import(path, err);
    return module ? model_try_from_module(module, options, err) : NULL;
}

Model *model_retain(Model *model)
{
    atomic_fetch_add(&model->references, 1);
    return model;
}

void model_release(Model *model)
{
    if (!model || atomic_fetch_sub(&model->references, 1) != 1)
        return;
    cache_destroy(&model->engine.cache);
    arena_free(&model->arena);
    module_free(model->module);
    model_release(model->source);
    mem_free(model);
    mem_trim();
}

static void release_model(void *model)
{
    model_release(model);
}

Model *model_hold(Arena *arena, Model *model)
{
    arena_defer(arena, release_model, model);
    return model;
}

Shape guess_shape(const Shape *declared)
{
    Shape shape = declared->rank == UNKNOWN_RANK ? SHAPE(1) : *declared;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] < 0 ? 1 : shape.dims[axis];
    return shape;
}

typedef struct {
    Model *model;
    Arena arena;
    const Shape *given; /* by input, or NULL */
    bool guessed;
} Warming;

static void plan_main(void *context)
{
    Warming *warming = context;
    const Routine *routine = &warming->model->main->routine;
    int count = function_param_count(routine->function);
    Tensor *args = ARENA_NEW(&warming->arena, Tensor, count);
    for (int i = 0; i < count; i++) {
        const Type *type = &routine->function->args[i]->type;
        warming->guessed |= !shape_is_static(&type->shape);
        args[i] = (Tensor){type->dtype, guess_shape(&type->shape)};
        if (warming->given && !type->is_own_weight) {
            const Port *port = model_input(warming->model, routine->function->args[i]->name);
            args[i].shape = warming->given[port - warming->model->module->inputs.items];
        }
    }
    Engine *engine = &warming->model->engine;
    const Split *split = plan_get(engine, routine, args, &warming->arena)->split;
    for (int i = 0; split && i < split->pieces.count; i++)
        plan_ahead(engine, &split->pieces.items[i], &warming->arena);
}

bool model_try_warm(Model *model, Error *err)
{
    Warming warming = {model, {&all_models}};
    bool planned = attempt(plan_main, &warming, err);
    arena_free(&warming.arena);
    mem_trim();
    return planned || (warming.guessed && err->kind != ERR_NO_MEMORY);
}

bool model_try_plan(Model *model, const Shape *shapes, Error *err)
{
    Warming warming = {model, {&all_models}, shapes};
    bool planned = attempt(plan_main, &warming, err);
    arena_free(&warming.arena);
    return planned;
}

const Module *model_module(const Model *model)
{
    return model->module;
}

Builder model_builder(Model *model)
{
    Module *module = model->module;
    return (Builder){&module->arena, &module->arena, module->weights};
}

const char *model_add_value(Model *model, const char *name, Expr *value)
{
    Module *module = model->module;
    require(!dict_get(&module->values, name), "the model has a value of its own named '%s'", name);
    Builder b = model_builder(model);
    Expr *named = CALL(&b, Identity, value);
    named->name = name;
    dict_put(&module->arena, &module->values, name, named);
    return name;
}

Expr *model_loaded_value(Arena *holder, Model *model, const Port *output, const WeightSet *set)
{
    Cut cut = {model->options.passes.level, .fetched = model->main_outputs, .set = set};
    const Variant *variant = set ? variant_get(model, &cut, true, holder) : model->main;
    return function_result(variant->routine.function, cut_place(&cut.fetched, output->value));
}

static void add_ports(void *context)
{
    Module *module = context;
    Arena *arena = &module->arena;
    int inputs = function_param_count(module->main);
    for (int i = 0; i < inputs + function_result_count(module->main); i++) {
        Expr *e = i < inputs ? module->main->args[i] : function_result(module->main, i - inputs);
        if (i < inputs)
            vec_push(arena, &module->inputs, (Port){e->name, e->type, e});
        else
            vec_push(arena, &module->outputs, (Port){e->name, e->type, e});
        dict_put(arena, &module->values, e->name, e);
    }
}

Model *model_derive(Model *model, Expr *function)
{
    const Module *source = model->module;
    Module *module = mem_zeroed(1, sizeof *module);
    if (!module)
        raise_error(ERR_NO_MEMORY, "out of memory");
    *module = (Module){{&all_models},
                       source->weights,
                       function,
                       .nodes = source->nodes,
                       .producer = source->producer,
                       .opset = source->opset};
    Error err;
    if (!attempt(add_ports, module, &err)) {
        module_free(module);
        raise_again(&err);
    }
    Model *derived = model_try_from_module(module, &model->options, &err);
    if (!derived)
        raise_again(&err);
    derived->source = model_retain(model);
    return derived;
}

bool model_runs_pass(const Model *model, const Pass *pass)
{
    return pass_is_chosen(&model->options.passes, pass);
}

void model_round_products(Model *model, bool rounds)
{
    model->options.passes.rounds_products = model->main->options.rounds_products = rounds;
}

bool model_rounds_products(const Model *model)
{
    return model->options.passes.rounds_products;
}

const Port *model_input(const Model *model, const char *name)
{
    return dict_get(&model->inputs, name);
}

const Port *model_output(const Model *model, const char *name)
{
    return dict_get(&model->outputs, name);
}

const Port *model_require_input(const Model *model, const char *name)
{
    const Port *port = model_input(model, name);
    if (port)
        return port;
    Suggestions nearest = {name};
    for (int i = 0; i < model->module->inputs.count; i++)
        suggestions_offer(&nearest, model->module->inputs.items[i].name);
    raise_coded(ERR_INVALID, "unknown_input", "the model has no input named '%.500s'%s", name,
                suggestions_phrase(&nearest));
}

ModelStats model_stats(Model *model)
{
    CacheUsage usage = cache_usage(&model->engine.cache);
    return (ModelStats){
        .plan_hits = atomic_load(&model->engine.plan_hits),
        .plan_misses = atomic_load(&model->engine.plan_misses),
        .plan_evictions = usage.evictions,
        .plan_count = usage.count,
        .plan_bytes = usage.bytes,
        .weight_bytes = weight_store_bytes(model->module->weights) +
                        weight_store_bytes(model->main->routine.owner->b.weights),
    };
}
