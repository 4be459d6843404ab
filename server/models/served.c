#include "server/models/served.h"

#include <string.h>

#include "config/settings/settings.h"
#include "config/side/load.h"
#include "ir/support/suggest.h"
#include "server/core/log.h"
#include "server/core/reactor.h"

static _Atomic(ServedModel *) retired;

ServedModel *served_retain(ServedModel *served)
{
    served->references++;
    return served;
}

static void destroy(ServedModel *served)
{
    arena_free(&served->arena);
    mem_free(served);
    mem_trim();
}

void served_release(ServedModel *served)
{
    if (--served->references > 0)
        return;
    if (!is_io_thread()) {
        destroy(served);
        return;
    }
    served->next_retired = retired;
    while (!atomic_compare_exchange_weak(&retired, &served->next_retired, served))
        continue;
}

void served_free_retired(void)
{
    for (ServedModel *served = atomic_exchange(&retired, NULL), *next; served; served = next) {
        next = served->next_retired;
        destroy(served);
    }
}

static void release_served(void *served)
{
    served_release(served);
}

ServedModel *served_hold(Arena *arena, ServedModel *served)
{
    arena_defer(arena, release_served, served);
    return served;
}

static void retain_served(void *served)
{
    served_retain(served);
}

Callee served_callee(ServedModel *served)
{
    return (Callee){served->model, served->name, served, retain_served, release_served};
}

int64_t served_queue_limit(const ModelConfig *config)
{
    return config->max_queue_size ? config->max_queue_size : settings.max_queue;
}

ModelOptions model_options(void)
{
    return (ModelOptions){{(int)settings.opt_level, settings.disable_pass, settings.require_pass,
                           settings.verify_ir, strcmp(settings.precision, "fast") == 0},
                          (size_t)settings.plan_cache};
}

void model_log_warning(const Model *model, const char *path)
{
    const char *warning = model_module(model)->warning;
    if (warning)
        log_line(LOG_WARNING, "%s: %s", path, warning);
}

const Task *model_load_task(Arena *arena, Model *model, Names folders, const ModelConfig *config)
{
    Names labels = {0};
    for (int i = 0; config && i < config->outputs.count && !labels.count; i++)
        labels = config->outputs.items[i].labels;
    const Task *task = task_load(arena, model, folders, labels);
    for (int i = 0; i < task->warnings.count; i++)
        log_line(LOG_WARNING, "the model in %s still serves tensors, but: %s",
                 folders.items[folders.count - 1], task->warnings.items[i]);
    const Generation *generation = task_generation(task);
    if (generation && !generation->decoder->cached)
        log_line(LOG_WARNING,
                 "the model in %s generates slowly, through its own past and present ports: %s",
                 folders.items[folders.count - 1], generation->decoder->why_not);
    return task;
}

Generator *model_start_generator(Arena *arena, const Task *task)
{
    const Generation *generation = task_generation(task);
    return generation ? generator_new(arena, generation->decoder, (size_t)settings.kv_cache) : NULL;
}

Model *model_load_held(Arena *arena, const char *path)
{
    Error err;
    ModelOptions options = model_options();
    Model *model = model_try_load(path, &options, &err);
    if (!model)
        raise_again(&err);
    model_log_warning(model, path);
    return model_hold(arena, model);
}

const WirePort *wire_port_find(const WirePorts *ports, const char *name)
{
    for (int i = 0; i < ports->count; i++)
        if (strcmp(ports->items[i].port->name, name) == 0)
            return &ports->items[i];
    return NULL;
}

typedef struct {
    ServedModel *served;
    const char *role;
    const Port *ports;
    int count;
} Side;

static const char *describe(const Side *side, const char *name, const TensorConfig *config)
{
    Arena *arena = &side->served->arena;
    if (config && config->line)
        return arena_printf(arena, "config.pbtxt: line %d: %s '%s'", config->line, side->role,
                            name);
    return arena_printf(arena, "the config's %s '%s'", side->role, name);
}

static Shape with_batch(const ServedModel *served, const Shape *dims)
{
    Shape shape = served->config->max_batch_size > 0 ? SHAPE(UNKNOWN_DIM) : SCALAR_SHAPE;
    for (int i = 0; i < dims->rank; i++)
        shape_append(&shape, dims->dims[i]);
    return shape;
}

static WirePort bind_port(const Side *side, const Port *port, const TensorConfig *config)
{
    const Type *type = &port->type;
    int64_t max_batch = side->served->config->max_batch_size;
    bool is_input = *side->role == 'i';
    WirePort wire = {port, type->shape, config};
    if (max_batch > 0 && is_input && !port_is_optional(port) && type->shape.rank != UNKNOWN_RANK)
        require(type->shape.rank > 0 &&
                    (type->shape.dims[0] < 0 || type->shape.dims[0] == max_batch),
                "%s: max_batch_size is %lld, but the model's shape %s has no free first dimension",
                describe(side, port->name, config), (long long)max_batch, SHAPE_TEXT(&type->shape));
    if (!config)
        return wire;
    require(!config->dtype || !type->dtype || config->dtype == type->dtype,
            "%s is %s, but the model has %s", describe(side, port->name, config),
            dtype_name(config->dtype), dtype_name(type->dtype));
    if (config->dims.rank == UNKNOWN_RANK)
        return wire;
    wire.shape = with_batch(side->served, &config->dims);
    Shape inner =
        config->reshape.rank >= 0 ? with_batch(side->served, &config->reshape) : wire.shape;
    bool is_scalar = type->shape.rank == 0 && shape_equal(&inner, &SHAPE(1));
    /* An output's declared shape is only a hint. */
    require(!is_input || is_scalar || shape_compatible(&inner, &type->shape),
            "%s has the shape %s%s, but the model has %s", describe(side, port->name, config),
            SHAPE_TEXT(&inner), max_batch > 0 ? " with its batch dimension" : "",
            SHAPE_TEXT(&type->shape));
    return wire;
}

static const Port *port_named(const Side *side, const TensorConfig *config)
{
    for (int i = 0; i < side->count; i++)
        if (strcmp(side->ports[i].name, config->name) == 0)
            return &side->ports[i];
    Suggestions suggestions = {config->name};
    for (int i = 0; i < side->count; i++)
        suggestions_offer(&suggestions, side->ports[i].name);
    raise_error(ERR_INVALID, "%s is not in the model%s", describe(side, config->name, config),
                suggestions_phrase(&suggestions));
}

static WirePorts bind_listed(const Side *side, const TensorConfigs *configs)
{
    WirePorts ports = {0};
    for (int i = 0; i < configs->count; i++)
        vec_push(&side->served->arena, &ports,
                 bind_port(side, port_named(side, &configs->items[i]), &configs->items[i]));
    return ports;
}

void served_bind_config(ServedModel *served)
{
    const Module *module = model_module(served->model);
    Side inputs = {served, "input", module->inputs.items, module->inputs.count};
    Side outputs = {served, "output", module->outputs.items, module->outputs.count};
    served->inputs = bind_listed(&inputs, &served->config->inputs);
    served->outputs = bind_listed(&outputs, &served->config->outputs);
    WirePorts listed = served->inputs;
    for (int i = 0; i < inputs.count; i++)
        if (!port_is_optional(&inputs.ports[i]) && !wire_port_find(&listed, inputs.ports[i].name))
            vec_push(&served->arena, &served->inputs, bind_port(&inputs, &inputs.ports[i], NULL));
    for (int i = 0; served->config->outputs.count == 0 && i < outputs.count; i++)
        vec_push(&served->arena, &served->outputs, bind_port(&outputs, &outputs.ports[i], NULL));
}
