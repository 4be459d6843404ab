#include <float.h>
#include <math.h>
#include <string.h>

#include "runtime/kernels/rows/program.h"
#include "tests/unit/kernel_check.h"

static const float special[] = {0,       -0.0F,    1,        -1,        0.5F,    -0.5F,
                                2.5F,    -3,       6,        1e-40F,    -1e-40F, 1e-10F,
                                88.6F,   -88.6F,   89,       -103,      8388609, -8388607.5F,
                                FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN};
enum { SPECIALS = sizeof special / sizeof special[0] };

static double exact_unary(Opcode opcode, double x)
{
    switch (opcode) {
    case OPCODE_NEG:
        return -x;
    case OPCODE_ABS:
        return fabs(x);
    case OPCODE_SIGN:
        return x > 0 ? 1 : x < 0 ? -1 : x;
    case OPCODE_FLOOR:
        return floor(x);
    case OPCODE_CEIL:
        return ceil(x);
    case OPCODE_ROUND:
        return nearbyint(x);
    case OPCODE_SQRT:
        return sqrt(x);
    case OPCODE_EXP:
        return exp(x);
    case OPCODE_LOG:
        return log(x);
    case OPCODE_SIN:
        return sin(x);
    case OPCODE_COS:
        return cos(x);
    case OPCODE_ERF:
        return erf(x);
    case OPCODE_TANH:
        return tanh(x);
    case OPCODE_SIGMOID:
        return 1 / (1 + exp(-x));
    case OPCODE_SOFTPLUS:
        return fmax(x, 0) + log1p(exp(-fabs(x)));
    case OPCODE_SILU:
        return x / (1 + exp(-x));
    case OPCODE_GELU:
        return x * erfc(-x * M_SQRT1_2) / 2;
    case OPCODE_GELU_TANH:
        return x * (1 + tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x))) / 2;
    case OPCODE_GELU_SLOPE:
        return isinf(x) ? x > 0
                        : (erfc(-x * M_SQRT1_2) + M_2_SQRTPI * M_SQRT1_2 * x * exp(x * x / -2)) / 2;
    case OPCODE_HARD_SWISH:
        return x * fmin(fmax(x / 6 + 0.5, 0), 1);
    default:
        return x;
    }
}

static double exact(Opcode opcode, double a, double b, double c)
{
    switch (opcode) {
    case OPCODE_ADD:
        return a + b;
    case OPCODE_SUB:
        return a - b;
    case OPCODE_MUL:
        return a * b;
    case OPCODE_DIV:
        return a / b;
    case OPCODE_MIN:
        return isnan(a) || a < b ? a : b;
    case OPCODE_MAX:
        return isnan(a) || a > b ? a : b;
    case OPCODE_PRELU:
        return a < 0 ? a * b : a;
    case OPCODE_ELU:
        return a < 0 ? expm1(a) * b : a;
    case OPCODE_LESS:
        return a < b;
    case OPCODE_LESS_EQUAL:
        return a <= b;
    case OPCODE_EQUAL:
        return a == b;
    case OPCODE_NOT_EQUAL:
        return a != b;
    case OPCODE_MUL_ADD:
        return a * b + c;
    case OPCODE_CLAMP:
        return (a < b ? b : a) > c ? c : a < b ? b : a;
    case OPCODE_SELECT:
        return a != 0 ? b : c;
    default:
        return exact_unary(opcode, a);
    }
}

/* Four ULP, but where a result is the small difference of larger terms. */
static double tolerance(Opcode opcode, double a, double b, double wanted)
{
    double ulps = 4 * FLT_EPSILON * fabs(wanted) + 2 * FLT_TRUE_MIN;
    if (opcode == OPCODE_GELU || opcode == OPCODE_GELU_TANH || opcode == OPCODE_HARD_SWISH)
        return ulps + 2e-7 * fmin(fabs(a), 6);
    if (opcode == OPCODE_GELU_SLOPE)
        return 3e-7;
    if (opcode == OPCODE_SIGMOID || opcode == OPCODE_SILU)
        return ulps + 100 * FLT_MIN;
    return opcode == OPCODE_MUL_ADD ? ulps + FLT_EPSILON * fabs(a * b) : ulps;
}

