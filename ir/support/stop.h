/* Stopping long work at a deadline or a cancellation. A thread watches one Stop, and its loops
 * count their work as they go. Counting costs a subtraction; the flag and the clock are read only
 * once in STOP_PERIOD units. A unit is about one scalar operation, or one pass over a few vectors.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { STOP_PERIOD = 1 << 17, STOP_STRETCH = 1 << 14 };

typedef struct Stop {
    int64_t deadline_ns;                       /* on clock_ns(), or 0 */
    const atomic_bool *cancelled;              /* or NULL */
    void (*give_way)(const struct Stop *stop); /* or NULL; before each look, and it may sleep */
    atomic_bool found; /* some thread has seen it, and may have left work undone */
} Stop;

/* Makes this thread watch `stop`, and returns what to restore. Work whose result outlives the run,
 * and cannot be thrown away, watches NULL. */
Stop *stop_watch(Stop *stop);
Stop *stop_watched(void);
/* Watches such a Stop while body(context) runs, which may raise. */
void stop_watch_during(int64_t deadline_ns, const atomic_bool *cancelled,
                       void (*body)(void *context), void *context);

/* A look may sleep. This never does, so it is the one to call under a lock. */
bool stop_is_due(const Stop *stop);

extern _Thread_local int64_t stop_credit; /* the work left until the next look */
bool stop_look(void);
_Noreturn void stop_raise(void);

/* For code that must not raise: true if it should return at once, leaving its results undefined.
 * It then stays true. STOP_PERIOD as the work forces a look. */
static inline bool stop_due(size_t work)
{
    stop_credit -= (int64_t)work;
    return __builtin_expect(stop_credit <= 0, 0) && stop_look();
}

/* The same for code that may raise: ERR_CANCELLED or ERR_DEADLINE. */
static inline void stop_check(int64_t work)
{
    if (stop_due((size_t)work))
        stop_raise();
}

/* Raises if any thread has returned early. It must come before their results are used or kept. */
void stop_check_found(void);

/* Takes a mutex that another thread may hold for long, or raises once a stop is due. */
void stop_lock(pthread_mutex_t *lock);

/* As memcpy and memset to 0, but a stop ends one of many megabytes, and raises. A loop of shorter
 * ones counts its own work. */
void *bulk_copy(void *to, const void *from, size_t bytes);
void *bulk_clear(void *to, size_t bytes);

/* Lets a whole period of work pass before the next look. */
static inline void stop_renew(void)
{
    stop_credit = STOP_PERIOD;
}

/* Covers [0, count) with stretches, and ends early if a stop is due. It is for a loop that is hot
 * when short and may be very long, so the first stretch is not counted. */
#define EACH_STRETCH(begin, end, count)                                               \
    for (size_t begin = 0, end;                                                       \
         (end) = (count) - (begin) < STOP_STRETCH ? (count) : (begin) + STOP_STRETCH, \
                (begin) < (count) && !((begin) && stop_due(STOP_STRETCH));            \
         (begin) = (end))
