/* POST /gradients, and POST /sessions/S/backward. */
#include "server/service/gradients.h"

#include <string.h>

#include "server/codec/training_json.h"
#include "server/routes/native/infer.h"
#include "server/routes/native/sessions.h"
#include "server/service/visibility.h"

static json_t *gradients_to_json(const NamedTensor *gradients, int count, Encoding encoding)
{
    json_t *object = json_object();
    for (int i = 0; i < count; i++)
        json_put(object, gradients[i].name,
                 tensor_to_json(&gradients[i].tensor, encoding, gradients[i].name));
    return object;
}

static Tensor index_from_json(const Value *index, const char *what)
{
    if (index->kind == VALUE_LIST)
        return tensor_from_data(index, DT_I64, NULL, what);
    int64_t only = value_int(index, what);
    return tensor_copy(json_arena(), &(Tensor){DT_I64, SCALAR_SHAPE, &only});
}

static Seed seed_from_json(const Model *model, const Value *value)
{
    const char *name = value->key, *what = arena_printf(json_arena(), "the seed of '%s'", name);
    const Expr *seeded = visible_value(model, name);
    const Value *index = field(value, "index");
    if (!index)
        return (Seed){name, SEED_TENSOR, tensor_from_json(value, &seeded->type, what)};
    fields_check(value, "index axis?", what);
    SeedAxis axis = {field(value, "axis"), field_int(value, "axis", 0)};
    if (index->kind != VALUE_STRING)
        return (Seed){name, SEED_INDEX, index_from_json(index, what), axis};
    require(strcmp(value_string(index, what), "argmax") == 0,
            "%s: index is '%.200s', expected a whole number or \"argmax\"", what,
            value_string(index, what));
    return (Seed){name, SEED_ARGMAX, .axis = axis};
}

static void read_loss(GradientCall *call, const Value *body)
{
    Inference *inference = call->infer->inference;
    require(!field(body, "seeds"), "'loss' comes in place of 'seeds', not with them");
    require(!call->is_integrated, "integrated gradients need 'seeds', not a 'loss'");
    Loss loss = loss_from_json(field(body, "loss"), inference->served->task, SKIPPED_LABEL);
    require(loss.kind == LOSS_VALUE || loss.targets.data, "loss: 'labels' is missing");
    visible_value(inference->served->model, loss.name);
    inference->query.loss = loss;
}

static void read_seeds(GradientCall *call, const Value *body)
{
    const Model *model = call->infer->inference->served->model;
    Values seeds = value_members(field_required(body, "seeds", "the body"), "seeds");
    require(seeds.count > 0,
            "seeds is empty, expected the name of an output with a tensor or {\"index\": k}");
    for (int i = 0; i < seeds.count; i++)
        vec_push(json_arena(), &call->seeds, seed_from_json(model, &seeds.items[i]));
}

static void read_gradient_call(GradientCall *call, const Value *body)
{
    const Model *model = call->infer->inference->served->model;
    (field(body, "loss") ? read_loss : read_seeds)(call, body);
    const Value *wrt = field(body, "wrt");
    gradients_choose_wrt(call, wrt ? value_names(wrt, "wrt") : (Names){0});

    Values baselines = value_members(field(body, "baselines"), "baselines");
    for (int i = 0; i < baselines.count; i++) {
        const char *name = baselines.items[i].key;
        const Tensor **place = gradients_baseline(call, name);
        Tensor baseline =
            tensor_from_json(&baselines.items[i], &visible_value(model, name)->type,
                             arena_printf(json_arena(), "the baseline of '%s'", name));
        *place = arena_copy(json_arena(), &baseline, 1, sizeof baseline);
    }
    call->steps = field_int(body, "steps", DEFAULT_INTEGRATION_STEPS);
}

typedef struct {
    const InferRequest *infer;
    GradientCall call;
} GradientRequest;

static void reply_gradients(void *context)
{
    const GradientRequest *asked = context;
    const Answer *answer = &asked->call.infer->inference->answer;
    json_t *reply = infer_reply(asked->infer);
    json_put(
        reply, "gradients",
        gradients_to_json(answer->gradients, answer->gradient_count, asked->infer->form.encoding));
    if (asked->call.infer->inference->query.loss.kind)
        json_put(reply, "loss", json_number(answer->loss));
    if (asked->call.is_integrated)
        json_put(reply, "convergence_delta", json_number(asked->call.convergence_delta));
    reply_json(asked->infer->request, reply);
}

