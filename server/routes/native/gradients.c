/* POST /gradients. */
#include "server/routes/native/gradients.h"

#include <string.h>

#include "runtime/inspect/integrated.h"
#include "server/http/route.h"

enum { DEFAULT_STEPS = 32 };

Names wrt_from_json(Arena *arena, json_t *value, const char *what)
{
    Names given = value_names(value, what);
    const char **names = ARENA_NEW(arena, const char *, given.count);
    Dict seen = {0};
    int count = 0;
    for (int i = 0; i < given.count; i++) {
        if (dict_get(&seen, given.items[i]))
            continue;
        dict_put(arena, &seen, given.items[i], &seen);
        names[count++] = given.items[i];
    }
    return (Names){names, count};
}

json_t *gradients_to_json(const NamedTensor *gradients, int count, Encoding encoding)
{
    json_t *object = json_object();
    for (int i = 0; i < count; i++)
        json_put(object, gradients[i].name,
                 tensor_to_json(&gradients[i].tensor, encoding, gradients[i].name));
    return object;
}

const Expr *visible_value(const Model *model, const char *name)
{
    if (!model_input(model, name) && !model_output(model, name))
        feature_require(FEATURE_GRAPH, "naming a value inside the model");
    return module_value(model_module(model), name);
}

static Seed seed_from_json(Inference *inference, const char *name, json_t *value)
{
    const char *what = arena_printf(&inference->request->arena, "the seed of '%s'", name);
    const Expr *seeded = visible_value(inference->served->model, name);
    if (!json_is_object(value) || !field(value, "index"))
        return (Seed){name, SEED_TENSOR, tensor_from_json(value, &seeded->type, what)};

    fields_check(value, "index", what);
    json_t *index = field(value, "index");
    if (!json_is_string(index) || value_span(index))
        return (Seed){name, SEED_INDEX, .index = value_int(index, what)};
    require(strcmp(value_string(index, what), "argmax") == 0,
            "%s: index is '%s', expected a whole number or \"argmax\"", what,
            value_string(index, what));
    return (Seed){name, SEED_ARGMAX};
}

static void read_seeds(Inference *inference)
{
    json_t *object = value_object(field_required(inference->body, "seeds", "the body"), "seeds");
    require(json_object_size(object) > 0,
            "seeds is empty, expected the name of an output with a tensor or {\"index\": k}");
    Seed *seeds = ARENA_NEW(&inference->request->arena, Seed, json_object_size(object));
    inference->query.seeds = seeds;
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) seeds[inference->query.seed_count++] =
        seed_from_json(inference, name, value);
}

/* An input that the request may leave out, and does, has no shape for its zeros. */
static Names default_wrt(const Inference *inference)
{
    const Module *module = model_module(inference->served->model);
    const char **names = ARENA_NEW(&inference->request->arena, const char *, module->inputs.count);
    json_t *given = field(inference->body, "inputs");
    int count = 0, floats = 0;
    for (int i = 0; i < module->inputs.count; i++) {
        const Port *port = &module->inputs.items[i];
        if (port_is_optional(port) || !dtype_in(port->type.dtype, FLOAT_TYPES))
            continue;
        floats++;
        if (field(given, port->name))
            names[count++] = port->name;
    }
    require(floats > 0,
            "model '%s' has no float input, so `wrt` must name a weight or a value "
            "inside it, such as an embedding's output",
            inference->served->name);
    return (Names){names, count};
}

static void read_wrt(Inference *inference, bool integrated)
{
    json_t *given = field(inference->body, "wrt");
    Names wrt =
        given ? wrt_from_json(&inference->request->arena, given, "wrt") : default_wrt(inference);
    const Model *model = inference->served->model;
    /* A weight's gradient does not show the weight, as its attribution would. */
    for (int i = 0; i < wrt.count; i++)
        if (integrated || !is_constant(dict_get(&model_module(model)->values, wrt.items[i])))
            visible_value(model, wrt.items[i]);
    inference->query.wrt = wrt;
}

static Integration *read_integration(const Inference *inference)
{
    Arena *arena = &inference->request->arena;
    Names wrt = inference->query.wrt;
    const Tensor **baselines = ARENA_NEW(arena, const Tensor *, wrt.count);
    json_t *given = field(inference->body, "baselines");
    const char *name;
    json_t *value;
    json_object_foreach(given ? value_object(given, "baselines") : NULL, name, value)
    {
        int place = names_find(wrt, name);
        require(place >= 0, "baselines: '%s' is not in wrt", name);
        Tensor baseline =
            tensor_from_json(value, &visible_value(inference->served->model, name)->type,
                             arena_printf(arena, "the baseline of '%s'", name));
        baselines[place] = arena_copy(arena, &baseline, 1, sizeof baseline);
    }
    Integration integration = {field_int(inference->body, "steps", DEFAULT_STEPS), baselines};
    return arena_copy(arena, &integration, 1, sizeof integration);
}

static json_t *gradients_reply(const Inference *inference)
{
    const Answer *answer = &inference->answer;
    json_t *reply = inference_reply(inference);
    json_put(reply, "gradients",
             gradients_to_json(answer->gradients, answer->gradient_count, inference->encoding));
    return reply;
}

static void reply_plain(Inference *inference)
{
    reply_json(inference->request, gradients_reply(inference));
}

static void integrate(Inference *inference)
{
    double delta = model_integrate(inference->served->model, &inference->query, inference->context,
                                   &inference->run, &inference->answer);
    json_t *reply = gradients_reply(inference);
    json_put(reply, "convergence_delta", json_number(delta));
    reply_json(inference->request, reply);
}

static void post_gradients(Request *request)
{
    json_t *body = request_json(request);
    const char *method = field_string(body, "method", "plain");
    bool integrated = strcmp(method, "integrated") == 0;
    require(integrated || strcmp(method, "plain") == 0,
            "method is '%s', expected 'plain' or 'integrated'", method);
    require(integrated || (!field(body, "steps") && !field(body, "baselines")),
            "steps and baselines need \"method\": \"integrated\"");

    Inference *inference = inference_read(request, body);
    read_seeds(inference);
    read_wrt(inference, integrated);
    if (integrated) {
        inference->context = read_integration(inference);
        inference_enqueue(inference, integrate);
    } else {
        inference_start(inference, reply_plain);
    }
}

static const Route routes[] = {
    {"POST", "/gradients", post_gradients, ROUTE_WORKER, FEATURE_GRADIENTS,
     .body = INFER_BODY " seeds:{any} wrt?:[string] method?:string steps?:integer "
                        "baselines?:{Tensor}",
     .reply = INFER_REPLY " gradients:{Tensor} convergence_delta?:number",
     .summary = "Gradients of a model's outputs, plain or integrated"},
};
ROUTE_GROUP(routes, .tag = "gradients")
