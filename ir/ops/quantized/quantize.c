/* QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear. */
#include "ir/ops/quantized/quantize.h"

#include "ir/ops/shared/elements.h"
#include "ir/value/convert.h"

#define QUANTIZED_INTEGERS \
    (BYTE_TYPES | MINIINT_TYPES | DT_SET(DT_U16) | DT_SET(DT_I16) | DT_SET(DT_I32))
#define QUANTIZED_TYPES (QUANTIZED_INTEGERS | FLOAT8_TYPES | DT_SET(DT_F4E2M1))
#define REAL_TYPES (DT_SET(DT_F32) | HALF_TYPES)
#define SCALE_TYPES (REAL_TYPES | DT_SET(DT_F8E8M0))

enum { QUANTIZE_BLOCK = 512 };

void round_to_type(DType dtype, float *values, int64_t count)
{
    uint16_t narrow[QUANTIZE_BLOCK];
    for (int64_t at = 0; at < count && dtype_in(dtype, HALF_TYPES); at += QUANTIZE_BLOCK) {
        convert_elements(dtype, narrow, DT_F32, values + at, MIN(count - at, QUANTIZE_BLOCK));
        convert_elements(DT_F32, values + at, dtype, narrow, MIN(count - at, QUANTIZE_BLOCK));
    }
}

/* There is one scale for the tensor, for each position on an axis, or for each block along it. */
static void check_parameters(const Infer *call)
{
    const Shape *x = &call->args[0]->shape, *scale = &call->args[1]->shape;
    int64_t block = attr_int(call->attrs, "block_size", 0), count = shape_count(scale);
    require(block >= 0, "attribute 'block_size' is negative");
    if (call->args[2]) {
        const Shape *zero = &call->args[2]->shape;
        require(shape_compatible(scale, zero) ||
                    (count <= 1 && shape_count(zero) <= 1 && count && shape_count(zero)),
                "the scale is %s, but the zero point is %s", SHAPE_TEXT(scale), SHAPE_TEXT(zero));
    }
    if (x->rank == UNKNOWN_RANK || count < 0 || count == 1)
        return;
    int axis = axis_in(attr_int(call->attrs, "axis", 1), x->rank);
    Shape wanted = block ? *x : SHAPE(x->dims[axis]);
    if (block && x->dims[axis] > 0)
        wanted.dims[axis] = (x->dims[axis] - 1) / block + 1;
    require(shape_compatible(scale, &wanted), "the scale is %s, expected %s or a scalar",
            SHAPE_TEXT(scale), SHAPE_TEXT(&wanted));
}

/* Gives the scale and zero point of each element, in order. */
typedef struct {
    const float *scales, *zero_points; /* the latter may be NULL */
    AxisSplit split;
    int64_t block; /* 0 unless blocked */
    int64_t outer, position, inner;
} Parameters;

static Parameters parameters_of(const Eval *call)
{
    Arena *scratch = call->host->scratch;
    const Tensor *x = call->args[0];
    Parameters p = {tensor_as(scratch, call->args[1], DT_F32).data,
                    call->args[2] ? tensor_as(scratch, call->args[2], DT_F32).data : NULL,
                    {1, 1, tensor_count(x)}};
    if (tensor_count(call->args[1]) != 1) {
        p.split =
            split_at_axis(&x->shape, axis_in(attr_int(call->attrs, "axis", 1), x->shape.rank));
        p.block = attr_int(call->attrs, "block_size", 0);
    }
    return p;
}

static void next_parameters(Parameters *p, float *scales, float *zero_points, int64_t count)
{
    int64_t pitch = p->block != 0, blocks = pitch ? (p->split.length - 1) / p->block + 1 : 0;
    for (int64_t done = 0; done < count;) {
        int64_t run = MIN(count - done, p->split.inner - p->inner);
        int64_t at = pitch
                         ? (p->outer * blocks + p->position / p->block) * p->split.inner + p->inner
                         : p->position;
        for (int64_t i = 0; i < run; i++, done++, at += pitch) {
            scales[done] = p->scales[at];
            zero_points[done] = p->zero_points ? p->zero_points[at] : 0;
        }
        p->inner += run;
        if (p->inner < p->split.inner)
            break;
        p->inner = 0;
        if (++p->position == p->split.length) {
            p->position = 0;
            p->outer++;
        }
    }
}

static void quantize_infer(const Infer *call)
{
    int64_t asked = attr_int(call->attrs, "output_dtype", 0);
    int64_t dtype = call->args[2] ? call->args[2]->dtype : asked ? asked : DT_U8;
    int64_t precision = attr_int(call->attrs, "precision", 0);
    require(dtype_in(dtype, QUANTIZED_TYPES) && (!asked || asked == dtype),
            "attribute 'output_dtype' is %" PRId64
            ", which is no quantized type or not the zero point's",
            asked);
    require(!precision || dtype_in(precision, FLOAT_TYPES), "attribute 'precision' is %" PRId64,
            precision);
    check_parameters(call);
    call->results[0] = tensor_type((DType)dtype, call->args[0]->shape);
}

/* Rounds half to even, adds the zero point and saturates. NaN takes the lowest value. */
static void store_integers(const Tensor *y, int64_t first, const float *values,
                           const float *zero_points, int64_t count)
{
    bool is_signed = dtype_in(y->dtype, SIGNED_TYPES | DT_SET(DT_I4) | DT_SET(DT_I2));
    double span = ldexp(1, dtype_bits(y->dtype)), low = is_signed ? -span / 2 : 0,
           high = low + span - 1;
    int32_t whole[QUANTIZE_BLOCK];
    for (int64_t i = 0; i < count; i++) {
        /* Adding 1.5 * 2^52 rounds, without the call and the branches of rint. */
        double value = values[i] + 0x1.8p52 - 0x1.8p52 + zero_points[i];
        value = value > low ? value : low;
        whole[i] = (int32_t)(value < high ? value : high);
    }
    convert_elements(y->dtype, element_at(y, first), DT_I32, whole, count);
}

