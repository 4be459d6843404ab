/* The operations on a session's TensorArrays. */
#pragma once

#include "server/service/sessions.h"

typedef enum {
    ARRAY_CREATE,
    ARRAY_WRITE,
    ARRAY_SCATTER,
    ARRAY_SPLIT,
    ARRAY_READ,
    ARRAY_GATHER,
    ARRAY_CONCAT,
    ARRAY_GRADIENT,
} ArrayAction;

typedef struct {
    ArrayAction action;
    SlotAddress at;       /* its index only to write or read */
    TensorArraySpec spec; /* to create */
    Operand value;        /* to write, scatter or split */
    Ints list;            /* indices or lengths; a concat fills it */
    const char *source;   /* this and the next for a gradient */
    Shape prepend;

    /* The results, which last only as long as `answer` runs. */
    const char *handle; /* of the array, or of its gradient array */
    int64_t flow;
    Tensor result;
} ArrayCall;

/* In place of job_continue. */
void array_submit(Visit *visit, ArrayCall *call, Continuation answer, void *context);
