#include "server/codec/v2.h"

#include <inttypes.h>
#include <string.h>

#include "server/codec/binary.h"
#include "server/codec/number.h"
#include "server/service/inference.h"

typedef struct {
    const ServedModel *served;
    V2Request request;
    String binary; /* what is left of it */
    int64_t rows;  /* of the first input with a batch dimension, or -1 */
} Reading;

static json_t *parameters_of(json_t *object, const char *what)
{
    json_t *parameters = field(object, "parameters");
    if (!parameters)
        return NULL;
    if (field(value_object(parameters, what), "shared_memory_region"))
        raise_error(ERR_UNSUPPORTED, "%s: shared memory is not supported", what);
    return parameters;
}

/* `to` with its unknown dimensions taken, in order, from `from` where `pattern` has unknown ones.
 * This is how a config's dims and reshape map onto each other. */
static void reshape_like(Tensor *tensor, const Shape *pattern, const Shape *to, bool batched,
                         const char *what)
{
    const Shape *from = &tensor->shape;
    require(from->rank == pattern->rank + batched, "%s has the shape %s, which its config lacks",
            what, SHAPE_TEXT(from));
    Shape shape = batched ? SHAPE(from->dims[0]) : SCALAR_SHAPE;
    for (int i = 0, source = 0; i < to->rank; i++) {
        while (to->dims[i] < 0 && source < pattern->rank && pattern->dims[source] >= 0)
            source++;
        bool is_mapped = to->dims[i] < 0 && source < pattern->rank;
        shape_append(&shape, is_mapped ? from->dims[batched + source++] : MAX(to->dims[i], 1));
    }
    require(shape_fits(&shape) && shape_count(&shape) == shape_count(from),
            "%s: the config reshapes %s to %s, which has another size", what, SHAPE_TEXT(from),
            SHAPE_TEXT(&shape));
    tensor->shape = shape;
}

static void check_batch(Reading *reading, const Shape *shape, const char *what)
{
    int64_t limit = reading->served->config->max_batch_size;
    require(shape->rank > 0, "%s has no batch dimension", what);
    require(shape->dims[0] <= limit,
            "%s has a batch of %" PRId64 ", and max_batch_size is %" PRId64, what, shape->dims[0],
            limit);
    require(reading->rows < 0 || reading->rows == shape->dims[0],
            "%s has a batch of %" PRId64 ", but an earlier input has %" PRId64, what,
            shape->dims[0], reading->rows);
    reading->rows = shape->dims[0];
}

