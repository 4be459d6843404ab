#include "ir/support/stop.h"

#include "ir/support/clock.h"
#include "ir/support/error.h"

_Thread_local int64_t stop_credit;
static _Thread_local Stop *watched;

static bool is_found(void)
{
    return watched && atomic_load_explicit(&watched->found, memory_order_relaxed);
}

static bool is_cancelled(void)
{
    return watched->cancelled && atomic_load_explicit(watched->cancelled, memory_order_relaxed);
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
    bool due = watched && (is_found() || is_cancelled() ||
                           (watched->deadline_ns && clock_ns() > watched->deadline_ns));
    if (due)
        atomic_store_explicit(&watched->found, true, memory_order_relaxed);
    stop_credit = due ? 0 : STOP_PERIOD;
    return due;
}

void stop_raise(void)
{
    if (is_cancelled())
        raise_error(ERR_CANCELLED, "the request was cancelled");
    raise_error(ERR_DEADLINE, "the request's deadline passed while it was running");
}

void stop_check_found(void)
{
    if (is_found())
        stop_raise();
}
