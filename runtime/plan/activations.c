#include "runtime/plan/activations.h"

#include "runtime/cpu/pool.h"

enum {
    SMALLEST_BLOCK = 16 << 10,
    /* A block goes back to the system when this many runs have found no good use for it, so that
     * one huge request does not hold memory for ever. */
    MOST_IDLE_RUNS = 64,
    SPARE_BLOCKS = 4, /* beyond one a thread */
};

typedef struct Activations {
    struct Activations *next;
    ActivationPool *pool;
    void *memory;
    size_t bytes, charged;
    Budget *budget;
    int idle_runs;
} Activations;

static void free_blocks(Activations *block)
{
    for (Activations *next; block; block = next) {
        next = block->next;
        block_free(block->memory, block->bytes);
        mem_free(block);
    }
}

void activations_init(ActivationPool *pool)
{
    pthread_mutex_init(&pool->lock, NULL);
}

void activations_destroy(ActivationPool *pool)
{
    free_blocks(pool->idle);
    pthread_mutex_destroy(&pool->lock);
}

static void give_back(void *context)
{
    Activations *block = context, *surplus = NULL;
    ActivationPool *pool = block->pool;
    budget_return(block->budget, block->charged);
    size_t room = pool_size() + SPARE_BLOCKS;
    pthread_mutex_lock(&pool->lock);
    block->next = pool->idle;
    pool->idle = block;
    for (Activations **link = &pool->idle; (block = *link);) {
        if (room && block->idle_runs++ < MOST_IDLE_RUNS) {
            room--;
            link = &block->next;
            continue;
        }
        *link = block->next;
        block->next = surplus;
        surplus = block;
    }
    pthread_mutex_unlock(&pool->lock);
    free_blocks(surplus);
}

/* The smallest that is large enough, and of those the warmest. */
static Activations *take_idle(ActivationPool *pool, size_t bytes)
{
    Activations **best = NULL, *block = NULL;
    pthread_mutex_lock(&pool->lock);
    for (Activations **link = &pool->idle; *link; link = &(*link)->next)
        if ((*link)->bytes >= bytes && (!best || (*link)->bytes < (*best)->bytes))
            best = link;
    if (best) {
        block = *best;
        *best = block->next;
    }
    pthread_mutex_unlock(&pool->lock);
    return block;
}

static Activations *new_block(ActivationPool *pool, size_t bytes)
{
    Activations *block = mem_zeroed(1, sizeof *block);
    if (!block)
        return NULL;
    /* Headroom costs nothing until it is touched, and a decoder's needs grow with every token. */
    block->bytes = MAX(bytes + bytes / 4, SMALLEST_BLOCK);
    block->memory = block_alloc(block->bytes);
    block->pool = pool;
    if (block->memory)
        return block;
    mem_free(block);
    return NULL;
}

void *activations_borrow(ActivationPool *pool, size_t bytes, Arena *borrower)
{
    Error err;
    if (!budget_try_take(borrower->budget, bytes, &err))
        raise_again(&err);
    Activations *block = take_idle(pool, bytes);
    if (!block && !(block = new_block(pool, bytes))) {
        budget_return(borrower->budget, bytes);
        raise_error(ERR_NO_MEMORY, "out of memory: could not allocate %zu bytes for a run", bytes);
    }
    if (block->bytes / 4 <= MAX(bytes, SMALLEST_BLOCK))
        block->idle_runs = 0;
    block->budget = borrower->budget;
    block->charged = bytes;
    arena_defer(borrower, give_back, block);
    return block->memory;
}
