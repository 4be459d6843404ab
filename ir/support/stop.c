#include "ir/support/stop.h"

#include <string.h>

#include "ir/support/clock.h"
#include "ir/support/error.h"

enum { LOCK_POLL_NS = 10000000, BULK_BYTES = 16 << 20 };

_Thread_local int64_t stop_credit;
static _Thread_local Stop *watched;

static bool is_found(const Stop *stop)
{
    return stop && atomic_load_explicit(&stop->found, memory_order_relaxed);
}

static bool is_cancelled(const Stop *stop)
{
    return stop->cancelled && atomic_load_explicit(stop->cancelled, memory_order_relaxed);
}

bool stop_is_due(const Stop *stop)
{
    return stop && (is_found(stop) || is_cancelled(stop) ||
                    (stop->deadline_ns && clock_ns() >= stop->deadline_ns));
}

Stop *stop_watch(Stop *stop)
{
    Stop *outer = watched;
    watched = stop;
    return outer;
}

void stop_watch_during(int64_t deadline_ns, const atomic_bool *cancelled,
                       void (*body)(void *context), void *context)
{
    Stop stop = {deadline_ns, cancelled}, *outer = stop_watch(&stop);
    Error err;
    bool done = attempt(body, context, &err);
    stop_watch(outer);
    if (!done)
        raise_again(&err);
}

Stop *stop_watched(void)
{
    return watched;
}

bool stop_look(void)
{
    if (watched && watched->give_way)
        watched->give_way(watched);
    bool due = stop_is_due(watched);
    if (due)
        atomic_store_explicit(&watched->found, true, memory_order_relaxed);
    stop_credit = due ? 0 : STOP_PERIOD;
    return due;
}

void stop_raise(void)
{
    if (is_cancelled(watched))
        raise_error(ERR_CANCELLED, "the request was cancelled");
    raise_error(ERR_DEADLINE, "the request's deadline passed while it was running");
}

void stop_check_found(void)
{
    if (is_found(watched))
        stop_raise();
}

void stop_lock(pthread_mutex_t *lock)
{
    if (pthread_mutex_trylock(lock) == 0)
        return;
    struct timespec until; /* ThreadSanitizer knows no lock with a monotonic timeout */
    do {
        stop_check(STOP_PERIOD);
        clock_gettime(CLOCK_REALTIME, &until);
        long ns = until.tv_nsec + LOCK_POLL_NS;
        until = (struct timespec){until.tv_sec + ns / 1000000000, ns % 1000000000};
    } while (pthread_mutex_timedlock(lock, &until) != 0);
}

void *bulk_copy(void *to, const void *from, size_t bytes)
{
    if (bytes < BULK_BYTES)
        return memcpy(to, from, bytes);
    EACH_STRETCH(begin, end, bytes)
        memcpy((char *)to + begin, (const char *)from + begin, end - begin);
    stop_check_found();
    return to;
}

void *bulk_clear(void *to, size_t bytes)
{
    if (bytes < BULK_BYTES)
        return memset(to, 0, bytes);
    EACH_STRETCH(begin, end, bytes)
        memset((char *)to + begin, 0, end - begin);
    stop_check_found();
    return to;
}
