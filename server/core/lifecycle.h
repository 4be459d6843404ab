/* The main thread: it takes the signals, does the chores, and walks the daemon through its end. */
#pragma once

typedef enum {
    STATE_SERVING,
    STATE_DRAINING, /* readiness fails, and replies close their connections */
    STATE_CLOSING,  /* ports close, and accepted requests finish */
    STATE_ABORTING, /* those that have not are cancelled */
} DaemonState;

/* It only goes forward, and every reactor gets a turn when it does. */
DaemonState daemon_state(void);

/* Call it before any thread starts, so that none is interrupted by the signals that we take. */
void lifecycle_prepare(void);

/* Runs the reactors until SIGTERM, SIGINT or lifecycle_shut_down, and then until they have
 * finished. `tick` is called about once a second. Both hooks may block. */
void lifecycle_run(void (*on_hangup)(void), void (*tick)(void));

/* As SIGTERM without its delay, from any thread. */
void lifecycle_shut_down(void);
