#include "server/core/scheduler.h"

#include <pthread.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "runtime/cpu/pool.h"
#include "server/core/thread.h"

enum {
    MAX_WORKERS = 1024,
    WORKERS_PER_CORE = 32,
    GENERAL_CAPACITY = 4096,
    /* A step this old lets a newer one run beside it, and the kernel shares out the cores. */
    LONG_STEP_NS = 500 * 1000 * 1000,
    LONG_STEPS_PER_PLACE = 2,
};

typedef struct Worker {
    pthread_t thread;
    pthread_cond_t has_work;
    Request *request;
    Lane *lane; /* whose place it has, or had if it is overlooked */
    int64_t started_ns;
    bool overlooked;
    struct Worker *next_idle;
} Worker;

static struct {
    pthread_mutex_t lock;
    Lane general, parking;
    Lane *busy; /* lanes that have had steps waiting, least recently served first */
    Worker workers[MAX_WORKERS];
    Worker *idle; /* last in, first out, to keep caches warm */
    int worker_count, worker_limit, running;
    Request *finished;
    int64_t next_due_ns, next_look_ns;
    void (*notify)(void);
    bool has_news; /* for the I/O thread, told once the lock is free */
    bool stopping;
} scheduler = {PTHREAD_MUTEX_INITIALIZER};

static void lock(void)
{
    pthread_mutex_lock(&scheduler.lock);
}

static void unlock(void)
{
    bool has_news = scheduler.has_news;
    scheduler.has_news = false;
    pthread_mutex_unlock(&scheduler.lock);
    if (has_news)
        scheduler.notify();
}

static void mark_busy(Lane *lane)
{
    Lane **end = &scheduler.busy;
    while (*end)
        end = &(*end)->next_busy;
    *end = lane;
    lane->next_busy = NULL;
    lane->busy = true;
}

static int64_t due_time(const Request *request)
{
    int64_t due = request->deadline_ns ? request->deadline_ns : INT64_MAX;
    return request->ticket.waiting_in == &scheduler.parking ? MIN(due, request->ticket.wake_ns)
                                                            : due;
}

static void join(Lane *lane, Request *request)
{
    Ticket *ticket = &request->ticket;
    ticket->waiting_in = lane;
    ticket->before = lane->last;
    ticket->after = NULL;
    *(lane->last ? &lane->last->ticket.after : &lane->first) = request;
    lane->last = request;
    lane->waiting++;
    if (!lane->busy && lane != &scheduler.parking)
        mark_busy(lane);
    if (due_time(request) < scheduler.next_due_ns) {
        scheduler.next_due_ns = due_time(request);
        scheduler.has_news = true;
    }
}

static void leave(Request *request)
{
    Ticket *ticket = &request->ticket;
    Lane *lane = ticket->waiting_in;
    *(ticket->before ? &ticket->before->ticket.after : &lane->first) = ticket->after;
    *(ticket->after ? &ticket->after->ticket.before : &lane->last) = ticket->before;
    lane->waiting--;
    ticket->waiting_in = NULL;
}

static void finish(Request *request)
{
    request->ticket.next = NULL;
    request->ticket.after = scheduler.finished;
    scheduler.has_news |= !scheduler.finished;
    scheduler.finished = request;
}

static void check_alive(void *request)
{
    request_check_alive(request);
}

/* Sends a request that is in no list to where its last step asked. */
static void settle(Request *request)
{
    Ticket *ticket = &request->ticket;
    if (!ticket->next || !attempt(check_alive, request, &request->error)) {
        finish(request);
    } else if (!ticket->lane) {
        join(ticket->woken ? &scheduler.general : &scheduler.parking, request);
        ticket->woken = false;
    } else if (ticket->lane->waiting < ticket->lane->capacity) {
        join(ticket->lane, request);
    } else {
        fail_coded(&request->error, ERR_UNAVAILABLE, "queue_full", "the queue of %s is full",
                   ticket->lane->name);
        finish(request);
    }
}

static void *work(void *context);

static bool add_worker(void)
{
    if (scheduler.worker_count == scheduler.worker_limit)
        return false;
    Worker *worker = &scheduler.workers[scheduler.worker_count];
    pthread_cond_init(&worker->has_work, NULL);
    bool started = thread_start(&worker->thread, work, worker) == 0;
    if (started) {
        scheduler.worker_count++;
        scheduler.idle = worker;
    }
    return started;
}

static void start_step(Lane *lane)
{
    Request *request = lane->first;
    leave(request);
    lane->running++;
    scheduler.running++;
    Worker *worker = scheduler.idle;
    scheduler.idle = worker->next_idle;
    worker->request = request;
    worker->lane = lane;
    worker->started_ns = clock_ns();
    pthread_cond_signal(&worker->has_work);
}

/* Starts every step that has a place, taking the lanes in turn. */
static void dispatch(void)
{
    for (Lane **link = &scheduler.busy, *lane; (lane = *link);) {
        if (lane->waiting > 0 && lane->running >= lane->width) {
            link = &lane->next_busy;
            continue;
        }
        if (lane->waiting > 0) {
            if (!scheduler.idle && !add_worker())
                break;
            start_step(lane);
        }
        *link = lane->next_busy;
        lane->busy = false;
        if (lane->waiting > 0)
            mark_busy(lane);
    }
}

static void call_step(void *context)
{
    Request *request = context;
    RequestStep step = request->ticket.next;
    request->ticket.next = NULL;
    step(request);
}

