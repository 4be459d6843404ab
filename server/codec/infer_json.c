#include "server/codec/infer_json.h"

#include "server/codec/rows.h"

NamedTensor input_from_json(const Model *model, const Value *value)
{
    const Port *port = model_require_input(model, value->key);
    const char *what = arena_printf(json_arena(), "input '%s'", value->key);
    return (NamedTensor){port->name, tensor_from_json(value, &port->type, what)};
}

ReplyForm reply_form_from_json(const Value *body)
{
    return (ReplyForm){encoding_from_json(body), top_k_from_json(body), field(body, "outputs")};
}

static json_t *labels_to_json(const Attr *labels)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < labels->count; i++)
        json_add(list, labels->kind == ATTR_INTS
                           ? json_integer(labels->ints[i])
                           : json_text_n(labels->strings[i].bytes, labels->strings[i].length));
    return list;
}

json_t *infer_reply_to_json(const ServedModel *served, const Items *items, ItemsAnswer answer,
                            ReplyForm form)
{
    json_t *reply = json_object(), *outputs = json_object();
    json_put(reply, "model", json_text(served->name));
    json_put(reply, "version", json_text(served->version));
    ignored_to_json(reply, items);
    if (answer.results)
        json_put(reply, "results",
                 results_to_json(served->task, answer.results, items->count, form.top_k));
    if (answer.results && !form.names_outputs)
        return reply;
    json_put(reply, "outputs", outputs);
    for (int i = 0; i < answer.answer.output_count; i++) {
        const NamedTensor *output = &answer.answer.outputs[i];
        json_t *tensor = tensor_to_json(&output->tensor, form.encoding, output->name);
        const Port *port = model_output(served->model, output->name);
        if (port && port->labels)
            json_put(tensor, "labels", labels_to_json(port->labels));
        json_put(outputs, output->name, tensor);
    }
    return reply;
}
