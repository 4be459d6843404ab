/* The open connections: their number, their time limits, and whether their clients are still there.
 * A connection belongs to one reactor, and only that thread may touch it. */
#pragma once

#include <microhttpd.h>

#include "server/core/job.h"
#include "server/core/reactor.h"

typedef struct Connection Connection;
typedef struct Connections Connections; /* one reactor's */

/* These four are for any thread. */
Connections *connections_of(int reactor_index);
int connections_open(void);
/* Counts a socket that was just accepted, and picks its reactor. */
int connections_assign(void);
/* Whether the limit leaves room for one more that is waiting for its job. */
bool connections_may_wait(void);

/* An assigned socket is about to be offered to libmicrohttpd. That tells of taking it at once, or
 * from version 1.0 in its next run, and never of refusing it: so call the second after each run. */
void connections_offer(Connections *set);
void connections_forget_refused(Connections *set);
/* For MHD_OPTION_CONNECTION_TIMEOUT. */
unsigned connections_idle_seconds(void);
/* For MHD_OPTION_NOTIFY_CONNECTION, with the set. */
void connections_notify(void *set, struct MHD_Connection *mhd, void **context,
                        enum MHD_ConnectionNotificationCode code);

/* Closes those whose time is up or whose place is needed, and returns when to call it again. */
int64_t connections_sweep(Connections *set, int64_t now_ns);
/* Sets aside those that are waiting for their client's part of a TLS handshake. libmicrohttpd would
 * try them again and again. */
void connections_rest_handshakes(Connections *set);
/* Whether one was accepted a moment ago, and its first request may be on the way. */
bool connections_expect_request(const Connections *set, int64_t now_ns);
/* Cancels the jobs that are waited for, and closes the other connections. */
void connections_abort(Connections *set);

Connection *connection_of(struct MHD_Connection *mhd); /* NULL if memory ran out for it */
Reactor *connection_reactor(const Connection *connection);

/* The client is to send a request or take a reply; or to do nothing. */
void connection_transfers(Connection *connection);
void connection_idles(Connection *connection);
/* Suspends it while the job works; and goes on, if it is suspended. */
void connection_waits(Connection *connection, Job *job, bool can_probe);
void connection_resumes(Connection *connection);
