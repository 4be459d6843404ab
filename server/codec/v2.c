#include "server/codec/v2.h"

#include <inttypes.h>
#include <string.h>

#include "ir/value/tensor_bytes.h"
#include "server/codec/items_json.h"

typedef struct {
    V2Request request;
    String binary; /* what is left of it */
} Reading;

static const Value *parameters_of(const Value *object, const char *what)
{
    const Value *parameters = field(object, "parameters");
    if (parameters && field(value_object(parameters, what), "shared_memory_region"))
        raise_error(ERR_UNSUPPORTED, "%s: shared memory is not supported", what);
    return parameters;
}

static String take_bytes(Reading *reading, int64_t size, const char *what)
{
    String *binary = &reading->binary;
    require(size >= 0 && (uint64_t)size <= binary->length,
            "%s: binary_data_size is %" PRId64
            ", but %zu bytes are left after the JSON; is " V2_HEADER_LENGTH " right?",
            what, size, binary->length);
    String bytes = {binary->bytes, (size_t)size};
    *binary = (String){bytes.bytes + size, binary->length - bytes.length};
    return bytes;
}

static void read_input(Reading *reading, const Value *input)
{
    ProtocolCall *call = &reading->request.call;
    value_object(input, "an input");
    const char *name = value_string(field_required(input, "name", "an input"), "an input's name");
    const char *what = arena_printf(json_arena(), "input '%s'", name);
    DType dtype = dtype_from_json(field_required(input, "datatype", what), what);
    const Port *port = protocol_input(call, name, dtype);
    protocol_check_dtype(port, dtype, what);
    Shape shape = shape_from_json(field_required(input, "shape", what), false, what);
    const Value *data = field(input, "data");
    const Value *size = field(parameters_of(input, what), "binary_data_size");
    require(!data != !size, "%s: expected exactly one of 'data' and 'binary_data_size'", what);
    Tensor tensor = data
                        ? tensor_from_data(data, dtype, &shape, what)
                        : tensor_from_bytes(json_arena(), dtype, &shape,
                                            take_bytes(reading, value_int(size, what), what), what);
    String *images = data && protocol_is_image(port) ? tensor.data : NULL;
    for (int64_t i = 0; images && i < tensor_count(&tensor); i++)
        images[i] = image_bytes(images[i], "input 'image', which in JSON is base64");
    protocol_add_input(call, port, tensor, what);
}

static void add_default_outputs(V2Request *request, bool binary)
{
    protocol_add_default_outputs(&request->call);
    while (request->are_binary.count < request->call.outputs.count)
        vec_push(json_arena(), &request->are_binary, binary);
}

static void read_output(V2Request *request, const Value *output, bool binary)
{
    value_object(output, "an output");
    const char *name =
        value_string(field_required(output, "name", "an output"), "an output's name");
    const Value *parameters = parameters_of(output, name);
    protocol_add_output(&request->call, name, field_int(parameters, "classification", 0));
    vec_push(json_arena(), &request->are_binary, field_bool(parameters, "binary_data", binary));
}

static SequenceTag read_sequence(const Value *parameters)
{
    SequenceTag tag = {.starts = field_bool(parameters, "sequence_start", false),
                       .ends = field_bool(parameters, "sequence_end", false)};
    const Value *id = field(parameters, "sequence_id");
    if (id && id->kind == VALUE_STRING)
        tag.text = value_bytes(id, "sequence_id");
    else if (id)
        tag.number = value_unsigned(id, "sequence_id");
    return tag;
}

static void read_header(Reading *reading, const Value *header)
{
    V2Request *request = &reading->request;
    request->id = field_string(header, "id", NULL);
    const Value *parameters = parameters_of(header, "parameters");
    request->call.timeout_us = field_int(parameters, "timeout", 0);
    require(request->call.timeout_us >= 0, "timeout: expected microseconds from 0");
    request->call.adapter = field_string(parameters, "adapter", NULL);
    if (request->call.served->sequences) /* other models let these be anything */
        request->call.sequence = read_sequence(parameters);
    bool binary = field_bool(parameters, "binary_data_output", false);

    Values inputs = value_list(field(header, "inputs"), "inputs");
    Values outputs = value_list(field(header, "outputs"), "outputs");
    for (int i = 0; i < inputs.count; i++)
        read_input(reading, &inputs.items[i]);
    require(reading->binary.length == 0, "%zu bytes after the JSON belong to no input",
            reading->binary.length);
    for (int i = 0; i < outputs.count; i++)
        read_output(request, &outputs.items[i], binary);
    if (outputs.count == 0)
        add_default_outputs(request, binary);
}

