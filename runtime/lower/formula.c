#include "runtime/lower/formula.h"

#include <math.h>
#include <string.h>

#include "ir/ops/shared/elementwise.h"

/* Instructions are written in single-assignment form, each naming earlier ones by their index,
 * and get registers at the end. */
typedef struct {
    Formula *formula;
    const Expr *present;
    const Expr *computes[PROGRAM_MAX_INSTRUCTIONS];
    bool overflowed;
} Writer;

typedef struct Translation {
    const char *op;
    int (*write)(Writer *w, const Expr *call, Opcode opcode);
    Opcode opcode;
} Translation;

static int append(Writer *w, Instruction instruction)
{
    Program *program = &w->formula->program;
    if (program->count == PROGRAM_MAX_INSTRUCTIONS) {
        w->overflowed = true;
        return 0;
    }
    program->instructions[program->count] = instruction;
    return (int)program->count++;
}

static int ternary(Writer *w, Opcode opcode, int a, int b, int c)
{
    return append(w, (Instruction){opcode, .in = {(uint8_t)a, (uint8_t)b, (uint8_t)c}});
}

static int binary(Writer *w, Opcode opcode, int a, int b)
{
    return ternary(w, opcode, a, b, 0);
}

static int unary(Writer *w, Opcode opcode, int a)
{
    return ternary(w, opcode, a, 0, 0);
}

static int constant(Writer *w, float value)
{
    return append(w, (Instruction){OPCODE_CONSTANT, .constant = value});
}

static int with_constant(Writer *w, Opcode opcode, int a, float b)
{
    return binary(w, opcode, a, constant(w, b));
}

static int leaf(Writer *w, const Expr *e)
{
    Formula *formula = w->formula;
    double value;
    if (e == w->present)
        return unary(w, OPCODE_RESULT, 0);
    if (is_known_scalar(e, &value))
        return constant(w, (float)value);
    if (formula->operand_count == PROGRAM_MAX_OPERANDS) {
        w->overflowed = true;
        return 0;
    }
    formula->operands[formula->operand_count] = e;
    return unary(w, e->type.dtype == DT_BOOL ? OPCODE_LOAD_BOOL : OPCODE_LOAD,
                 formula->operand_count++);
}

static int argument(Writer *w, const Expr *call, int index)
{
    const Expr *e = call->args[index];
    for (size_t i = 0; i < w->formula->program.count; i++)
        if (w->computes[i] == e)
            return (int)i;
    int value = leaf(w, e);
    w->computes[value] = e;
    return value;
}

static float parameter(const Expr *call, int index)
{
    return elementwise_parameter(call->op, call->attrs, index);
}

static int write_unary(Writer *w, const Expr *call, Opcode opcode)
{
    return unary(w, opcode, argument(w, call, 0));
}

static int write_binary(Writer *w, const Expr *call, Opcode opcode)
{
    int first = argument(w, call, 0);
    return binary(w, opcode, first, argument(w, call, 1));
}

static int write_swapped(Writer *w, const Expr *call, Opcode opcode)
{
    int first = argument(w, call, 0);
    return binary(w, opcode, argument(w, call, 1), first);
}

static int write_against_zero(Writer *w, const Expr *call, Opcode opcode)
{
    return with_constant(w, opcode, argument(w, call, 0), 0);
}

static int write_against_itself(Writer *w, const Expr *call, Opcode opcode)
{
    int x = argument(w, call, 0);
    return binary(w, opcode, x, x);
}

static int write_cast(Writer *w, const Expr *call, Opcode opcode)
{
    return call->type.dtype == DT_BOOL ? write_against_zero(w, call, OPCODE_NOT_EQUAL)
                                       : write_unary(w, call, opcode);
}

static int write_where(Writer *w, const Expr *call, Opcode opcode)
{
    int condition = argument(w, call, 0), yes = argument(w, call, 1);
    return ternary(w, opcode, condition, yes, argument(w, call, 2));
}

static int write_clip(Writer *w, const Expr *call, Opcode opcode)
{
    int x = argument(w, call, 0);
    int low = call_arg(call, 1) ? argument(w, call, 1) : constant(w, -INFINITY);
    return ternary(w, opcode, x, low,
                   call_arg(call, 2) ? argument(w, call, 2) : constant(w, INFINITY));
}

