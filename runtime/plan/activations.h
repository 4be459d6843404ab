/* The memory that runs keep their intermediate values in. It is reused from run to run, so that a
 * request neither allocates nor faults pages in. Thread-safe. */
#pragma once

#include <pthread.h>

#include "ir/support/arena.h"

typedef struct {
    pthread_mutex_t lock;
    struct Activations *idle; /* the most recently used first */
} ActivationPool;

void activations_init(ActivationPool *pool);
void activations_destroy(ActivationPool *pool);

/* Lent, and charged to its budget, until `borrower` is reset or freed. Raises. */
void *activations_borrow(ActivationPool *pool, size_t bytes, Arena *borrower);
