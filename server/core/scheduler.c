#include "server/core/scheduler.h"

#include <limits.h>
#include <pthread.h>

#include "ir/support/ambient.h"
#include "ir/support/clock.h"
#include "server/core/thread.h"

enum {
    WORKERS_PER_CORE = 32,
    /* A job that has run this long lets a newer one run beside it, and the kernel shares out the
     * cores. */
    LONG_RUN_NS = 500 * 1000 * 1000,
    LONG_RUNS_PER_PLACE = 2,
    LOOK_INTERVAL_NS = LONG_RUN_NS / 10,
};

typedef struct Worker {
    pthread_t thread;
    pthread_cond_t has_work;
    Job *job;
    Queue *queue; /* whose place it has, or had if it is overlooked */
    int64_t started_ns;
    bool overlooked;
    struct Worker *next, *next_idle;
} Worker;

Queue general_queue = {"the server"}, bulk_queue = {"large requests"}, session_queue = {"sessions"};
Queue monitor_queue = {"monitoring", 1, 256, .strict = true};

static struct {
    pthread_mutex_t lock;
    pthread_cond_t timer_changed;
    Queue parking;
    /* Jobs that end while they wait: their cleanups may take locks, or long, so a worker has them.
     */
    Queue endings;
    Queue *busy; /* queues that have had jobs waiting, least recently served first */
    Worker *workers;
    Worker *idle; /* last in, first out, to keep caches warm */
    int worker_count, running;
    int plenty; /* with this many running, threads are scarce */
    pthread_t timer;
    int64_t next_due_ns, next_look_ns;
    bool stopping;
} scheduler = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void lock(void)
{
    pthread_mutex_lock(&scheduler.lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&scheduler.lock);
}

static void mark_busy(Queue *queue)
{
    Queue **end = &scheduler.busy;
    while (*end)
        end = &(*end)->next_busy;
    *end = queue;
    queue->next_busy = NULL;
    queue->busy = true;
}

static int64_t due_time(const Job *job)
{
    if (job->ticket.waiting_in == &scheduler.endings)
        return INT64_MAX;
    int64_t due = job->deadline_ns ? job->deadline_ns : INT64_MAX;
    return job->ticket.waiting_in == &scheduler.parking ? MIN(due, job->ticket.wake_ns) : due;
}

static void bring_forward(int64_t *timer_ns, int64_t due_ns)
{
    if (due_ns >= *timer_ns)
        return;
    *timer_ns = due_ns;
    pthread_cond_signal(&scheduler.timer_changed);
}

static void join(Queue *queue, Job *job)
{
    Ticket *ticket = &job->ticket;
    ticket->waiting_in = queue;
    ticket->before = queue->last;
    ticket->after = NULL;
    *(queue->last ? &queue->last->ticket.after : &queue->first) = job;
    queue->last = job;
    queue->waiting++;
    if (!queue->busy && queue != &scheduler.parking)
        mark_busy(queue);
    bring_forward(&scheduler.next_due_ns, due_time(job));
}

static void leave(Job *job)
{
    Ticket *ticket = &job->ticket;
    Queue *queue = ticket->waiting_in;
    *(ticket->before ? &ticket->before->ticket.after : &queue->first) = ticket->after;
    *(ticket->after ? &ticket->after->ticket.before : &queue->last) = ticket->before;
    queue->waiting--;
    ticket->waiting_in = NULL;
}

static void settle(Job *job);

static void start_children(Job *parent)
{
    Ticket *ticket = &parent->ticket;
    for (Job *child; (child = ticket->spawned);) {
        ticket->spawned = child->ticket.sibling;
        child->ticket.sibling = ticket->children;
        child->ticket.sibling_link = &ticket->children;
        if (ticket->children)
            ticket->children->ticket.sibling_link = &child->ticket.sibling;
        ticket->children = child;
        child->cancelled = parent->failed || parent->cancelled;
    }
    for (Job *child = ticket->children; child; child = child->ticket.sibling)
        settle(child);
}

/* A job that has parked was let in before, so it is not refused when it wakes. */
static bool has_room(const Ticket *ticket, Error *err)
{
    const Queue *queue = ticket->queue;
    return ticket->parks || queue->waiting < queue->capacity ||
           fail_coded(err, ERR_UNAVAILABLE, "queue_full", "the queue of %s is full", queue->name);
}

