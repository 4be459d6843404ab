/* Protobuf messages in bounded memory. */
#pragma once

#include "ir/support/containers.h"
#include "onnx.pb-c.h"

typedef struct {
    Arena *arena;
    Budget budget;
    Map blocks; /* large fields, which weights may take over */
} Wire;

/* All that is unpacked dies with `arena`. */
Wire *wire_new(Arena *arena, size_t file_bytes);

/* These raise, saying what the bytes are if they are not what was expected. */
const Onnx__Model *wire_model(Wire *wire, const void *bytes, size_t length);
const void *wire_nested(Wire *wire, const ProtobufCMessageDescriptor *kind,
                        const ProtobufCBinaryData *field);

/* Hands over the field's bytes if they are a block of their own and nobody has taken it. */
bool wire_take_block(Wire *wire, const ProtobufCBinaryData *field);

/* Absent strings are NULL. */
static inline const char *or_empty(const char *text)
{
    return text ? text : "";
}
