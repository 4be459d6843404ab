/* A request's run of a model: waiting for its turn, its deadline, its statistics. Everything here
 * raises. A handler that takes an /infer body goes
 *
 *     Inference *inference = inference_read(request, request_json(request));
 *     ... change inference->query or inference->run ...
 *     inference_start(inference, done);
 *
 * and done() ends in reply_json(inference->request, inference_reply(inference)). */
#pragma once

#include "server/codec/tensor_json.h"
#include "server/models/served.h"

/* For Route.body and Route.reply. */
#define INFER_BODY                                                                       \
    "model?:string version?:string inputs?:{Tensor} outputs?:[string] encoding?:string " \
    "timeout_ms?:number"
#define INFER_REPLY "model:string version:string outputs:{Tensor}"

typedef struct Inference Inference;
typedef void (*InferenceStep)(Inference *inference);

/* An input that names a slot of a session's array. */
typedef struct {
    const Port *port;
    json_t *slot;
} SlotInput;

struct Inference {
    Request *request; /* whose `state` is this */
    ServedModel *served;
    Query query;
    Run run; /* set up for the request */
    Answer answer;
    void *context; /* the handler's */
    /* Optional. Sets `answer` in place of a plain run, on a worker and never in a batch. */
    InferenceStep compute;
    json_t *findings; /* optional: more fields for the reply */

    json_t *body;
    Encoding encoding;
    VEC(SlotInput) slots; /* only if the body has a session; not yet in the query */

    /* The rest is private. */
    VEC(NamedTensor) inputs;
    InferenceStep next;
    int64_t rows;     /* in its batch dimension */
    int64_t rows_run; /* with its batch-mates'; 0 if one of those ran the batch */
    int64_t queued_ns, started_ns, computed_ns;
    bool pending;
    bool is_separable; /* known to be, so it may join a batch at once */
    struct Seat *seat;
};

Inference *inference_new(Request *request, ServedModel *served);
/* A new one from the fields of INFER_BODY. */
Inference *inference_read(Request *request, json_t *body);

/* The last call of a step. Runs the query when its turn comes, and then `done`: a quick model at
 * once, so on the I/O thread if the caller is. */
void inference_start(Inference *inference, InferenceStep done);

/* The same for work of the caller's own, which runs on a worker in the model's lane and may call
 * model_try_run with a copy of inference->run, any number of times. */
void inference_enqueue(Inference *inference, InferenceStep work);

/* {model, version, outputs} of inference->answer. */
json_t *inference_reply(const Inference *inference);

/* Raises if the value is no output of the model and --disable graph hides the others. */
void require_visible_output(const Model *model, const char *name);

/* For the batcher: the wait is over; and the step that runs a request with no batch. */
void inference_mark_started(Inference *inference, int64_t started_ns);
void inference_run_alone(Request *request);
