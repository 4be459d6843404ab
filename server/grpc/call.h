/* gRPC's calls, each on a stream of one HTTP/2 session: messages in, replies out in their order,
 * and a status. What arrives is only noted. Jobs start in calls_work, by when a call that was reset
 * straight away has cost nothing. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "server/grpc/delivery.h"

enum { MAX_CALLS = 1024 };

typedef struct Call Call;
typedef TAILQ_HEAD(CallList, Call) CallList;
typedef TAILQ_HEAD(DeliveryList, Delivery) DeliveryList;

/* One connection's. */
typedef struct {
    nghttp2_session *session;
    Reactor *reactor;
    void (*wake)(void *context); /* a job has moved on, so calls_work is due */
    void *context;

    int running;       /* jobs under way, but for probes */
    int64_t active_ns; /* when a call last began, ended or moved bytes */
    bool is_broken;    /* the session cannot go on */

    /* This file's own. */
    CallList open, stirred;
    DeliveryList abandoned; /* their calls are over, and their jobs are yet to stop */
    int abandoned_count, probe_count, arriving_count;
    bool has_place;     /* among the connections that wait for a job */
    int64_t closing_ns; /* when the port was seen to have closed; or 0 */
} Calls;

/* How much a client may send on a stream that is not being read. */
uint32_t calls_window(void);

void calls_init(Calls *calls);
void calls_work(Calls *calls);
bool calls_have_work(const Calls *calls);
bool calls_are_open(const Calls *calls);
/* Ends those whose time is up. Returns false if one's headers are late, which blocks all. */
bool calls_tend(Calls *calls, int64_t now_ns);
/* Ends all, since the daemon is stopping. */
void calls_abort(Calls *calls);
/* Cancels the jobs, which then free themselves. */
void calls_free(Calls *calls);

/* A stream's events. Until its call is over, that is the stream's user data. */
Call *call_open(Calls *calls, int32_t stream); /* NULL if the stream is to be refused */
Head *call_head(Call *call);
void call_take_head(Call *call);
void call_take_bytes(Call *call, const uint8_t *bytes, size_t length);
void call_take_end(Call *call);
void call_give_bytes(Call *call, char *into, size_t length);
void call_note_frame_sent(Call *call);
void call_cancel(Call *call);
