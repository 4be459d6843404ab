/* Copies between strided layouts: transposes, slices, broadcasts and the parts of a Concat. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/cpu/dispatch.h"

enum { MOVE_MAX_RANK = 16 };

/* Strides count elements. Those of `from` may be zero or negative. */
typedef struct MoveAxis {
    size_t length;
    ptrdiff_t from, to;
} MoveAxis;

typedef struct Move {
    size_t element; /* bytes */
    size_t rank;
    MoveAxis axes[MOVE_MAX_RANK]; /* best in the order of the destination */
} Move;

/* Merges and orders the axes. Call it once, before move_elements. */
void move_prepare(Move *copy);

/* Runs on the pool. The two sides must not overlap. */
void move_elements(const Move *copy, void *to, const void *from);

typedef struct MoveKernels {
    /* to[j * to_stride + i] = from[i * from_stride + j], for any elements of four bytes. */
    void (*transpose)(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t columns);
    void (*fill)(float *to, const float *value, size_t count); /* likewise of any four bytes */
    /* Between float16 and float32. NULL in plain C, which has no such conversion. */
    void (*widen)(float *to, const uint16_t *from, size_t count);
    void (*narrow)(uint16_t *to, const float *from, size_t count);
} MoveKernels;

KERNEL_FAMILY(MoveKernels, move_kernels)
