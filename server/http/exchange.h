/* A request's way through libmicrohttpd's callbacks. I/O thread only. */
#pragma once

#include <microhttpd.h>

#include "server/http/request.h"

void exchanges_start(void);

enum MHD_Result exchange_handle(void *unused, struct MHD_Connection *mhd, const char *url,
                                const char *method, const char *version, const char *upload,
                                size_t *upload_size, void **context);
void exchange_completed(void *unused, struct MHD_Connection *mhd, void **context,
                        enum MHD_RequestTerminationCode code);

/* For a request that the scheduler has finished. */
void exchange_resume(Request *request);

/* From now on every reply closes its connection. */
void exchanges_drain(void);
bool exchanges_draining(void);
int exchanges_in_flight(void);

void exchanges_write_metrics(Text *out); /* from any thread */
