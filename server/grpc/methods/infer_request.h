/* A ModelInferRequest, as a call of the service. Both steps raise. */
#pragma once

#include "grpc_service.pb-c.h"
#include "server/service/protocol.h"

typedef struct {
    const Inference__ModelInferRequest *fields; /* all but raw_input_contents */
    VEC(String) raw;                            /* which stay where they are */
} InferRequest;

InferRequest infer_request_unpack(Arena *arena, String bytes);
void infer_request_read(const InferRequest *request, ProtocolCall *call);
