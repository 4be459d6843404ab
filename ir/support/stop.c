#include "ir/support/stop.h"

#include "ir/support/clock.h"
#include "ir/support/error.h"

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
