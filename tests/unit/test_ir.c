/* The IR's own machinery, apart from any file or server. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#undef fail /* ours takes an Error */

#include "ir/graph/print.h"
#include "ir/graph/rewrite.h"
#include "ir/graph/verify.h"
#include "ir/support/suggest.h"
#include "ir/value/strided.h"

typedef struct {
    void (*body)(Builder *b);
    Arena arena;
} Trial;

static void run_trial(void *context)
{
    Trial *trial = context;
    Builder b = builder_in(&trial->arena);
    trial->body(&b);
}

/* The message that the body raises, or "". */
static const char *outcome(void (*body)(Builder *b))
{
    static Error err;
    Trial trial = {body};
    bool passed = attempt(run_trial, &trial, &err);
    arena_free(&trial.arena);
    return passed ? "" : err.message;
}

#define PASSES(body)                            \
    static void test_##body(void **state)       \
    {                                           \
        (void)state;                            \
        assert_string_equal(outcome(body), ""); \
    }
#define RAISES(body, words)                            \
    static void test_##body(void **state)              \
    {                                                  \
        (void)state;                                   \
        assert_non_null(strstr(outcome(body), words)); \
    }

static Expr *float_var(Builder *b, const char *name, Shape shape)
{
    Type type = tensor_type(DT_F32, shape);
    return ir_var(b, name, &type);
}

static void walk_lists_each_once_with_ops_first(Builder *b)
{
    Expr *x = float_var(b, "x", SHAPE(2)), *shared = CALL(b, Relu, x);
    Expr *left = CALL(b, Add, shared, ir_scalar(b, DT_F32, 1));
    Expr *y = CALL(b, Add, left, shared);
    Walk walk = ir_walk(b->arena, ir_function(b, &x, 1, &y, 1), WALK_OPS);
    const ExprKind kinds[] = {EXPR_VAR,      EXPR_OP,   EXPR_OP,   EXPR_CALL,
                              EXPR_CONSTANT, EXPR_CALL, EXPR_CALL, EXPR_FUNCTION};
    assert_int_equal(walk.order.count, COUNT_OF(kinds));
    for (int i = 0; i < walk.order.count; i++)
        assert_int_equal(walk.order.items[i]->kind, kinds[i]);
    assert_ptr_equal(walk.order.items[1]->op, OP(Add));
    assert_int_equal(walk.uses.items[walk_place(&walk, shared)], 2);
}
PASSES(walk_lists_each_once_with_ops_first)

static Expr *rewritten(Builder *b, Expr *x, Expr *y, RewriteRule rule)
{
    Walk walk = ir_walk(arena_child(b->arena), ir_function(b, &x, 1, &y, 1), 0);
    return ir_rewrite(b, &walk, rule, NULL);
}

static Expr *cancel_negations(Rewriter *r, Expr *e)
{
    (void)r;
    return is_call(e, OP(Neg)) && is_call(e->args[0], OP(Neg)) ? e->args[0]->args[0] : e;
}

static void a_deep_chain_needs_no_stack(Builder *b)
{
    Expr *x = float_var(b, "x", SHAPE(2)), *y = x;
    for (int i = 0; i < 100001; i++)
        y = CALL(b, Neg, y);
    Expr *function = rewritten(b, x, y, cancel_negations);
    ir_verify(b->arena, function);
    assert_ptr_equal(function_body(function)->args[0], x);
}
PASSES(a_deep_chain_needs_no_stack)

static Expr *subtract_negation(Rewriter *r, Expr *e)
{
    if (!is_call(e, OP(Add)) || !is_call(e->args[1], OP(Neg)))
        return e;
    return CALL(r->b, Sub, e->args[0], e->args[1]->args[0]);
}

static void a_replacement_keeps_name_and_origins(Builder *b)
{
    static const char *const nodes[] = {"relu", "neg", "add"};
    Expr *x = float_var(b, "x", SHAPE(2));
    b->origin = (Names){nodes, 1};
    Expr *relu = CALL(b, Relu, x);
    b->origin = (Names){nodes + 1, 1};
    Expr *negated = CALL(b, Neg, relu);
    b->origin = (Names){nodes + 2, 1};
    Expr *y = CALL(b, Add, x, negated);
    y->name = "y";
    y = function_body(rewritten(b, x, y, subtract_negation));
    assert_ptr_equal(y->op, OP(Sub));
    assert_string_equal(y->name, "y");
    assert_int_equal(y->origin.count, 2);
    assert_string_equal(y->origin.items[0], "neg");
}
PASSES(a_replacement_keeps_name_and_origins)

static void a_computed_reshape_has_a_shape(Builder *b)
{
    Expr *x = float_var(b, "x", SHAPE(2, 3, 4));
    Expr *batch = ir_slice(b, CALL(b, Shape, x), 0, 0, 1);
    Expr *y = CALL(b, Reshape, x, ir_concat(b, EXPRS(batch, IR_INTS(b, -1)), 0));
    assert_true(shape_equal(&y->type.shape, &SHAPE(2, 12)));
}
PASSES(a_computed_reshape_has_a_shape)

static void printing_quotes_odd_names(Builder *b)
{
    Expr *x = float_var(b, "a\n\"b", SHAPE(UNKNOWN_DIM, 3));
    Expr *y = CALL_WITH(b, Softmax, ATTRS(b, INT_ATTR("axis", 1)), x);
    Text text = {0};
    print_function(&text, NULL, ir_function(b, &x, 1, &y, 1));
    assert_string_equal(text.bytes, "fn {\n"
                                    "  %0 = param : FP32[?, 3]  # \"a\\n\\\"b\"\n"
                                    "  %1 = Softmax(%0, axis=1) : FP32[?, 3]\n"
                                    "  return %1\n"
                                    "}\n");
    text_free(&text);
}
PASSES(printing_quotes_odd_names)

