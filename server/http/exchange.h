/* A request's way through libmicrohttpd's callbacks, on its connection's reactor. */
#pragma once

#include <microhttpd.h>

enum MHD_Result exchange_handle(void *site, struct MHD_Connection *mhd, const char *url,
                                const char *method, const char *version, const char *upload,
                                size_t *upload_size, void **context);
void exchange_completed(void *unused, struct MHD_Connection *mhd, void **context,
                        enum MHD_RequestTerminationCode code);
