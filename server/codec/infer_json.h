/* What POST /infer and `inferd run` share of a body and its reply. These raise. */
#pragma once

#include "server/codec/items_json.h"
#include "server/models/served.h"
#include "task/run.h"

/* A member of `inputs`. */
NamedTensor input_from_json(const Model *model, const Value *value);

/* What a body says of its reply. */
typedef struct {
    Encoding encoding;
    int64_t top_k;
    bool names_outputs;
} ReplyForm;

ReplyForm reply_form_from_json(const Value *body);

/* {model, version, results, outputs}. `items` is NULL where the inputs were tensors. */
json_t *infer_reply_to_json(const ServedModel *served, const Items *items, ItemsAnswer answer,
                            ReplyForm form);
