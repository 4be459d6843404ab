/* From a query by names to a variant and its arguments, checking all that the client gave. */
#include <string.h>

#include "ir/graph/print.h"
#include "runtime/model/blame.h"
#include "runtime/model/variant.h"
#include "runtime/plan/executor.h"

typedef struct {
    Model *model;
    const Query *query;
    Run *run;
    Answer *answer;
    Arena *arena;
    Feeds feeds;
    Cut cut;
    Tensor *results;
    Arena *holder; /* of the variant */
    Expr *running; /* the Function that has been given `args` */
    const Tensor *args;
} Asking;

/* "FP32[batch, 64]" */
static const char *describe(const Asking *a, const Type *type)
{
    Text text = {0};
    print_type(&text, a->model->module, type);
    return text_move(a->arena, &text);
}

static void check_element_types(const char *name, const Tensor *given, const Type *expected)
{
    if (given->dtype != expected->dtype)
        raise_coded(ERR_INVALID, "dtype_mismatch", "input '%s' has datatype %s, expected %s", name,
                    dtype_name(given->dtype), dtype_name(expected->dtype));
    if (dtype_in(given->dtype, CONTAINER_TYPES))
        for (int64_t i = 0; i < tensor_count(given); i++)
            check_element_types(name, tensor_items(given)[i], item_type(expected, i));
}

static Expr *value_named(const Asking *a, const char *name)
{
    Expr *aliased = a->query->aliases ? dict_get(a->query->aliases, name) : NULL;
    if (aliased)
        return aliased;
    if (a->run && a->run->only_if_quick && !dict_get(&a->model->module->values, name))
        raise_error(ERR_NOT_QUICK, "finding the nearest names is not quick");
    return module_value(a->model->module, name);
}

static void feed(Asking *a, const NamedTensor *input)
{
    const Port *port = a->query->feeds_any_value ? model_input(a->model, input->name)
                                                 : model_require_input(a->model, input->name);
    Expr *value = port ? port->value : value_named(a, input->name);
    const Type *expected = port ? &port->type : &value->type;
    const Tensor *given = &input->tensor;
    check_element_types(input->name, given, expected);
    if (!shape_compatible(&given->shape, &expected->shape))
        raise_coded(ERR_INVALID, "shape_mismatch", "input '%s' has shape %s, expected %s%s",
                    input->name, SHAPE_TEXT(&given->shape), describe(a, expected),
                    given->shape.rank == expected->shape.rank
                        ? ""
                        : arena_printf(a->arena, ": rank %d, not %d", expected->shape.rank,
                                       given->shape.rank));
    require(!map_get(&a->feeds.values, value), "input '%s' is given twice", input->name);
    map_put(a->arena, &a->feeds.values, value, (void *)given);
    if (value->kind != EXPR_VAR)
        vec_push(a->arena, &a->cut.overridden, value);
}

void model_check_input(Arena *arena, Model *model, const NamedTensor *input)
{
    feed(&(Asking){model, &(Query){0}, .arena = arena}, input);
}

static void feed_all(Asking *a)
{
    for (int i = 0; i < a->query->input_count; i++)
        feed(a, &a->query->inputs[i]);
    cut_normalize(&a->cut.overridden);
}

void variant_feed(Arena *arena, Model *model, const Query *query, Cut *cut, Feeds *feeds)
{
    Asking a = {model, query, .arena = arena, .feeds = *feeds, .cut = *cut};
    feed_all(&a);
    *cut = a.cut;
    *feeds = a.feeds;
}

/* Its place in the overlay, if the name is a factor's; or -1. */
static int factor_named(const Asking *a, const char *name)
{
    const OwnWeight *own = a->cut.set ? weight_set_find(a->cut.set, name) : NULL;
    return own && own->kind != OWN_WHOLE ? (int)(own - a->cut.set->all.items) : -1;
}

static NamedTensor *name_values(Asking *a, Names names, ExprList *values, bool *factors)
{
    NamedTensor *named = ARENA_NEW(a->arena, NamedTensor, names.count);
    for (int i = 0; i < names.count; i++) {
        named[i].name = names.items[i];
        if (factors && factor_named(a, names.items[i]) >= 0)
            factors[factor_named(a, names.items[i])] = true;
        else
            vec_push(a->arena, values, value_named(a, names.items[i]));
    }
    cut_normalize(values);
    return named;
}

Names model_output_names(Arena *arena, const Model *model, const Query *query)
{
    if (query->outputs.items)
        return query->outputs;
    const Module *module = model->module;
    const char **names = ARENA_NEW(arena, const char *, module->outputs.count);
    for (int i = 0; i < module->outputs.count; i++)
        names[i] = module->outputs.items[i].name;
    return (Names){names, module->outputs.count};
}

static Tensor argument_for(const Asking *a, const ParameterFeed *feed, const Expr *parameter)
{
    const Type *type = &parameter->type;
    if (type->is_own_weight)
        return weight_set_find(&a->run->overlay->set, parameter->name)->tensor;
    if (feed->value) {
        const Tensor *given = map_get(&a->feeds.values, feed->value);
        if (!given && type->dtype == DT_OPTIONAL)
            return tensor_new(a->arena, DT_OPTIONAL, &SHAPE(0));
        if (!given)
            raise_coded(ERR_INVALID, "missing_input", "input '%s' is missing; expected %s",
                        feed->value->name, describe(a, type));
        return *given;
    }
    if (feed->seed == FEED_OF_LOSS)
        return a->feeds.targets;
    const Seed *seed = &a->feeds.seeds[feed->seed];
    if (seed->tensor.dtype != type->dtype)
        raise_coded(ERR_INVALID, "dtype_mismatch", "the seed of '%s' has datatype %s, expected %s",
                    seed->name, dtype_name(seed->tensor.dtype), dtype_name(type->dtype));
    return seed->tensor;
}