static void a_free_variable(Builder *b)
{
    Expr *x = float_var(b, "x", SHAPE(2)), *y = CALL(b, Add, x, float_var(b, "stray", SHAPE(2)));
    ir_verify(b->arena, ir_function(b, &x, 1, &y, 1));
}
RAISES(a_free_variable, "'stray' is used outside")

static void a_stale_type(Builder *b)
{
    Expr *x = float_var(b, "x", SHAPE(2)), *y = CALL(b, Relu, x);
    y->type.shape = SHAPE(3);
    ir_verify(b->arena, ir_function(b, &x, 1, &y, 1));
}
RAISES(a_stale_type, "disagrees with its type rule")

static void an_overflowing_allocation(Builder *b)
{
    arena_buffer(b->arena, SIZE_MAX / 2, 4);
}
RAISES(an_overflowing_allocation, "too many")

static void budgets_nest_and_are_returned(Builder *b)
{
    Budget all = {"all", 1 << 20, ERR_UNAVAILABLE}, one = {"one", 1 << 21, ERR_TOO_LARGE, &all};
    Arena *arena = arena_child(b->arena);
    arena->budget = &one;
    Error err;
    assert_non_null(arena_try_buffer(arena_child(arena), 600000, 1, &err));
    assert_null(arena_try_buffer(arena, 600000, 1, &err));
    assert_int_equal(err.kind, ERR_UNAVAILABLE);
    assert_null(arena_try_buffer(arena, 6000000, 1, &err));
    assert_int_equal(err.kind, ERR_TOO_LARGE);
    arena_free(arena);
    assert_int_equal(one.used + all.used, 0);
}
PASSES(budgets_nest_and_are_returned)

static void reverse_floats(const float *from, float *to, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = from[count - 1 - i];
}

static void pack_reversed(const void *params, const Tensor *original, void *packed)
{
    (void)params;
    reverse_floats(original->data, packed, tensor_count(original));
}

static void unpack_reversed(const void *params, const void *packed, Tensor *original)
{
    (void)params;
    reverse_floats(packed, original->data, tensor_count(original));
}

static void a_packed_weight_is_held_once(Builder *b)
{
    enum { COUNT = 50000, BYTES = COUNT * sizeof(float) };
    void *data;
    Weight *weight = weight_new(b->weights, DT_F32, &SHAPE(COUNT), &data);
    for (int i = 0; i < COUNT; i++)
        ((float *)data)[i] = (float)i;
    Packing packing = {pack_reversed, unpack_reversed, .bytes = BYTES};
    const float *packed = weight_packed(weight, &packing, b->arena);
    assert_true(packed[0] == COUNT - 1);
    assert_ptr_equal(weight_packed(weight, &packing, b->arena), packed);
    assert_int_equal(weight_store_bytes(b->weights), BYTES);

    Arena *holder = arena_child(b->arena);
    assert_true(tensor_double(weight_hold(weight, holder), 1234) == 1234);
    assert_int_equal(weight_store_bytes(b->weights), 2 * BYTES);
    arena_free(holder);
    assert_int_equal(weight_store_bytes(b->weights), BYTES);
}
PASSES(a_packed_weight_is_held_once)

static unsigned draw(unsigned *seed, unsigned below)
{
    *seed = *seed * 1664525 + 1013904223;
    return (*seed >> 16) % below;
}

static void test_strided_iteration_agrees_with_indexing(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (int trial = 0; trial < 2000; trial++) {
        Shape shape = {(int)draw(&seed, 5)}, operand = {(int)draw(&seed, (unsigned)shape.rank + 1)};
        int lead = shape.rank - operand.rank;
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = draw(&seed, 4);
        for (int axis = 0; axis < operand.rank; axis++)
            operand.dims[axis] = draw(&seed, 2) ? shape.dims[lead + axis] : 1;
        Strided it = strided_over(&shape);
        strided_add_broadcast(&it, &operand);
        int64_t flat = 0;
        while (strided_next(&it))
            for (int64_t i = 0; i < it.length; i++, flat++) {
                int64_t expected = 0;
                for (int axis = 0; axis < operand.rank; axis++)
                    expected =
                        expected * operand.dims[axis] +
                        flat / shape_span(&shape, lead + axis + 1, shape.rank) % operand.dims[axis];
                assert_int_equal(it.offset[0] + i * it.pitch[0], expected);
            }
        assert_int_equal(flat, shape_count(&shape));
    }
}

static void test_the_nearest_names_come_first(void **state)
{
    (void)state;
    Suggestions nearest = {"Input_id"};
    const char *const names[] = {"mask", "token_type_ids", "input_ids", "input",
                                 "zzzzzzzzzzzzzzzz"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        suggestions_offer(&nearest, names[i]);
    assert_string_equal(suggestions_phrase(&nearest), "; did you mean 'input_ids' or 'input'?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_walk_lists_each_once_with_ops_first),
        cmocka_unit_test(test_a_deep_chain_needs_no_stack),
        cmocka_unit_test(test_a_replacement_keeps_name_and_origins),
        cmocka_unit_test(test_a_computed_reshape_has_a_shape),
        cmocka_unit_test(test_printing_quotes_odd_names),
        cmocka_unit_test(test_a_free_variable),
        cmocka_unit_test(test_a_stale_type),
        cmocka_unit_test(test_an_overflowing_allocation),
        cmocka_unit_test(test_budgets_nest_and_are_returned),
        cmocka_unit_test(test_a_packed_weight_is_held_once),
        cmocka_unit_test(test_strided_iteration_agrees_with_indexing),
        cmocka_unit_test(test_the_nearest_names_come_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
