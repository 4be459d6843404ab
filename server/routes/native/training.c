/* POST /sessions/S/train, and a session's weights as a file. */
#include "server/service/training.h"

#include <inttypes.h>
#include <string.h>

#include "server/codec/rows.h"
#include "server/codec/training_json.h"
#include "server/routes/native/infer.h"
#include "server/service/catalog.h"
#include "server/service/visibility.h"

enum { USUAL_RANK = 8, USUAL_ALPHA = 16 };

typedef struct {
    Request *request;
    TrainCall call;
} TrainRequest;

static Names patterns_from_json(const Value *value, const char *what)
{
    if (!value || value->kind != VALUE_STRING)
        return value ? value_names(value, what) : (Names){0};
    const char *only = value_string(value, what);
    return (Names){arena_copy(json_arena(), &only, 1, sizeof only), 1};
}

static void read_trained_set(TrainCall *call, const Value *body)
{
    call->weights = patterns_from_json(field(body, "weights"), "weights");
    const Value *lora = field(body, "lora");
    if (!lora)
        return;
    fields_check(value_object(lora, "lora"), "match rank? alpha? seed?", "lora");
    call->lora_match = patterns_from_json(field_required(lora, "match", "lora"), "match");
    call->rank = field_int(lora, "rank", USUAL_RANK);
    call->alpha = field_number(lora, "alpha", USUAL_ALPHA);
    call->seed = field_int(lora, "seed", 0);
    require(call->alpha > 0, "lora: alpha is %g, expected a positive number", call->alpha);
}

static void read_lesson(TrainCall *call, const Value *body)
{
    const ServedModel *served = call->infer->inference->served;
    Lesson *lesson = &call->lesson;
    lesson->steps = field_int(body, "steps", 1);
    lesson->batch_size = field_int(body, "batch_size", 0);
    require(lesson->batch_size > 0 || !field(body, "batch_size"),
            "batch_size is %" PRId64 ", expected 1 or more", lesson->batch_size);
    if (!field(body, "loss"))
        return;
    Loss *loss = &lesson->loss;
    *loss = loss_from_json(field(body, "loss"), served->task, NO_LABEL);
    visible_value(served->model, loss->name);
    if (call->prompts.texts)
        require(loss->kind == LOSS_CROSS_ENTROPY && !loss->targets.data,
                "a decoder learns the next tokens of its texts, so its loss is cross_entropy, with "
                "no labels");
    else
        require(loss->kind == LOSS_VALUE || loss->targets.data, "loss: 'labels' is missing");
}

static void reply_losses(void *context)
{
    const TrainRequest *asked = context;
    const TrainCall *call = &asked->call;
    const ServedModel *served = call->infer->inference->served;
    json_t *reply = json_pack("{so ss sI sI so}", "model", json_text(served->name), "version",
                              served->version, "step", (json_int_t)call->learner.step, "parameters",
                              (json_int_t)weight_set_size(&call->learner.overlay->set), "losses",
                              floats_to_json(call->losses, call->lesson.steps));
    ignored_to_json(reply, call->infer->items);
    reply_json(asked->request, reply);
}

static void post_train(Request *request)
{
    feature_require(FEATURE_GRADIENTS, "training");
    const Value *body = request_json(request), *text = field(body, "text");
    InferRequest *infer = infer_read_options(request, body);
    TrainRequest *asked = ARENA_NEW(&request->job.arena, TrainRequest, 1);
    *asked = (TrainRequest){request, {infer->call}};
    bool has_others = field(body, "inputs") || field(body, "images") || field(body, "rows");
    if (text && !has_others && task_generation(infer->call->inference->served->task))
        asked->call.prompts = texts_from_json(text, "text");
    else
        infer_read_inputs(infer);
    read_trained_set(&asked->call, body);
    read_lesson(&asked->call, body);
    asked->call.optimizer = optimizer_from_json(field(body, "optimizer"));
    train_submit(&asked->call, reply_losses, asked);
}

static Visit *named_session(Request *request)
{
    return visit_session(&request->job, request_parameter(request, "session"));
}

static void get_weights(Request *request)
{
    feature_require(FEATURE_GRAPH, "downloading weights");
    String file = weights_download(named_session(request), request_parameter(request, "model"));
    reply_bytes(request, "application/octet-stream", file.bytes, file.length);
}

static void put_weights(Request *request)
{
    require(strlen(request->body) < request->body_length || !strstr(request->body, "data_offsets"),
            "the file has lost its zero bytes; with curl, use -T or --data-binary, and not -d");
    reply_json(request, json_object());
    weights_upload(named_session(request), request_parameter(request, "model"),
                   request_query(request, "version"),
                   (String){request->body, request->body_length});
}

static void delete_weights(Request *request)
{
    reply_json(request, json_object());
    weights_remove(named_session(request), request_parameter(request, "model"));
}

#define WEIGHTS_PATH "/sessions/{session}/weights/{model}"

static const Route routes[] = {
    {"POST", "/sessions/{session}/train", post_train, ROUTE_WORKER, FEATURE_SESSIONS,
     .body = "model?:string version?:string adapter?:string inputs?:{Tensor} text?:any images?:any "
             "rows?:any truncate?:boolean prompt_name?:string loss?:object weights?:any "
             "lora?:object optimizer?:object steps?:integer batch_size?:integer timeout_ms?:number",
     .reply = "model:string version:string step:integer parameters:integer losses:[number] "
              "ignored?:object",
     .summary = "Train the session's own weights for a model"},
    {"GET", WEIGHTS_PATH, get_weights, ROUTE_WORKER, FEATURE_SESSIONS,
     .reply_type = "application/octet-stream", .summary = "Those weights, as a safetensors file"},
    {"PUT", WEIGHTS_PATH, put_weights, ROUTE_WORKER, FEATURE_SESSIONS, .takes_file = true,
     .query = "version?:string", .body = "", .summary = "Replace them with those of such a file"},
    {"DELETE", WEIGHTS_PATH, delete_weights, ROUTE_SESSION, FEATURE_SESSIONS,
     .summary = "Go back to the model's weights"},
};
ROUTE_GROUP(routes, .tag = "training", .is_offered = weights_are_served)
