/* Changes that take effect together or not at all, and the counted memory that they work on.
 * The caller keeps other threads away from what a journal changes until it ends. */
#pragma once

#include "ir/value/tensor.h"

/* Set `arena` and zero the rest. */
typedef struct {
    Arena *arena;
    struct JournalEntry *last;
    size_t added, dropped; /* bytes of shared blocks */
} Journal;

/* Call it before changing these bytes, which a rollback then restores. Raises. */
void journal_save(Journal *journal, void *address, size_t size);
#define JOURNAL_SAVE(journal, object) journal_save(journal, &(object), sizeof(object))
#define JOURNAL_SAVE_LINK(journal, link) journal_save(journal, (void *)(link), sizeof(void *))

/* The last thing before a commit: charges the blocks that will stay, less those that will go, to
 * their budget, which must be the same for all. Raises if they do not fit. */
void journal_settle(Journal *journal);
/* Raises if that budget could not take what has been added so far, less what was dropped. */
void journal_require_room(const Journal *journal, Budget *budget);
void journal_commit(Journal *journal);
void journal_rollback(Journal *journal);

/* Heap memory that is freed with its last reference or hold. Its budget, which is within the
 * ledger, pays only from its commit until its last reference goes; before and after, it is in
 * transit. All of these take a NULL for a block that is not there, and all but the last raise. */

/* Zeroed, with one reference, which a rollback gives up. `destroy` may be NULL. */
void *shared_new(Journal *journal, Budget *budget, size_t bytes, void (*destroy)(void *block));
void *shared_retain(Journal *journal, void *block); /* unless it is rolled back */
void shared_drop(Journal *journal, void *block);    /* once it is committed */
void *shared_hold(Arena *holder, void *block);      /* until the arena is reset or freed */
void shared_release(void *block);
/* A hold that no arena has, so that it can be taken under a lock. Neither raises. */
void *shared_pin(void *block);
void shared_unpin(void *block);

/* A copy whose `data` is a shared block that also holds its strings' bytes and its items. */
Tensor shared_tensor(Journal *journal, Budget *budget, const Tensor *tensor);
