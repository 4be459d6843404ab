/* Runs an element-wise program, one instruction at a time over a block that stays in L1. */
#include "runtime/kernels/rows/program.h"

#include "runtime/kernels/isa/vec_math.h"

enum { BLOCK_FLOATS = 512 };

/* What a register holds: a view of an operand, or of the register's own memory. */
typedef struct View {
    const float *data;
    size_t stride;
    size_t column_mask; /* 0 if one vector stands for the whole row, else all ones */
} View;

/* Each operation as a formula in a, b and c. Those that are not named are never loaded. */
#define OPERATIONS(X)                                                   \
    X(COPY, a)                                                          \
    X(NEG, -a)                                                          \
    X(ABS, vf_abs(a))                                                   \
    X(SIGN, vf_select(vf_abs(a) > 0, vf_with_sign_of(vf_set(1), a), a)) \
    X(FLOOR, vf_floor(a))                                               \
    X(CEIL, -vf_floor(-a))                                              \
    X(ROUND, vf_round(a))                                               \
    X(SQRT, vf_sqrt(a))                                                 \
    X(EXP, vf_exp(a))                                                   \
    X(LOG, vf_log(a))                                                   \
    X(SIN, vf_sin_or_cos(a, false))                                     \
    X(COS, vf_sin_or_cos(a, true))                                      \
    X(ERF, vf_erf(a))                                                   \
    X(TANH, vf_tanh(a))                                                 \
    X(SOFTPLUS, vf_softplus(a))                                         \
    X(GELU_TANH, vf_gelu_tanh(a))                                       \
    X(HARD_SWISH, vf_hard_swish(a))                                     \
    X(ADD, a + b)                                                       \
    X(SUB, a - b)                                                       \
    X(MUL, (a * b))                                                     \
    X(DIV, a / b)                                                       \
    X(MIN, vf_select(vf_is_nan(a), a, vf_min(a, b)))                    \
    X(MAX, vf_select(vf_is_nan(a), a, vf_max(a, b)))                    \
    X(PRELU, vf_select(a < 0, (a * b), a))                              \
    X(ELU, vf_select(a < 0, vf_expm1_negative(a) * b, a))               \
    X(LESS, vf_one_if(a < b))                                           \
    X(LESS_EQUAL, vf_one_if(a <= b))                                    \
    X(EQUAL, vf_one_if(a == b))                                         \
    X(NOT_EQUAL, vf_one_if(a != b))                                     \
    X(MUL_ADD, vf_fma(a, b, c))                                         \
    X(CLAMP, vf_clamp(a, b, c))                                         \
    X(SELECT, vf_select(a != 0, b, c))

/* Those of one operand that take several vectors abreast. */
#define LONG_OPERATIONS(X)     \
    X(SIGMOID, vf_sigmoid_all) \
    X(SILU, vf_silu_all) X(GELU, vf_gelu_all) X(GELU_SLOPE, vf_gelu_slope_all)

typedef vf (*Formula)(vf a, vf b, vf c);

VEC_INLINE vf view_load(View view, size_t row, size_t column, size_t n)
{
    const float *p = view.data + row * view.stride + (column & view.column_mask);
    return n == VEC_LANES ? vf_load(p) : vf_load_n(p, n);
}

VEC_INLINE void apply(Formula formula, const Block *out, const View in[3])
{
    const View a = in[0], b = in[1], c = in[2];
    const size_t rows = out->rows, stride = out->stride;
    const size_t rest = out->columns % VEC_LANES, whole = out->columns - rest;
    float *y = out->data;
    for (size_t r = 0; r < rows; r++)
        for (size_t j = 0; j < whole; j += VEC_LANES)
            vf_store(y + r * stride + j,
                     formula(view_load(a, r, j, VEC_LANES), view_load(b, r, j, VEC_LANES),
                             view_load(c, r, j, VEC_LANES)));
    for (size_t r = 0; rest && r < rows; r++)
        vf_store_n(y + r * stride + whole,
                   formula(view_load(a, r, whole, rest), view_load(b, r, whole, rest),
                           view_load(c, r, whole, rest)),
                   rest);
}

typedef void (*LongFormula)(vf *x, size_t count);

/* `count` vectors of n floats, each a step from the last. */
VEC_INLINE void apply_along(LongFormula formula, float *y, size_t y_step, const float *x,
                            size_t x_step, size_t count, size_t n)
{
    size_t done = 0;
    for (; n == VEC_LANES && done + ABREAST <= count; done += ABREAST) {
        vf v[ABREAST];
        EACH(i, (size_t)ABREAST) v[i] = vf_load(x + (done + i) * x_step);
        formula(v, ABREAST);
        EACH(i, (size_t)ABREAST) vf_store(y + (done + i) * y_step, v[i]);
    }
    for (; done < count; done++) {
        vf v = vf_load_n(x + done * x_step, n);
        formula(&v, 1);
        vf_store_n(y + done * y_step, v, n);
    }
}

