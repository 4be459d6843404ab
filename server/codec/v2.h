/* The bodies of Open Inference Protocol's infer route, with Triton's binary extension. */
#pragma once

#include "server/codec/tensor_json.h"
#include "server/service/protocol.h"

#define V2_HEADER_LENGTH "Inference-Header-Content-Length"

typedef struct {
    ProtocolCall call;
    const char *id;       /* or NULL */
    VEC(bool) are_binary; /* for each output */
} V2Request;

/* `body` is followed by a NUL. `header_length` is the header of that name, or NULL. */
V2Request v2_request_read(const ServedModel *served, String body, const char *header_length);

typedef struct {
    String body;
    size_t header_length; /* 0 if it is all JSON */
} V2Reply;

V2Reply v2_reply_write(const V2Request *request, const Answer *answer);
