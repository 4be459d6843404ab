#include "server/grpc/report.h"

#include <stdio.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "server/core/log.h"
#include "server/core/metrics.h"
#include "server/grpc/status.h"

static Counter statuses[STATUS_COUNT];
static atomic_int connections, calls;

void report_connections(int more)
{
    connections += more;
}

void report_call_opened(void)
{
    calls++;
}

static void log_request(const Head *head, int64_t since_ns, size_t bytes, const Error *err)
{
    Status status = status_of(err);
    bool our_fault = status == STATUS_INTERNAL && err->kind != ERR_INVALID;
    if (!our_fault && !settings.log_requests)
        return;
    int64_t microseconds = (clock_ns() - since_ns) / 1000;
    LogField fields[8] = {
        {"id", head->id},
        {"method", "gRPC"},
        {"path", head->path},
        {"grpc_status", status_name(status)},
        {"ms", .number = (double)microseconds / 1e3},
        {"bytes", .number = (double)bytes},
    };
    int count = 6;
    if (*head->trace_id)
        fields[count++] = (LogField){"trace_id", head->trace_id};
    if (err)
        fields[count++] = (LogField){"error", err->message};
    log_fields(our_fault ? LOG_ERROR : LOG_INFO, "request", fields, count);
}

void report_call_ended(const Head *head, size_t reply_bytes, const Error *err)
{
    calls--;
    counter_add(&statuses[status_of(err)], 1);
    log_request(head, head->arrived_ns, reply_bytes, err);
}

void report_failed_message(const Head *head, const Job *job)
{
    log_request(head, job->received_ns, 0, &job->error);
}

void grpc_write_metrics(Text *out)
{
    static const char total[] = "inferd_grpc_calls_total";
    metric_begin(out, total, "counter", "gRPC calls that have ended, by status.");
    for (Status status = STATUS_OK; status < STATUS_COUNT; status++) {
        if (statuses[status] == 0 && status != STATUS_OK)
            continue;
        char label[32];
        snprintf(label, sizeof label, "code=\"%s\"", status_name(status));
        metric_sample(out, total, label, (double)statuses[status]);
    }
    metric_single(out, "inferd_grpc_connections", "gauge", "Open gRPC connections.", connections);
    metric_single(out, "inferd_grpc_calls_in_flight", "gauge",
                  "gRPC calls between their headers and their status.", calls);
}