static float sample(size_t i)
{
    if (i % 4 > 0)
        return random_float() * (i % 4 == 1 ? 1.0F : i % 4 == 2 ? 7.0F : 110.0F);
    return ldexpf(random_float(), (int)random_below(270) - 145);
}

static void every_operation(void **state)
{
    (void)state;
    enum { COUNT = 20011 };
    float *a = guarded_floats(COUNT), *b = guarded_floats(COUNT), *c = guarded_floats(COUNT),
          *y = guarded_floats(COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        bool is_special = i < (size_t)SPECIALS * SPECIALS;
        a[i] = is_special ? special[i % SPECIALS] : sample(i);
        b[i] = is_special ? special[i / SPECIALS] : sample(i / 4);
    }
    const Operand operands[] = {{a, 0, 1}, {b, 0, 1}, {c, 0, 1}};
    for (Opcode opcode = OPCODE_COPY; opcode <= OPCODE_SELECT; opcode++) {
        Program program = {4,
                           {{OPCODE_LOAD, 0, {0}},
                            {OPCODE_LOAD, 1, {1}},
                            {OPCODE_LOAD, 2, {2}},
                            {opcode, 3, {0, 1, 2}}}};
        program_kernels()->run(&program, operands, &(Block){y, COUNT, 0, 0, 1, COUNT});
        for (size_t i = 0; i < COUNT; i++) {
            float wanted = (float)exact(opcode, a[i], b[i], c[i]);
            if (!is_close(y[i], wanted, tolerance(opcode, a[i], b[i], wanted)))
                fail_msg("opcode %d of %.9g, %.9g: got %.9g, wanted %.9g", opcode, a[i], b[i], y[i],
                         wanted);
        }
    }
    guarded_free_all();
}

/* Dense, transposed, one row, one column or one element. */
static Operand random_layout(size_t rows, size_t columns, size_t *count)
{
    const Operand layouts[] = {
        {NULL, columns, 1}, {NULL, 1, rows}, {NULL, 0, 1}, {NULL, 1, 0}, {NULL, 0, 0}};
    Operand layout = layouts[random_below(5)];
    *count = (rows - 1) * layout.row_stride + (columns - 1) * layout.column_stride + 1;
    return layout;
}

static void operands_of_any_layout(void **state)
{
    (void)state;
    const Program program = {6,
                             {{OPCODE_LOAD, 0, {0}},
                              {OPCODE_RESULT, 1},
                              {OPCODE_SUB, 2, {1, 0}},
                              {OPCODE_LOAD_BOOL, 0, {1}},
                              {OPCODE_CONSTANT, 1, .constant = 7},
                              {OPCODE_SELECT, 3, {0, 2, 1}}}};
    for (int trial = 0; trial < 200; trial++) {
        size_t rows = 1 + random_below(40), columns = 1 + random_below(trial % 8 ? 70 : 1100);
        size_t row = random_below(rows), column = random_below(columns) / 2, floats, bools;
        Operand x = random_layout(rows, columns, &floats),
                mask = random_layout(rows, columns, &bools);
        const float *xs = x.data = guarded_floats(floats);
        uint8_t *flags = guarded_bytes(bools);
        for (size_t i = 0; i < bools; i++)
            flags[i] = (uint8_t)random_below(2);
        mask.data = flags;
        float *before = guarded_floats(rows * columns), *y = guarded_floats(rows * columns);
        memcpy(y, before, rows * columns * sizeof(float));
        program_kernels()->run(&program, (Operand[]){x, mask},
                               &(Block){y + row * columns + column, columns, row, column,
                                        rows - row, columns - column});
        for (size_t at = 0; at < rows * columns; at++) {
            size_t i = at / columns, j = at % columns;
            float difference = before[at] - xs[i * x.row_stride + j * x.column_stride];
            float wanted = flags[i * mask.row_stride + j * mask.column_stride] ? difference : 7;
            assert_close(y[at], i >= row && j >= column ? wanted : before[at], 0);
        }
        guarded_free_all();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_operation),
                                       cmocka_unit_test(operands_of_any_layout)};
    return RUN_FOR_EACH_ISA(tests);
}