/* Along the rows as far as their vectors make whole groups, and then down the other columns. */
VEC_INLINE void apply_abreast(LongFormula formula, Block out, View a)
{
    size_t across = out.columns / VEC_LANES;
    across -= out.rows > 1 ? across % ABREAST : 0;
    for (size_t r = 0; across && r < out.rows; r++)
        apply_along(formula, out.data + r * out.stride, VEC_LANES, a.data + r * a.stride,
                    VEC_LANES & a.column_mask, across, VEC_LANES);
    for (size_t j = across * VEC_LANES; j < out.columns; j += VEC_LANES)
        apply_along(formula, out.data + j, out.stride, a.data + (j & a.column_mask), a.stride,
                    out.rows, size_min(VEC_LANES, out.columns - j));
}

#define DEFINE_LONG_OPERATION(NAME, function)                    \
    static void apply_##NAME(const Block *out, const View in[3]) \
    {                                                            \
        apply_abreast(function, *out, in[0]);                    \
    }
#define DEFINE_OPERATION(NAME, formula)                          \
    VEC_INLINE vf formula_##NAME(vf a, vf b, vf c)               \
    {                                                            \
        (void)b, (void)c;                                        \
        return formula;                                          \
    }                                                            \
    static void apply_##NAME(const Block *out, const View in[3]) \
    {                                                            \
        apply(formula_##NAME, out, in);                          \
    }
#define NAME_OPERATION(NAME, formula) [OPCODE_##NAME] = apply_##NAME,

OPERATIONS(DEFINE_OPERATION)
LONG_OPERATIONS(DEFINE_LONG_OPERATION)

static void (*const operations[])(const Block *, const View[3]) = {
    OPERATIONS(NAME_OPERATION) LONG_OPERATIONS(NAME_OPERATION)};

VEC_INLINE float element_at(const void *data, size_t index, bool is_bool)
{
    return is_bool ? (float)(((const uint8_t *)data)[index] != 0) : ((const float *)data)[index];
}

/* Copies to `memory` only what cannot be read where it lies. */
VEC_INLINE View load(Operand operand, bool is_bool, const Block *at, float *memory)
{
    size_t first = at->row * operand.row_stride + at->column * operand.column_stride;
    if (operand.column_stride == 1 && !is_bool)
        return (View){(const float *)operand.data + first, operand.row_stride, SIZE_MAX};
    size_t rows = operand.row_stride ? at->rows : 1, columns = at->columns;
    size_t width = operand.column_stride ? round_up(columns, VEC_LANES) : VEC_LANES;
    for (size_t r = 0; r < rows; r++, first += operand.row_stride) {
        float *to = memory + r * width;
        if (operand.column_stride == 0) {
            vf_store(to, vf_set(element_at(operand.data, first, is_bool)));
            continue;
        }
        size_t j = 0;
        for (; operand.column_stride == 1 && j + VEC_LANES <= columns; j += VEC_LANES)
            vf_store(to + j,
                     vf_one_if(vi_load_bytes((const uint8_t *)operand.data + first + j) != 0));
        for (; j < columns; j++)
            to[j] = element_at(operand.data, first + j * operand.column_stride, is_bool);
    }
    return (View){memory, operand.row_stride ? width : 0, operand.column_stride ? SIZE_MAX : 0};
}

static void run_block(const Program *program, const Operand *operands, const Block *out)
{
    _Alignas(64) float memory[PROGRAM_REGISTERS][BLOCK_FLOATS];
    View views[PROGRAM_REGISTERS];
    for (size_t i = 0; i < program->count; i++) {
        const Instruction *instruction = &program->instructions[i];
        float *own = memory[instruction->out];
        View *result = &views[instruction->out];
        if (instruction->opcode == OPCODE_CONSTANT) {
            vf_store(own, vf_set(instruction->constant));
            *result = (View){own, 0, 0};
        } else if (instruction->opcode == OPCODE_RESULT) {
            *result = (View){out->data, out->stride, SIZE_MAX};
        } else if (instruction->opcode == OPCODE_LOAD) {
            *result = load(operands[instruction->in[0]], false, out, own);
        } else if (instruction->opcode == OPCODE_LOAD_BOOL) {
            *result = load(operands[instruction->in[0]], true, out, own);
        } else {
            int arity = opcode_arity(instruction->opcode);
            const View in[3] = {views[instruction->in[0]], views[instruction->in[arity > 1]],
                                views[instruction->in[arity - 1]]};
            Block to = *out;
            if (i + 1 < program->count) {
                to.data = own;
                to.stride = round_up(out->columns, VEC_LANES);
            }
            operations[instruction->opcode](&to, in);
            *result = (View){to.data, to.stride, SIZE_MAX};
        }
    }
}

static void run(const Program *program, const Operand *operands, const Block *out)
{
    /* An activation alone needs no memory of its own, and so no blocks. */
    if (program->count == 2 && program->instructions[0].opcode == OPCODE_RESULT) {
        run_block(program, operands, out);
        return;
    }
    for (size_t j = 0; j < out->columns; j += BLOCK_FLOATS) {
        size_t columns = size_min(BLOCK_FLOATS, out->columns - j);
        size_t height = BLOCK_FLOATS / round_up(columns, VEC_LANES);
        for (size_t i = 0; i < out->rows; i += height) {
            Block block = {
                out->data + i * out->stride + j, out->stride, out->row + i, out->column + j,
                size_min(height, out->rows - i), columns};
            run_block(program, operands, &block);
        }
    }
}

const ProgramKernels ISA_NAME(program_kernels) = {run};
