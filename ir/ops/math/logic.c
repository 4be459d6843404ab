/* Comparisons, tests, operators on bools and bits, and Where. */
#include <math.h>
#include <string.h>

#include "ir/ops/shared/elementwise.h"
#include "ir/value/strided.h"

#define BOOL_TYPE DT_SET(DT_BOOL)

#define FLOAT_TESTS(id, expression)                    \
    ELEMENT_LOOP(id##_f32, float, uint8_t, expression) \
    ELEMENT_LOOP(id##_f64, double, uint8_t, expression)

#define COMPARISON(id, types, expression, evaluate)                           \
    FLOAT_TESTS(id, expression)                                               \
    ELEMENT_LOOP(id##_i64, int64_t, uint8_t, expression)                      \
    ELEMENT_LOOP(id##_u64, uint64_t, uint8_t, expression)                     \
    DEFINE_OP(id, .args = ARGS({"A", types}, {"B", LIKE_ARG(0)}),             \
              ELEMENTWISE(ON_FLOATS(id), ON_INTEGERS(id), .predicate = true), \
              .infer = elementwise_infer, .eval = (evaluate))

static Strided over_arguments(const Eval *call)
{
    Strided it = strided_over(&call->results[0].shape);
    for (int i = 0; i < call->arg_count; i++)
        strided_add_broadcast(&it, &call->args[i]->shape);
    return it;
}

static void equal_eval(const Eval *call)
{
    if (call->args[0]->dtype != DT_STRING) {
        elementwise_eval(call);
        return;
    }
    const String *left = call->args[0]->data, *right = call->args[1]->data;
    uint8_t *out = call->results[0].data;
    for (Strided it = over_arguments(call); strided_next(&it);) {
        for (int64_t i = 0; i < it.length; i++) {
            String x = left[it.offset[0] + i * it.pitch[0]],
                   y = right[it.offset[1] + i * it.pitch[1]];
            stop_check(1 + (int64_t)x.length);
            *out++ = string_equal(x, y);
        }
    }
}

COMPARISON(Equal, NUMBER_TYPES | BOOL_TYPE | DT_SET(DT_STRING), x == y, equal_eval);
COMPARISON(Less, NUMBER_TYPES, x < y, elementwise_eval);
COMPARISON(LessOrEqual, NUMBER_TYPES, x <= y, elementwise_eval);
COMPARISON(Greater, NUMBER_TYPES, x > y, elementwise_eval);
COMPARISON(GreaterOrEqual, NUMBER_TYPES, x >= y, elementwise_eval);

FLOAT_TESTS(IsNaN, isnan(x) != 0)
DEFINE_OP(IsNaN, .args = ARGS({"X", FLOAT_TYPES | MINIFLOAT_TYPES}),
          ELEMENTWISE(ON_FLOATS(IsNaN), .predicate = true), ELEMENTWISE_HOOKS);

FLOAT_TESTS(IsInf, isinf(x) && (x < 0 ? alpha : beta) != 0)
DEFINE_OP(IsInf, .args = ARGS({"X", FLOAT_TYPES | MINIFLOAT_TYPES}),
          .attrs = ATTR_SPECS({"detect_negative", ATTR_INT}, {"detect_positive", ATTR_INT}),
          ELEMENTWISE(ON_FLOATS(IsInf), .predicate = true,
                      .parameters = {{"detect_negative", 1}, {"detect_positive", 1}}),
          ELEMENTWISE_HOOKS);

#define LOGICAL(id, expression, ...)                       \
    ELEMENT_LOOP(id##_bools, uint8_t, uint8_t, expression) \
    DEFINE_OP(id, .args = ARGS(__VA_ARGS__), ELEMENTWISE(.bools = id##_bools), ELEMENTWISE_HOOKS)

LOGICAL(And, (x & y), {"A", BOOL_TYPE}, {"B", BOOL_TYPE});
LOGICAL(Or, x | y, {"A", BOOL_TYPE}, {"B", BOOL_TYPE});
LOGICAL(Xor, x ^ y, {"A", BOOL_TYPE}, {"B", BOOL_TYPE});
LOGICAL(Not, x ^ 1, {"X", BOOL_TYPE});

#define BITWISE(id, expression, ...) \
    WRAPPING_LOOP(id, expression)    \
    DEFINE_OP(id, .args = ARGS(__VA_ARGS__), ELEMENTWISE(ON_BITS(id)), ELEMENTWISE_HOOKS)

BITWISE(BitwiseAnd, (x & y), {"A", INTEGER_TYPES}, {"B", LIKE_ARG(0)});
BITWISE(BitwiseOr, x | y, {"A", INTEGER_TYPES}, {"B", LIKE_ARG(0)});
BITWISE(BitwiseXor, x ^ y, {"A", INTEGER_TYPES}, {"B", LIKE_ARG(0)});
BITWISE(BitwiseNot, ~x, {"X", INTEGER_TYPES});

WRAPPING_LOOP(shift, y >= 64 ? 0 : alpha ? x >> y : x << y)
DEFINE_OP(BitShift, .args = ARGS({"X", UNSIGNED_TYPES}, {"Y", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS({"direction", ATTR_STRING, true}),
          ELEMENTWISE(ON_BITS(shift),
                      .parameters = {{"direction",
                                      .choices = (const char *const[]){"LEFT", "RIGHT", NULL}}}),
          ELEMENTWISE_HOOKS);

static void where_infer(const Infer *call)
{
    Shape values = shape_broadcast(&call->args[1]->shape, &call->args[2]->shape);
    call->results[0] =
        tensor_type(call->args[1]->dtype, shape_broadcast(&call->args[0]->shape, &values));
}

/* Inlined for each size, so that the copy is one move. */
static inline __attribute__((always_inline)) void select_elements(const Eval *call, int64_t size)
{
    const uint8_t *condition = call->args[0]->data;
    const char *if_true = call->args[1]->data, *if_false = call->args[2]->data;
    char *out = call->results[0].data;
    for (Strided it = over_arguments(call); strided_next(&it);) {
        stop_check(it.length);
        const uint8_t *c = condition + it.offset[0];
        const char *x = if_true + it.offset[1] * size, *y = if_false + it.offset[2] * size;
        int64_t c_pitch = it.pitch[0], x_pitch = it.pitch[1] * size, y_pitch = it.pitch[2] * size;
        for (int64_t i = 0, length = it.length; i < length; i++, out += size) {
            const char *either[] = {y + i * y_pitch, x + i * x_pitch};
            memcpy(out, either[c[i * c_pitch] != 0], (size_t)size);
        }
    }
}

static void where_eval(const Eval *call)
{
    int64_t size = (int64_t)dtype_size(call->results[0].dtype);
    if (size == 1)
        select_elements(call, 1);
    else if (size == 4)
        select_elements(call, 4);
    else if (size == 8)
        select_elements(call, 8);
    else
        select_elements(call, size);
}

static void where_vjp(const Backward *call)
{
    SET_GRADIENT(call, 1, ir_only_where(call->b, call->args[0], call->dy[0]));
    SET_GRADIENT(call, 2, ir_fill_where(call->b, call->args[0], 0, call->dy[0]));
}

DEFINE_OP(Where, .args = ARGS({"condition", BOOL_TYPE}, {"X", TENSOR_TYPES}, {"Y", LIKE_ARG(1)}),
          .fusion = FUSE_ELEMENTWISE, .precision = EVAL_NATIVE, .infer = where_infer,
          .eval = where_eval, .vjp = where_vjp);
