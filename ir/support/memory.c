#include "ir/support/memory.h"

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, LARGEST_SMALL_PAGE = 64 << 10 };

enum { MOST_SPARE_MAPPINGS = 16, MOST_SPARE_BYTES = 64 << 20 };

typedef struct {
    void *start;
    size_t length;
} Mapping;

/* The last ones freed, oldest first. The next request likely has tensors of the same sizes, and
 * faulting those in takes longer than most operators do. */
static struct {
    pthread_mutex_t lock;
    Mapping items[MOST_SPARE_MAPPINGS];
    int count;
    size_t bytes;
} spares = {PTHREAD_MUTEX_INITIALIZER};

Budget ledger = {"the process (--max-memory)", SIZE_MAX, ERR_UNAVAILABLE};

static atomic_long allocations_until_failure = -1;

/* Left to itself, malloc returns a request's tensors to the system and faults them in again. */
__attribute__((constructor)) static void keep_freed_tensors(void)
{
    mallopt(M_MMAP_THRESHOLD, 2 * HUGE_PAGE);
    mallopt(M_TRIM_THRESHOLD, 8 * HUGE_PAGE);
    mallopt(M_MXFAST, 0); /* each aligned block would leave a sliver there, and then a sweep */
}

long mem_fail_after(long count)
{
    return atomic_exchange(&allocations_until_failure, count);
}

static bool must_fail(void)
{
    return atomic_load_explicit(&allocations_until_failure, memory_order_relaxed) >= 0 &&
           atomic_fetch_sub(&allocations_until_failure, 1) == 0;
}

void *mem_alloc(size_t bytes)
{
    return must_fail() ? NULL : malloc(MAX(bytes, 1));
}

void *mem_zeroed(size_t count, size_t size)
{
    return must_fail() ? NULL : calloc(MAX(count, 1), MAX(size, 1));
}

void *mem_resize(void *memory, size_t bytes)
{
    return must_fail() ? NULL : realloc(memory, MAX(bytes, 1));
}

void mem_free(void *memory)
{
    free(memory);
}

static Mapping remove_spare(int index)
{
    Mapping mapping = spares.items[index];
    memmove(&spares.items[index], &spares.items[index + 1],
            (size_t)(--spares.count - index) * sizeof mapping);
    spares.bytes -= mapping.length;
    return mapping;
}

static void unmap_oldest_spare(void)
{
    Mapping oldest = remove_spare(0);
    munmap(oldest.start, oldest.length);
}

static void *take_spare(size_t length)
{
    void *start = NULL;
    pthread_mutex_lock(&spares.lock);
    for (int i = spares.count - 1; i >= 0 && !start; i--)
        if (spares.items[i].length == length)
            start = remove_spare(i).start;
    pthread_mutex_unlock(&spares.lock);
    return start;
}

static void give_spare(Mapping mapping)
{
    if (mapping.length > MOST_SPARE_BYTES / 2) {
        munmap(mapping.start, mapping.length);
        return;
    }
    pthread_mutex_lock(&spares.lock);
    while (spares.count == MOST_SPARE_MAPPINGS || spares.bytes + mapping.length > MOST_SPARE_BYTES)
        unmap_oldest_spare();
    spares.items[spares.count++] = mapping;
    spares.bytes += mapping.length;
    pthread_mutex_unlock(&spares.lock);
}

void mem_trim(void)
{
    pthread_mutex_lock(&spares.lock);
    while (spares.count)
        unmap_oldest_spare();
    pthread_mutex_unlock(&spares.lock);
    malloc_trim(0);
}

static bool is_mapped(size_t bytes)
{
    return !CHECKS_ADDRESSES && bytes >= HUGE_PAGE;
}

static void *map_aligned(size_t length)
{
    char *start =
        mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t lead = align_up((uintptr_t)start, HUGE_PAGE) - (uintptr_t)start;
    if (lead)
        munmap(start, lead);
    munmap(start + lead + length, HUGE_PAGE - lead);
    madvise(start + lead, length, MADV_HUGEPAGE);
    return start + lead;
}

static void *new_block(size_t bytes, bool zeroed)
{
    const size_t beyond_any_machine = (size_t)1 << 39;
    if (bytes > beyond_any_machine || must_fail())
        return NULL;
    void *block;
    if (is_mapped(bytes)) {
        size_t length = align_up(bytes, LARGEST_SMALL_PAGE);
        block = zeroed ? NULL : take_spare(length);
        return block ? block : map_aligned(length);
    }
    if (posix_memalign(&block, TENSOR_ALIGNMENT, MAX(bytes, 1)) != 0)
        return NULL;
    return zeroed ? memset(block, 0, bytes) : block;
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
    if (block && is_mapped(bytes))
        give_spare((Mapping){block, align_up(bytes, LARGEST_SMALL_PAGE)});
    else
        free(block);
}

bool budget_try_take(Budget *budget, size_t bytes, Error *err)
{
    if (!budget)
        return true;
    size_t used = atomic_load(&budget->used);
    do {
        if (bytes > budget->limit || used > budget->limit - bytes)
            return fail(err, budget->kind,
                        "needs %zu bytes on top of %zu, but the memory limit for %s is %zu bytes",
                        bytes, used, budget->what, budget->limit);
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
    if (budget_try_take(budget->parent, bytes, err))
        return true;
    atomic_fetch_sub(&budget->used, bytes);
    return false;
}

void budget_return(Budget *budget, size_t bytes)
{
    for (; budget; budget = budget->parent)
        atomic_fetch_sub(&budget->used, bytes);
}
