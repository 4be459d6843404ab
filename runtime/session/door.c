#include "runtime/session/door.h"

static void join_line(Entrant *entrant)
{
    Session *session = entrant->session;
    entrant->is_in_line = true;
    entrant->earlier = session->last_entrant;
    entrant->later = NULL;
    if (entrant->earlier)
        entrant->earlier->later = entrant;
    session->last_entrant = entrant;
    session->newcomers += !entrant->has_entered;
}

DoorState session_knock(Entrant *entrant, int most_newcomers)
{
    Session *session = entrant->session;
    pthread_mutex_lock(&session->waits_lock);
    if (!entrant->is_in_line && (entrant->has_entered || session->newcomers < most_newcomers))
        join_line(entrant);
    DoorState state = !entrant->is_in_line ? DOOR_CROWDED
                      : entrant->earlier   ? DOOR_BUSY
                                           : DOOR_OPEN;
    if (state == DOOR_OPEN) {
        session->newcomers -= !entrant->has_entered;
        entrant->has_entered = true;
    }
    pthread_mutex_unlock(&session->waits_lock);
    return state;
}

void session_leave(Entrant *entrant)
{
    if (!entrant->is_in_line)
        return;
    Session *session = entrant->session;
    pthread_mutex_lock(&session->waits_lock);
    entrant->is_in_line = false;
    session->newcomers -= !entrant->has_entered;
    Entrant *earlier = entrant->earlier, *later = entrant->later;
    *(later ? &later->earlier : &session->last_entrant) = earlier;
    if (earlier)
        earlier->later = later;
    else if (later)
        later->wake(later->context);
    pthread_mutex_unlock(&session->waits_lock);
}
