/* Sequences and optionals. Items never change and are in lasting memory, so containers share. */
#include "ir/ops/shape/concat.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"

#define SEQUENCE_ONLY DT_SET(DT_SEQUENCE)
#define OPTIONAL_ONLY DT_SET(DT_OPTIONAL)

/* Strings are copied, since they may be a plan's constants, which go with the plan. */
static const Tensor *new_item(const Eval *call, const Tensor *value)
{
    stop_check((int64_t)tensor_bytes(value));
    Tensor *item = ARENA_NEW(call->host->lasting, Tensor, 1);
    *item = (value->dtype == DT_STRING ? tensor_clone : tensor_copy)(call->host->lasting, value);
    return item;
}

static void eval_copy_item(const Eval *call, const Tensor *item)
{
    call->results[0] = tensor_copy(call->into, item);
}

static void infer_container(const Infer *call, DType container, int64_t length, Type item)
{
    item.value = NULL;
    call->results[0] = container_type(call->arena, container, length, &item);
}

static int64_t known_length(const Type *container)
{
    return container->shape.rank == 1 ? container->shape.dims[0] : UNKNOWN_DIM;
}

static void sequence_empty_infer(const Infer *call)
{
    int64_t dtype = attr_int(call->attrs, "dtype", DT_F32);
    require(dtype_in(dtype, TENSOR_TYPES), "'dtype' is %" PRId64 ", which is no element type",
            dtype);
    infer_container(call, DT_SEQUENCE, 0, tensor_type((DType)dtype, UNKNOWN_SHAPE));
}

static void collect_eval(const Eval *call)
{
    for (int64_t i = 0; i < call->results[0].shape.dims[0]; i++)
        tensor_items(&call->results[0])[i] = new_item(call, call->args[i]);
}

DEFINE_OP(SequenceEmpty, .args = (const ArgSpec[]){{0}}, .attrs = ATTR_SPECS({"dtype", ATTR_INT}),
          .precision = EVAL_NATIVE, .infer = sequence_empty_infer, .eval = collect_eval);

static void sequence_construct_infer(const Infer *call)
{
    Type item = *call->args[0];
    for (int i = 1; i < call->arg_count; i++) {
        require(call->args[i], "input %d is missing", i);
        item = type_common(call->arena, &item, call->args[i]);
    }
    infer_container(call, DT_SEQUENCE, call->arg_count, item);
}

DEFINE_OP(SequenceConstruct,
          .args = ARGS({"first", TENSOR_TYPES},
                       {"others", LIKE_ARG(0), ARG_OPTIONAL | ARG_VARIADIC}),
          .precision = EVAL_NATIVE, .infer = sequence_construct_infer, .eval = collect_eval);

static void sequence_insert_infer(const Infer *call)
{
    int64_t length = known_length(call->args[0]);
    Type item = type_common(call->arena, call->args[0]->fields, call->args[1]);
    infer_require_single(call, 2);
    infer_container(call, DT_SEQUENCE, dim_add(length, 1), length == 0 ? *call->args[1] : item);
}

/* Dynamic, so that it can append in place: the shorter sequence does not see the new item. */
static void sequence_insert_eval(const Eval *call)
{
    Tensor *longer = &call->results[0];
    const Tensor **from = tensor_items(call->args[0]);
    int64_t length = call->args[0]->shape.dims[0];
    int64_t position = call->args[2] ? tensor_int(call->args[2], 0) : length;
    require(position >= -length && position <= length,
            "position %" PRId64 " is out of range [%" PRId64 ", %" PRId64 "]", position, -length,
            length);
    if (position < 0)
        position += length;
    *longer = *call->args[0];
    longer->shape = SHAPE(length + 1);
    if (position < length || longer->capacity <= length || from[length]) {
        longer->capacity = 2 * length + 1;
        longer->data = ARENA_NEW(call->host->lasting, const Tensor *, longer->capacity);
        for (int64_t i = 0; i < length; i++)
            tensor_items(longer)[i + (i >= position)] = from[i];
    }
    tensor_items(longer)[position] = new_item(call, call->args[1]);
}

DEFINE_OP(SequenceInsert,
          .args = ARGS({"input_sequence", SEQUENCE_ONLY}, {"tensor", TENSOR_TYPES},
                       {"position", INDEX_TYPES, ARG_OPTIONAL}),
          .flags = OP_DYNAMIC, .precision = EVAL_NATIVE, .infer = sequence_insert_infer,
          .eval = sequence_insert_eval);

