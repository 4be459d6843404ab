#include "server/commands/bench_inputs.h"

#include "config/settings/settings.h"
#include "ir/support/text_file.h"
#include "runtime/inspect/example.h"
#include "server/codec/named_shapes.h"
#include "server/codec/tensor_json.h"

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

static Query query_from_body(Arena *arena, const Model *model, const Value *body)
{
    fields_check(body, INFER_BODY, settings.inputs);
    Values given = value_members(field_required(body, "inputs", settings.inputs), "inputs");
    Inputs inputs = {0};
    for (int i = 0; i < given.count; i++) {
        const char *name = given.items[i].key;
        const Port *port = model_require_input(model, name);
        vec_push(arena, &inputs,
                 (NamedTensor){name, tensor_from_json(&given.items[i], &port->type, name)});
    }
    const Value *outputs = field(body, "outputs");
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
    const Value *file = document_parse(text.bytes, text.length);
    Values bodies =
        file->kind == VALUE_LIST ? value_list(file, settings.inputs) : (Values){file, 1};
    require(bodies.count > 0, "%s holds no body", settings.inputs);
    for (int i = 0; i < bodies.count; i++)
        vec_push(arena, &queries, query_from_body(arena, model, &bodies.items[i]));
    return queries;
}