static void run_next_step(Request *request, bool on_io_thread)
{
    request->on_io_thread = on_io_thread;
    JsonScope *outer = json_scope();
    json_scope_enter(&request->json);
    if (!attempt(call_step, request, &request->error)) {
        request->ticket.next = NULL;
        request->reply.status = 0;
    }
    json_scope_enter(outer);
}

static void *work(void *context)
{
    Worker *worker = context;
    pthread_setname_np(pthread_self(), "inferd-worker");
    lock();
    for (;;) {
        while (!worker->request && !scheduler.stopping)
            pthread_cond_wait(&worker->has_work, &scheduler.lock);
        Request *request = worker->request;
        unlock();
        if (!request)
            return NULL;
        run_next_step(request, false);

        lock();
        *(worker->overlooked ? &worker->lane->overlooked : &worker->lane->running) -= 1;
        worker->lane = NULL;
        worker->overlooked = false;
        scheduler.running--;
        worker->request = NULL;
        worker->next_idle = scheduler.idle;
        scheduler.idle = worker;
        settle(request);
        dispatch();
        unlock();
        lock();
    }
}

void request_continue(Request *request, Lane *lane, RequestStep step)
{
    request->ticket.next = step;
    request->ticket.lane = lane ? lane : &scheduler.general;
}

void request_park(Request *request, int64_t until_ns, RequestStep step)
{
    request->ticket.next = step;
    request->ticket.lane = NULL;
    request->ticket.wake_ns = until_ns;
}

void request_wake(Request *request)
{
    lock();
    if (request->ticket.waiting_in == &scheduler.parking) {
        leave(request);
        join(&scheduler.general, request);
        dispatch();
    } else {
        request->ticket.woken = true;
    }
    unlock();
}

/* Steps that have run for long stop counting against their lanes. */
static void overlook_long_steps(int64_t now_ns)
{
    for (int i = 0; i < scheduler.worker_count; i++) {
        Worker *worker = &scheduler.workers[i];
        Lane *lane = worker->lane;
        if (!lane || worker->overlooked || lane->strict ||
            now_ns - worker->started_ns < LONG_STEP_NS ||
            lane->overlooked == LONG_STEPS_PER_PLACE * lane->width)
            continue;
        worker->overlooked = true;
        lane->overlooked++;
        lane->running--;
    }
}

bool scheduler_start(void (*notify)(void), Error *err)
{
    int cores = (int)pool_size();
    scheduler.notify = notify;
    scheduler.next_due_ns = INT64_MAX;
    scheduler.worker_limit = MIN(WORKERS_PER_CORE * (cores + 1), MAX_WORKERS);
    scheduler.general =
        (Lane){"the server", 2 * cores, (int)MAX(GENERAL_CAPACITY, settings.max_queue)};
    lock();
    bool started = add_worker();
    unlock();
    return started || fail(err, ERR_INTERNAL, "cannot start a worker thread");
}

void scheduler_stop(void)
{
    lock();
    scheduler.stopping = true;
    unlock();
    for (int i = 0; i < scheduler.worker_count; i++) {
        pthread_cond_signal(&scheduler.workers[i].has_work);
        pthread_join(scheduler.workers[i].thread, NULL);
    }
}

bool scheduler_run_here(Request *request, RequestStep step)
{
    request->ticket.next = step;
    run_next_step(request, true);
    return !request->ticket.next;
}

void scheduler_submit(Request *request)
{
    lock();
    settle(request);
    dispatch();
    unlock();
}

void scheduler_cancel(Request *request)
{
    lock();
    request->cancelled = true;
    if (request->ticket.waiting_in) {
        leave(request);
        settle(request);
    }
    unlock();
}

static void end_due_waits(Lane *lane, int64_t now_ns)
{
    for (Request *request = lane->first, *after; request; request = after) {
        after = request->ticket.after;
        if (due_time(request) > now_ns) {
            scheduler.next_due_ns = MIN(scheduler.next_due_ns, due_time(request));
            continue;
        }
        leave(request);
        request->ticket.woken = true;
        settle(request);
    }
}

Request *scheduler_collect(int64_t now_ns, int64_t *next_due_ns)
{
    lock();
    if (now_ns >= scheduler.next_due_ns) {
        scheduler.next_due_ns = INT64_MAX;
        end_due_waits(&scheduler.parking, now_ns);
        for (Lane *lane = scheduler.busy; lane; lane = lane->next_busy)
            end_due_waits(lane, now_ns);
        dispatch();
    }
    if (scheduler.busy && now_ns >= scheduler.next_look_ns) {
        scheduler.next_look_ns = now_ns + LONG_STEP_NS / 10;
        overlook_long_steps(now_ns);
        dispatch();
    }
    Request *finished = scheduler.finished;
    scheduler.finished = NULL;
    scheduler.has_news = false;
    *next_due_ns = MIN(scheduler.next_due_ns, scheduler.busy ? scheduler.next_look_ns : INT64_MAX);
    unlock();
    return finished;
}

SchedulerLoad scheduler_load(void)
{
    lock();
    SchedulerLoad load = {0, scheduler.running, scheduler.parking.waiting, scheduler.worker_count};
    for (const Lane *lane = scheduler.busy; lane; lane = lane->next_busy)
        load.queued += lane->waiting;
    unlock();
    return load;
}
