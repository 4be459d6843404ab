#include "task/ports.h"

#include <inttypes.h>
#include <string.h>

#include "ir/graph/print.h"

enum { MOST_PORTS_SHOWN = 6 };

Ports task_inputs(Arena *arena, const Task *task)
{
    const Module *module = model_module(task->model);
    Ports ports = {0};
    for (int i = 0; i < module->inputs.count; i++) {
        const Port *port = &module->inputs.items[i];
        if (!is_constant(port->value) && port->type.dtype != DT_OPTIONAL)
            vec_push(arena, &ports, port);
    }
    return ports;
}

const char *ports_text(Arena *arena, const Task *task, Ports ports)
{
    Text text = {0};
    for (int i = 0; i < MIN(ports.count, MOST_PORTS_SHOWN); i++) {
        text_printf(&text, "%s%.100s: ", i ? ", " : "", ports.items[i]->name);
        print_type(&text, model_module(task->model), &ports.items[i]->type);
    }
    if (ports.count > MOST_PORTS_SHOWN)
        text_printf(&text, " and %d more", ports.count - MOST_PORTS_SHOWN);
    return ports.count ? text_move(arena, &text) : "none";
}

const char *outputs_text(Arena *arena, const Task *task)
{
    const Module *module = model_module(task->model);
    Ports ports = {0};
    for (int i = 0; i < module->outputs.count; i++)
        vec_push(arena, &ports, &module->outputs.items[i]);
    return ports_text(arena, task, ports);
}

const Port *float_output_named(const Task *task, const char *names)
{
    const Module *module = model_module(task->model);
    for (size_t length; (length = strcspn(names, " ")); names += length + !!names[length]) {
        for (int i = 0; i < module->outputs.count; i++) {
            const Port *port = &module->outputs.items[i];
            if (strncmp(port->name, names, length) == 0 && !port->name[length] &&
                dtype_in(port->type.dtype, FLOAT_TYPES))
                return port;
        }
    }
    return NULL;
}

const Port *sole_float_output(const Task *task)
{
    const Module *module = model_module(task->model);
    const Port *found = NULL;
    for (int i = 0; i < module->outputs.count; i++) {
        if (!dtype_in(module->outputs.items[i].type.dtype, FLOAT_TYPES))
            continue;
        if (found)
            return NULL;
        found = &module->outputs.items[i];
    }
    return found;
}

bool architecture_has(const Task *task, const char *part)
{
    return task->spec.architecture && strstr(task->spec.architecture, part);
}

bool is_language_model(const Task *task)
{
    return architecture_has(task, "MaskedLM") || architecture_has(task, "CausalLM") ||
           architecture_has(task, "LMHead") || architecture_has(task, "ConditionalGeneration");
}

int64_t port_dim(const Port *port, int axis)
{
    const Shape *shape = &port->type.shape;
    axis += axis < 0 ? shape->rank : 0;
    return axis >= 0 && axis < shape->rank ? MAX(shape->dims[axis], UNKNOWN_DIM) : UNKNOWN_DIM;
}

void task_read_from(Arena *arena, Task *task, const char *value)
{
    task->values = (Names){arena_copy(arena, &value, 1, sizeof value), 1};
}

void require_label_count(const Task *task, int64_t classes)
{
    require(classes < 0 || task->labels.count == 0 || task->labels.count == classes,
            "there are %d labels, but the model scores %" PRId64 " classes", task->labels.count,
            classes);
}
