/* Keeps the process within the ledger's limit. What is in use is charged to budgets. Caches are
 * charged too, and are emptied before anyone is refused. Freed memory that is kept for reuse may
 * fill whatever is left. */
#pragma once

#include "ir/support/memory.h"

/* Parts of the ledger, with no limits of their own until the server sets them. */
extern Budget all_plans;    /* those of models' own outputs, compiled or being compiled */
extern Budget all_variants; /* the others, their plans, and the copies of weights that they need */
extern Budget all_sessions;
extern Budget all_kv_caches, all_sequences; /* decoders' pages; and what else generating needs */
extern Budget in_transit; /* on its way into a session, or out of one and still being read */

/* Models' graphs and weights, and loading them. It is outside the ledger, and refuses nothing. */
extern Budget all_models;

/* The requests that are open. What the only one cannot get, it would not get later either. */
extern atomic_int open_requests;

/* Makes the ledger's limit what the models leave of `bytes`, but `least` beyond the sessions. */
void ledger_share_with_models(size_t bytes, size_t least);

/* A cache that can give memory back. Any thread that takes from a budget may call these, under its
 * own locks, so they must be brief and must take from no budget. */
typedef struct Reclaimer {
    size_t (*held)(void);            /* the most that it could give */
    bool (*give_back)(size_t bytes); /* about so much, if it can; false if it had nothing idle */
    struct Reclaimer *next;
} Reclaimer;

/* For good. Call it before any thread starts. */
void ledger_add_reclaimer(Reclaimer *reclaimer);

/* For the allocator, which calls it before it takes LARGE_ALLOCATION or more from the system: gives
 * back the freed memory that there is no room for, and returns the room that is left. */
enum { LARGE_ALLOCATION = 256 << 10 };
size_t ledger_make_room(size_t coming_bytes);
