/* Decodes a method's request and encodes its reply, in the job's arena. All of this raises. */
#pragma once

#include "config/json/json.h"
#include "grpc_service.pb-c.h"
#include "ir/onnx/protobuf.h"
#include "server/grpc/method.h"

#define INFERENCE_METHOD(name) "/inference.GRPCInferenceService/" name

_Noreturn void message_malformed(const ProtobufCMessageDescriptor *kind);

/* Its strings are UTF-8 and hold no NUL. Time and memory are linear in the bytes. */
void *message_unpack(Arena *arena, const ProtobufCMessageDescriptor *kind, String bytes);

static inline void *message_request(Message *message, const ProtobufCMessageDescriptor *kind)
{
    return message_unpack(&message->job.arena, kind, message->bytes);
}

/* An absent string arrives as an empty one. */
static inline const char *unless_empty(const char *text)
{
    return *text ? text : NULL;
}

/* Each of these adds to the reply. */

void message_reply(Message *message, const ProtobufCMessage *reply);

/* The keys are the names of fields, and a map is an object. What the message has no place for is
 * left out. */
void message_reply_json(Message *message, const ProtobufCMessageDescriptor *kind,
                        const json_t *reply);

/* What comes before the contents of a delimited field. */
String field_prefix(Arena *arena, uint32_t number, size_t length);
