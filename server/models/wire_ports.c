#include "server/models/wire_ports.h"

#include <string.h>

#include "ir/support/suggest.h"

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

Shape shape_with_batch(const ModelConfig *config, const Shape *dims)
{
    if (dims->rank == UNKNOWN_RANK)
        return *dims;
    Shape shape = config->max_batch_size > 0 ? SHAPE(UNKNOWN_DIM) : SCALAR_SHAPE;
    for (int i = 0; i < dims->rank; i++)
        shape_append(&shape, dims->dims[i]);
    return shape;
}

Shape config_inner_shape(const ModelConfig *config, const TensorConfig *tensor)
{
    return shape_with_batch(config, tensor->reshape.rank != UNKNOWN_RANK ? &tensor->reshape
                                                                         : &tensor->dims);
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
    wire.shape = shape_with_batch(side->served->config, &config->dims);
    Shape inner = config_inner_shape(side->served->config, config);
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

/* The server fills these inputs of a sequence's requests, and the client never sees them. */
static bool is_filled(const ModelConfig *config, const char *name)
{
    const SequenceConfig *sequences = config->sequences;
    for (int kind = 0; sequences && kind < CONTROL_KINDS; kind++)
        if (sequences->controls[kind].name && strcmp(sequences->controls[kind].name, name) == 0)
            return true;
    for (int i = 0; sequences && i < sequences->states.count; i++)
        if (strcmp(sequences->states.items[i].input.name, name) == 0)
            return true;
    return false;
}

static bool is_state_output(const ModelConfig *config, const char *name)
{
    for (int i = 0; config->sequences && i < config->sequences->states.count; i++)
        if (strcmp(config->sequences->states.items[i].output.name, name) == 0)
            return true;
    return false;
}

static void check_filled(const Side *inputs, const TensorConfig *input, Dict *seen)
{
    require(!dict_get(seen, input->name) && !wire_port_find(&inputs->served->inputs, input->name),
            "%s is filled by the sequence batcher, so the config may name it only once",
            describe(inputs, input->name, input));
    dict_put(&inputs->served->arena, seen, input->name, seen);
    bind_port(inputs, port_named(inputs, input), input);
}

static void check_sequence_ports(const Side *inputs, const Side *outputs)
{
    const SequenceConfig *sequences = inputs->served->config->sequences;
    Dict seen = {0};
    for (const ControlConfig *it = sequences->controls; it < sequences->controls + CONTROL_KINDS;
         it++) {
        if (!it->name)
            continue;
        TensorConfig control = {it->name, it->dtype, UNKNOWN_SHAPE, UNKNOWN_SHAPE};
        check_filled(inputs, &control, &seen);
        const Port *port = port_named(inputs, &control);
        Shape shape = guess_shape(&port->type.shape);
        require(shape_count(&shape) == 1, "%s is a control, but has the shape %s, not one element",
                describe(inputs, it->name, NULL), SHAPE_TEXT(&port->type.shape));
    }
    for (int i = 0; i < sequences->states.count; i++) {
        const StateConfig *state = &sequences->states.items[i];
        check_filled(inputs, &state->input, &seen);
        bind_port(outputs, port_named(outputs, &state->output), &state->output);
    }
}

void served_bind_config(ServedModel *served)
{
    const ModelConfig *config = served->config;
    const Module *module = model_module(served->model);
    Side inputs = {served, "input", module->inputs.items, module->inputs.count};
    Side outputs = {served, "output", module->outputs.items, module->outputs.count};
    served->inputs = bind_listed(&inputs, &config->inputs);
    served->outputs = bind_listed(&outputs, &config->outputs);
    if (config->sequences)
        check_sequence_ports(&inputs, &outputs);
    WirePorts listed = served->inputs;
    for (const Port *port = inputs.ports; port && port < inputs.ports + inputs.count; port++)
        if (!port_is_optional(port) && !wire_port_find(&listed, port->name) &&
            !is_filled(config, port->name))
            vec_push(&served->arena, &served->inputs, bind_port(&inputs, port, NULL));
    for (int i = 0; config->outputs.count == 0 && i < outputs.count; i++)
        if (!is_state_output(config, outputs.ports[i].name))
            vec_push(&served->arena, &served->outputs,
                     bind_port(&outputs, &outputs.ports[i], NULL));
}

static const struct {
    Port port;
    ItemKind kind;
} item_ports[] = {{{"text", {DT_STRING, {UNKNOWN_RANK}}}, ITEM_TEXT},
                  {{"image", {DT_U8, {UNKNOWN_RANK}}}, ITEM_IMAGE},
                  {{"image", {DT_STRING, {UNKNOWN_RANK}}}, ITEM_IMAGE}};

const Port *wire_input(const ServedModel *served, const char *name, DType sent)
{
    for (size_t i = 0; i < COUNT_OF(item_ports); i++) {
        const Port *port = &item_ports[i].port;
        bool is_meant =
            sent == port->type.dtype ||
            (port->type.dtype == DT_STRING && task_accepts(served->task, item_ports[i].kind));
        if (is_meant && strcmp(name, port->name) == 0 && !model_input(served->model, name)) {
            task_require_items(served->task, item_ports[i].kind);
            return port;
        }
    }
    require(!is_filled(served->config, name),
            "input '%s' is filled by the sequence batcher, and cannot be sent", name);
    return model_require_input(served->model, name);
}

ItemKind wire_item_kind(const Port *port)
{
    for (size_t i = 0; i < COUNT_OF(item_ports); i++)
        if (port == &item_ports[i].port)
            return item_ports[i].kind;
    return NOT_ITEMS;
}

const char *wire_result_name(const ServedModel *served)
{
    const Task *task = served->task;
    if (!task_has_results(task))
        return NULL;
    return task->kind == TASK_EMBEDDING        ? "embedding"
           : task->kind == TASK_CLASSIFICATION ? "scores"
                                               : NULL;
}

/* `to` with its unknown dimensions taken, in order, from `from` where `pattern` has unknown ones.
 * This is how a config's dims and reshape map onto each other. */
static void reshape_like(Tensor *tensor, const Shape *pattern, const Shape *to, bool batched,
                         const char *what)
{
    const Shape *from = &tensor->shape;
    require(from->rank == pattern->rank + batched, "%s has the shape %s, which its config lacks",
            what, SHAPE_TEXT(from));
    Shape shape = batched ? SHAPE(from->dims[0]) : SCALAR_SHAPE;
    for (int i = 0, at = 0; i < to->rank; i++) {
        while (to->dims[i] < 0 && at < pattern->rank && pattern->dims[at] >= 0)
            at++;
        bool is_mapped = to->dims[i] < 0 && at < pattern->rank;
        shape_append(&shape, is_mapped ? from->dims[batched + at++] : MAX(to->dims[i], 1));
    }
    require(shape_fits(&shape) && shape_count(&shape) == shape_count(from),
            "%s: the config reshapes %s to %s, which has another size", what, SHAPE_TEXT(from),
            SHAPE_TEXT(&shape));
    tensor->shape = shape;
}

Tensor wire_to_model(const ServedModel *served, const Port *port, Tensor tensor, const char *what)
{
    const WirePort *wire = wire_port_find(&served->inputs, port->name);
    const TensorConfig *config = wire ? wire->config : NULL;
    if (config && config->dims.rank != UNKNOWN_RANK &&
        !(tensor.shape.rank == 0 && port->type.shape.rank == 0)) {
        require(shape_compatible(&tensor.shape, &wire->shape), "%s has the shape %s, expected %s",
                what, SHAPE_TEXT(&tensor.shape), SHAPE_TEXT(&wire->shape));
        if (config->reshape.rank != UNKNOWN_RANK)
            reshape_like(&tensor, &config->dims, &config->reshape,
                         served->config->max_batch_size > 0, what);
    }
    /* Triton's clients know a scalar as [1]. */
    if (port->type.shape.rank == 0 && shape_equal(&tensor.shape, &SHAPE(1)))
        tensor.shape = SCALAR_SHAPE;
    return tensor;
}

Tensor wire_from_model(const ServedModel *served, const char *name, Tensor tensor)
{
    const WirePort *wire = wire_port_find(&served->outputs, name);
    const TensorConfig *config = wire ? wire->config : NULL;
    if (config && config->reshape.rank != UNKNOWN_RANK)
        reshape_like(&tensor, &config->reshape, &config->dims, served->config->max_batch_size > 0,
                     name);
    else if (config && tensor.shape.rank == 0 && shape_equal(&wire->shape, &SHAPE(1)))
        tensor.shape = wire->shape;
    return tensor;
}
