/* What the log and the metrics say of gRPC. */
#pragma once

#include "server/grpc/head.h"

void report_connections(int more);

void report_call_opened(void);
/* Counts its status, and logs it if it failed through our fault, or with --log-requests. `err` is
 * NULL for OK. */
void report_call_ended(const Head *head, size_t reply_bytes, const Error *err);

/* Logs, by the same rule, a request whose stream went on after its error. */
void report_failed_message(const Head *head, const Job *job);

void grpc_write_metrics(Text *out);
