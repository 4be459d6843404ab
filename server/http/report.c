#include "server/http/report.h"

#include <string.h>

#include "ir/support/clock.h"
#include "server/core/log.h"
#include "server/core/metrics.h"
#include "server/http/connections.h"
#include "server/http/route.h"

enum { STATUS_LIMIT = 600 };

static Counter replies[STATUS_LIMIT];
static atomic_int in_flight;

void report_in_flight(int more)
{
    atomic_fetch_add_explicit(&in_flight, more, memory_order_relaxed);
}

void report_request(const Request *request)
{
    const Reply *reply = &request->reply;
    const Error *error = &request->job.error;
    counter_add(&replies[reply->status], 1);
    bool our_fault = reply->status == 500;
    if (!our_fault && !settings.log_requests)
        return;
    int64_t microseconds = (clock_ns() - request->job.received_ns) / 1000;
    /* A session's id is its password, so such a path is logged as its pattern. If it has no route,
     * the error's message quotes it too. */
    bool secret = strstr(request->route ? request->route->path : request->path, "/sessions/");
    const char *pattern = request->route ? request->route->path : "/sessions/...";
    LogField fields[8] = {
        {"id", request->id},
        {"method", request->method},
        {"path", secret ? pattern : request->path},
        {"status", .number = reply->status},
        {"ms", .number = (double)microseconds / 1e3},
        {"bytes", .number = (double)reply->length},
    };
    int count = 6;
    if (*request->trace_id)
        fields[count++] = (LogField){"trace_id", request->trace_id};
    if (request->job.failed)
        fields[count++] =
            (LogField){"error", secret && !request->route ? error_code(error) : error->message};
    log_fields(our_fault ? LOG_ERROR : LOG_INFO, "request", fields, count);
}

void http_write_metrics(Text *out)
{
    metric_begin(out, "inferd_http_requests_total", "counter", "Replies, by status.");
    for (int status = 0; status < STATUS_LIMIT; status++) {
        char label[32];
        snprintf(label, sizeof label, "code=\"%d\"", status);
        if (replies[status] > 0 || status == 200)
            metric_sample(out, "inferd_http_requests_total", label, (double)replies[status]);
    }
    metric_single(out, "inferd_http_connections", "gauge", "Open connections.", connections_open());
    metric_single(out, "inferd_http_requests_in_flight", "gauge",
                  "Requests between their headers and the end of their reply.", in_flight);
}
