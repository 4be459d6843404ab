/* What the routes of Hugging Face's Text Embeddings Inference share. */
#pragma once

#include "server/codec/texts_json.h"
#include "server/http/route.h"
#include "server/service/texts.h"

extern const ErrorForm tei_errors;

/* TEI serves one model, so some of its clients can name one only in the URL. `body` may be NULL. */
const char *tei_model_name(const Request *request, const Value *body);

#define TEI_POST(path, handler, fields, ...)                                                  \
    {                                                                                         \
        "POST", path, handler, ROUTE_SMALL_BODY, .lenient = true, .query = "model?:string",   \
                                                 .body = "model?:string " fields, __VA_ARGS__ \
    }

#define TEI_GROUP(table) \
    ROUTE_GROUP(table, .tag = "tei", .errors = &tei_errors, .is_offered = texts_are_served)