static void add_input(Reading *reading, const Port *port, Tensor tensor, const char *what)
{
    const WirePort *wire = wire_port_find(&reading->served->inputs, port->name);
    const TensorConfig *config = wire ? wire->config : NULL;
    bool batched = reading->served->config->max_batch_size > 0;
    if (wire && batched)
        check_batch(reading, &tensor.shape, what);
    if (config && config->dims.rank != UNKNOWN_RANK &&
        !(tensor.shape.rank == 0 && port->type.shape.rank == 0)) {
        require(shape_compatible(&tensor.shape, &wire->shape), "%s has the shape %s, expected %s",
                what, SHAPE_TEXT(&tensor.shape), SHAPE_TEXT(&wire->shape));
        if (config->reshape.rank != UNKNOWN_RANK)
            reshape_like(&tensor, &config->dims, &config->reshape, batched, what);
    }
    /* Triton's clients know a scalar as [1]. */
    if (port->type.shape.rank == 0 && shape_equal(&tensor.shape, &SHAPE(1)))
        tensor.shape = SCALAR_SHAPE;
    vec_push(json_arena(), &reading->request.inputs, (NamedTensor){port->name, tensor});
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

static void require_tensor(DType dtype, const char *role, const char *name)
{
    if (dtype_in(dtype, CONTAINER_TYPES))
        raise_error(ERR_UNSUPPORTED, "%s '%s' is %s, which /v2 cannot carry; use /infer", role,
                    name, dtype == DT_MAP ? "a map" : "a sequence or an optional");
}

static void read_input(Reading *reading, json_t *input)
{
    value_object(input, "an input");
    const char *name = value_string(field_required(input, "name", "an input"), "an input's name");
    const Port *port = model_require_input(reading->served->model, name);
    require_tensor(port->type.dtype, "input", name);
    const char *what = arena_printf(json_arena(), "input '%s'", name);
    DType dtype = dtype_from_json(field_required(input, "datatype", what), what);
    require(dtype == port->type.dtype || port->type.dtype == DT_UNDEFINED,
            "%s has the datatype %s, expected %s", what, dtype_name(dtype),
            dtype_name(port->type.dtype));
    Shape shape = shape_from_json(field_required(input, "shape", what), false, what);
    json_t *data = field(input, "data");
    json_t *size = field(parameters_of(input, what), "binary_data_size");
    require(!data != !size, "%s: expected exactly one of 'data' and 'binary_data_size'", what);
    add_input(reading, port,
              data ? tensor_from_data(data, dtype, &shape, what)
                   : tensor_from_bytes(json_arena(), dtype, &shape,
                                       take_bytes(reading, value_int(size, what), what), what),
              what);
}

static void add_output(V2Request *request, const char *name, V2Output output)
{
    vec_push(json_arena(), &request->output_names, name);
    vec_push(json_arena(), &request->outputs, output);
}

static void add_all_outputs(Reading *reading, bool binary)
{
    const WirePorts *outputs = &reading->served->outputs;
    for (int i = 0; i < outputs->count; i++)
        add_output(&reading->request, outputs->items[i].port->name, (V2Output){binary});
}

static void read_output(Reading *reading, json_t *output, bool binary)
{
    value_object(output, "an output");
    const char *name =
        value_string(field_required(output, "name", "an output"), "an output's name");
    require_visible_output(reading->served->model, name);
    json_t *parameters = parameters_of(output, name);
    V2Output wanted = {field_bool(parameters, "binary_data", binary),
                       field_int(parameters, "classification", 0)};
    require(wanted.top_count >= 0, "output '%s': classification cannot be negative", name);
    add_output(&reading->request, name, wanted);
}

static void read_header(Reading *reading, json_t *header)
{
    V2Request *request = &reading->request;
    request->id = field_string(header, "id", NULL);
    json_t *parameters = parameters_of(header, "parameters");
    request->timeout_us = field_int(parameters, "timeout", 0);
    require(request->timeout_us >= 0, "timeout: expected microseconds from 0");
    bool binary = field_bool(parameters, "binary_data_output", false);

    json_t *inputs = field(header, "inputs"), *outputs = field(header, "outputs");
    inputs = inputs ? value_list(inputs, "inputs") : NULL;
    outputs = outputs ? value_list(outputs, "outputs") : NULL;
    for (size_t i = 0; i < json_array_size(inputs); i++)
        read_input(reading, json_array_get(inputs, i));
    require(reading->binary.length == 0, "%zu bytes after the JSON belong to no input",
            reading->binary.length);
    for (size_t i = 0; i < json_array_size(outputs); i++)
        read_output(reading, json_array_get(outputs, i), binary);
    if (request->outputs.count == 0)
        add_all_outputs(reading, binary);
}

/* The whole body is the one input, and its size gives the one unknown dimension. */
static void read_raw(Reading *reading)
{
    const ServedModel *served = reading->served;
    require(served->inputs.count == 1, "a raw body needs a model with one input, and '%s' has %d",
            served->name, served->inputs.count);
    const Port *port = served->inputs.items[0].port;
    require_tensor(port->type.dtype, "input", port->name);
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
    add_input(reading, port, tensor, what);
    add_all_outputs(reading, true);
}

V2Request v2_request_read(const ServedModel *served, String body, const char *header_length)
{
    int64_t length = (int64_t)body.length;
    require(!header_length ||
                (parse_count(header_length, &length) && (size_t)length <= body.length),
            V2_HEADER_LENGTH " is '%.40s', but the body has %zu bytes", header_length, body.length);
    Reading reading = {served, .binary = {body.bytes + length, body.length - (size_t)length},
                       .rows = -1};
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

static Tensor wire_output(const ServedModel *served, const NamedTensor *output, int64_t top_count)
{
    Tensor tensor = output->tensor;
    require_tensor(tensor.dtype, "output", output->name);
    const WirePort *wire = wire_port_find(&served->outputs, output->name);
    const TensorConfig *config = wire ? wire->config : NULL;
    bool batched = served->config->max_batch_size > 0;
    if (config && config->reshape.rank != UNKNOWN_RANK)
        reshape_like(&tensor, &config->reshape, &config->dims, batched, output->name);
    else if (config && tensor.shape.rank == 0 && shape_equal(&wire->shape, &SHAPE(1)))
        tensor.shape = wire->shape;
    if (top_count == 0)
        return tensor;
    require(dtype_in(tensor.dtype, NUMBER_TYPES), "output '%s' is %s, which cannot be classified",
            output->name, dtype_name(tensor.dtype));
    return classify(json_arena(), &tensor, batched && tensor.shape.rank > 0, top_count,
                    config ? config->labels : (Names){0});
}

V2Reply v2_reply_write(const ServedModel *served, const V2Request *request, const Answer *answer)
{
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
        Tensor tensor =
            wire_output(served, &answer->outputs[i], request->outputs.items[i].top_count);
        json_t *output = json_object();
        json_add(outputs, output);
        json_put(output, "name", json_text(name));
        type_to_json(output, &(Type){tensor.dtype, tensor.shape}, NULL);
        if (!request->outputs.items[i].binary) {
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

json_t *v2_port_to_json(const WirePort *wire)
{
    const Type *type = &wire->port->type;
    Shape shape = wire->shape;
    while (dtype_in(type->dtype, CONTAINER_TYPES) && type->field_count > 0) {
        type = &type->fields[type->field_count - 1];
        shape = type->shape;
    }
    shape = shape.rank == UNKNOWN_RANK ? SHAPE(UNKNOWN_DIM) : shape;
    json_t *dims = json_array();
    for (int i = 0; i < shape.rank; i++)
        json_add(dims, json_integer(MAX(shape.dims[i], UNKNOWN_DIM)));
    return json_pack("{so ss so}", "name", json_text(wire->port->name), "datatype",
                     dtype_name(type->dtype), "shape", dims);
}
