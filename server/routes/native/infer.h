/* What the routes that run a model share with POST /infer. */
#pragma once

#include "server/codec/tensor_json.h"
#include "server/http/route.h"
#include "server/service/infer.h"

/* For Route.body. */
#define SESSION_INFER_BODY INFER_BODY " session?:string store?:{object} record?:boolean"

typedef struct {
    Request *request;
    const Value *body;
    Encoding encoding;
    InferCall *call;
} InferRequest;

/* Reads the fields of SESSION_INFER_BODY. */
InferRequest *infer_read(Request *request, const Value *body);

/* {model, version, outputs} of its answer. */
json_t *infer_reply(const InferRequest *infer);
