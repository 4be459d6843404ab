/* POST /explain. */
#include "server/service/explain.h"

#include <inttypes.h>
#include <string.h>

#include "ir/support/stop.h"
#include "runtime/inspect/integrated.h"
#include "server/codec/explain_json.h"
#include "server/codec/rows.h"
#include "server/routes/native/infer.h"
#include "server/service/catalog.h"
#include "server/service/gradients.h"

#define EXPLAIN_OPTIONS                                                             \
    "model?:string version?:string session?:string adapter?:string method?:string " \
    "target?:any value?:string steps?:integer layer?:string overlay?:boolean "      \
    "truncate?:boolean prompt_name?:string encoding?:string timeout_ms?:number"

typedef struct {
    const InferRequest *infer;
    const Upload *upload; /* or NULL */
    ExplainCall call;
} ExplainRequest;

static void read_target(ExplainCall *call, const Value *target)
{
    call->question.target = -1;
    if (!target)
        return;
    if (target->kind == VALUE_STRING) {
        explain_choose_label(call, value_string(target, "target"));
        return;
    }
    require(target->kind == VALUE_INTEGER, "target: expected a label or a class number, got %s",
            value_kind(target));
    call->question.target = value_int(target, "target");
    require(call->question.target >= 0, "target is %" PRId64 ", and classes count from 0",
            call->question.target);
}

static void read_choices(ExplainCall *call, const Value *body)
{
    Question *question = &call->question;
    const Items *items = call->infer->items;
    bool has_images = items && items->kind == ITEM_IMAGE;
    if (field(body, "method"))
        question->method = explain_method_named(field_string(body, "method", NULL));
    read_target(call, field(body, "target"));
    question->value = field_string(body, "value", NULL);
    question->layer = field_string(body, "layer", NULL);
    question->wants_overlay = field_bool(body, "overlay", false);
    question->steps = field_int(body, "steps", DEFAULT_INTEGRATION_STEPS);
    require(question->steps >= 1 && question->steps <= MAX_INTEGRATION_STEPS,
            "steps is %" PRId64 ", expected 1 to %d", question->steps, MAX_INTEGRATION_STEPS);
    require(!field(body, "steps") || question->method == METHOD_INTEGRATED ||
                (!question->method && !has_images),
            "'steps' needs \"method\": \"integrated\"");
    require(!question->wants_overlay || has_images, "'overlay' needs 'images'");
    require(!question->layer ||
                (has_images && (!question->method || question->method == METHOD_GRADCAM)),
            "'layer' is for Grad-CAM, on 'images'");
}

/* A string of several lines is a CSV file. */
static Items background_rows(const Value *value, const Task *task)
{
    String text = value->kind == VALUE_STRING ? value_bytes(value, "it") : (String){""};
    if (!memchr(text.bytes, '\n', text.length))
        return rows_from_json(value, task);
    text.bytes = arena_string(json_arena(), text.bytes, text.length);
    return rows_from_csv(text, task);
}

static void read_background(void *context)
{
    ExplainRequest *asked = context;
    const InferCall *infer = asked->infer->call;
    const Task *task = infer->inference->served->task;
    Question *question = &asked->call.question;
    const Value *value = field(asked->infer->body, "background");
    if (infer->items) {
        require(infer->items->kind == ITEM_ROW, "it goes with 'rows' or 'inputs'");
        Items rows =
            value ? background_rows(value, task) : rows_from_csv(asked->upload->background, task);
        require(rows.count > 0, "it has no rows");
        question->background = rows.table;
        return;
    }
    Values members = value_members(value, "beside 'inputs'");
    NamedTensor *tensors = ARENA_NEW(json_arena(), NamedTensor, members.count);
    for (int i = 0; i < members.count; i++)
        tensors[i] = input_from_json(task->model, &members.items[i]);
    question->background_inputs = tensors;
    question->background_input_count = members.count;
}

static void read_background_by_name(void *context)
{
    Error err;
    if (attempt(read_background, context, &err))
        return;
    fail_within(&err, "background");
    raise_again(&err);
}

static void reply_explanations(void *context)
{
    const ExplainRequest *asked = context;
    const ExplainCall *call = &asked->call;
    const ServedModel *served = call->infer->inference->served;
    json_t *reply =
        json_pack("{so so ss}", "model", json_text(served->name), "version",
                  json_text(served->version), "method", explain_method_name(call->question.method));
    ignored_to_json(reply, call->infer->items);
    json_put(reply, "results",
             explanations_to_json(&call->question, call->found, asked->infer->form.encoding));
    reply_json(asked->infer->request, reply);
}

static void post_explain(Request *request)
{
    Job *job = &request->job;
    const Upload *upload = request_upload(request);
    const InferRequest *infer =
        upload ? infer_read_upload(request, upload) : infer_read(request, request_json(request));
    ExplainRequest *asked = ARENA_NEW(&job->arena, ExplainRequest, 1);
    *asked = (ExplainRequest){infer, upload, {infer->call}};
    read_choices(&asked->call, infer->body);
    if (field(infer->body, "background") || (upload && upload->background.bytes))
        stop_watch_during(job->deadline_ns, &job->cancelled, read_background_by_name, asked);
    explain_submit(&asked->call, reply_explanations, asked);
}

static const Route routes[] = {
    {"POST", "/explain", post_explain, ROUTE_WORKER, FEATURE_GRADIENTS, .takes_uploads = true,
     .query = EXPLAIN_OPTIONS,
     .body = "text?:any images?:any rows?:any inputs?:{Tensor} background?:any " EXPLAIN_OPTIONS,
     .reply = "model:string version:string method:string results:[object] ignored?:object",
     .summary = "Say which words, pixels, columns or inputs an answer is due to"},
};

ROUTE_GROUP(routes, .tag = "gradients", .is_offered = weights_are_served)
