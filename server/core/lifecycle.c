#include "server/core/lifecycle.h"

#include <pthread.h>
#include <signal.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/log.h"
#include "server/core/reactor.h"

enum { SECOND_NS = 1000000000 };

/* How our own threads rouse the main one. Sent from outside, it is ignored by default too. */
#define WAKE_SIGNAL SIGURG

static struct {
    pthread_t main_thread;
    sigset_t signals;
    _Atomic DaemonState state;
    int64_t next_state_ns;
    atomic_bool told_to_stop;
    atomic_int finished_reactors;
} life = {.next_state_ns = INT64_MAX};

DaemonState daemon_state(void)
{
    return life.state;
}

void lifecycle_prepare(void)
{
    static const int taken[] = {SIGTERM, SIGINT, SIGHUP, WAKE_SIGNAL};
    life.main_thread = pthread_self();
    sigemptyset(&life.signals);
    for (size_t i = 0; i < COUNT_OF(taken); i++)
        sigaddset(&life.signals, taken[i]);
    pthread_sigmask(SIG_BLOCK, &life.signals, NULL);
    signal(SIGPIPE, SIG_IGN);
}

void lifecycle_shut_down(void)
{
    life.told_to_stop = true;
    pthread_kill(life.main_thread, WAKE_SIGNAL);
}

static void note_finished_reactor(void)
{
    life.finished_reactors++;
    pthread_kill(life.main_thread, WAKE_SIGNAL);
}

static void enter(DaemonState state, double seconds)
{
    life.state = state;
    life.next_state_ns =
        state == STATE_ABORTING ? INT64_MAX : clock_ns() + (int64_t)(seconds * 1e9);
    for (int i = 0; i < reactor_count(); i++)
        reactor_wake(reactor_at(i));
}

/* Returns the signal, or -1. */
static int wait_for_signal(int64_t until_ns)
{
    int64_t wait_ns = MAX(until_ns - clock_ns(), 0);
    return sigtimedwait(&life.signals, NULL,
                        &(struct timespec){wait_ns / SECOND_NS, wait_ns % SECOND_NS});
}

void lifecycle_run(void (*on_hangup)(void), void (*tick)(void))
{
    reactors_start(note_finished_reactor);
    for (int64_t tick_ns = 0; life.finished_reactors < reactor_count();) {
        int signal = wait_for_signal(MIN(tick_ns, life.next_state_ns));
        bool is_stop = signal == SIGTERM || signal == SIGINT;
        if (signal == SIGHUP) {
            on_hangup();
        } else if (is_stop && life.state != STATE_SERVING) {
            enter(STATE_ABORTING, 0);
        } else if (is_stop) {
            log_line(LOG_INFO, "shutting down");
            enter(STATE_DRAINING, signal == SIGTERM ? settings.drain_delay : 0);
        } else if (life.told_to_stop && life.state == STATE_SERVING) {
            enter(STATE_DRAINING, 0);
        }
        if (clock_ns() >= life.next_state_ns)
            enter((DaemonState)(life.state + 1), settings.drain_timeout);
        if (clock_ns() >= tick_ns) {
            tick();
            tick_ns = clock_ns() + SECOND_NS;
        }
    }
    reactors_join();
}
