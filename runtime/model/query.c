/* From a query by names to a variant and its arguments, checking all that the client gave. */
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
    Map fed; /* from an imported value to its Tensor */
    Cut cut;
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
    if (a->run->only_if_quick && !dict_get(&a->model->module->values, name))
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
    require(!map_get(&a->fed, value), "input '%s' is given twice", input->name);
    map_put(a->arena, &a->fed, value, (void *)given);
    if (value->kind != EXPR_VAR)
        vec_push(a->arena, &a->cut.overridden, value);
}

static NamedTensor *name_values(Asking *a, Names names, ExprList *values)
{
    NamedTensor *named = ARENA_NEW(a->arena, NamedTensor, names.count);
    for (int i = 0; i < names.count; i++) {
        named[i].name = names.items[i];
        vec_push(a->arena, values, value_named(a, names.items[i]));
    }
    cut_normalize(values);
    return named;
}

static Names output_names(const Asking *a)
{
    if (a->query->outputs.items)
        return a->query->outputs;
    const Module *module = a->model->module;
    const char **names = ARENA_NEW(a->arena, const char *, module->outputs.count);
    for (int i = 0; i < module->outputs.count; i++)
        names[i] = module->outputs.items[i].name;
    return (Names){names, module->outputs.count};
}

static Tensor argument_for(const Asking *a, const ParameterFeed *feed, const Type *type)
{
    if (feed->value) {
        const Tensor *given = map_get(&a->fed, feed->value);
        if (!given && type->dtype == DT_OPTIONAL)
            return tensor_new(a->arena, DT_OPTIONAL, &SHAPE(0));
        if (!given)
            raise_coded(ERR_INVALID, "missing_input", "input '%s' is missing; expected %s",
                        feed->value->name, describe(a, type));
        return *given;
    }
    const Seed *seed = &a->query->seeds[feed->seed];
    if (seed->kind == SEED_INDEX)
        return (Tensor){DT_I64, SCALAR_SHAPE, (void *)&seed->index};
    if (seed->tensor.dtype != type->dtype)
        raise_coded(ERR_INVALID, "dtype_mismatch", "the seed of '%s' has datatype %s, expected %s",
                    seed->name, dtype_name(seed->tensor.dtype), dtype_name(type->dtype));
    return seed->tensor;
}

static void take_results(const Asking *a, NamedTensor *named, int count, const ExprList *values,
                         const Tensor *results)
{
    for (int i = 0; i < count; i++)
        named[i].tensor = results[cut_place(values, value_named(a, named[i].name))];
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
    for (int i = 0; i < query->input_count; i++)
        feed(a, &query->inputs[i]);
    cut_normalize(&cut->overridden);
    Names outputs = output_names(a);
    *a->answer = (Answer){name_values(a, outputs, &cut->fetched), outputs.count,
                          name_values(a, query->wrt, &cut->wrt), query->wrt.count};
    for (int i = 0; i < query->seed_count; i++)
        vec_push(a->arena, &cut->seeds,
                 (SeededValue){value_named(a, query->seeds[i].name), query->seeds[i].kind});
    if (!cut->fetched.count && !cut->wrt.count)
        return;

    a->holder = arena_child(a->arena);
    const Variant *variant = variant_get(a->model, cut, !a->run->only_if_quick, a->holder);
    if (!variant)
        raise_error(ERR_NOT_QUICK, "the run is not known to be quick");
    Tensor *args = ARENA_NEW(a->arena, Tensor, variant->feeds.count);
    for (int i = 0; i < variant->feeds.count; i++)
        args[i] =
            argument_for(a, &variant->feeds.items[i], &variant->routine.function->args[i]->type);
    Tensor *results = ARENA_NEW(a->arena, Tensor, cut->fetched.count + cut->wrt.count);
    a->running = variant->routine.function;
    a->args = args;
    execute(&a->model->engine, a->run, &variant->routine, args, results);
    take_results(a, a->answer->outputs, outputs.count, &cut->fetched, results);
    take_results(a, a->answer->gradients, query->wrt.count, &cut->wrt,
                 results + cut->fetched.count);
}

bool model_try_run(Model *model, const Query *query, Run *run, Answer *answer, Error *err)
{
    Asking asking = {model, query, run, answer, run->arena};
    Stop stop = {run->deadline_ns, run->cancelled}; /* for compiling the variant */
    Stop *outer = stop_watch(&stop);
    bool answered = attempt(answer_query, &asking, err);
    stop_watch(outer);
    bool is_misfit = !answered && asking.running && err->kind == ERR_INVALID;
    if (is_misfit && run->only_if_quick)
        fail(err, ERR_NOT_QUICK, "explaining a failure is not quick");
    else if (is_misfit)
        blame_failure(model->module, asking.running, asking.args, run->arena, err);
    /* The run's arena may outlive the model, so it must not hold on to anything compiled. */
    if (asking.holder)
        arena_free(asking.holder);
    return answered;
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
