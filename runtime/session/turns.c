#include "runtime/session/turns.h"

#include <string.h>

static bool writes_input(const Turn *writer, const Turn *reader)
{
    for (int w = 0; w < writer->writes.count; w++) {
        const SlotName *written = &writer->writes.items[w];
        for (int r = 0; r < reader->reads.count; r++) {
            const SlotName *read = &reader->reads.items[r];
            if ((written->index == read->index || written->index == EVERY_SLOT) &&
                strcmp(written->handle, read->handle) == 0)
                return true;
        }
    }
    return false;
}

static bool must_wait(const Turn *turn, const Turn *earlier)
{
    bool spoils = writes_input(turn, earlier), is_spoiled = writes_input(earlier, turn);
    return (spoils && is_spoiled) || (spoils && earlier->insists) || (is_spoiled && turn->insists);
}

static void join_line(Turn *turn)
{
    turn->earlier = turn->session->last_turn;
    turn->later = NULL;
    if (turn->earlier)
        turn->earlier->later = turn;
    turn->session->last_turn = turn;
}

static void leave_line(Turn *turn)
{
    *(turn->later ? &turn->later->earlier : &turn->session->last_turn) = turn->earlier;
    if (turn->earlier)
        turn->earlier->later = turn->later;
    for (Turn *other = turn->later; other; other = other->later) {
        if (other->waits_for == turn) {
            other->waits_for = NULL;
            other->wake(other->context);
        }
    }
}

static void end_turn(void *context)
{
    Turn *turn = context;
    pthread_mutex_lock(&turn->session->waits_lock);
    leave_line(turn);
    pthread_mutex_unlock(&turn->session->waits_lock);
}

bool session_turn_reached(Session *session, Arena *holder, Turn *turn)
{
    if (turn->is_reached)
        return true;
    bool is_new = !turn->session;
    turn->session = session;
    pthread_mutex_lock(&session->waits_lock);
    if (is_new)
        join_line(turn);
    /* The nearest, so that the end of a turn wakes one and not the whole line. */
    turn->waits_for = turn->earlier;
    while (turn->waits_for && !must_wait(turn, turn->waits_for))
        turn->waits_for = turn->waits_for->earlier;
    turn->is_reached = !turn->waits_for;
    pthread_mutex_unlock(&session->waits_lock);
    if (is_new)
        arena_defer(holder, end_turn, turn);
    return turn->is_reached;
}

void session_turn_insist(Turn *turn)
{
    pthread_mutex_lock(&turn->session->waits_lock);
    leave_line(turn);
    join_line(turn);
    turn->insists = true;
    turn->is_reached = false;
    pthread_mutex_unlock(&turn->session->waits_lock);
}
