/* Triton's command line, as our settings. */
#pragma once

#include "config/settings/settings.h"

/* What it says beyond `settings`, which have the ports' numbers. */
typedef struct {
    const char *http_host, *grpc_host, *metrics_host; /* NULL for a port that is off */
    const char *grpc_cert, *grpc_key, *grpc_client_ca;
    const char *ignored; /* "--a, --b", or NULL */
} TritonOptions;

/* In place of settings_load. A flag wins over our variables and file, and those over Triton's
 * defaults. Raises. */
TritonOptions triton_settings_load(Arena *arena, int argc, char **argv);
