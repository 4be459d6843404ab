#include "server/commands/bench_inputs.h"

#include <stdlib.h>
#include <string.h>

#include "config/file.h"
#include "config/settings.h"
#include "ir/convert.h"
#include "server/codec/named_shapes.h"
#include "server/inference.h"

typedef VEC(NamedTensor) Inputs;

/* Floats are spread over [-1, 1). Integers are 1, which suits an id, a length and a mask. */
static Tensor generate(Arena *arena, DType dtype, const Shape *shape)
{
    Tensor tensor = tensor_new(arena, dtype, shape);
    unsigned short seed[3] = {1, 2, 3};
    char *element = tensor.data;
    for (int64_t i = tensor_count(&tensor); i > 0; i--, element += dtype_size(dtype)) {
        double value = dtype_in(dtype, FLOAT_TYPES) ? 2 * erand48(seed) - 1 : 1;
        if (dtype == DT_STRING)
            memcpy(element, &(String){"text", 4}, sizeof(String));
        else
            convert_elements(dtype, element, DT_F64, &value, 1);
    }
    return tensor;
}

static Shape choose_shape(const Model *model, const NamedShape *given, const Port *port)
{
    Shape shape = input_shape_among(model, port, given, settings.shape.count);
    require(shape.rank != UNKNOWN_RANK, "input '%s' has no declared shape; give --shape %s:1x128",
            port->name, port->name);
    return guess_shape(&shape);
}

static Query generated_query(Arena *arena, const Model *model)
{
    const NamedShape *given = named_shapes_parse(arena, settings.shape);
    for (int i = 0; i < settings.shape.count; i++)
        model_require_input(model, given[i].name);
    const Module *module = model_module(model);
    Inputs inputs = {0};
    for (int i = 0; i < module->inputs.count; i++) {
        const Port *port = &module->inputs.items[i];
        if (port_is_optional(port))
            continue;
        require(dtype_in(port->type.dtype, TENSOR_TYPES),
                "input '%s' is not a plain tensor; give it with --inputs", port->name);
        Shape shape = choose_shape(model, given, port);
        vec_push(arena, &inputs,
                 (NamedTensor){port->name, generate(arena, port->type.dtype, &shape)});
    }
    return (Query){inputs.items, inputs.count};
}

static Query query_from_body(Arena *arena, const Model *model, json_t *body)
{
    fields_check(value_object(body, settings.inputs), INFER_BODY, settings.inputs);
    json_t *given = value_object(field_required(body, "inputs", settings.inputs), "inputs"), *value;
    Inputs inputs = {0};
    const char *name;
    json_object_foreach(given, name, value)
    {
        const Port *port = model_require_input(model, name);
        vec_push(arena, &inputs, (NamedTensor){name, tensor_from_json(value, &port->type, name)});
    }
    json_t *outputs = field(body, "outputs");
    return (Query){inputs.items, inputs.count,
                   .outputs = outputs ? value_names(outputs, "outputs") : (Names){0}};
}

Queries bench_queries(Arena *arena, const Model *model)
{
    Queries queries = {0};
    if (!settings.inputs) {
        vec_push(arena, &queries, generated_query(arena, model));
        return queries;
    }
    String text = file_read_text(arena, settings.inputs);
    json_t *file = document_parse(text.bytes, text.length);
    json_t *bodies = json_is_array(file) ? file : json_pack("[o]", file);
    for (size_t i = 0; i < json_array_size(bodies); i++)
        vec_push(arena, &queries, query_from_body(arena, model, json_array_get(bodies, i)));
    return queries;
}