static int write_reciprocal(Writer *w, const Expr *call, Opcode opcode)
{
    int x = argument(w, call, 0);
    return binary(w, opcode, constant(w, 1), x);
}

static bool has_simple_exponent(const Expr *pow, double *exponent)
{
    return is_known_scalar(pow->args[1], exponent) &&
           (fabs(*exponent) == 0.5 ||
            (*exponent >= 2 && *exponent <= 8 && *exponent == floor(*exponent)));
}

static int write_pow(Writer *w, const Expr *call, Opcode opcode)
{
    double exponent = 0;
    has_simple_exponent(call, &exponent);
    int x = argument(w, call, 0), power = x;
    if (fabs(exponent) == 0.5) {
        /* Unlike a root, this power of -0 is 0, and of -infinity infinity. */
        int root = unary(w, OPCODE_ABS, unary(w, OPCODE_SQRT, x));
        int lowest = with_constant(w, OPCODE_EQUAL, x, -INFINITY);
        power = ternary(w, OPCODE_SELECT, lowest, constant(w, INFINITY), root);
        return exponent > 0 ? power : binary(w, OPCODE_DIV, constant(w, 1), power);
    }
    for (int i = 1; i < (int)exponent; i++)
        power = binary(w, opcode, power, x);
    return power;
}

static int write_with_alpha(Writer *w, const Expr *call, Opcode opcode)
{
    return with_constant(w, opcode, argument(w, call, 0), parameter(call, 0));
}

static int write_hard_sigmoid(Writer *w, const Expr *call, Opcode opcode)
{
    int x = argument(w, call, 0), alpha = constant(w, parameter(call, 0));
    int line = ternary(w, opcode, x, alpha, constant(w, parameter(call, 1)));
    int zero = constant(w, 0);
    return ternary(w, OPCODE_CLAMP, line, zero, constant(w, 1));
}

static int write_gelu(Writer *w, const Expr *call, Opcode opcode)
{
    bool approximate = parameter(call, 0) != 0;
    return write_unary(w, call, approximate ? OPCODE_GELU_TANH : opcode);
}

static int write_swish(Writer *w, const Expr *call, Opcode opcode)
{
    float alpha = parameter(call, 0);
    if (alpha == 1)
        return write_unary(w, call, opcode);
    int x = argument(w, call, 0);
    return binary(w, OPCODE_MUL, x,
                  unary(w, OPCODE_SIGMOID, with_constant(w, OPCODE_MUL, x, alpha)));
}

static int write_mish(Writer *w, const Expr *call, Opcode opcode)
{
    int x = argument(w, call, 0);
    return binary(w, OPCODE_MUL, x, unary(w, OPCODE_TANH, unary(w, opcode, x)));
}

static int write_softsign(Writer *w, const Expr *call, Opcode opcode)
{
    int x = argument(w, call, 0);
    return binary(w, OPCODE_DIV, x, with_constant(w, OPCODE_ADD, unary(w, opcode, x), 1));
}