/* Sends a job that is in no list to where its last continuation asked. */
static void settle(Job *job)
{
    Ticket *ticket = &job->ticket;
    if (ticket->spawned) {
        start_children(job);
        return;
    }
    if (ticket->next && !job->failed)
        job->failed = !job_try_alive(job, &job->error) || !has_room(ticket, &job->error);
    if (!ticket->next || job->failed) {
        ticket->next = NULL;
        join(&scheduler.endings, job);
    } else if (!ticket->parks) {
        join(ticket->queue, job);
    } else {
        join(ticket->woken ? ticket->queue : &scheduler.parking, job);
        ticket->woken = false;
    }
}

static void cancel(Job *job)
{
    job->cancelled = true;
    for (Job *child = job->ticket.children; child; child = child->ticket.sibling)
        cancel(child);
    if (job->ticket.waiting_in && job->ticket.waiting_in != &scheduler.endings) {
        leave(job);
        settle(job);
    }
}

static void report_to_parent(Job *child)
{
    Job *parent = child->ticket.parent, *sibling = child->ticket.sibling;
    *child->ticket.sibling_link = sibling;
    if (sibling)
        sibling->ticket.sibling_link = child->ticket.sibling_link;
    if (child->failed && !parent->failed) {
        parent->failed = true;
        parent->error = child->error;
        cancel(parent);
    }
    if (!parent->ticket.children)
        settle(parent);
}

static void *work(void *context);

static bool add_worker(void)
{
    Worker *worker = mem_zeroed(1, sizeof *worker);
    if (!worker)
        return false;
    pthread_cond_init(&worker->has_work, NULL);
    if (thread_start(&worker->thread, "inferd-worker", work, worker) != 0) {
        mem_free(worker);
        return false;
    }
    worker->next = scheduler.workers;
    scheduler.workers = scheduler.idle = worker;
    scheduler.worker_count++;
    return true;
}

static bool has_place(const Queue *queue)
{
    return queue->running < queue->width && (scheduler.running < scheduler.plenty ||
                                             queue->running + queue->overlooked <= queue->assured);
}

static void start_first(Queue *queue)
{
    Job *job = queue->first;
    leave(job);
    queue->running++;
    scheduler.running++;
    Worker *worker = scheduler.idle;
    scheduler.idle = worker->next_idle;
    worker->job = job;
    worker->queue = queue;
    worker->started_ns = clock_ns();
    pthread_cond_signal(&worker->has_work);
}

/* Starts every job that has a place, taking the queues in turn. */
static void dispatch(void)
{
    for (Queue **link = &scheduler.busy, *queue; (queue = *link);) {
        if (queue->waiting > 0 && !has_place(queue)) {
            link = &queue->next_busy;
            continue;
        }
        if (queue->waiting > 0) {
            if (!scheduler.idle && !add_worker())
                break;
            start_first(queue);
        }
        *link = queue->next_busy;
        queue->busy = false;
        if (queue->waiting > 0)
            mark_busy(queue);
    }
    if (scheduler.busy && scheduler.next_look_ns == INT64_MAX)
        bring_forward(&scheduler.next_look_ns, clock_ns() + LOOK_INTERVAL_NS);
}

/* Runs the next continuation, if there is one, and returns whether the job has ended. */
static bool advance(Job *job)
{
    Ticket *ticket = &job->ticket;
    Continuation next = ticket->next;
    ticket->next = NULL;
    Arena *outer = ambient_arena_set(&job->arena);
    if (next)
        job->failed = !attempt(next, ticket->context, &job->error);
    ambient_arena_set(outer);
    bool has_ended = !ticket->spawned && (job->failed || !ticket->next);
    if (has_ended)
        arena_run_cleanups(&job->arena);
    return has_ended;
}

static void free_worker(Worker *worker)
{
    *(worker->overlooked ? &worker->queue->overlooked : &worker->queue->running) -= 1;
    scheduler.running--;
    worker->job = NULL;
    worker->overlooked = false;
    worker->next_idle = scheduler.idle;
    scheduler.idle = worker;
}

static void *work(void *context)
{
    Worker *worker = context;
    for (;;) {
        lock();
        while (!worker->job && !scheduler.stopping)
            pthread_cond_wait(&worker->has_work, &scheduler.lock);
        Job *job = worker->job;
        unlock();
        if (!job)
            return NULL;
        bool has_ended = advance(job);
        const Sink *sink = job->sink;

        lock();
        free_worker(worker);
        if (!has_ended)
            settle(job);
        else if (!sink)
            report_to_parent(job);
        dispatch();
        unlock();
        if (has_ended && sink)
            sink->end(job);
    }
}

