/* Keeps requests that use the same slots from undoing each other's work.
 *
 * A model runs with its session unlocked, and runs again if a slot that it read has changed
 * meanwhile. So two calls that each write what the other reads go one after the other. And a call
 * that has had to run again insists: nobody writes its inputs until it is done. A turn waits only
 * for earlier ones, so none waits for ever. */
#pragma once

#include "runtime/session/session.h"

enum { EVERY_SLOT = -1 };

typedef struct {
    const char *handle;
    int64_t index;
} SlotName;

typedef VEC(SlotName) SlotNames;

/* Set the first four and zero the rest. */
typedef struct Turn {
    SlotNames reads, writes;
    void (*wake)(void *context); /* called under the session's waits_lock */
    void *context;

    Session *session;
    bool insists, is_reached;
    struct Turn *earlier, *later, *waits_for;
} Turn;

/* Joins the line, until `holder` is freed, and says whether it may go ahead. If not, `wake` is
 * called once asking again is worthwhile. */
bool session_turn_reached(Session *session, Arena *holder, Turn *turn);

/* Sends a turn that was reached to the back of the line, to insist. */
void session_turn_insist(Turn *turn);
