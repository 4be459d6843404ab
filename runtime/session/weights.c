#include "runtime/session/weights.h"

#include <string.h>

/* The list changes only under both of the session's locks, so either will do for reading. */
static SessionWeights **link_of(Session *session, const char *model_name)
{
    SessionWeights **link = &session->weights;
    while (*link && strcmp((*link)->callee.name, model_name) != 0)
        link = &(*link)->next;
    return link;
}

static void destroy_weights(void *block)
{
    SessionWeights *weights = block;
    shared_unpin(weights->learner.overlay);
    shared_unpin(weights->learner.moments);
    weights->callee.release(weights->callee.owner);
}

const SessionWeights *session_weights(Session *session, Arena *holder, const char *model_name)
{
    pthread_mutex_lock(&session->waits_lock);
    SessionWeights *weights = shared_pin(*link_of(session, model_name));
    pthread_mutex_unlock(&session->waits_lock);
    arena_defer(holder, shared_unpin, weights);
    return weights;
}

void turn_add_weights(Arena *arena, Turn *turn, const char *model_name)
{
    SlotName name = {arena_printf(arena, "weights/%s", model_name)}; /* no array's */
    vec_push(arena, &turn->reads, name);
    vec_push(arena, &turn->writes, name);
}

Learner session_learner(Session *session, Arena *arena, const Callee *callee, WeightSet *set,
                        const Learner *start, Optimizer optimizer, uint64_t seed)
{
    Arena *holder = arena_child(arena);
    const SessionWeights *own = session_weights(session, holder, callee->name);
    if (own && own->callee.model != callee->model)
        raise_error(ERR_CONFLICT, "the session's weights are for another version of model '%s'",
                    callee->name);
    start = own ? &own->learner : start;
    require(set->all.count > 0 || start->overlay,
            "the session has no weights of its own for model '%s' yet, so say which to train",
            callee->name);
    if (set->all.count > 0)
        weight_set_seal(arena, set);
    if (set->all.count > 0 && start->overlay && !weight_set_equal(set, &start->overlay->set))
        raise_error(
            ERR_CONFLICT,
            "%s other weights of model '%s' than these, or another rank or alpha; name none "
            "to go on with those%s",
            own ? "the session trains" : "the adapter has", callee->name,
            own ? ", or DELETE them first" : "");
    Learner learner =
        learner_copy(arena, start->overlay ? start : &(Learner){&(Overlay){*set}}, optimizer);
    if (!start->overlay)
        overlay_start_from_base(learner.overlay, seed, holder);
    arena_free(holder);
    return learner;
}

/* The session owns three blocks, and the entry only pins the other two. So those are paid for by
 * the session as long as it has them, or its tape has the overlay, and not while a run holds them.
 */
static SessionWeights *replace(Transaction *t, const WeightChange *change, bool fills)
{
    Journal *journal = &t->journal;
    Budget *budget = &t->session->budget;
    SessionWeights *old = *link_of(t->session, change->callee.name);
    if (old) {
        shared_drop(journal, old->learner.overlay);
        shared_drop(journal, old->learner.moments);
        shared_drop(journal, old);
    }
    Learner learner = change->learner;
    if (!learner.overlay)
        return NULL;
    size_t moment_bytes = learner_moment_bytes(&learner);
    const WeightSet *set = &learner.overlay->set;
    learner.moments = shared_new(journal, budget, moment_bytes, NULL);
    void *block = shared_new(journal, budget, overlay_bytes(set), fills ? overlay_destroy : NULL);
    learner.overlay = fills ? overlay_place(block, set) : NULL;
    SessionWeights *fresh =
        shared_new(journal, budget, sizeof *fresh, fills ? destroy_weights : NULL);
    if (!fills)
        return NULL;
    overlay_freeze(learner.overlay, budget->parent);
    if (moment_bytes)
        memcpy(learner.moments, change->learner.moments, moment_bytes);
    shared_pin(learner.overlay);
    shared_pin(learner.moments);
    change->callee.retain(change->callee.owner);
    *fresh = (SessionWeights){NULL, change->callee, learner};
    return fresh;
}

void session_change_weights(Transaction *t, const WeightChange *changes, int count)
{
    SessionWeights **fresh = ARENA_NEW(t->journal.arena, SessionWeights *, count);
    for (int i = 0; i < count; i++)
        fresh[i] = replace(t, &changes[i], true);
    journal_settle(&t->journal); /* after which nothing can fail */
    pthread_mutex_lock(&t->session->waits_lock);
    for (int i = 0; i < count; i++) {
        SessionWeights **link = link_of(t->session, changes[i].callee.name);
        SessionWeights *rest = *link ? (*link)->next : NULL;
        if (fresh[i])
            fresh[i]->next = rest;
        *link = fresh[i] ? fresh[i] : rest;
    }
    pthread_mutex_unlock(&t->session->waits_lock);
}

static void try_room(Transaction *t, void *change)
{
    replace(t, change, false);
    journal_require_room(&t->journal, &t->session->budget);
}

void session_require_room(Session *session, Arena *arena, const WeightChange *change)
{
    session_rehearse(session, arena, try_room, (void *)change);
}

void session_release_weights(Session *session)
{
    pthread_mutex_lock(&session->waits_lock);
    SessionWeights *first = session->weights;
    session->weights = NULL;
    pthread_mutex_unlock(&session->waits_lock);
    for (SessionWeights *weights = first, *next; weights; weights = next) {
        next = weights->next;
        shared_release(weights->learner.overlay);
        shared_release(weights->learner.moments);
        shared_release(weights);
    }
}
