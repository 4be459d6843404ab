/* The bodies of Open Inference Protocol's infer route, with Triton's binary and classification
 * extensions. Everything here raises, and works in the current JsonScope. */
#pragma once

#include "server/codec/tensor_json.h"
#include "server/models/served.h"

#define V2_HEADER_LENGTH "Inference-Header-Content-Length"

typedef struct {
    bool binary;
    int64_t top_count; /* for classification; else 0 */
} V2Output;

typedef struct {
    const char *id; /* or NULL */
    int64_t timeout_us;
    VEC(NamedTensor) inputs; /* shaped for the model */
    VEC(const char *) output_names;
    VEC(V2Output) outputs;
} V2Request;

/* `body` is followed by a NUL. `header_length` is the header of that name, or NULL. */
V2Request v2_request_read(const ServedModel *served, String body, const char *header_length);

typedef struct {
    String body;
    size_t header_length; /* 0 if it is all JSON */
} V2Reply;

V2Reply v2_reply_write(const ServedModel *served, const V2Request *request, const Answer *answer);

/* {name, datatype, shape}, with -1 for what is unknown. */
json_t *v2_port_to_json(const WirePort *wire);

/* The `count` largest elements as strings "value:index[:label]": of each row of the first
 * dimension if `batched`, else of the whole tensor. */
Tensor classify(Arena *arena, const Tensor *scores, bool batched, int64_t count, Names labels);
