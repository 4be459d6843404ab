#include "runtime/cpu/rota.h"

#include <pthread.h>

#include "ir/support/clock.h"

enum {
    MS = 1000 * 1000,
    SHORT_RUN_NS = 20 * MS, /* needs no place */
    TURN_NS = 10 * MS,
    STOP_LOOK_NS = 40 * MS,
    /* Those awake may all be waiting for something that a sleeper holds. */
    STALL_NS = 100 * MS,
};

typedef struct Runner {
    bool running, has_place;
    int64_t turn_ends_ns; /* 0 until it first finds a crowd */
    pthread_cond_t called;
    struct Runner *next;
} Runner;

static struct {
    pthread_mutex_t lock;
    size_t places, taken;
    Runner *first, **end; /* the sleepers */
    int64_t moved_ns;
} rota = {PTHREAD_MUTEX_INITIALIZER, SIZE_MAX, .end = &rota.first};

static atomic_size_t runs;
static _Thread_local Runner self = {.called = PTHREAD_COND_INITIALIZER};

void rota_start(size_t places)
{
    rota.places = places;
}

static void leave_line(Runner *runner)
{
    Runner **link = &rota.first;
    while (*link != runner)
        link = &(*link)->next;
    *link = runner->next;
    if (!*link)
        rota.end = link;
}

static void call_first(void)
{
    Runner *runner = rota.first;
    leave_line(runner);
    runner->has_place = true;
    rota.taken++;
    rota.moved_ns = clock_ns();
    pthread_cond_signal(&runner->called);
}

static void fill_places(void)
{
    while (rota.first && rota.taken < rota.places)
        call_first();
}

static void give_up_place(void)
{
    rota.taken -= self.has_place;
    self.has_place = false;
}

static void sleep_until_called(const Stop *stop)
{
    if (!rota.first)
        rota.moved_ns = clock_ns();
    self.next = NULL;
    *rota.end = &self;
    rota.end = &self.next;
    fill_places();
    while (!self.has_place && !stop_is_due(stop)) {
        int64_t now_ns = clock_ns(), until_ns = now_ns + STOP_LOOK_NS;
        if (stop->deadline_ns && stop->deadline_ns < until_ns)
            until_ns = stop->deadline_ns;
        if (now_ns - rota.moved_ns > STALL_NS)
            call_first();
        else
            condition_wait_until(&self.called, &rota.lock, until_ns);
    }
    if (!self.has_place)
        leave_line(&self);
}

void rota_give_way(const Stop *stop)
{
    if (!self.running || atomic_load_explicit(&runs, memory_order_relaxed) <= rota.places)
        return;
    int64_t now_ns = clock_ns();
    if (!self.turn_ends_ns)
        self.turn_ends_ns = now_ns + SHORT_RUN_NS;
    if (now_ns < self.turn_ends_ns)
        return;
    pthread_mutex_lock(&rota.lock);
    give_up_place();
    sleep_until_called(stop);
    pthread_mutex_unlock(&rota.lock);
    self.turn_ends_ns = clock_ns() + TURN_NS;
}

void rota_enter(void)
{
    self.running = true;
    self.turn_ends_ns = 0;
    runs++;
}

void rota_leave(void)
{
    self.running = false;
    runs--;
    if (!self.has_place)
        return;
    pthread_mutex_lock(&rota.lock);
    give_up_place();
    fill_places();
    pthread_mutex_unlock(&rota.lock);
}