static void post_gradients(Request *request)
{
    const Value *body = request_json(request);
    const char *method = field_string(body, "method", "plain");
    bool integrated = strcmp(method, "integrated") == 0;
    require(integrated || strcmp(method, "plain") == 0,
            "method is '%s', expected 'plain' or 'integrated'", method);
    require(integrated || (!field(body, "steps") && !field(body, "baselines")),
            "steps and baselines need \"method\": \"integrated\"");

    GradientRequest *asked = ARENA_NEW(&request->job.arena, GradientRequest, 1);
    asked->infer = infer_read(request, body);
    asked->call = (GradientCall){asked->infer->call, .is_integrated = integrated};
    read_gradient_call(&asked->call, body);
    gradients_submit(&asked->call, reply_gradients, asked);
}

static void read_backward_call(BackwardCall *call, const Value *body)
{
    call->pass.source = field_string(body, "source", NULL);
    call->pass.optimizer = optimizer_from_json(field(body, "optimizer"));
    if (field(body, "arrays"))
        call->pass.arrays = value_names(field(body, "arrays"), "arrays");
    Values seeds = value_list(field(body, "seeds"), "seeds");
    for (int i = 0; i < seeds.count; i++) {
        const char *what = arena_printf(json_arena(), "seeds[%d]", i);
        SlotAddress slot = slot_from_json(body, &seeds.items[i], "value ", what);
        const Value *value = field_required(&seeds.items[i], "value", what);
        backward_add_seed(call, slot,
                          operand_from_json(call->visit, body, value, slot.handle, what));
    }
    Values models = value_members(field(body, "wrt"), "wrt");
    for (int i = 0; i < models.count; i++)
        backward_want_weights(call, models.items[i].key,
                              value_names(&models.items[i], "a model's list in wrt"));
}

typedef struct {
    Request *request;
    Encoding encoding;
    BackwardCall call;
} BackwardRequest;

static void reply_backward(void *context)
{
    const BackwardRequest *asked = context;
    const BackwardPass *pass = &asked->call.pass;
    json_t *gradients = json_object(), *steps = json_object();
    for (int i = 0; i < pass->model_count; i++) {
        const WeightGradients *weights = &pass->weights[i];
        if (pass->optimizer.kind)
            json_put(steps, weights->model_name, json_integer(weights->learner.step));
        else
            json_put(gradients, weights->model_name,
                     gradients_to_json(weights->gradients, weights->wrt.count, asked->encoding));
    }
    json_t *reply = json_pack("{so sI so}", "source", json_text(pass->source), "calls",
                              (json_int_t)pass->call_count, "gradients", gradients);
    if (pass->optimizer.kind)
        json_put(reply, "steps", steps);
    reply_json(asked->request, reply);
}

static void go_backward(Request *request, Visit *visit, const Value *body)
{
    request_read_timeout(request, body);
    BackwardRequest *asked = ARENA_NEW(&request->job.arena, BackwardRequest, 1);
    *asked = (BackwardRequest){request, encoding_from_json(body), {visit}};
    read_backward_call(&asked->call, body);
    backward_submit(&asked->call, reply_backward, asked);
}

static void post_backward(Request *request)
{
    feature_require(FEATURE_GRADIENTS, "going backward");
    enter_named_session(request, go_backward);
}

static const Route routes[] = {
    {"POST", "/gradients", post_gradients, ROUTE_WORKER, FEATURE_GRADIENTS,
     .body = RUN_BODY " seeds?:{any} loss?:object wrt?:[string] method?:string steps?:integer "
                      "baselines?:{Tensor}",
     .reply = INFER_REPLY " gradients:{Tensor} loss?:number convergence_delta?:number",
     .summary = "Gradients of a model's outputs, plain or integrated"},
    {"POST", "/sessions/{session}/backward", post_backward, ROUTE_SESSION, FEATURE_SESSIONS,
     .body = "source?:string seeds?:[object] wrt?:{[string]} arrays?:[string] optimizer?:object "
             "encoding?:string timeout_ms?:number",
     .reply = "source:string calls:integer gradients:{{Tensor}} steps?:{integer}",
     .summary = "Send gradients back along the session's tape"},
};
ROUTE_GROUP(routes, .tag = "gradients")