/* The last if the argument is omitted. */
static int64_t item_position(const Eval *call)
{
    return index_in(call->args[1] ? tensor_int(call->args[1], 0) : -1,
                    call->args[0]->shape.dims[0]);
}

static void sequence_erase_infer(const Infer *call)
{
    infer_require_single(call, 1);
    infer_container(call, DT_SEQUENCE, UNKNOWN_DIM, *call->args[0]->fields);
}

/* Dynamic, so that the position is checked even when nothing is left. */
static void sequence_erase_eval(const Eval *call)
{
    int64_t position = item_position(call), left = call->args[0]->shape.dims[0] - 1;
    const Tensor **to = eval_result(call, 0, &SHAPE(left));
    for (int64_t i = 0; i < left; i++)
        to[i] = tensor_items(call->args[0])[i + (i >= position)];
}

DEFINE_OP(SequenceErase,
          .args = ARGS({"input_sequence", SEQUENCE_ONLY}, {"position", INDEX_TYPES, ARG_OPTIONAL}),
          .flags = OP_DYNAMIC, .precision = EVAL_NATIVE, .infer = sequence_erase_infer,
          .eval = sequence_erase_eval);

static void item_infer(const Infer *call)
{
    if (call->arg_count > 1)
        infer_require_single(call, 1);
    call->results[0] = *call->args[0]->fields;
}

static void sequence_at_eval(const Eval *call)
{
    eval_copy_item(call, tensor_items(call->args[0])[item_position(call)]);
}

DEFINE_OP(SequenceAt, .args = ARGS({"input_sequence", SEQUENCE_ONLY}, {"position", INDEX_TYPES}),
          .flags = OP_DYNAMIC, .precision = EVAL_NATIVE, .infer = item_infer,
          .eval = sequence_at_eval);

static void sequence_length_infer(const Infer *call)
{
    call->results[0] = tensor_type(DT_I64, SCALAR_SHAPE);
    if (known_length(call->args[0]) >= 0)
        infer_set_ints(call, call->args[0]->shape.dims);
}

static void sequence_length_eval(const Eval *call)
{
    *(int64_t *)call->results[0].data = call->args[0]->shape.dims[0];
}

DEFINE_OP(SequenceLength, .args = ARGS({"input_sequence", SEQUENCE_ONLY}), .flags = OP_SHAPE_ONLY,
          .precision = EVAL_NATIVE, .infer = sequence_length_infer, .eval = sequence_length_eval);

static bool drops_axis(const Attrs *attrs, bool has_split)
{
    return !has_split && !attr_int(attrs, "keepdims", 1);
}

static void split_to_sequence_infer(const Infer *call)
{
    const Type *split = call->args[1];
    Shape item = call->args[0]->shape;
    int64_t count = split ? infer_list_length(call, 1) : UNKNOWN_DIM;
    bool listed = split && split->shape.rank == 1;
    if (!listed || !split->value)
        count = UNKNOWN_DIM;
    if (item.rank != UNKNOWN_RANK) {
        int axis = axis_in(attr_int(call->attrs, "axis", 0), item.rank);
        int64_t length = item.dims[axis];
        item.dims[axis] = split ? UNKNOWN_DIM : 1;
        if (listed && split->value) {
            check_split_sizes(split->value, length);
        } else if (!split || split->value) {
            int64_t size = split ? tensor_int(split->value, 0) : 1;
            require(size > 0, "'split' must be positive, but is %" PRId64, size);
            if (length >= 0)
                count = length / size + (length % size != 0);
            if (length > 0 && length % size == 0)
                item.dims[axis] = size;
        }
        if (drops_axis(call->attrs, split))
            item = shape_without_axis(&item, axis);
    }
    infer_container(call, DT_SEQUENCE, count, tensor_type(call->args[0]->dtype, item));
}

static void split_to_sequence_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *split = call->args[1];
    if (x->dtype == DT_STRING)
        x = new_item(call, x);
    int axis = axis_in(attr_int(call->attrs, "axis", 0), x->shape.rank);
    int64_t count = call->results[0].shape.dims[0], left = x->shape.dims[axis];
    Tensor *items = ARENA_NEW(call->host->lasting, Tensor, count);
    for (int64_t i = 0; i < count; i++) {
        int64_t size = split ? tensor_int(split, split->shape.rank == 1 ? i : 0) : 1;
        Shape shape = x->shape;
        shape.dims[axis] = MIN(size, left);
        left -= shape.dims[axis];
        if (drops_axis(call->attrs, split))
            shape = shape_without_axis(&shape, axis);
        items[i] = tensor_new(call->host->lasting, x->dtype, &shape);
        tensor_items(&call->results[0])[i] = &items[i];
    }
    split_into_parts(x, items, count, axis);
}

