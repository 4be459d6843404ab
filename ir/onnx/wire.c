#include "ir/onnx/wire.h"

#include "ir/support/formats.h"
#include "ir/support/ledger.h"

enum {
    SMALLEST_BLOCK = 64 << 10,
    /* An honest file of unpacked lists comes to about 40 times its size; one of nothing but empty
     * messages to 150. */
    BYTES_PER_FILE_BYTE = 64,
    BYTES_FOR_ANY_FILE = 32 << 20,
};

typedef struct {
    void *memory; /* NULL once freed or taken */
    size_t bytes;
} WireBlock;

static void *give_up(WireBlock *block)
{
    void *memory = block->memory;
    budget_return(&all_models, block->bytes);
    *block = (WireBlock){0};
    return memory;
}

static void free_block(void *context)
{
    size_t bytes = ((WireBlock *)context)->bytes;
    block_free(give_up(context), bytes);
}

Wire *wire_new(Arena *arena, size_t file_bytes)
{
    Wire *wire = ARENA_NEW(arena, Wire, 1);
    wire->budget.what = "parsing a file of this size";
    wire->budget.limit = BYTES_FOR_ANY_FILE + BYTES_PER_FILE_BYTE * file_bytes;
    wire->budget.kind = ERR_TOO_LARGE;
    wire->budget.parent = &all_models;
    wire->arena = arena_child(arena);
    wire->arena->budget = &wire->budget;
    return wire;
}

typedef struct {
    Wire *wire;
    size_t bytes;
    void *memory;
} Request;

static void allocate_or_raise(void *context)
{
    Request *request = context;
    Wire *wire = request->wire;
    if (request->bytes < SMALLEST_BLOCK) {
        request->memory = arena_zeroed(wire->arena, request->bytes, 1);
        return;
    }
    WireBlock *block = ARENA_NEW(wire->arena, WireBlock, 1);
    arena_defer(wire->arena, free_block, block);
    budget_take(&all_models, request->bytes);
    *block = (WireBlock){block_alloc(request->bytes), request->bytes};
    if (!block->memory)
        raise_error(ERR_NO_MEMORY, "out of memory: could not allocate %zu bytes", request->bytes);
    map_put(wire->arena, &wire->blocks, block->memory, block);
    request->memory = block->memory;
}

static void *allocate(void *context, size_t bytes)
{
    Request request = {context, bytes};
    request.wire->failed |= !attempt(allocate_or_raise, &request, &request.wire->failure);
    return request.memory;
}

static void release(void *context, void *memory)
{
    WireBlock *block = memory ? map_get(&((Wire *)context)->blocks, memory) : NULL;
    if (block)
        free_block(block);
}

bool wire_take_block(Wire *wire, const ProtobufCBinaryData *field)
{
    WireBlock *block = field->data ? map_get(&wire->blocks, field->data) : NULL;
    if (!block || !block->memory || block->bytes != field->len)
        return false;
    give_up(block);
    return true;
}

static const void *unpack(Wire *wire, const ProtobufCMessageDescriptor *kind, const void *bytes,
                          size_t length)
{
    ProtobufCAllocator allocator = {allocate, release, wire};
    const void *message = protobuf_c_message_unpack(kind, &allocator, length, bytes);
    if (wire->failed)
        raise_again(&wire->failure);
    return message;
}

const void *wire_nested(Wire *wire, const ProtobufCMessageDescriptor *kind,
                        const ProtobufCBinaryData *field)
{
    const void *message = unpack(wire, kind, field->data, field->len);
    require(message, "the file is damaged: a nested %s does not parse", kind->short_name);
    return message;
}

static bool read_varint(const uint8_t **next, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; *next < end; shift += 7) {
        uint8_t byte = *(*next)++;
        *value |= shift < 64 ? (uint64_t)(byte & 0x7f) << shift : 0;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Whether the bytes start as a model does and stop inside one of its fields. */
static bool is_cut_short(const uint8_t *next, size_t length)
{
    enum { VARINT = 0, DELIMITED = 2, IR_VERSION_TAG = 1 << 3 | VARINT };
    if (next[0] != IR_VERSION_TAG)
        return false;
    for (const uint8_t *end = next + length; next < end;) {
        uint64_t tag, value;
        if (!read_varint(&next, end, &tag))
            return true;
        if (tag % 8 != VARINT && tag % 8 != DELIMITED)
            return false;
        if (!read_varint(&next, end, &value))
            return true;
        if (tag % 8 == DELIMITED && value > (uint64_t)(end - next))
            return true;
        next += tag % 8 == DELIMITED ? value : 0;
    }
    return false;
}

const Onnx__Model *wire_model(Wire *wire, const void *bytes, size_t length)
{
    require(length > 0, "not an ONNX model: the file is empty");
    const Onnx__Model *model = unpack(wire, &onnx__model__descriptor, bytes, length);
    if (model && model->graph)
        return model;
    const Format *format = format_of(bytes, length);
    require(!format, "not an ONNX model: the file is %s%s", format->name,
            format->for_model ? format->for_model : "");
    require(*(const char *)bytes != '{', "not an ONNX model: the file is JSON text");
    require(!is_cut_short(bytes, length), "the file is truncated: it ends after %zu bytes, mid-way",
            length);
    require(!model, "not an ONNX model, or a truncated one: the file has no graph");
    raise_error(ERR_INVALID, "not an ONNX model, or a damaged one: the file is not valid protobuf");
}
