#include "ir/onnx/protobuf.h"

#include "ir/support/error.h"

enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5, TYPE_BITS = 3 };

typedef struct {
    ProtobufCAllocator memory;
    size_t wanted;
    void *given;
    Error *failure;
    bool failed;
} Unpacking;

static void allocate_or_raise(void *context)
{
    Unpacking *unpacking = context;
    unpacking->given = unpacking->memory.alloc(unpacking->memory.allocator_data, unpacking->wanted);
}

static void *allocate(void *context, size_t bytes)
{
    Unpacking *unpacking = context;
    unpacking->wanted = bytes;
    unpacking->given = NULL;
    unpacking->failed |= !attempt(allocate_or_raise, unpacking, unpacking->failure);
    return unpacking->given;
}

static void release(void *context, void *piece)
{
    const ProtobufCAllocator *memory = &((Unpacking *)context)->memory;
    if (memory->free)
        memory->free(memory->allocator_data, piece);
}

void *protobuf_unpack(const ProtobufCMessageDescriptor *kind, String bytes,
                      ProtobufCAllocator memory)
{
    Error failure;
    Unpacking unpacking = {memory, .failure = &failure};
    ProtobufCAllocator allocator = {allocate, release, &unpacking};
    void *message =
        protobuf_c_message_unpack(kind, &allocator, bytes.length, (const uint8_t *)bytes.bytes);
    if (unpacking.failed)
        raise_again(&failure);
    return message;
}

static bool read_varint(String *rest, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < rest->length; i++) {
        uint8_t byte = (uint8_t)rest->bytes[i];
        *value |= i < 10 ? (uint64_t)(byte & 0x7f) << 7 * i : 0;
        if (byte < 0x80) {
            *rest = (String){rest->bytes + i + 1, rest->length - i - 1};
            return true;
        }
    }
    return false;
}

FieldOutcome protobuf_next_field(String *rest, ProtobufField *field)
{
    uint64_t tag, value = 0;
    if (rest->length == 0)
        return FIELD_NONE_LEFT;
    if (!read_varint(rest, &tag))
        return FIELD_CUT_SHORT;
    uint64_t type = tag % (1 << TYPE_BITS);
    uint64_t fixed = type == FIXED_64 ? 8 : type == FIXED_32 ? 4 : 0;
    if (!fixed && type != VARINT && type != DELIMITED)
        return FIELD_MALFORMED;
    if (!fixed && !read_varint(rest, &value))
        return FIELD_CUT_SHORT;
    uint64_t length = type == DELIMITED ? value : fixed;
    if (length > rest->length)
        return FIELD_CUT_SHORT;
    *field = (ProtobufField){tag >> TYPE_BITS, type == DELIMITED, {rest->bytes, length}};
    *rest = (String){rest->bytes + length, rest->length - length};
    return FIELD_READ;
}

static char *write_varint(char *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (char)(value | 0x80);
    *out++ = (char)value;
    return out;
}

char *protobuf_write_prefix(char *out, uint32_t number, size_t length)
{
    return write_varint(write_varint(out, (uint64_t)number << TYPE_BITS | DELIMITED), length);
}
