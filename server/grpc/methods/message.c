#include "server/grpc/methods/message.h"

#include <string.h>

#include "ir/support/stop.h"
#include "ir/support/utf8.h"
#include "server/codec/document.h"

enum { BYTES_FOR_ANY_MESSAGE = 64 << 10, LAST_FIELD_NUMBER = (1 << 29) - 1 };

typedef struct {
    Arena *arena;
    size_t left;
} Allowance;

/* Nothing is given back. So this also bounds the time that the library spends in joining the lists
 * of a field that comes again and again. */
static void *allocate(void *context, size_t bytes)
{
    Allowance *allowance = context;
    if (bytes > allowance->left)
        raise_error(ERR_TOO_LARGE, "the message would take over %d times its size to decode",
                    UNPACKED_BYTES_PER_BYTE);
    allowance->left -= bytes;
    stop_check((int64_t)bytes);
    return arena_uncleared(allowance->arena, bytes);
}

/* protobuf-c would take any number for a field and any bytes for a string, and end that at a NUL.
 */
static void check_fields(const ProtobufCMessageDescriptor *kind, String bytes)
{
    while (bytes.length > 0) {
        ProtobufField sent;
        if (protobuf_next_field(&bytes, &sent) != FIELD_READ || sent.number == 0 ||
            sent.number > LAST_FIELD_NUMBER)
            message_malformed(kind);
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(kind, (unsigned)sent.number);
        String text = sent.contents;
        stop_check(1);
        if (!known || !sent.is_delimited)
            continue;
        if (known->type == PROTOBUF_C_TYPE_MESSAGE)
            check_fields(known->descriptor, sent.contents);
        else if (known->type == PROTOBUF_C_TYPE_STRING)
            require(utf8_valid(text.bytes, text.length) && !memchr(text.bytes, 0, text.length),
                    "%s.%s must be UTF-8 with no NUL", kind->short_name, known->name);
    }
}

void message_malformed(const ProtobufCMessageDescriptor *kind)
{
    raise_coded(ERR_INVALID, MALFORMED_MESSAGE, "the message is not a valid %s", kind->name);
}

void *message_unpack(Arena *arena, const ProtobufCMessageDescriptor *kind, String bytes)
{
    Allowance allowance = {arena, BYTES_FOR_ANY_MESSAGE + UNPACKED_BYTES_PER_BYTE * bytes.length};
    void *message = protobuf_unpack(kind, bytes, (ProtobufCAllocator){allocate, NULL, &allowance});
    if (!message)
        message_malformed(kind);
    check_fields(kind, bytes);
    return message;
}

void message_reply(Message *message, const ProtobufCMessage *reply)
{
    Arena *arena = &message->job.arena;
    uint8_t *bytes = arena_uncleared(arena, protobuf_c_message_get_packed_size(reply));
    size_t length = protobuf_c_message_pack(reply, bytes);
    vec_push(arena, &message->reply, (String){(const char *)bytes, length});
}

String field_prefix(Arena *arena, uint32_t number, size_t length)
{
    char *prefix = arena_uncleared(arena, MAX_FIELD_PREFIX);
    return (String){prefix, (size_t)(protobuf_write_prefix(prefix, number, length) - prefix)};
}

static ProtobufCMessage *message_from_json(const ProtobufCMessageDescriptor *kind,
                                           const json_t *object);

#define PUT(type, value) ((char *)mempcpy(out, &(type){value}, sizeof(type)))

/* Writes one value as the generated structs hold it, and returns its end. One of another kind
 * becomes the field's default. */
static char *put_value(char *out, const ProtobufCFieldDescriptor *field, const json_t *value)
{
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    json_int_t integer = json_integer_value(value);
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        return PUT(void *, message_from_json(field->descriptor, value));
    case PROTOBUF_C_TYPE_STRING:
        return PUT(const char *, text);
    case PROTOBUF_C_TYPE_ENUM: {
        const ProtobufCEnumValue *named =
            protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, text);
        return PUT(int, named ? named->value : 0);
    }
    case PROTOBUF_C_TYPE_BOOL:
        return PUT(protobuf_c_boolean, json_is_true(value));
    case PROTOBUF_C_TYPE_FLOAT:
        return PUT(float, (float)json_number_value(value));
    case PROTOBUF_C_TYPE_INT32:
        return PUT(int32_t, (int32_t)MIN(integer, INT32_MAX));
    case PROTOBUF_C_TYPE_UINT32:
        return PUT(uint32_t, (uint32_t)MIN(integer, UINT32_MAX));
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_UINT64:
        return PUT(int64_t, integer);
    default:
        raise_error(ERR_INTERNAL, "the field '%s' cannot be made from JSON", field->name);
    }
}

static json_t *map_entries(json_t *object)
{
    json_t *entries = json_array(), *value;
    const char *key;
    json_object_foreach(object, key, value)
        json_add(entries, json_pack("{ss sO}", "key", key, "value", value));
    return entries;
}

static void put_field(char *message, const ProtobufCFieldDescriptor *field, json_t *value)
{
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        put_value(message + field->offset, field, value);
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            memcpy(message + field->quantifier_offset, &field->id, sizeof field->id);
        return;
    }
    const json_t *list = json_is_object(value) ? map_entries(value) : value;
    size_t count = json_array_size(list);
    char *items = arena_zeroed(json_arena(), count, sizeof(int64_t)); /* none is larger */
    memcpy(message + field->offset, &items, sizeof items);
    memcpy(message + field->quantifier_offset, &count, sizeof count);
    for (size_t i = 0; i < count; i++)
        items = put_value(items, field, json_array_get(list, i));
}

static ProtobufCMessage *message_from_json(const ProtobufCMessageDescriptor *kind,
                                           const json_t *object)
{
    void *message = arena_uncleared(json_arena(), kind->sizeof_message);
    protobuf_c_message_init(kind, message);
    for (unsigned i = 0; i < kind->n_fields; i++) {
        json_t *value = json_object_get(object, kind->fields[i].name);
        if (value && !json_is_null(value))
            put_field(message, &kind->fields[i], value);
    }
    return message;
}

void message_reply_json(Message *message, const ProtobufCMessageDescriptor *kind,
                        const json_t *reply)
{
    /* By way of its text, which opens the splices in it. */
    size_t length;
    const char *text = document_write(reply, 0, &length);
    json_error_t error;
    const json_t *plain = json_loadb(text, length, JSON_ALLOW_NUL, &error);
    if (!plain)
        raise_error(ERR_INTERNAL, "cannot encode a %s: %s", kind->name, error.text);
    message_reply(message, message_from_json(kind, plain));
}
