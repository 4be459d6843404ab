/* Cast and BitCast. Import turns CastLike into Cast. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/graph/emit.h"
#include "ir/value/convert.h"

static ConvertMode mode_of(const Attrs *attrs)
{
    return (ConvertMode){attr_int(attrs, "saturate", 1) != 0,
                         ATTR_CHOICE(attrs, "round_mode", "up", "down", "nearest")};
}

static bool is_real(DType dtype)
{
    return dtype_in(dtype, FLOAT_TYPES | MINIFLOAT_TYPES);
}

static void infer_retyped(const Infer *call)
{
    int64_t to = attr_int(call->attrs, "to", 0);
    require(dtype_in(to, TENSOR_TYPES),
            "attribute 'to' is %" PRId64 ", which is no supported tensor type", to);
    call->results[0] = tensor_type((DType)to, call->args[0]->shape);
}

static void cast_infer(const Infer *call)
{
    mode_of(call->attrs);
    infer_retyped(call);
}

/* Floats get eight digits, as in ONNX Runtime: pipelines look such strings up in vocabularies. */
static const char *number_text(Arena *arena, const Tensor *x, int64_t index)
{
    if (x->dtype == DT_U64)
        return arena_printf(arena, "%" PRIu64, ((const uint64_t *)x->data)[index]);
    if (!is_real(x->dtype))
        return arena_printf(arena, "%" PRId64, tensor_int(x, index));
    double value = tensor_double(x, index);
    if (isfinite(value))
        return arena_printf(arena, "%.8g", value);
    return isnan(value) ? "NaN" : value > 0 ? "INF" : "-INF";
}

static bool only_spaces(const char *from, const char *end)
{
    while (from < end && isspace((unsigned char)*from))
        from++;
    return from == end;
}

static void parse_number(const Eval *call, String string, void *out)
{
    enum { QUOTED_LENGTH = 64 };
    DType dtype = call->results[0].dtype;
    char *text =
        arena_string(call->host->scratch, string.length ? string.bytes : "", string.length);
    char *stop;
    if (!is_real(dtype)) {
        /* Whole numbers do not pass through a double, which would lose their low digits. */
        errno = 0;
        uint64_t whole =
            dtype == DT_U64 ? strtoull(text, &stop, 10) : (uint64_t)strtoll(text, &stop, 10);
        if (stop != text && errno == 0 && only_spaces(stop, text + string.length)) {
            convert_elements(dtype, out, DT_U64, &whole, 1);
            return;
        }
    }
    double real = strtod(text, &stop);
    require(stop != text && only_spaces(stop, text + string.length), "'%.*s' is not a number",
            QUOTED_LENGTH, text);
    convert_elements_in(mode_of(call->attrs), dtype, out, DT_F64, &real, 1);
}

static void cast_eval(const Eval *call)
{
    enum { NUMBER_TEXT_WORK = 256 };
    const Tensor *x = call->args[0], *y = &call->results[0];
    int64_t count = tensor_count(x);
    if (x->dtype == y->dtype) {
        eval_copy_first(call);
    } else if (y->dtype == DT_STRING) {
        for (int64_t i = 0; i < count; i++) {
            stop_check(NUMBER_TEXT_WORK);
            const char *text = number_text(call->host->lasting, x, i);
            ((String *)y->data)[i] = (String){text, strlen(text)};
        }
    } else if (x->dtype == DT_STRING) {
        for (int64_t i = 0; i < count; i++) {
            String text = ((const String *)x->data)[i];
            stop_check(NUMBER_TEXT_WORK + (int64_t)text.length);
            parse_number(call, text, (char *)y->data + (size_t)i * dtype_size(y->dtype));
        }
    } else {
        tensor_convert(mode_of(call->attrs), y, x);
    }
}

static void cast_vjp(const Backward *call)
{
    call->dx[0] = ir_cast(call->b, call->dy[0], call->args[0]->type.dtype);
}

DEFINE_OP(Cast, .args = ARGS({"input", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"to", ATTR_INT, true}, {"saturate", ATTR_INT},
                              {"round_mode", ATTR_STRING}),
          .fusion = FUSE_ELEMENTWISE, .precision = EVAL_NATIVE, .infer = cast_infer,
          .eval = cast_eval, .vjp = cast_vjp);

static void bit_cast_infer(const Infer *call)
{
    infer_retyped(call);
    DType from = call->args[0]->dtype, to = call->results[0].dtype;
    require(to != DT_STRING && dtype_bits(from) == dtype_bits(to),
            "%s and %s do not have the same width", dtype_name(from), dtype_name(to));
}

static void bit_cast_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    /* Bools and types narrower than a byte keep their spare bits in a set form. */
    if (y->dtype == DT_BOOL || dtype_bits(y->dtype) < 8)
        convert_elements(y->dtype == DT_F4E2M1 ? DT_U4 : y->dtype, y->data, DT_U8, x->data,
                         tensor_count(x));
    else
        memcpy(y->data, x->data, tensor_bytes(x));
}

DEFINE_OP(BitCast, .args = ARGS({"input", TENSOR_TYPES & ~DT_SET(DT_STRING)}),
          .attrs = ATTR_SPECS({"to", ATTR_INT, true}), .precision = EVAL_NATIVE,
          .infer = bit_cast_infer, .eval = bit_cast_eval, .cost = COST_BY_SHAPES);
