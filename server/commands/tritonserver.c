/* The daemon under Triton's command line. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "config/settings/triton.h"
#include "config/settings/triton_flags.h"
#include "server/commands/command.h"
#include "server/commands/serve.h"
#include "server/core/log.h"

static TritonOptions options;

static void load_settings(Arena *arena, int argc, char **argv)
{
    options = triton_settings_load(arena, argc, argv);
}

static Endpoints endpoints(void)
{
    return (Endpoints){
        .http = {options.http_host, (int)settings.port, settings.tls_cert, settings.tls_key},
        .grpc = {options.grpc_host, (int)settings.grpc_port, options.grpc_cert, options.grpc_key,
                 options.grpc_client_ca},
        .metrics = {options.metrics_host, (int)settings.metrics_port, settings.tls_cert,
                    settings.tls_key},
    };
}

/* Or it would be taken for a model's file, which under explicit control nothing looks for. */
static void require_repository(const char *path)
{
    struct stat info;
    require(strstr(path, "://") || path[strcspn(path, "=/")] == '=' || stat(path, &info) == 0,
            "--model-repository %s: %s", path, strerror(errno));
}

static int tritonserver(Arena *arena)
{
    for (int i = 0; i < settings.model_repository.count; i++)
        require_repository(settings.model_repository.items[i]);
    if (options.ignored)
        log_line(LOG_WARNING, "ignoring what only tunes Triton: %s", options.ignored);
    return serve_on(arena, endpoints());
}

COMMAND("tritonserver", FOR_TRITONSERVER, "", "Serve models with Triton's flags and defaults.",
        tritonserver,
        "The program does the same under the name 'tritonserver'. The features graph, gradients,\n"
        "sessions and ui are off. A BOOL is true or false, and a flag may be cut short.\n"
        "Give keys, threads, limits and all else in 'inferd serve --help' as variables, such as\n"
        "INFERD_API_KEY_FILE, or in the file that INFERD_CONFIG names. A flag wins over those.\n",
        .load_settings = load_settings, .print_flags = triton_flags_print_help,
        .endpoints = endpoints)