static const Translation translations[] = {
    {"Add", write_binary, OPCODE_ADD},
    {"Mul", write_binary, OPCODE_MUL},
    {"Relu", write_against_zero, OPCODE_MAX},
    {"Clip", write_clip, OPCODE_CLAMP},
    {"Sub", write_binary, OPCODE_SUB},
    {"Div", write_binary, OPCODE_DIV},
    {"Min", write_binary, OPCODE_MIN},
    {"Max", write_binary, OPCODE_MAX},
    {"Neg", write_unary, OPCODE_NEG},
    {"Abs", write_unary, OPCODE_ABS},
    {"Sign", write_unary, OPCODE_SIGN},
    {"Floor", write_unary, OPCODE_FLOOR},
    {"Ceil", write_unary, OPCODE_CEIL},
    {"Round", write_unary, OPCODE_ROUND},
    {"Sqrt", write_unary, OPCODE_SQRT},
    {"Reciprocal", write_reciprocal, OPCODE_DIV},
    {"Pow", write_pow, OPCODE_MUL},
    {"Exp", write_unary, OPCODE_EXP},
    {"Log", write_unary, OPCODE_LOG},
    {"Sin", write_unary, OPCODE_SIN},
    {"Cos", write_unary, OPCODE_COS},
    {"Erf", write_unary, OPCODE_ERF},
    {"Tanh", write_unary, OPCODE_TANH},
    {"Sigmoid", write_unary, OPCODE_SIGMOID},
    {"Softplus", write_unary, OPCODE_SOFTPLUS},
    {"Softsign", write_softsign, OPCODE_ABS},
    {"PRelu", write_binary, OPCODE_PRELU},
    {"LeakyRelu", write_with_alpha, OPCODE_PRELU},
    {"HardSigmoid", write_hard_sigmoid, OPCODE_MUL_ADD},
    {"HardSwish", write_unary, OPCODE_HARD_SWISH},
    {"Gelu", write_gelu, OPCODE_GELU},
    {"GeluSlope", write_unary, OPCODE_GELU_SLOPE},
    {"Swish", write_swish, OPCODE_SILU},
    {"Mish", write_mish, OPCODE_SOFTPLUS},
    {"Elu", write_with_alpha, OPCODE_ELU},
    {"Less", write_binary, OPCODE_LESS},
    {"LessOrEqual", write_binary, OPCODE_LESS_EQUAL},
    {"Greater", write_swapped, OPCODE_LESS},
    {"GreaterOrEqual", write_swapped, OPCODE_LESS_EQUAL},
    {"Equal", write_binary, OPCODE_EQUAL},
    {"IsNaN", write_against_itself, OPCODE_NOT_EQUAL},
    {"Not", write_against_zero, OPCODE_EQUAL},
    {"And", write_binary, OPCODE_MUL},
    {"Or", write_binary, OPCODE_MAX},
    {"Xor", write_binary, OPCODE_NOT_EQUAL},
    {"Where", write_where, OPCODE_SELECT},
    {"Cast", write_cast, OPCODE_COPY},
};

static const Translation *translation_of(const Expr *call)
{
    const char *name = call->op->name;
    for (size_t i = 0; i < COUNT_OF(translations); i++)
        if (translations[i].op[0] == name[0] && strcmp(translations[i].op, name) == 0)
            return &translations[i];
    return NULL;
}

bool formula_takes(const Expr *call)
{
    const DTypeSet types = DT_SET(DT_F32) | DT_SET(DT_BOOL);
    if (!dtype_in(call->type.dtype, types))
        return false;
    double exponent;
    if (is_call(call, OP(Pow)))
        return has_simple_exponent(call, &exponent);
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] && !dtype_in(call->args[i]->type.dtype, types))
            return false;
    return translation_of(call) != NULL;
}

bool is_clamp(const Expr *call, float *low, float *high)
{
    bool relu = is_call(call, OP(Relu));
    double bounds[2] = {relu ? 0 : -INFINITY, INFINITY};
    if (!relu && !is_call(call, OP(Clip)))
        return false;
    for (int i = 0; i < 2; i++)
        if (call_arg(call, i + 1) && !is_known_scalar(call->args[i + 1], &bounds[i]))
            return false;
    *low = (float)bounds[0];
    *high = (float)bounds[1];
    return true;
}

/* Takes the lowest free register each time, which keeps the memory in use small. */
static bool assign_registers(Program *program)
{
    size_t last_use[PROGRAM_MAX_INSTRUCTIONS] = {0}, busy_until[PROGRAM_REGISTERS] = {0};
    for (size_t i = 0; i < program->count; i++)
        for (int j = 0; j < opcode_arity(program->instructions[i].opcode); j++)
            last_use[program->instructions[i].in[j]] = i;
    for (size_t i = 0; i < program->count; i++) {
        Instruction *next = &program->instructions[i];
        for (int j = 0; j < opcode_arity(next->opcode); j++)
            next->in[j] = program->instructions[next->in[j]].out;
        while (busy_until[next->out] > i)
            if (++next->out == PROGRAM_REGISTERS)
                return false;
        busy_until[next->out] = last_use[i] + 1;
    }
    return true;
}

bool formula_compile(Formula *formula, Expr *const *calls, int count, const Expr *present)
{
    Writer w = {formula, present};
    formula->program.count = 0;
    formula->operand_count = 0;
    for (int i = 0; i < count; i++) {
        if (!formula_takes(calls[i]))
            return false;
        const Translation *translation = translation_of(calls[i]);
        int value = translation->write(&w, calls[i], translation->opcode);
        if (w.overflowed)
            return false;
        w.computes[value] = calls[i];
    }
    return calls[count - 1]->type.dtype == DT_F32 && assign_registers(&formula->program);
}
