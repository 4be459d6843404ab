#include "server/grpc/session_memory.h"

#include <string.h>

#include "ir/support/memory.h"

typedef struct SessionBlock {
    _Alignas(max_align_t) LIST_ENTRY(SessionBlock) link;
} SessionBlock;

static void *resize(void *old, size_t bytes, void *context)
{
    SessionMemory *memory = context;
    SessionBlock *block = old ? (SessionBlock *)old - 1 : NULL;
    if (block)
        LIST_REMOVE(block, link);
    SessionBlock *resized = bytes < SIZE_MAX / 2 ? mem_resize(block, sizeof *block + bytes) : NULL;
    block = resized ? resized : block;
    if (block)
        LIST_INSERT_HEAD(&memory->blocks, block, link);
    *memory->is_broken |= !resized;
    return resized ? resized + 1 : NULL;
}

static void *allocate(size_t bytes, void *memory)
{
    return resize(NULL, bytes, memory);
}

static void *allocate_zeroed(size_t count, size_t size, void *memory)
{
    size_t bytes;
    void *block = allocate(__builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes, memory);
    return block ? memset(block, 0, bytes) : NULL;
}

static void release(void *old, void *context)
{
    if (!old || *((SessionMemory *)context)->is_broken)
        return;
    SessionBlock *block = (SessionBlock *)old - 1;
    LIST_REMOVE(block, link);
    mem_free(block);
}

nghttp2_mem session_memory_hooks(SessionMemory *memory)
{
    return (nghttp2_mem){memory, allocate, release, allocate_zeroed, resize};
}

void session_memory_free(SessionMemory *memory)
{
    for (SessionBlock *block = LIST_FIRST(&memory->blocks), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        mem_free(block);
    }
}
