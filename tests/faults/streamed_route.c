/* Linked into a copy of the daemon, so that tests can drive a streamed reply. */
#include <inttypes.h>

#include "server/core/scheduler.h"
#include "server/http/route.h"

typedef struct {
    Job *job;
    int64_t next, count, pause_at, fail_at;
} Counting;

static void write_lines(void *context)
{
    Counting *counting = context;
    Job *job = counting->job;
    while (counting->next < counting->count) {
        require(counting->next != counting->fail_at, "failing as asked");
        char line[32];
        int length = snprintf(line, sizeof line, "%" PRId64 "\n", counting->next++);
        if (!job->sink->write(job, (String){line, (size_t)length}) ||
            counting->next == counting->pause_at) {
            job_park(job, INT64_MAX, &general_queue, write_lines, counting);
            return;
        }
    }
}

static void get_count(Request *request)
{
    Counting *counting = ARENA_NEW(&request->job.arena, Counting, 1);
    *counting = (Counting){&request->job, 0, request_query_int(request, "to", 0),
                           request_query_int(request, "pause_at", -1),
                           request_query_int(request, "fail_at", -1)};
    reply_stream(request, request->route->reply_type);
    write_lines(counting);
}

static const Route routes[] = {
    {"GET", "/count", get_count, .query = "to:integer pause_at?:integer fail_at?:integer",
     .reply_type = "text/plain", .summary = "Whole numbers from 0, a line each"},
};

ROUTE_GROUP(routes, .tag = "tests")
