/* ModelInfer and ModelStreamInfer. */
#include <string.h>

#include "ir/support/stop.h"
#include "ir/support/utf8.h"
#include "ir/value/tensor_bytes.h"
#include "server/grpc/methods/infer_request.h"
#include "server/grpc/methods/message.h"
#include "server/models/registry.h"

/* The fields that are read or written in place. */
enum { REQUEST_ID = 3, RESPONSE_ID = 3, RAW_OUTPUT_CONTENTS = 6 };
enum { STREAM_ERROR_MESSAGE = 1, STREAM_INFER_RESPONSE = 2 };

enum { MOST_FIELDS_SEARCHED = 1 << 12 };

typedef Inference__ModelInferResponse__InferOutputTensor OutputTensor;

typedef struct {
    Message *message;
    char *id;
    Inference *inference;
    ProtocolCall call;
    bool is_queued;
} InferMessage;

static OutputTensor *describe(Arena *arena, const char *name, Tensor *tensor)
{
    OutputTensor output = INFERENCE__MODEL_INFER_RESPONSE__INFER_OUTPUT_TENSOR__INIT;
    output.name = (char *)json_string_value(json_text(name));
    output.datatype = (char *)dtype_name(tensor->dtype);
    output.n_shape = (size_t)tensor->shape.rank;
    output.shape = tensor->shape.dims;
    return arena_copy(arena, &output, 1, sizeof output);
}

static void add_header(const InferMessage *infer, Tensor *tensors)
{
    Arena *arena = infer->call.arena;
    const Answer *answer = &infer->inference->answer;
    Inference__ModelInferResponse header = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    header.model_name = (char *)json_string_value(json_text(infer->call.served->name));
    header.model_version = (char *)infer->call.served->version;
    header.id = infer->id;
    header.n_outputs = (size_t)answer->output_count;
    header.outputs = ARENA_NEW(arena, OutputTensor *, answer->output_count);
    for (int i = 0; i < answer->output_count; i++)
        header.outputs[i] = describe(arena, answer->outputs[i].name, &tensors[i]);

    Inference__InferParameter yes = INFERENCE__INFER_PARAMETER__INIT;
    yes.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_BOOL_PARAM;
    yes.bool_param = true;
    Inference__ModelInferResponse__ParametersEntry
        is_final = INFERENCE__MODEL_INFER_RESPONSE__PARAMETERS_ENTRY__INIT,
        *parameters[] = {&is_final};
    is_final.key = "triton_final_response";
    is_final.value = &yes;
    header.n_parameters = infer->message->method->streams;
    header.parameters = parameters;
    message_reply(infer->message, &header.base);
}

/* This is an output's only copy. It needs one, as it may lie in a batch's or the model's memory,
 * which the job lets go of before its reply is sent. */
static String raw_contents(Arena *arena, const Tensor *tensor)
{
    size_t size = tensor_wire_size(tensor);
    char *field = arena_uncleared(arena, MAX_FIELD_PREFIX + size);
    char *end = tensor_write_bytes(protobuf_write_prefix(field, RAW_OUTPUT_CONTENTS, size), tensor);
    return (String){field, (size_t)(end - field)};
}

static void reply_outputs(void *context)
{
    const InferMessage *infer = context;
    Message *message = infer->message;
    Arena *arena = infer->call.arena;
    const Answer *answer = &infer->inference->answer;
    Tensor *tensors = ARENA_NEW(arena, Tensor, answer->output_count);
    for (int i = 0; i < answer->output_count; i++)
        tensors[i] = protocol_output(&infer->call, answer, i);
    if (message->method->streams)
        vec_push(arena, &message->reply, (String){0});
    add_header(infer, tensors);
    for (int i = 0; i < answer->output_count; i++)
        vec_push(arena, &message->reply, raw_contents(arena, &tensors[i]));
    if (!message->method->streams)
        return;
    size_t length = 0;
    for (int i = 0; i < message->reply.count; i++)
        length += message->reply.items[i].length;
    message->reply.items[0] = field_prefix(arena, STREAM_INFER_RESPONSE, length);
}

typedef struct {
    Message *message;
    InferRequest *request;
} Unpacking;

static void unpack(void *context)
{
    const Unpacking *u = context;
    *u->request = infer_request_unpack(&u->message->job.arena, u->message->bytes);
}

static void model_infer(Message *message)
{
    Arena *arena = &message->job.arena;
    InferRequest request;
    stop_watch_during(message->job.deadline_ns, &message->job.cancelled, unpack,
                      &(Unpacking){message, &request});
    ServedModel *served = registry_find(arena, request.fields->model_name,
                                        unless_empty(request.fields->model_version));
    Inference *inference = inference_new(&message->job, served);
    InferMessage *infer = message->context = ARENA_NEW(arena, InferMessage, 1);
    *infer = (InferMessage){message, request.fields->id, inference, {arena, served}};
    infer_request_read(&request, &infer->call);
    protocol_submit(&infer->call, inference, reply_outputs, infer);
    infer->is_queued = true;
}

/* From the bytes, since a request may be refused before it is decoded. This is on a reactor. */
static String request_id(String bytes)
{
    String id = {"", 0};
    ProtobufField field;
    for (int i = 0; i < MOST_FIELDS_SEARCHED && protobuf_next_field(&bytes, &field) == FIELD_READ;
         i++)
        if (field.number == REQUEST_ID && field.is_delimited)
            id = field.contents;
    return utf8_valid(id.bytes, id.length) ? id : (String){"", 0};
}

static void append_prefix(Text *out, uint32_t number, size_t length)
{
    char prefix[MAX_FIELD_PREFIX];
    text_append(out, prefix, (size_t)(protobuf_write_prefix(prefix, number, length) - prefix));
}

static void append_field(Text *out, uint32_t number, Text *contents)
{
    append_prefix(out, number, contents->length);
    text_append(out, contents->bytes, contents->length);
    out->failed |= contents->failed;
    text_free(contents);
}

static bool reply_error(const Message *message, Text *out)
{
    /* A quick model runs without ever being queued. */
    const InferMessage *infer = message->context;
    if (message->wants_status && infer &&
        (infer->is_queued || infer->inference->timeline.started_ns))
        return false;
    const char *reason = message->job.error.message;
    String id = request_id(message->bytes);
    Text error = {0}, response = {0};
    utf8_append(&error, reason, strlen(reason));
    append_field(out, STREAM_ERROR_MESSAGE, &error);
    append_prefix(&response, RESPONSE_ID, id.length);
    text_append(&response, id.bytes, id.length);
    append_field(out, STREAM_INFER_RESPONSE, &response);
    return true;
}

static const Method methods[] = {
    {INFERENCE_METHOD("ModelInfer"), model_infer, METHOD_SMALL_MESSAGE},
    {INFERENCE_METHOD("ModelStreamInfer"), model_infer, METHOD_SMALL_MESSAGE, .streams = true,
     .reply_error = reply_error},
};

METHOD_GROUP(methods)
