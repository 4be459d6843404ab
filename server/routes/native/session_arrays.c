/* The operations on a session's TensorArrays. */
#include "server/routes/native/sessions.h"

typedef struct Operation Operation;

/* A request is read before the session is locked. Its reply is written in the transaction, so
 * that a reply which is too large clears no slot. */
struct Operation {
    SessionRequest s;
    const char *handle;
    void (*apply)(Operation *op, Transaction *t, TensorArray *array);
    json_t *reply;

    SessionValue value;
    int64_t index;
    Ints list; /* indices or lengths */
    const char *source;
    Shape prepend;
    Encoding encoding;
    Tensor result;
};

static Operation *read_operation(Request *request)
{
    Operation *op = ARENA_NEW(&request->arena, Operation, 1);
    request->state = op;
    op->s = session_request(request, NULL, NULL);
    json_t *body = op->s.body = request_json(request);
    op->handle = request_parameter(request, "array");
    op->reply = json_object();
    op->encoding = encoding_from_json(body);
    op->index = field_int(body, "index", 0);
    op->source = field_string(body, "source", NULL);
    if (field(body, "indices"))
        op->list = ints_from_json(field(body, "indices"), "indices");
    if (field(body, "lengths"))
        op->list = ints_from_json(field(body, "lengths"), "lengths");
    if (field(body, "shape_to_prepend"))
        op->prepend = shape_from_json(field(body, "shape_to_prepend"), false, "shape_to_prepend");
    await_flow(&op->s, op->handle, body);
    if (field(body, "value"))
        op->value = value_from_json(&op->s, field(body, "value"), op->handle, "value");
    return op;
}

static void apply_operation(Transaction *t, void *context)
{
    Operation *op = context;
    op->apply(op, t, session_array(t, op->handle));
    reply_json(op->s.request, op->reply);
}

static void run_operation(Request *request)
{
    Operation *op = request->state;
    if (!flows_reached(&op->s, run_operation))
        return;
    session_apply(op->s.session, &request->arena, apply_operation, op);
}

#define OPERATION(name)                                                          \
    static void apply_##name(Operation *op, Transaction *t, TensorArray *array); \
    static void post_##name(Request *request)                                    \
    {                                                                            \
        read_operation(request)->apply = apply_##name;                           \
        run_operation(request);                                                  \
    }                                                                            \
    static void apply_##name(Operation *op, Transaction *t, TensorArray *array)

static void put_flow(const Operation *op, const TensorArray *array)
{
    json_put(op->reply, "flow_out", json_integer(array->flow));
}

static void put_value(Operation *op, Tensor value)
{
    op->result = value;
    json_put(op->reply, "value", tensor_to_json(&op->result, op->encoding, "value"));
}

OPERATION(write)
{
    Tensor value = session_value(t, &op->value);
    tensor_array_write(&t->journal, array, op->index, &value);
    put_flow(op, array);
}

OPERATION(scatter)
{
    Tensor value = session_value(t, &op->value);
    tensor_array_scatter(&t->journal, array, op->list, &value);
    put_flow(op, array);
}

OPERATION(split)
{
    Tensor value = session_value(t, &op->value);
    tensor_array_split(&t->journal, array, op->list, &value);
    put_flow(op, array);
}

OPERATION(read)
{
    put_value(op, tensor_array_read(&t->journal, array, op->index));
}

OPERATION(gather)
{
    put_value(op, tensor_array_gather(&t->journal, array, op->list));
}

OPERATION(concat)
{
    put_value(op, tensor_array_concat(&t->journal, array, &op->list));
    json_put(op->reply, "lengths", ints_to_json(op->list.items, op->list.count));
}

OPERATION(grad)
{
    const TensorArray *gradient = session_gradient(t, array, op->source, &op->prepend);
    json_put(op->reply, "grad_handle", json_text(gradient->name));
    put_flow(op, gradient);
}

static void describe_array(Transaction *t, void *request)
{
    reply_json(request, array_to_json(session_array(t, request_parameter(request, "array"))));
}

static void get_array(Request *request)
{
    session_rehearse(session_request(request, NULL, NULL).session, &request->arena, describe_array,
                     request);
}

static void add_array(Transaction *t, void *context)
{
    const SessionRequest *s = context;
    json_t *datatype = field(s->body, "datatype"), *shape = field(s->body, "element_shape");
    TensorArraySpec spec = {
        .dtype = datatype ? dtype_from_json(datatype, "datatype") : DT_F32,
        .size = field_int(s->body, "size", 0),
        .element_shape = shape ? shape_from_json(shape, true, "element_shape") : UNKNOWN_SHAPE,
        .dynamic_size = field_bool(s->body, "dynamic_size", false),
        .clear_after_read = field_bool(s->body, "clear_after_read", false),
        .identical_element_shapes = field_bool(s->body, "identical_element_shapes", false),
        .overwrite = field_bool(s->body, "overwrite", false),
    };
    const TensorArray *array = session_create_array(t, field_string(s->body, "name", ""), &spec);
    json_t *reply = json_object();
    json_put(reply, "handle", json_text(array->name));
    json_put(reply, "flow_out", json_integer(array->flow));
    reply_json(s->request, reply);
}

static void create_array(Request *request)
{
    SessionRequest s = session_request(request, NULL, NULL);
    s.body = request_json(request);
    session_apply(s.session, &request->arena, add_array, &s);
}

#define OPERATION_ROUTE(name, fields, reply_fields, text)                               \
    {                                                                                   \
        "POST", "/sessions/{session}/arrays/{array}/" #name, post_##name, ROUTE_WORKER, \
            FEATURE_SESSIONS, .body = fields " " FLOW_FIELDS, .reply = (reply_fields),  \
                              .summary = (text)                                         \
    }

static const Route routes[] = {
    {"POST", "/sessions/{session}/arrays", create_array, ROUTE_WORKER, FEATURE_SESSIONS,
     .body = "name:string datatype?:string size?:integer dynamic_size?:boolean "
             "clear_after_read?:boolean identical_element_shapes?:boolean overwrite?:boolean "
             "element_shape?:[integer]",
     .reply = "handle:string flow_out:integer", .summary = "Create a TensorArray"},
    {"GET", "/sessions/{session}/arrays/{array}", get_array, ROUTE_WORKER, FEATURE_SESSIONS,
     .reply = "handle:string datatype:string size:integer dynamic_size:boolean flow_out:integer",
     .summary = "An array's size and flow"},
    OPERATION_ROUTE(write, "index:integer value:Tensor", "flow_out:integer", "Write a slot"),
    OPERATION_ROUTE(scatter, "indices:[integer] value:Tensor", "flow_out:integer",
                    "Write each row of a tensor to a slot"),
    OPERATION_ROUTE(split, "lengths:[integer] value:Tensor", "flow_out:integer",
                    "Cut a tensor along its first axis, a piece for each slot"),
    OPERATION_ROUTE(read, "index:integer encoding?:string", "value:Tensor", "Read a slot"),
    OPERATION_ROUTE(gather, "indices:[integer] encoding?:string", "value:Tensor",
                    "Stack slots along a new first axis"),
    OPERATION_ROUTE(concat, "encoding?:string", "value:Tensor lengths:[integer]",
                    "Join all slots along their first axis"),
    OPERATION_ROUTE(grad, "source:string shape_to_prepend?:[integer]",
                    "grad_handle:string flow_out:integer",
                    "Find or create a source's gradient array"),
};
ROUTE_GROUP(routes, .tag = "arrays")
