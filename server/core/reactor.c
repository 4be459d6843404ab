#include "server/core/reactor.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/memory.h"
#include "ir/support/suggest.h"
#include "server/core/log.h"
#include "server/core/log_writer.h"
#include "server/core/thread.h"

enum { EVENT_BATCH = 64, MILLISECOND_NS = 1000000, LONGEST_WAIT_MS = 60000 };

struct Reactor {
    _Alignas(64) _Atomic(Notice *) notices; /* the newest first */
    int epoll_fd, wake_fd;
    Watch wakes;
    Transport *transports;
    pthread_t thread;
};

static Reactor reactors[MAX_IO_THREADS];
static int count;
static void (*report_finished)(void);
static _Thread_local Reactor *own;

static void take_wakes(void *context, uint32_t events)
{
    (void)events;
    eventfd_t ignored;
    eventfd_read(((Reactor *)context)->wake_fd, &ignored);
}

void reactors_open(int wanted)
{
    for (count = 0; count < wanted; count++) {
        Reactor *reactor = &reactors[count];
        reactor->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
        reactor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        reactor->wakes = (Watch){take_wakes, reactor};
        if (reactor->epoll_fd < 0 || reactor->wake_fd < 0 ||
            !reactor_watch(reactor, EPOLL_CTL_ADD, reactor->wake_fd, EPOLLIN, &reactor->wakes))
            raise_error(ERR_INTERNAL, "cannot set up an event loop: %s", strerror(errno));
    }
}

int reactor_count(void)
{
    return count;
}

Reactor *reactor_at(int index)
{
    return &reactors[index];
}

void reactor_attach(Reactor *reactor, Transport *transport)
{
    Transport **end = &reactor->transports;
    while (*end)
        end = &(*end)->next;
    *end = transport;
}

bool reactor_watch(Reactor *reactor, int operation, int fd, uint32_t events, Watch *watch)
{
    struct epoll_event event = {events, {.ptr = watch}};
    return epoll_ctl(reactor->epoll_fd, operation, fd, &event) == 0;
}

void reactor_wake(Reactor *reactor)
{
    eventfd_write(reactor->wake_fd, 1);
}

void reactor_post(Reactor *reactor, Notice *notice)
{
    Notice *newest = reactor->notices;
    do
        notice->next = newest;
    while (!atomic_compare_exchange_weak(&reactor->notices, &newest, notice));
    if (!newest)
        reactor_wake(reactor);
}

bool is_io_thread(void)
{
    return own != NULL;
}

/* Returns whether there were any. */
static bool handle_events(Reactor *reactor, int64_t until_ns)
{
    int64_t wait_ms = (MAX(until_ns - clock_ns(), 0) + MILLISECOND_NS - 1) / MILLISECOND_NS;
    struct epoll_event events[EVENT_BATCH];
    int ready = epoll_wait(reactor->epoll_fd, events, EVENT_BATCH, (int)wait_ms);
    for (int i = 0; i < ready; i++) {
        const Watch *watch = events[i].data.ptr;
        if (watch->ready)
            watch->ready(watch->context, events[i].events);
    }
    return ready > 0;
}

void reactor_deliver(Reactor *reactor)
{
    Notice *oldest = NULL;
    for (Notice *notice = atomic_exchange(&reactor->notices, NULL), *older; notice;
         notice = older) {
        older = notice->next;
        notice->next = oldest;
        oldest = notice;
    }
    for (Notice *notice = oldest, *newer; notice; notice = newer) {
        newer = notice->next;
        notice->deliver(notice->context);
    }
}

static void *run(void *context)
{
    Reactor *reactor = own = context;
    suggestions_hurry();
    bool finished = false;
    /* A request may have come just as the last one left, so it looks once more before it ends. */
    for (int64_t until_ns = 0; handle_events(reactor, finished ? 0 : until_ns) || !finished;) {
        reactor_deliver(reactor);
        until_ns = clock_ns() + (int64_t)LONGEST_WAIT_MS * MILLISECOND_NS;
        for (const Transport *t = reactor->transports; t; t = t->next) {
            int64_t due_ns = t->turn(t->context);
            until_ns = MIN(until_ns, due_ns);
        }
        finished = true;
        for (const Transport *t = reactor->transports; t && finished; t = t->next)
            finished = t->is_finished(t->context);
    }
    report_finished();
    return NULL;
}

void reactors_start(void (*finished)(void))
{
    report_finished = finished;
    for (int i = 0; i < count; i++) {
        int status = thread_start(&reactors[i].thread, "inferd-io", run, &reactors[i]);
        if (status == 0)
            continue;
        /* Those before it are serving, so nothing can be taken down in order. */
        log_line(LOG_ERROR, "cannot start an I/O thread: %s", strerror(status));
        log_writer_flush();
        _exit(1);
    }
}

void reactors_join(void)
{
    for (int i = 0; i < count; i++)
        pthread_join(reactors[i].thread, NULL);
}

void reactors_close(void)
{
    for (int i = 0; i < count; i++) {
        close(reactors[i].epoll_fd);
        close(reactors[i].wake_fd);
    }
}
