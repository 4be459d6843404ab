/* Lets those who would use a session in one at a time, in order. Whoever goes through it finds the
 * session's lock free, so a busy session keeps no thread waiting. Nothing here raises. */
#pragma once

#include "runtime/session/session.h"

/* Set the first three and zero the rest. */
typedef struct Entrant {
    Session *session;
    void (*wake)(void *context); /* called under the session's waits_lock */
    void *context;

    bool is_in_line, has_entered;
    struct Entrant *earlier, *later;
} Entrant;

typedef enum { DOOR_OPEN, DOOR_BUSY, DOOR_CROWDED } DoorState;

/* Joins the line, unless it is on it. If the door is busy, `wake` is called when it opens. One that
 * has never entered is turned away if `most_newcomers` of its kind are waiting. */
DoorState session_knock(Entrant *entrant, int most_newcomers);

/* Lets the next one in, or gives up waiting; or does nothing, if it is not in line. */
void session_leave(Entrant *entrant);
