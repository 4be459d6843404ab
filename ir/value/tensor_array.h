/* A TensorArray: numbered slots that are written once, and gradient arrays whose writes add up.
 * The rules are in docs/sessions.md. Every change goes through a journal, and everything raises.
 * What is read lives in the journal's arena. */
#pragma once

#include "ir/value/journal.h"

typedef struct {
    DType dtype;
    int64_t size;
    Shape element_shape; /* may be partial */
    bool dynamic_size, clear_after_read, identical_element_shapes, overwrite;
} TensorArraySpec;

/* A shared block. */
typedef struct {
    TensorArraySpec spec; /* as it stands now */
    bool is_gradient, closed;
    int64_t flow; /* how many writes, scatters and splits it has taken */
    int64_t capacity, max_size;
    Budget *budget;
    struct TensorArraySlot *slots;
    char name[];
} TensorArray;

TensorArray *tensor_array_new(Journal *journal, const char *name, const TensorArraySpec *spec,
                              Budget *budget, int64_t max_size);

/* Frees the slots. Whoever still holds the array may look only at `closed` and `name`. */
void tensor_array_close(Journal *journal, TensorArray *array);

/* Raises unless the array can have a gradient. */
void tensor_array_require_forward(const TensorArray *array);

/* A new accumulator, with `prepend` before every shape. Locks the size of `forward`. */
TensorArray *tensor_array_grad(Journal *journal, TensorArray *forward, const char *name,
                               const Shape *prepend);

/* Raises if no value could be written there. */
void tensor_array_require_writable(const TensorArray *array, int64_t index);

void tensor_array_write(Journal *journal, TensorArray *array, int64_t index, const Tensor *value);
void tensor_array_scatter(Journal *journal, TensorArray *array, Ints indices, const Tensor *value);
void tensor_array_split(Journal *journal, TensorArray *array, Ints lengths, const Tensor *value);

Tensor tensor_array_read(Journal *journal, TensorArray *array, int64_t index);
Tensor tensor_array_gather(Journal *journal, TensorArray *array, Ints indices);
Tensor tensor_array_concat(Journal *journal, TensorArray *array, Ints *lengths);

/* What a slot holds, without being a read. Its `data` is a shared block, or NULL if it has none. */
Tensor tensor_array_peek(const TensorArray *array, int64_t index);

/* sum += term, for tensors of one shape and one of NUMBER_TYPES. Integers wrap. */
void tensor_accumulate(Tensor *sum, const Tensor *term);
