/* What protobuf-c lacks, for any message: an allocator that may raise, and fields in place. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "ir/support/string.h"

/* An honest message of unpacked lists comes to about 40 times its size; one of nothing but empty
 * messages to 150. */
enum { UNPACKED_BYTES_PER_BYTE = 64 };

/* NULL if the bytes do not parse. What `memory.alloc` raises is raised again once the library has
 * returned. `memory.free` may be NULL. */
void *protobuf_unpack(const ProtobufCMessageDescriptor *kind, String bytes,
                      ProtobufCAllocator memory);

typedef struct {
    uint64_t number;
    bool is_delimited; /* a string, bytes, a message or a packed list */
    String contents;   /* if it is */
} ProtobufField;

typedef enum { FIELD_READ, FIELD_NONE_LEFT, FIELD_CUT_SHORT, FIELD_MALFORMED } FieldOutcome;

/* Takes the first field off `rest`. */
FieldOutcome protobuf_next_field(String *rest, ProtobufField *field);

/* Writes what comes before a delimited field's contents, and returns its end. */
char *protobuf_write_prefix(char *out, uint32_t number, size_t length);
enum { MAX_FIELD_PREFIX = 15 };
