#include "server/core/admission.h"

#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/ledger.h"
#include "server/core/budgets.h"
#include "server/core/log.h"
#include "server/core/reactor.h"

enum { SPARE_FILES = 60, FILES_PER_REACTOR = 4 };

static struct {
    int connection_limit, wait_limit;
    atomic_uint_fast64_t next_id;
    atomic_int waits;
} all;

static int fit_connections(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    rlim_t reserved = SPARE_CONNECTIONS + SPARE_FILES + FILES_PER_REACTOR * (rlim_t)reactor_count();
    rlim_t wanted = (rlim_t)settings.max_connections + reserved;
    files.rlim_cur = MAX(files.rlim_cur, MIN(wanted, files.rlim_max));
    setrlimit(RLIMIT_NOFILE, &files);
    if (files.rlim_cur >= wanted)
        return (int)settings.max_connections;
    int limit = (int)(MAX(files.rlim_cur, reserved + 2) - reserved);
    log_line(LOG_WARNING, "the limit on open files allows only %d connections", limit);
    return limit;
}

void admission_start(void)
{
    int connections = all.connection_limit = fit_connections();
    all.wait_limit = settings.max_waits ? (int)MIN(settings.max_waits, connections - 1)
                                        : connections - (connections + 7) / 8;
    uint64_t first_id;
    if (getrandom(&first_id, sizeof first_id, GRND_NONBLOCK) < 0)
        first_id = (uint64_t)clock_ns();
    all.next_id = first_id;
}

int admission_connection_limit(void)
{
    return all.connection_limit;
}

void admission_open(Job *job, const Sink *sink)
{
    open_requests++;
    job->sink = sink;
    job->received_ns = clock_ns();
    job->budget = (Budget){"one request (--max-run-memory)", SIZE_MAX, ERR_TOO_LARGE};
    job->arena.budget = &job->budget;
}

void admission_start_clock(Job *job)
{
    job->received_ns = clock_ns();
    if (settings.request_timeout > 0)
        job_limit_time(job, settings.request_timeout);
}

void admission_charge(Job *job)
{
    Error err;
    if (!budget_try_take(&all_jobs, job->budget.used, &err))
        raise_again(&err);
    job->budget.limit = budgets_job_limit();
    job->budget.parent = &all_jobs;
}

void admission_count_body(Job *job, size_t bytes)
{
    size_t whole = budget_limit(&ledger), left = whole - MIN(whole, bytes);
    if (job->budget.parent && left < job->budget.limit) {
        job->budget.limit = left;
        job->budget.what = "one request (--max-memory, less its body)";
    }
}

void admission_close(Job *job)
{
    arena_free(&job->arena);
    open_requests--;
}

int admission_jobs_open(void)
{
    return open_requests;
}

void admission_choose_id(char id[MAX_JOB_ID + 1], const char *proposed)
{
    size_t length = 0;
    while (proposed && proposed[length] > ' ' && proposed[length] < 0x7F)
        length++;
    if (length > 0 && length <= MAX_JOB_ID && !proposed[length]) {
        memcpy(id, proposed, length + 1);
        return;
    }
    uint64_t number = all.next_id++;
    for (int shift = 60; shift >= 0; shift -= 4)
        *id++ = "0123456789abcdef"[number >> shift & 15];
    *id = '\0';
}

static void end_wait(void *unused)
{
    (void)unused;
    all.waits--;
}

void admission_count_wait(Arena *holder)
{
    if (all.waits++ >= all.wait_limit) {
        all.waits--;
        raise_error(ERR_QUOTA, "%d requests are waiting for flows or turns already (--max-waits)",
                    all.wait_limit);
    }
    arena_defer(holder, end_wait, NULL);
}
