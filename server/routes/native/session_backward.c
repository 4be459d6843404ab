/* POST /sessions/S/backward. */
#include "runtime/session/backward.h"
#include "server/models/registry.h"
#include "server/routes/native/gradients.h"
#include "server/routes/native/sessions.h"

typedef struct {
    SessionRequest s;
    BackwardPass pass;
    Encoding encoding;
} BackwardRequest;

static void read_seeds(BackwardRequest *b)
{
    json_t *given = field(b->s.body, "seeds");
    if (!given)
        return;
    json_t *list = value_list(given, "seeds");
    Arena *arena = &b->s.request->arena;
    SlotSeed *seeds = ARENA_NEW(arena, SlotSeed, json_array_size(list));
    b->pass.seeds = seeds;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *what = arena_printf(arena, "seeds[%zu]", i);
        json_t *seed = json_array_get(list, i);
        SessionValue slot = slot_from_json(&b->s, seed, "value ", what);
        SessionValue value =
            value_from_json(&b->s, field_required(seed, "value", what), slot.handle, what);
        seeds[b->pass.seed_count++] = (SlotSeed){slot.handle, slot.index, value};
    }
}

static void read_wrt(BackwardRequest *b)
{
    json_t *given = field(b->s.body, "wrt");
    if (!given)
        return;
    json_t *object = value_object(given, "wrt");
    Arena *arena = &b->s.request->arena;
    b->pass.weights = ARENA_NEW(arena, WeightGradients, json_object_size(object));
    const char *name;
    json_t *names;
    json_object_foreach(object, name, names)
    {
        ServedModels versions = registry_list(arena, name);
        b->pass.weights[b->pass.model_count++] =
            (WeightGradients){name, wrt_from_json(arena, names, "a model's list in wrt"),
                              versions.count ? versions.items[versions.count - 1]->model : NULL};
    }
}

static void answer(const BackwardPass *pass, void *context)
{
    const BackwardRequest *b = context;
    json_t *reply = json_object(), *gradients = json_object();
    for (int i = 0; i < pass->model_count; i++) {
        const WeightGradients *weights = &pass->weights[i];
        json_put(gradients, weights->model_name,
                 gradients_to_json(weights->gradients, weights->wrt.count, b->encoding));
    }
    json_put(reply, "source", json_text(pass->source));
    json_put(reply, "calls", json_integer(pass->call_count));
    json_put(reply, "gradients", gradients);
    reply_json(b->s.request, reply);
}

static void go_backward(Request *request)
{
    BackwardRequest *b = request->state;
    if (!flows_reached(&b->s, go_backward))
        return;
    Run run = {&request->arena, request->deadline_ns, &request->cancelled};
    session_backward(b->s.session, &b->pass, &run);
}

static void post_backward(Request *request)
{
    feature_require(FEATURE_GRADIENTS, "going backward");
    BackwardRequest *b = ARENA_NEW(&request->arena, BackwardRequest, 1);
    request->state = b;
    b->s = session_request(request, NULL, NULL);
    json_t *body = b->s.body = request_json(request);
    request_read_timeout(request, body);
    b->encoding = encoding_from_json(body);
    b->pass = (BackwardPass){field_string(body, "source", NULL), .answer = answer, .context = b};
    read_seeds(b);
    read_wrt(b);
    go_backward(request);
}

static const Route routes[] = {
    {"POST", "/sessions/{session}/backward", post_backward, ROUTE_WORKER, FEATURE_SESSIONS,
     .body = "source?:string seeds?:[object] wrt?:{[string]} encoding?:string timeout_ms?:number",
     .reply = "source:string calls:integer gradients:{{Tensor}}",
     .summary = "Send gradients back along the session's tape"},
};
ROUTE_GROUP(routes, .tag = "gradients")