static void quantize_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    DType precision = (DType)attr_int(call->attrs, "precision", 0);
    if (!precision)
        precision = call->args[1]->dtype;
    ConvertMode mode = {.saturate = attr_int(call->attrs, "saturate", 1)};
    Parameters parameters = parameters_of(call);
    float values[QUANTIZE_BLOCK], scales[QUANTIZE_BLOCK], zero_points[QUANTIZE_BLOCK];
    for (int64_t first = 0, total = tensor_count(x); first < total; first += QUANTIZE_BLOCK) {
        int64_t count = MIN(total - first, QUANTIZE_BLOCK);
        stop_check(count);
        convert_elements(DT_F32, values, x->dtype, element_at(x, first), count);
        next_parameters(&parameters, scales, zero_points, count);
        round_to_type(precision, values, count);
        round_to_type(precision, scales, count);
        for (int64_t i = 0; i < count; i++)
            values[i] /= scales[i];
        round_to_type(precision, values, count);
        if (dtype_in(y->dtype, QUANTIZED_INTEGERS)) {
            store_integers(y, first, values, zero_points, count);
            continue;
        }
        for (int64_t i = 0; i < count && y->dtype == DT_F4E2M1 && call->args[2]; i++)
            values[i] += zero_points[i];
        convert_elements_in(mode, y->dtype, element_at(y, first), DT_F32, values, count);
    }
}

DEFINE_OP(QuantizeLinear,
          .args = ARGS({"x", REAL_TYPES | DT_SET(DT_I32)},
                       {"y_scale", SCALE_TYPES | DT_SET(DT_I32)},
                       {"y_zero_point", QUANTIZED_TYPES, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"block_size", ATTR_INT},
                              {"output_dtype", ATTR_INT}, {"precision", ATTR_INT},
                              {"saturate", ATTR_INT}),
          .precision = EVAL_NATIVE, .infer = quantize_infer, .eval = quantize_eval,
          .cost = COST_BY_SHAPES);

static void dequantize_infer(const Infer *call)
{
    int64_t dtype = attr_int(call->attrs, "output_dtype", 0);
    if (!dtype)
        dtype = call->args[1]->dtype == DT_F8E8M0 ? DT_F32 : call->args[1]->dtype;
    require(dtype_in(dtype, REAL_TYPES), "attribute 'output_dtype' is %" PRId64, dtype);
    check_parameters(call);
    call->results[0] = tensor_type((DType)dtype, call->args[0]->shape);
}

static void dequantize_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    Parameters parameters = parameters_of(call);
    float values[QUANTIZE_BLOCK], scales[QUANTIZE_BLOCK], zero_points[QUANTIZE_BLOCK];
    for (int64_t first = 0, total = tensor_count(x); first < total; first += QUANTIZE_BLOCK) {
        int64_t count = MIN(total - first, QUANTIZE_BLOCK);
        stop_check(count);
        convert_elements(DT_F32, values, x->dtype, element_at(x, first), count);
        next_parameters(&parameters, scales, zero_points, count);
        for (int64_t i = 0; i < count; i++)
            values[i] = (values[i] - zero_points[i]) * scales[i];
        convert_elements(y->dtype, element_at(y, first), DT_F32, values, count);
    }
}

DEFINE_OP(DequantizeLinear,
          .args = ARGS({"x", QUANTIZED_TYPES}, {"x_scale", SCALE_TYPES},
                       {"x_zero_point", LIKE_ARG(0), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"block_size", ATTR_INT},
                              {"output_dtype", ATTR_INT}),
          .precision = EVAL_NATIVE, .infer = dequantize_infer, .eval = dequantize_eval,
          .cost = COST_BY_SHAPES);

static void dynamic_infer(const Infer *call)
{
    Type types[] = {tensor_type(DT_U8, call->args[0]->shape), tensor_type(DT_F32, SCALAR_SHAPE),
                    tensor_type(DT_U8, SCALAR_SHAPE)};
    memcpy(call->results, types, (size_t)call->result_count * sizeof *types);
}

static void dynamic_eval(const Eval *call)
{
    const float *x = call->args[0]->data;
    int64_t total = tensor_count(call->args[0]);
    float low = 0, high = 0, values[QUANTIZE_BLOCK], zero_points[QUANTIZE_BLOCK];
    for (int64_t i = 0; i < total; i++) {
        low = x[i] < low ? x[i] : low;
        high = x[i] > high ? x[i] : high;
    }
    Quantization chosen = quantization_of_range(low, high);
    for (int64_t first = 0; first < total; first += QUANTIZE_BLOCK) {
        int64_t count = MIN(total - first, QUANTIZE_BLOCK);
        stop_check(count);
        for (int64_t i = 0; i < count; i++) {
            values[i] = x[first + i] / chosen.scale;
            zero_points[i] = chosen.zero_point;
        }
        store_integers(&call->results[0], first, values, zero_points, count);
    }
    if (call->result_count > 1)
        *(float *)call->results[1].data = chosen.scale;
    if (call->result_count > 2)
        *(uint8_t *)call->results[2].data = (uint8_t)chosen.zero_point;
}

DEFINE_OP(DynamicQuantizeLinear, .args = ARGS({"x", DT_SET(DT_F32)}), .max_results = 3,
          .infer = dynamic_infer, .eval = dynamic_eval, .cost = COST_BY_SHAPES);
