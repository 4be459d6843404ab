/* An element-wise program: a short list of float32 instructions, run block by block so that its
 * intermediate values stay in L1. It is the body of a fused group, or the tail of an epilogue. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/cpu/dispatch.h"

enum { PROGRAM_MAX_INSTRUCTIONS = 48, PROGRAM_MAX_OPERANDS = 16, PROGRAM_REGISTERS = 12 };

/* Truth values are 0 and 1. */
typedef enum Opcode {
    /* Leaves, which read no register. */
    OPCODE_CONSTANT,  /* `constant` */
    OPCODE_RESULT,    /* what the output holds already: the product under an epilogue */
    OPCODE_LOAD,      /* float operand number in[0] */
    OPCODE_LOAD_BOOL, /* the same, of one byte an element */
    /* Of in[0]. */
    OPCODE_COPY,
    OPCODE_NEG,
    OPCODE_ABS,
    OPCODE_SIGN,
    OPCODE_FLOOR,
    OPCODE_CEIL,
    OPCODE_ROUND,
    OPCODE_SQRT,
    OPCODE_EXP,
    OPCODE_LOG,
    OPCODE_SIN,
    OPCODE_COS,
    OPCODE_ERF,
    OPCODE_TANH,
    OPCODE_SIGMOID,
    OPCODE_SOFTPLUS,
    OPCODE_SILU,
    OPCODE_GELU,
    OPCODE_GELU_TANH,
    OPCODE_GELU_SLOPE,
    OPCODE_HARD_SWISH,
    /* Of in[0] and in[1]. */
    OPCODE_ADD,
    OPCODE_SUB,
    OPCODE_MUL,
    OPCODE_DIV,
    OPCODE_MIN,
    OPCODE_MAX,
    OPCODE_PRELU,
    OPCODE_ELU,
    OPCODE_LESS,
    OPCODE_LESS_EQUAL,
    OPCODE_EQUAL,
    OPCODE_NOT_EQUAL,
    /* Of all three. */
    OPCODE_MUL_ADD,
    OPCODE_CLAMP,
    OPCODE_SELECT,
} Opcode;

static inline int opcode_arity(Opcode opcode)
{
    return (opcode >= OPCODE_COPY) + (opcode >= OPCODE_ADD) + (opcode >= OPCODE_MUL_ADD);
}

typedef struct Instruction {
    uint8_t opcode;
    uint8_t out, in[3]; /* registers; `out` differs from those it reads */
    float constant;
} Instruction;

/* The last instruction, which is no leaf, gives the output. */
typedef struct Program {
    size_t count;
    Instruction instructions[PROGRAM_MAX_INSTRUCTIONS];
} Program;

/* A matrix that a program reads. Strides count elements; 0 broadcasts. */
typedef struct Operand {
    const void *data;
    size_t row_stride, column_stride;
} Operand;

/* A rectangle of an output matrix. `data` is its first element, which is at (row, column) of the
 * whole matrix and so of every operand. */
typedef struct Block {
    float *data;
    size_t stride;
    size_t row, column;
    size_t rows, columns;
} Block;

typedef struct ProgramKernels {
    /* The output may be the memory of an operand with the same strides. */
    void (*run)(const Program *program, const Operand *operands, const Block *out);
} ProgramKernels;

KERNEL_FAMILY(ProgramKernels, program_kernels)
