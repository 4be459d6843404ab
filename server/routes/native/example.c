/* GET /models/{model}/example: what it takes to try a model. */
#include "runtime/inspect/example.h"
#include "server/codec/named_shapes.h"
#include "server/codec/tensor_json.h"
#include "server/http/route.h"
#include "server/models/registry.h"

static json_t *example_to_json(const Example *example)
{
    return json_pack("{so so so so sb}", "name", json_text(example->port->name), "shape",
                     shape_to_json(&example->shape, NULL), "low", json_number(example->low), "high",
                     json_number(example->high), "counts", example->counts);
}

static void get_example(Request *request)
{
    Arena *arena = &request->arena;
    const ServedModel *served = registry_find(arena, request_parameter(request, "model"),
                                              request_query(request, "version"));
    Names shapes = request_query_all(request, "shape");
    Examples examples = model_examples(arena, served->model, named_shapes_parse(arena, shapes),
                                       shapes.count, feature_enabled(FEATURE_GRAPH));
    json_t *inputs = json_array(), *labels = json_object();
    for (int i = 0; i < examples.count; i++)
        json_add(inputs, example_to_json(&examples.items[i]));
    for (int i = 0; i < served->outputs.count; i++) {
        const WirePort *output = &served->outputs.items[i];
        if (output->config && output->config->labels.count)
            json_put(labels, output->port->name, names_to_json(output->config->labels));
    }
    reply_json(request, json_pack("{so so so so}", "model", json_text(served->name), "version",
                                  json_text(served->version), "inputs", inputs, "labels", labels));
}

static const Route routes[] = {
    {"GET", "/models/{model}/example", get_example, ROUTE_WORKER,
     .query = "version?:string shape?:[string]",
     .reply = "model:string version:string inputs:[object] labels:{any}",
     .summary = "Plausible shapes and values for a model's inputs, and its outputs' labels"},
};

ROUTE_GROUP(routes, .tag = "inference")
