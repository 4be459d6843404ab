/* Three bytes that choose how the connection is treated, and then all that its client sends. The
 * methods only echo, so this is a trial of the transport alone. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/budgets.h"
#include "server/core/scheduler.h"
#include "server/grpc/channel.h"
#include "server/grpc/method.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { FRAME_HEADER_BYTES = 9 };
enum { READS_LATE = 1, OUTRUNS_JOBS = 2, TIMES_OUT = 4, IS_ABORTED = 8, IS_EVICTED = 16 };

static void echo_twice(void *context)
{
    Message *message = context;
    require(*message->bytes.bytes != '!', "%s ", message->bytes.bytes);
    vec_push(&message->job.arena, &message->reply, message->bytes);
    vec_push(&message->job.arena, &message->reply, (String){0});
    vec_push(&message->job.arena, &message->reply, message->bytes);
}

static void echo(Message *message)
{
    if (*message->bytes.bytes == '>')
        job_continue(&message->job, &general_queue, echo_twice, message);
    else
        echo_twice(message);
}

static bool reply_error(const Message *message, Text *out)
{
    text_puts(out, message->job.error.message);
    return !message->wants_status;
}

static const Method methods[] = {
    {"/e/Unary", echo, METHOD_SMALL_MESSAGE},
    {"/e/Probe", echo, METHOD_IMMEDIATE, .open = true},
    {"/e/Stream", echo, METHOD_SMALL_MESSAGE, .streams = true, .reply_error = reply_error},
    {"/e/Worker", echo, METHOD_WORKER, .streams = true},
};

METHOD_GROUP(methods)

static void start_once(void)
{
    if (reactor_count() > 0)
        return;
    settings = (Settings){.max_body = 2 << 20,
                          .max_run_memory = 1 << 20,
                          .max_connections = 2,
                          .read_timeout = 60,
                          .idle_timeout = 60};
    all_bodies.limit = 2 << 20;
    reactors_open(1);
    admission_start();
    scheduler_start(1, 64);
}

static void ignore_wake(void *unused)
{
    (void)unused;
}

/* Each fill must be whole frames, unless it is the answer to a client of HTTP/1. */
static void take_output(Channel *channel)
{
    static char out[2 * FRAME_ROOM];
    size_t length = channel_fill(channel, out, sizeof out), at = 0;
    if (length > 0 && *out == 'H')
        return;
    while (at + FRAME_HEADER_BYTES <= length) {
        const uint8_t *header = (const uint8_t *)out + at;
        at += FRAME_HEADER_BYTES + (size_t)(header[0] << 16 | header[1] << 8 | header[2]);
    }
    if (at != length)
        abort();
}

static void await_jobs(void)
{
    sched_yield();
    reactor_deliver(reactor_at(0));
}

/* It never ends if the channel says that it has more, and has not. */
static void settle(Channel *channel, bool reads, bool waits)
{
    for (;; await_jobs()) {
        channel_work(channel);
        if (reads)
            take_output(channel);
        if (!(reads && channel_has_more(channel)) && !(waits && channel_waits_for_job(channel)))
            return;
    }
}

static void converse(Channel *channel, String input, size_t step, int habits)
{
    for (size_t at = 0; at < input.length && !channel_is_over(channel); at += step) {
        channel_feed(channel, input.bytes + at, MIN(step, input.length - at));
        settle(channel, !(habits & READS_LATE), !(habits & OUTRUNS_JOBS));
    }
    if (habits & TIMES_OUT)
        channel_tend(channel, clock_ns() + (int64_t)(2 * settings.read_timeout * 1e9));
    if (habits & IS_ABORTED)
        channel_abort(channel);
    if (habits & IS_EVICTED)
        channel_evict(channel);
    settle(channel, true, !(habits & OUTRUNS_JOBS));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;
    start_once();
    size_t step = 1 + (size_t)data[0] * data[0];
    mem_fail_after(data[1] - 1);
    Channel *channel = channel_open(reactor_at(0), ignore_wake, NULL);
    if (channel) {
        converse(channel, (String){(const char *)data + 3, size - 3}, step, data[2]);
        channel_close(channel);
    }
    while (admission_jobs_open() > 0)
        await_jobs();
    mem_fail_after(-1);
    if (all_bodies.used || all_jobs.used)
        abort();
    return 0;
}