DEFINE_OP(SplitToSequence,
          .args = ARGS({"input", TENSOR_TYPES}, {"split", INDEX_TYPES, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"keepdims", ATTR_INT}), .shape_args = ARG_BIT(1),
          .precision = EVAL_NATIVE, .infer = split_to_sequence_infer,
          .eval = split_to_sequence_eval);

/* Gives an item its new axis, if it gets one, and returns the axis to join on. */
static int joining_axis(const Attrs *attrs, Shape *item)
{
    bool stacks = attr_int(attrs, "new_axis", 0) != 0;
    int axis = axis_in(attr_int(attrs, "axis", 0), item->rank + stacks);
    if (stacks) {
        shape_append(item, 1);
        for (int i = item->rank - 1; i > axis; i--)
            item->dims[i] = item->dims[i - 1];
        item->dims[axis] = 1;
    }
    return axis;
}

static void concat_from_sequence_infer(const Infer *call)
{
    Type joined = *call->args[0]->fields;
    if (joined.shape.rank != UNKNOWN_RANK) {
        int64_t *dim = &joined.shape.dims[joining_axis(call->attrs, &joined.shape)];
        *dim = dim_mul(*dim, known_length(call->args[0]));
    }
    call->results[0] = joined;
}

static void concat_from_sequence_eval(const Eval *call)
{
    const Tensor **items = tensor_items(call->args[0]);
    int64_t count = call->args[0]->shape.dims[0];
    require(count > 0, "cannot join an empty sequence");
    Shape joined = items[0]->shape;
    int axis = joining_axis(call->attrs, &joined);
    for (int64_t i = 1; i < count; i++) {
        Shape item = items[i]->shape;
        joining_axis(call->attrs, &item);
        joined = concat_shape(&joined, &item, axis);
    }
    eval_result(call, 0, &joined);
    concat_parts(&call->results[0], items, count, axis);
}

DEFINE_OP(ConcatFromSequence, .args = ARGS({"input_sequence", SEQUENCE_ONLY}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT, true}, {"new_axis", ATTR_INT}),
          .flags = OP_DYNAMIC, .precision = EVAL_NATIVE, .infer = concat_from_sequence_infer,
          .eval = concat_from_sequence_eval);

static void optional_infer(const Infer *call)
{
    const Attr *declared = attr_find(call->attrs, "type");
    const Type *item = call->args[0] ? call->args[0] : declared ? declared->type : NULL;
    require(item && dtype_in(item->dtype, TENSOR_TYPES | SEQUENCE_ONLY),
            "needs an input, or the 'type' of a tensor or a sequence");
    infer_container(call, DT_OPTIONAL, call->args[0] != NULL, *item);
}

DEFINE_OP(Optional, .args = ARGS({"input", TENSOR_TYPES | SEQUENCE_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"type", ATTR_TYPE}), .precision = EVAL_NATIVE,
          .infer = optional_infer, .eval = collect_eval);

static void has_element_infer(const Infer *call)
{
    call->results[0] = tensor_type(DT_BOOL, SCALAR_SHAPE);
    if (known_length(call->args[0]) >= 0)
        infer_set_ints(call, call->args[0]->shape.dims);
}

static void has_element_eval(const Eval *call)
{
    *(bool *)call->results[0].data = call->args[0]->shape.dims[0] > 0;
}

DEFINE_OP(OptionalHasElement, .args = ARGS({"input", OPTIONAL_ONLY}), .flags = OP_SHAPE_ONLY,
          .precision = EVAL_NATIVE, .infer = has_element_infer, .eval = has_element_eval);

static void get_element_eval(const Eval *call)
{
    require(call->args[0]->shape.dims[0] > 0, "the optional holds no value");
    eval_copy_item(call, tensor_items(call->args[0])[0]);
}

DEFINE_OP(OptionalGetElement, .args = ARGS({"input", OPTIONAL_ONLY}), .flags = OP_DYNAMIC,
          .precision = EVAL_NATIVE, .infer = item_infer, .eval = get_element_eval);
