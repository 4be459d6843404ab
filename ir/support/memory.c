#include "ir/support/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "ir/support/heap.h"
#include "ir/support/ledger.h"
#include "ir/support/spares.h"

enum { LEAST_WORTH_TRIMMING = 2 << 20 };

static atomic_long allocations_until_failure = -1;

long mem_fail_after(long count)
{
    return atomic_exchange(&allocations_until_failure, count);
}

static bool must_fail(void)
{
    return atomic_load_explicit(&allocations_until_failure, memory_order_relaxed) >= 0 &&
           atomic_fetch_sub(&allocations_until_failure, 1) == 0;
}

static bool may_allocate(size_t bytes)
{
    if (bytes >= LARGE_ALLOCATION)
        ledger_make_room(bytes);
    return !must_fail();
}

void *mem_alloc(size_t bytes)
{
    return may_allocate(bytes) ? heap_note_taken(malloc(MAX(bytes, 1))) : NULL;
}

void *mem_zeroed(size_t count, size_t size)
{
    return may_allocate(count * size) ? heap_note_taken(calloc(MAX(count, 1), MAX(size, 1))) : NULL;
}

void *mem_resize(void *memory, size_t bytes)
{
    if (!may_allocate(bytes))
        return NULL;
    void *resized = realloc(heap_note_freed(memory), MAX(bytes, 1));
    heap_note_taken(resized ? resized : memory);
    return resized;
}

void mem_free(void *memory)
{
    free(heap_note_freed(memory));
}

void mem_trim(void)
{
    spares_release(SIZE_MAX);
    if (heap_slack() >= LEAST_WORTH_TRIMMING)
        heap_trim();
}

static bool is_mapped(size_t bytes)
{
    return !CHECKS_ADDRESSES && bytes >= LARGE_ALLOCATION;
}

static void *map_block(size_t length, size_t headroom)
{
    spares_release(length); /* they did not fit, and must not raise the peak */
    void *block = pages_map(length, ledger_make_room(length) >= headroom ? headroom : 0);
    if (block)
        return block;
    spares_release(SIZE_MAX);
    return pages_map(length, 0);
}

static void *new_block(size_t bytes, bool zeroed)
{
    const size_t beyond_any_machine = (size_t)1 << 39;
    if (bytes > beyond_any_machine || must_fail())
        return NULL;
    void *block;
    if (is_mapped(bytes)) {
        size_t length = whole_pages(bytes);
        block = zeroed ? NULL : spares_take(length);
        return block ? block : map_block(length, zeroed ? 0 : whole_pages(length / 4));
    }
    if (posix_memalign(&block, TENSOR_ALIGNMENT, MAX(bytes, 1)) != 0)
        return NULL;
    return heap_note_taken(zeroed ? memset(block, 0, bytes) : block);
}

void *block_alloc(size_t bytes)
{
    return new_block(bytes, false);
}

void *block_zeroed(size_t bytes)
{
    return new_block(bytes, true);
}

void block_free(void *block, size_t bytes)
{
    if (block && is_mapped(bytes)) {
        spares_give(block, whole_pages(bytes));
        ledger_make_room(0);
    } else {
        mem_free(block);
    }
}
