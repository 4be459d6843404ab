/* One connection's HTTP/2, with no socket: bytes go in, and bytes come out. Nothing raises. */
#pragma once

#include <stddef.h>

#include "server/core/reactor.h"

typedef struct Channel Channel;

/* `wake` is called on the reactor when a job has moved on. NULL if memory ran out. */
Channel *channel_open(Reactor *reactor, void (*wake)(void *context), void *context);
void channel_close(Channel *channel); /* cancels its calls */

void channel_feed(Channel *channel, const void *bytes, size_t length);

/* Starts the jobs and replies that are due. Call it after each feed, tending and wake. */
void channel_work(Channel *channel);

/* Returns how many bytes it put there, to be sent. It stops once less than a frame's room is left.
 */
enum { FRAME_ROOM = 17 << 10 };
size_t channel_fill(Channel *channel, char *into, size_t room);

/* For its time limits, and for draining: a few times a second. */
void channel_tend(Channel *channel, int64_t now_ns);
/* Ends its calls, and then itself. */
void channel_abort(Channel *channel);
/* Ends it with no regard for its calls. */
void channel_evict(Channel *channel);

bool channel_has_more(Channel *channel); /* to work on or to fill */
bool channel_is_over(Channel *channel);  /* and has nothing more to send */
/* Its client asks for more than it takes, and should not be read until it does. */
bool channel_is_backed_up(Channel *channel);
bool channel_waits_for_job(const Channel *channel);
int64_t channel_active_ns(const Channel *channel); /* when a call last moved; or 0 */
