#include "ir/value/tensor_array.h"

#include <inttypes.h>
#include <string.h>

#include "ir/value/convert.h"

typedef struct TensorArraySlot {
    void *data;  /* a shared block; NULL in a written slot that is cleared or all zeros */
    Shape shape; /* if it is written */
    bool written, read, cleared;
} Slot;

#define refuse(kind, code, array, format, ...) \
    raise_coded(kind, code, "array '%s': " format, (array)->name, ##__VA_ARGS__)
#define refuse_shape(array, ...) refuse(ERR_INVALID, "shape_mismatch", array, __VA_ARGS__)

static void destroy(void *block)
{
    const TensorArray *array = block;
    for (int64_t i = 0; array->slots && i < array->spec.size; i++)
        shared_release(array->slots[i].data);
    shared_release(array->slots);
}

static void require_room(const TensorArray *array, int64_t last_index)
{
    if (last_index >= array->max_size)
        raise_error(ERR_QUOTA,
                    "array '%s': slot %" PRId64 " is past the limit of %" PRId64 " slots an array",
                    array->name, last_index, array->max_size);
}

/* The caller has saved the array's own fields. */
static void grow(Journal *journal, TensorArray *array, int64_t size)
{
    require_room(array, size - 1);
    if (size > array->capacity) {
        int64_t capacity = MAX(size, MIN(array->capacity + array->capacity / 2, array->max_size));
        Slot *slots =
            shared_new(journal, array->budget, (size_t)checked_mul(capacity, sizeof(Slot)), NULL);
        if (array->slots)
            memcpy(slots, array->slots, (size_t)array->spec.size * sizeof(Slot));
        shared_drop(journal, array->slots);
        array->slots = slots;
        array->capacity = capacity;
    }
    array->spec.size = MAX(array->spec.size, size);
}

TensorArray *tensor_array_new(Journal *journal, const char *name, const TensorArraySpec *spec,
                              Budget *budget, int64_t max_size)
{
    require(spec->size >= 0, "size is %" PRId64 ", expected 0 or more", spec->size);
    size_t name_size = strlen(name) + 1;
    TensorArray *array = shared_new(journal, budget, sizeof *array + name_size, destroy);
    *array = (TensorArray){.spec = *spec, .max_size = max_size, .budget = budget};
    memcpy(array->name, name, name_size);
    array->spec.size = 0;
    JOURNAL_SAVE(journal, *array);
    grow(journal, array, spec->size);
    return array;
}

void tensor_array_close(Journal *journal, TensorArray *array)
{
    JOURNAL_SAVE(journal, *array);
    /* The slots go to a block that is off the budget, since a full session must be able to close.
     */
    TensorArray *remains = shared_new(journal, NULL, sizeof *remains, destroy);
    JOURNAL_SAVE(journal, *remains);
    shared_drop(journal, remains);
    remains->slots = array->slots;
    remains->spec.size = array->spec.size;
    array->slots = NULL;
    array->spec.size = array->capacity = 0;
    array->closed = true;
}

void tensor_array_require_forward(const TensorArray *array)
{
    if (array->is_gradient)
        refuse(ERR_INVALID, "not_forward", array, "a gradient array has no gradient of its own");
    if (array->spec.overwrite)
        refuse(ERR_CONFLICT, "not_differentiable", array,
               "its slots can be overwritten, so it has no gradient");
}

static Shape joined(const Shape *front, const Shape *back)
{
    if (back->rank == UNKNOWN_RANK)
        return *back;
    Shape shape = *front;
    for (int i = 0; i < back->rank; i++)
        shape_append(&shape, back->dims[i]);
    return shape;
}

TensorArray *tensor_array_grad(Journal *journal, TensorArray *forward, const char *name,
                               const Shape *prepend)
{
    tensor_array_require_forward(forward);
    JOURNAL_SAVE(journal, *forward);
    forward->spec.dynamic_size = false;
    TensorArraySpec spec = forward->spec;
    spec.element_shape = joined(prepend, &spec.element_shape);
    TensorArray *array = tensor_array_new(journal, name, &spec, forward->budget, forward->max_size);
    array->is_gradient = true;
    for (int64_t i = 0; i < spec.size; i++)
        if (forward->slots[i].written)
            array->slots[i] = (Slot){NULL, joined(prepend, &forward->slots[i].shape), true};
    return array;
}

static void require_in_range(const TensorArray *array, int64_t index, bool may_grow)
{
    if (index < 0 || (index >= array->spec.size && !may_grow))
        refuse(ERR_INVALID, "out_of_range", array,
               "index %" PRId64 " is out of range for its size of %" PRId64, index,
               array->spec.size);
}

void tensor_array_require_writable(const TensorArray *array, int64_t index)
{
    require_in_range(array, index, array->spec.dynamic_size);
    require_room(array, index);
    if (index >= array->spec.size || array->spec.overwrite)
        return;
    if (array->slots[index].read)
        refuse(ERR_CONFLICT, "already_read", array,
               "slot %" PRId64 " has been read, so it can no longer be written", index);
    if (array->slots[index].written && !array->is_gradient)
        refuse(ERR_CONFLICT, "already_written", array, "slot %" PRId64 " is already written",
               index);
}

#define ADD_AS(type)                    \
    for (int64_t i = 0; i < count; i++) \
    ((type *)sum->data)[i] += ((const type *)term->data)[i]

void tensor_accumulate(Tensor *sum, const Tensor *term)
{
    int64_t count = tensor_count(sum);
    size_t size = dtype_size(sum->dtype);
    if (dtype_in(sum->dtype, HALF_TYPES)) {
        for (int64_t i = 0; i < count; i++) {
            double total = tensor_double(sum, i) + tensor_double(term, i);
            convert_elements(sum->dtype, (uint16_t *)sum->data + i, DT_F64, &total, 1);
        }
    } else if (sum->dtype == DT_F32) {
        ADD_AS(float);
    } else if (sum->dtype == DT_F64) {
        ADD_AS(double);
    } else if (size == sizeof(uint64_t)) {
        ADD_AS(uint64_t);
    } else if (size == sizeof(uint32_t)) {
        ADD_AS(uint32_t);
    } else if (size == sizeof(uint16_t)) {
        ADD_AS(uint16_t);
    } else {
        ADD_AS(uint8_t);
    }
}

/* Begins one write, scatter or split. */
static void begin_change(Journal *journal, TensorArray *array, const Tensor *value)
{
    if (value->dtype != array->spec.dtype)
        refuse(ERR_INVALID, "dtype_mismatch", array, "the value is %s, expected %s",
               dtype_name(value->dtype), dtype_name(array->spec.dtype));
    JOURNAL_SAVE(journal, *array);
    array->flow++;
}

static void put(Journal *journal, TensorArray *array, int64_t index, const Tensor *value)
{
    TensorArraySpec *spec = &array->spec;
    require_in_range(array, index, spec->dynamic_size);
    if (!shape_compatible(&value->shape, &spec->element_shape))
        refuse_shape(array, "the value for slot %" PRId64 " has shape %s, expected %s", index,
                     SHAPE_TEXT(&value->shape), SHAPE_TEXT(&spec->element_shape));
    tensor_array_require_writable(array, index);
    if (spec->identical_element_shapes)
        spec->element_shape = value->shape;
    grow(journal, array, index + 1);

    Slot *slot = &array->slots[index];
    bool adds = array->is_gradient && slot->written;
    if (adds && !shape_equal(&value->shape, &slot->shape))
        refuse_shape(array, "the value to add to slot %" PRId64 " has shape %s, expected %s", index,
                     SHAPE_TEXT(&value->shape), SHAPE_TEXT(&slot->shape));
    if (adds && !dtype_in(spec->dtype, NUMBER_TYPES))
        refuse(ERR_INVALID, "dtype_mismatch", array, "%s values cannot be added up",
               dtype_name(spec->dtype));
    shared_drop(journal, slot->data);
    Tensor copy = shared_tensor(journal, array->budget, value);
    if (adds && slot->data)
        tensor_accumulate(&copy, &(Tensor){spec->dtype, slot->shape, slot->data});
    JOURNAL_SAVE(journal, *slot);
    *slot = (Slot){copy.data, value->shape, true};
}

void tensor_array_write(Journal *journal, TensorArray *array, int64_t index, const Tensor *value)
{
    begin_change(journal, array, value);
    put(journal, array, index, value);
}

void tensor_array_scatter(Journal *journal, TensorArray *array, Ints indices, const Tensor *value)
{
    begin_change(journal, array, value);
    if (value->shape.rank < 1 || value->shape.dims[0] != indices.count)
        refuse_shape(array,
                     "the value has shape %s, expected a row for each of %" PRId64 " indices",
                     SHAPE_TEXT(&value->shape), indices.count);
    int64_t last = -1;
    for (int64_t i = 0; i < indices.count; i++) {
        require_in_range(array, indices.items[i], array->spec.dynamic_size);
        require_room(array, indices.items[i]);
        last = MAX(last, indices.items[i]);
    }
    grow(journal, array, last + 1);
    Tensor row = {value->dtype, shape_without_axis(&value->shape, 0), value->data};
    for (int64_t i = 0; i < indices.count; i++) {
        put(journal, array, indices.items[i], &row);
        row.data = (char *)row.data + tensor_bytes(&row);
    }
}

static bool sums_to(Ints lengths, int64_t total)
{
    for (int64_t i = 0; i < lengths.count; i++) {
        if (lengths.items[i] < 0 || lengths.items[i] > total)
            return false;
        total -= lengths.items[i];
    }
    return total == 0;
}

void tensor_array_split(Journal *journal, TensorArray *array, Ints lengths, const Tensor *value)
{
    begin_change(journal, array, value);
    if (value->shape.rank < 1 || !sums_to(lengths, value->shape.dims[0]))
        refuse_shape(array,
                     "the lengths must be 0 or more and add up to the first dimension of "
                     "the value, whose shape is %s",
                     SHAPE_TEXT(&value->shape));
    int64_t size = array->spec.size;
    if (lengths.count < size || (lengths.count > size && !array->spec.dynamic_size))
        refuse_shape(array,
                     "got %" PRId64 " lengths, expected one for each of its %" PRId64 " slots",
                     lengths.count, size);
    grow(journal, array, lengths.count);
    Tensor part = *value;
    for (int64_t i = 0; i < lengths.count; i++) {
        part.shape.dims[0] = lengths.items[i];
        put(journal, array, i, &part);
        part.data = (char *)part.data + tensor_bytes(&part);
    }
}

Tensor tensor_array_peek(const TensorArray *array, int64_t index)
{
    require_in_range(array, index, false);
    return (Tensor){array->spec.dtype, array->slots[index].shape, array->slots[index].data};
}

/* Reads a slot. NULL data stands for zeros; other data lasts until the journal ends. */
static Tensor take(Journal *journal, TensorArray *array, int64_t index)
{
    const TensorArraySpec *spec = &array->spec;
    Tensor value = tensor_array_peek(array, index);
    Slot *slot = &array->slots[index];
    if (slot->cleared)
        refuse(ERR_CONFLICT, "cleared", array,
               "slot %" PRId64 " was cleared when it was first read", index);
    if (!slot->written) {
        if (!shape_is_static(&spec->element_shape))
            refuse(ERR_CONFLICT, "unknown_shape", array,
                   "slot %" PRId64 " is unwritten, and zeros need a complete element_shape", index);
        value.shape = spec->element_shape;
    }
    if (!value.data && spec->dtype == DT_STRING)
        refuse(ERR_INVALID, "dtype_mismatch", array,
               "slot %" PRId64 " is unwritten, and strings have no zero", index);
    if (!shape_fits(&value.shape))
        raise_error(ERR_TOO_LARGE, "array '%s': shape %s is too large", array->name,
                    SHAPE_TEXT(&value.shape));

    if (spec->clear_after_read) {
        JOURNAL_SAVE(journal, *slot);
        shared_drop(journal, slot->data);
        slot->data = NULL;
        slot->read = slot->cleared = true;
    } else if (!slot->read && !array->is_gradient) {
        JOURNAL_SAVE(journal, slot->read);
        slot->read = true;
    }
    return value;
}

Tensor tensor_array_read(Journal *journal, TensorArray *array, int64_t index)
{
    Tensor value = take(journal, array, index);
    if (!value.data)
        return tensor_zeros(journal->arena, value.dtype, &value.shape);
    shared_hold(journal->arena, value.data);
    return value;
}

static Tensor end_to_end(Arena *arena, DType dtype, const Shape *shape, const Tensor *parts,
                         int64_t count)
{
    Tensor whole = tensor_new(arena, dtype, shape);
    char *next = whole.data;
    for (int64_t i = 0; i < count; next += tensor_bytes(&parts[i++])) {
        if (parts[i].data)
            memcpy(next, parts[i].data, tensor_bytes(&parts[i]));
        else
            memset(next, 0, tensor_bytes(&parts[i]));
        if (dtype == DT_STRING) /* its elements point into the part */
            shared_hold(arena, parts[i].data);
    }
    return whole;
}

static Shape empty_result(const TensorArray *array, Shape row)
{
    if (!shape_is_static(&row))
        refuse(ERR_CONFLICT, "unknown_shape", array,
               "there is no slot to take a shape from, and element_shape does not give one");
    return row;
}

Tensor tensor_array_gather(Journal *journal, TensorArray *array, Ints indices)
{
    Tensor *parts = ARENA_NEW(journal->arena, Tensor, indices.count);
    for (int64_t i = 0; i < indices.count; i++) {
        parts[i] = take(journal, array, indices.items[i]);
        if (!shape_equal(&parts[i].shape, &parts[0].shape))
            refuse_shape(array, "slot %" PRId64 " has shape %s, but slot %" PRId64 " has %s",
                         indices.items[i], SHAPE_TEXT(&parts[i].shape), indices.items[0],
                         SHAPE_TEXT(&parts[0].shape));
    }
    Shape row = indices.count ? parts[0].shape : empty_result(array, array->spec.element_shape);
    Shape shape = joined(&SHAPE(indices.count), &row);
    return end_to_end(journal->arena, array->spec.dtype, &shape, parts, indices.count);
}

static Shape row_of(const TensorArray *array, const Shape *element)
{
    if (element->rank == 0)
        refuse_shape(array, "its elements are scalars, which have no axis to be joined along");
    return element->rank == UNKNOWN_RANK ? *element : shape_without_axis(element, 0);
}

Tensor tensor_array_concat(Journal *journal, TensorArray *array, Ints *lengths)
{
    int64_t count = array->spec.size, total = 0;
    Tensor *parts = ARENA_NEW(journal->arena, Tensor, count);
    int64_t *each = ARENA_NEW(journal->arena, int64_t, count);
    Shape row =
        count ? SCALAR_SHAPE : empty_result(array, row_of(array, &array->spec.element_shape));
    for (int64_t i = 0; i < count; i++) {
        parts[i] = take(journal, array, i);
        Shape own = row_of(array, &parts[i].shape);
        if (i > 0 && !shape_equal(&own, &row))
            refuse_shape(array, "slot %" PRId64 " has shape %s, but slot 0 has %s", i,
                         SHAPE_TEXT(&parts[i].shape), SHAPE_TEXT(&parts[0].shape));
        row = own;
        each[i] = parts[i].shape.dims[0];
        total = checked_add(total, each[i]);
    }
    *lengths = (Ints){each, count};
    Shape shape = joined(&SHAPE(total), &row);
    return end_to_end(journal->arena, array->spec.dtype, &shape, parts, count);
}
