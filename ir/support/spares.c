#include "ir/support/spares.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ir/support/clock.h"
#include "ir/support/memory.h"

enum { HUGE_PAGE = 2 << 20, MOST_SPARES = 128 };

static const int64_t aging_period_ns = 10000000000;

typedef struct {
    char *start;
    size_t length;
} Range;

/* Ranges are split to fit and joined when they meet, so a block is never larger than its charge. */
static struct {
    pthread_mutex_t lock;
    Range items[MOST_SPARES];
    int count;
    atomic_size_t bytes;
    size_t least_bytes; /* in this period: so much has not been needed */
    int64_t period_end_ns;
} spares = {PTHREAD_MUTEX_INITIALIZER};

size_t whole_pages(size_t bytes)
{
    return align_up(bytes, (size_t)getpagesize());
}

static void unmap(Range range)
{
    if (range.length)
        munmap(range.start, range.length);
}

void *pages_map(size_t length, size_t headroom)
{
    size_t whole = length + headroom, spread = length >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *start =
        mmap(NULL, whole + spread, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (spread) {
        size_t lead = -(uintptr_t)start % HUGE_PAGE;
        unmap((Range){start, lead});
        start += lead;
        unmap((Range){start + whole, spread - lead});
        madvise(start, whole, MADV_HUGEPAGE);
    }
    if (headroom)
        spares_give(start + length, headroom);
    return start;
}

/* The shortest of at least that length, or NULL. */
static Range *best_fit(size_t length)
{
    Range *best = NULL;
    for (Range *range = spares.items; range < spares.items + spares.count; range++)
        if (range->length >= length && (!best || range->length <= best->length))
            best = range;
    return best;
}

static Range cut_front(Range *range, size_t length)
{
    Range front = {range->start, length};
    *range = (Range){range->start + length, range->length - length};
    if (!range->length)
        *range = spares.items[--spares.count];
    spares.bytes -= length;
    return front;
}

void *spares_take(size_t length)
{
    pthread_mutex_lock(&spares.lock);
    Range *range = best_fit(length);
    void *start = range ? cut_front(range, length).start : NULL;
    spares.least_bytes = MIN(spares.least_bytes, spares.bytes);
    pthread_mutex_unlock(&spares.lock);
    return start;
}

void spares_give(void *start, size_t length)
{
    Range given = {start, length}, surplus = {0};
    pthread_mutex_lock(&spares.lock);
    for (int i = spares.count - 1; i >= 0; i--) {
        Range other = spares.items[i];
        if (other.start + other.length != given.start && given.start + given.length != other.start)
            continue;
        given = (Range){MIN(given.start, other.start), given.length + other.length};
        spares.items[i] = spares.items[--spares.count];
    }
    if (spares.count == MOST_SPARES) {
        Range *shortest = best_fit(0);
        surplus = cut_front(shortest, shortest->length);
    }
    spares.items[spares.count++] = given;
    spares.bytes += length;
    pthread_mutex_unlock(&spares.lock);
    unmap(surplus);
}

size_t spares_bytes(void)
{
    return atomic_load_explicit(&spares.bytes, memory_order_relaxed);
}

/* The shortest go first, as the longest can stand in for them. */
void spares_release(size_t bytes)
{
    for (size_t left = whole_pages(MIN(bytes, spares_bytes())); left;) {
        pthread_mutex_lock(&spares.lock);
        Range *shortest = best_fit(0);
        Range range = shortest ? cut_front(shortest, MIN(left, shortest->length)) : (Range){0};
        spares.least_bytes -= MIN(spares.least_bytes, range.length);
        pthread_mutex_unlock(&spares.lock);
        unmap(range);
        left = range.length ? left - range.length : 0;
    }
}

void spares_age(void)
{
    int64_t now = clock_ns();
    size_t unneeded = 0;
    pthread_mutex_lock(&spares.lock);
    if (now >= spares.period_end_ns) {
        unneeded = spares.least_bytes;
        spares.least_bytes = spares.bytes;
        spares.period_end_ns = now + aging_period_ns;
    }
    pthread_mutex_unlock(&spares.lock);
    spares_release(unneeded);
}
