#include "ir/value/journal.h"

#include <stdalign.h>
#include <string.h>

#include "ir/support/ledger.h"

typedef struct JournalEntry {
    struct JournalEntry *previous;
    void *on_commit, *on_rollback; /* blocks to release */
    struct Header *relabelled;
    void *address;
    size_t size;
    char saved[];
} JournalEntry;

typedef struct Header {
    alignas(max_align_t) atomic_size_t references;
    atomic_size_t owners; /* the references that are not just holds */
    size_t dropped;       /* by the journal that is being settled */
    size_t bytes;
    Budget *budget;          /* for as long as it has owners */
    _Atomic(Budget *) payer; /* that, or in_transit before and after */
    void (*destroy)(void *block);
} Header;

static Header *header_of(void *block)
{
    return (Header *)block - 1;
}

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

/* The block's header, if committing changes who pays for it. */
static Header *changing_hands(void *block)
{
    Header *header = block ? header_of(block) : NULL;
    if (!header || !header->budget)
        return NULL;
    bool stays = header->owners > header->dropped;
    return stays == (header->payer == &in_transit) ? header : NULL;
}

static void change_hands(Header *header)
{
    header->payer = header->payer == &in_transit ? header->budget : &in_transit;
}

/* Names the new payers without moving any bytes. A block that comes up again is then passed over.
 */
static Budget *relabel(Journal *journal, size_t *arriving, size_t *leaving)
{
    for (const JournalEntry *entry = journal->last; entry; entry = entry->previous)
        if (entry->on_commit)
            header_of(entry->on_commit)->dropped++;
    Budget *budget = NULL;
    for (JournalEntry *entry = journal->last; entry; entry = entry->previous) {
        Header *header = changing_hands(entry->on_commit ? entry->on_commit : entry->on_rollback);
        if (!header)
            continue;
        *(header->payer == &in_transit ? arriving : leaving) += header->bytes;
        change_hands(header);
        entry->relabelled = header;
        budget = header->budget;
    }
    return budget;
}

void journal_settle(Journal *journal)
{
    size_t arriving = 0, leaving = 0;
    Budget *budget = relabel(journal, &arriving, &leaving);
    Error err;
    bool fits =
        arriving <= leaving || budget_try_move(&in_transit, budget, arriving - leaving, &err);
    if (arriving < leaving)
        budget_move(budget, &in_transit, leaving - arriving);
    for (const JournalEntry *entry = journal->last; entry; entry = entry->previous) {
        if (entry->on_commit)
            header_of(entry->on_commit)->dropped = 0;
        if (entry->relabelled && !fits)
            change_hands(entry->relabelled);
    }
    if (!fits)
        raise_again(&err);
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

void journal_require_room(const Journal *journal, Budget *budget)
{
    if (!budget || journal->added <= journal->dropped)
        return;
    Error err;
    if (!budget_try_move(&ledger, budget, journal->added - journal->dropped, &err))
        raise_again(&err);
    budget_move(budget, &ledger, journal->added - journal->dropped);
}

void *shared_new(Journal *journal, Budget *budget, size_t bytes, void (*destroy)(void *block))
{
    JournalEntry *entry = append(journal, 0);
    size_t total = sizeof(Header) + bytes;
    Budget *payer = budget ? &in_transit : NULL;
    journal->added += total;
    Error err;
    if (!budget_try_take(payer, total, &err)) {
        journal_require_room(journal, budget); /* a lasting cause is the one to name */
        raise_again(&err);
    }
    Header *header = mem_zeroed(1, total);
    if (!header) {
        budget_return(payer, total);
        journal_require_room(journal, budget);
        raise_error(ERR_NO_MEMORY, "out of memory: could not get %zu bytes", total);
    }
    *header = (Header){1, 1, 0, total, budget, payer, destroy};
    return entry->on_rollback = header + 1;
}

void *shared_retain(Journal *journal, void *block)
{
    if (block) {
        append(journal, 0)->on_rollback = block;
        header_of(block)->references++;
        header_of(block)->owners++;
    }
    return block;
}

void shared_drop(Journal *journal, void *block)
{
    if (block) {
        append(journal, 0)->on_commit = block;
        journal->dropped += header_of(block)->bytes;
    }
}

void *shared_pin(void *block)
{
    if (block)
        header_of(block)->references++;
    return block;
}

void shared_unpin(void *block)
{
    Header *header = block ? header_of(block) : NULL;
    if (!header || --header->references > 0)
        return;
    if (header->destroy)
        header->destroy(block);
    budget_return(header->payer, header->bytes);
    mem_free(header);
}

void *shared_hold(Arena *holder, void *block)
{
    if (block)
        arena_defer(holder, shared_unpin, shared_pin(block));
    return block;
}

void shared_release(void *block)
{
    if (!block)
        return;
    Header *header = header_of(block);
    if (--header->owners == 0 && header->budget)
        budget_move(atomic_exchange(&header->payer, &in_transit), &in_transit, header->bytes);
    shared_unpin(block);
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