/* The whole body is the one input, and its size gives the one unknown dimension. */
static void read_raw(Reading *reading)
{
    ProtocolCall *call = &reading->request.call;
    const ServedModel *served = call->served;
    require(served->inputs.count == 1, "a raw body needs a model with one input, and '%s' has %d",
            served->name, served->inputs.count);
    const Port *port = protocol_input(call, served->inputs.items[0].port->name, DT_UNDEFINED);
    const char *what = arena_printf(json_arena(), "input '%s'", port->name);
    DType dtype = port->type.dtype;
    Shape shape = served->inputs.items[0].shape;
    shape = shape.rank == UNKNOWN_RANK ? SHAPE(UNKNOWN_DIM) : shape;
    int64_t *unknown = NULL;
    for (int i = 0; i < shape.rank; i++) {
        if (shape.dims[i] >= 0)
            continue;
        shape.dims[i] = 1;
        if (i == 0 && served->config->max_batch_size > 0)
            continue;
        require(!unknown, "%s has several free dimensions, so a raw body cannot give its shape",
                what);
        unknown = &shape.dims[i];
    }
    require(dtype != DT_UNDEFINED && shape_fits(&shape), "%s cannot be a raw body", what);
    String *bytes = &reading->binary;
    Tensor tensor = {dtype, shape, arena_copy(json_arena(), bytes, 1, sizeof *bytes)};
    if (dtype == DT_STRING) {
        require(shape_count(&shape) == 1, "%s holds several strings, and a raw body is one", what);
    } else {
        if (unknown)
            *unknown = (int64_t)(bytes->length / MAX(tensor_bytes(&tensor), 1));
        tensor = tensor_from_bytes(json_arena(), dtype, &shape, *bytes, what);
    }
    protocol_add_input(call, port, tensor, what);
    add_default_outputs(&reading->request, true);
}

V2Request v2_request_read(const ServedModel *served, String body, const char *header_length)
{
    int64_t length = (int64_t)body.length;
    require(!header_length ||
                (parse_count(header_length, &length) && (size_t)length <= body.length),
            V2_HEADER_LENGTH " is '%.40s', but the body has %zu bytes", header_length, body.length);
    Reading reading = {{{json_arena(), served}},
                       {body.bytes + length, body.length - (size_t)length}};
    if (header_length && length == 0) {
        read_raw(&reading);
        return reading.request;
    }
    const char *text = reading.binary.length == 0
                           ? body.bytes
                           : arena_string(json_arena(), body.bytes, (size_t)length);
    read_header(&reading, value_object(document_parse(text, (size_t)length), "the body"));
    return reading.request;
}

V2Reply v2_reply_write(const V2Request *request, const Answer *answer)
{
    const ServedModel *served = request->call.served;
    json_t *header = json_object(), *outputs = json_array();
    json_put(header, "model_name", json_text(served->name));
    json_put(header, "model_version", json_text(served->version));
    if (request->id && *request->id)
        json_put(header, "id", json_text(request->id));
    json_put(header, "outputs", outputs);

    VEC(Tensor) binaries = {0};
    size_t binary_size = 0;
    for (int i = 0; i < answer->output_count; i++) {
        const char *name = answer->outputs[i].name;
        Tensor tensor = protocol_output(&request->call, answer, i);
        json_t *output = json_object();
        json_add(outputs, output);
        json_put(output, "name", json_text(name));
        type_to_json(output, &(Type){tensor.dtype, tensor.shape}, NULL);
        if (!request->are_binary.items[i]) {
            json_put(output, "data", tensor_data_to_json(&tensor, ENCODING_DATA, name));
            continue;
        }
        size_t size = tensor_wire_size(&tensor);
        json_put(output, "parameters", json_pack("{sI}", "binary_data_size", (json_int_t)size));
        vec_push(json_arena(), &binaries, tensor);
        binary_size += size;
    }
    size_t length;
    char *body = document_write(header, binary_size, &length), *end = body + length;
    for (int i = 0; i < binaries.count; i++)
        end = tensor_write_bytes(end, &binaries.items[i]);
    return (V2Reply){{body, length + binary_size}, binary_size > 0 ? length : 0};
}
