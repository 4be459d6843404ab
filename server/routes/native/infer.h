/* What the routes that run a model share with POST /infer. */
#pragma once

#include "server/codec/infer_json.h"
#include "server/http/route.h"
#include "server/routes/native/upload.h"
#include "server/service/infer.h"

/* For Route.body and Route.reply. */
#define RUN_BODY INFER_BODY " session?:string adapter?:string " ITEMS_BODY
#define SESSION_INFER_BODY RUN_BODY " store?:{object} record?:boolean"
#define INFER_REPLY \
    "model:string version:string outputs?:{Tensor} results?:[object] ignored?:object"

typedef struct {
    Request *request;
    const Value *body;
    ReplyForm form;
    InferCall *call;
} InferRequest;

/* Reads the fields of SESSION_INFER_BODY. */
InferRequest *infer_read(Request *request, const Value *body);
/* Its two halves. The session may be the path's. */
InferRequest *infer_read_options(Request *request, const Value *body);
void infer_read_inputs(InferRequest *infer);
InferRequest *infer_read_upload(Request *request, const Upload *upload);

/* {model, version, results, outputs} of its answer. */
json_t *infer_reply(const InferRequest *infer);
