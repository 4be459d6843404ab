#include "server/models/sequences.h"

#include <pthread.h>
#include <search.h>
#include <string.h>

#include "ir/support/clock.h"
#include "server/core/budgets.h"

typedef struct LiveSequence {
    uint64_t number;
    size_t length;
    char text[MAX_SEQUENCE_ID];

    Sequences *table;
    Place *first, *last;
    /* With nobody in line it is on its table's idle list. */
    int64_t expires_ns;
    struct LiveSequence *older, *newer;

    Arena memory;
    const Tensor *state;
} LiveSequence;

struct Sequences {
    int64_t idle_ns;
    const Tensor *initial;
    void *by_id; /* a tree of tsearch */
    atomic_int count;
    LiveSequence *oldest, *newest;
    Sequences *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Sequences *tables;

static int compare_ids(const void *a, const void *b)
{
    const LiveSequence *first = a, *second = b;
    if (first->number != second->number)
        return first->number < second->number ? -1 : 1;
    if (first->length != second->length)
        return first->length < second->length ? -1 : 1;
    return memcmp(first->text, second->text, first->length);
}

static void start_idling(LiveSequence *sequence)
{
    Sequences *table = sequence->table;
    sequence->expires_ns = clock_ns() + table->idle_ns;
    sequence->older = table->newest;
    sequence->newer = NULL;
    *(table->newest ? &table->newest->newer : &table->oldest) = sequence;
    table->newest = sequence;
}

static void stop_idling(LiveSequence *sequence)
{
    Sequences *table = sequence->table;
    *(sequence->older ? &sequence->older->newer : &table->oldest) = sequence->newer;
    *(sequence->newer ? &sequence->newer->older : &table->newest) = sequence->older;
}

static void forget(LiveSequence *sequence)
{
    tdelete(sequence, &sequence->table->by_id, compare_ids);
    sequence->table->count--;
    arena_free(&sequence->memory);
    mem_free(sequence);
    budget_return(&all_live_sequences, sizeof(LiveSequence));
}

/* A few at a time, as I/O threads wait for the lock. Returns whether more may be due. */
static bool expire_some(Sequences *table, int64_t now_ns)
{
    enum { AT_A_TIME = 64 };
    for (int i = 0; i < AT_A_TIME; i++) {
        LiveSequence *oldest = table->oldest;
        if (!oldest || oldest->expires_ns > now_ns)
            return false;
        stop_idling(oldest);
        forget(oldest);
    }
    return true;
}

void sequences_expire(void)
{
    for (bool goes_on = true; goes_on;) {
        goes_on = false;
        pthread_mutex_lock(&lock);
        int64_t now_ns = clock_ns();
        for (Sequences *table = tables; table && !goes_on; table = table->next)
            goes_on = expire_some(table, now_ns);
        pthread_mutex_unlock(&lock);
    }
}

/* Nobody is in a line, since a request keeps its model alive. */
static void free_table(void *context)
{
    Sequences *table = context, **link = &tables;
    pthread_mutex_lock(&lock);
    while (*link != table)
        link = &(*link)->next;
    *link = table->next;
    pthread_mutex_unlock(&lock);
    while (expire_some(table, INT64_MAX))
        continue;
}

Sequences *sequences_new(Arena *arena, int64_t idle_us, const Tensor *initial_state)
{
    Sequences *table = ARENA_NEW(arena, Sequences, 1);
    *table = (Sequences){idle_us * 1000, initial_state};
    pthread_mutex_lock(&lock);
    table->next = tables;
    tables = table;
    pthread_mutex_unlock(&lock);
    arena_defer(arena, free_table, table);
    return table;
}

const Tensor *sequences_initial_state(const Sequences *sequences)
{
    return sequences->initial;
}

int sequences_count(const Sequences *sequences)
{
    return sequences->count;
}

static LiveSequence *try_add(const LiveSequence *like, Error *err)
{
    if (!budget_try_take(&all_live_sequences, sizeof *like, err))
        return NULL;
    LiveSequence *sequence = mem_alloc(sizeof *sequence);
    if (sequence)
        *sequence = *like;
    if (sequence && tsearch(sequence, &like->table->by_id, compare_ids)) {
        like->table->count++;
        return sequence;
    }
    mem_free(sequence);
    budget_return(&all_live_sequences, sizeof *like);
    fail(err, ERR_NO_MEMORY, "out of memory");
    return NULL;
}

static LiveSequence *try_find_or_add(const LiveSequence *like, Error *err)
{
    LiveSequence **found = tfind(like, &like->table->by_id, compare_ids);
    if (!found)
        return try_add(like, err);
    LiveSequence *sequence = *found;
    if (sequence->first)
        return sequence;
    stop_idling(sequence);
    if (clock_ns() >= sequence->expires_ns)
        sequence_end(&(Place){.sequence = sequence});
    return sequence;
}

void sequence_join(Sequences *sequences, uint64_t number, String text, Place *place)
{
    LiveSequence like = {text.length ? 0 : number, text.length, .table = sequences};
    if (text.length)
        memcpy(like.text, text.bytes, text.length);
    Error err;
    pthread_mutex_lock(&lock);
    LiveSequence *sequence = place->sequence = try_find_or_add(&like, &err);
    if (sequence) {
        place->before = sequence->last;
        *(sequence->last ? &sequence->last->after : &sequence->first) = place;
        sequence->last = place;
    }
    pthread_mutex_unlock(&lock);
    if (!sequence)
        raise_again(&err);
}

bool sequence_is_first(const Place *place)
{
    pthread_mutex_lock(&lock);
    bool is_first = !place->before;
    pthread_mutex_unlock(&lock);
    return is_first;
}

void sequence_leave(Place *place)
{
    LiveSequence *sequence = place->sequence;
    if (!sequence)
        return;
    place->sequence = NULL;
    pthread_mutex_lock(&lock);
    *(place->before ? &place->before->after : &sequence->first) = place->after;
    *(place->after ? &place->after->before : &sequence->last) = place->before;
    if (!sequence->first && sequence->state)
        start_idling(sequence);
    else if (!sequence->first)
        forget(sequence);
    else if (!place->before)
        job_wake(sequence->first->job);
    pthread_mutex_unlock(&lock);
}

const Tensor *sequence_state(const Place *place)
{
    return place->sequence->state;
}

typedef struct {
    Arena memory;
    const Tensor *tensors;
    int count;
} Copying;

static void copy_state(void *context)
{
    Copying *copying = context;
    Tensor *copies = ARENA_NEW(&copying->memory, Tensor, copying->count + 1);
    for (int i = 0; i < copying->count; i++)
        copies[i] = tensor_clone(&copying->memory, &copying->tensors[i]);
    copying->tensors = copies;
}

void sequence_set_state(Place *place, const Tensor *tensors, int count)
{
    /* The copy is the request's until it replaces the old state. Only what it has more is then
     * charged, or new sequences could fill the budget and leave the live ones no room to go on. */
    LiveSequence *sequence = place->sequence;
    Copying copying = {{place->job->arena.budget}, tensors, count};
    Error err;
    bool ok = attempt(copy_state, &copying, &err);
    size_t had = sequence->memory.bytes, needs = copying.memory.bytes;
    if (!ok || (needs > had && !budget_try_take(&all_live_sequences, needs - had, &err))) {
        arena_free(&copying.memory);
        raise_again(&err);
    }
    budget_return(copying.memory.budget, needs);
    budget_return(&all_live_sequences, had - MIN(had, needs));
    sequence->memory.budget = NULL;
    arena_free(&sequence->memory);
    sequence->memory = copying.memory;
    sequence->memory.budget = &all_live_sequences;
    sequence->state = copying.tensors;
}

void sequence_end(Place *place)
{
    arena_free(&place->sequence->memory);
    place->sequence->state = NULL;
}
