/* All heap memory comes from here, so that tests can fail each allocation in turn. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "ir/support/error.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif

enum { TENSOR_ALIGNMENT = 64 };

static inline size_t align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) / alignment * alignment;
}

/* As malloc, calloc, realloc and free. */
void *mem_alloc(size_t bytes);
void *mem_zeroed(size_t count, size_t size);
void *mem_resize(void *memory, size_t bytes);
void mem_free(void *memory);

/* Aligned for tensors. Large blocks are mapped, on huge pages where the kernel allows it, and are
 * kept for reuse once freed (spares.h). NULL on failure. */
void *block_alloc(size_t bytes);
void *block_zeroed(size_t bytes);
void block_free(void *block, size_t bytes);

/* Gives freed memory back to the system, if there is enough of it to be worth the time. */
void mem_trim(void);

/* Under AddressSanitizer, pooled memory is handed out piece by piece so that overruns show. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define CHECKS_ADDRESSES 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) && !defined(CHECKS_ADDRESSES)
#define CHECKS_ADDRESSES 1
#endif
#ifndef CHECKS_ADDRESSES
#define CHECKS_ADDRESSES 0
#endif

/* For tests: lets `count` more allocations succeed and fails the next. Negative turns it off.
 * Returns what was left of the previous count, which is negative if its failure happened. */
long mem_fail_after(long count);

/* A limit on the bytes that some arenas hold together. */
typedef struct Budget {
    const char *what; /* "one run", for the message */
    size_t limit;
    ErrorKind kind;        /* of the error past the limit */
    struct Budget *parent; /* charged too; may be NULL */
    atomic_size_t used;
    double share;  /* if not 0, a second limit: this much of the ledger's */
    size_t copied; /* of weights for its arenas, and charged elsewhere since others share them */
} Budget;

/* The process's one account, which is the last parent of every budget for what grows with traffic.
 * It has no limit until the server gives it one. See ledger.h. */
extern Budget ledger;

/* A NULL budget has no limit. Taking may empty caches, so hold no lock that a Reclaimer takes. */
bool budget_try_take(Budget *budget, size_t bytes, Error *err);
void budget_take(Budget *budget, size_t bytes);
void budget_return(Budget *budget, size_t bytes);

/* The limit as it stands now. */
size_t budget_limit(const Budget *budget);
bool budget_is_within(const Budget *budget, const Budget *outer); /* or is it */

/* Change who pays for memory that stays. Only the first heeds limits, and of those only the ones
 * that `from` is not within. */
bool budget_try_move(Budget *from, Budget *to, size_t bytes, Error *err);
void budget_move(Budget *from, Budget *to, size_t bytes);
