/* The I/O threads. Each runs one event loop for the transports that are attached to it, and owns
 * the connections that it was given. It must never block, nor take long over anything. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Reactor Reactor;

/* One transport's part on one reactor. */
typedef struct Transport {
    /* Called after each round of events. Returns when it is next due, on clock_ns(). */
    int64_t (*turn)(void *context);
    /* Whether it has nothing left to serve, and will be given no more. */
    bool (*is_finished)(void *context);
    void *context;
    struct Transport *next;
} Transport;

typedef struct {
    void (*ready)(void *context, uint32_t events); /* NULL if the next turn is all that it needs */
    void *context;
} Watch;

/* A call to make on a reactor's thread. It may be posted again once that has begun. */
typedef struct Notice {
    void (*deliver)(void *context);
    void *context;
    struct Notice *next;
} Notice;

void reactors_open(int count);
int reactor_count(void);
Reactor *reactor_at(int index);
void reactor_attach(Reactor *reactor, Transport *transport); /* turns go in this order */

/* Each thread calls `finished` when all its transports are, and ends. */
void reactors_start(void (*finished)(void));
void reactors_join(void);
void reactors_close(void); /* once no thread can post to them */

/* As epoll_ctl. A watch must last until the turn after it is removed. */
bool reactor_watch(Reactor *reactor, int operation, int fd, uint32_t events, Watch *watch);

/* From any thread. Notices are delivered in order, after the events and before the turn. */
void reactor_post(Reactor *reactor, Notice *notice);
void reactor_wake(Reactor *reactor);
/* Delivers them here and now. It is for a test, whose reactor has no thread. */
void reactor_deliver(Reactor *reactor);

bool is_io_thread(void);
