#include "server/grpc/methods/infer_request.h"

#include <string.h>

#include "ir/support/stop.h"
#include "ir/value/tensor_bytes.h"
#include "server/codec/tensor_json.h"
#include "server/grpc/methods/contents.h"
#include "server/grpc/methods/message.h"

enum { RAW_INPUT_CONTENTS = 7 };

static bool is_raw(const ProtobufField *field)
{
    return field->number == RAW_INPUT_CONTENTS && field->is_delimited;
}

static String without_raw(Arena *arena, String bytes, size_t length)
{
    char *others = arena_uncleared(arena, length), *out = others;
    ProtobufField field;
    for (const char *at = bytes.bytes; protobuf_next_field(&bytes, &field) == FIELD_READ;
         at = bytes.bytes)
        out = is_raw(&field) ? out : mempcpy(out, at, (size_t)(bytes.bytes - at));
    return (String){others, length};
}

/* The library would copy the raw contents, so it is given only the other fields. Clients put those
 * first. */
InferRequest infer_request_unpack(Arena *arena, String bytes)
{
    const ProtobufCMessageDescriptor *kind = &inference__model_infer_request__descriptor;
    InferRequest request = {0};
    String others = {bytes.bytes, 0};
    bool others_are_first = true;
    for (String rest = bytes; rest.length > 0;) {
        size_t before = rest.length;
        ProtobufField field;
        stop_check(1);
        if (protobuf_next_field(&rest, &field) != FIELD_READ)
            message_malformed(kind);
        if (is_raw(&field)) {
            vec_push(arena, &request.raw, field.contents);
        } else {
            others.length += before - rest.length;
            others_are_first = request.raw.count == 0;
        }
    }
    request.fields = message_unpack(
        arena, kind, others_are_first ? others : without_raw(arena, bytes, others.length));
    return request;
}

#define HAS_KIND(parameter, kind)                         \
    ((parameter) && (parameter)->parameter_choice_case == \
                        INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_##kind##_PARAM)

static bool parameter_bool(const char *key, const Inference__InferParameter *value)
{
    require(HAS_KIND(value, BOOL), "%s: expected a bool_param", key);
    return value->bool_param;
}

static int64_t parameter_int(const char *key, const Inference__InferParameter *value)
{
    if (HAS_KIND(value, UINT64))
        return (int64_t)MIN(value->uint64_param, INT64_MAX);
    require(HAS_KIND(value, INT64), "%s: expected an int64_param", key);
    return value->int64_param;
}

static const char *parameter_string(const char *key, const Inference__InferParameter *value)
{
    require(HAS_KIND(value, STRING), "%s: expected a string_param", key);
    return value->string_param;
}

static void refuse_shared_memory(const char *key, const char *what)
{
    if (strcmp(key, "shared_memory_region") == 0)
        raise_error(ERR_UNSUPPORTED, "%s: shared memory is not supported", what);
}

static void read_sequence_id(SequenceTag *tag, const Inference__InferParameter *value)
{
    *tag = (SequenceTag){.starts = tag->starts, .ends = tag->ends};
    if (HAS_KIND(value, STRING)) {
        tag->text = (String){unless_empty(value->string_param), strlen(value->string_param)};
        return;
    }
    require(HAS_KIND(value, INT64) || HAS_KIND(value, UINT64),
            "sequence_id: expected an int64_param, a uint64_param or a string_param");
    /* Triton's protocol has only the signed one for ids, which are unsigned. */
    tag->number = HAS_KIND(value, INT64) ? (uint64_t)value->int64_param : value->uint64_param;
}

static void read_parameter(ProtocolCall *call, const char *key,
                           const Inference__InferParameter *value)
{
    refuse_shared_memory(key, "parameters");
    if (strcmp(key, "timeout") == 0)
        call->timeout_us = parameter_int(key, value);
    else if (strcmp(key, "adapter") == 0)
        call->adapter = parameter_string(key, value);
    else if (strcmp(key, "sequence_id") == 0)
        read_sequence_id(&call->sequence, value);
    else if (strcmp(key, "sequence_start") == 0)
        call->sequence.starts = parameter_bool(key, value);
    else if (strcmp(key, "sequence_end") == 0)
        call->sequence.ends = parameter_bool(key, value);
}

static void read_input(const InferRequest *request, size_t index, ProtocolCall *call)
{
    const Inference__ModelInferRequest__InferInputTensor *input = request->fields->inputs[index];
    const char *what = arena_printf(call->arena, "input '%s'", input->name);
    for (size_t i = 0; i < input->n_parameters; i++)
        refuse_shared_memory(input->parameters[i]->key, what);
    DType dtype = dtype_from_text(input->datatype, what);
    const Port *port = protocol_input(call, input->name, dtype);
    protocol_check_dtype(port, dtype, what);
    Shape shape = shape_from_ints((Ints){input->shape, (int64_t)input->n_shape}, false, what);
    Tensor tensor;
    if (request->raw.count == 0) {
        tensor = tensor_from_contents(call->arena, dtype, &shape, input->contents, what);
    } else {
        require(contents_count(input->contents) == 0,
                "%s has contents, but the request has raw_input_contents; use one or the other",
                what);
        require(index < (size_t)request->raw.count,
                "%s has no entry in raw_input_contents, which holds only %d", what,
                request->raw.count);
        tensor = tensor_from_bytes(call->arena, dtype, &shape, request->raw.items[index], what);
    }
    protocol_add_input(call, port, tensor, what);
}

static void read_output(const Inference__ModelInferRequest__InferRequestedOutputTensor *output,
                        ProtocolCall *call)
{
    int64_t top_count = 0;
    for (size_t i = 0; i < output->n_parameters; i++) {
        const char *key = output->parameters[i]->key;
        refuse_shared_memory(key, output->name);
        if (strcmp(key, "classification") == 0)
            top_count = parameter_int(key, output->parameters[i]->value);
    }
    protocol_add_output(call, output->name, top_count);
}

void infer_request_read(const InferRequest *request, ProtocolCall *call)
{
    const Inference__ModelInferRequest *fields = request->fields;
    for (size_t i = 0; i < fields->n_parameters; i++)
        read_parameter(call, fields->parameters[i]->key, fields->parameters[i]->value);
    require(call->timeout_us >= 0, "timeout: expected microseconds from 0");
    for (size_t i = 0; i < fields->n_inputs; i++)
        read_input(request, i, call);
    for (size_t i = 0; i < fields->n_outputs; i++)
        read_output(fields->outputs[i], call);
    if (fields->n_outputs == 0)
        protocol_add_default_outputs(call);
}
