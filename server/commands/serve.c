#include "server/commands/serve.h"

#include <string.h>
#include <unistd.h>

#include "ir/support/ambient.h"
#include "runtime/cpu/dispatch.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/rota.h"
#include "server/commands/command.h"
#include "server/core/admission.h"
#include "server/core/budgets.h"
#include "server/core/keys.h"
#include "server/core/lifecycle.h"
#include "server/core/log.h"
#include "server/core/log_writer.h"
#include "server/core/peers.h"
#include "server/core/ports.h"
#include "server/core/reactor.h"
#include "server/core/version.h"
#include "server/grpc/transport.h"
#include "server/http/transport.h"
#include "server/models/loader.h"
#include "server/models/sequences.h"
#include "server/models/served.h"
#include "server/service/sessions.h"

enum { CORES_PER_IO_THREAD = 4, LONG_RUNS_PER_CORE = 2, LEAST_SHARED_CAPACITY = 4096 };

static int io_thread_count(void)
{
    int by_cores = (int)MIN(pool_default_size() / CORES_PER_IO_THREAD, MAX_IO_THREADS);
    return settings.io_threads ? (int)settings.io_threads : MAX(by_cores, 1);
}

static void reread_files(void)
{
    Error err;
    if (!keys_try_load(&err))
        log_line(LOG_ERROR, "keeping the old keys: %s", err.message);
    loader_rescan();
}

static void do_chores(void)
{
    sessions_expire();
    sequences_expire();
    served_free_retired();
    budgets_tick();
}

static bool collide(Endpoint a, Endpoint b)
{
    return a.host && b.host && a.port && a.port == b.port && strcmp(a.host, b.host) == 0;
}

static void require_apart(Endpoint a, Endpoint b, const char *both)
{
    require(!collide(a, b), "%s cannot both have port %d", both, a.port);
}

typedef struct {
    Arena *arena;
    const Endpoints *endpoints;
} Opening;

static void open_ports(void *context)
{
    Arena *arena = ((Opening *)context)->arena;
    const Endpoints *endpoints = ((Opening *)context)->endpoints;
    require_apart(endpoints->http, endpoints->grpc, "HTTP and gRPC");
    require_apart(endpoints->http, endpoints->metrics, "HTTP and the metrics");
    require_apart(endpoints->grpc, endpoints->metrics, "gRPC and the metrics");
    if (endpoints->http.host)
        http_open(arena, &endpoints->http);
    if (endpoints->grpc.host)
        grpc_open(arena, &endpoints->grpc);
    if (endpoints->metrics.host)
        http_open_metrics(arena, &endpoints->metrics);
}

int serve_on(Arena *arena, Endpoints endpoints)
{
    lifecycle_prepare();
    log_writer_start();
    budgets_start();
    command_start_engine(arena);
    rota_start(LONG_RUNS_PER_CORE * MAX(pool_size(), pool_default_size()));
    loader_find_models(arena);
    Error err;
    if (!keys_try_load(&err))
        raise_again(&err);
    sessions_start();
    reactors_open(io_thread_count());
    admission_start();
    ports_start();
    peers_start();
    if (!attempt(open_ports, &(Opening){arena, &endpoints}, &err)) {
        http_close();
        raise_again(&err);
    }
    scheduler_start((int)pool_size(), (int)MAX(LEAST_SHARED_CAPACITY, settings.max_queue));
    log_line(LOG_INFO, "inferd " INFERD_VERSION ", %zu compute thread%s, %s kernels", pool_size(),
             pool_size() == 1 ? "" : "s", kernel_isa_name(kernel_isa));
    loader_start(lifecycle_shut_down);

    lifecycle_run(reread_files, do_chores);

    scheduler_stop();
    http_close();
    reactors_close();
    sessions_stop();
    keys_free();
    return loader_stop() ? 0 : 1;
}

static Endpoint endpoint_at(int64_t port, bool is_on)
{
    return (Endpoint){is_on ? settings.host : NULL, (int)port, settings.tls_cert, settings.tls_key};
}

static Endpoints endpoints(void)
{
    return (Endpoints){
        endpoint_at(settings.port, true),
        endpoint_at(settings.grpc_port, setting_was_given(&settings.grpc_port)),
        endpoint_at(settings.metrics_port, setting_was_given(&settings.metrics_port)),
    };
}

static void listen_briefly(void *endpoint)
{
    close(listener_open(ambient_arena(), endpoint).fd);
}

static void add_grpc_if_free(Endpoints *wanted)
{
    Endpoint grpc = endpoint_at(settings.grpc_port_if_free, true);
    Error err;
    if (collide(grpc, wanted->http) || collide(grpc, wanted->metrics))
        return;
    if (attempt(listen_briefly, &grpc, &err))
        wanted->grpc = grpc;
    else
        log_line(LOG_WARNING, "serving no gRPC: %s", err.message);
}

/* SageMaker starts an image with `serve` and nothing else. */
static void refuse_sagemaker(void)
{
    if (settings.operands.count + settings.model_repository.count > 0)
        return;
    for (char **variable = environ; *variable; variable++)
        require(strncmp(*variable, "SAGEMAKER_", strlen("SAGEMAKER_")) != 0,
                "nothing to serve, and SageMaker's mode is not supported");
}

static int serve(Arena *arena)
{
    if (settings.help_markdown) {
        settings_print_markdown(stdout);
        return 0;
    }
    refuse_sagemaker();
    Endpoints wanted = endpoints();
    if (!wanted.grpc.host && settings.grpc_port_if_free)
        add_grpc_if_free(&wanted);
    return serve_on(arena, wanted);
}

COMMAND(
    "serve", FOR_SERVE, "SOURCE...", "Serve models over HTTP and gRPC.", serve,
    "A SOURCE is FILE.onnx, NAME=FILE, a folder of .onnx files, or a Triton model repository.\n"
    "Each setting is also a variable (--max-body is INFERD_MAX_BODY) and a key of the --config\n"
    "file. A flag wins over a variable, and a variable over the file.\n",
    .endpoints = endpoints)
