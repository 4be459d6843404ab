#include <math.h>
#include <string.h>

#include "runtime/kernels/rows/move.h"
#include "tests/unit/kernel_check.h"

/* Reads a dense tensor in a random order of axes, some of them reversed, stepped or broadcast. */
static void check_random_move(size_t element, size_t rank, size_t longest)
{
    Move move = {element, rank};
    size_t order[MOVE_MAX_RANK], source_count = 1, count = 1;
    ptrdiff_t origin = 0;
    for (size_t i = 0; i < rank; i++) {
        size_t j = random_below(i + 1);
        order[i] = i;
        order[i] = order[j];
        order[j] = i;
    }
    for (size_t i = 0; i < rank; i++) {
        const ptrdiff_t steps[] = {1, 1, 1, 1, 1, 0, -1, 2};
        MoveAxis *axis = &move.axes[order[i]];
        ptrdiff_t step = steps[random_below(8)];
        *axis = (MoveAxis){1 + random_below(longest), step * (ptrdiff_t)source_count};
        origin -= step < 0 ? axis->from * (ptrdiff_t)(axis->length - 1) : 0;
        source_count *= step == 0 ? 1 : step == 2 ? 2 * axis->length - 1 : axis->length;
    }
    for (size_t i = rank; i-- > 0; count *= move.axes[i].length)
        move.axes[i].to = (ptrdiff_t)count;

    uint8_t *from = guarded_bytes(source_count * element), *to = guarded_bytes(count * element);
    for (size_t i = 0; i < source_count * element; i++)
        from[i] = (uint8_t)random_below(256);
    Move prepared = move;
    move_prepare(&prepared);
    move_elements(&prepared, to, from + origin * (ptrdiff_t)element);
    for (size_t at = 0; at < count; at++) {
        ptrdiff_t source = origin;
        for (size_t i = 0; i < rank; i++)
            source +=
                (ptrdiff_t)(at / (size_t)move.axes[i].to % move.axes[i].length) * move.axes[i].from;
        assert_memory_equal(to + at * element, from + (size_t)source * element, element);
    }
    guarded_free_all();
}

static void random_moves(void **state)
{
    (void)state;
    const size_t elements[] = {4, 4, 4, 1, 2, 8, 16}, longest[] = {1, 9000, 200, 35, 12, 6};
    for (size_t trial = 0; trial < 300; trial++)
        check_random_move(elements[random_below(7)], trial % 6, longest[trial % 6]);
}

static void nothing_to_move(void **state)
{
    (void)state;
    for (size_t empty = 0; empty < 3; empty++) {
        Move move = {4, 3, {{2, 1, 12}, {3, 8, 4}, {4, 2, 1}}};
        move.axes[empty].length = 0;
        move_prepare(&move);
        float untouched = 5;
        move_elements(&move, &untouched, guarded_bytes(0));
        assert_close(untouched, 5, 0);
    }
    guarded_free_all();
}

static void few_rows_interleave(void **state)
{
    (void)state;
    for (size_t rows = 1; rows <= 4; rows++) {
        for (size_t columns = 1; columns <= 50; columns++) {
            float *from = guarded_floats(rows * columns), *to = guarded_floats(rows * columns);
            move_kernels()->transpose(to, rows, from, columns, rows, columns);
            for (size_t i = 0; i < rows * columns; i++)
                assert_close(to[i], from[i % rows * columns + i / rows], 0);
            guarded_free_all();
        }
    }
}

static void every_finite_float16(void **state)
{
    (void)state;
    enum { COUNT = 0x7C00 - 1, FRACTION = 1 << 10 }; /* odd, so that the last vector is partial */
    const MoveKernels *kernels = move_kernels();
    assert_int_equal(!kernels->widen, kernel_isa == KERNEL_ISA_PORTABLE);
    if (!kernels->widen)
        return;
    uint16_t *halves = guarded_bytes(COUNT * sizeof *halves),
             *back = guarded_bytes(COUNT * sizeof *back);
    float *floats = guarded_floats(COUNT);
    for (int i = 0; i < COUNT; i++)
        halves[i] = (uint16_t)i;
    kernels->widen(floats, halves, COUNT);
    for (int i = 0; i < COUNT; i++) {
        int exponent = i < FRACTION ? -24 : i / FRACTION - 25;
        assert_close(floats[i], ldexp(i < FRACTION ? i : FRACTION + i % FRACTION, exponent), 0);
        floats[i] += ldexpf(0.5F, exponent);
    }
    kernels->narrow(back, floats, COUNT);
    for (int i = 0; i < COUNT; i++)
        assert_int_equal(back[i], i + i % 2); /* a tie goes to the even one */
    guarded_free_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_moves), cmocka_unit_test(nothing_to_move),
        cmocka_unit_test(few_rows_interleave), cmocka_unit_test(every_finite_float16)};
    return RUN_FOR_EACH_ISA(tests);
}
