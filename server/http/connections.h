/* HTTP's connections: their time limits, and whether their clients are still there.
 * A connection belongs to one reactor, and only that thread may touch it. */
#pragma once

#include <microhttpd.h>

#include "server/core/job.h"
#include "server/core/reactor.h"

typedef struct Connection Connection;

/* Those of one port on one reactor. */
typedef struct {
    int reactor;
    bool has_tls;
    int handshakes; /* that are not at rest */
    int offered;
} Connections;

int connections_open(void); /* for any thread */

/* An assigned socket is about to be offered to libmicrohttpd. That tells of taking it at once, or
 * from version 1.0 in its next run, and never of refusing it: so call the second after each run. */
void connections_offer(Connections *set);
void connections_forget_refused(Connections *set);
/* For MHD_OPTION_CONNECTION_TIMEOUT. */
unsigned connections_idle_seconds(void);
/* For MHD_OPTION_NOTIFY_CONNECTION, with the set. */
void connections_notify(void *set, struct MHD_Connection *mhd, void **context,
                        enum MHD_ConnectionNotificationCode code);

/* Sets aside those that are waiting for their client's part of a TLS handshake. libmicrohttpd would
 * try them again and again. */
void connections_rest_handshakes(Connections *set);

Connection *connection_of(struct MHD_Connection *mhd); /* NULL if memory ran out for it */
Reactor *connection_reactor(const Connection *connection);

/* The client is to send a request or take a reply; or to do nothing. */
void connection_transfers(Connection *connection);
void connection_idles(Connection *connection);
/* Suspends it while the job works; and goes on, if it is suspended. */
void connection_waits(Connection *connection, Job *job, bool can_probe);
void connection_resumes(Connection *connection);
