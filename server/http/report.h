/* What the log and the metrics say of HTTP requests. */
#pragma once

#include "server/http/request.h"

void report_in_flight(int more);

/* Counts its reply, and logs it if it failed through our fault, or with --log-requests. */
void report_request(const Request *request);

void http_write_metrics(Text *out);
