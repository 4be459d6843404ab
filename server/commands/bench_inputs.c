#include "server/commands/bench_inputs.h"

#include "config/settings/settings.h"
#include "ir/support/text_file.h"
#include "runtime/inspect/example.h"
#include "server/codec/named_shapes.h"
#include "server/service/inference.h"

typedef VEC(NamedTensor) Inputs;

static Query generated_query(Arena *arena, const Model *model)
{
    const NamedShape *given = named_shapes_parse(arena, settings.shape);
    Examples examples = model_examples(arena, model, given, settings.shape.count, true);
    Inputs inputs = {0};
    for (int i = 0; i < examples.count; i++) {
        const Port *port = examples.items[i].port;
        require(dtype_in(port->type.dtype, TENSOR_TYPES),
                "input '%s' is not a plain tensor; give it with --inputs", port->name);
        require(input_shape_among(model, port, given, settings.shape.count).rank != UNKNOWN_RANK,
                "input '%s' has no declared shape; give --shape %s:1x128", port->name, port->name);
        vec_push(arena, &inputs,
                 (NamedTensor){port->name, example_tensor(arena, &examples.items[i])});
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
