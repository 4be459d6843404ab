/* One message of a call: its bytes as they arrive, its job, and its reply as it leaves. All of
 * these are for the connection's reactor. */
#pragma once

#include <sys/queue.h>

#include "server/core/body.h"
#include "server/core/reactor.h"
#include "server/grpc/head.h"

/* A flag for compression, and a big-endian length. */
enum { PREFIX_BYTES = 5 };

typedef enum {
    DELIVERY_UNSTARTED,
    DELIVERY_STARTED,
    DELIVERY_HANDLED, /* its handler has returned, and its job goes on */
    DELIVERY_ENDED,
} DeliveryStage;

typedef struct Delivery {
    Message message; /* first, so that a Job is its Delivery */
    Body body;
    size_t length; /* as its prefix says */
    bool is_compressed, is_probe;
    DeliveryStage stage;
    size_t unsent; /* of its reply and that one's prefix */

    /* Its owner's. `changed` tells of each stage that is reached on another thread. */
    void (*changed)(struct Delivery *delivery);
    void *owner;
    size_t weight;
    TAILQ_ENTRY(Delivery) link;

    /* This file's own. */
    Reactor *reactor;
    bool is_large, needs_place;
    int64_t deadline_ns;
    Notice handled, ended;
    Text own_reply; /* one that is not in the job's arena */
    char prefix[PREFIX_BYTES];
    String own_piece, sending;
    int next_piece;
} Delivery;

/* A probe is charged to no limit, so that it is answered under any load. */
Delivery *delivery_try_open(const Head *head, const uint8_t prefix[PREFIX_BYTES], bool is_probe,
                            Error *err);
void delivery_free(Delivery *delivery); /* unless its job is under way */

/* Once the body is whole. `needs_place` says that its connection waits for no other job yet. */
void delivery_start(Delivery *delivery, Reactor *reactor, bool needs_place);

/* Once it has ended. If this fails, the job's error is to end the call. */
bool delivery_prepare_reply(Delivery *delivery);
void delivery_take_reply(Delivery *delivery, char *into, size_t length);