static void run_cut(void *context)
{
    Asking *a = context;
    a->holder = arena_child(a->arena);
    const Variant *variant = variant_get(a->model, &a->cut, !a->run->only_if_quick, a->holder);
    if (!variant)
        raise_error(ERR_NOT_QUICK, "the run is not known to be quick");
    Expr *function = variant->routine.function;
    Tensor *args = ARENA_NEW(a->arena, Tensor, variant->feeds.count);
    for (int i = 0; i < variant->feeds.count; i++)
        args[i] = argument_for(a, &variant->feeds.items[i], function->args[i]);
    a->results = ARENA_NEW(a->arena, Tensor, function_result_count(function));
    a->running = function;
    a->args = args;
    execute(&a->model->engine, a->run, &variant->routine, args, a->results);
}

static void take_results(const Asking *a)
{
    const Cut *cut = &a->cut;
    Answer *answer = a->answer;
    for (NamedTensor *it = answer->outputs; it < answer->outputs + answer->output_count; it++)
        it->tensor = a->results[cut_place(&cut->fetched, value_named(a, it->name))];
    const Tensor *gradients = a->results + cut->fetched.count, *next = gradients + cut->wrt.count;
    int own_count = cut->own_wrt ? cut->set->all.count : 0;
    const Tensor **own = ARENA_NEW(a->arena, const Tensor *, own_count);
    for (int i = 0; i < own_count; i++)
        own[i] = cut->own_wrt[i] ? next++ : NULL;
    for (NamedTensor *it = answer->gradients; it < answer->gradients + answer->gradient_count; it++)
        it->tensor = factor_named(a, it->name) >= 0
                         ? *own[factor_named(a, it->name)]
                         : gradients[cut_place(&cut->wrt, value_named(a, it->name))];
    answer->loss = cut->loss ? tensor_double(next, 0) : 0;
}

static void answer_query(void *context)
{
    Asking *a = context;
    const Query *query = a->query;
    Cut *cut = &a->cut;
    cut->level = query->has_opt_level ? query->opt_level : a->model->options.passes.level;
    require(cut->level >= 0 && cut->level <= MAX_OPT_LEVEL, "opt level %d is not one of 0 to %d",
            cut->level, MAX_OPT_LEVEL);
    bool may_round = model_rounds_products(a->model) || a->model->rounds_activations;
    cut->is_exact = query->wrt.count > 0 || (query->is_exact && may_round);
    cut->set = a->run->overlay && !a->model->source ? &a->run->overlay->set : NULL;
    bool *factors =
        cut->set && query->wrt.count ? ARENA_NEW(a->arena, bool, cut->set->all.count) : NULL;
    cut->own_wrt = factors;
    feed_all(a);
    Names outputs = model_output_names(a->arena, a->model, query);
    *a->answer = (Answer){name_values(a, outputs, &cut->fetched, NULL), outputs.count,
                          name_values(a, query->wrt, &cut->wrt, factors), query->wrt.count};
    for (int i = 0; i < query->seed_count; i++) {
        const Seed *seed = &query->seeds[i];
        vec_push(a->arena, &cut->seeds,
                 (SeededValue){value_named(a, seed->name), seed->kind, .axis = seed->axis});
    }
    cut->loss = query->loss.kind;
    cut->lost = cut->loss ? value_named(a, query->loss.name) : NULL;
    a->feeds.seeds = query->seeds;
    a->feeds.targets = query->loss.targets;
    if (!outputs.count && !query->wrt.count && !cut->loss)
        return;
    run_cut(a);
    take_results(a);
}

static bool try_asking(void (*body)(void *context), Asking *a, Error *err)
{
    const Run *run = a->run;
    Stop stop = {run->deadline_ns, run->cancelled}; /* for compiling the variant */
    Stop *outer = stop_watch(&stop);
    bool answered = attempt(body, a, err);
    stop_watch(outer);
    bool is_misfit = !answered && a->running && err->kind == ERR_INVALID;
    if (is_misfit && run->only_if_quick)
        fail(err, ERR_NOT_QUICK, "explaining a failure is not quick");
    else if (is_misfit && strcmp(error_code(err), BAD_TARGETS) != 0)
        blame_failure(a->model->module, a->running, a->args, run->arena, err);
    /* The run's arena may outlive the model, so it must not hold on to anything compiled. */
    if (a->holder)
        arena_free(a->holder);
    return answered;
}

bool model_try_run(Model *model, const Query *query, Run *run, Answer *answer, Error *err)
{
    return try_asking(answer_query, &(Asking){model, query, run, answer, run->arena}, err);
}

Tensor *variant_run(Model *model, const Cut *cut, const Feeds *feeds, Run *run)
{
    Asking a = {model, .run = run, .arena = run->arena, .feeds = *feeds, .cut = *cut};
    Error err;
    if (!try_asking(run_cut, &a, &err))
        raise_again(&err);
    return a.results;
}

Answer model_run(Arena *into, Model *model, const Query *query, const Run *like)
{
    Run run = *like;
    run.arena = into;
    run.only_if_quick = false;
    Answer answer;
    Error err;
    if (!model_try_run(model, query, &run, &answer, &err))
        raise_again(&err);
    return answer;
}
