#include "ir/ops/shared/elementwise.h"

#include <string.h>

#include "ir/value/convert.h"
#include "ir/value/strided.h"

typedef union {
    float f32[ELEMENTWISE_BLOCK];
    double f64[ELEMENTWISE_BLOCK];
    int64_t i64[ELEMENTWISE_BLOCK];
} Buffer;

void vjp_zero(const Backward *call)
{
    (void)call;
}

void require_broadcasts_to(const Shape *shape, const Shape *target, const char *what)
{
    if (shape->rank == UNKNOWN_RANK || target->rank == UNKNOWN_RANK)
        return;
    bool fits = shape->rank <= target->rank;
    for (int i = 1; fits && i <= shape->rank; i++) {
        int64_t dim = shape->dims[shape->rank - i], wanted = target->dims[target->rank - i];
        fits = dim < 0 || wanted < 0 || dim == 1 || dim == wanted;
    }
    require(fits, "%s has shape %s, which does not broadcast to %s", what, SHAPE_TEXT(shape),
            SHAPE_TEXT(target));
}

float elementwise_parameter(const Op *op, const Attrs *attrs, int index)
{
    const ElementParameter *parameter = &((const Elementwise *)op->data)->parameters[index];
    const Attr *attr = parameter->name ? attr_find(attrs, parameter->name) : NULL;
    if (!attr)
        return parameter->fallback;
    if (parameter->choices)
        return (float)attr_choice(attrs, parameter->name, parameter->choices);
    return attr->kind == ATTR_INT ? (float)(attr->integer != 0) : attr->real;
}

void elementwise_infer(const Infer *call)
{
    Type *result = &call->results[0];
    result->shape = call->args[0]->shape;
    for (int i = 1; i < call->arg_count; i++)
        result->shape = shape_broadcast(&result->shape, &call->args[i]->shape);
    if (((const Elementwise *)call->op->data)->predicate)
        result->dtype = DT_BOOL;
    for (int i = 0; i < ELEMENTWISE_MAX_PARAMETERS; i++)
        elementwise_parameter(call->op, call->attrs, i);
}

ElementLoop *elementwise_loop(const Op *op, DType dtype)
{
    const Elementwise *loops = op->data;
    if (dtype == DT_BOOL)
        return loops->bools;
    if (dtype == DT_F32 || dtype == DT_F64)
        return dtype == DT_F32 ? loops->f32 : loops->f64;
    return dtype == DT_U64 && loops->u64 ? loops->u64 : loops->i64;
}

static DType working_type(const Elementwise *loops, const Tensor *const *args, int arg_count)
{
    const DTypeSet fit_float32 = DT_SET(DT_F32) | HALF_TYPES | MINIFLOAT_TYPES;
    DTypeSet present = 0;
    for (int i = 0; i < arg_count; i++)
        present |= DT_SET(args[i]->dtype);
    if (present == DT_SET(DT_BOOL) && loops->bools)
        return DT_BOOL;
    if (!(present & ~fit_float32))
        return DT_F32;
    if (present & FLOAT_TYPES || !loops->i64)
        return DT_F64;
    return present == DT_SET(DT_U64) ? DT_U64 : DT_I64;
}

static void repeat_first(Buffer *buffer, DType dtype, int64_t count)
{
    if (dtype == DT_BOOL) {
        memset(buffer, *(const uint8_t *)buffer, (size_t)count);
    } else if (dtype == DT_F32) {
        for (int64_t i = 1; i < count; i++)
            buffer->f32[i] = buffer->f32[0];
    } else {
        for (int64_t i = 1; i < count; i++)
            buffer->i64[i] = buffer->i64[0];
    }
}

void elementwise_apply(const Op *op, const Attrs *attrs, const Tensor *const *args, int arg_count,
                       const Tensor *result)
{
    const Elementwise *loops = op->data;
    DType working = working_type(loops, args, arg_count);
    DType written = loops->predicate ? DT_BOOL : working;
    ElementLoop *loop = elementwise_loop(op, working);
    const float parameters[] = {elementwise_parameter(op, attrs, 0),
                                elementwise_parameter(op, attrs, 1)};

    Strided it = strided_over(&result->shape);
    int64_t sizes[ELEMENTWISE_MAX_ARGS], result_size = (int64_t)dtype_size(result->dtype);
    for (int k = 0; k < arg_count; k++) {
        strided_add_broadcast(&it, &args[k]->shape);
        sizes[k] = (int64_t)dtype_size(args[k]->dtype);
    }

    Buffer buffers[ELEMENTWISE_MAX_ARGS], output;
    char *out = result->data;
    while (strided_next(&it)) {
        for (int64_t done = 0; done < it.length; done += ELEMENTWISE_BLOCK) {
            int64_t count = MIN(ELEMENTWISE_BLOCK, it.length - done);
            stop_check(op->cost == COST_BOUNDED ? 16 * count : count);
            const void *in[ELEMENTWISE_MAX_ARGS] = {0};
            for (int k = 0; k < arg_count; k++) {
                const char *from =
                    (char *)args[k]->data + (it.offset[k] + done * it.pitch[k]) * sizes[k];
                in[k] = &buffers[k];
                if (it.pitch[k] != 0 && args[k]->dtype == working) {
                    in[k] = from;
                } else if (it.pitch[k] != 0) {
                    convert_elements(working, &buffers[k], args[k]->dtype, from, count);
                } else if (done == 0) {
                    convert_elements(working, &buffers[k], args[k]->dtype, from, 1);
                    repeat_first(&buffers[k], working, count);
                }
            }
            for (int k = arg_count; k < ELEMENTWISE_MAX_ARGS; k++)
                in[k] = in[0];

            loop(written == result->dtype ? (void *)out : &output, in, count, parameters);
            if (written != result->dtype)
                convert_elements(result->dtype, out, written, &output, count);
            out += count * result_size;
        }
    }
}

void elementwise_eval(const Eval *call)
{
    elementwise_apply(call->op, call->attrs, call->args, call->arg_count, &call->results[0]);
}