void job_wake(Job *job)
{
    lock();
    if (job->ticket.waiting_in == &scheduler.parking) {
        leave(job);
        join(job->ticket.queue, job);
        dispatch();
    } else {
        job->ticket.woken = true;
    }
    unlock();
}

void job_cancel(Job *job)
{
    lock();
    cancel(job);
    dispatch();
    unlock();
}

void job_extend_time(Job *job, int64_t deadline_ns)
{
    lock();
    job->deadline_ns = deadline_ns;
    unlock();
}

bool scheduler_run_here(Job *job, Continuation first, void *context)
{
    job_continue(job, NULL, first, context);
    return advance(job);
}

void scheduler_submit(Job *job)
{
    lock();
    settle(job);
    dispatch();
    unlock();
}

/* Jobs that have run for long stop counting against their queues. */
static void overlook_long_runs(int64_t now_ns)
{
    for (Worker *worker = scheduler.workers; worker; worker = worker->next) {
        Queue *queue = worker->queue;
        if (!worker->job || worker->overlooked || queue->strict ||
            now_ns - worker->started_ns < LONG_RUN_NS ||
            queue->overlooked == LONG_RUNS_PER_PLACE * queue->width)
            continue;
        worker->overlooked = true;
        queue->overlooked++;
        queue->running--;
    }
}

static void end_due_waits(Queue *queue, int64_t now_ns)
{
    for (Job *job = queue->first, *after; job; job = after) {
        after = job->ticket.after;
        if (due_time(job) > now_ns) {
            scheduler.next_due_ns = MIN(scheduler.next_due_ns, due_time(job));
            continue;
        }
        leave(job);
        job->ticket.woken = true;
        settle(job);
    }
}

static void *keep_time(void *unused)
{
    lock();
    while (!scheduler.stopping) {
        int64_t now_ns = clock_ns();
        if (now_ns >= scheduler.next_due_ns) {
            scheduler.next_due_ns = INT64_MAX;
            end_due_waits(&scheduler.parking, now_ns);
            for (Queue *queue = scheduler.busy; queue; queue = queue->next_busy)
                end_due_waits(queue, now_ns);
        }
        if (now_ns >= scheduler.next_look_ns) {
            scheduler.next_look_ns = INT64_MAX;
            overlook_long_runs(now_ns);
        }
        dispatch();
        condition_wait_until(&scheduler.timer_changed, &scheduler.lock,
                             MIN(scheduler.next_due_ns, scheduler.next_look_ns));
    }
    unlock();
    return unused;
}

static void open_shared_queue(Queue *queue, int width, int capacity)
{
    *queue = (Queue){queue->name, width, capacity, .assured = width - 1};
}

void scheduler_start(int cores, int capacity)
{
    scheduler.stopping = false;
    scheduler.next_due_ns = scheduler.next_look_ns = INT64_MAX;
    scheduler.plenty = WORKERS_PER_CORE * (cores + 1);
    open_shared_queue(&general_queue, 2 * cores, capacity);
    open_shared_queue(&bulk_queue, 2 * cores, capacity);
    open_shared_queue(&session_queue, 8 * cores, capacity);
    open_shared_queue(&scheduler.endings, 2 * cores, INT_MAX);
    if (!add_worker() || thread_start(&scheduler.timer, "inferd-timer", keep_time, NULL) != 0)
        raise_error(ERR_INTERNAL, "cannot start a worker thread");
}

void scheduler_stop(void)
{
    lock();
    scheduler.stopping = true;
    unlock();
    pthread_cond_signal(&scheduler.timer_changed);
    pthread_join(scheduler.timer, NULL);
    for (Worker *worker; (worker = scheduler.workers);) {
        scheduler.workers = worker->next;
        pthread_cond_signal(&worker->has_work);
        pthread_join(worker->thread, NULL);
        mem_free(worker);
    }
    scheduler.idle = NULL;
    scheduler.worker_count = 0;
}

SchedulerLoad scheduler_load(void)
{
    lock();
    SchedulerLoad load = {0, scheduler.running, scheduler.parking.waiting, scheduler.worker_count};
    for (const Queue *queue = scheduler.busy; queue; queue = queue->next_busy)
        load.queued += queue->waiting;
    unlock();
    return load;
}
