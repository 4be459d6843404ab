#include "ir/support/heap.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <unistd.h>

#include "ir/support/memory.h"

enum { MALLOC_MAPS_FROM = 4 << 20 };

static atomic_size_t live_bytes, peak_bytes; /* the peak since the last trim */

/* Left to itself, malloc returns a request's body to the system and faults the next one's in. */
__attribute__((constructor)) static void keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, MALLOC_MAPS_FROM);
    mallopt(M_TRIM_THRESHOLD, 2 * MALLOC_MAPS_FROM);
    mallopt(M_MXFAST, 0); /* each aligned block would leave a sliver there, and then a sweep */
}

void heap_share(int heap_count)
{
    mallopt(M_ARENA_MAX, heap_count);
}

static size_t bytes_in_heap(void *memory)
{
    size_t bytes = memory ? malloc_usable_size(memory) : 0;
    return bytes < MALLOC_MAPS_FROM ? bytes : 0;
}

void *heap_note_taken(void *memory)
{
    size_t bytes = bytes_in_heap(memory), live = atomic_fetch_add(&live_bytes, bytes) + bytes;
    if (live > peak_bytes)
        peak_bytes = live;
    return memory;
}

void *heap_note_freed(void *memory)
{
    if (memory)
        live_bytes -= bytes_in_heap(memory);
    return memory;
}

size_t heap_slack(void)
{
    size_t peak = peak_bytes, live = live_bytes;
    return peak - MIN(peak, live);
}

void heap_trim(void)
{
    peak_bytes = live_bytes;
    malloc_trim(0);
}

size_t heap_free_bytes(void)
{
    return mallinfo2().fordblks;
}

size_t process_resident_bytes(void)
{
    char text[128] = "", *second;
    int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    if (length <= 0 || !strtoull(text, &second, 10))
        return 0;
    return strtoull(second, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}
