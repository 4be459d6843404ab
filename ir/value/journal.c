#include "ir/value/journal.h"

#include <stdalign.h>
#include <string.h>

typedef struct JournalEntry {
    struct JournalEntry *previous;
    void *on_commit, *on_rollback; /* blocks to release */
    void *address;
    size_t size;
    char saved[];
} JournalEntry;

typedef struct {
    alignas(max_align_t) atomic_size_t references;
    size_t bytes;
    Budget *budget;
    void (*destroy)(void *block);
} Header;

static JournalEntry *append(Journal *journal, size_t saved_size)
{
    JournalEntry *entry = arena_zeroed(journal->arena, 1, sizeof *entry + saved_size);
    entry->previous = journal->last;
    return journal->last = entry;
}

void journal_save(Journal *journal, void *address, size_t size)
{
    JournalEntry *entry = append(journal, size);
    entry->address = address;
    entry->size = size;
    memcpy(entry->saved, address, size);
}

void journal_commit(Journal *journal)
{
    for (; journal->last; journal->last = journal->last->previous)
        shared_release(journal->last->on_commit);
}

void journal_rollback(Journal *journal)
{
    for (; journal->last; journal->last = journal->last->previous) {
        const JournalEntry *entry = journal->last;
        if (entry->address)
            memcpy(entry->address, entry->saved, entry->size);
        shared_release(entry->on_rollback);
    }
}

static Header *header_of(void *block)
{
    return (Header *)block - 1;
}

void *shared_new(Journal *journal, Budget *budget, size_t bytes, void (*destroy)(void *block))
{
    JournalEntry *entry = append(journal, 0);
    size_t total = sizeof(Header) + bytes;
    Error err;
    if (!budget_try_take(budget, total, &err))
        raise_again(&err);
    Header *header = mem_zeroed(1, total);
    if (!header) {
        budget_return(budget, total);
        raise_error(ERR_NO_MEMORY, "out of memory: could not get %zu bytes", total);
    }
    *header = (Header){1, total, budget, destroy};
    return entry->on_rollback = header + 1;
}

static void *add_reference(void *block)
{
    atomic_fetch_add(&header_of(block)->references, 1);
    return block;
}

void *shared_retain(Journal *journal, void *block)
{
    if (block) {
        JournalEntry *entry = append(journal, 0);
        entry->on_rollback = add_reference(block);
    }
    return block;
}

void shared_drop(Journal *journal, void *block)
{
    if (block)
        append(journal, 0)->on_commit = block;
}

void *shared_hold(Arena *holder, void *block)
{
    if (block)
        arena_defer(holder, shared_release, add_reference(block));
    return block;
}

void shared_release(void *block)
{
    if (!block || atomic_fetch_sub(&header_of(block)->references, 1) > 1)
        return;
    Header *header = header_of(block);
    if (header->destroy)
        header->destroy(block);
    budget_return(header->budget, header->bytes);
    mem_free(header);
}

/* Copies the tensor's data to `base + at`, unless `base` is NULL, and returns where it ends.
 * Containers nest only as deep as a model's types do. */
static size_t place(char *base, size_t at, const Tensor *tensor) // NOLINT(misc-no-recursion)
{
    size_t end = at + tensor_bytes(tensor);
    int64_t count = tensor_count(tensor);
    if (base)
        memcpy(base + at, tensor->data, end - at);
    for (int64_t i = 0; tensor->dtype == DT_STRING && i < count; i++) {
        String string = ((const String *)tensor->data)[i];
        if (base && string.length > 0)
            ((String *)(base + at))[i].bytes = memcpy(base + end, string.bytes, string.length);
        else if (base)
            ((String *)(base + at))[i].bytes = "";
        end += string.length;
    }
    for (int64_t i = 0; dtype_in(tensor->dtype, CONTAINER_TYPES) && i < count; i++) {
        const Tensor *item = tensor_items(tensor)[i];
        end = align_up(end, alignof(Tensor));
        if (base) {
            Tensor *copy = (Tensor *)(base + end);
            *copy = (Tensor){item->dtype, item->shape, copy + 1};
            ((const Tensor **)(base + at))[i] = copy;
        }
        end = place(base, end + sizeof(Tensor), item);
    }
    return end;
}

Tensor shared_tensor(Journal *journal, Budget *budget, const Tensor *tensor)
{
    Tensor copy = *tensor;
    copy.data = shared_new(journal, budget, place(NULL, 0, tensor), NULL);
    place(copy.data, 0, tensor);
    return copy;
}
