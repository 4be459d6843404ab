#include "ir/onnx/wire.h"

#include "ir/onnx/protobuf.h"
#include "ir/support/formats.h"
#include "ir/support/ledger.h"

enum {
    SMALLEST_BLOCK = 64 << 10,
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
    wire->budget.limit = BYTES_FOR_ANY_FILE + UNPACKED_BYTES_PER_BYTE * file_bytes;
    wire->budget.kind = ERR_TOO_LARGE;
    wire->budget.parent = &all_models;
    wire->arena = arena_child(arena);
    wire->arena->budget = &wire->budget;
    return wire;
}

static void *allocate(void *context, size_t bytes)
{
    Wire *wire = context;
    if (bytes < SMALLEST_BLOCK)
        return arena_zeroed(wire->arena, bytes, 1);
    WireBlock *block = ARENA_NEW(wire->arena, WireBlock, 1);
    arena_defer(wire->arena, free_block, block);
    budget_take(&all_models, bytes);
    *block = (WireBlock){block_alloc(bytes), bytes};
    if (!block->memory)
        raise_error(ERR_NO_MEMORY, "out of memory: could not allocate %zu bytes", bytes);
    map_put(wire->arena, &wire->blocks, block->memory, block);
    return block->memory;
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
    return protobuf_unpack(kind, (String){bytes, length},
                           (ProtobufCAllocator){allocate, release, wire});
}

const void *wire_nested(Wire *wire, const ProtobufCMessageDescriptor *kind,
                        const ProtobufCBinaryData *field)
{
    const void *message = unpack(wire, kind, field->data, field->len);
    require(message, "the file is damaged: a nested %s does not parse", kind->short_name);
    return message;
}

/* Whether the bytes start as a model does and stop inside one of its fields. */
static bool is_cut_short(const char *bytes, size_t length)
{
    enum { IR_VERSION_TAG = 1 << 3 };
    String rest = {bytes, length};
    ProtobufField field;
    FieldOutcome outcome = bytes[0] == IR_VERSION_TAG ? FIELD_READ : FIELD_MALFORMED;
    while (outcome == FIELD_READ)
        outcome = protobuf_next_field(&rest, &field);
    return outcome == FIELD_CUT_SHORT;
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
