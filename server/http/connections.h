/* The open connections: their time limits, and whether their clients are still there.
 * I/O thread only. */
#pragma once

#include <microhttpd.h>

#include "server/http/request.h"

typedef struct Connection Connection;

/* `epoll_fd` is the loop's; the events that it gets with a Connection go to connection_event. */
void connections_start(int epoll_fd, unsigned limit);
/* For MHD_OPTION_NOTIFY_CONNECTION. */
void connections_notify(void *unused, struct MHD_Connection *mhd, void **context,
                        enum MHD_ConnectionNotificationCode code);
unsigned connections_open(void); /* from any thread */

Connection *connection_of(struct MHD_Connection *mhd); /* NULL if memory ran out for it */

/* The client is to send a request or take a reply; to do nothing; to wait for the request. */
void connection_transfers(Connection *connection);
void connection_idles(Connection *connection);
void connection_waits(Connection *connection, Request *request, bool can_probe);

void connection_event(Connection *connection, uint32_t events);

/* Closes those whose time is up, and returns when to call it again. */
int64_t connections_sweep(int64_t now_ns);

/* Whether one was accepted a moment ago, and its first request may be on the way. */
bool connections_expect_request(int64_t now_ns);
/* Cancels the requests that are being served, and closes the connections that are transferring. */
void connections_abort(void);
